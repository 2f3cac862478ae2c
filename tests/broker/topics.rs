//! CreateTopics, CreatePartitions and DeleteTopics.

use std::fs;

use shardlog_harness::ResponseError::{
    self, InvalidPartitions, InvalidRequest, InvalidTopicException, TopicAlreadyExists,
    TopicDeletionDisabled, UnknownTopicId, UnknownTopicOrPartition,
};
use shardlog_harness::messages::create_partitions_request::CreatePartitionsTopic;
use shardlog_harness::messages::delete_topics_request::DeleteTopicState;
use shardlog_harness::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use shardlog_harness::request::{creatable_topic, create_topics};
use shardlog_harness::{Batch, Broker, Connection, error, text, wait_until};
use uuid::Uuid;

fn delete(connection: &mut Connection, version: i16, name: &str) -> Option<ResponseError> {
    let request = match version {
        ..6 => DeleteTopicsRequest::default().with_topic_names(vec![text(name)]),
        _ => DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_name(Some(text(name)))]),
    };
    error(connection.call_at(version, &request).responses[0].error_code)
}

fn entries(broker: &Broker, prefix: &str) -> usize {
    let names = fs::read_dir(broker.data_dir()).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with(prefix)).count()
}

#[test]
fn in_every_version_a_created_topic_is_usable_at_once_and_a_deleted_one_is_gone() {
    let broker = Broker::start_with(&[("log.segment.delete.delay.ms", "0")]);
    let mut connection = broker.connect();
    let deletions = connection.versions::<DeleteTopicsRequest>().cycle();
    for (version, delete_version) in connection.versions::<CreateTopicsRequest>().zip(deletions) {
        let request = create_topics(vec![creatable_topic("t", 4, &[("retention.ms", "-1")])]);
        let outcomes = [(); 2].map(|()| error(connection.call_at(version, &request).topics[0].error_code));
        assert_eq!(outcomes, [None, Some(TopicAlreadyExists)]);
        let topic = connection.topic("t");
        for partition in 0..4 {
            assert_eq!(broker.connect().append(&topic, partition, &Batch::of(["a"])), 0);
        }
        let outcomes = [(); 2].map(|()| delete(&mut connection, delete_version, "t"));
        assert_eq!(outcomes, [None, Some(UnknownTopicOrPartition)]);
    }
    wait_until("the directories to go", || entries(&broker, "t-") == 0);
}

#[test]
fn a_bad_topic_fails_alone_and_no_name_leaves_the_data_directory() {
    let broker = Broker::start_with(&[("log.segment.delete.delay.ms", "0")]);
    let mut connection = broker.connect();
    let (longest, huge) = ("x".repeat(249), "x".repeat(32_000));
    let bad = ["../x", "..", ".", "", "a/b", "/tmp", "a\0b", "a\nb", "é", &huge];
    let names = bad.iter().copied().chain(["twice", "twice", &longest]);
    let reply =
        connection.call_at(2, &create_topics(names.map(|name| creatable_topic(name, 1, &[])).collect()));
    let outcomes: Vec<_> = reply.topics.iter().map(|topic| error(topic.error_code)).collect();
    assert_eq!(
        outcomes,
        [vec![Some(InvalidTopicException); bad.len()], vec![Some(InvalidRequest), None]].concat()
    );
    assert_eq!(fs::read_dir(broker.dir()).unwrap().count(), 1);

    let topic = connection.topic(&longest);
    connection.append(&topic, 0, &Batch::of(["a"]));
    connection.delete_topic(&longest);
    wait_until("the directory to go", || entries(&broker, "x") == 0);
}

