//! Every topic key of Kafka 4.4. Tools fail when one is refused or missing, so the keys of features that
//! shardlog lacks are here too: they are checked, stored and described.

use super::Kind::{Boolean, Double, Int, List, Long, String};
use super::key::{NEVER, NO_EFFECT};
use super::{Key, Rule, Settings, Value};

/// A topic key, and the broker keys that give its value where a topic does not set it.
#[derive(Debug)]
pub struct TopicKey {
    pub key: Key,
    /// In order of precedence.
    pub synonyms: &'static [Synonym],
}

/// A broker key that stands for a topic key.
#[derive(Debug)]
pub struct Synonym {
    pub name: &'static str,
    /// How many of the topic key's units make one of this key's.
    pub scale: i64,
}

pub fn topic_key(name: &str) -> Option<&'static TopicKey> {
    TOPIC_KEYS.binary_search_by(|entry| entry.key.name.cmp(name)).ok().map(|index| &TOPIC_KEYS[index])
}

impl TopicKey {
    /// The value in force, given a topic's own settings and the broker's, the strongest layer first.
    ///
    /// As in Kafka, the choice of synonym comes before that of layer: a static `log.retention.ms` beats a
    /// dynamic `log.retention.hours`.
    pub fn resolve(&self, topic: &Settings, broker: &[&Settings]) -> Option<Value> {
        let own = topic.get(self.key.name).and_then(|text| self.key.parse(text).ok());
        let inherited = || {
            self.synonyms.iter().find_map(|synonym| {
                let text = broker.iter().find_map(|layer| layer.get(synonym.name))?;
                self.convert(synonym, text)
            })
        };
        own.or_else(inherited).or_else(|| self.key.parse(self.key.default?).ok())
    }

    fn convert(&self, synonym: &Synonym, text: &str) -> Option<Value> {
        Some(match self.key.rule(Rule::Any).parse(text).ok()? {
            // Any negative retention, in whatever unit, means no limit.
            Value::Integer(..0) if self.key.name == "retention.ms" => Value::Integer(-1),
            Value::Integer(number) => Value::Integer(number.saturating_mul(synonym.scale)),
            other => other,
        })
    }
}

const fn topic(key: Key, synonyms: &'static [Synonym]) -> TopicKey {
    TopicKey { key, synonyms }
}

const fn same(name: &'static str) -> Synonym {
    Synonym { name, scale: 1 }
}

const fn minutes(name: &'static str) -> Synonym {
    Synonym { name, scale: 60_000 }
}

const fn hours(name: &'static str) -> Synonym {
    Synonym { name, scale: 3_600_000 }
}

