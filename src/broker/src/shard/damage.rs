//! Damage in a log that is open: how it is found, and what its replica does about it.
//!
//! Fetches do not look at the bytes that they send, so damage is found by a job that trips over it, by a check where
//! a follower gets no further, by a check that a marker asks for, or by the scrub. The replica then serves on, and
//! offers to resign. Once the controller has accepted that, the plane has its log copied afresh.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use shardlog_cluster::{PartitionId, Resignation, Standing};
use shardlog_log::{Check, Error};
use shardlog_shards::{Pace, Signal, task};
use shardlog_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset};

use super::{MOVED, Replica, Shard};

const STEP_BYTES: u64 = 1 << 20;
/// For each shard that there is, so that all together scrub 32 MiB a second.
const SCRUB_PAUSE: Duration = Duration::from_millis(31);
/// Where a follower has stood for this many of its leader's ticks, the log is checked; and then at every 256th.
const STALLED_TICKS: u8 = 3;
const RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct State {
    /// Holds at least the damaged replicas of this shard.
    damaged: RefCell<HashSet<PartitionId>>,
    /// By the log's directory, until its replica can be looked for.
    found: RefCell<HashMap<PathBuf, String>>,
    any_found: Signal,
}

/// A replica's part in this.
#[derive(Default)]
pub(super) struct Soundness {
    /// Set if it is damaged: the last epoch in which it may have led or fetched. Until that has ended, a leader may
    /// yet take it into the ISR for what it holds now.
    pub damaged: Option<LeaderEpoch>,
    /// The followers that lack records: where each stands, and for how many ticks.
    stalls: Vec<(BrokerId, Offset, u8)>,
}

impl Replica {
    /// Whether it is damaged, and nobody counts on its log or can come to.
    fn has_resigned(&self, me: BrokerId) -> bool {
        let partition = self.partition();
        self.soundness.damaged.is_some_and(|active| active < partition.leader_epoch)
            && partition.holders().all(|holder| holder.broker != me)
    }
}

impl Shard {
    /// Its replica may be borrowed.
    pub(super) fn note_damage(&self, error: &Error) {
        if let Some(directory) = error.path().and_then(|path| path.parent()) {
            self.damage.found.borrow_mut().insert(directory.to_owned(), error.to_string());
            self.damage.any_found.raise();
        }
    }

    pub(super) async fn keep_marking_damage(self: Rc<Self>) {
        loop {
            self.damage.any_found.wait().await;
            let found = self.damage.found.take();
            let mark = |it: &mut Replica| {
                found.get(it.log.directory().path()).map(|what| self.mark_damaged(it, what))
            };
            self.survey(mark).await;
            // Clients can meet the same damage at will.
            task::sleep(RETRY).await;
        }
    }

    fn mark_damaged(&self, replica: &mut Replica, what: &str) {
        if replica.soundness.damaged.is_none() {
            replica.soundness.damaged = Some(replica.role.epoch());
            tracing::error!(
                "{what}; {}-{} is copied afresh once another in-sync replica can lead, and until then serves what it has",
                replica.route.topic.name,
                replica.id.index
            );
            let directory = replica.log.directory().clone();
            // Without the marker a restart forgets the damage, until it is found again.
            self.resources.file_pool.detach(move || _ = directory.set_suspect(true));
            self.track_damage(replica);
        }
    }

    pub(super) fn track_damage(&self, replica: &Replica) {
        if replica.soundness.damaged.is_some() {
            self.damage.damaged.borrow_mut().insert(replica.id);
            self.reports.due.raise();
        }
    }

    /// What `pick` makes of each damaged replica.
    pub(super) fn of_damaged<T>(&self, pick: impl Fn(&Replica) -> Option<T>) -> Vec<T> {
        let mut picked = Vec::new();
        self.damage.damaged.borrow_mut().retain(|&id| {
            let visit =
                |it: &mut Replica| it.soundness.damaged.inspect(|_| picked.extend(pick(it))).is_some();
            self.with_replica(id, visit) == Ok(true)
        });
        picked
    }

    /// So that the log which next has the directory is not taken for damaged.
    pub(super) fn forget_damage(&self, replica: &Replica) {
        self.damage.found.borrow_mut().remove(replica.log.directory().path());
    }

    /// The damaged replicas whose logs may be given up, and for whose copies there is room.
    pub fn resigned(&self) -> Vec<PartitionId> {
        self.of_damaged(|it| {
            let (directory, bytes) = (it.log.directory(), it.log.size());
            if !it.has_resigned(self.resources.config.node_id) {
                return None;
            } else if self.resources.disks.spare_bytes(directory) < bytes {
                tracing::warn!(
                    "{} is damaged, and a fresh copy of its {bytes} bytes would fill the disk; make room and restart, \
                     or reassign the replica",
                    directory.path().display()
                );
                return None;
            }
            Some(it.id)
        })
    }