#[test]
fn a_dry_run_tells_what_would_be_created_and_creates_nothing() {
    let broker = Broker::start_with(&[("num.partitions", "5"), ("log.retention.hours", "1")]);
    let mut connection = broker.connect();
    let topic = creatable_topic("t", -1, &[("cleanup.policy", "compact")]).with_replication_factor(-1);
    let told = connection.call(&create_topics(vec![topic]).with_validate_only(true)).topics.remove(0);
    assert_eq!((error(told.error_code), told.num_partitions, told.replication_factor), (None, 5, 1));
    let set = told.configs.iter().flatten().filter(|config| config.config_source != 5);
    let set: Vec<_> =
        set.map(|it| (it.name.as_str(), it.value.as_deref().unwrap(), it.config_source)).collect();
    assert_eq!(set, [("cleanup.policy", "compact", 1), ("retention.ms", "3600000", 4)]);
    assert_eq!(error(connection.metadata("t").error_code), Some(UnknownTopicOrPartition));
}

#[test]
fn partitions_are_added_and_never_removed() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 1, &[]);
    connection.append(&topic, 0, &Batch::of(["old"]));
    let grow = |count| {
        let topic =
            CreatePartitionsTopic::default().with_name(text("t")).with_count(count).with_assignments(None);
        CreatePartitionsRequest::default().with_topics(vec![topic])
    };
    for (version, count) in connection.versions::<CreatePartitionsRequest>().zip(2..) {
        let requests = [grow(50).with_validate_only(true), grow(count), grow(count), grow(1)];
        let outcomes =
            requests.map(|request| error(connection.call_at(version, &request).results[0].error_code));
        assert_eq!(outcomes, [None, None, Some(InvalidPartitions), Some(InvalidPartitions)]);
        connection.append(&topic, count - 1, &Batch::of(["new"]));
    }
    broker.kill_and_restart();
    let mut connection = broker.connect();
    let partitions = connection.metadata("t").partitions;
    let values: Vec<_> =
        partitions.iter().flat_map(|it| connection.read_values(&topic, it.partition_index)).collect();
    assert_eq!(values, ["old", "new", "new", "new", "new"]);
}

#[test]
fn a_topic_deleted_by_id_stays_deleted_after_a_crash() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 8, &[]);
    connection.append(&topic, 0, &Batch::of(["old"]));
    let by_id = |id| DeleteTopicState::default().with_topic_id(id);
    let reply = connection
        .call(&DeleteTopicsRequest::default().with_topics(vec![by_id(Uuid::max()), by_id(topic.id)]));
    broker.kill_and_restart();

    let outcomes: Vec<_> = reply.responses.into_iter().map(|it| (it.name, error(it.error_code))).collect();
    assert_eq!(outcomes, [(None, Some(UnknownTopicId)), (Some(text("t")), None)]);
    wait_until("the directories to go", || entries(&broker, "t-") == 0);
    let again = broker.connect().create_topic("t", 1, &[]);
    assert_eq!(broker.connect().end_offset(&again, 0), 0);
}

#[test]
fn deletion_can_be_turned_off() {
    let broker = Broker::start_with(&[("delete.topic.enable", "false")]);
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[]);
    let outcomes = [2, 6].map(|version| delete(&mut connection, version, "t"));
    assert_eq!(outcomes, [Some(InvalidRequest), Some(TopicDeletionDisabled)]);
    assert_eq!(error(connection.metadata("t").error_code), None);
}

#[test]
fn of_many_clients_that_create_one_topic_exactly_one_succeeds() {
    let broker = Broker::start();
    let request = create_topics(vec![creatable_topic("t", 2, &[])]);
    // More than the controller's queue holds.
    let mut connections: Vec<_> = (0..150).map(|_| broker.connect()).collect();
    let pending: Vec<_> = connections.iter_mut().map(|connection| connection.send(&request)).collect();
    let replies =
        connections.iter_mut().zip(pending).map(|(connection, pending)| connection.receive(pending));
    let refusals: Vec<_> = replies.filter_map(|reply| error(reply.topics[0].error_code)).collect();
    assert_eq!(refusals, [TopicAlreadyExists; 149]);
}
