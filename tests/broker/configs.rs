//! Describing and changing the settings of topics and of the broker.

use shardlog_harness::ResponseError::{
    self, InvalidConfig, InvalidRequest, MessageTooLarge, UnknownTopicOrPartition,
};
use shardlog_harness::messages::describe_configs_request::DescribeConfigsResource;
use shardlog_harness::messages::describe_configs_response::DescribeConfigsResourceResult;
use shardlog_harness::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, ListConfigResourcesRequest,
    alter_configs_request, incremental_alter_configs_request,
};
use shardlog_harness::{Batch, Broker, Connection, error, text, wait_until};

type Resource = (i8, &'static str);
const TOPIC: Resource = (2, "t");
const BROKER: Resource = (4, "1");
const LOGGERS: Resource = (8, "1");
pub const ALL_BROKERS: Resource = (4, "");

/// Sets the keys that have a value, and deletes the others.
fn edits((kind, name): Resource, edits: &[(&str, Option<&str>)]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = edits.iter().map(|(key, value)| {
        let operation = i8::from(value.is_none());
        AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(operation)
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(configs.collect())])
}

pub fn alter(
    connection: &mut Connection,
    resource: Resource,
    changes: &[(&str, Option<&str>)],
) -> Option<ResponseError> {
    error(connection.call(&edits(resource, changes)).responses[0].error_code)
}

fn query((kind, name): Resource, keys: &[&str]) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(keys.iter().map(|key| text(key)).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true)
}

fn entry(connection: &mut Connection, resource: Resource, key: &str) -> DescribeConfigsResourceResult {
    connection.call(&query(resource, &[key])).results[0].configs.remove(0)
}

/// A key's value and the number of its source.
fn value(connection: &mut Connection, resource: Resource, key: &str) -> String {
    let entry = entry(connection, resource, key);
    format!("{} from {}", entry.value.unwrap(), entry.config_source)
}

#[test]
fn each_layer_beats_the_one_below_at_once_and_after_a_crash() {
    let mut broker = Broker::start_with(&[("message.max.bytes", "1000")]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 4, &[]);
    let assert_limit = |connection: &mut Connection, limit: usize, source: i8| {
        assert_eq!(value(connection, TOPIC, "max.message.bytes"), format!("{limit} from {source}"));
        for partition in 0..4 {
            let mut outcome =
                |bytes| error(connection.produce(&topic, partition, &Batch::of([vec![0; bytes]])).error_code);
            assert_eq!([outcome(limit - 100), outcome(limit)], [None, Some(MessageTooLarge)]);
        }
    };
    assert_limit(&mut connection, 1000, 4);
    let layers = [
        (ALL_BROKERS, "message.max.bytes", 2000, 3),
        (BROKER, "message.max.bytes", 3000, 2),
        (TOPIC, "max.message.bytes", 500, 1),
    ];
    for (resource, key, limit, source) in layers {
        assert_eq!(alter(&mut connection, resource, &[(key, Some(&limit.to_string()))]), None);
        assert_limit(&mut connection, limit, source);
    }

    broker.kill_and_restart();
    let mut connection = broker.connect();
    let synonyms = entry(&mut connection, TOPIC, "max.message.bytes").synonyms;
    let synonyms: Vec<_> = synonyms.iter().map(|it| (it.value.as_deref().unwrap(), it.source)).collect();
    assert_eq!(synonyms, [("500", 1), ("3000", 2), ("2000", 3), ("1000", 4), ("1048588", 5)]);
    for (resource, key, limit, source) in layers.into_iter().rev() {
        assert_limit(&mut connection, limit, source);
        assert_eq!(alter(&mut connection, resource, &[(key, None)]), None);
    }
    assert_limit(&mut connection, 1000, 4);
}

