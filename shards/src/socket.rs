//! A TCP connection on a shard.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWriteExt};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send, sendmsg};

use crate::meter;
use crate::outbound::{FileRange, MemoryRange, Outbound, Range, STAYS_CACHED, reload};
use crate::task::{self, Turn};

/// A connection that the calling shard serves.
pub struct Socket {
    stream: glommio::net::TcpStream,
    guess: Guess,
}

/// That more will come within a few turns, after a read that emptied the socket.
///
/// On a busy shard it mostly does. Simply trying to read then costs far less than asking the kernel to tell, which
/// takes a request on the ring and an interrupt.
#[derive(Default)]
struct Guess {
    tries_left: u8,
    /// The turn to wait out before the next try.
    turn: Option<Turn>,
}

impl Guess {
    const TRIES: u8 = 3;
    const BUSY_GAP: Duration = Duration::from_micros(15);

    /// Whether a shard that spent `worked` in tasks, of the `gap` between two reads, had next to no rest. The
    /// executor's own work grows with that of the tasks.
    fn is_busy(gap: Duration, worked: Duration) -> bool {
        gap < Self::BUSY_GAP + worked + worked / 4
    }

    fn after_emptying() -> Self {
        thread_local! {
            static LAST_READ: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
        }
        let (now, worked) = (Instant::now(), meter::task_time());
        let last = LAST_READ.replace(Some((now, worked)));
        let is_busy = last.is_some_and(|(then, before)| Self::is_busy(now - then, worked - before));
        Self { tries_left: if is_busy { Self::TRIES } else { 0 }, turn: None }
    }
}

impl Socket {
    pub fn attach(stream: TcpStream) -> io::Result<Self> {
        // Otherwise `sendfile` to a slow reader would freeze the shard.
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        // SAFETY: `into_raw_fd` gives up the only owner of this open TCP socket.
        let stream = unsafe { glommio::net::TcpStream::from_raw_fd(stream.into_raw_fd()) };
        Ok(Self { stream, guess: Guess::default() })
    }

    /// `timeout` must not be zero.
    pub async fn connect(address: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let stream = glommio::net::TcpStream::connect_timeout(address, timeout).await?;
        Self::attach(Self { stream, guess: Guess::default() }.detach()?)
    }

