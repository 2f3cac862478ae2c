//! How much a connection sends before the shard's others get a turn.

use std::cell::Cell;

use crate::task;

const BULK_BYTES: usize = 4 << 20;
const GIVING_WAY_BYTES: usize = 256 << 10;
const SPARING_BYTES: usize = 64 << 10;
/// A sparing sender may send this many bytes for each that the shard received while it waited, so that it catches up
/// with producers that keep the shard busy.
const SENT_PER_RECEIVED: usize = 16;

thread_local! {
    /// It wraps around.
    static RECEIVED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Each costs a little more for a byte than the one before, and delays others far less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manner {
    #[default]
    Bulk,
    /// For when others are waiting to be answered.
    GivingWay,
    /// The same, for a sender that the disk holds back anyway.
    Sparing,
}

impl Manner {
    fn bytes(self, received: usize) -> usize {
        match self {
            Self::Bulk => BULK_BYTES,
            Self::GivingWay => GIVING_WAY_BYTES,
            Self::Sparing => {
                received.saturating_mul(SENT_PER_RECEIVED).clamp(SPARING_BYTES, GIVING_WAY_BYTES)
            }
        }
    }
}

#[inline]
pub(crate) fn note_received(bytes: usize) {
    RECEIVED_BYTES.set(RECEIVED_BYTES.get().wrapping_add(bytes));
}

pub(crate) struct Portion {
    manner: Manner,
    bytes: usize,
    spent: usize,
}

impl Portion {
    #[inline]
    pub fn new(manner: Manner) -> Self {
        Self { manner, bytes: manner.bytes(0), spent: 0 }
    }

    /// Waits for the next turn if this one's is spent. Returns the most to send at once.
    pub async fn wait(&mut self) -> usize {
        if self.spent >= self.bytes {
            let before = RECEIVED_BYTES.get();
            task::next_turn().await;
            (self.bytes, self.spent) = (self.manner.bytes(RECEIVED_BYTES.get().wrapping_sub(before)), 0);
        }
        self.bytes
    }

    pub fn spend(&mut self, bytes: usize) {
        self.spent += bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mailbox::tests::on_shard;

    #[test]
    fn a_sparing_sender_gets_more_only_after_a_turn_that_received_much() {
        let portions = on_shard(|| async {
            let (mut portion, mut sizes) = (Portion::new(Manner::Sparing), Vec::new());
            for received in [200, 8 << 10, 1 << 20, 0] {
                portion.spend(portion.bytes);
                task::spawn(async move { note_received(received) });
                sizes.push(portion.wait().await >> 10);
            }
            sizes
        });
        assert_eq!(portions, [64, 128, 256, 64]);
    }
}
