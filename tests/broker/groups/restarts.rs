//! Whatever a client was told still holds after a stop or a crash.

use std::fs;

use super::*;

#[test]
fn what_was_stored_or_deleted_stays_so_through_stops_crashes_and_other_shard_counts() {
    let mut broker = start();
    broker.connect().create_topic("refunds", 1, &[]);
    let mut kept = Client::of(&broker, "../any text\n");
    let mut deleted = Client::of(&broker, "deleted");
    let mut left = Client::of(&broker, "left").alone();
    for (topic, offset) in [("orders", 9), ("orders", 7), ("refunds", 3)] {
        assert_eq!([kept.commit(topic, offset), deleted.commit(topic, offset)], [None, None]);
    }
    assert_eq!([kept.delete_offset("refunds"), deleted.delete_group()], [None, None]);
    left.leave();

    for (shards, restart) in [(1, Broker::kill_and_restart as fn(&mut Broker)), (2, Broker::restart)] {
        restart(broker.set("shard.count", shards));
        for client in [&mut kept, &mut deleted, &mut left] {
            client.reconnect(&broker);
        }
        assert_eq!([kept.offset("orders"), kept.offset("refunds"), deleted.offset("orders")], [7, -1, -1]);
        assert_eq!(kept.list(&["Empty"], &[]), ["../any text\n", "left"]);
    }
}

#[test]
fn a_stable_group_carries_on_after_a_crash_without_a_rebalance() {
    let mut broker = start();
    let mut fenced = Client::of(&broker, "billing").with_instance("a").alone();
    let mut member = Client::of(&broker, "billing").with_instance("a");
    member.join();
    let before = member.describe_at(5);
    broker.kill_and_restart();
    member.reconnect(&broker);
    fenced.reconnect(&broker);
    assert_eq!(member.describe_at(5), before);
    assert_eq!((member.heartbeat(), member.commit("orders", 1)), (None, None));
    assert_eq!(fenced.heartbeat(), Some(ResponseError::FencedInstanceId));
}

#[test]
fn no_acknowledged_commit_is_lost_to_a_crash_in_mid_stream() {
    let mut broker = start();
    let mut clients: Vec<_> = (0..6).map(|n| Client::of(&broker, &format!("group-{n}"))).collect();
    for round in 0..3 {
        let (acknowledged, last) = (round * 1000 + 20, round * 1000 + 200);
        let pending: Vec<Vec<_>> = (clients.iter_mut())
            .map(|client| {
                let commits =
                    (round * 1000..=last).map(|offset| client.commit_request("orders", [(0, offset)]));
                commits.collect::<Vec<_>>().iter().map(|commit| client.connection.send(commit)).collect()
            })
            .collect();
        for (client, pending) in clients.iter_mut().zip(pending) {
            for commit in pending.into_iter().take(21) {
                assert_eq!(client.connection.receive(commit).topics[0].partitions[0].error_code, 0);
            }
        }
        broker.kill_and_restart();
        for client in &mut clients {
            client.reconnect(&broker);
            assert!((acknowledged..=last).contains(&client.offset("orders")));
        }
    }
}

#[test]
fn a_coordinator_that_is_loading_never_gives_an_old_offset() {
    let mut broker = start();
    let mut client = Client::of(&broker, "billing");
    for round in 0..20 {
        let commit = client.commit_request("orders", (0..2000).map(|n| (0, round * 2000 + n)));
        assert_eq!(client.connection.call(&commit).topics[0].partitions[0].error_code, 0);
    }
    broker.restart();
    let mut connection = broker.connect();
    let offset = wait_for("the load", || {
        let reply = connection.call_at(7, &client.fetch_request("orders", vec![0]));
        match error(reply.error_code) {
            Some(ResponseError::CoordinatorLoadInProgress) => None,
            Some(error) => panic!("{error}"),
            None => Some(reply.topics[0].partitions[0].committed_offset),
        }
    });
    assert_eq!(offset, 39_999);
}

