//! A floor's stand-in for a broker. Requests have one size, so it never looks at a byte.
//!
//! Each turn reads the ready sockets into one buffer, writes once to each file, and then replies once
//! on each socket. Sockets block: the client always reads.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};
use nix::sys::epoll::{EpollEvent, EpollTimeout};
use nix::sys::sendfile::sendfile64;
use nix::sys::socket::{setsockopt, sockopt};
use shardlog_shards::fs::write_all_at;

use super::{Job, Shape, watch};

/// Small enough to stay in a core's cache.
const BUFFER_BYTES: usize = 512 << 10;
/// What a consumer takes from one partition.
const RANGE_BYTES: i64 = 1 << 20;
/// Files are filled up to a multiple of its length, where that gets them larger folios.
static PADDING: [u8; 64 << 10] = [0; 64 << 10];

pub struct Log {
    file: File,
    pub len: i64,
    /// Where the padding ends. `None` if there is to be none.
    padded: Option<i64>,
    reserved: i64,
    sent: i64,
}

impl Log {
    pub fn create(path: &Path, pads: bool) -> Result<Log> {
        Ok(Log { file: File::create_new(path)?, len: 0, padded: pads.then_some(0), reserved: 0, sent: 0 })
    }

    fn append(&mut self, pieces: &mut Vec<IoSlice>, is_busy: bool) -> Result<()> {
        let position = self.len as u64;
        self.len += pieces.iter().map(|piece| piece.len() as i64).sum::<i64>();
        if self.len > self.reserved {
            let end = self.len + self.len.clamp(256 << 10, 32 << 20);
            // Writes are cheaper where space is reserved, and work where it cannot be.
            let _ = fallocate(
                &self.file,
                FallocateFlags::FALLOC_FL_KEEP_SIZE,
                self.reserved,
                end - self.reserved,
            );
            self.reserved = end;
        }
        if let Some(padded) = self.padded.as_mut().filter(|padded| is_busy && self.len > **padded) {
            *padded = (self.len as u64).next_multiple_of(PADDING.len() as u64) as i64;
            pieces.push(IoSlice::new(&PADDING[..(*padded - self.len) as usize]));
        }
        Ok(write_all_at(&self.file, pieces, position)?)
    }

    /// Sends up to `most` bytes, starting over at the end of the file.
    fn send(&mut self, socket: &TcpStream, most: usize, cold: bool) -> Result<usize> {
        ensure!(self.len > 0, "a floor's file is empty");
        if cold && self.sent == self.len {
            posix_fadvise(&self.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        }
        self.sent %= self.len;
        if cold {
            let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
            posix_fadvise(&self.file, self.sent + RANGE_BYTES, RANGE_BYTES, advice)?;
        }
        let count = most.min((self.len - self.sent).min(RANGE_BYTES) as usize);
        Ok(sendfile64(socket, &self.file, Some(&mut self.sent), count)?)
    }
}

/// The request that a connection is in the middle of.
#[derive(Clone, Copy, Default)]
struct Partial {
    received: usize,
    log: usize,
}

/// Returns once the client has closed every socket.
pub fn serve(
    shape: &Shape,
    mut sockets: Vec<TcpStream>,
    mut readers: Vec<TcpStream>,
    logs: &mut [Log],
) -> Result<()> {
    let (epoll, mut events) = (watch(&sockets)?, [EpollEvent::empty(); 1024]);
    let (mut buffer, replies) = (vec![0; BUFFER_BYTES], vec![0; shape.reply_bytes * shape.in_flight]);
    let (mut partials, mut open) = (vec![Partial::default(); sockets.len()], sockets.len());
    let (mut pieces, mut owed) = (Vec::<(usize, Range<usize>)>::new(), Vec::new());
    let mut turn = (0..logs.len()).cycle();
    while open > 0 {
        let ready = epoll.wait(&mut events, EpollTimeout::NONE)?;
        let mut ready = events[..ready].iter().map(|event| event.data() as usize).peekable();
        while ready.peek().is_some() {
            let mut filled = 0;
            while let Some(index) = ready.next_if(|_| filled <= BUFFER_BYTES / 2) {
                let (end, partial) =
                    (filled + sockets[index].read(&mut buffer[filled..])?, &mut partials[index]);
                if end == filled {
                    epoll.delete(&sockets[index])?;
                    open -= 1;
                }
                let mut whole = 0;
                while filled < end {
                    if partial.received == 0 {
                        partial.log = turn.next().unwrap_or(0);
                    }
                    let len = (shape.request_bytes - partial.received).min(end - filled);
                    pieces.push((partial.log, filled..filled + len));
                    (filled, partial.received) =
                        (filled + len, (partial.received + len) % shape.request_bytes);
                    whole += usize::from(partial.received == 0);
                }
                owed.push((index, whole * shape.reply_bytes));
            }
            if let Job::Append { sync, .. } = shape.job {
                store(&buffer, &mut pieces, logs, sync, shape.rate.is_none())?;
                readers.iter_mut().try_for_each(|reader| reader.write_all(&buffer[..filled]))?;
            }
            pieces.clear();
            for (index, mut bytes) in owed.drain(..) {
                match shape.job {
                    Job::Append { .. } => sockets[index].write_all(&replies[..bytes])?,
                    Job::Send { cold } => {
                        setsockopt(&sockets[index], sockopt::TcpCork, &true)?;
                        while bytes > 0 {
                            bytes -= logs[turn.next().unwrap_or(0)].send(&sockets[index], bytes, cold)?;
                        }
                        setsockopt(&sockets[index], sockopt::TcpCork, &false)?;
                    }
                }
            }
        }
    }
    Ok(())
}

/// Gives each log its pieces of `buffer` in one write.
fn store(
    buffer: &[u8],
    pieces: &mut [(usize, Range<usize>)],
    logs: &mut [Log],
    sync: bool,
    is_busy: bool,
) -> Result<()> {
    pieces.sort_unstable_by_key(|(log, range)| (*log, range.start));
    let mut slices = Vec::with_capacity(pieces.len());
    for pieces in pieces.chunk_by(|one, next| one.0 == next.0) {
        let log = &mut logs[pieces[0].0];
        slices.clear();
        slices.extend(pieces.iter().map(|(_, range)| IoSlice::new(&buffer[range.clone()])));
        log.append(&mut slices, is_busy)?;
        if sync {
            log.file.sync_data()?;
        }
    }
    Ok(())
}
