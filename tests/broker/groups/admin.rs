//! Describing, listing and deleting groups.

use ResponseError::*;

use super::*;

#[test]
fn every_version_describes_a_group() {
    let broker = start();
    let mut member = Client::of(&broker, "billing").with_instance("a").alone();
    let mut outsider = Client::of(&broker, "missing");
    for version in 0..=6 {
        let group = member.describe_at(version);
        let texts = [&group.group_state, &group.protocol_type, &group.protocol_data];
        assert_eq!(texts.map(StrBytes::as_str), ["Stable", "consumer", "range"]);
        let [shown] = &group.members[..] else { panic!("{group:?}") };
        assert_eq!(shown.member_id, member.member_id);
        assert_eq!(shown.group_instance_id, (version >= 4).then(|| text("a")));
        assert_eq!(
            (shown.client_id.as_str(), shown.client_host.as_str()),
            (Connection::CLIENT_ID, "/127.0.0.1")
        );
        assert_eq!((&shown.member_metadata, &shown.member_assignment[..]), (&SUBSCRIPTION, &b"all"[..]));

        let missing = outsider.describe_at(version);
        assert_eq!(missing.group_state.as_str(), "Dead");
        assert_eq!(error(missing.error_code), (version >= 6).then_some(GroupIdNotFound));
    }
}

#[test]
fn a_description_says_what_the_caller_may_do_if_asked() {
    let broker = start();
    let mut member = Client::of(&broker, "billing").alone();
    assert_eq!(member.describe_at(5).authorized_operations, i32::MIN);
    let request = DescribeGroupsRequest::default()
        .with_groups(vec![member.group.clone()])
        .with_include_authorized_operations(true);
    let [read, delete, describe, describe_configs, alter_configs] = [3, 6, 8, 10, 11].map(|code| 1 << code);
    let all = read | delete | describe | describe_configs | alter_configs;
    assert_eq!(member.connection.call(&request).groups[0].authorized_operations, all);
}

#[test]
fn groups_are_listed_from_every_partition_and_filtered() {
    let broker = start();
    let mut member = Client::of(&broker, "a").alone();
    for name in ["b", "c", "d"] {
        assert_eq!(Client::of(&broker, name).commit("orders", 1), None);
    }
    assert_eq!(member.list(&[], &["Classic"]), ["a", "b", "c", "d"]);
    assert_eq!(member.list(&[" STABLE ", "Assigning"], &[]), ["a"]);
    assert_eq!(member.list(&["empty"], &["classic", "consumer"]), ["b", "c", "d"]);
    assert_eq!(member.list(&[], &["consumer"]), [""; 0]);
    for version in 0..=5 {
        let groups = member.connection.call_at(version, &ListGroupsRequest::default()).groups;
        let a = groups.iter().find(|group| group.group_id == member.group).unwrap();
        let expected =
            ["consumer", if version >= 4 { "Stable" } else { "" }, if version >= 5 { "classic" } else { "" }];
        assert_eq!([&a.protocol_type, &a.group_state, &a.group_type].map(StrBytes::as_str), expected);
    }
}

#[test]
fn only_an_empty_group_can_be_deleted_and_its_offsets_go_with_it() {
    let broker = start();
    let mut member = Client::of(&broker, "billing").alone();
    assert_eq!((member.commit("orders", 5), member.delete_group()), (None, Some(NonEmptyGroup)));
    member.leave();
    assert_eq!([member.delete_group(), member.delete_group()], [None, Some(GroupIdNotFound)]);
    assert_eq!((member.offset("orders"), member.state()), (-1, "Dead".into()));
}

#[test]
fn every_version_deletes_several_groups_and_answers_a_repeat_once() {
    let broker = start();
    for version in 0..=2 {
        for name in ["a", "b"] {
            assert_eq!(Client::of(&broker, name).commit("orders", 1), None);
        }
        let request = DeleteGroupsRequest::default().with_groups_names(["a", "b", "a"].map(text).into());
        let results = broker.connect().call_at(version, &request).results;
        assert_eq!(results.iter().map(|result| result.error_code).collect::<Vec<_>>(), [0, 0]);
    }
}

#[test]
fn the_offsets_topic_cannot_be_given_more_partitions() {
    let broker = start();
    let mut client = Client::of(&broker, "billing");
    let topic = create_partitions_request::CreatePartitionsTopic::default()
        .with_name(text("__consumer_offsets"))
        .with_count(7)
        .with_assignments(None);
    let reply = client.connection.call(&CreatePartitionsRequest::default().with_topics(vec![topic]));
    assert_eq!(error(reply.results[0].error_code), Some(InvalidTopicException));
    assert_eq!(client.connection.metadata("__consumer_offsets").partitions.len(), 4);
}

#[test]
fn deleting_the_offsets_topic_releases_parked_members_and_groups_start_afresh() {
    let broker = start();
    let mut first = Client::of(&broker, "billing").alone();
    assert_eq!(first.commit("orders", 5), None);
    let mut second = Client::of(&broker, "billing");
    let parked = second.connection.send_at(3, &second.join_request());
    wait_until("a rebalance", || first.heartbeat() == Some(RebalanceInProgress));

    first.connection.delete_topic("__consumer_offsets");
    assert_eq!(error(second.connection.receive(parked).error_code), Some(NotCoordinator));
    assert_eq!(broker.metrics().sum("shardlog_group_coordinator_bytes", &[]), 0.0);
    assert_eq!(Client::of(&broker, "billing").alone().offset("orders"), -1);
}
