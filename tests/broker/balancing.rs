//! The shards' figures, and what the balancer makes of them.

use serde_json::Value;
use shardlog_harness::{Broker, Process, shardlog, wait_for, wait_for_eq, wait_to_see, wait_until};

use crate::placement::cli;

/// Two topics of one partition on shard 0, the first pinned, each with a producer that never rests.
fn two_hot_partitions(balance: &str) -> (Broker, [Process; 2]) {
    let broker = Broker::start_with(&[("shard.count", "2"), ("shard.balance", balance)]);
    let loads = [("pinned", " --pin"), ("free", "")].map(|(topic, flag)| {
        // Compressing on the broker makes much work of few bytes, whatever else the machine does.
        broker.connect().create_topic(topic, 1, &[("compression.type", "gzip")]);
        cli(&broker, &format!("shards move {topic} 0 0{flag}")).success();
        let load = "bench produce --connections 1 --threads 1 --duration 100 --batch-size 4000 --quiet";
        let place = ["--topic", topic, "--bootstrap-server", &broker.address()];
        Process::spawn(shardlog().args(load.split(' ')).args(place), "")
    });
    (broker, loads)
}

fn homes(broker: &Broker) -> Vec<usize> {
    [broker.homes("pinned"), broker.homes("free")].concat()
}

fn figure(shard: &Value, name: &str) -> f64 {
    shard[name].as_f64().unwrap()
}

#[test]
fn hot_partitions_are_parted_and_their_connections_follow() {
    let (broker, mut loads) = two_hot_partitions("auto");
    wait_for_eq("the shards", || homes(&broker), [0, 1]);
    let is_settled = |it: &Value| {
        it["connections"] != 0 && figure(it, "requests_per_second") > 0.0 && it["crossing"] == 0.0
    };
    wait_to_see("no request to cross", || broker.shards(), |shards| shards.iter().all(is_settled));
    assert!(loads.iter_mut().all(|load| load.exit_status().is_none()));
}

#[test]
fn with_balancing_off_only_the_command_moves_anything() {
    let (broker, _loads) = two_hot_partitions("off");
    let plan = wait_for("a plan", || {
        let plan: Value =
            serde_json::from_str(&cli(&broker, "shards rebalance --dry-run --json").success()).unwrap();
        (plan["moves"][0]["topic"] == "free").then_some(plan)
    });
    assert!(plan["after"][0].as_f64() < plan["before"][0].as_f64() && plan["moves"][0]["to"] == 1, "{plan}");
    let screen = cli(&broker, "top --count 1").success();
    assert!(screen.contains("BUSY") && screen.lines().any(|line| line.starts_with("pinned")), "{screen}");
    assert_eq!(homes(&broker), [0, 0]);

    wait_until("the command to move it", || {
        assert!(cli(&broker, "shards rebalance").success().contains("EXPECTED"));
        homes(&broker) == [0, 1]
    });
}

#[test]
fn a_shard_that_only_spins_is_idle() {
    let broker = Broker::start_with(&[("shard.count", "1"), ("shard.spin.us", "1000000")]);
    let seconds = |name| broker.metrics().sum(&format!("shardlog_shard_{name}_seconds_total"), &[]);
    wait_until("it to spin", || seconds("cpu") > 0.5 + 2.0 * seconds("busy"));
    wait_until("it to show as idle", || figure(&broker.shards()[0], "busy") < 0.1);
}
