//! Decides what is left of a batch.

use shardlog_wire::batch::{Batch, Record, assemble};
use shardlog_wire::{Compression, Malformed, Offset, TimestampType};

use super::key_map::KeyMap;
use super::transactions::Outcomes;
use super::{Pulse, beat};
use crate::Error;

pub(super) const RECORDS_PER_PULSE: usize = 16;

pub(super) enum Kept {
    All,
    /// A new batch over the same offsets.
    Some(Vec<u8>),
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
enum Sieve {
    Keys,
    Aborted,
    /// Nothing is left of its transaction.
    SpentMarker,
}

pub(super) struct Filter {
    keys: KeyMap,
    /// The map knows nothing of the records from here on, so they stay.
    pub mapped_until: Offset,
    /// The earliest delete horizon of the tombstones kept so far.
    pub next_horizon_ms: Option<i64>,
    /// The batch that ends here stays, even if emptied, so that a reader can get past the gap.
    last_end: Offset,
    landmarks: Vec<Offset>,
    now_ms: i64,
    /// For tombstones that this pass is the first to meet (KIP-534).
    horizon_ms: i64,
    scratch: Vec<u8>,
    verdicts: Vec<bool>,
}

impl Filter {
    pub fn new(
        keys: KeyMap,
        mapped_until: Offset,
        last_end: Offset,
        landmarks: Vec<Offset>,
        now_ms: i64,
        horizon_ms: i64,
    ) -> Self {
        let (scratch, verdicts) = Default::default();
        Self {
            keys,
            mapped_until,
            next_horizon_ms: None,
            last_end,
            landmarks,
            now_ms,
            horizon_ms,
            scratch,
            verdicts,
        }
    }

    pub fn apply(
        &mut self,
        batch: &Batch,
        outcomes: &mut Outcomes,
        pulse: Pulse,
        damaged: impl Fn(Malformed) -> Error,
    ) -> Result<Kept, Error> {
        let header = &batch.header;
        let Some(producer) = header.producer().filter(|_| header.is_transactional()) else {
            return self.sift(batch, Sieve::Keys, pulse, damaged);
        };
        if header.is_control() {
            return match outcomes.unfinished.remove(&producer.id) || outcomes.keeps_markers {
                true => Ok(Kept::All),
                false => self.sift(batch, Sieve::SpentMarker, pulse, damaged),
            };
        }
        let sieve = if outcomes.is_aborted(header)? { Sieve::Aborted } else { Sieve::Keys };
        let kept = self.sift(batch, sieve, pulse, damaged)?;
        // Even an emptied batch opens a transaction for a replica that copies it.
        if !matches!(kept, Kept::Nothing) {
            outcomes.unfinished.insert(producer.id);
        }
        Ok(kept)
    }

    fn sift(
        &mut self,
        batch: &Batch,
        sieve: Sieve,
        pulse: Pulse,
        damaged: impl Fn(Malformed) -> Error,
    ) -> Result<Kept, Error> {
        let mut header = batch.header;
        if header.base_offset >= self.mapped_until && sieve != Sieve::Aborted {
            return Ok(Kept::All);
        }
        let horizon_passed = header.delete_horizon().is_some_and(|horizon| horizon <= self.now_ms);
        let is_live = |record: &Record| {
            let is_latest = |key| self.keys.get(key).is_none_or(|latest| latest <= record.offset);
            match sieve {
                Sieve::Aborted => false,
                Sieve::SpentMarker => !horizon_passed,
                Sieve::Keys => {
                    record.offset >= self.mapped_until
                        || record.key.is_some_and(is_latest) && (record.value.is_some() || !horizon_passed)
                }
            }
        };
        let records = batch.records(&mut self.scratch).map_err(&damaged)?;
        let (mut live, mut tombstones, mut newest) = (0, false, -1);
        self.verdicts.clear();
        for (index, record) in records.clone().enumerate() {
            if index % RECORDS_PER_PULSE == 0 {
                beat(pulse)?;
            }
            let record = record.map_err(&damaged)?;
            self.verdicts.push(is_live(&record));
            if self.verdicts[index] {
                tombstones |= record.value.is_none() || sieve == Sieve::SpentMarker;
                (live, newest) = (live + 1, newest.max(record.timestamp));
            }
        }

        // A tombstone's time starts once the records that it deletes are gone.
        if tombstones && header.delete_horizon().is_none() && header.end_offset() <= self.mapped_until {
            header.set_delete_horizon(self.horizon_ms);
        }
        if tombstones {
            self.next_horizon_ms = self.next_horizon_ms.into_iter().chain(header.delete_horizon()).min();
        }
        if live == 0
            && header.end_offset() != self.last_end
            && self.landmarks.binary_search(&header.base_offset).is_err()
        {
            return Ok(Kept::Nothing);
        }
        header.record_count = live;
        if header == batch.header {
            return Ok(Kept::All);
        }
        if live > 0 && header.timestamp_type() == TimestampType::CreateTime {
            header.max_timestamp = newest;
        }
        let mut plain = Vec::new();
        for (record, _) in records.flatten().zip(&self.verdicts).filter(|(_, is_live)| **is_live) {
            record.put(&mut plain, &header);
        }
        let codec = if live == 0 { Compression::None } else { header.compression().map_err(damaged)? };
        Ok(Kept::Some(assemble(header, codec, &plain)))
    }
}