#[test]
fn a_refused_change_names_its_key_and_changes_nothing_nor_does_a_dry_run() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[]);
    let (good_for_topic, good_for_broker) = (("flush.ms", Some("1")), ("log.flush.interval.ms", Some("1")));
    for (resource, good, (key, bad), code) in [
        (TOPIC, good_for_topic, ("retention.ms", "soon"), InvalidConfig),
        (TOPIC, good_for_topic, ("no.such", "1"), InvalidConfig),
        (BROKER, good_for_broker, ("log.retention.ms", "soon"), InvalidRequest),
        (ALL_BROKERS, good_for_broker, ("num.partitions", "2"), InvalidRequest),
    ] {
        let reply = connection.call(&edits(resource, &[good, (key, Some(bad))])).responses.remove(0);
        assert_eq!(error(reply.error_code), Some(code));
        assert!(reply.error_message.unwrap().contains(key));
    }
    assert_eq!(alter(&mut connection, TOPIC, &[good_for_topic; 2]), Some(InvalidRequest));
    assert_eq!(alter(&mut connection, (2, "none"), &[good_for_topic]), Some(UnknownTopicOrPartition));
    assert_eq!(alter(&mut connection, (4, "2"), &[good_for_broker]), Some(InvalidRequest));
    for version in connection.versions::<IncrementalAlterConfigsRequest>() {
        let reply = connection.call_at(version, &edits(TOPIC, &[good_for_topic]).with_validate_only(true));
        assert_eq!(error(reply.responses[0].error_code), None);
    }
    assert_eq!(value(&mut connection, TOPIC, "flush.ms"), format!("{} from 5", i64::MAX));
}

#[test]
fn the_older_alter_configs_resets_what_it_does_not_name() {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[]);
    for version in connection.versions::<AlterConfigsRequest>() {
        alter(&mut connection, TOPIC, &[("segment.ms", Some("5"))]);
        let config = AlterableConfig::default()
            .with_name(text("flush.ms"))
            .with_value(Some(text(&version.to_string())));
        let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text("t"));
        connection.call_at(
            version,
            &AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]),
        );
        let values = ["segment.ms", "flush.ms"].map(|key| value(&mut connection, TOPIC, key));
        assert_eq!(values, ["604800000 from 5".to_owned(), format!("{version} from 1")]);
    }
}

#[test]
fn every_version_describes_all_keys_and_whatever_is_described_can_be_set() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[]);
    for version in connection.versions::<DescribeConfigsRequest>() {
        let request = query(TOPIC, &[]).with_include_documentation(version >= 3);
        let configs = connection.call_at(version, &request).results.remove(0).configs;
        assert_eq!(configs.len(), 37);
        assert!(version < 3 || configs.iter().all(|it| it.config_type != 0 && it.documentation.is_some()));
        let all: Vec<_> = configs.iter().map(|it| (it.name.as_str(), it.value.as_deref())).collect();
        assert_eq!(alter(&mut connection, TOPIC, &all), None);
    }
    assert_eq!(value(&mut connection, BROKER, "default.replication.factor"), "1 from 5");
    assert!(entry(&mut connection, BROKER, "log.dirs").read_only);
}

#[test]
fn version_0_of_describe_configs_says_whether_a_value_is_the_default() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[("flush.ms", "5")]);
    let request = b"\0\x20\0\0\0\0\0\x07\0\0\0\0\0\x01\x02\0\x01t\0\0\0\x02\0\x08flush.ms\0\x0bpreallocate";
    connection.send_bytes(&[&(request.len() as u32).to_be_bytes()[..], request].concat());
    let reply = [
        &b"\0\0\0\x07\0\0\0\0\0\0\0\x01\0\0\0\0\x02\0\x01t\0\0\0\x02"[..],
        b"\0\x08flush.ms\0\x015\0\0\0",
        b"\0\x0bpreallocate\0\x05false\0\x01\0",
    ];
    assert_eq!(connection.receive_frame().unwrap(), reply.concat());
}

