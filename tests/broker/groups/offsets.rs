//! Committing, fetching and deleting offsets.

use ResponseError::*;
use bytes::Buf;
use shardlog_harness::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};

use super::*;

/// `(partition, offset, leader epoch, metadata)` of `orders`: for the partitions named, or for all that have one.
fn fetch_at(client: &mut Client, version: i16, partitions: Option<Vec<i32>>) -> Vec<(i32, i64, i32, String)> {
    // The versions have types of their own, with the same fields.
    macro_rules! rows {
        ($group:expr) => {{
            assert_eq!($group.error_code, 0);
            let partitions = $group.topics.iter().flat_map(|topic| &topic.partitions);
            let rows = partitions.inspect(|p| assert_eq!(p.error_code, 0)).map(|p| {
                (
                    p.partition_index,
                    p.committed_offset,
                    p.committed_leader_epoch,
                    p.metadata.as_ref().unwrap().to_string(),
                )
            });
            rows.collect()
        }};
    }
    if version < 8 {
        let mut request = client.fetch_request("orders", partitions.clone().unwrap_or_default());
        request.topics = request.topics.filter(|_| partitions.is_some());
        let reply = client.connection.call_at(version, &request);
        return rows!(reply);
    }
    let topics = partitions.map(|partitions| {
        vec![OffsetFetchRequestTopics::default().with_name(text("orders")).with_partition_indexes(partitions)]
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(client.group.clone()).with_topics(topics);
    let reply = client.connection.call_at(version, &OffsetFetchRequest::default().with_groups(vec![group]));
    rows!(reply.groups[0])
}

#[test]
fn what_any_version_committed_every_version_fetches() {
    let broker = start();
    let mut client = Client::of(&broker, "billing");
    for committed_at in 2..=9 {
        let (offset, note) = (i64::from(committed_at) * 100, format!("note {committed_at}"));
        let mut commit = client.commit_request("orders", [(1, offset)]);
        commit.topics[0].partitions[0].committed_leader_epoch = 3;
        commit.topics[0].partitions[0].committed_metadata = Some(text(&note));
        assert_eq!(client.connection.call_at(committed_at, &commit).topics[0].partitions[0].error_code, 0);

        for version in 1..=9 {
            let stored = (1, offset, if committed_at >= 6 && version >= 5 { 3 } else { -1 }, note.clone());
            let none = |partition| (partition, -1, -1, String::new());
            assert_eq!(
                fetch_at(&mut client, version, Some(vec![0, 1, 7])),
                [none(0), stored.clone(), none(7)]
            );
            if version >= 2 {
                assert_eq!(fetch_at(&mut client, version, None), [stored]);
            }
        }
    }
}

#[test]
fn version_1_of_old_librdkafka_and_sarama_commits() {
    let broker = start();
    let mut client = Client::of(&broker, "billing");
    let parts: [&[u8]; _] = [
        b"\0\x08\0\x01\0\0\0\x63\xff\xff", // Key, version, correlation id, no client id.
        b"\0\x07billing\xff\xff\xff\xff\0\0", // Group, generation, member.
        b"\0\0\0\x01\0\x06orders\0\0\0\x01\0\0\0\0", // One topic, and its partition 0.
        b"\0\0\0\0\0\0\0\x2a\xff\xff\xff\xff\xff\xff\xff\xff", // Offset, timestamp.
        b"\0\x02hi",
    ];
    let frame = |request: &[u8]| [&(request.len() as u32).to_be_bytes(), request].concat();
    let request = parts.concat();
    client.connection.send_bytes(&frame(&request));
    let mut reply = client.connection.receive_frame().unwrap();
    assert_eq!((reply.get_i32(), &reply[..]), (0x63, &b"\0\0\0\x01\0\x06orders\0\0\0\x01\0\0\0\0\0\0"[..]));
    assert_eq!(fetch_at(&mut client, 1, Some(vec![0])), [(0, 42, -1, "hi".into())]);

    client.connection.send_bytes(&frame(&request[..request.len() - 1]));
    client.connection.assert_closed();
}

#[test]
fn a_bad_partition_fails_alone() {
    let broker = start();
    let mut client = Client::of(&broker, "billing");
    let mut commit = client.commit_request("orders", [(0, 5), (1, 6), (2, 7), (-1, 8)]);
    commit.topics[0].partitions[1].committed_metadata = Some(text(&"m".repeat(4097)));
    commit.topics.extend(client.commit_request("missing", [(9, 9)]).topics);
    let reply = client.connection.call(&commit);
    let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    let mut outcomes: Vec<_> = partitions.map(|p| (p.partition_index, error(p.error_code))).collect();
    outcomes.sort_by_key(|(partition, _)| *partition);
    let unknown = Some(UnknownTopicOrPartition);
    assert_eq!(
        outcomes,
        [(-1, unknown), (0, None), (1, Some(OffsetMetadataTooLarge)), (2, unknown), (9, unknown)]
    );
    assert_eq!(fetch_at(&mut client, 7, None), [(0, 5, -1, String::new())]);
}

#[test]
fn a_member_of_no_group_is_refused_in_words_that_its_version_knows() {
    let broker = start();
    let mut ghost = Client { generation: 4, ..Client::of(&broker, "billing") };
    let commit = ghost.commit_request("orders", [(0, 1)]);
    let refusals =
        [8, 9].map(|v| error(ghost.connection.call_at(v, &commit).topics[0].partitions[0].error_code));
    assert_eq!(refusals, [Some(IllegalGeneration), Some(GroupIdNotFound)]);
}

#[test]
fn a_fetch_that_no_coordinator_can_answer_never_says_no_offset() {
    let broker = start();
    let mut connection = broker.connect();
    let topic = OffsetFetchRequestTopic::default().with_name(text("orders")).with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default().with_group_id(text("billing")).with_topics(Some(vec![topic]));
    assert_eq!(
        error(connection.call_at(1, &request).topics[0].partitions[0].error_code),
        Some(NotCoordinator)
    );
    let reply = connection.call_at(2, &request);
    assert_eq!((error(reply.error_code), reply.topics.len()), (Some(NotCoordinator), 0));
}

#[test]
fn one_request_fetches_several_groups_and_repeats_do_not_grow_the_reply() {
    let broker = start();
    let names = ["a", "b", "c", "d"];
    for (offset, name) in (0..).zip(names) {
        assert_eq!(Client::of(&broker, name).commit("orders", offset), None);
    }
    let group = |name: &str| OffsetFetchRequestGroup::default().with_group_id(text(name)).with_topics(None);
    let request =
        OffsetFetchRequest::default().with_groups(names.repeat(100).into_iter().map(group).collect());
    let mut client = Client::of(&broker, "a");
    let groups = client.connection.call(&request).groups;
    let offsets: Vec<_> = groups.iter().map(|group| group.topics[0].partitions[0].committed_offset).collect();
    assert_eq!(offsets, [0, 1, 2, 3]);
    assert_eq!(fetch_at(&mut client, 7, Some(vec![0; 100])).len(), 1);
}

#[test]
fn only_offsets_that_no_member_reads_can_be_deleted() {
    let broker = start();
    broker.connect().create_topic("refunds", 1, &[]);
    assert_eq!(Client::of(&broker, "billing").delete_offset("orders"), Some(GroupIdNotFound));
    let mut member = Client::of(&broker, "billing").alone();
    assert_eq!([member.commit("orders", 1), member.commit("refunds", 2)], [None, None]);
    let outcomes = ["orders", "refunds", "missing"].map(|topic| member.delete_offset(topic));
    assert_eq!(outcomes, [Some(GroupSubscribedToTopic), None, Some(UnknownTopicOrPartition)]);
    assert_eq!([member.offset("orders"), member.offset("refunds")], [1, -1]);
}

#[test]
fn offsets_expire_and_their_group_with_them() {
    let broker = start_with(&[("offsets.retention.check.interval.ms", "50")]);
    let mut client = Client::of(&broker, "billing");
    assert_eq!(Client::of(&broker, "audit").commit("orders", 1), None);
    let commit = client.commit_request("orders", [(0, 5)]).with_retention_time_ms(100);
    assert_eq!(client.connection.call_at(2, &commit).topics[0].partitions[0].error_code, 0);
    wait_until("expiry", || client.list(&[], &[]) == ["audit"]);
    assert_eq!(client.offset("orders"), -1);
}

#[test]
fn a_deleted_topics_offsets_get_tombstones_in_the_groups_partition() {
    let broker = start();
    let mut client = Client::of(&broker, "hello");
    assert_eq!(client.commit("orders", 5), None);
    client.connection.delete_topic("orders");
    client.connection.create_topic("orders", 1, &[]);
    assert_eq!(client.offset("orders"), -1);

    let log = client.connection.topic("__consumer_offsets");
    let partition = 99_162_322 % 4; // Java's hashCode of the group id.
    let records = wait_for("a tombstone", || {
        Some(client.connection.read_records(&log, partition)).filter(|r| r.len() > 1)
    });
    let key = Some(Bytes::from_static(b"\0\x01\0\x05hello\0\x06orders\0\0\0\0"));
    assert_eq!([&records[0].key, &records[1].key, &records[1].value], [&key, &key, &None]);
}

#[test]
fn a_flood_of_groups_is_refused_with_a_reason_and_others_carry_on() {
    let broker = start_with(&[("group.coordinator.max.bytes", "1048576")]);
    let mut member = Client::of(&broker, "billing").alone();
    assert_eq!(member.commit("orders", 1), None);
    let mut flood = Client::of(&broker, "flood");
    let refusal = (0..1000).find_map(|n| {
        flood.group = text(&format!("{n:>5000}"));
        flood.commit("orders", 1)
    });
    assert_eq!(refusal, Some(InvalidCommitOffsetSize));
    assert!((1e6..=1_048_576.0).contains(&broker.metrics().sum("shardlog_group_coordinator_bytes", &[])));
    wait_until("the warning", || broker.output().contains("raise group.coordinator.max.bytes"));
    assert_eq!((member.commit("orders", 2), member.heartbeat()), (None, None));
}

#[test]
fn a_group_with_the_longest_id_is_answered_for_very_many_partitions() {
    let broker = start();
    let mut client = Client::of(&broker, &"g".repeat(32_767));
    assert_eq!(client.commit("orders", 7), None);
    let found = fetch_at(&mut client, 7, Some((0..50_000).collect()));
    let offsets: Vec<_> = found.iter().map(|partition| partition.1).collect();
    assert_eq!(offsets, [vec![7], vec![-1; 49_999]].concat());
}
