//! What the manual says of keys beyond their definitions.

/// The headings of the broker's tables, each with the prefixes of its keys in order.
#[rustfmt::skip]
pub const SECTIONS: &[(&str, &[&str])] = &[
    ("Node", &["node.id", "broker.id", "broker.rack", "log.dirs", "log.dir", "shard.", "log.io."]),
    ("Network", &[
        "listeners", "advertised.", "listener.", "inter.broker.", "controller.", "socket.", "queued.", "connections.",
        "fetch.", "max.",
    ]),
    ("Security", &[
        "security.", "ssl.", "sasl.", "connection.failed.", "connections.max.reauth.", "authorizer.", "super.",
        "principal.", "allow.", "quota.",
    ]),
    ("Monitoring", &["http.", "metrics.", "request."]),
    ("Cluster", &[
        "etcd.endpoints", "etcd.prefix", "etcd.", "broker.session.", "controlled.", "maintenance.", "auto.leader.",
        "leader.imbalance.",
    ]),
    ("Topics and logs", &["auto.create.", "delete.", "num.", "default.", "log.", "producer."]),
    ("Replication", &["replica.", "leader.", "follower."]),
    ("Groups", &["group.", "group.consumer.", "offset"]),
    ("Transactions", &["transaction"]),
];

/// The prefixes of the keys that Kafka does not have.
#[rustfmt::skip]
pub const OWN_KEYS: &[&str] = &[
    "etcd.", "group.coordinator.max.bytes", "http.", "log.dir.min.", "log.io.", "log.scrub.", "maintenance.",
    "metrics.max.", "replica.lag.max.messages", "request.slow.", "sasl.scram.first.", "shard.", "socket.congestion.",
];

/// Kafka's keys that have another default here.
#[rustfmt::skip]
pub const UNLIKE_KAFKA: &[&str] = &[
    "broker.session.timeout.ms", "listeners", "log.dir", "node.id", "sasl.server.max.receive.size",
    "socket.listen.backlog.size", "socket.receive.buffer.bytes", "socket.send.buffer.bytes",
];

/// Markdown that follows a key's own description.
#[rustfmt::skip]
pub const NOTES: &[(&str, &str)] = &[
    ("advertised.listeners", "Unset: the listener's address, with the machine's name in place of a wildcard."),
    ("controlled.shutdown.enable", "It tries for 30 s, or 2 s if etcd is away."),
    ("etcd.endpoints", "It must be 3.4 or later."),
    ("etcd.prefix", "Clusters that share an etcd each need their own."),
    ("follower.replication.throttled.rate", "Those in the ISR are not held back."),
    ("follower.replication.throttled.replicas", "As `partition:broker,...`, or `*`."),
    ("group.consumer.max.size", "See [the consumer protocol](groups.md#the-consumer-protocol)."),
    ("group.max.size", "For classic groups."),
    ("http.listener", "See [Monitoring](monitoring.md)."),
    ("http.token", "It is never shown."),
    ("inter.broker.listener.name", "Without an authorizer, whoever can connect to it can pose as a follower."),
    ("leader.replication.throttled.rate", "Followers in the ISR are not held back."),
    ("leader.replication.throttled.replicas", "As `partition:broker,...`, or `*`."),
    ("listeners", "No host means every interface; port 0 means any free port."),
    ("log.dir.min.free.bytes", "See [a full disk](storage.md#a-full-disk)."),
    ("log.dirs", "See [below](#data-directories)."),
    ("log.flush.offset.checkpoint.interval.ms", "It bounds what is scanned after a crash."),
    ("log.io.cache.bytes", "The broker keeps as much again of cold reads."),
    ("log.io.mode", "It can change between runs; see [direct I/O](storage.md#direct-io)."),
    ("log.io.padding", "See [padding](storage.md#padding)."),
    ("log.scrub.interval.ms", "See [damage](storage.md#damage)."),
    ("maintenance.brokers", "It counts only as a dynamic default; see [maintenance](operations.md#maintenance)."),
    ("queued.max.request.bytes",
        "It is split evenly over the shards, and the choice is 64 MiB each. Requests over 2 MiB share a further \
         `socket.request.max.bytes`; large fetches and requests between brokers, 64 MiB."),
    ("replica.alter.log.dirs.io.max.bytes.per.second", "See [moving a log](storage.md#moving-a-log)."),
    ("replica.fetch.wait.max.ms", "At most half the lag time, and a quarter of the lease."),
    ("replica.lag.max.messages", "It is given a tenth of a second."),
    ("replica.selector.class",
        "Set it to `org.apache.kafka.common.replica.RackAwareReplicaSelector` on every broker, and give consumers a \
         `client.rack`."),
    ("shard.balance", "See [balancing](tuning.md#balancing)."),
    ("shard.count", "It may exceed them, and may change between runs."),
    ("shard.cpus", "That is bounded by its cgroup's quota; see [CPUs](tuning.md#cpus)."),
    ("shard.realtime", "See [real-time priority](tuning.md#real-time-priority)."),
    ("shard.reserved", "See [reserved shards](tuning.md#reserved-shards)."),
    ("shard.spin.us", "See [spinning](tuning.md#spinning)."),
    ("socket.congestion.control", "[BBR costs CPU](tuning.md#congestion-control)."),
    ("socket.request.max.bytes", "A larger one closes its connection."),
    ("transaction.state.log.min.isr", "Never more than there are replicas."),
];
