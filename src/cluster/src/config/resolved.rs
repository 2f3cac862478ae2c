//! The typed settings in force for one topic.

use std::collections::BTreeSet;
use std::time::Duration;

use shardlog_wire::{BrokerId, Compression, TimestampType};

use super::{InvalidConfig, Settings, Value, topic_key};

/// What a topic's logs obey. Spans that are compared with record timestamps are in milliseconds, as those
/// are, and may be `i64::MAX`: use saturating arithmetic.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    /// At most `i32::MAX`.
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    /// Sync after this many records.
    pub flush_messages: Option<u64>,
    /// Sync this long after a write (`flush.ms`).
    pub flush_interval: Option<Duration>,
    /// `cleanup.policy` includes `delete`.
    pub delete: bool,
    /// `cleanup.policy` includes `compact`.
    pub compact: bool,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub file_delete_delay: Duration,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub timestamp_type: TimestampType,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub max_message_bytes: usize,
    pub max_decompressed_message_bytes: usize,
    /// `None` keeps the producer's codec.
    pub compression: Option<Compression>,
    /// The level that goes with `compression`; `None` is the codec's default.
    pub compression_level: Option<i32>,
    pub min_insync_replicas: usize,
    pub leader_throttled: ReplicaSet,
    pub follower_throttled: ReplicaSet,
}

/// Some of a topic's replicas, each named by its partition and its broker.
#[derive(Clone, Debug, PartialEq)]
pub enum ReplicaSet {
    All,
    Listed(BTreeSet<(i32, BrokerId)>),
}

impl ReplicaSet {
    fn of(items: &[String]) -> ReplicaSet {
        let replica = |item: &String| {
            let (partition, broker) = item.split_once(':')?;
            Some((partition.parse().ok()?, BrokerId(broker.parse().ok()?)))
        };
        if items == ["*"] {
            ReplicaSet::All
        } else {
            ReplicaSet::Listed(items.iter().filter_map(replica).collect())
        }
    }

    #[inline]
    pub fn contains(&self, partition: i32, broker: BrokerId) -> bool {
        match self {
            ReplicaSet::All => true,
            ReplicaSet::Listed(replicas) => replicas.contains(&(partition, broker)),
        }
    }
}

