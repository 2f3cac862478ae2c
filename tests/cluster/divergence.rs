//! A replica drops what a later leader never had, and a replaced leader acknowledges nothing.

use shardlog_harness::ResponseError::{self, FencedLeaderEpoch, NotLeaderOrFollower, UnknownLeaderEpoch};
use shardlog_harness::messages::OffsetForLeaderEpochRequest;
use shardlog_harness::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use shardlog_harness::{Batch, Broker, Cluster, Topic, error, request, text, wait_for_eq, wait_to_see};

use crate::common::{SHORT_LEASE, outcome, produce, stored_values, write_to_leader_alone};

/// The epoch and end offset that OffsetForLeaderEpoch gives for partition 0.
fn end_of_epoch(
    broker: &Broker,
    topic: &Topic,
    current: i32,
    epoch: i32,
) -> Result<(i32, i64), ResponseError> {
    let partition =
        OffsetForLeaderPartition::default().with_current_leader_epoch(current).with_leader_epoch(epoch);
    let asked =
        OffsetForLeaderTopic::default().with_topic(text(&topic.name)).with_partitions(vec![partition]);
    let request =
        OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![asked]);
    let end = broker.connect().call(&request).topics.remove(0).partitions.remove(0);
    error(end.error_code).map_or(Ok((end.leader_epoch, end.end_offset)), Err)
}

/// Broker 2 alone had `lost` at offsets 1 and 2 when it died. Broker 3 has taken over and written `b`.
fn diverged() -> (Cluster, Topic) {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].stop();
    assert_eq!([(); 2].map(|()| write_to_leader_alone(&cluster[2], &topic, "lost")), [1, 2]);
    cluster[2].kill();
    cluster[3].launch();
    assert_eq!(cluster.leader("events", 0), 3, "it left an ISR that was too small, so it is still eligible");
    assert_eq!(write_to_leader_alone(&cluster[3], &topic, "b"), 1);
    (cluster, topic)
}

#[test]
fn a_former_leader_drops_what_it_alone_had() {
    let (mut cluster, topic) = diverged();
    cluster.heal();
    cluster.append(&topic, 0, &Batch::of(["c"]));
    cluster.wait_until_identical("events");
    cluster[3].stop();
    assert_eq!(cluster.leader("events", 0), 2);
    cluster.heal();
    assert_eq!(cluster.read_values(&topic, 0), ["a", "b", "c"]);
}

#[test]
fn a_client_can_ask_where_an_epoch_ended() {
    let (cluster, topic) = diverged();
    let now = cluster.placement("events", 0).leader_epoch;
    let ask = |current, epoch| end_of_epoch(&cluster[3], &topic, current, epoch);
    assert_eq!([ask(now, 0), ask(-1, 0), ask(now, now - 1)], [Ok((0, 1)); 3]);
    assert_eq!([ask(now, now), ask(now, now + 1)], [Ok((now, 2)), Ok((-1, -1))]);
    assert_eq!([ask(now - 1, 0), ask(now + 1, 0)], [Err(FencedLeaderEpoch), Err(UnknownLeaderEpoch)]);
    assert_eq!(end_of_epoch(&cluster[1], &topic, -1, 0), Err(NotLeaderOrFollower));

    let mut fetch = request::fetch(&topic, [(0, 3)]).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    fetch.topics[0].partitions[0].last_fetched_epoch = 0;
    let reply = cluster[3].connect().call(&fetch).responses.remove(0).partitions.remove(0);
    assert_eq!(
        (error(reply.error_code), reply.diverging_epoch.epoch, reply.diverging_epoch.end_offset),
        (None, 0, 1)
    );
}

#[test]
fn logs_that_took_turns_to_diverge_end_up_the_same() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("unclean.leader.election.enable", "true")]);
    cluster.append(&topic, 0, &Batch::of(["shared"]));
    cluster[3].stop();
    // Each has epochs that the other never heard of, so one question does not find where they part (KIP-279).
    for (round, [leader, other]) in [[2, 3], [3, 2], [2, 3]].into_iter().enumerate() {
        write_to_leader_alone(&cluster[leader], &topic, &format!("{leader}-{round}"));
        cluster[leader].stop();
        cluster[other].launch();
    }
    write_to_leader_alone(&cluster[3], &topic, "3-3");
    cluster.heal();
    cluster.wait_until_identical("events");
    assert_eq!(stored_values(&cluster[2], &topic), ["shared", "3-1", "3-3"]);
}

#[test]
fn a_new_leader_knows_the_retries_of_what_it_kept_and_not_of_what_it_dropped() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    let producer = cluster.connect().producer_id();
    let [kept, dropped] = [("kept", 0), ("dropped", 1)]
        .map(|(value, sequence)| Batch::of([value]).idempotent(producer, 0, sequence));
    cluster.append(&topic, 0, &kept);
    cluster[3].stop();
    let alone = request::produce(&topic, [(0, dropped.encode())]).with_acks(1);
    assert_eq!(outcome(cluster[2].connect().call(&alone)), Ok(1));
    cluster[2].kill();
    cluster[3].launch();
    write_to_leader_alone(&cluster[3], &topic, "other");
    cluster.heal();
    cluster.wait_until_identical("events");
    assert_eq!(cluster.append(&topic, 0, &kept), 0, "broker 3 learnt of it as a follower");

    cluster[3].restart();
    assert_eq!(cluster.leader("events", 0), 2);
    assert_eq!([&kept, &dropped].map(|retry| cluster.append(&topic, 0, retry)), [0, 2]);
    assert_eq!(cluster.read_values(&topic, 0), ["kept", "other", "dropped"]);
}

#[test]
fn a_leader_that_wakes_up_replaced_acknowledges_nothing() {
    let mut cluster = Cluster::stopped(3, &[]);
    cluster[2].set(SHORT_LEASE.0, SHORT_LEASE.1);
    cluster.launch();
    let topic = cluster.create_assigned("events", &[&[2, 1, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    let mut clients = [(); 2].map(|()| cluster[2].connect());
    cluster[2].freeze();
    let acks = [0, 1].map(|i| clients[i].send(&produce(&topic, "late").with_acks([-1, 1][i])));
    assert_eq!(cluster.append(&topic, 0, &Batch::of(["b"])), 1);

    cluster[2].thaw();
    for (client, ack) in clients.iter_mut().zip(acks) {
        assert_eq!(outcome(client.receive(ack)), Err(NotLeaderOrFollower));
    }
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), ["a", "b"]);
}

#[test]
fn a_leader_that_is_cut_off_from_etcd_and_replaced_stops_taking_writes() {
    let mut cluster = Cluster::stopped(3, &[]);
    cluster[2].set(SHORT_LEASE.0, SHORT_LEASE.1);
    cluster.route_through_relay(2);
    cluster.launch();
    let topic = cluster.create_assigned("events", &[&[2, 1, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster.cut_from_etcd(2);
    assert_eq!(cluster.append(&topic, 0, &Batch::of(["b"])), 1);

    let mut old = cluster[2].connect();
    let all = outcome(old.call(&produce(&topic, "late").with_timeout_ms(200)));
    assert!(all.is_err(), "{all:?}");
    let one = || outcome(old.call(&produce(&topic, "late").with_acks(1)));
    assert_eq!(wait_to_see("acks=1 to be refused", one, Result::is_err), Err(NotLeaderOrFollower));

    cluster.heal();
    cluster.wait_until_identical("events");
    wait_for_eq("the former leader's log", || stored_values(&cluster[2], &topic), ["a", "b"]);
}
