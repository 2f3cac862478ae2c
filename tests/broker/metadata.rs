//! Metadata, DescribeCluster, DescribeTopicPartitions and InitProducerId.

use shardlog_harness::ResponseError::{
    InvalidRequest, InvalidTopicException, UnknownTopicId, UnknownTopicOrPartition,
};
use shardlog_harness::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use shardlog_harness::messages::metadata_request::MetadataRequestTopic;
use shardlog_harness::messages::{
    DescribeClusterRequest, DescribeTopicPartitionsRequest, MetadataRequest, MetadataResponse,
};
use shardlog_harness::{Batch, Broker, Connection, error, request, text};
use shardlog_kafka::Port;
use uuid::Uuid;

fn names(reply: &MetadataResponse) -> Vec<&str> {
    reply.topics.iter().map(|topic| topic.name.as_ref().unwrap().as_str()).collect()
}

#[test]
fn an_empty_list_means_no_topics_except_in_version_0() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[]);
    let all = MetadataRequest::default().with_topics(None);
    assert_eq!(names(&connection.call_at(0, &request::metadata(&[]))), ["t"]);
    for version in 1..=connection.newest::<MetadataRequest>() {
        assert_eq!(names(&connection.call_at(version, &all)), ["t"]);
        let none = connection.call_at(version, &request::metadata(&[]));
        assert_eq!((none.topics.len(), none.brokers.len(), none.controller_id.0), (0, 1, 1));
    }
}

#[test]
fn a_topic_is_described_once_however_often_it_is_named() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 2, &[]);
    assert_eq!(names(&connection.call(&request::metadata(&["t"; 1000]))), ["t"]);

    let by_id = |id| MetadataRequestTopic::default().with_name(None).with_topic_id(id);
    let request =
        MetadataRequest::default().with_topics(Some([topic.id, Uuid::max(), topic.id].map(by_id).into()));
    let found = connection.call(&request).topics;
    let found: Vec<_> =
        found.iter().map(|it| (it.topic_id, error(it.error_code), it.partitions.len())).collect();
    assert_eq!(found, [(topic.id, None, 2), (Uuid::max(), Some(UnknownTopicId), 0)]);
}

#[test]
fn a_topic_is_auto_created_only_if_client_and_broker_both_allow_it() {
    let mut broker = Broker::start_with(&[("num.partitions", "3"), ("offsets.topic.num.partitions", "2")]);
    let mut connection = broker.connect();
    assert_eq!(error(connection.metadata("new").error_code), Some(UnknownTopicOrPartition));

    let found = connection.call(&request::metadata(&["new", "../x", "__consumer_offsets"])).topics;
    let found: Vec<_> =
        found.iter().map(|it| (error(it.error_code), it.is_internal, it.partitions.len())).collect();
    assert_eq!(found, [(None, false, 3), (Some(InvalidTopicException), false, 0), (None, true, 2)]);
    let topic = connection.topic("new");
    assert_eq!(connection.append(&topic, 2, &Batch::of(["a"])), 0);

    broker.set("auto.create.topics.enable", false).restart();
    let reply = broker.connect().call(&request::metadata(&["other"]));
    assert_eq!(error(reply.topics[0].error_code), Some(UnknownTopicOrPartition));
}

#[test]
fn each_listener_gives_its_own_advertised_address() {
    let (mut broker, second) = (Broker::stopped(), Port::reserve().unwrap());
    broker.set("listeners", format!("IN://{},OUT://{second}", broker.address()));
    broker.set("listener.security.protocol.map", "IN:PLAINTEXT,OUT:PLAINTEXT");
    broker.set("advertised.listeners", "OUT://outside.example:19092").launch();

    for (address, advertised) in
        [(broker.address(), broker.address()), (second.to_string(), "outside.example:19092".into())]
    {
        let mut connection = Connection::open(&address);
        let me = connection.call(&request::metadata(&[])).brokers.remove(0);
        assert_eq!(format!("{}:{}", me.host, me.port), advertised);
        for version in connection.versions::<DescribeClusterRequest>() {
            let me = connection.call_at(version, &DescribeClusterRequest::default()).brokers.remove(0);
            assert_eq!(format!("{}:{}", me.host, me.port), advertised);
        }
    }
}

#[test]
fn only_the_inter_broker_listener_takes_a_followers_fetch() {
    let (mut broker, second) = (Broker::stopped(), Port::reserve().unwrap());
    broker.set("listeners", format!("IN://{},OUT://{second}", broker.address()));
    broker.set("listener.security.protocol.map", "IN:PLAINTEXT,OUT:PLAINTEXT").launch();
    let topic = broker.connect().create_topic("t", 1, &[]);
    let fetch = request::fetch(&topic, [(0, 0)]).with_replica_id(2.into());
    for (address, is_answered) in [(broker.address(), true), (second.to_string(), false)] {
        let mut connection = Connection::open(&address);
        let pending = connection.send_at(12, &fetch);
        assert_eq!(connection.try_receive(pending).is_some(), is_answered);
    }
}

#[test]
fn across_restarts_ids_stay_epochs_rise_and_producer_ids_are_new() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic("t", 1, &[]);
    let cluster_id = broker.connect().call(&request::metadata(&[])).cluster_id.unwrap();
    let mut last_producer = broker.connect().producer_id();
    for (epoch, restart) in [(1, Broker::kill_and_restart as fn(&mut Broker)), (2, Broker::restart)] {
        restart(&mut broker);
        let reply = broker.connect().call(&request::metadata(&["t"]));
        assert_eq!(reply.cluster_id.as_ref(), Some(&cluster_id));
        assert_eq!((reply.topics[0].topic_id, reply.topics[0].partitions[0].leader_epoch), (topic.id, epoch));
        let producer = broker.connect().producer_id();
        assert!(producer > std::mem::replace(&mut last_producer, producer));
    }
}

#[test]
fn paging_visits_every_partition_once_in_order() {
    let broker = Broker::start_with(&[("max.request.partition.size.limit", "2")]);
    let mut connection = broker.connect();
    for (name, partitions) in [("c", 1), ("a", 3), ("b", 1)] {
        connection.create_topic(name, partitions, &[]);
    }
    let cursor = |name, index| Cursor::default().with_topic_name(name).with_partition_index(index);
    let (mut request, mut pages) = (DescribeTopicPartitionsRequest::default(), Vec::new());
    while pages.is_empty() || request.cursor.is_some() {
        let reply = connection.call(&request);
        let page = reply.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|it| format!("{}{}", topic.name.as_ref().unwrap().0, it.partition_index))
        });
        pages.push(page.collect::<Vec<_>>().join(" "));
        request.cursor = reply.next_cursor.map(|next| cursor(next.topic_name, next.partition_index));
    }
    assert_eq!(pages, ["a0 a1", "a2 b0", "c0"]);

    request.topics = vec![TopicRequest::default().with_name(text("none"))];
    assert_eq!(error(connection.call(&request).topics[0].error_code), Some(UnknownTopicOrPartition));
    request.cursor = Some(cursor(text("a"), 0));
    assert_eq!(error(connection.call(&request).topics[0].error_code), Some(InvalidRequest));
}
