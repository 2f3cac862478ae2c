//! The bytes on their way out of and into one nonblocking socket. Buffers are reused.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use bytes::Buf;
use shardlog_client::session::Tls;
use shardlog_wire::frame::{PREFIX_BYTES, frame_len};

use crate::error::Fault;

/// A tail this short is cheaper to copy than to give the kernel as a piece of its own.
const COPIED_TAIL_BYTES: usize = 2048;
const TAILS_PER_WRITE: usize = 16;
const MAX_FRAME_BYTES: usize = 256 << 20;

/// Requests not yet written: bytes of their own, with one shared tail spliced in at marked places.
#[derive(Debug, Default)]
pub struct Outbox {
    pub bytes: Vec<u8>,
    written: usize,
    tail: Arc<[u8]>,
    /// The places in `bytes` where the tail goes.
    splices: VecDeque<usize>,
    tail_written: usize,
}

impl Outbox {
    pub fn with_tail(tail: Arc<[u8]>) -> Outbox {
        Outbox { tail, ..Outbox::default() }
    }

    /// Returns how much of the tail was left out of `bytes`.
    #[inline]
    pub fn push_tail(&mut self) -> usize {
        if self.tail.len() <= COPIED_TAIL_BYTES {
            self.bytes.extend_from_slice(&self.tail);
            0
        } else {
            self.splices.push_back(self.bytes.len());
            self.tail.len()
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.written == self.bytes.len() && self.splices.is_empty()
    }

    /// Writes until all is out or the socket is full.
    pub fn flush(&mut self, mut socket: impl Write) -> io::Result<()> {
        while !self.is_empty() {
            match self.write_some(&mut socket) {
                Ok(count) => self.advance(count),
                Err(error) if must_wait(&error) => break,
                Err(error) => return Err(error),
            }
        }
        if self.written * 2 >= self.bytes.len() {
            self.bytes.drain(..self.written);
            self.splices.iter_mut().for_each(|place| *place -= self.written);
            self.written = 0;
        }
        Ok(())
    }

    /// The same through TLS, in which encrypted bytes may be left waiting.
    pub fn flush_through(&mut self, tls: &mut Tls, socket: impl Write) -> io::Result<()> {
        let mut sealing = Sealing(tls, socket);
        self.flush(&mut sealing)?;
        sealing.flush().or_else(|error| if must_wait(&error) { Ok(()) } else { Err(error) })
    }

    fn write_some(&self, socket: &mut impl Write) -> io::Result<usize> {
        if self.splices.is_empty() {
            return socket.write(&self.bytes[self.written..]);
        }
        let mut pieces = [[IoSlice::new(&[]); 2]; TAILS_PER_WRITE];
        let (mut from, mut tail_from) = (self.written, self.tail_written);
        for (pair, &place) in pieces.iter_mut().zip(&self.splices) {
            *pair = [IoSlice::new(&self.bytes[from..place]), IoSlice::new(&self.tail[tail_from..])];
            (from, tail_from) = (place, 0);
        }
        socket.write_vectored(pieces[..self.splices.len().min(TAILS_PER_WRITE)].as_flattened())
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(&place) = self.splices.front().filter(|&&place| count >= place - self.written) {
            count -= place - self.written;
            self.written = place;
            let left = self.tail.len() - self.tail_written;
            if count < left {
                self.tail_written += count;
                return;
            }
            count -= left;
            self.tail_written = 0;
            self.splices.pop_front();
        }
        self.written += count;
    }
}

struct Sealing<'a, W>(&'a mut Tls, W);

impl<W: Write> Write for Sealing<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        match self.0.seal(pieces) {
            0 if self.0.sealed().is_empty() => Err(io::Error::other("its TLS has ended")),
            0 => self.flush().map(|()| self.0.seal(pieces)),
            count => Ok(count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.0.sealed().is_empty() {
            let count = self.1.write(self.0.sealed())?;
            self.0.written(count);
        }
        Ok(())
    }
}

/// Replies as they arrive. It grows to the largest one.
#[derive(Debug)]
pub struct Inbox {
    buffer: Vec<u8>,
    filled: usize,
}

impl Default for Inbox {
    fn default() -> Self {
        Inbox { buffer: vec![0; 16 << 10], filled: 0 }
    }
}

