//! Steps that read and change the configs of topics, brokers and groups.

use shardlog_harness::messages::describe_configs_request::DescribeConfigsResource;
use shardlog_harness::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, ListConfigResourcesRequest,
    alter_configs_request as replace, incremental_alter_configs_request as incremental,
};
use shardlog_harness::{Connection, text, wait_until};

use super::groups::{GROUPS, group_id};
use super::side::{MARKER_TOPIC, Side};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const GROUP: i8 = 32;
const SET: i8 = 0;
const DELETE: i8 = 1;

/// A key and its value.
pub type Entry = (&'static str, Option<&'static str>);
/// Keys, each with a good value and then others.
type Choices = &'static [(&'static str, &'static [&'static str])];
/// A resource's type, its name, and the keys that suit it.
type Resource = (i8, String, Choices);

const TOPIC_KEYS: Choices = &[
    (
        "cleanup.policy",
        &["compact", "delete", "compact,delete", " delete , compact", "shred", "delete,delete", ""],
    ),
    ("compression.type", &["gzip", "zstd", "lz4", "snappy", "uncompressed", "producer", "none", "GZIP"]),
    ("max.message.bytes", &["200", "0", "-1", "2147483648"]),
    ("message.timestamp.type", &["LogAppendTime", "CreateTime", "createtime"]),
    ("message.timestamp.before.max.ms", &["86400000", "-1"]),
    ("min.insync.replicas", &["1", "2", "0"]),
    ("retention.ms", &["86400000", "-1", "-2", " 5000 ", "+7", "1e3", "soon", ""]),
    ("retention.bytes", &["1000000", "-5"]),
    ("segment.bytes", &["1048576", "1048575"]),
    ("segment.ms", &["86400000", "0"]),
    ("flush.messages", &["1", "0"]),
    ("min.cleanable.dirty.ratio", &["0.25", "1", ".5", "1.5", "half"]),
    ("min.compaction.lag.ms", &["5000", "-1"]),
    ("max.compaction.lag.ms", &["10000", "1000", "0"]),
    ("unclean.leader.election.enable", &["true", "FALSE", "yes"]),
    ("no.such.key", &["1"]),
];

const BROKER_KEYS: Choices = &[
    ("message.max.bytes", &["500000", "-1", "large"]),
    ("compression.type", &["gzip", "producer", "zip"]),
    ("log.retention.ms", &["86400000", "never"]),
    ("log.cleanup.policy", &["compact", "delete", "shred"]),
    ("log.segment.bytes", &["2000000", "5"]),
    ("auto.create.topics.enable", &["false"]),
];

const GROUP_KEYS: Choices = &[
    ("consumer.session.timeout.ms", &["50000", "45000", "60000", "44999", "60001", "0", "long"]),
    ("consumer.heartbeat.interval.ms", &["6000", "5000", "15000", "4999", "15001", "-1", ""]),
    ("no.such.key", &["1"]),
];

fn entry(side: &mut Side, choices: Choices) -> Entry {
    let (key, values) = side.pick(choices);
    let value = if side.rng.bool() { values[0] } else { side.pick(values) };
    (key, (!side.one_in(30)).then_some(value))
}

pub fn topic_entry(side: &mut Side) -> Entry {
    entry(side, TOPIC_KEYS)
}

fn group(side: &mut Side) -> Resource {
    (GROUP, group_id(side).to_string(), GROUP_KEYS)
}

fn resource(side: &mut Side) -> Resource {
    match side.rng.u8(..20) {
        0 => (side.pick(&[0, 3, 99]), "alpha".into(), TOPIC_KEYS),
        1..6 => (BROKER, side.pick(&["", "", "1", "1", "1", "2", "one"]).into(), BROKER_KEYS),
        _ => (TOPIC, side.topic().name, TOPIC_KEYS),
    }
}

/// Kafka may never answer a request that names a resource twice.
fn resources_to_alter(side: &mut Side, resource: fn(&mut Side) -> Resource) -> Vec<Resource> {
    side.distinct(resource)
}

pub fn group_configs(side: &mut Side) {
    side.pick(&[describe, describe, alter, alter_incrementally, alter_incrementally])(side, group);
    if side.one_in(3) {
        side.compare(1, &ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]));
    }
}

pub fn describe_configs(side: &mut Side) {
    describe(side, resource);
}

fn describe(side: &mut Side, resource: fn(&mut Side) -> Resource) {
    let version = side.version::<DescribeConfigsRequest>();
    let mut resources = side.some(|side| {
        let (kind, name, choices) = resource(side);
        // A broker and a group have other keys in Kafka, so only a topic is asked for all.
        let keys = ([BROKER, GROUP].contains(&kind) || side.one_in(3))
            .then(|| (0..3).map(|_| text(side.pick(choices).0)).collect());
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(&name))
            .with_configuration_keys(keys)
    });
    if resources.len() > 1 {
        // For an unknown type, Kafka fails the whole request.
        resources.retain(|resource| [TOPIC, BROKER, GROUP].contains(&resource.resource_type));
    }
    let request = DescribeConfigsRequest::default()
        .with_resources(resources)
        .with_include_synonyms(side.rng.bool())
        .with_include_documentation(version >= 3 && side.one_in(4));
    side.compare(version, &request);
}

