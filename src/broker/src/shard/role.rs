//! A replica's role as the metadata changes, and what follows when its high watermark may have risen.

use std::rc::Rc;
use std::time::Instant;

use shardlog_cluster::PartitionId;
use shardlog_cluster::partition::{Effects, Leader, Limits, Role};
use shardlog_wire::ErrorCode;

use super::read::Awaited;
use super::{Replica, Shard};

impl Shard {
    /// Has a replica take up the role that its route gives it. Call [`Self::retire_fetchers`] after.
    pub(super) fn assume_role(self: &Rc<Self>, replica: &mut Replica, now: Instant) {
        if replica.cutting {
            return;
        }
        let (view, config) = (self.view(), &self.resources.config.replication);
        let (route, ends) = (replica.route.clone(), replica.ends());
        let limits = Limits {
            min_isr: route.config.min_insync_replicas,
            max_lag: config.max_lag,
            max_lag_records: config.max_lag_records,
        };
        if replica.role.follow(route.partition(replica.id), view.me, limits, ends, now) {
            self.begin_term(replica);
        }
        self.track_role(replica);
        self.settle(replica);
        if replica.role.leader().is_ok_and(|leader| !leader.has_enough_replicas()) {
            self.fail_for_want_of_replicas(replica);
        }
    }

    fn begin_term(self: &Rc<Self>, replica: &mut Replica) {
        self.unfollow(replica);
        self.end_admissions(replica, ErrorCode::NotLeaderOrFollower);
        replica.held.iter_mut().for_each(|append| append.is_outdated = true);
        self.wake_readers(replica, Awaited::Anything, u64::MAX);
        match replica.role {
            // If it led before, its log is as it was, so those who wait may go on waiting.
            Role::Leader(_) => return replica.log.begin_epoch(replica.role.epoch()),
            Role::Follower { leader, .. } => self.follow(replica, leader),
            Role::Idle(_) => {}
        }
        self.fail_waiters(replica, ErrorCode::NotLeaderOrFollower, |_| true);
    }

    /// Commits what the replica's own progress allows.
    #[inline]
    pub(super) fn advance(&self, replica: &mut Replica) {
        let ends = replica.ends();
        if let Role::Leader(leader) = &mut replica.role {
            let (effects, has_followers) = (leader.wrote(ends), leader.has_followers());
            self.carry_out(replica, effects);
            self.acknowledge(replica);
            if has_followers {
                self.await_followers(replica);
            }
        } else {
            self.advance_follower(replica);
        }
    }

    #[inline]
    pub(super) fn carry_out(&self, replica: &mut Replica, Effects { commit, propose }: Effects) {
        if let Some(offset) = commit {
            let (before, stable) = (replica.log.committed(), replica.log.stable().offset);
            replica.log.commit(offset);
            let after = replica.log.committed();
            if after.offset > before.offset {
                // The end of a transaction may show any amount that it had held back.
                let shows_more = stable < before.offset && stable < replica.log.stable().offset;
                let gained =
                    if shows_more { u64::MAX } else { after.bytes.saturating_sub(before.bytes).max(1) };
                self.wake_readers(replica, Awaited::Committed, gained);
                self.acknowledge(replica);
            }
        }
        if propose {
            self.propose(replica.id);
        }
    }

    /// Whether a leader may answer on its own authority. Without a lease it may have been replaced.
    #[inline]
    pub(super) fn may_act_alone(&self, leader: &Leader) -> bool {
        !leader.has_followers() || {
            let (resources, now) = (&self.resources, Instant::now());
            let is_confirmed = |ended| leader.is_confirmed(resources.config.session_timeout, ended, now);
            resources.lease.ended_by(now).is_none_or(is_confirmed)
        }
    }

    /// Whether a partition's coordinator may answer from what it holds in memory.
    pub fn may_coordinate(&self, id: PartitionId) -> bool {
        let may =
            |replica: &mut Replica| replica.role.leader().is_ok_and(|leader| self.may_act_alone(leader));
        self.with_replica(id, may) == Ok(true)
    }
}