impl Inbox {
    /// Reads once.
    pub fn fill(&mut self, mut socket: impl Read) -> Result<(), Fault> {
        match socket.read(&mut self.buffer[self.filled..]) {
            Ok(0) => return Err(Fault::Closed),
            Ok(count) => self.filled += count,
            Err(error) if must_wait(&error) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Reads once, and decrypts all of that, since epoll knows nothing of what TLS holds.
    pub fn fill_through(&mut self, tls: &mut Tls, mut socket: impl Read) -> Result<(), Fault> {
        match tls.read_from(&mut socket) {
            Ok(0) => return Err(Fault::Closed),
            Err(error) if !must_wait(&error) => return Err(error.into()),
            _ => {}
        }
        Ok(tls.open(|piece| {
            let end = self.filled + piece.len();
            self.buffer.resize(end.max(self.buffer.len()), 0);
            self.buffer[self.filled..end].copy_from_slice(piece);
            self.filled = end;
        })?)
    }

    /// Hands over each whole frame, less its length.
    pub fn take_frames(&mut self, mut take: impl FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut rest = &self.buffer[..self.filled];
        let awaited = loop {
            match frame_len(rest, MAX_FRAME_BYTES)? {
                Some(len) if len <= rest.len() => {
                    take(&rest[PREFIX_BYTES..len])?;
                    rest.advance(len);
                }
                len => break len.unwrap_or(0),
            }
        };
        let taken = self.filled - rest.len();
        if taken > 0 {
            self.buffer.copy_within(taken..self.filled, 0);
            self.filled -= taken;
        }
        if awaited > self.buffer.len() {
            self.buffer.resize(awaited, 0);
        }
        Ok(())
    }
}

fn must_wait(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Takes `len` bytes off the front of a reply; a negative length is the wire's null.
#[inline]
pub fn take<'a>(reply: &mut &'a [u8], len: impl Into<i64>) -> Result<&'a [u8], Fault> {
    let (requested, available) = (len.into().max(0) as usize, reply.len());
    Ok(reply.split_off(..requested).ok_or(bytes::TryGetError { requested, available })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a random amount, or nothing.
    struct Fickle(Vec<u8>, fastrand::Rng);

    impl Write for Fickle {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.write_vectored(&[IoSlice::new(bytes)])
        }

        fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
            if self.1.bool() {
                return Err(ErrorKind::WouldBlock.into());
            }
            let (before, room) = (self.0.len(), 1 << self.1.usize(..14));
            self.0.extend(pieces.iter().flat_map(|piece| piece.iter()).take(room));
            Ok(self.0.len() - before)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn short_writes_lose_and_repeat_nothing() {
        for tail_len in [0, 10, COPIED_TAIL_BYTES + 1] {
            let tail = crate::payload::letters(tail_len);
            let mut outbox = Outbox::with_tail(tail.clone().into());
            let (mut socket, mut expected) = (Fickle(Vec::new(), fastrand::Rng::with_seed(1)), Vec::new());
            for request in 0..200_u64 {
                outbox.bytes.extend(request.to_be_bytes());
                outbox.push_tail();
                expected.extend([&request.to_be_bytes()[..], &tail].concat());
                outbox.flush(&mut socket).unwrap();
            }
            while !outbox.is_empty() {
                outbox.flush(&mut socket).unwrap();
            }
            assert!(socket.0 == expected, "with a tail of {tail_len} bytes");
        }
    }

    #[test]
    fn frames_come_out_whole_however_they_arrive() {
        let frames = [vec![1; 3], vec![2; 100_000], vec![], vec![3; 16 << 10]];
        let stream: Vec<u8> = frames
            .iter()
            .flat_map(|frame| [&(frame.len() as u32).to_be_bytes()[..], frame].concat())
            .collect();
        for step in [1, 7, 1 << 20] {
            let (mut inbox, mut rest, mut seen) = (Inbox::default(), &stream[..], Vec::new());
            while !rest.is_empty() {
                inbox.fill(Read::take(&mut rest, step)).unwrap();
                let keep = |frame: &[u8]| {
                    seen.push(frame.to_vec());
                    Ok(())
                };
                inbox.take_frames(keep).unwrap();
            }
            assert!(seen == frames, "in steps of {step}");
            assert!(matches!(inbox.fill(rest), Err(Fault::Closed)));
        }
    }
}
