//! Finding the coordinator, joining, syncing, heartbeating and leaving.

use ResponseError::*;

use super::*;

#[test]
fn every_version_finds_the_coordinator_and_the_first_creates_the_topic() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    assert_eq!(error(connection.metadata("__consumer_offsets").error_code), Some(UnknownTopicOrPartition));
    for version in connection.versions::<FindCoordinatorRequest>() {
        let request = FindCoordinatorRequest::default();
        let found = if version < 4 {
            let reply = connection.call_at(version, &request.with_key(text("billing")));
            vec![(reply.error_code, format!("{}:{}", reply.host, reply.port))]
        } else {
            let reply =
                connection.call_at(version, &request.with_coordinator_keys(vec![text("a"), text("b")]));
            assert_eq!(
                reply.coordinators.iter().map(|each| each.key.as_str()).collect::<Vec<_>>(),
                ["a", "b"]
            );
            reply
                .coordinators
                .iter()
                .map(|each| (each.error_code, format!("{}:{}", each.host, each.port)))
                .collect()
        };
        assert!(found.iter().all(|each| *each == (0, broker.address())), "v{version}: {found:?}");
    }
    let topic = connection.metadata("__consumer_offsets");
    assert_eq!((topic.is_internal, topic.partitions.len()), (true, 50));
}

#[test]
fn a_broker_without_the_offsets_topic_sends_clients_to_find_their_coordinator() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let heartbeat = HeartbeatRequest::default().with_group_id(text("billing"));
    assert_eq!(error(connection.call(&heartbeat).error_code), Some(NotCoordinator));
    let listed = connection.call(&ListGroupsRequest::default());
    assert_eq!((listed.error_code, listed.groups.len()), (0, 0));
}

#[test]
fn a_member_lives_its_life_at_every_version() {
    let broker = start();
    for version in 0..=9 {
        let mut member = Client::of(&broker, &format!("v{version}"));
        if version >= 4 {
            let reply = member.connection.call_at(version, &member.join_request());
            let no_protocol = (version < 7).then(|| text(""));
            assert_eq!((error(reply.error_code), reply.generation_id), (Some(MemberIdRequired), -1));
            assert_eq!(reply.protocol_name, no_protocol, "v{version}");
            member.member_id = reply.member_id;
        }
        let joined = member.connection.call_at(version, &member.join_request());
        member.adopt(&joined);
        assert_eq!((joined.generation_id, &joined.leader), (1, &member.member_id));
        assert_eq!((joined.protocol_name, &joined.members[0].metadata), (Some(text("range")), &SUBSCRIPTION));
        assert_eq!(joined.protocol_type, (version >= 7).then(|| text("consumer")));

        let sync = member.sync_request(&[(&member.member_id, "all")]);
        assert_eq!(member.connection.call_at(version.min(5), &sync).assignment, "all");
        assert_eq!(member.connection.call_at(version.min(4), &member.heartbeat_request()).error_code, 0);
        assert_eq!([(); 2].map(|()| member.leave_at(version.min(5))), [None, Some(UnknownMemberId)]);
        assert_eq!(member.state(), "Empty");
    }
}

#[test]
fn a_second_member_waits_for_the_first_and_gets_what_the_leader_assigns() {
    let broker = start();
    let mut first = Client::of(&broker, "billing").alone();
    let mut second = Client::of(&broker, "billing");
    second.obtain_id();
    let parked = second.connection.send(&second.join_request());
    wait_until("a rebalance", || first.heartbeat() == Some(RebalanceInProgress));
    second.connection.assert_waiting();
    assert_eq!(first.commit("orders", 5), None, "a commit on revoking");

    assert_eq!(first.join().members.len(), 2);
    let joined = second.connection.receive(parked);
    second.adopt(&joined);
    assert_eq!((joined.generation_id, &joined.leader, joined.members.len()), (2, &first.member_id, 0));
    assert_eq!((first.heartbeat(), first.commit("orders", 6)), (None, Some(RebalanceInProgress)));

    let parked = second.connection.send(&second.sync_request(&[]));
    second.connection.assert_waiting();
    let assigned = first.connection.call(&first.sync_request(&[(&second.member_id, "everything")]));
    assert_eq!((assigned.error_code, assigned.assignment.len()), (0, 0));
    assert_eq!(second.connection.receive(parked).assignment, "everything");
}

