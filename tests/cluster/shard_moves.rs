//! Leaders, followers and coordinators change shard while they replicate.

use shardlog_harness::ResponseError::RequestTimedOut;
use shardlog_harness::drivers::Client;
use shardlog_harness::{Batch, Cluster};

use crate::common::{OFFSETS_TOPIC, outcome, produce};
use crate::ledger::{Ledger, TOPIC};

const SHARDS: [(&str, &str); 3] =
    [("shard.count", "3"), ("shard.balance", "off"), ("offsets.topic.num.partitions", "3")];

#[test]
fn hundreds_of_moves_under_replication_lose_nothing_and_change_no_isr() {
    let mut cluster = Cluster::start_with(&SHARDS);
    let mut ledger = Ledger::open(&cluster, Client::Librdkafka);
    cluster.wait_until_in_sync(OFFSETS_TOPIC);
    let before = cluster.placements(TOPIC);
    for round in 0..12 {
        for id in cluster.ids() {
            [TOPIC, OFFSETS_TOPIC].into_iter().for_each(|topic| cluster[id].rotate(topic));
        }
        if round % 4 == 0 {
            ledger.flows(&cluster);
        }
    }
    assert_eq!(cluster.placements(TOPIC), before);
    ledger.audit(&mut cluster);
}

#[test]
fn writes_that_wait_for_a_follower_keep_their_timeouts_and_get_their_acknowledgements() {
    let mut cluster = Cluster::start_with(&SHARDS);
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].freeze();
    let [mut patient, mut hasty] = [(); 2].map(|()| cluster[2].connect());
    let acknowledged = patient.send(&produce(&topic, "b"));
    patient.assert_waiting();
    let timed_out = hasty.send(&produce(&topic, "c").with_timeout_ms(700));
    (0..4).for_each(|_| cluster[2].rotate("events"));
    assert_eq!(outcome(hasty.receive(timed_out)), Err(RequestTimedOut));

    cluster[2].rotate("events");
    cluster[3].thaw();
    assert_eq!(outcome(patient.receive(acknowledged)), Ok(1));
}

#[test]
fn moves_amid_elections_and_isr_changes_lose_nothing() {
    let mut cluster = Cluster::start_with(&SHARDS);
    let mut ledger = Ledger::open(&cluster, Client::Librdkafka);
    for victim in cluster.ids() {
        let others: Vec<_> = cluster.ids().into_iter().filter(|&id| id != victim).collect();
        let rotate = |cluster: &Cluster| {
            for _ in 0..3 {
                others.iter().for_each(|&id| cluster[id].rotate(TOPIC));
            }
        };
        cluster[victim].kill();
        rotate(&cluster);
        ledger.flows(&cluster);
        cluster.heal();
        cluster[victim].rotate(TOPIC);
        rotate(&cluster);
        cluster.wait_until_in_sync(TOPIC);
    }
    ledger.audit(&mut cluster);
}
