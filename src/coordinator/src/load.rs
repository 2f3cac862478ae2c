//! Builds a coordinator from its partition's log.

use shardlog_wire::Malformed;
use shardlog_wire::batch::Batch;

use crate::classic::ClassicGroup;
use crate::record::Record;
use crate::{Budget, Config, Coordinator, Name, Now};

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
        if batch.header.is_transactional() || batch.header.is_control() {
            return Err(Malformed::new("the batch is part of a transaction, which needs a newer shardlog"));
        }
        let Coordinator { groups, cx, .. } = &mut self.coordinator;
        for record in batch.records(&mut self.scratch)? {
            match Record::decode(&record?)? {
                Some(Record::Group { group: id, value: Some(stored) }) => {
                    groups.create_if_absent(&id, &cx.budget);
                    groups.update(&id, |group| {
                        group.membership = ClassicGroup::restore(id.clone(), stored, cx)
                    });
                }
                Some(record) => groups.apply(record, &cx.budget),
                None => {}
            }
        }
        Ok(())
    }

    /// The log has been replayed to its end.
    pub fn finish(mut self, now: Now) -> Coordinator {
        let Coordinator { groups, cx, cleanup, .. } = &mut self.coordinator;
        cx.now = now;
        let ids: Vec<Name> = groups.starting_at("").map(|(id, _)| id.clone()).collect();
        for id in &ids {
            groups.update(id, |group| group.membership.resume(cx));
        }
        // Topics may have been deleted while nobody coordinated these groups.
        if !ids.is_empty() {
            cleanup.topics_deleted();
        }
        self.coordinator
    }
}