#[test]
fn a_recreated_topic_inherits_no_offsets_even_if_their_tombstones_were_lost() {
    let mut broker = start_with(&[("offsets.topic.num.partitions", "1")]);
    let mut client = Client::of(&broker, "billing");
    assert_eq!(client.commit("orders", 5), None);
    let segment = broker.partition_files("__consumer_offsets", 0, "log").remove(0);
    let before_the_deletion = fs::metadata(&segment).unwrap().len();
    client.connection.delete_topic("orders");
    client.connection.create_topic("orders", 1, &[]);
    broker.kill();
    fs::File::options().write(true).open(&segment).unwrap().set_len(before_the_deletion).unwrap();

    broker.launch();
    client.reconnect(&broker);
    assert_eq!(client.offset("orders"), -1);
}

#[test]
fn offsets_are_the_same_after_the_log_has_been_compacted() {
    let mut broker = start_with(&[
        ("offsets.topic.num.partitions", "1"),
        ("offsets.topic.segment.bytes", "1048576"),
        ("log.cleaner.backoff.ms", "50"),
        ("log.initial.task.delay.ms", "0"),
    ]);
    let mut member = Client::of(&broker, "early").alone();
    let mut deleted = Client::of(&broker, "deleted");
    assert_eq!([member.commit("orders", 5), deleted.commit("orders", 6), deleted.delete_group()], [None; 3]);
    let mut busy = Client::of(&broker, "busy");
    for round in 0..3 {
        let commit = busy.commit_request("orders", (0..10_000).map(|_| (0, round)));
        assert_eq!(busy.connection.call(&commit).topics[0].partitions[0].error_code, 0);
    }
    let log = busy.connection.topic("__consumer_offsets");
    wait_until("compaction", || busy.connection.read_records(&log, 0).len() < 25_000);

    broker.kill_and_restart();
    for client in [&mut member, &mut deleted, &mut busy] {
        client.reconnect(&broker);
    }
    assert_eq!([member.offset("orders"), deleted.offset("orders"), busy.offset("orders")], [5, -1, 2]);
    assert_eq!((member.heartbeat(), deleted.state()), (None, "Dead".into()));
}

#[test]
fn a_commit_that_the_disk_refuses_is_neither_acknowledged_nor_seen() {
    let mut broker = start_with(&[("offsets.topic.num.partitions", "1")]);
    broker.limit("fsize", 8 << 20).restart();
    let mut client = Client::of(&broker, "billing");
    let note = text::<StrBytes>(&"m".repeat(4000));
    let (failed, refusal) = (0..1000)
        .find_map(|offset| {
            let mut commit = client.commit_request("orders", [(0, offset); 100]);
            commit.topics[0]
                .partitions
                .iter_mut()
                .for_each(|each| each.committed_metadata = Some(note.clone()));
            Some((offset, error(client.connection.call(&commit).topics[0].partitions[0].error_code)?))
        })
        .expect("the file outgrows its limit");
    assert!(refusal.is_retriable(), "{refusal}");
    broker.lift_limits().kill_and_restart();
    client.reconnect(&broker);
    assert_eq!(client.offset("orders"), failed - 1);
}

#[test]
fn a_damaged_log_makes_its_groups_unavailable_rather_than_wrong() {
    let mut broker = start_with(&[("offsets.topic.num.partitions", "1")]);
    let mut client = Client::of(&broker, "billing");
    assert_eq!([client.commit("orders", 5), client.commit("orders", 6)], [None, None]);
    broker.stop();
    let segment = broker.partition_files("__consumer_offsets", 0, "log").remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&segment, bytes).unwrap();

    broker.launch();
    wait_until("the complaint", || broker.output().contains("__consumer_offsets-0 are unavailable"));
    let reply = broker.connect().call_at(7, &client.fetch_request("orders", vec![0]));
    assert_eq!(error(reply.error_code), Some(ResponseError::CoordinatorNotAvailable));
}
