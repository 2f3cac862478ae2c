//! The `group.*`, `offsets.*` and `transaction*` keys.

use std::time::Duration;

use shardlog_cluster::config::{InvalidConfig, check_group_timing};
use shardlog_cluster::{OFFSETS_TOPIC, Settings, TRANSACTIONS_TOPIC};
use shardlog_coordinator::{Assignor, Config, Timing, transactions};

use super::source::Source;

/// How a coordinator's topic is created.
#[derive(Clone, Debug)]
pub struct InternalTopic {
    pub name: &'static str,
    pub partitions: i32,
    pub replication_factor: i32,
    pub segment_bytes: u64,
    pub min_isr: Option<i32>,
}

impl InternalTopic {
    /// The keys start with `prefix`.
    fn read(source: &Source, name: &'static str, prefix: &str) -> Self {
        Self {
            name,
            partitions: source.number(&format!("{prefix}.num.partitions")),
            replication_factor: source.number(&format!("{prefix}.replication.factor")),
            segment_bytes: source.number(&format!("{prefix}.segment.bytes")),
            min_isr: None,
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        let settings = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", self.segment_bytes.to_string()),
        ];
        let min_isr = self.min_isr.map(|count| ("min.insync.replicas", count.to_string()));
        settings.into_iter().chain(min_isr).map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

#[derive(Clone, Debug)]
pub struct GroupsConfig {
    pub coordinator: Config,
    pub coordinator_max_bytes: usize,
    pub offsets_commit_timeout: Duration,
    pub topic: InternalTopic,
}

impl GroupsConfig {
    pub(super) fn read(source: &Source) -> Result<Self, InvalidConfig> {
        let policy = source.text("group.consumer.migration.policy");
        let coordinator = Config {
            min_session_timeout: source.millis("group.min.session.timeout.ms"),
            max_session_timeout: source.millis("group.max.session.timeout.ms"),
            initial_rebalance_delay: source.millis("group.initial.rebalance.delay.ms"),
            max_group_size: source.number("group.max.size"),
            max_offset_metadata: source.number("offset.metadata.max.bytes"),
            offsets_retention: source.span("offsets.retention.minutes", Duration::from_secs(60)),
            retention_check_interval: source.millis("offsets.retention.check.interval.ms"),
            consumer_timing: Timing {
                heartbeat_interval: source.millis("group.consumer.heartbeat.interval.ms"),
                session_timeout: source.millis("group.consumer.session.timeout.ms"),
            },
            max_consumer_group_size: source.number("group.consumer.max.size"),
            assignors: source
                .list("group.consumer.assignors")
                .iter()
                .filter_map(|it| Assignor::named(it))
                .collect(),
            may_upgrade: matches!(policy, Some("bidirectional" | "upgrade")),
            may_downgrade: matches!(policy, Some("bidirectional" | "downgrade")),
        };
        if coordinator.min_session_timeout > coordinator.max_session_timeout {
            let why = "Value must be no more than group.max.session.timeout.ms";
            return Err(source.invalid("group.min.session.timeout.ms", why));
        }
        if coordinator.assignors.is_empty() {
            return Err(source.invalid("group.consumer.assignors", "name uniform, range or both"));
        }
        check_group_timing(&Settings::new(), source.0)?;
        Ok(Self {
            coordinator,
            coordinator_max_bytes: source.number("group.coordinator.max.bytes"),
            offsets_commit_timeout: source.millis("offsets.commit.timeout.ms"),
            topic: InternalTopic::read(source, OFFSETS_TOPIC, "offsets.topic"),
        })
    }
}

#[derive(Clone, Debug)]
pub struct TransactionsConfig {
    pub coordinator: transactions::Config,
    pub topic: InternalTopic,
}

impl TransactionsConfig {
    pub(super) fn read(source: &Source) -> Self {
        let topic = InternalTopic::read(source, TRANSACTIONS_TOPIC, "transaction.state.log");
        Self {
            coordinator: transactions::Config {
                max_timeout: source.millis("transaction.max.timeout.ms"),
                id_expiration: source.millis("transactional.id.expiration.ms"),
            },
            topic: InternalTopic { min_isr: Some(source.number("transaction.state.log.min.isr")), ..topic },
        }
    }
}