#[test]
fn a_member_that_hangs_up_in_mid_join_does_not_hold_the_group_up() {
    let broker = start();
    let mut stayer = Client::of(&broker, "billing").alone();
    let mut quitter = Client::of(&broker, "billing");
    let _never_read = quitter.connection.send_at(3, &quitter.join_request());
    wait_until("a rebalance", || stayer.heartbeat() == Some(RebalanceInProgress));
    drop(quitter);
    assert_eq!(stayer.join().members.len(), 2);
}

#[test]
fn a_silent_member_is_dropped_with_no_request_to_prompt_it() {
    let broker = start_with(&[("group.min.session.timeout.ms", "10")]);
    let mut silent = Client::of(&broker, "billing");
    let joined = silent.connection.call_at(3, &silent.join_request().with_session_timeout_ms(300));
    silent.adopt(&joined);
    let mut newcomer = Client::of(&broker, "billing");
    assert_eq!(newcomer.join().members.len(), 1);
    assert_eq!(silent.heartbeat(), Some(UnknownMemberId));
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_double() {
    let broker = start();
    let mut old = Client::of(&broker, "billing").with_instance("a").alone();
    let mut new = Client::of(&broker, "billing").with_instance("a");
    let joined = new.join();
    assert_eq!((joined.generation_id, joined.skip_assignment), (1, true));
    assert_eq!(joined.members[0].group_instance_id, Some(text("a")));
    assert_eq!(new.connection.call(&new.sync_request(&[])).assignment, "all");
    assert_eq!((old.heartbeat(), old.commit("orders", 1)), (Some(FencedInstanceId), Some(FencedInstanceId)));
}

#[test]
fn bad_joins_get_kafkas_errors() {
    let broker = start_with(&[("group.max.size", "1")]);
    let mut client = Client::of(&broker, "billing");
    let good = client.join_request();
    let mut refusal = |request: JoinGroupRequest| error(client.connection.call(&request).error_code);
    assert_eq!(refusal(good.clone().with_group_id(text(""))), Some(InvalidGroupId));
    assert_eq!(refusal(good.clone().with_session_timeout_ms(-1)), Some(InvalidSessionTimeout));
    assert_eq!(refusal(good.clone().with_session_timeout_ms(i32::MAX)), Some(InvalidSessionTimeout));
    assert_eq!(refusal(good.clone().with_member_id(text("stranger"))), Some(UnknownMemberId));
    assert_eq!(refusal(good.clone().with_protocols(Vec::new())), Some(InconsistentGroupProtocol));
    let _member = Client::of(&broker, "billing").alone();
    assert_eq!(refusal(good), Some(GroupMaxSizeReached));
}

#[test]
fn a_group_whose_record_exceeds_a_producers_batch_limit_forms_and_reloads() {
    let mut broker = start();
    let mut member = Client::of(&broker, "billing");
    member.join();
    let mut sync = member.sync_request(&[(&member.member_id, "")]);
    sync.assignments[0].assignment = vec![7; 3 << 20].into();
    assert_eq!(error(member.connection.call(&sync).error_code), None);
    broker.kill_and_restart();
    member.reconnect(&broker);
    assert!(member.connection.call(&member.sync_request(&[])).assignment == sync.assignments[0].assignment);
}

#[test]
fn a_long_group_id_is_cut_short_in_the_brokers_log() {
    let broker = start();
    Client::of(&broker, &"é".repeat(16_000)).alone().leave();
    wait_until("the rebalance in the log", || broker.output().contains("a member left"));
    assert!(broker.output().contains(&"é".repeat(127)) && !broker.output().contains(&"é".repeat(128)));
}