/// Sorted by name.
#[rustfmt::skip]
pub static TOPIC_KEYS: &[TopicKey] = &[
    topic(Key::new("cleanup.policy", List, "delete",
        "Whether old records are deleted, compacted to the last value of each key, or both.")
        .rule(Rule::OneOf(&["compact", "delete"])),
        &[same("log.cleanup.policy")]),
    topic(Key::new("compression.gzip.level", Int, "-1",
        "The level used when the broker compresses with gzip.").rule(Rule::GzipLevel),
        &[same("compression.gzip.level")]),
    topic(Key::new("compression.lz4.level", Int, "9", NO_EFFECT)
        .rule(Rule::Between(1, 17)),
        &[same("compression.lz4.level")]),
    topic(Key::new("compression.type", String, "producer",
        "The codec of stored batches; `producer` keeps the one they arrived in.")
        .rule(Rule::OneOf(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"])),
        &[same("compression.type")]),
    topic(Key::new("compression.zstd.level", Int, "3",
        "The level used when the broker compresses with zstd.")
        .rule(Rule::Between(-131_072, 22)),
        &[same("compression.zstd.level")]),
    topic(Key::new("delete.retention.ms", Long, "86400000",
        "How long compaction keeps a tombstone.").at_least(0),
        &[same("log.cleaner.delete.retention.ms")]),
    topic(Key::new("errors.deadletterqueue.group.enable", Boolean, "false", NO_EFFECT), &[]),
    topic(Key::new("file.delete.delay.ms", Long, "60000",
        "The longest that a deleted segment's files stay on disk.").at_least(0),
        &[same("log.segment.delete.delay.ms")]),
    topic(Key::new("flush.messages", Long, NEVER,
        "Sync a log after this many records; 1 syncs before each acknowledgement.").at_least(1),
        &[same("log.flush.interval.messages")]),
    topic(Key::new("flush.ms", Long, NEVER,
        "Sync a log this long after a write.").at_least(0),
        &[same("log.flush.interval.ms"), same("log.flush.scheduler.interval.ms")]),
    topic(Key::new("follower.replication.throttled.replicas", List, "",
        "The replicas that fetch at follower.replication.throttled.rate while a follower catches up.")
        .rule(Rule::Replicas), &[]),
    topic(Key::new("index.interval.bytes", Int, "4096",
        "The bytes of log between two index entries.").at_least(0),
        &[same("log.index.interval.bytes")]),
    topic(Key::optional("internal.segment.bytes", Int,
        "Replaces segment.bytes, and may be tiny. For tests."), &[]),
    topic(Key::new("leader.replication.throttled.replicas", List, "",
        "The replicas that send at leader.replication.throttled.rate while a follower catches up.")
        .rule(Rule::Replicas), &[]),
    topic(Key::new("local.retention.bytes", Long, "-2", NO_EFFECT).at_least(-2),
        &[same("log.local.retention.bytes")]),
    topic(Key::new("local.retention.ms", Long, "-2", NO_EFFECT).at_least(-2),
        &[same("log.local.retention.ms")]),
    topic(Key::new("max.compaction.lag.ms", Long, NEVER,
        "The longest that a record waits to become eligible for compaction.").at_least(1),
        &[same("log.cleaner.max.compaction.lag.ms")]),
    topic(Key::new("max.decompressed.message.bytes", Int, "2147483639",
        "The most that a batch may decompress to; never more than 100 MiB.")
        .rule(Rule::Between(1, 2_147_483_639)),
        &[same("max.decompressed.message.bytes")]),
    topic(Key::new("max.message.bytes", Int, "1048588",
        "The largest batch accepted, as sent.").at_least(0),
        &[same("message.max.bytes")]),
    topic(Key::new("message.timestamp.after.max.ms", Long, "3600000",
        "How far a record's timestamp may be ahead of the broker's clock.").at_least(0),
        &[same("log.message.timestamp.after.max.ms")]),
    topic(Key::new("message.timestamp.before.max.ms", Long, NEVER,
        "How far a record's timestamp may be behind the broker's clock.").at_least(0),
        &[same("log.message.timestamp.before.max.ms")]),
    topic(Key::new("message.timestamp.type", String, "CreateTime",
        "Whether records carry the producer's time or the broker's.")
        .rule(Rule::OneOf(&["CreateTime", "LogAppendTime"])),
        &[same("log.message.timestamp.type")]),
    topic(Key::new("min.cleanable.dirty.ratio", Double, "0.5",
        "The share of a log that must be uncompacted before it is compacted.")
        .rule(Rule::Between(0, 1)),
        &[same("log.cleaner.min.cleanable.ratio")]),
    topic(Key::new("min.compaction.lag.ms", Long, "0",
        "The least time that a record stays uncompacted.").at_least(0),
        &[same("log.cleaner.min.compaction.lag.ms")]),
    topic(Key::new("min.insync.replicas", Int, "1",
        "The fewest in-sync replicas with which a write under acks=all is accepted.").at_least(1),
        &[same("min.insync.replicas")]),
    topic(Key::new("preallocate", Boolean, "false", NO_EFFECT),
        &[same("log.preallocate")]),
    topic(Key::new("remote.copy.lag.bytes", Long, "-1", NO_EFFECT).at_least(-1),
        &[same("log.remote.copy.lag.bytes")]),
    topic(Key::new("remote.copy.lag.ms", Long, "0", NO_EFFECT).at_least(-1),
        &[same("log.remote.copy.lag.ms")]),
    topic(Key::new("remote.log.copy.disable", Boolean, "false", NO_EFFECT), &[]),
    topic(Key::new("remote.log.delete.on.disable", Boolean, "false", NO_EFFECT), &[]),
    topic(Key::new("remote.storage.enable", Boolean, "false",
        "Must stay false: there is no tiered storage."), &[]),
    topic(Key::new("retention.bytes", Long, "-1",
        "The size past which a partition's oldest segments are deleted; -1 for no limit."),
        &[same("log.retention.bytes")]),
    topic(Key::new("retention.ms", Long, "604800000",
        "The age past which segments are deleted; -1 for no limit.").at_least(-1),
        &[same("log.retention.ms"), minutes("log.retention.minutes"), hours("log.retention.hours")]),
    topic(Key::new("segment.bytes", Int, "1073741824",
        "The size at which a new segment starts.").at_least(1 << 20),
        &[same("log.segment.bytes")]),
    topic(Key::new("segment.index.bytes", Int, "10485760",
        "The index size at which a new segment starts.").at_least(4),
        &[same("log.index.size.max.bytes")]),
    topic(Key::new("segment.jitter.ms", Long, "0",
        "The most that is taken off segment.ms at random, to spread rolls.").at_least(0),
        &[same("log.roll.jitter.ms"), hours("log.roll.jitter.hours")]),
    topic(Key::new("segment.ms", Long, "604800000",
        "The age at which a new segment starts.").at_least(1),
        &[same("log.roll.ms"), hours("log.roll.hours")]),
    topic(Key::new("unclean.leader.election.enable", Boolean, "false",
        "Whether a replica that may lack acknowledged records leads when no other can."),
        &[same("unclean.leader.election.enable")]),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_found_and_its_default_obeys_its_rule() {
        for TopicKey { key, .. } in TOPIC_KEYS {
            assert_eq!(topic_key(key.name).map(|found| found.key.name), Some(key.name));
            if let Some(default) = key.default {
                assert_eq!(key.parse(default).unwrap().to_string(), default);
            }
        }
    }
}
