//! Deleting groups, and sweeping away what has expired or belongs to a deleted topic.
//!
//! Both go a batch at a time, and only while no other batch is outstanding. A group's tombstone always follows
//! those of its offsets, so the log makes sense wherever a crash cuts it.

use std::time::Instant;

use shardlog_wire::ErrorCode;

use crate::config::for_log;
use crate::coordinator::Context;
use crate::groups::Group;
use crate::record::Record;
use crate::writes::{BATCH_BYTES, Then, Write};
use crate::{CommittedOffset, Coordinator, GroupState, Name, RequestId, Topics};

/// How many groups and offsets one step of a sweep looks at, though it always finishes a group.
const SWEEP_STEP: usize = 5000;

#[derive(Debug, Default)]
pub(crate) struct Cleanup {
    sweep: Option<Sweep>,
    next_expiry: Option<Instant>,
}

#[derive(Debug)]
struct Sweep {
    next_group: Name,
    /// Otherwise it only looks for deleted topics.
    expires: bool,
}

impl Cleanup {
    pub(crate) fn topics_deleted(&mut self) {
        let expires = self.sweep.as_ref().is_some_and(|sweep| sweep.expires);
        self.sweep = Some(Sweep { next_group: "".into(), expires });
    }

    /// The log refuses writes. The next expiry sweeps up whatever is left.
    pub(crate) fn give_up(&mut self) {
        self.sweep = None;
    }

    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.sweep.is_some() { Some(now) } else { self.next_expiry }
    }
}

/// Tombstones, up to a batch of them.
#[derive(Default)]
struct Tombstones {
    records: Vec<Record>,
    bytes: usize,
}

impl Tombstones {
    /// Returns whether all fitted.
    fn add(&mut self, records: impl IntoIterator<Item = Record>) -> bool {
        records.into_iter().all(|record| self.add_together([record]))
    }

    /// Adds all or none.
    fn add_together(&mut self, records: impl IntoIterator<Item = Record>) -> bool {
        let fits = self.bytes < BATCH_BYTES;
        if fits {
            self.records.extend(records.into_iter().inspect(|record| self.bytes += record.bytes()));
        }
        fits
    }
}

impl Coordinator {
    pub(crate) fn delete_group(&mut self, request: RequestId, id: &Name) -> Result<(), ErrorCode> {
        let marked = self.groups.update(id, |group| {
            if group.membership.state() != GroupState::Empty {
                Err(ErrorCode::NonEmptyGroup)
            } else if std::mem::replace(&mut group.deleting, true) {
                Err(ErrorCode::CoordinatorNotAvailable)
            } else {
                Ok(())
            }
        });
        marked.ok_or(ErrorCode::GroupIdNotFound)??;
        self.cx.writes.push_deletion(id.clone(), request);
        Ok(())
    }

    pub(crate) fn continue_deletion(&mut self, id: Name, request: RequestId) -> Write {
        let group = self.groups.get(&id).expect("nothing else removes a group that is being deleted");
        let mut tombstones = Tombstones::default();
        let pending =
            group.offsets.pending().map(|(topic, index)| Record::offset_tombstone(&id, topic, *index));
        if tombstones.add(offset_tombstones(&id, group, |_, _, _| true).chain(pending)) {
            tombstones.records.extend(group.tombstones(&id));
            Write::new(tombstones.records, Then::Deleted(id, Some(request)))
        } else {
            self.cx.writes.resume_deletion(id, request);
            Write::new(tombstones.records, Then::Nothing)
        }
    }

    /// Starts the periodic sweep when it is due. The clock runs only while there are groups.
    pub(crate) fn schedule_expiry(&mut self) {
        let (now, cleanup) = (self.cx.now.instant, &mut self.cleanup);
        if cleanup.sweep.is_none() && cleanup.next_expiry.take_if(|due| *due <= now).is_some() {
            cleanup.sweep = Some(Sweep { next_group: "".into(), expires: true });
        }
        let next = cleanup.next_expiry.unwrap_or(now + self.cx.config.retention_check_interval);
        cleanup.next_expiry = (!self.groups.is_empty()).then_some(next);
    }

    pub(crate) fn continue_sweep(&mut self, topics: &dyn Topics) -> Vec<Write> {
        let Some(Sweep { next_group, expires }) = self.cleanup.sweep.take() else { return Vec::new() };
        let (mut tombstones, mut deleted, mut seen) = (Tombstones::default(), Vec::new(), 0);
        for (id, group) in self.groups.starting_at(&next_group).filter(|(_, group)| !group.deleting) {
            let (before, offsets) = (tombstones.records.len(), group.offsets.len());
            let mut done =
                seen < SWEEP_STEP && sweep_offsets(id, group, expires, topics, &self.cx, &mut tombstones);
            if done
                && expires
                && group.membership.is_deserted()
                && group.offsets.pending().next().is_none()
                && tombstones.records.len() - before == offsets
            {
                done = tombstones.add_together(group.tombstones(id));
                deleted.extend(done.then(|| id.clone()));
            }
            if !done {
                self.cleanup.sweep = Some(Sweep { next_group: id.clone(), expires });
                break;
            }
            seen += 1 + offsets;
        }
        if tombstones.records.is_empty() {
            return Vec::new();
        }
        let mut writes = vec![Write::new(tombstones.records, Then::Nothing)];
        for id in deleted {
            tracing::info!(group = ?for_log(&id), "deleting a group that has neither members nor offsets");
            self.groups.update(&id, |group| group.deleting = true);
            writes.push(Write::new(Vec::new(), Then::Deleted(id, None)));
        }
        writes
    }
}

/// Returns whether all the tombstones fitted.
fn sweep_offsets(
    id: &Name,
    group: &Group,
    expires: bool,
    topics: &dyn Topics,
    cx: &Context,
    tombstones: &mut Tombstones,
) -> bool {
    let retention_ms = cx.config.offsets_retention.as_millis().try_into().unwrap_or(i64::MAX);
    let is_old = |offset: &CommittedOffset| {
        let since = group.membership.empty_since_ms().unwrap_or(offset.committed_ms);
        cx.now.unix_ms >= offset.expires_ms.unwrap_or(since.saturating_add(retention_ms))
    };
    // In mid-rebalance it is not known what the members will subscribe to.
    let settled =
        !matches!(group.membership.state(), GroupState::PreparingRebalance | GroupState::CompletingRebalance);
    let aged = group
        .offsets
        .topics()
        .filter(|(_, partitions)| expires && settled && partitions.values().any(is_old));
    let unused = group.membership.unsubscribed(aged.map(|(topic, _)| topic));
    tombstones.add(offset_tombstones(id, group, |topic, partition, offset| {
        let is_stale =
            topics.id_of(topic) != Some(offset.topic_id) || (unused.contains(topic) && is_old(offset));
        // A tombstone would take the transaction's offset along.
        is_stale && !group.offsets.is_pending(topic, partition)
    }))
}

fn offset_tombstones(
    id: &Name,
    group: &Group,
    is_doomed: impl Fn(&str, i32, &CommittedOffset) -> bool,
) -> impl Iterator<Item = Record> {
    let all = group
        .offsets
        .topics()
        .flat_map(|(topic, partitions)| partitions.iter().map(move |each| (topic, each)));
    all.filter(move |(topic, (partition, offset))| is_doomed(topic, **partition, offset))
        .map(|(topic, (&partition, _))| Record::offset_tombstone(id, topic, partition))
}
