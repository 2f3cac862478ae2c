//! A partition's leader, as a state machine with no I/O. It runs on the partition's shard.

use std::cmp::Ordering;

use shardlog_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset};

use shardlog_cluster::Partition;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A replica holds the log up to `end`, as durably as the topic asks.
    Holds { replica: BrokerId, epoch: LeaderEpoch, end: Offset },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The high watermark has risen to here: acknowledge, and show, what lies below.
    Commit(Offset),
}

#[derive(Clone, Debug)]
pub struct Leader {
    epoch: LeaderEpoch,
    /// The in-sync replicas, and how far each is known to have come.
    isr: Vec<(BrokerId, Offset)>,
    min_isr: usize,
    high_watermark: Offset,
}

impl Leader {
    pub fn new(partition: &Partition, min_insync_replicas: usize, high_watermark: Offset) -> Self {
        Self {
            epoch: partition.leader_epoch,
            isr: partition.isr_brokers().map(|&replica| (replica, high_watermark)).collect(),
            // As in Kafka, no more are demanded than there are replicas.
            min_isr: min_insync_replicas.min(partition.replicas.len()),
            high_watermark,
        }
    }

    #[inline]
    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Fences a client that knows of another epoch (KIP-320). One that names none passes.
    #[inline]
    pub fn check_epoch(&self, theirs: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        match theirs.map_or(Ordering::Equal, |theirs| theirs.cmp(&self.epoch)) {
            Ordering::Less => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
        }
    }

    #[inline]
    pub fn step(&mut self, event: Event) -> Option<Effect> {
        let Event::Holds { replica, epoch, end } = event;
        // What was written under an earlier leadership may have been truncated since.
        let (_, known) = self.isr.iter_mut().find(|(member, _)| *member == replica && epoch == self.epoch)?;
        *known = end;
        let replicated = self.isr.iter().map(|&(_, end)| end).min()?;
        (self.isr.len() >= self.min_isr && replicated > self.high_watermark).then(|| {
            self.high_watermark = replicated;
            Effect::Commit(replicated)
        })
    }
}
