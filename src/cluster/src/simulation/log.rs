//! A model of a replica's log, with one record in each batch.

use shardlog_wire::{LeaderEpoch, Offset};

use crate::partition::History;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub epoch: LeaderEpoch,
    pub value: u64,
}

#[derive(Default)]
pub struct Log {
    pub records: Vec<Record>,
    /// For each record, a hash of the log up to it. Logs that have one in common are equal up to there.
    pub digests: Vec<u64>,
    /// Where each epoch starts.
    epochs: Vec<(LeaderEpoch, Offset)>,
    pub high_watermark: Offset,
    pub synced: Offset,
    synced_high_watermark: Offset,
}

impl Log {
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.records.last().map(|record| record.epoch)
    }

    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        if self.epochs.last().is_none_or(|&(last, _)| last != epoch) {
            let end = self.end();
            self.epochs.retain(|&(_, start)| start < end);
            if self.epochs.last().is_none_or(|&(last, _)| last != epoch) {
                self.epochs.push((epoch, end));
            }
        }
    }

    pub fn append(&mut self, record: Record) {
        self.begin_epoch(record.epoch);
        let before = self.digests.last().copied().unwrap_or(0);
        self.digests.push(fastrand::Rng::with_seed(before ^ record.value).u64(..));
        self.records.push(record);
    }

    /// Durable on return.
    pub fn truncate(&mut self, end: Offset) {
        self.records.truncate(end.0 as usize);
        self.digests.truncate(end.0 as usize);
        self.epochs.retain(|&(_, start)| start < end);
        for mark in [&mut self.high_watermark, &mut self.synced, &mut self.synced_high_watermark] {
            *mark = end.min(*mark);
        }
    }

    pub fn sync(&mut self) {
        self.synced = self.end();
    }

    pub fn checkpoint(&mut self) {
        self.sync();
        self.synced_high_watermark = self.high_watermark;
    }

    /// Forgets what only the process knew.
    pub fn close(&mut self) {
        self.truncate(self.end());
        self.high_watermark = self.synced_high_watermark;
    }
}

impl History for Log {
    fn start(&self) -> Offset {
        Offset(0)
    }

    fn end(&self) -> Offset {
        Offset(self.records.len() as i64)
    }

    fn end_of_epoch(&self, wanted: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let upto = self.epochs.partition_point(|&(epoch, _)| epoch <= wanted);
        let epoch = upto.checked_sub(1).map_or(wanted, |last| self.epochs[last].0);
        match self.epochs.get(upto) {
            Some(&(_, next)) => Some((epoch, next)),
            None => (upto > 0 && epoch == wanted).then_some((epoch, self.end())),
        }
    }
}
