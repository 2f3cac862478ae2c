//! A connection's socket, with TLS over it if its listener has that. Plain text goes straight through.

use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::{ServerConfig, ServerConnection};
use shardlog_security::tls::explain;
use shardlog_shards::{Buffer, Outbound, Socket};

use super::Closed;
use super::login::Helper;

const READ_BYTES: usize = 128 << 10;
const RECORD_BYTES: usize = 17 << 10;
/// A connection's turn is measured in plain text. It also ends after this much of anything else.
const TURN_OVERHEAD_BYTES: usize = 64 << 10;

pub(super) struct Transport {
    socket: Socket,
    tls: Option<Box<Tls>>,
}

/// Moves with its connection.
pub(super) struct Tls {
    session: ServerConnection,
    /// Received, and not yet given to the session.
    backlog: Vec<u8>,
    /// Received this turn, beyond the plain text that it gave.
    overhead: usize,
    /// Plain text may have been lost with the error, so none that follows it can be used.
    has_failed: bool,
}

impl Transport {
    pub fn attach(stream: TcpStream, tls: Option<Box<Tls>>) -> io::Result<Self> {
        Ok(Self { socket: Socket::attach(stream)?, tls })
    }

    pub fn detach(self) -> io::Result<(TcpStream, Option<Box<Tls>>)> {
        Ok((self.socket.detach()?, self.tls))
    }

    /// Does the handshake. Its signatures take up to milliseconds, so `helper` makes and checks them.
    pub async fn secure(
        &mut self,
        config: Arc<ServerConfig>,
        helper: &Helper<'_>,
    ) -> Result<&ServerConnection, Closed> {
        let session = ServerConnection::new(config).map_err(|error| Closed::Handshake(explain(&error)))?;
        let mut tls = Box::new(Tls { session, backlog: Vec::new(), overhead: 0, has_failed: false });
        // A reply is encrypted a chunk at a time, which bounds this.
        tls.session.set_buffer_limit(None);
        while tls.session.is_handshaking() {
            let read = |cx: &mut Context| {
                let mut buffer = Buffer::new(RECORD_BYTES, None);
                let count = ready!(self.socket.poll_read(cx, buffer.unfilled()))?;
                Poll::Ready(io::Result::Ok(buffer.unfilled()[..count].to_vec()))
            };
            tls.backlog = std::future::poll_fn(read).await?;
            if tls.backlog.is_empty() {
                return Err(Closed::ByPeer);
            }
            let outcome;
            (outcome, tls) = helper.run(move || (tls.shake_hands(), tls)).await;
            // After a failure, this is the alert that says why.
            let sent = tls.flush(&mut self.socket).await;
            outcome?;
            sent?;
        }
        Ok(&self.tls.insert(tls).session)
    }

    /// As [`Socket::poll_read`].
    #[inline]
    pub fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        match &mut self.tls {
            None => self.socket.poll_read(cx, into),
            Some(tls) if tls.has_failed => Poll::Ready(Err(io::ErrorKind::InvalidData.into())),
            Some(tls) => {
                let read = tls.poll_read(cx, &mut self.socket, into);
                match read {
                    Poll::Ready(Ok(count)) => tls.overhead = tls.overhead.saturating_sub(count),
                    Poll::Ready(Err(_)) => tls.has_failed = true,
                    Poll::Pending => tls.overhead = 0,
                }
                read
            }
        }
    }

    /// As [`Socket::send`].
    #[inline]
    pub async fn send(&mut self, outbound: &mut Outbound, progressed: impl Fn()) -> io::Result<()> {
        match &mut self.tls {
            None => self.socket.send(outbound, progressed).await,
            Some(tls) => Box::pin(tls.send(&mut self.socket, outbound, progressed)).await,
        }
    }
}

impl Tls {
    /// Leaves what follows the handshake in the backlog.
    fn shake_hands(&mut self) -> Result<(), Closed> {
        let mut rest = &self.backlog[..];
        while self.session.is_handshaking() && !rest.is_empty() {
            if self.session.read_tls(&mut rest).map_err(|error| Closed::Handshake(error.to_string()))? == 0 {
                return Err(Closed::ByPeer);
            }
            self.session.process_new_packets().map_err(|error| Closed::Handshake(explain(&error)))?;
        }
        self.backlog = rest.to_vec();
        Ok(())
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let backlog = std::mem::take(&mut self.backlog);
        let mut opened = self.open(&backlog, into)?;
        loop {
            if let Some(count) = opened {
                return Poll::Ready(Ok(count));
            }
            if self.overhead >= TURN_OVERHEAD_BYTES {
                socket.give_way();
            }
            // Not much more than fits, since the rest is copied to the backlog.
            let mut sealed = Buffer::new(into.len().clamp(RECORD_BYTES, READ_BYTES), None);
            opened = match ready!(socket.poll_read(cx, sealed.unfilled()))? {
                0 => Some(0),
                count => {
                    self.overhead += count;
                    self.open(&sealed.unfilled()[..count], into)?
                }
            };
        }
    }

    /// Decrypts what fits. As a read, it gives 0 at the end; `None` calls for more.
    fn open(&mut self, mut sealed: &[u8], into: &mut [u8]) -> io::Result<Option<usize>> {
        let mut count = 0;
        loop {
            match self.session.reader().read(&mut into[count..]) {
                Ok(0) => return Ok(Some(count)),
                Ok(more) => count += more,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            if count == into.len() || sealed.is_empty() {
                self.backlog = sealed.to_vec();
                return Ok(Some(count).filter(|&count| count > 0));
            }
            self.session.read_tls(&mut sealed)?;
            self.session.process_new_packets().map_err(io::Error::other)?;
        }
    }

    async fn send(
        &mut self,
        socket: &mut Socket,
        outbound: &mut Outbound,
        progressed: impl Fn(),
    ) -> io::Result<()> {
        let mut chunks = outbound.chunks();
        while chunks.next(|chunk| self.session.writer().write_all(chunk)).await? {
            self.flush(socket).await?;
            progressed();
        }
        Ok(())
    }

    async fn flush(&mut self, socket: &mut Socket) -> io::Result<()> {
        let mut sink = Sink { socket, unsent: Vec::new() };
        while self.session.wants_write() {
            self.session.write_tls(&mut sink)?;
        }
        sink.socket.write_all(&sink.unsent).await
    }
}

/// Writes to the socket for as long as that has room, and keeps the rest.
struct Sink<'a> {
    socket: &'a mut Socket,
    unsent: Vec<u8>,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let sent = if self.unsent.is_empty() { self.socket.try_write(pieces)? } else { 0 };
        if sent > 0 {
            return Ok(sent);
        }
        pieces.iter().for_each(|piece| self.unsent.extend_from_slice(piece));
        Ok(pieces.iter().map(|piece| piece.len()).sum())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