pub fn alter_configs(side: &mut Side) {
    alter(side, resource);
}

fn alter(side: &mut Side, resource: fn(&mut Side) -> Resource) {
    let version = side.version::<AlterConfigsRequest>();
    let config = |key, value: Option<&str>| {
        replace::AlterableConfig::default().with_name(text(key)).with_value(value.map(text))
    };
    let resources = resources_to_alter(side, resource).into_iter().map(|(kind, name, choices)| {
        let configs = side.some(|side| {
            let (key, value) = entry(side, choices);
            config(key, value)
        });
        replace::AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(&name))
            .with_configs(configs)
    });
    let request =
        AlterConfigsRequest::default().with_resources(resources.collect()).with_validate_only(side.one_in(5));
    side.compare(version, &request);
    side.settle();
}

fn change(kind: i8, name: &str, operations: Vec<(i8, Entry)>) -> incremental::AlterConfigsResource {
    let configs = operations.into_iter().map(|(operation, (key, value))| {
        let config = incremental::AlterableConfig::default().with_config_operation(operation);
        config.with_name(text(key)).with_value(value.map(text))
    });
    incremental::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect())
}

pub fn incremental_alter_configs(side: &mut Side) {
    alter_incrementally(side, resource);
}

fn alter_incrementally(side: &mut Side, resource: fn(&mut Side) -> Resource) {
    let version = side.version::<IncrementalAlterConfigsRequest>();
    let resources = resources_to_alter(side, resource).into_iter().map(|(kind, name, choices)| {
        let operations = side.some(|side| match side.rng.u8(..10) {
            // On a nameless group these would be a second fault, and the brokers name different ones.
            0 | 1 if kind == GROUP && name.is_empty() => (SET, entry(side, choices)),
            // Append or subtract, mostly on the key that is a list.
            0 => (side.rng.i8(2..4), entry(side, choices)),
            1 => (side.rng.i8(2..4), entry(side, &TOPIC_KEYS[..1])),
            2 | 3 => (DELETE, entry(side, choices)),
            _ => (SET, entry(side, choices)),
        });
        change(kind, &name, operations)
    });
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
    let request = request.with_validate_only(side.one_in(5));
    side.compare(version, &request);
    side.settle();
}

pub fn list_config_resources(side: &mut Side) {
    let version = side.version::<ListConfigResourcesRequest>();
    let kinds = if version >= 1 {
        side.distinct(|side| side.pick(&[TOPIC, BROKER_LOGGER, BROKER, 16, 99]))
    } else {
        vec![]
    };
    side.compare(version, &ListConfigResourcesRequest::default().with_resource_types(kinds));
}

/// Removes what the steps may have set on the broker.
pub fn reset_broker(side: &mut Side) {
    let keys = BROKER_KEYS.iter().map(|(key, _)| *key).chain(["cleanup.policy", "min.insync.replicas"]);
    let resources = |key| ["", "1"].map(|name| change(BROKER, name, vec![(DELETE, (key, None))])).to_vec();
    for key in keys {
        side.connection.call(&IncrementalAlterConfigsRequest::default().with_resources(resources(key)));
    }
}

/// Removes what the steps may have set on groups.
pub fn reset_groups(side: &mut Side) {
    let deletions = || GROUP_KEYS[..2].iter().map(|(key, _)| (DELETE, (*key, None))).collect();
    let resources = GROUPS.map(|group| change(GROUP, group, deletions()));
    side.connection.call(&IncrementalAlterConfigsRequest::default().with_resources(resources.into()));
}

/// Waits until Kafka's broker has applied all that its controller has acknowledged.
///
/// It applies changes in order, and shows a batch of them before it acts on it. So once a second marker
/// shows, the batch with the first is in force.
pub fn wait_for_metadata(connection: &mut Connection) {
    const KEY: &str = "retention.ms";
    let marker = DescribeConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(MARKER_TOPIC))
        .with_configuration_keys(Some(vec![text(KEY)]));
    let describe = DescribeConfigsRequest::default().with_resources(vec![marker]);
    for value in ["1000", "2000"] {
        let set = change(TOPIC, MARKER_TOPIC, vec![(SET, (KEY, Some(value)))]);
        connection.call(&IncrementalAlterConfigsRequest::default().with_resources(vec![set]));
        wait_until("Kafka to apply its metadata", || {
            connection.call(&describe).results[0]
                .configs
                .iter()
                .any(|config| config.value == Some(text(value)))
        });
    }
}
