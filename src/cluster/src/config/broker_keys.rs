//! The broker's keys: those that shardlog honours, and those of Kafka's that tools expect to read back.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::Kind::{Boolean, Double, Int, List, Long, Password, Short, String};
use super::key::{NEVER, NO_EFFECT};
use super::security_keys::{BROKER_WIDE_KEYS, LISTENER_KEYS, is_security_key};
use super::{InvalidConfig, Key, Rule, Settings, TOPIC_KEYS, check_topic_settings};

#[derive(Clone, Copy, Debug)]
pub struct BrokerKey {
    pub key: Key,
    /// Whether it may be changed while the broker runs.
    pub dynamic: bool,
}

static ALL: LazyLock<BTreeMap<&str, BrokerKey>> = LazyLock::new(|| {
    // A topic key's synonym is defined as the topic key is, unless `LISTED` says otherwise.
    let synonyms = TOPIC_KEYS.iter().flat_map(|topic| {
        topic.synonyms.iter().map(|synonym| dynamic(Key { name: synonym.name, ..topic.key }))
    });
    let security = LISTENER_KEYS.iter().chain(BROKER_WIDE_KEYS).copied().map(fixed);
    let mut all = BTreeMap::new();
    for entry in synonyms.chain(security).chain(LISTED.iter().copied()) {
        all.insert(entry.key.name, entry);
    }
    all
});

/// Bounds a dynamic value that topics inherit, as it is parsed and described once for each of them.
const MAX_INHERITED_BYTES: usize = 256;

impl BrokerKey {
    /// Whether it is the default of a topic key.
    pub fn is_inherited(&self) -> bool {
        TOPIC_KEYS.iter().flat_map(|topic| topic.synonyms).any(|synonym| synonym.name == self.key.name)
    }
}

pub fn broker_key(name: &str) -> Option<&'static BrokerKey> {
    ALL.get(name)
}

/// Sorted by name.
pub fn broker_keys() -> impl Iterator<Item = &'static BrokerKey> {
    ALL.values()
}

/// Checks settings that are to apply to running brokers, over the `weaker` layers beneath them.
///
/// As in Kafka, a key that is not known is accepted.
pub fn check_dynamic_broker_settings(settings: &Settings, weaker: &[&Settings]) -> Result<(), InvalidConfig> {
    let is_fixed = |name: &&str| is_security_key(name) || broker_key(name).is_some_and(|key| !key.dynamic);
    let fixed: Vec<&str> = settings.keys().map(|name| name.as_str()).filter(is_fixed).collect();
    if !fixed.is_empty() {
        let has_store = fixed.iter().any(|name| name.ends_with("store.location"));
        return Err(InvalidConfig(format!(
            "Cannot update these configs dynamically: [{}]{}",
            fixed.join(", "),
            if has_store { ". Replace the file instead: brokers read it again by themselves." } else { "" }
        )));
    }
    for (name, text) in settings {
        let Some(known) = broker_key(name) else { continue };
        if text.len() > MAX_INHERITED_BYTES && known.is_inherited() {
            return Err(InvalidConfig(format!(
                "The config {name} exceeds the maximum size of {MAX_INHERITED_BYTES} bytes."
            )));
        }
        known.key.parse(text)?;
    }
    check_topic_settings(&Settings::new(), &[&[settings], weaker].concat())
}

const fn fixed(key: Key) -> BrokerKey {
    BrokerKey { key, dynamic: false }
}

const fn dynamic(key: Key) -> BrokerKey {
    BrokerKey { key, dynamic: true }
}

const PARTITIONS: Rule = Rule::Between(1, crate::MAX_PARTITIONS_PER_REQUEST as i64);

