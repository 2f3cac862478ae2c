//! Where a follower's log parts from its leader's, found by leader epochs (KIP-101, KIP-279).
//!
//! Each fetch names the follower's end and the epoch of its last batch. Two logs that have a batch of the same
//! epoch at the same offset are equal up to there, so a fetch that passes proves the whole log.

use shardlog_wire::{LeaderEpoch, Offset};

/// What these decisions need to know of a log.
pub trait History {
    fn start(&self) -> Offset;
    fn end(&self) -> Offset;
    /// The latest epoch up to `epoch`, and where it ends. `None` if `epoch` is later than all that the log knows.
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// The leader has all that the reader has.
    Prefix,
    /// The last epoch that they can share, and its end on the leader.
    Diverged(LeaderEpoch, Offset),
    /// What the reader needs next has been deleted.
    BelowStart,
    /// The reader names no epoch, and an offset that the leader has not reached.
    BeyondEnd,
    /// The reader has a batch of an epoch that the leader has not reached.
    FutureEpoch,
}

/// The leader's half. `last_epoch` is that of the reader's last batch, which ends at `offset`.
#[inline]
pub fn compare(leader: &impl History, offset: Offset, last_epoch: Option<LeaderEpoch>) -> Comparison {
    if offset < leader.start() {
        return Comparison::BelowStart;
    }
    match last_epoch.map(|last| (last, leader.end_of_epoch(last))) {
        Some((_, None)) => Comparison::FutureEpoch,
        Some((last, Some((epoch, end)))) if epoch < last || end < offset => Comparison::Diverged(epoch, end),
        _ if offset > leader.end() => Comparison::BeyondEnd,
        _ => Comparison::Prefix,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// Drop the records from here on.
    Truncate(Offset),
    /// Drop them all, and go on here.
    RestartAt(Offset),
}

/// The follower's half: what a reply asks of its log before the next fetch. Such a reply says nothing of the
/// follower's high watermark. One step may not be enough; the next fetch tells.
pub fn repair(
    follower: &impl History,
    leader_start: Offset,
    diverged: Option<(LeaderEpoch, Offset)>,
) -> Option<Repair> {
    let Some((epoch, leader_end)) = diverged else {
        return (follower.end() < leader_start).then_some(Repair::RestartAt(leader_start));
    };
    let own_end = follower.end_of_epoch(epoch).map_or(follower.end(), |(_, end)| end);
    Some(match own_end.min(leader_end) {
        // What lies between the two starts must be fetched too.
        end if end < follower.start() => Repair::RestartAt(leader_start),
        end => Repair::Truncate(end),
    })
}
