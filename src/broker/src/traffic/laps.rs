//! Where a request's time goes.

use std::cell::Cell;

use shardlog_cluster::PartitionId;
use shardlog_shards::clock::{self, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    OtherShard,
    Disk,
    Replication,
    Queue,
    Handler,
    Send,
}

impl Stage {
    /// In the order that a request meets them.
    pub const ALL: [Stage; 6] =
        [Self::Queue, Self::Handler, Self::OtherShard, Self::Disk, Self::Replication, Self::Send];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Handler => "handler",
            Self::OtherShard => "other_shard",
            Self::Disk => "disk",
            Self::Replication => "replication",
            Self::Send => "send",
        }
    }
}

/// A stopwatch that travels with an append. Time that no lap claims was spent in a queue.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Laps {
    /// When the last lap ended.
    pub(super) until: Tick,
    /// Of the first three stages.
    pub(super) micros: [u32; 3],
}

impl Laps {
    #[inline]
    pub fn start() -> Laps {
        Laps { until: clock::recent(), micros: [0; 3] }
    }

    /// Ends a lap on the way to another shard, on the disk, or in replication.
    #[inline]
    pub fn end(&mut self, stage: Stage) {
        self.add(stage, clock::recent().micros_since(self.until));
        self.skip();
    }

    #[inline]
    pub fn skip(&mut self) {
        self.until = self.until.max(clock::recent());
    }

    #[inline]
    fn add(&mut self, stage: Stage, micros: u64) {
        let sum = &mut self.micros[stage as usize];
        *sum = sum.saturating_add(micros.try_into().unwrap_or(u32::MAX));
    }
}

/// What a Fetch's handler tells of the request that it is at work on.
#[derive(Default)]
pub(crate) struct Handling {
    pub is_for_follower: Cell<bool>,
    /// The one that gave the most.
    pub partition: Cell<Option<PartitionId>>,
    pub(super) laps: Cell<Laps>,
    pub(super) waited_us: Cell<u64>,
}

impl Handling {
    /// The owners were asked at `began`, and have answered without waiting for records.
    pub fn note_asked(&self, began: Tick, disk_us: u64, crossed: bool) {
        let rest = self.apart_from_disk(began, disk_us);
        if crossed {
            self.add(Stage::OtherShard, rest);
        }
    }

    /// The wait for records that the client asked for has ended.
    pub fn note_waited(&self, began: Tick, disk_us: u64) {
        let rest = self.apart_from_disk(began, disk_us);
        self.waited_us.update(|sum| sum + rest);
    }

    pub fn has_waited_for_disk(&self) -> bool {
        self.laps.get().micros[Stage::Disk as usize] > 0
    }

    fn apart_from_disk(&self, began: Tick, disk_us: u64) -> u64 {
        let passed = clock::recent().micros_since(began);
        self.add(Stage::Disk, disk_us.min(passed));
        passed.saturating_sub(disk_us)
    }

    fn add(&self, stage: Stage, micros: u64) {
        let mut laps = self.laps.get();
        laps.add(stage, micros);
        self.laps.set(laps);
    }
}
