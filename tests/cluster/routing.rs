//! Where clients are sent: to a new leader (KIP-951), or to a follower in their rack (KIP-392).

use shardlog_harness::ResponseError::{FencedLeaderEpoch, NotLeaderOrFollower};
use shardlog_harness::drivers::Client;
use shardlog_harness::{Batch, Cluster, Topic, error, request, text, wait_for_eq};

use crate::common::{produce, stored_values, write_to_leader_alone};

#[test]
fn an_error_names_the_new_leader_and_its_address() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster[2].restart();
    cluster.wait_until_in_sync("events");
    cluster.append(&topic, 0, &Batch::of(["a"]));
    let leader = (3, cluster.placement("events", 0).leader_epoch);
    let address = [(3, cluster[3].address())];

    // A follower, and a broker with no replica.
    for id in [2, 1] {
        let reply = cluster[id].connect().call(&produce(&topic, "b"));
        let partition = &reply.responses[0].partition_responses[0];
        assert_eq!(error(partition.error_code), Some(NotLeaderOrFollower));
        assert_eq!((partition.current_leader.leader_id.0, partition.current_leader.leader_epoch), leader);
        let nodes =
            reply.node_endpoints.iter().map(|node| (node.node_id.0, format!("{}:{}", node.host, node.port)));
        assert_eq!(nodes.collect::<Vec<_>>(), address);

        let latest = cluster[id].connect().list_offset(&topic, 0, request::LATEST);
        assert_eq!(error(latest.error_code), Some(NotLeaderOrFollower));
    }
    for (id, epoch, expected) in
        [(1, -1, NotLeaderOrFollower), (2, 0, FencedLeaderEpoch), (3, 0, FencedLeaderEpoch)]
    {
        let mut fetch = request::fetch(&topic, [(0, 0)]);
        fetch.topics[0].partitions[0].current_leader_epoch = epoch;
        let reply = cluster[id].connect().call(&fetch);
        let partition = &reply.responses[0].partitions[0];
        assert_eq!(error(partition.error_code), Some(expected), "broker {id}");
        assert_eq!((partition.current_leader.leader_id.0, partition.current_leader.leader_epoch), leader);
        let nodes =
            reply.node_endpoints.iter().map(|node| (node.node_id.0, format!("{}:{}", node.host, node.port)));
        assert_eq!(nodes.collect::<Vec<_>>(), address);
    }
}

/// Broker `n` is in `rack-n`, and broker 2 leads.
fn in_racks() -> (Cluster, Topic) {
    in_racks_with(|_| {})
}

fn in_racks_with(prepare: impl FnOnce(&mut Cluster)) -> (Cluster, Topic) {
    let selector = ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");
    let mut cluster = Cluster::stopped(3, &[selector]);
    cluster.ids().into_iter().for_each(|id| _ = cluster[id].set("broker.rack", format!("rack-{id}")));
    prepare(&mut cluster);
    cluster.launch();
    let topic = cluster.create_assigned("events", &[&[2, 1, 3]], &[]);
    (cluster, topic)
}

/// The replica that a consumer in `rack` is sent to, and how many batches it gets.
#[track_caller]
fn fetch_in(rack: &str, cluster: &Cluster, id: i32, topic: &Topic) -> (i32, usize) {
    let mut reply = cluster[id].connect().call(&request::fetch(topic, [(0, 0)]).with_rack_id(text(rack)));
    let partition = reply.responses.remove(0).partitions.remove(0);
    assert_eq!(error(partition.error_code), None);
    (partition.preferred_read_replica.0, Batch::decode_all(&partition.records.unwrap_or_default()).len())
}

#[test]
fn a_consumer_is_sent_to_an_in_sync_follower_in_its_rack() {
    let (mut cluster, topic) = in_racks();
    cluster.append(&topic, 0, &Batch::of(["a"]));
    assert_eq!(fetch_in("rack-3", &cluster, 2, &topic), (3, 0));
    for rack in ["rack-2", "elsewhere", ""] {
        assert_eq!(fetch_in(rack, &cluster, 2, &topic), (-1, 1), "in {rack:?}");
    }
    wait_for_eq("the follower's answer", || fetch_in("rack-3", &cluster, 3, &topic), (-1, 1));

    cluster[3].kill();
    cluster.wait_for_isr("events", 0, &[1, 2]);
    wait_for_eq("the leader's answer", || fetch_in("rack-3", &cluster, 2, &topic), (-1, 1));
}

