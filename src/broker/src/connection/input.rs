//! The bytes that a connection has received and not yet dealt with.
//!
//! An idle connection holds no buffer, and one with a small frame unfinished holds just its bytes.
//! A large frame gets a buffer of its own, once the budget allows, and must then keep arriving.

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use shardlog_shards::{Budget, Buffer, Permit};
use shardlog_wire::frame::{PREFIX_BYTES, frame_len};
use shardlog_wire::{ApiKey, Malformed};

use super::Closed;
use super::transport::Transport;
use crate::shard::Shard;

const READ_BYTES: usize = 128 << 10;
/// Frames up to here never wait for a budget, so large ones cannot starve them.
const SMALL_FRAME_BYTES: usize = READ_BYTES / 2;
/// Frames beyond this share one budget across the shards, so they cannot starve ordinary batches.
const HUGE_FRAME_BYTES: usize = 2 << 20;
/// No broker sends another a larger frame.
const PEER_FRAME_BYTES: usize = 17 << 20;
/// A large frame gets this long for each so many bytes.
const PATIENCE: (Duration, usize) = (Duration::from_secs(10), 128 << 10);
/// And this long in all: twice the clients' default timeout for a request.
const LONGEST_FRAME: Duration = Duration::from_secs(60);

pub(super) struct Input {
    max_frame_bytes: usize,
    unread: Bytes,
    /// Whether `unread` may be a small part of a large allocation.
    is_shared: bool,
    large: Option<LargeFrame>,
}

struct LargeFrame {
    buffer: Buffer,
    deadline: Instant,
    /// How much had arrived when that was set.
    milestone: usize,
    last_deadline: Instant,
}

impl Input {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self { max_frame_bytes, unread: Bytes::new(), is_shared: false, large: None }
    }

    /// Returns the limit that held before.
    pub fn limit_frames(&mut self, max_bytes: usize) -> usize {
        std::mem::replace(&mut self.max_frame_bytes, max_bytes)
    }

    #[inline]
    pub fn unread(&self) -> &Bytes {
        &self.unread
    }

    /// The size of the first frame, length included, if all of it is here.
    #[inline]
    pub fn whole_frame(&self) -> Result<Option<usize>, Malformed> {
        Ok(frame_len(&self.unread, self.max_frame_bytes)?.filter(|&len| len <= self.unread.len()))
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.unread.advance(len);
    }

    /// Takes a frame whose answer may take long, and lets go of the buffer that it came in.
    pub fn take(&mut self, len: usize) -> Bytes {
        let frame = self.unread.split_to(len);
        self.unshare();
        frame
    }

    /// Lets go of the buffer that the last frames came in, and of its share of a budget.
    pub fn unshare(&mut self) {
        if std::mem::take(&mut self.is_shared) || self.unread.is_empty() {
            self.unread = Bytes::copy_from_slice(&self.unread);
        }
    }

    /// When the frame that is arriving has taken too long.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.large.as_ref().map(|large| large.deadline.min(large.last_deadline))
    }

    /// Gets ready for [`poll_fill`](Self::poll_fill), when no whole frame is left. If it returns a
    /// length and a budget, [`wait_for_buffer`](Self::wait_for_buffer) comes first.
    #[inline]
    pub fn prepare<'a>(
        &mut self,
        shard: &'a Shard,
        is_broker: impl FnOnce() -> bool,
    ) -> Result<Option<(usize, &'a Budget)>, Malformed> {
        // Announcing a length costs a client nothing, so that alone reserves nothing.
        let large =
            frame_len(&self.unread, self.max_frame_bytes)?.filter(|_| self.unread.len() >= SMALL_FRAME_BYTES);
        let large = large.map(|len| (len, self.budget(shard, len, is_broker)));
        if let Some((len, budget)) = large
            && let Some(permit) = budget.try_take(len)
        {
            self.begin_large(len, permit);
            return Ok(None);
        }
        self.unshare();
        Ok(large)
    }

    pub async fn wait_for_buffer(&mut self, budget: &Budget, len: usize) {
        let permit = budget.take(len).await;
        self.begin_large(len, permit);
    }

    /// Producers may fill theirs while they wait for followers, so what followers and leaders send has its own.
    fn budget<'a>(
        &self,
        shard: &'a Shard,
        frame_bytes: usize,
        is_broker: impl FnOnce() -> bool,
    ) -> &'a Budget {
        let is = |api: ApiKey| self.unread[PREFIX_BYTES..].starts_with(&(api as i16).to_be_bytes());
        let is_of_peer = (is(ApiKey::Fetch) || is(ApiKey::Envelope)) && is_broker();
        match frame_bytes {
            ..=PEER_FRAME_BYTES if is_of_peer => &shard.resources.peer_frames,
            ..=HUGE_FRAME_BYTES => &shard.frames,
            _ => &shard.resources.huge_frames,
        }
    }

    fn begin_large(&mut self, len: usize, permit: Permit) {
        let (mut buffer, now) = (Buffer::new(len, Some(permit)), Instant::now());
        buffer.push(&std::mem::take(&mut self.unread));
        let (deadline, last_deadline) = (now + PATIENCE.0, now + LONGEST_FRAME);
        self.large = Some(LargeFrame { milestone: buffer.filled(), buffer, deadline, last_deadline });
    }

    /// Reads once. Returns how many bytes came.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, socket: &mut Transport) -> Poll<Result<usize, Closed>> {
        let count = if let Some(large) = &mut self.large {
            let count = ready!(socket.poll_read(cx, large.buffer.unfilled()))?;
            large.buffer.advance(count);
            if large.buffer.filled() >= large.milestone + PATIENCE.1 {
                (large.milestone, large.deadline) = (large.buffer.filled(), Instant::now() + PATIENCE.0);
            }
            if let Some(whole) = self.large.take_if(|large| large.buffer.unfilled().is_empty()) {
                self.unread = whole.buffer.freeze();
            }
            count
        } else {
            // What is left over goes in front, but only once there is something to go behind it.
            let (mut buffer, kept) = (Buffer::new(READ_BYTES, None), self.unread.len());
            let count = ready!(socket.poll_read(cx, &mut buffer.unfilled()[kept..]))?;
            buffer.push(&self.unread);
            buffer.advance(count);
            self.unread = buffer.freeze();
            count
        };
        self.is_shared = true;
        Poll::Ready(if count == 0 { Err(Closed::ByPeer) } else { Ok(count) })
    }

    /// Ready when the peer has gone, or has sent so much more that reading on to find out must stop. With
    /// `at_any_byte`, also when it has sent anything more.
    pub fn poll_hangup(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Transport,
        at_any_byte: bool,
    ) -> Poll<()> {
        while self.unread.len() < if at_any_byte { 1 } else { SMALL_FRAME_BYTES } {
            if ready!(self.poll_fill(cx, socket)).is_err() {
                return Poll::Ready(());
            }
            self.unshare();
        }
        Poll::Ready(())
    }
}