    /// Those of the damaged replicas, and of the offline ones that are still counted on.
    pub(super) fn resignations(&self, me: Standing) -> Vec<Resignation> {
        let view = self.view();
        let resign = |partition, is_offline| {
            let known = view.image.partition(partition).filter(|it| it.replicas.len() > 1)?;
            let is_holder =
                known.holders().any(|it| (it.broker, it.generation) == (me.broker, me.generation));
            let resignation = Resignation { partition, leader_epoch: known.leader_epoch, is_offline };
            (is_holder || !is_offline).then_some(resignation)
        };
        let mut all = self.of_damaged(|it| resign(it.id, false).filter(|_| !it.has_resigned(me.broker)));
        all.extend(self.offline.borrow().iter().filter_map(|&id| resign(id, true)));
        all
    }

    /// At a leader's tick. A follower refuses a batch that does not match its CRC, and so stops right before it.
    pub(super) fn watch_for_stalls(self: &Rc<Self>, replica: &mut Replica) {
        let Ok(leader) = replica.role.leader() else { return };
        let (before, written) = (std::mem::take(&mut replica.soundness.stalls), replica.log.written().offset);
        for (broker, end) in leader.follower_ends() {
            let Some(end) = end.filter(|&end| end < written) else { continue };
            let known = before.iter().find(|&&(other, at, _)| (other, at) == (broker, end));
            let ticks = known.map_or(0, |(.., ticks)| ticks.wrapping_add(1));
            replica.soundness.stalls.push((broker, end, ticks));
            if ticks == STALLED_TICKS {
                let (shard, id) = (self.clone(), replica.id);
                task::spawn(async move {
                    let _alone = shard.resources.stall_checks.take(1).await;
                    if let Ok(Some(check)) = shard.plan_check(id, end).await {
                        _ = shard.step_check(id, check, STEP_BYTES).await;
                    }
                });
            }
        }
    }

    /// Checks a log that has the marker, and removes that if all is sound.
    pub(super) async fn check_suspect(self: Rc<Self>, id: PartitionId) {
        match self.check_log(id, Duration::ZERO).await {
            Ok(()) => self.report_to(id, |shard, replica| {
                let directory = replica.log.directory().clone();
                if replica.soundness.damaged.is_none() {
                    tracing::info!("{} was marked as damaged, and is sound", directory.path().display());
                    shard.resources.file_pool.detach(move || _ = directory.set_suspect(false));
                }
            }),
            Err(MOVED) => self.wherever(id, move |shard| task::spawn(shard.clone().check_suspect(id))),
            Err(_) => {}
        }
    }

    pub(super) async fn keep_scrubbing(self: Rc<Self>, interval: Duration) {
        // So that the brokers of a cluster do not scrub together, and one that restarts often does at times.
        task::sleep(interval.mul_f64(0.1 + 0.9 * fastrand::f64())).await;
        let pause = SCRUB_PAUSE * self.peers.ids().len() as u32;
        loop {
            for id in self.survey(|replica| Some(replica.id)).await {
                _ = self.check_log(id, pause).await;
            }
            task::sleep(interval).await;
        }
    }

    /// Reads what a log holds now. An error means that it is damaged, or that this could not tell.
    async fn check_log(self: &Rc<Self>, id: PartitionId, pause: Duration) -> Result<(), ErrorCode> {
        let (mut from, end) = self.with_replica(id, |it| (it.log.start(), it.log.written().offset))?;
        while from < end {
            let mut left = self.plan_check(id, from).await?;
            let Some(next) = left.as_ref().map(Check::end) else { break };
            while let Some(check) = left.take() {
                match self.step_check(id, check, STEP_BYTES).await {
                    Ok(None) => from = next,
                    Ok(rest) => left = rest,
                    Err(Error::Retired) => task::sleep(RETRY).await,
                    Err(_) => return Err(ErrorCode::KafkaStorageError),
                }
                task::sleep(pause).await;
            }
        }
        Ok(())
    }

    async fn plan_check(&self, id: PartitionId, from: Offset) -> Result<Option<Check>, ErrorCode> {
        while self.with_replica(id, |replica| replica.cutting)? {
            task::sleep(RETRY).await;
        }
        self.with_replica(id, |it| it.log.check(from).filter(|_| it.soundness.damaged.is_none()))
    }

    /// Returns what is left of the check.
    async fn step_check(
        self: &Rc<Self>,
        id: PartitionId,
        check: Check,
        bytes: u64,
    ) -> Result<Option<Check>, Error> {
        let mut pace = Pace::default();
        let outcome = self.resources.background_pool.run(move || check.step(bytes, || pace.step())).await;
        match &outcome {
            Ok(_) | Err(Error::Retired) => {}
            Err(error) if error.is_damage() => {
                let what = error.to_string();
                self.report_to(id, move |shard, replica| shard.mark_damaged(replica, &what));
            }
            Err(error) => _ = self.storage_error(error),
        }
        outcome
    }
}