#[test]
fn a_follower_shows_a_record_only_once_it_is_committed() {
    let (mut cluster, topic) = in_racks();
    cluster.wait_until_identical("events");
    cluster[3].freeze();
    write_to_leader_alone(&cluster[2], &topic, "a");
    wait_for_eq("the follower's log", || stored_values(&cluster[1], &topic), ["a"]);
    let mut consumer = cluster[1].connect();
    let poll = consumer.send(&request::fetch(&topic, [(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    consumer.assert_waiting();

    cluster[3].thaw();
    let woken = consumer.receive(poll).responses.remove(0).partitions.remove(0);
    assert_eq!((woken.high_watermark, Batch::decode_all(&woken.records.unwrap()).len()), (1, 1));
}

#[test]
fn librdkafka_reads_from_the_follower_in_its_rack() {
    const BYTES: usize = 500_000;
    let (cluster, topic) = in_racks();
    cluster.append(&topic, 0, &Batch::of(["x".repeat(BYTES)]));
    let sent =
        || [1, 2, 3].map(|id| cluster[id].metrics().sum("shardlog_shard_sent_bytes_total", &[]) as usize);
    let before = sent();
    Client::Librdkafka
        .join_with(&cluster.bootstrap(), "events", "readers", "range", &["client.rack=rack-3"])
        .wait_for_records(1);
    let have_sent_it = || std::array::from_fn::<_, 3, _>(|i| sent()[i] - before[i] > BYTES);
    wait_for_eq("the brokers that have sent the record", have_sent_it, [false, false, true]);
}

#[test]
fn a_follower_sends_a_consumer_back_to_the_leader_for_an_offset_that_it_lacks() {
    let (cluster, topic) = in_racks();
    cluster.append(&topic, 0, &Batch::of(["a"]));
    let fetch = request::fetch(&topic, [(0, 2)]).with_rack_id(text("rack-3"));
    let partition = cluster[3].connect().call(&fetch).responses.remove(0).partitions.remove(0);
    assert_eq!((error(partition.error_code), partition.preferred_read_replica.0), (None, 2));

    let without_rack = cluster[3].connect().call(&request::fetch(&topic, [(0, 2)]));
    assert_eq!(error(without_rack.responses[0].partitions[0].error_code), Some(NotLeaderOrFollower));
}

#[test]
fn a_follower_serves_a_consumer_that_names_an_epoch_with_no_records_yet() {
    let (mut cluster, topic) = in_racks();
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[2].restart();
    cluster.wait_until_in_sync("events");
    let placement = cluster.placement("events", 0);
    let follower = if placement.leader == Some(3) { 1 } else { 3 };
    for (offset, batches) in [(0, 1), (1, 0)] {
        let mut fetch = request::fetch(&topic, [(0, offset)]).with_rack_id(text(&format!("rack-{follower}")));
        fetch.topics[0].partitions[0].last_fetched_epoch = placement.leader_epoch;
        let answer = || {
            let part = cluster[follower].connect().call(&fetch).responses.remove(0).partitions.remove(0);
            (
                part.error_code,
                part.preferred_read_replica.0,
                Batch::decode_all(&part.records.unwrap_or_default()).len(),
            )
        };
        wait_for_eq("the follower's answer", answer, (0, -1, batches));
    }
}

#[test]
fn consumers_leave_a_follower_that_has_left_the_isr() {
    let (cluster, topic) = in_racks_with(|cluster| {
        cluster[2].set("replica.lag.time.max.ms", "2000");
        cluster[3].limit("fsize", 1 << 20);
    });
    let large = Batch::of([vec![b'x'; 300_000]]);
    cluster.append(&topic, 0, &large);
    let mut members = [Client::Java, Client::Librdkafka, Client::FranzGo].map(|client| {
        let group = format!("{client:?}");
        client.join_with(&cluster.bootstrap(), "events", &group, "range", &["client.rack=rack-3"])
    });
    members.iter_mut().for_each(|member| member.wait_for_records(1));
    assert!(cluster[3].metrics().sum("shardlog_shard_sent_bytes_total", &[]) > 900_000.0);

    (0..5).for_each(|_| _ = cluster.append(&topic, 0, &large));
    assert!(!cluster.placement("events", 0).isr.contains(&3));
    members.iter_mut().for_each(|member| member.wait_for_records(6));
}