#[test]
fn the_value_of_an_unknown_broker_key_is_never_shown() {
    let broker = Broker::start_with(&[("plugin.password", "hunter2")]);
    let mut connection = broker.connect();
    assert_eq!(alter(&mut connection, ALL_BROKERS, &[("plugin.token", Some("hunter2"))]), None);
    assert!(entry(&mut connection, BROKER, "plugin.password").is_sensitive);
    let shown = [BROKER, ALL_BROKERS].map(|resource| format!("{:?}", connection.call(&query(resource, &[]))));
    for text in shown.into_iter().chain([broker.output()]) {
        assert!(text.contains("plugin.token") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn repeating_a_resource_does_not_multiply_the_reply_without_limit() {
    let broker = Broker::start();
    let mut request = query(BROKER, &[]);
    request.resources = vec![request.resources.remove(0); 5000];
    let results = broker.connect().call(&request).results;
    assert_eq!((results.len(), results.iter().filter(|it| !it.configs.is_empty()).count()), (5000, 100));
}

#[test]
fn topics_and_the_broker_are_listed_as_having_configs() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[]);
    for (version, types, want) in
        [(0, vec![], &[][..]), (1, vec![], &[LOGGERS, BROKER, TOPIC]), (1, vec![2, 32], &[TOPIC])]
    {
        let reply =
            connection.call_at(version, &ListConfigResourcesRequest::default().with_resource_types(types));
        let listed: Vec<_> =
            reply.config_resources.iter().map(|it| (it.resource_type, &*it.resource_name)).collect();
        assert_eq!(listed, want);
    }
}

#[test]
fn loggers_and_the_threshold_of_slow_requests_change_at_once() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    assert_eq!(alter(&mut connection, LOGGERS, &[("root", Some("WARN")), ("storage", Some("DEBUG"))]), None);
    connection.call(&edits(LOGGERS, &[("storage", None)]).with_validate_only(true));
    for (resource, change, refusal) in [
        (LOGGERS, ("kafka.server", Some("INFO")), InvalidConfig),
        (LOGGERS, ("cluster", Some("LOUD")), InvalidConfig),
        (LOGGERS, ("root", None), ResponseError::InvalidRequest),
        ((8, ""), ("root", Some("INFO")), ResponseError::InvalidRequest),
    ] {
        assert_eq!(alter(&mut connection, resource, &[("storage", None), change]), Some(refusal));
    }
    let levels = ["storage", "requests"].map(|logger| value(&mut connection, LOGGERS, logger));
    assert_eq!(levels, ["DEBUG from 6", "WARN from 6"]);

    assert_eq!(alter(&mut connection, LOGGERS, &[("requests", Some("INFO"))]), None);
    assert_eq!(alter(&mut connection, BROKER, &[("request.slow.ms", Some("0"))]), None);
    connection.create_topic("t", 1, &[]);
    wait_until("the request in the log", || broker.output().contains("slow request api=CreateTopics"));
}

#[test]
fn a_topic_key_without_effect_is_named_in_the_log_once_it_is_stored() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[("preallocate", "true"), ("retention.ms", "5")]);
    let idle = ("local.retention.ms", Some("1"));
    connection.call(&edits(TOPIC, &[idle]).with_validate_only(true));
    assert_eq!(alter(&mut connection, TOPIC, &[idle, ("retention.ms", Some("soon"))]), Some(InvalidConfig));
    let changes = [("preallocate", None), ("compression.lz4.level", Some("1"))];
    assert_eq!(alter(&mut connection, TOPIC, &changes), None);

    wait_until("the last warning", || broker.output().contains("compression.lz4.level\n"));
    let output = broker.output();
    let warning = "these settings of topic t were stored, and have no effect: ";
    let named: Vec<_> = output.lines().filter_map(|line| Some(line.split_once(warning)?.1)).collect();
    assert_eq!(named, ["preallocate", "compression.lz4.level"]);
}