#[rustfmt::skip]
static LISTED: &[BrokerKey] = &[
    // shardlog's own.
    fixed(Key::new("etcd.compaction.interval.ms", Long, "300000",
        "How often the controller drops etcd's older history; -1 for never.").at_least(-1)),
    fixed(Key::optional("etcd.endpoints", List,
        "The members of the cluster's etcd, each as http://host:port or https://host:port; none for a single node.")),
    fixed(Key::optional("etcd.password", Password, "The password of etcd.username.")),
    fixed(Key::new("etcd.prefix", String, "/shardlog",
        "What the cluster's keys in etcd start with.")),
    fixed(Key::optional("etcd.ssl.key.password", Password, "The password of an encrypted PEM key for etcd.")),
    fixed(Key::optional("etcd.ssl.keystore.location", String,
        "A PEM or PKCS12 file with the key and certificate that the broker shows to etcd.")),
    fixed(Key::optional("etcd.ssl.keystore.password", Password, "The password of a PKCS12 key store for etcd.")),
    fixed(Key::optional("etcd.ssl.truststore.location", String,
        "A PEM or PKCS12 file with the authorities that vouch for etcd; by default the system's.")),
    fixed(Key::optional("etcd.ssl.truststore.password", Password, "The password of a PKCS12 trust store for etcd.")),
    fixed(Key::optional("etcd.username", String, "The etcd user that the broker logs in as.")),
    fixed(Key::new("group.coordinator.max.bytes", Long, "536870912",
        "The memory for all the groups, offsets and transactional ids that the broker coordinates.").at_least(1 << 20)),
    fixed(Key::new("http.listener", String, "127.0.0.1:9644",
        "The host:port of the console, health checks and metrics, or `off`.")),
    fixed(Key::optional("http.ssl.cipher.suites", List, "The cipher suites of HTTPS, by their Java names.")),
    fixed(Key::new("http.ssl.client.auth", String, "none",
        "Whether HTTPS clients must show certificates.").rule(Rule::OneOf(&["none", "requested", "required"]))),
    fixed(Key::new("http.ssl.enabled.protocols", List, "TLSv1.2,TLSv1.3", "The versions of TLS for HTTPS.")),
    fixed(Key::optional("http.ssl.key.password", Password, "The password of an encrypted PEM key for HTTPS.")),
    fixed(Key::optional("http.ssl.keystore.certificate.chain", Password, "The certificates for HTTPS in PEM, in place of a file.")),
    fixed(Key::optional("http.ssl.keystore.key", Password, "The private key for HTTPS in PEM, in place of a file.")),
    fixed(Key::optional("http.ssl.keystore.location", String,
        "A PEM or PKCS12 file with a key and its certificates. With it, http.listener speaks only HTTPS.")),
    fixed(Key::optional("http.ssl.keystore.password", Password, "The password of a PKCS12 key store for HTTPS.")),
    fixed(Key::optional("http.ssl.keystore.type", String, "PEM or PKCS12. The file's content decides.")),
    fixed(Key::optional("http.ssl.truststore.certificates", Password,
        "The authorities that vouch for HTTPS clients in PEM, in place of a file.")),
    fixed(Key::optional("http.ssl.truststore.location", String,
        "A PEM or PKCS12 file with the authorities that vouch for HTTPS clients.")),
    fixed(Key::optional("http.ssl.truststore.password", Password, "The password of a PKCS12 trust store for HTTPS.")),
    fixed(Key::optional("http.ssl.truststore.type", String, "PEM or PKCS12. The file's content decides.")),
    fixed(Key::optional("http.token", Password,
        "The bearer token for changes over HTTP; off loopback also for records, and with an authorizer for the whole API.")),
    fixed(Key::optional("log.dir.min.free.bytes", Long,
        "With less than this free in a data directory, producers are refused; by default 1 GiB or 5%, whichever is less.").at_least(0)),
    fixed(Key::new("log.io.cache.bytes", Long, "33554432",
        "With direct I/O, how much of its latest writes each shard keeps for readers.").at_least(0)),
    fixed(Key::new("log.io.mode", String, "buffered",
        "Whether appends and fetches go through the page cache, or bypass it.").rule(Rule::OneOf(&["buffered", "direct"]))),
    fixed(Key::new("log.io.padding", Boolean, "true",
        "Whether a busy log's file may end in up to 64 KiB of padding, where that makes buffered appends cheaper.")),
    fixed(Key::new("log.scrub.interval.ms", Long, "604800000",
        "The pause between two readings of all logs for damage; 0 is for never.").at_least(0)),
    dynamic(Key::optional(super::MAINTENANCE_KEY, List,
        "The brokers that lead only what no other in-sync replica can.").rule(Rule::Brokers)),
    dynamic(Key::new("metrics.max.lags", Int, "1000",
        "How many pairs of a group and a topic have their lag in the metrics: those furthest behind.").at_least(0)),
    dynamic(Key::new("metrics.max.topics", Int, "1000",
        "How many topics have series of their own in the metrics: the first by name.").at_least(0)),
    dynamic(Key::new("request.slow.ms", Int, "500",
        "A request that takes this long, apart from intended waits, goes into the slow-request log; -1 for none.").at_least(-1)),
    fixed(Key::optional("replica.lag.max.messages", Long,
        "A follower that stays this many records behind leaves the ISR.").at_least(1)),
    fixed(Key::new("shard.balance", String, "auto",
        "Whether partitions and connections move by themselves to even out load.").rule(Rule::OneOf(&["auto", "off"]))),
    fixed(Key::optional("shard.count", Int,
        "The number of shards; by default one for each CPU.").rule(Rule::Between(1, 1024))),
    fixed(Key::optional("shard.cpus", String,
        "The CPUs that shards are pinned to, such as 0-3,8, or `auto`; by default all that the process may use.")),
    fixed(Key::new("shard.realtime", String, "auto",
        "Whether a shard that is at most a quarter busy runs ahead of ordinary threads, where the process may ask for that.")
        .rule(Rule::OneOf(&["auto", "off"]))),
    fixed(Key::optional("shard.reserved", List,
        "Shards that only the named topics use, such as quotes:0-1,ticks:2.")),
    fixed(Key::optional("socket.congestion.control", String,
        "The TCP congestion control of the listeners; by default the host's, and reno on loopback.")),
    fixed(Key::new("shard.spin.us", Int, "0",
        "How many microseconds a shard polls for more work before it sleeps.").rule(Rule::Between(0, 1_000_000))),
    // Kafka's.
    fixed(Key::optional("advertised.listeners", List,
        "The addresses that clients are told to use, by listener name.")),
    fixed(Key::new("auto.create.topics.enable", Boolean, "true",
        "Whether asking for a topic's metadata creates it.")),
    fixed(Key::new("auto.leader.rebalance.enable", Boolean, "true",
        "Whether partitions go back to their preferred leaders.")),
    dynamic(Key::new("background.threads", Int, "10", NO_EFFECT).at_least(1)),
    fixed(Key::new("broker.id", Int, "-1",
        "Another name for node.id.").at_least(-1)),
    fixed(Key::optional("broker.rack", String,
        "The rack that clients are told this broker is in.")),
    fixed(Key::new("broker.session.timeout.ms", Int, "2000",
        "How long a broker may hang or be cut off before others take its partitions.").at_least(2000)),
    fixed(Key::new("connections.max.idle.ms", Long, "600000",
        "A connection idle for this long is closed; -1 for never.")),
    fixed(Key::new("controlled.shutdown.enable", Boolean, "true",
        "Whether a stopping broker first hands its partitions over.")),
    fixed(Key::optional("controller.listener.names", List,
        "Entries of listeners that are KRaft's, and so are not opened.")),
    fixed(Key::new("default.replication.factor", Int, "1",
        "The replicas of a topic created without a number.").at_least(1)),
    fixed(Key::new("delete.topic.enable", Boolean, "true",
        "Whether topics may be deleted.")),
    fixed(Key::new("fetch.max.bytes", Int, "57671680",
        "The most that one fetch returns.").at_least(1024)),
    dynamic(Key::optional("follower.replication.throttled.rate", Long,
        "The bytes a second that this broker fetches for throttled replicas.").at_least(1)),
    fixed(Key::new("group.consumer.assignors", List, "uniform,range",
        "The assignors that KIP-848 groups may use; the first is the default.").rule(Rule::OneOf(&["uniform", "range"]))),
    fixed(Key::new("group.consumer.heartbeat.interval.ms", Int, "5000",
        "How often the members of a KIP-848 group heartbeat.").at_least(1)),
    fixed(Key::new("group.consumer.max.heartbeat.interval.ms", Int, "15000",
        "The longest heartbeat interval that a group may be given.").at_least(1)),
    fixed(Key::new("group.consumer.max.session.timeout.ms", Int, "60000",
        "The longest session timeout that a group may be given.").at_least(1)),
    fixed(Key::new("group.consumer.max.size", Int, "2147483647",
        "The most members in a KIP-848 group.").at_least(1)),
    fixed(Key::new("group.consumer.migration.policy", String, "bidirectional",
        "Which ways a group with members may change its protocol.").rule(Rule::OneOf(&["disabled", "downgrade", "upgrade", "bidirectional"]))),
    fixed(Key::new("group.consumer.min.heartbeat.interval.ms", Int, "5000",
        "The shortest heartbeat interval that a group may be given.").at_least(1)),
    fixed(Key::new("group.consumer.min.session.timeout.ms", Int, "45000",
        "The shortest session timeout that a group may be given.").at_least(1)),
    fixed(Key::new("group.consumer.session.timeout.ms", Int, "45000",
        "How long a member of a KIP-848 group may be silent.").at_least(1)),
    fixed(Key::new("group.initial.rebalance.delay.ms", Int, "3000",
        "How long an empty group waits for more members before it first rebalances.").at_least(0)),
    fixed(Key::new("group.max.session.timeout.ms", Int, "1800000",
        "The longest session timeout that a member may ask for.").at_least(0)),
    fixed(Key::new("group.max.size", Int, "2147483647",
        "The most members in a group.").at_least(1)),
    fixed(Key::new("group.min.session.timeout.ms", Int, "6000",
        "The shortest session timeout that a member may ask for.").at_least(0)),
    fixed(Key::optional("inter.broker.listener.name", String,
        "The listener that brokers reach each other on; by default PLAINTEXT, or else the first.")),
    dynamic(Key::optional("leader.replication.throttled.rate", Long,
        "The bytes a second that this broker sends from throttled replicas.").at_least(1)),
    fixed(Key::new("leader.imbalance.check.interval.seconds", Long, "300",
        "How often partitions go back to their preferred leaders.").at_least(1)),
    fixed(Key::new("listener.security.protocol.map", String,
        "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "The protocol of each listener name.")),
    fixed(Key::new("listeners", List, "PLAINTEXT://127.0.0.1:9092",
        "The addresses to listen on, each as NAME://host:port.")),
    dynamic(Key::new("log.cleaner.backoff.ms", Long, "15000",
        "The pause when no log needs compacting.").at_least(0)),
    dynamic(Key::new("log.cleaner.dedupe.buffer.size", Long, "134217728",
        "The memory for compaction's maps of keys.").at_least(1)),
    fixed(Key::new("log.cleaner.enable", Boolean, "true",
        "Whether logs are compacted.")),
    dynamic(Key::new("log.cleaner.io.buffer.load.factor", Double, "0.9", NO_EFFECT)),
    dynamic(Key::new("log.cleaner.io.buffer.size", Int, "524288", NO_EFFECT).at_least(0)),
    dynamic(Key::new("log.cleaner.io.max.bytes.per.second", Double, "1.7976931348623157E308", NO_EFFECT)),
    dynamic(Key::new("log.cleaner.threads", Int, "1", NO_EFFECT).at_least(0)),
    fixed(Key::new("log.dir", List, "data",
        "Another name for log.dirs.")),
    fixed(Key::optional("log.dirs", List,
        "The data directories.")),
    dynamic(Key::optional("log.flush.interval.ms", Long,
        "The default for flush.ms.").at_least(0)),
    fixed(Key::new("log.flush.offset.checkpoint.interval.ms", Int, "60000",
        "How often logs are synced and their recovery points saved.").at_least(0)),
    fixed(Key::new("log.flush.scheduler.interval.ms", Long, NEVER,
        "The default for flush.ms, without log.flush.interval.ms.").at_least(0)),
    fixed(Key::new("log.initial.task.delay.ms", Long, "30000",
        "The wait after a start before retention first runs.").at_least(0)),
    fixed(Key::new("log.retention.check.interval.ms", Long, "300000",
        "How often retention runs.").at_least(1)),
    fixed(Key::new("log.retention.hours", Int, "168",
        "The default for retention.ms, in hours.")),
    fixed(Key::optional("log.retention.minutes", Int,
        "The default for retention.ms, in minutes.")),
    dynamic(Key::optional("log.retention.ms", Long,
        "The default for retention.ms.")),
    fixed(Key::new("log.roll.hours", Int, "168",
        "The default for segment.ms, in hours.").at_least(1)),
    fixed(Key::new("log.roll.jitter.hours", Int, "0",
        "The default for segment.jitter.ms, in hours.").at_least(0)),
    dynamic(Key::optional("log.roll.jitter.ms", Long,
        "The default for segment.jitter.ms.").at_least(0)),
    dynamic(Key::optional("log.roll.ms", Long,
        "The default for segment.ms.").at_least(1)),
    dynamic(Key::new("max.connection.creation.rate", Int, "2147483647", NO_EFFECT).at_least(0)),
    dynamic(Key::new("max.connections", Int, "2147483647",
        "The most connections, apart from those to an inter-broker listener that is not the only one.").at_least(0)),
    dynamic(Key::new("max.connections.per.ip", Int, "2147483647",
        "The most connections from one address.").at_least(0)),
    dynamic(Key::new("max.connections.per.ip.overrides", String, "",
        "Other limits for some addresses, such as 10.0.0.1:500,10.0.0.2:0.").rule(Rule::AddressLimits)),
    fixed(Key::new("max.incremental.fetch.session.cache.slots", Int, "1000",
        "The most fetch sessions kept.").at_least(0)),
    fixed(Key::new("max.request.partition.size.limit", Int, "2000",
        "The most partitions in one DescribeTopicPartitions reply.").at_least(1)),
    fixed(Key::new("node.id", Int, "1",
        "This broker's id.").at_least(0)),
    dynamic(Key::new("num.io.threads", Int, "8", NO_EFFECT).at_least(1)),
    dynamic(Key::new("num.network.threads", Int, "3", NO_EFFECT).at_least(1)),
    fixed(Key::new("num.partitions", Int, "1",
        "The partitions of a topic created without a number.").rule(PARTITIONS)),
    dynamic(Key::new("num.recovery.threads.per.data.dir", Int, "2", NO_EFFECT).at_least(1)),
    dynamic(Key::new("num.replica.fetchers", Int, "1", NO_EFFECT).at_least(1)),
    fixed(Key::new("offset.metadata.max.bytes", Int, "4096",
        "The longest note that may go with a committed offset.").at_least(0)),
    fixed(Key::new("offsets.commit.timeout.ms", Int, "5000",
        "How long a commit may wait to be stored.").at_least(1)),
    fixed(Key::new("offsets.load.buffer.size", Int, "5242880", NO_EFFECT).at_least(1)),
    fixed(Key::new("offsets.retention.check.interval.ms", Long, "600000",
        "How often expired offsets are looked for.").at_least(1)),
    fixed(Key::new("offsets.retention.minutes", Int, "10080",
        "How long the offsets of an empty group are kept.").at_least(1)),
    fixed(Key::new("offsets.topic.num.partitions", Int, "50",
        "The partitions with which __consumer_offsets is created.").rule(PARTITIONS)),
    fixed(Key::new("offsets.topic.replication.factor", Short, "3",
        "The replicas of __consumer_offsets, if there are that many brokers.").at_least(1)),
    fixed(Key::new("offsets.topic.segment.bytes", Int, "104857600",
        "The segment.bytes with which __consumer_offsets is created.").at_least(1 << 20)),
    fixed(Key::new("producer.id.expiration.check.interval.ms", Int, "600000",
        "How often expired producers are looked for.").at_least(1)),
    dynamic(Key::new("producer.id.expiration.ms", Int, "86400000",
        "How long a partition remembers an idle producer.").at_least(1)),
    fixed(Key::new("queued.max.request.bytes", Long, "-1",
        "The memory for requests being read and served; -1 for the broker's choice.")),
    fixed(Key::new("queued.max.requests", Int, "500", NO_EFFECT).at_least(1)),
    dynamic(Key::optional("replica.alter.log.dirs.io.max.bytes.per.second", Long,
        "The bytes a second that this broker copies between its data directories.").at_least(1)),
    fixed(Key::new("replica.fetch.max.bytes", Int, "1048576",
        "The most that a follower fetches of one partition at once, unless a batch is larger.").at_least(0)),
    fixed(Key::new("replica.fetch.response.max.bytes", Int, "10485760",
        "The most that a follower fetches at once, unless a batch is larger.").at_least(0)),
    fixed(Key::new("replica.fetch.wait.max.ms", Int, "500",
        "How long a follower's fetch waits for records.").at_least(1)),
    fixed(Key::new("replica.lag.time.max.ms", Long, "30000",
        "A follower that has not caught up for this long leaves the ISR.").at_least(2)),
    fixed(Key::optional("replica.selector.class", String,
        "Kafka's RackAwareReplicaSelector, to have consumers read from a replica in their own rack.")),
    fixed(Key::new("replica.socket.timeout.ms", Int, "30000",
        "How long a follower waits for a silent leader before it connects again.").at_least(1)),
    fixed(Key::new("request.timeout.ms", Int, "30000", NO_EFFECT)),
    fixed(Key::new("socket.listen.backlog.size", Int, "4096",
        "The connections that may wait to be accepted.").at_least(1)),
    fixed(Key::new("socket.receive.buffer.bytes", Int, "-1",
        "SO_RCVBUF of client sockets; -1 leaves it to the kernel.").at_least(-1)),
    fixed(Key::new("socket.request.max.bytes", Int, "104857600",
        "The largest request.").at_least(1)),
    fixed(Key::new("socket.send.buffer.bytes", Int, "-1",
        "SO_SNDBUF of client sockets; -1 leaves it to the kernel.").at_least(-1)),
    fixed(Key::new("transaction.max.timeout.ms", Int, "900000",
        "The longest timeout that a transaction may have.").at_least(1)),
    fixed(Key::new("transaction.state.log.min.isr", Int, "2",
        "The min.insync.replicas with which __transaction_state is created.").at_least(1)),
    fixed(Key::new("transaction.state.log.num.partitions", Int, "50",
        "The partitions with which __transaction_state is created.").rule(PARTITIONS)),
    fixed(Key::new("transaction.state.log.replication.factor", Short, "3",
        "The replicas of __transaction_state, if there are that many brokers.").at_least(1)),
    fixed(Key::new("transaction.state.log.segment.bytes", Int, "104857600",
        "The segment.bytes with which __transaction_state is created.").at_least(1 << 20)),
    fixed(Key::new("transactional.id.expiration.ms", Int, "604800000",
        "How long a transactional id is kept without being used.").at_least(1)),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_obeys_its_rule() {
        for BrokerKey { key, .. } in broker_keys() {
            if let Some(default) = key.default {
                assert_eq!(key.parse(default).unwrap().to_string(), default);
            }
        }
    }

    #[test]
    fn only_dynamic_keys_with_valid_values_may_change_at_run_time() {
        let check = |key: &str, value: &str| {
            check_dynamic_broker_settings(&Settings::from([(key.into(), value.into())]), &[]).map_err(|e| e.0)
        };
        assert_eq!(check("log.retention.ms", "5"), Ok(()));
        assert_eq!(check("some.plugin.key", "5"), Ok(()));
        for key in ["log.retention.hours", "shard.count", "ssl.client.auth"] {
            assert_eq!(check(key, "1"), Err(format!("Cannot update these configs dynamically: [{key}]")));
        }
        assert_eq!(check("log.retention.ms", &format!("{:0256}", 5)), Ok(()));
        assert_eq!(
            check("log.retention.ms", &format!("{:0257}", 5)).unwrap_err(),
            "The config log.retention.ms exceeds the maximum size of 256 bytes."
        );
        assert!(check("message.max.bytes", "-1").unwrap_err().contains("message.max.bytes: Value must be"));
    }
}