impl TopicConfig {
    /// Resolves a topic's own settings over the broker's, which come strongest first, and Kafka's defaults.
    pub fn resolve(topic: &Settings, broker: &[&Settings]) -> TopicConfig {
        let value = |name| topic_key(name).and_then(|key| key.resolve(topic, broker));
        let optional = |name| value(name).as_ref().and_then(Value::integer);
        let integer = |name| optional(name).expect("the table gives this key an integer default");
        let size = |name| integer(name).max(0) as u64;
        let unless_never = |name| Some(size(name)).filter(|&number| number < i64::MAX as u64);
        let has = |name, item: &str| value(name).is_some_and(|v| v.items().iter().any(|it| it == item));
        let replicas = |name| ReplicaSet::of(value(name).as_ref().map_or(&[], Value::items));
        let level = |name| i32::try_from(integer(name)).ok();
        let (compression, compression_level) = match value("compression.type")
            .map(|v| v.to_string())
            .as_deref()
        {
            Some("uncompressed") => (Some(Compression::None), None),
            Some("gzip") => (Some(Compression::Gzip), level("compression.gzip.level").filter(|&it| it != -1)),
            Some("snappy") => (Some(Compression::Snappy), None),
            Some("lz4") => (Some(Compression::Lz4), None),
            Some("zstd") => (Some(Compression::Zstd), level("compression.zstd.level")),
            _ => (None, None),
        };
        TopicConfig {
            segment_bytes: optional("internal.segment.bytes")
                .map_or(size("segment.bytes"), |bytes| bytes.max(1) as u64),
            segment_ms: integer("segment.ms"),
            segment_jitter_ms: integer("segment.jitter.ms"),
            segment_index_bytes: size("segment.index.bytes"),
            index_interval_bytes: size("index.interval.bytes"),
            flush_messages: unless_never("flush.messages"),
            flush_interval: unless_never("flush.ms").map(Duration::from_millis),
            delete: has("cleanup.policy", "delete"),
            compact: has("cleanup.policy", "compact"),
            retention_ms: Some(integer("retention.ms")).filter(|&ms| ms >= 0),
            retention_bytes: u64::try_from(integer("retention.bytes")).ok(),
            file_delete_delay: Duration::from_millis(size("file.delete.delay.ms")),
            delete_retention_ms: integer("delete.retention.ms"),
            min_compaction_lag_ms: integer("min.compaction.lag.ms"),
            max_compaction_lag_ms: integer("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: match value("min.cleanable.dirty.ratio") {
                Some(Value::Double(ratio)) => ratio,
                _ => unreachable!("the table gives this key a fractional default"),
            },
            timestamp_type: if has("message.timestamp.type", "LogAppendTime") {
                TimestampType::LogAppendTime
            } else {
                TimestampType::CreateTime
            },
            timestamp_before_max_ms: integer("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: integer("message.timestamp.after.max.ms"),
            max_message_bytes: size("max.message.bytes") as usize,
            max_decompressed_message_bytes: size("max.decompressed.message.bytes") as usize,
            compression,
            compression_level,
            min_insync_replicas: size("min.insync.replicas") as usize,
            leader_throttled: replicas("leader.replication.throttled.replicas"),
            follower_throttled: replicas("follower.replication.throttled.replicas"),
        }
    }
}

/// Kafka's defaults.
impl Default for TopicConfig {
    fn default() -> TopicConfig {
        TopicConfig::resolve(&Settings::new(), &[])
    }
}

/// Checks that a topic may have these settings: each by itself, and all together over the broker's.
pub fn check_topic_settings(topic: &Settings, broker: &[&Settings]) -> Result<(), InvalidConfig> {
    for (name, text) in topic {
        let known =
            topic_key(name).ok_or_else(|| InvalidConfig(format!("Unknown topic config name: {name}")))?;
        if known.key.parse(text)?.is_true() && name == "remote.storage.enable" {
            return Err(known.key.invalid(text, "This broker has no tiered storage"));
        }
    }
    let TopicConfig { min_compaction_lag_ms: min, max_compaction_lag_ms: max, .. } =
        TopicConfig::resolve(topic, broker);
    if min > max {
        return Err(InvalidConfig(format!(
            "conflict topic config setting min.compaction.lag.ms ({min}) > max.compaction.lag.ms ({max})"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> Settings {
        pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    #[test]
    fn defaults_are_kafkas() {
        let config = TopicConfig::default();
        assert_eq!((config.segment_bytes, config.max_message_bytes), (1 << 30, 1_048_588));
        assert_eq!((config.retention_ms, config.retention_bytes), (Some(7 * 24 * 3_600_000), None));
        assert_eq!((config.flush_messages, config.flush_interval), (None, None));
        assert_eq!((config.delete, config.compact, config.compression), (true, false, None));
    }

    #[test]
    fn a_topic_beats_the_stronger_broker_layer_which_beats_the_weaker() {
        let topic = settings(&[("max.message.bytes", "1")]);
        let strong = settings(&[("message.max.bytes", "2"), ("min.insync.replicas", "2")]);
        let weak =
            settings(&[("message.max.bytes", "3"), ("min.insync.replicas", "3"), ("log.roll.hours", "3")]);
        let config = TopicConfig::resolve(&topic, &[&strong, &weak]);
        assert_eq!(
            (config.max_message_bytes, config.min_insync_replicas, config.segment_ms),
            (1, 2, 10_800_000)
        );
    }

    #[test]
    fn the_finest_retention_unit_wins_and_any_negative_one_means_for_ever() {
        let retention = |pairs| TopicConfig::resolve(&Settings::new(), &[&settings(pairs)]).retention_ms;
        assert_eq!(retention(&[("log.retention.hours", "1"), ("log.retention.minutes", "2")]), Some(120_000));
        assert_eq!(retention(&[("log.retention.hours", "-1")]), None);
    }

    #[test]
    fn settings_are_checked_alone_and_together() {
        let broker = settings(&[("log.cleaner.max.compaction.lag.ms", "10")]);
        let check =
            |key, value| check_topic_settings(&settings(&[(key, value)]), &[&broker]).map_err(|e| e.0);
        assert_eq!(check("cleanup.policy", "compact, delete"), Ok(()));
        assert_eq!(check("no.such", "1"), Err("Unknown topic config name: no.such".to_owned()));
        assert!(check("remote.storage.enable", "true").unwrap_err().contains("no tiered storage"));
        assert!(
            check("min.compaction.lag.ms", "11").unwrap_err().contains("(11) > max.compaction.lag.ms (10)")
        );
    }
}
