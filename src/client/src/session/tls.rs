//! TLS between a session's plain bytes and its socket.

use std::io::{self, BufRead, IoSlice, Read, Write};

use rustls::ClientConnection;

use super::buffers::Input;

/// No more is encrypted until this much has been written.
const WINDOW_BYTES: usize = 128 << 10;

/// One connection's TLS. A [`Session`](super::Session) drives it itself; it is public for those who frame their own
/// requests once the session is ready.
pub struct Tls {
    connection: ClientConnection,
    pub(super) received: Input,
    sealed: Vec<u8>,
    written: usize,
    /// How many plain bytes went into `sealed`.
    pub(super) plain_bytes: usize,
}

impl Tls {
    pub(super) fn new(connection: ClientConnection) -> Self {
        let mut tls =
            Self { connection, received: Input::unframed(), sealed: Vec::new(), written: 0, plain_bytes: 0 };
        tls.collect();
        tls
    }

    /// Encrypts the start of `plain`, and returns how much. That is nothing during the handshake, after an error,
    /// and while much waits to be written.
    pub fn seal(&mut self, plain: &[IoSlice]) -> usize {
        if self.connection.is_handshaking() || self.sealed.len() >= WINDOW_BYTES {
            return 0;
        }
        let count = self.connection.writer().write_vectored(plain).unwrap_or(0);
        self.plain_bytes += count;
        self.collect();
        count
    }

    /// What to write next.
    pub fn sealed(&self) -> &[u8] {
        &self.sealed[self.written..]
    }

    /// Drops the first `count` bytes of what is [sealed](Self::sealed).
    pub fn written(&mut self, count: usize) {
        self.written += count;
        if self.written == self.sealed.len() {
            self.sealed.clear();
            (self.written, self.plain_bytes) = (0, 0);
        }
    }

    /// Makes one `read`. Returns its count, which is 0 at the end of the stream.
    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<usize> {
        self.received.read_from(source)
    }

    /// Decrypts all that has been received, and hands it over piece by piece.
    pub fn open(&mut self, take: impl FnMut(&[u8])) -> io::Result<()> {
        let outcome = decrypt(&mut self.connection, self.received.received(), take);
        self.received.clear();
        self.collect();
        outcome
    }

    fn collect(&mut self) {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut self.sealed).expect("a vector takes all that it is given");
        }
    }
}

fn decrypt(
    connection: &mut ClientConnection,
    mut rest: &[u8],
    mut take: impl FnMut(&[u8]),
) -> io::Result<()> {
    // Nothing is read after the broker's close_notify.
    while !rest.is_empty() && connection.read_tls(&mut rest)? > 0 {
        let explained = |error| io::Error::other(shardlog_security::tls::explain(&error));
        connection.process_new_packets().map_err(explained)?;
        let mut reader = connection.reader();
        while let Ok(piece @ [_, ..]) = reader.fill_buf() {
            take(piece);
            let len = piece.len();
            reader.consume(len);
        }
    }
    Ok(())
}
