//! A TCP connection on a shard.

mod readiness;

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use io_uring::opcode;
use io_uring::types::Fd;
use nix::errno::Errno;
use nix::sys::sendfile::sendfile;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, SockaddrStorage, recv, send, sendmsg, setsockopt, sockopt,
};
use readiness::NextRead;

use crate::fs::STAYS_CACHED;
use crate::outbound::{FileRange, MemoryRange, Outbound, Range, reload};
use crate::portion::{self, Portion};
use crate::reactor::{Operation, Turn};
use crate::task;

/// For bytes that should share a packet with what follows.
const MORE: MsgFlags = MsgFlags::from_bits_retain(libc::MSG_MORE);
/// A busy shard sends replies up to this size through its ring. For more, the system call is not what costs.
const SHARED_CALL_BYTES: usize = 4 << 10;
/// A reply with one range is corked from this size on. For less, the two calls cost more than they save.
const CORK_BYTES: usize = 128 << 10;
/// How often a full socket is tried whose peer has stopped sending.
const HALF_CLOSED_PAUSE: Duration = Duration::from_millis(10);

/// A connection that the calling shard serves.
pub struct Socket {
    held: Rc<Held>,
    next_read: NextRead,
}

/// What a send on the ring needs, even if its socket is dropped before the turn's end.
struct Held {
    stream: TcpStream,
    sending: RefCell<Vec<u8>>,
}

