//! Partitions are spread over the shards, connections follow their traffic, and the count can change.

use std::collections::VecDeque;

use shardlog_harness::{Batch, Broker, request, wait_until};

fn per_shard(broker: &Broker, figure: &str) -> Vec<u64> {
    let (metrics, name) = (broker.metrics(), format!("shardlog_shard_{figure}"));
    (0..broker.shard_count())
        .map(|shard| metrics.sum(&name, &[("shard", &shard.to_string())]) as u64)
        .collect()
}

#[test]
fn each_shard_is_a_named_thread_pinned_to_one_cpu() {
    let mut broker = Broker::start();
    let mut names = Vec::new();
    for thread in std::fs::read_dir(format!("/proc/{}/task", broker.process().id())).unwrap() {
        // A helper thread may have ended since it was listed.
        let status = std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        if let Some(Ok(shard)) = field("Name:").strip_prefix("shard-").map(str::parse::<usize>) {
            assert!(field("Cpus_allowed_list:").parse::<usize>().is_ok(), "{status}");
            names.push(shard);
        }
    }
    // The executor's idle helper thread inherits the name.
    names.sort();
    names.dedup();
    assert_eq!(names, Vec::from_iter(0..broker.shard_count()));
}

#[test]
fn a_topics_partitions_are_spread_evenly() {
    let broker = Broker::start_with(&[("shard.count", "4")]);
    let mut connection = broker.connect();
    connection.create_topic("wide", 12, &[]);
    assert_eq!(per_shard(&broker, "partitions"), [3; 4]);
    connection.create_topic("odd", 6, &[]);
    let mut counts = per_shard(&broker, "partitions");
    counts.sort();
    assert_eq!(counts, [4, 4, 5, 5]);
}

#[test]
fn a_producer_follows_its_partition_from_shard_to_shard_and_keeps_its_order() {
    let broker = Broker::start_with(&[("shard.count", "3")]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 3, &[]);
    let id = connection.producer_id();
    let mut visited = Vec::new();
    for partition in 0..3 {
        let before = per_shard(&broker, "appended_records_total");
        let (mut in_flight, mut sent) = (VecDeque::new(), 0);
        wait_until("the connection to reach its partition's shard", || {
            // Requests are in flight whenever the connection might move.
            for _ in 0..200 {
                let batch = Batch::of([sent.to_string()]).idempotent(id, 0, sent).encode();
                in_flight.push_back(connection.send(&request::produce(&topic, [(partition, batch)])));
                sent += 1;
                if in_flight.len() > 5 {
                    let reply = connection.receive(in_flight.pop_front().unwrap());
                    assert_eq!(reply.responses[0].partition_responses[0].base_offset, i64::from(sent - 6));
                }
            }
            let appended = per_shard(&broker, "appended_records_total");
            let owner = (0..3).find(|shard| appended[*shard] > before[*shard]).unwrap();
            let has_arrived = per_shard(&broker, "connections")[owner] == 1;
            visited.extend(has_arrived.then_some(owner));
            has_arrived
        });
        in_flight.into_iter().for_each(|pending| _ = connection.receive(pending));
        assert!(connection.read_values(&topic, partition).into_iter().eq((0..sent).map(|i| i.to_string())));
    }
    visited.sort();
    assert_eq!(visited, [0, 1, 2]);
    assert!(per_shard(&broker, "connections_moved_total").iter().sum::<u64>() >= 2);
}

#[test]
fn a_consumer_takes_its_fetch_session_along_when_it_moves() {
    let broker = Broker::start_with(&[("shard.count", "2")]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 2, &[]);
    let mut homes = Vec::new();
    for partition in 0..2 {
        connection.append(&topic, partition, &Batch::of(["x"]));
        let written = per_shard(&broker, "appended_records_total");
        let owner = (0..2).find(|shard| written[*shard] == 1 && !homes.contains(shard)).unwrap();
        homes.push(owner);

        let id = connection.call(&request::fetch(&topic, [(partition, 0)]).with_session_epoch(0)).session_id;
        let mut epochs = 1..;
        let mut fetch_some = || {
            for epoch in epochs.by_ref().take(50) {
                let request = request::fetch(&topic, []).with_session_id(id).with_session_epoch(epoch);
                let reply = connection.call(&request);
                assert_eq!(
                    (reply.error_code, reply.responses[0].partitions[0].partition_index),
                    (0, partition)
                );
            }
        };
        wait_until("the connection to reach its partition's shard", || {
            fetch_some();
            per_shard(&broker, "connections")[owner] == 1
        });
        fetch_some();
    }
}

#[test]
fn the_shard_count_may_change_between_runs() {
    let mut broker = Broker::start_with(&[("shard.count", "2")]);
    let topic = broker.connect().create_topic("events", 6, &[]);
    let mut written = Vec::new();
    for (count, end) in [(1, Broker::kill as fn(&mut Broker)), (6, Broker::stop), (3, Broker::kill)] {
        written.push(format!("before {count}"));
        let mut connection = broker.connect();
        (0..6).for_each(|partition| _ = connection.append(&topic, partition, &Batch::of(written.last())));
        end(&mut broker);
        broker.set("shard.count", count).launch();

        let mut connection = broker.connect();
        (0..6).for_each(|partition| assert_eq!(connection.read_values(&topic, partition), written));
        assert_eq!(per_shard(&broker, "partitions"), vec![6 / count; count as usize]);
    }
}
