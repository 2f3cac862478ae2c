//! Builds a coordinator from its partition's log.

use shardlog_wire::Malformed;
use shardlog_wire::batch::Batch;

use crate::classic::ClassicGroup;
use crate::consumer::{ConsumerGroup, Key};
use crate::membership::Membership;
use crate::record::Record;
use crate::transactions::Identity;
use crate::{Budget, Config, Coordinator, GroupKind, Name, Now, Topics};

/// A coordinator that cannot answer yet.
#[derive(Debug)]
pub struct Loader {
    coordinator: Coordinator,
    scratch: Vec<u8>,
}

impl Loader {
    /// `seed` makes the member ids, so it must differ from one load to the next.
    pub fn new(config: Config, budget: Budget, seed: u64, now: Now) -> Self {
        Self { coordinator: Coordinator::new(config, budget, seed, now), scratch: Vec::new() }
    }

    /// Takes the log's batches in order. After an error the load must be given up: serving without the batch
    /// would send consumers back to older offsets.
    pub fn replay(&mut self, batch: &Batch) -> Result<(), Malformed> {
        if !batch.crc_is_right() {
            return Err(Malformed::new("the batch fails its checksum"));
        }
        if batch.header.is_control() {
            batch.marker().into_iter().for_each(|marker| self.coordinator.apply_marker(marker));
            return Ok(());
        }
        let transaction = Identity::of(&batch.header);
        transaction.into_iter().for_each(|producer| self.coordinator.open(producer));
        for record in batch.records(&mut self.scratch)? {
            match (Record::decode(&record?)?, transaction) {
                (Some(record), Some(producer)) => self.coordinator.apply_within(producer, record),
                (Some(record), None) => self.coordinator.restore(record)?,
                (None, _) => {}
            }
        }
        Ok(())
    }

    /// The log has been replayed to its end.
    pub fn finish(mut self, now: Now, topics: &dyn Topics) -> Coordinator {
        let Coordinator { groups, cx, cleanup, .. } = &mut self.coordinator;
        cx.now = now;
        let ids: Vec<Name> = groups.starting_at("").map(|(id, _)| id.clone()).collect();
        for id in &ids {
            groups.update(id, |group| group.membership.resume(cx, topics));
        }
        // Topics may have been deleted while nobody coordinated these groups.
        if !ids.is_empty() {
            cleanup.topics_deleted();
        }
        self.coordinator
    }
}

impl Coordinator {
    /// A group is of the kind that has the latest record. The other kind's tombstones follow, and mean nothing.
    fn restore(&mut self, record: Record) -> Result<(), Malformed> {
        let Self { groups, cx, .. } = self;
        match record {
            Record::Group { group: id, value: Some(stored) } => {
                groups.create_if_absent(&id, &cx.budget);
                groups
                    .update(&id, |group| group.become_classic(ClassicGroup::restore(id.clone(), stored, cx)));
            }
            Record::Group { group, value: None } => self.forget_membership(&group, GroupKind::Classic),
            Record::Consumer { group: id, key, value: Some(value) } => {
                groups.create_if_absent(&id, &cx.budget);
                let restored = groups.update(&id, |group| {
                    if group.membership.kind() == GroupKind::Classic {
                        group.membership = Membership::Consumer(ConsumerGroup::new(id.clone()));
                    }
                    group.leftovers.remove(&key);
                    group.membership.as_consumer_mut().map(|group| group.restore(key, &value, cx))
                });
                restored.flatten().transpose()?;
            }
            Record::Consumer { group: id, key, value: None } => {
                groups.update(&id, |group| {
                    group.leftovers.remove(&key);
                    group.membership.as_consumer_mut().map(|group| group.forget(&key))
                });
                if key == Key::Epoch {
                    self.forget_membership(&id, GroupKind::Consumer);
                }
            }
            offset @ Record::Offset { .. } => groups.apply(offset, &cx.budget),
        }
        Ok(())
    }

    fn forget_membership(&mut self, id: &Name, kind: GroupKind) {
        let is_void = self.groups.update(id, |group| {
            let is_meant = group.membership.kind() == kind;
            if is_meant {
                group.membership = Membership::Classic(ClassicGroup::new(id.clone()));
            }
            is_meant && group.offsets.is_empty()
        });
        if is_void == Some(true) {
            self.groups.remove(id);
        }
    }
}