impl Socket {
    pub fn attach(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Self { held: Rc::new(Held { stream, sending: RefCell::default() }), next_read: NextRead::Now })
    }

    pub async fn connect(address: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let unconnected = nix::sys::socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
        let socket = Self::attach(unconnected.into())?;
        match nix::sys::socket::connect(socket.descriptor(), &SockaddrStorage::from(address)) {
            Ok(()) | Err(Errno::EINPROGRESS) => {}
            Err(errno) => return Err(errno.into()),
        }
        task::until(Instant::now() + timeout, socket.await_room()).await.ok_or(io::ErrorKind::TimedOut)??;
        socket.held.stream.take_error()?.map_or(Ok(socket), Err)
    }

    /// The same connection, for another shard to attach. No byte is lost: only the kernel buffers any.
    pub fn detach(self) -> io::Result<TcpStream> {
        Ok(Rc::into_inner(self.held).ok_or_else(|| io::Error::other("a send on it was cancelled"))?.stream)
    }

    #[inline]
    fn descriptor(&self) -> RawFd {
        self.held.stream.as_raw_fd()
    }

    /// Has the next read wait until the shard's others have had a turn.
    pub fn give_way(&mut self) {
        self.next_read.give_way();
    }

    /// `into` is not needed again after `Pending`, so an idle connection can do without a buffer.
    #[inline]
    pub fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.next_read.poll_due(cx, self.held.stream.as_fd()))?;
            match recv(self.descriptor(), into, MsgFlags::empty()) {
                Err(Errno::EAGAIN | Errno::EINTR) => self.next_read.found_nothing(),
                read => {
                    portion::note_received(read.unwrap_or(0));
                    self.next_read =
                        if read == Ok(into.len()) { NextRead::Now } else { NextRead::after_emptying() };
                    return Poll::Ready(Ok(read?));
                }
            }
        }
    }

    /// Sends and empties `outbound`, calling `progressed` as it goes. After an error, or if this is
    /// cancelled, the peer has part of it, and the connection is of no further use.
    pub async fn send(&mut self, outbound: &mut Outbound, progressed: impl Fn()) -> io::Result<()> {
        let (mut sent, mut began, mut portion) = (0, None, Portion::new(outbound.manner));
        if self.next_read.is_guess()
            && outbound.ranges.is_empty()
            && outbound.bytes.len() <= SHARED_CALL_BYTES
        {
            sent = self.send_at_turns_end(&mut outbound.bytes).await?;
        }
        // Or each range's end, and each acknowledgement that comes meanwhile, would send off a packet that is not full.
        let is_corked =
            outbound.ranges.len() > 1 || outbound.len() > CORK_BYTES && !outbound.ranges.is_empty();
        if is_corked {
            self.cork(true)?;
        }
        while let Some((before, range)) = outbound.ranges.pop_front() {
            self.send_bytes(&outbound.bytes[sent..before], MORE).await?;
            sent = before;
            let mut range = match range {
                Range::File(range) => range,
                Range::Memory(range) => {
                    portion.wait().await;
                    portion.spend(range.len);
                    self.send_memory(range, &progressed).await?;
                    continue;
                }
            };
            while range.len > 0 {
                let most = portion.wait().await;
                let is_stale = began.get_or_insert_with(Instant::now).elapsed() > STAYS_CACHED;
                let most = if is_stale { reload(&range).await } else { most };
                let count = self.send_some(&range, most).await?;
                (range.position, range.len) = (range.position + count as u64, range.len - count);
                portion.spend(count);
                if count > 0 {
                    progressed();
                }
            }
        }
        self.write_all(&outbound.bytes[sent..]).await?;
        if is_corked {
            self.cork(false)?;
        }
        outbound.clear_bytes();
        Ok(())
    }

    fn cork(&self, is_on: bool) -> io::Result<()> {
        Ok(setsockopt(&self.held.stream, sockopt::TcpCork, &is_on)?)
    }

    /// Sends what there is room for, in the one system call that ends the turn.
    async fn send_at_turns_end(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        // An earlier one may be reading the buffer still.
        if Rc::strong_count(&self.held) > 1 {
            return Err(io::Error::other("a send on it was cancelled"));
        }
        let entry = opcode::Send::new(Fd(self.descriptor()), bytes.as_ptr(), bytes.len() as u32)
            .flags(libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
        self.held.sending.replace(std::mem::take(bytes));
        Turn::hurry();
        // SAFETY: `held` keeps the socket open and owns the bytes, which nothing touches until the send is complete.
        let sent = unsafe { Operation::start(entry.build(), Some(self.held.clone())) }.await;
        *bytes = self.held.sending.take();
        sent.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
    }

    /// Sends what there is room for, which may be nothing.
    pub fn try_write(&self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        match sendmsg::<()>(self.descriptor(), pieces, &[], MsgFlags::MSG_NOSIGNAL, None) {
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(0),
            sent => Ok(sent?),
        }
    }

    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.send_bytes(bytes, MsgFlags::empty()).await
    }

    async fn send_memory(&self, mut range: MemoryRange, progressed: &impl Fn()) -> io::Result<()> {
        for piece in &range.pieces {
            let piece = &piece[..piece.len().min(range.len)];
            range.len -= piece.len();
            self.send_bytes(piece, if range.len == 0 { MsgFlags::empty() } else { MORE }).await?;
            progressed();
        }
        Ok(())
    }

    #[inline]
    async fn send_bytes(&self, mut bytes: &[u8], flags: MsgFlags) -> io::Result<()> {
        while !bytes.is_empty() {
            match send(self.descriptor(), bytes, flags | MsgFlags::MSG_NOSIGNAL) {
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::EAGAIN | Errno::EINTR) => self.await_room().await?,
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Sends nothing if it had to wait, since the range may have left the page cache meanwhile.
    async fn send_some(&self, range: &FileRange, most: usize) -> io::Result<usize> {
        match sendfile(
            &self.held.stream,
            &range.file,
            Some(&mut (range.position as i64)),
            range.len.min(most),
        ) {
            // The peer has been told the length already.
            Ok(0) => {
                Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a file shrank while it was being sent"))
            }
            Ok(count) => Ok(count),
            Err(Errno::EAGAIN | Errno::EINTR) => self.await_room().await.map(|()| 0),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Also ends when the connection has failed, which the next call on it reports.
    async fn await_room(&self) -> io::Result<()> {
        let events = Operation::poll_socket(self.held.stream.as_fd(), libc::POLLOUT).await?;
        // Once the peer has stopped sending, every poll on a ring ends at once, whatever it asks for.
        if events == libc::POLLRDHUP as usize {
            task::sleep(HALF_CLOSED_PAUSE).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
