//! What a `read_committed` consumer sees of a partition.

use std::collections::BTreeSet;

use crate::{Batch, Cluster, Connection, Record, ResponseError, Topic, error, request, wait_to_see};

impl Connection {
    /// The records below the last stable offset, without those that the broker lists as aborted.
    #[track_caller]
    pub fn read_committed(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        self.try_read_committed(topic, partition).unwrap()
    }

    #[track_caller]
    fn try_read_committed(&mut self, topic: &Topic, partition: i32) -> Result<Vec<Record>, ResponseError> {
        let start = self.list_offset(topic, partition, request::EARLIEST);
        error(start.error_code).map_or(Ok(()), Err)?;
        let (mut offset, mut records) = (start.offset, Vec::new());
        loop {
            let fetch = request::fetch(topic, [(partition, offset)]).with_isolation_level(1);
            let reply = self.call(&fetch).responses[0].partitions.remove(0);
            error(reply.error_code).map_or(Ok(()), Err)?;
            if offset >= reply.last_stable_offset {
                return Ok(records);
            }
            let batches = Batch::decode_all(&reply.records.unwrap_or_default());
            assert!(!batches.is_empty(), "nothing came from offset {offset} of {}", reply.last_stable_offset);
            let mut aborted = reply.aborted_transactions.unwrap_or_default().into_iter().peekable();
            let mut aborting = BTreeSet::new();
            for batch in batches {
                offset = batch.end_offset();
                assert!(offset <= reply.last_stable_offset, "a batch is past the last stable offset");
                while let Some(begun) = aborted.next_if(|next| next.first_offset < offset) {
                    aborting.insert(begun.producer_id.0);
                }
                if batch.flags & Batch::CONTROL != 0 {
                    aborting.remove(&batch.producer_id);
                } else if !aborting.contains(&batch.producer_id) {
                    records.extend(batch.records);
                }
            }
        }
    }
}

impl Cluster {
    /// [`Connection::read_committed`] from the partition's leader.
    #[track_caller]
    pub fn read_committed(&self, topic: &Topic, partition: i32) -> Vec<Record> {
        let attempt = || self.connect_to_leader(topic, partition).try_read_committed(topic, partition);
        wait_to_see("a leader that serves", attempt, |read| !read.as_ref().is_err_and(|e| e.is_retriable()))
            .unwrap()
    }
}
