//! The shards' ledgers together, for the control thread. Each is `None` if a shard does not answer.

use std::time::Instant;

use serde::Serialize;

use super::{Api, ClientRates, Clients, Flow, Histogram, Requests, SlowRequest};
use crate::metrics::SHARD_PATIENCE;
use crate::plane::DataPlane;
use crate::shard::Shard;

/// One broker's counts since its start.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Totals {
    /// Answered, of every API.
    pub requests: u64,
    /// On the listeners, followers' included.
    pub received_bytes: u64,
    pub sent_bytes: u64,
    #[serde(flatten)]
    pub flow: Flow,
    pub latency_bounds_us: &'static [u64],
    pub produce_latency: Histogram,
    /// Consumers', without the wait for records.
    pub fetch_latency: Histogram,
}

impl DataPlane {
    /// Costs each shard a few microseconds, however many partitions it has.
    pub(crate) async fn totals(&self) -> Option<Totals> {
        let shards = self.ask_patiently(|shard| {
            let counters = shard.counters.borrow();
            (shard.ledger.borrow().requests.clone(), counters.received_bytes, counters.sent_bytes)
        });
        let (shards, mut all) = (shards.await?, Requests::default());
        shards.iter().for_each(|(requests, ..)| all.add(requests));
        Some(Totals {
            requests: all.apis.values().map(|figures| figures.latency.count()).sum(),
            received_bytes: shards.iter().map(|it| it.1).sum(),
            sent_bytes: shards.iter().map(|it| it.2).sum(),
            flow: all.flow,
            latency_bounds_us: &Histogram::BOUNDS_US,
            produce_latency: all.latency(Api::PRODUCE),
            fetch_latency: all.latency(Api::FETCH),
        })
    }

    /// Heaviest first.
    pub(crate) async fn heaviest_clients(&self, count: usize) -> Option<Vec<ClientRates>> {
        let shards = self.ask_patiently(|shard| {
            shard.book_all_usage();
            shard.ledger.borrow().clients.clone()
        });
        Some(Clients::rates(shards.await?, count, Instant::now()))
    }

    /// Newest first.
    pub(crate) async fn slow_requests(&self, count: usize) -> Option<Vec<SlowRequest>> {
        let shards = self.ask_patiently(|shard| shard.ledger.borrow().slow.clone()).await?;
        let mut all = Vec::from_iter(shards.into_iter().flatten().rev());
        all.sort_by_key(|it| std::cmp::Reverse(it.time_ms));
        all.truncate(count);
        Some(all)
    }

    async fn ask_patiently<T: Send + 'static>(&self, look: fn(&Shard) -> T) -> Option<Vec<T>> {
        let answers = self.on_every_shard(move |shard| std::future::ready(look(&shard)));
        tokio::time::timeout(SHARD_PATIENCE, answers).await.ok()
    }
}
