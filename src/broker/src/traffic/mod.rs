//! What requests cost, and who sent them: latency by API and stage, bytes by topic, the slow requests and the
//! heaviest clients.
//!
//! Each shard keeps a [`Ledger`] of plain integers, which its connections' [`Meter`]s feed. The control thread
//! merges copies when it is asked. The clock is read for each read and write, never for each Produce request.

mod clients;
mod histogram;
mod laps;
mod merged;
mod meter;
mod requests;
mod slow;

use std::collections::VecDeque;

pub(crate) use clients::{Client, ClientRates, Clients, Usage};
use foldhash::HashMap;
pub(crate) use histogram::Histogram;
pub(crate) use laps::{Handling, Laps, Stage};
pub(crate) use merged::Totals;
pub(crate) use meter::{Meter, Timed, Trace};
pub(crate) use requests::{Api, Requests};
use shardlog_wire::TopicId;
pub(crate) use slow::SlowRequest;

#[derive(Default)]
pub(crate) struct Ledger {
    pub requests: Requests,
    pub topics: HashMap<TopicId, Flow>,
    pub clients: Clients,
    /// The latest, oldest first.
    pub slow: VecDeque<SlowRequest>,
}

/// Records that leaders took from producers, and that consumers were sent. Replication does not count.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub(crate) struct Flow {
    pub produced_records: u64,
    pub produced_bytes: u64,
    /// See [`shardlog_log::Found::record_count`].
    pub consumed_records: u64,
    pub consumed_bytes: u64,
}

impl Flow {
    #[inline]
    pub fn add(&mut self, other: &Flow) {
        self.produced_records += other.produced_records;
        self.produced_bytes += other.produced_bytes;
        self.consumed_records += other.consumed_records;
        self.consumed_bytes += other.consumed_bytes;
    }
}
