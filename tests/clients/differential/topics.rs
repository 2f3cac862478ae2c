//! Steps that describe the cluster, and create, grow and delete topics.

use shardlog_harness::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use shardlog_harness::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopicConfig};
use shardlog_harness::messages::delete_topics_request::DeleteTopicState;
use shardlog_harness::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use shardlog_harness::messages::metadata_request::MetadataRequestTopic;
use shardlog_harness::messages::*;
use shardlog_harness::request::{self, TIMEOUT_MS};
use shardlog_harness::{ResponseError, error, text};

use super::configs;
use super::side::{OFFSETS_TOPIC, Side};

pub fn api_versions(side: &mut Side) {
    let version = side.version::<ApiVersionsRequest>();
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text(side.pick(&["client", "my-client.2", "", "with space", "-dash"])))
        .with_client_software_version(text(side.usually("1.0", &["", "1.0+x"])));
    // Kafka has more APIs and features.
    side.compare_as(version, &request, |_, reply| reply.error_code);
}

pub fn describe_cluster(side: &mut Side) {
    let version = side.version::<DescribeClusterRequest>();
    let request = DescribeClusterRequest::default()
        .with_include_cluster_authorized_operations(side.rng.bool())
        .with_endpoint_type(if version >= 1 { side.pick(&[1, 1, 1, 0, 2, 3]) } else { 1 })
        .with_include_fenced_brokers(version >= 2 && side.rng.bool());
    side.compare(version, &request);
}

pub fn metadata(side: &mut Side) {
    let version = side.version::<MetadataRequest>();
    let mut topics = side.some(Side::topic);
    // Below version 4, asking creates the topic: see `auto_create`.
    topics.retain(|topic| version >= 4 || side.topics.contains_key(&topic.name));
    let by_id = version >= 12 && side.one_in(3);
    let topics = topics.iter().map(|topic| match by_id {
        true => MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id),
        false => MetadataRequestTopic::default().with_name(Some(text(&topic.name))),
    });
    let request = MetadataRequest::default()
        .with_topics((version == 0 || !side.one_in(4)).then(|| topics.collect()))
        .with_allow_auto_topic_creation(version < 4)
        .with_include_cluster_authorized_operations((8..=10).contains(&version) && side.rng.bool())
        .with_include_topic_authorized_operations(version >= 8 && side.rng.bool());
    side.compare(version, &request);
}

pub fn auto_create(side: &mut Side) {
    let version = side.version::<MetadataRequest>();
    let name = side.pick(&["alpha", "beta", "gamma", "", "..", "a/b"]);
    let request = request::metadata(&[name]);
    // Whether the topic is there by the time of the first reply is a race.
    let first = side.connection.call_at(version, &request);
    if error(first.topics[0].error_code) != Some(ResponseError::InvalidTopicException) {
        side.connection.topic(name);
        side.settle();
    }
    side.compare(version, &request);
}

fn replicas(side: &mut Side) -> Vec<BrokerId> {
    side.usually(&[1][..], &[&[], &[2], &[1, 1], &[-1]]).iter().copied().map(BrokerId).collect()
}

pub fn create_topics(side: &mut Side) {
    let version = side.version::<CreateTopicsRequest>();
    let mut topics = side.some(|side| {
        let partitions = side.pick(&[1, 2, 3, -1]);
        let mut topic = request::creatable_topic(&side.topic_name(), side.usually(partitions, &[0, -2]), &[])
            .with_replication_factor(side.usually(1, &[-1, -1, 0, 2, -2]));
        if side.one_in(5) {
            let assignment = |index| {
                let assignment = CreatableReplicaAssignment::default().with_broker_ids(replicas(side));
                assignment.with_partition_index(side.usually(index, &[0, 5, -1]))
            };
            topic.assignments = (0..2).map(assignment).collect();
            (topic.num_partitions, topic.replication_factor) = side.usually((-1, -1), &[(2, -1), (-1, 1)]);
        }
        let config = |(key, value): configs::Entry| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(value.map(text))
        };
        topic.with_configs(side.distinct(configs::topic_entry).into_iter().map(config).collect())
    });
    // Kafka checks a name against the topics that existed before the request only.
    if topics.iter().any(|topic| topic.name.as_str() == "a.b") {
        topics.retain(|topic| topic.name.as_str() != "a_b");
    }
    let request = request::create_topics(topics).with_validate_only(side.one_in(5));
    side.compare_as(version, &request, |side, mut reply| {
        side.settle();
        reply.topics.sort_by(|a, b| a.name.cmp(&b.name));
        for topic in reply.topics.iter().filter(|topic| !topic.topic_id.is_nil()) {
            side.alias(topic.topic_id);
        }
        reply
    });
}

pub fn delete_topics(side: &mut Side) {
    let version = side.version::<DeleteTopicsRequest>();
    let mut request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    for topic in side.some(Side::topic) {
        if version >= 6 {
            let (by_name, by_id) =
                side.pick(&[(true, false), (true, false), (false, true), (true, true), (false, false)]);
            let state = DeleteTopicState::default().with_name(by_name.then(|| text(&topic.name)));
            request.topics.push(if by_id { state.with_topic_id(topic.id) } else { state });
        } else {
            request.topic_names.push(text(&topic.name));
        }
    }
    // In a session Kafka remembers a deleted topic's name, and so calls it unknown by name rather than by id.
    side.records.session = None;
    side.compare(version, &request);
    side.settle();
}

pub fn create_partitions(side: &mut Side) {
    let version = side.version::<CreatePartitionsRequest>();
    let topics = side.some(|side| {
        let assignment =
            |side: &mut Side| CreatePartitionsAssignment::default().with_broker_ids(replicas(side));
        CreatePartitionsTopic::default()
            .with_name(text(&side.topic().name))
            .with_count(side.rng.i32(-1..6))
            .with_assignments(side.one_in(3).then(|| side.some(assignment)))
    });
    let request = CreatePartitionsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS);
    let request = request.with_validate_only(side.one_in(5));
    side.compare(version, &request);
    side.settle();
}

pub fn describe_topic_partitions(side: &mut Side) {
    let version = side.version::<DescribeTopicPartitionsRequest>();
    let names = side.some(|side| {
        let name = side.topic().name;
        side.usually(name, &[OFFSETS_TOPIC.into()])
    });
    let cursor = side.one_in(3).then(|| {
        let start = names.first().map_or("beta", String::as_str);
        Cursor::default()
            .with_topic_name(text(side.usually(start, &["c"])))
            .with_partition_index(side.rng.i32(-1..3))
    });
    let request = DescribeTopicPartitionsRequest::default()
        .with_topics(names.iter().map(|name| TopicRequest::default().with_name(text(name))).collect())
        .with_response_partition_limit(side.pick(&[2_000, 2_000, 3, 2, 1, 0]))
        .with_cursor(cursor);
    side.compare(version, &request);
}
