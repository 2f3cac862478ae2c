//! When a socket is worth reading again.

use std::cell::Cell;
use std::io;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::clock::{self, Tick};
use crate::meter;
use crate::reactor::{Operation, Turn};

/// Turns in a row that a guess may be wrong.
const TRIES: u8 = 3;
/// A rest that is shorter than this is none.
const BUSY_GAP: Duration = Duration::from_micros(15);

pub(super) enum NextRead {
    Now,
    /// A guess that more will have come by the end of that turn. On a busy shard it mostly has. Simply trying costs less
    /// than asking the kernel to tell, and keeps the connections in step, so that more requests share a write.
    Guess {
        after: Turn,
        tries_left: u8,
    },
    /// Once the kernel has said so. It is asked only when somebody wants to read.
    WhenTold(Option<Operation>),
}

impl NextRead {
    /// After a read that left nothing in the socket.
    #[inline]
    pub fn after_emptying() -> Self {
        thread_local! {
            static LAST_READ: Cell<Option<(Tick, Duration)>> = const { Cell::new(None) };
        }
        let (now, worked) = (clock::recent(), meter::busy_time());
        let was_busy =
            |(then, before)| is_busy(Duration::from_micros(now.micros_since(then)), worked - before);
        Self::trying(if LAST_READ.replace(Some((now, worked))).is_some_and(was_busy) { TRIES } else { 0 })
    }

    #[inline]
    fn trying(tries_left: u8) -> Self {
        if tries_left > 0 { Self::Guess { after: Turn::now(), tries_left } } else { Self::WhenTold(None) }
    }

    #[inline]
    pub fn found_nothing(&mut self) {
        *self = Self::trying(if let Self::Guess { tries_left, .. } = *self { tries_left - 1 } else { 0 });
    }

    pub fn give_way(&mut self) {
        if !matches!(self, Self::WhenTold(_)) {
            *self = Self::trying(1);
        }
    }

    #[inline]
    pub fn is_guess(&self) -> bool {
        matches!(self, Self::Guess { .. })
    }

    #[inline]
    pub fn poll_due(&mut self, cx: &mut Context<'_>, socket: BorrowedFd<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Now => Poll::Ready(Ok(())),
            Self::Guess { after, .. } => after.poll_end(cx).map(Ok),
            Self::WhenTold(poll) => {
                let poll = poll.get_or_insert_with(|| Operation::poll_socket(socket, libc::POLLIN));
                Pin::new(poll).poll(cx).map_ok(drop)
            }
        }
    }
}

/// Whether a shard that `worked` for that much of the `gap` between two reads had next to no rest. What the kernel
/// does for it as it wakes counts as rest, and grows with the work.
fn is_busy(gap: Duration, worked: Duration) -> bool {
    gap < BUSY_GAP + worked + worked / 4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_is_busy_by_its_rest_between_reads_and_not_by_their_distance() {
        let is_busy = |gap, worked| is_busy(Duration::from_micros(gap), Duration::from_micros(worked));
        assert!(is_busy(5, 0) && is_busy(200, 180));
        assert!(!is_busy(50, 20) && !is_busy(1000, 500));
    }
}
