//! Turns the shards' samples into rates, and into what each partition and connection costs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::Serialize;
use shardlog_cluster::PartitionId;
use shardlog_shards::{Leaning, ShardId};

use super::history::{Counts, History};
use crate::shard::{Sample, ShardStats};

/// The newest sample's share in a cost.
const SMOOTHING: f64 = 0.4;
/// What has been idle is forgotten below this cost.
const NEGLIGIBLE: f64 = 1e-5;
/// For how many samples a stall is shown.
const STALL_SAMPLES: usize = 60;

/// One shard, over the time between its last two samples.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Rates {
    pub numa_node: u64,
    pub busy: f64,
    pub requests_per_second: f64,
    pub received_bytes_per_second: f64,
    pub sent_bytes_per_second: f64,
    pub written_bytes_per_second: f64,
    /// The share of its connections' requests that needed another shard.
    pub crossing: f64,
    pub queued_append_bytes: u64,
    pub waiting_fetches: u64,
    pub longest_stall_ms: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct PartitionRates {
    /// A share of one shard's time, smoothed.
    pub load: f64,
    pub requests_per_second: f64,
    pub written_bytes_per_second: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ConnectionLoad {
    pub load: f64,
    pub shard: ShardId,
    pub leaning: Leaning<PartitionId>,
}

pub(crate) struct Gauges {
    pub shards: Vec<Rates>,
    pub partitions: HashMap<PartitionId, PartitionRates>,
    pub connections: HashMap<u64, ConnectionLoad>,
    pub(super) history: History,
    pasts: Vec<Past>,
}

#[derive(Clone)]
struct Past {
    at: Instant,
    stats: ShardStats,
    stalls: VecDeque<Duration>,
}

impl Gauges {
    pub fn new(shards: usize) -> Self {
        let past = Past { at: Instant::now(), stats: ShardStats::default(), stalls: VecDeque::new() };
        let (partitions, connections) = Default::default();
        Self {
            shards: vec![Rates::default(); shards],
            partitions,
            connections,
            history: History::new(),
            pasts: vec![past; shards],
        }
    }

    /// One sample of each shard.
    pub fn record(&mut self, samples: Vec<Sample>) {
        self.partitions.retain(|_, it| {
            *it = PartitionRates { load: it.load * (1.0 - SMOOTHING), ..PartitionRates::default() };
            it.load > NEGLIGIBLE
        });
        self.connections.retain(|_, it| {
            it.load *= 1.0 - SMOOTHING;
            it.load > NEGLIGIBLE
        });
        let counts = Counts::of(&samples);
        samples
            .into_iter()
            .enumerate()
            .for_each(|(shard, sample)| self.record_one(ShardId::new(shard), sample));
        self.history.record(counts, &self.shards);
    }

    fn record_one(&mut self, shard: ShardId, sample: Sample) {
        let Sample { at, stats, longest_stall, partitions, connections, .. } = sample;
        let past = &mut self.pasts[shard.index()];
        past.stalls.push_front(longest_stall);
        past.stalls.truncate(STALL_SAMPLES);
        let seconds = (at - past.at).as_secs_f64().max(1e-3);
        let rate = |count: fn(&ShardStats) -> u64| (count(&stats) - count(&past.stats)) as f64 / seconds;
        let share = |time: fn(&ShardStats) -> Duration| {
            ((time(&stats) - time(&past.stats)).as_secs_f64() / seconds).min(1.0)
        };
        let (busy, requests) = (share(|it| it.busy_time), rate(|it| it.requests));
        self.shards[shard.index()] = Rates {
            numa_node: stats.numa_node,
            busy,
            requests_per_second: requests,
            received_bytes_per_second: rate(|it| it.received_bytes),
            sent_bytes_per_second: rate(|it| it.sent_bytes),
            written_bytes_per_second: rate(|it| it.written_bytes),
            crossing: if requests > 0.0 { (rate(|it| it.crossed_requests) / requests).min(1.0) } else { 0.0 },
            queued_append_bytes: stats.queued_append_bytes,
            waiting_fetches: stats.waiting_fetches,
            longest_stall_ms: past.stalls.iter().max().map_or(0.0, |stall| stall.as_secs_f64() * 1e3),
        };

        // Time spent waiting for the CPU is no partition's cost, and nor is spinning.
        let work = busy.min(share(|it| it.cpu_time));
        let weights =
            partitions.iter().map(|(_, it)| it.weight).chain(connections.iter().map(|it| it.weight));
        let per_weight = SMOOTHING * work / weights.sum::<u64>().max(1) as f64;
        for (id, usage) in partitions {
            let rates = self.partitions.entry(id).or_default();
            rates.load += usage.weight as f64 * per_weight;
            rates.requests_per_second += usage.requests as f64 / seconds;
            rates.written_bytes_per_second += usage.written_bytes as f64 / seconds;
        }
        for usage in connections {
            let before = self.connections.get(&usage.id).map_or(0.0, |known| known.load);
            let load = before + usage.weight as f64 * per_weight;
            self.connections.insert(usage.id, ConnectionLoad { load, shard, leaning: usage.leaning });
        }
        (past.at, past.stats) = (at, stats);
    }
}