    /// The same connection, for another shard to attach. No byte is lost: only the kernel buffers any.
    pub fn detach(self) -> io::Result<TcpStream> {
        Ok(self.descriptor().try_clone_to_owned()?.into())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream owns this descriptor, and the borrow of `self` keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.stream.as_raw_fd()) }
    }

    /// Has the next read wait until the shard's others have had a turn.
    pub fn give_way(&mut self) {
        self.guess = Guess { tries_left: self.guess.tries_left.max(1), turn: None };
    }

    /// `into` is not needed again after `Pending`, so an idle connection can do without a buffer.
    #[inline]
    pub fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let count = loop {
            if self.guess.tries_left == 0 {
                break ready!(Pin::new(&mut self.stream).poll_read(cx, into))?;
            }
            ready!(self.guess.turn.get_or_insert_with(Turn::now).poll_end(cx));
            self.guess = Guess { tries_left: self.guess.tries_left - 1, turn: None };
            match recv(self.stream.as_raw_fd(), into, MsgFlags::empty()) {
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                read => break read?,
            }
        };
        self.guess = if count < into.len() { Guess::after_emptying() } else { Guess::default() };
        Poll::Ready(Ok(count))
    }

    /// Sends and empties `outbound`, calling `progressed` as it goes. After an error, or if this is
    /// cancelled, the peer has part of it, and the connection is of no further use.
    pub async fn send(&mut self, outbound: &mut Outbound, progressed: impl Fn()) -> io::Result<()> {
        let (mut sent, mut this_turn, mut began, turn_bytes) = (0, 0, None, outbound.turn_bytes());
        while let Some((before, range)) = outbound.ranges.pop_front() {
            self.send_more(&outbound.bytes[sent..before]).await?;
            sent = before;
            let mut range = match range {
                Range::File(range) => range,
                Range::Memory(range) => {
                    if this_turn >= turn_bytes {
                        task::next_turn().await;
                        this_turn = 0;
                    }
                    this_turn += range.len;
                    self.send_memory(range, &progressed).await?;
                    continue;
                }
            };
            while range.len > 0 {
                if this_turn >= turn_bytes {
                    task::next_turn().await;
                    this_turn = 0;
                }
                let is_stale = began.get_or_insert_with(Instant::now).elapsed() > STAYS_CACHED;
                let most = if is_stale { reload(&range).await } else { turn_bytes };
                let count = self.send_some(&range, most).await?;
                (range.position, range.len) = (range.position + count as u64, range.len - count);
                this_turn += count;
                progressed();
            }
        }
        self.stream.write_all(&outbound.bytes[sent..]).await?;
        outbound.clear_bytes();
        Ok(())
    }

    /// Sends what there is room for, which may be nothing.
    pub fn try_write(&self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        match sendmsg::<()>(self.stream.as_raw_fd(), pieces, &[], MsgFlags::MSG_NOSIGNAL, None) {
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(0),
            sent => Ok(sent?),
        }
    }

    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await
    }

    async fn send_memory(&mut self, mut range: MemoryRange, progressed: &impl Fn()) -> io::Result<()> {
        for piece in &range.pieces {
            let piece = &piece[..piece.len().min(range.len)];
            range.len -= piece.len();
            if range.len == 0 {
                return self.stream.write_all(piece).await.inspect(|()| progressed());
            }
            self.send_more(piece).await?;
            progressed();
        }
        Ok(())
    }

    /// Sends bytes that should share a packet with what follows.
    async fn send_more(&mut self, bytes: &[u8]) -> io::Result<()> {
        let flags = MsgFlags::from_bits_retain(libc::MSG_MORE) | MsgFlags::MSG_NOSIGNAL;
        // A real error comes up again below.
        let sent = send(self.stream.as_raw_fd(), bytes, flags).unwrap_or(0);
        self.stream.write_all(&bytes[sent..]).await
    }

    async fn send_some(&mut self, range: &FileRange, most: usize) -> io::Result<usize> {
        let mut position = range.position as i64;
        match nix::sys::sendfile::sendfile(
            self.descriptor(),
            &range.file,
            Some(&mut position),
            range.len.min(most),
        ) {
            // The peer has been told the length already.
            Ok(0) => {
                Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a file shrank while it was being sent"))
            }
            Ok(count) => Ok(count),
            Err(Errno::EAGAIN | Errno::EINTR) => {
                // Glommio waits for room only in a write, so give it the next byte to write.
                let mut next = [0];
                range.file.read_exact_at(&mut next, range.position)?;
                self.stream.write(&next).await
            }
            Err(errno) => Err(errno.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::mailbox::tests::on_shard;

    #[test]
    fn a_shard_is_busy_by_its_rest_between_reads_and_not_by_their_distance() {
        let is_busy = |gap, worked| Guess::is_busy(Duration::from_micros(gap), Duration::from_micros(worked));
        assert!(is_busy(5, 0) && is_busy(200, 180));
        assert!(!is_busy(50, 20) && !is_busy(1000, 500));
    }

    #[test]
    fn bytes_and_ranges_arrive_in_order_through_a_full_buffer_and_a_move() {
        let content: Vec<u8> = (0..20_000_000u32).map(|i| (i % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        let mut outbound = Outbound { bytes: b"head".to_vec(), ..Outbound::default() };
        outbound.push_range(FileRange {
            file: file.into(),
            position: 7,
            len: content.len() - 7,
            permit: None,
        });
        outbound.bytes.extend_from_slice(b"tail");

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let reader = std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            let mut got = Vec::new();
            client.read_to_end(&mut got).map(|_| got).unwrap()
        });
        let stream = listener.accept().unwrap().0;
        let moved = on_shard(|| async { Socket::attach(stream).unwrap().detach().unwrap() });
        on_shard(|| async move { Socket::attach(moved).unwrap().send(&mut outbound, || ()).await.unwrap() });
        assert!(reader.join().unwrap() == [b"head", &content[7..], b"tail"].concat());
    }
}
