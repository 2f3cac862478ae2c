//! The `replica.*` keys, and the limits on replication's rate.

use std::time::Duration;

use shardlog_cluster::config::InvalidConfig;

use super::source::Source;

const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

#[derive(Clone, Debug)]
pub struct ReplicationConfig {
    pub max_lag: Duration,
    pub max_lag_records: Option<i64>,
    pub fetch_wait: Duration,
    pub fetch_max_bytes: i32,
    pub fetch_response_max_bytes: i32,
    pub socket_timeout: Duration,
    /// Whether consumers are sent to followers in their own racks.
    pub reads_from_followers: bool,
    /// In bytes a second. Dynamic, as are the next: see [`Config::in_force`](super::Config::in_force).
    pub leader_rate: Option<u64>,
    pub follower_rate: Option<u64>,
    pub log_move_rate: Option<u64>,
}

impl ReplicationConfig {
    pub(super) fn read(source: &Source) -> Result<Self, InvalidConfig> {
        let reads_from_followers = match source.text("replica.selector.class") {
            None => false,
            Some(RACK_AWARE_SELECTOR) => true,
            Some(_) => {
                let why = format!("shardlog runs no Java classes; use {RACK_AWARE_SELECTOR}, or none");
                return Err(source.invalid("replica.selector.class", &why));
            }
        };
        Ok(Self {
            max_lag: source.millis("replica.lag.time.max.ms"),
            max_lag_records: source.optional("replica.lag.max.messages"),
            fetch_wait: source.millis("replica.fetch.wait.max.ms"),
            fetch_max_bytes: source.number("replica.fetch.max.bytes"),
            fetch_response_max_bytes: source.number("replica.fetch.response.max.bytes"),
            socket_timeout: source.millis("replica.socket.timeout.ms"),
            reads_from_followers,
            leader_rate: source.optional("leader.replication.throttled.rate"),
            follower_rate: source.optional("follower.replication.throttled.rate"),
            log_move_rate: source.optional("replica.alter.log.dirs.io.max.bytes.per.second"),
        })
    }
}
