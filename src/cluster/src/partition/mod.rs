//! A replica's part in replication, as state machines with no I/O. They run on the partition's shard, and in
//! the simulation.
//!
//! Start at [`Role`], which follows the metadata. A [`Leader`] decides the high watermark and proposes changes of
//! the ISR. [`compare`] and [`repair`] are the two halves of bringing a follower's log in line with its leader's.

mod divergence;
mod leader;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::time::Instant;

pub use divergence::{Comparison, History, Repair, compare, repair};
pub use leader::{Effects, Ends, Event, Fetch, Leader, Limits};
use shardlog_wire::{BrokerId, ErrorCode, LeaderEpoch};

use crate::{Holder, Partition, Standing};

#[derive(Clone, Debug)]
pub enum Role {
    Leader(Leader),
    Follower {
        leader: BrokerId,
        epoch: LeaderEpoch,
    },
    /// There is no leader, or none but an earlier life of this broker; or this broker is no replica, or has not
    /// registered.
    Idle(LeaderEpoch),
}

impl Role {
    /// Follows the partition's record. Returns whether a new term began: then nothing that was asked of another
    /// broker may be believed any more, and a leader must begin its epoch in its log.
    pub fn follow(
        &mut self,
        partition: &Partition,
        me: Option<Standing>,
        limits: Limits,
        ends: Ends,
        now: Instant,
    ) -> bool {
        let (before, epoch) = (self.term(), partition.leader_epoch);
        match (me, partition.leader) {
            (Some(Standing { broker, generation, .. }), Some(leader))
                if leader == broker && partition.isr.contains(&Holder { broker, generation }) =>
            {
                match self {
                    Self::Leader(leader) if leader.epoch() == epoch => leader.follow(partition, limits, now),
                    _ => *self = Self::Leader(Leader::new(broker, partition, limits, ends, now)),
                }
            }
            (Some(me), Some(leader)) if leader != me.broker && partition.replicas.contains(&me.broker) => {
                *self = Self::Follower { leader, epoch };
            }
            _ => *self = Self::Idle(epoch),
        }
        self.term() != before
    }

    fn term(&self) -> (std::mem::Discriminant<Self>, LeaderEpoch) {
        (std::mem::discriminant(self), self.epoch())
    }

    #[inline]
    pub fn epoch(&self) -> LeaderEpoch {
        match self {
            Self::Leader(leader) => leader.epoch(),
            Self::Follower { epoch, .. } | Self::Idle(epoch) => *epoch,
        }
    }

    #[inline]
    pub fn leader(&self) -> Result<&Leader, ErrorCode> {
        if let Self::Leader(leader) = self { Ok(leader) } else { Err(ErrorCode::NotLeaderOrFollower) }
    }

    /// Fences a request that knows of another epoch (KIP-320). One that names none passes.
    #[inline]
    pub fn check_epoch(&self, theirs: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        match theirs.map_or(Ordering::Equal, |theirs| theirs.cmp(&self.epoch())) {
            Ordering::Less => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
        }
    }

    /// The leader, for a request that only one in that epoch may answer.
    #[inline]
    pub fn leader_in(&self, theirs: Option<LeaderEpoch>) -> Result<&Leader, ErrorCode> {
        self.check_epoch(theirs).and_then(|()| self.leader())
    }
}
