//! The slow-request log.

use std::sync::Arc;

use serde::Serialize;

use super::meter::Timed;
use super::{Client, Ledger, Stage};

/// By each shard.
const KEPT: usize = 100;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct SlowRequest {
    /// When it ended, since the Unix epoch.
    pub time_ms: i64,
    api: String,
    /// Produce requests that came and went together.
    requests: u64,
    #[serde(flatten)]
    client: Arc<Client>,
    shard: usize,
    topic: Option<Arc<str>>,
    partition: Option<i32>,
    total_ms: f64,
    queue_ms: f64,
    handler_ms: f64,
    other_shard_ms: f64,
    disk_ms: f64,
    replication_ms: f64,
    send_ms: f64,
    waited_ms: f64,
}

impl SlowRequest {
    pub fn new(timed: &Timed, client: Arc<Client>, shard: usize, topic: Option<Arc<str>>) -> SlowRequest {
        let ms = |stage: Stage| timed.stages_us[stage as usize] as f64 / 1e3;
        SlowRequest {
            time_ms: shardlog_wire::now_ms(),
            api: timed.api.to_string(),
            requests: timed.count,
            client,
            shard,
            topic,
            partition: timed.partition.map(|id| id.index),
            total_ms: timed.total_us as f64 / 1e3,
            queue_ms: ms(Stage::Queue),
            handler_ms: ms(Stage::Handler),
            other_shard_ms: ms(Stage::OtherShard),
            disk_ms: ms(Stage::Disk),
            replication_ms: ms(Stage::Replication),
            send_ms: ms(Stage::Send),
            waited_ms: timed.waited_us as f64 / 1e3,
        }
    }
}

impl Ledger {
    pub fn log_slow(&mut self, it: SlowRequest) {
        tracing::info!(
            api = %it.api,
            requests = it.requests,
            client_id = &*String::from_utf8_lossy(&it.client.client_id),
            principal = &*it.client.principal,
            host = %it.client.host,
            shard = it.shard,
            topic = it.topic.as_deref(),
            partition = it.partition,
            total_ms = it.total_ms,
            queue_ms = it.queue_ms,
            handler_ms = it.handler_ms,
            other_shard_ms = it.other_shard_ms,
            disk_ms = it.disk_ms,
            replication_ms = it.replication_ms,
            send_ms = it.send_ms,
            waited_ms = it.waited_ms,
            "slow request"
        );
        if self.slow.len() == KEPT {
            self.slow.pop_front();
        }
        self.slow.push_back(it);
    }
}
