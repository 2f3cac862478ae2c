//! Checks that the records read in an end-to-end run are those written: each once, in order, intact.

use std::sync::Arc;

use shardlog_wire::batch::Batch;

use crate::payload::Stamp;

/// Follows some partitions.
#[derive(Clone, Debug)]
pub struct Audit {
    /// The values of one batch, end to end.
    values: Arc<[u8]>,
    record_bytes: usize,
    senders: usize,
    /// Between the arrivals of two records; 0 in a closed loop.
    pub gap_ns: f64,
    /// For each partition, the sequence due from each sender.
    due: Vec<Vec<u32>>,
    scratch: Vec<u8>,
}

impl Audit {
    pub fn new(values: Arc<[u8]>, record_bytes: usize, senders: usize, gap_ns: f64) -> Audit {
        Audit { values, record_bytes, senders, gap_ns, due: Vec::new(), scratch: Vec::new() }
    }

    /// Checks the next batch of the partition numbered `place`, and returns its stamp.
    pub fn check(&mut self, place: usize, batch: &Batch) -> Result<Stamp, String> {
        let foreign = || "is not one that this run wrote; does something else write to the topic?".to_owned();
        let mut values = batch
            .records(&mut self.scratch)
            .map_err(|error| format!("cannot be read: {error}"))?
            .map(|record| record.ok().and_then(|record| record.value));
        let (stamp, rest) = values.next().flatten().and_then(Stamp::read).ok_or_else(foreign)?;
        let (first, others) = self.values.split_at(self.record_bytes);
        let intact = *rest == first[Stamp::BYTES..] && values.eq(others.chunks(self.record_bytes).map(Some));
        if !intact || stamp.sender as usize >= self.senders {
            return Err(foreign());
        }
        if self.due.len() <= place {
            self.due.resize(place + 1, vec![0; self.senders]);
        }
        let due = &mut self.due[place][stamp.sender as usize];
        if stamp.sequence != *due {
            return Err(format!(
                "is number {} from its connection where {due} was due: one was lost, repeated or reordered",
                stamp.sequence
            ));
        }
        *due = due.wrapping_add(1);
        Ok(stamp)
    }
}

#[cfg(test)]
mod tests {
    use shardlog_wire::Compression;

    use super::*;
    use crate::payload::{Payload, letters};

    fn check(
        audit: &mut Audit,
        values: &[u8],
        place: usize,
        sender: u32,
        sequence: u32,
    ) -> Result<(), String> {
        let mut payload = Payload::new(None, values.chunks(20), Compression::Lz4, true);
        let stamp = Stamp { sender, sequence, intended_ns: 5 };
        let batch = Batch::parse(payload.head(1, Some(stamp))).unwrap().unwrap();
        audit.check(place, &batch).map(|read| assert_eq!(read, stamp))
    }

    #[test]
    fn each_sender_must_arrive_in_order_in_each_partition() {
        let values = letters(60);
        let audit = &mut Audit::new(values.clone().into(), 20, 2, 0.0);
        for (place, sender, sequence) in [(1, 0, 0), (1, 1, 0), (0, 0, 0), (1, 0, 1)] {
            check(audit, &values, place, sender, sequence).unwrap();
        }
        for repeated_or_early in [1, 3] {
            assert!(check(audit, &values, 1, 0, repeated_or_early).unwrap_err().contains("where 2 was due"));
        }
    }

    #[test]
    fn changed_or_missing_values_are_noticed() {
        let values = letters(60);
        let audit = &mut Audit::new(values.clone().into(), 20, 1, 0.0);
        for at in [Stamp::BYTES, 59] {
            let mut changed = values.clone();
            changed[at] ^= 1;
            assert!(check(audit, &changed, 0, 0, 0).is_err());
        }
        assert!(check(audit, &values[..40], 0, 0, 0).is_err());
        assert!(check(audit, &values, 0, 1, 0).is_err(), "there is no such sender");
    }
}
