//! What a shard tells the controller: its leaders' proposals for their ISRs, resignations, and what its replicas hold of
//! partitions that have no leader. Nothing answers these, so each is repeated until the metadata moves on.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use shardlog_cluster::partition::{Event, Role};
use shardlog_cluster::{Backoff, LogEnd, PartitionId};
use shardlog_shards::{Signal, task};
use shardlog_wire::Offset;

use super::{Replica, Shard};

/// How often leaders look for followers that lag.
const TICK: Duration = Duration::from_millis(500);
/// The same, where a lag in records counts.
const QUICK_TICK: Duration = Duration::from_millis(100);
const REPEAT_AFTER: Backoff = Backoff::from_millis(100, 1000);
/// Gathers the proposals of one fetch's partitions, and of a busy cluster's, into fewer writes to the store.
const GATHER: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct State {
    /// The leaders that have followers.
    pub replicated: RefCell<HashSet<PartitionId>>,
    proposing: RefCell<HashSet<PartitionId>>,
    leaderless: RefCell<HashSet<PartitionId>>,
    /// Also raised for a new view, whose controller may be one that has heard nothing yet.
    pub due: Signal,
}

impl Shard {
    pub(super) fn track_role(&self, replica: &Replica) {
        let (state, partition) = (&self.reports, replica.partition());
        if replica.role.leader().is_ok_and(|leader| leader.has_followers()) {
            state.replicated.borrow_mut().insert(replica.id);
        } else {
            state.replicated.borrow_mut().remove(&replica.id);
        }
        if partition.leader.is_none() && partition.replicas.len() > 1 {
            state.leaderless.borrow_mut().insert(replica.id);
            // A log that was being cut gets here after its view.
            state.due.raise();
        }
    }

    /// For a replica that arrives.
    pub(super) fn resume_reports(&self, replica: &Replica) {
        self.track_role(replica);
        self.track_damage(replica);
        self.reports.proposing.borrow_mut().insert(replica.id);
        self.reports.due.raise();
    }

    pub(super) fn propose(&self, id: PartitionId) {
        self.counters.borrow_mut().isr_proposals += 1;
        self.reports.proposing.borrow_mut().insert(id);
        self.reports.due.raise();
    }

    pub(super) async fn keep_reporting(self: Rc<Self>) {
        let mut pause = None;
        loop {
            let due = self.reports.due.wait();
            let is_news = match pause {
                Some(pause) => task::until(Instant::now() + pause, due).await.is_some(),
                None => {
                    due.await;
                    true
                }
            };
            task::sleep(GATHER).await;
            let next = REPEAT_AFTER.after(pause.filter(|_| !is_news));
            pause = self.report().then_some(next);
        }
    }

    /// Returns whether anything is still open.
    fn report(&self) -> bool {
        let (state, controller) = (&self.reports, &self.resources.controller);
        let Some(me) = self.view().me else { return false };

        let mut proposals = Vec::new();
        state.proposing.borrow_mut().retain(|&id| {
            let proposal = self.with_replica(id, |replica| replica.role.leader().ok()?.proposal(id));
            proposal.ok().flatten().map(|proposal| proposals.push(proposal)).is_some()
        });
        let mut ends = Vec::new();
        state.leaderless.borrow_mut().retain(|&id| {
            let is_open = |replica: &mut Replica| {
                ends.extend(log_end(replica));
                replica.partition().leader.is_none()
            };
            self.with_replica(id, is_open) == Ok(true)
        });

        ends.extend(self.offline_ends());
        let has_ends = !ends.is_empty();

        if !proposals.is_empty() {
            controller.propose_isrs(me, proposals);
        }
        if has_ends {
            controller.report_log_ends(me, ends);
        }
        let resignations = self.resignations(me);
        let is_resigning = !resignations.is_empty();
        controller.resign(me, resignations);
        is_resigning
            || has_ends
            || !state.proposing.borrow().is_empty()
            || !state.leaderless.borrow().is_empty()
    }

    /// An election by the logs waits for every live broker. One whose replica is offline, and has resigned, has nothing.
    fn offline_ends(&self) -> Vec<LogEnd> {
        let (view, me) = (self.view(), self.resources.config.node_id);
        let nothing = |&partition: &PartitionId| {
            let known = view.image.partition(partition)?;
            let end =
                LogEnd { partition, leader_epoch: known.leader_epoch, last_epoch: None, end: Offset(0) };
            (known.leader.is_none() && known.holders().all(|holder| holder.broker != me)).then_some(end)
        };
        self.offline.borrow().iter().filter_map(nothing).collect()
    }

    pub(super) async fn keep_watching_followers(self: Rc<Self>) {
        let config = &self.resources.config.replication;
        let tick = if config.max_lag_records.is_some() { QUICK_TICK } else { TICK };
        loop {
            task::sleep(tick.min(config.max_lag / 2).max(GATHER)).await;
            let ids: Vec<_> = self.reports.replicated.borrow().iter().copied().collect();
            for some in ids.chunks(1024) {
                // Fetches that arrived while the shard was busy come first.
                task::next_turn().await;
                let now = Instant::now();
                for &id in some {
                    _ = self.with_replica(id, |replica| {
                        if let Role::Leader(leader) = &mut replica.role {
                            let effects = leader.step(Event::Tick, now);
                            self.carry_out(replica, effects);
                            self.watch_for_stalls(replica);
                        }
                    });
                }
            }
        }
    }
}

/// `None` while the log may still change.
fn log_end(replica: &Replica) -> Option<LogEnd> {
    let (log, partition) = (&replica.log, replica.partition());
    let is_still = !replica.cutting && log.assigned() == log.written().offset;
    (partition.leader.is_none() && is_still).then(|| LogEnd {
        partition: replica.id,
        leader_epoch: partition.leader_epoch,
        last_epoch: log.last_epoch(),
        end: log.written().offset,
    })
}
