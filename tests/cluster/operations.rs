//! `shardlog cluster`: status, rebalance, decommission, reassignments and elections.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use shardlog_harness::drivers::Client;
use shardlog_harness::{Batch, Cluster, Process, wait_for_eq, wait_to_see};

use crate::command::{Cli, weigh_down};
use crate::ledger::{self, Ledger};

/// One field of each broker in the status.
fn of_brokers(cli: &Cli, field: &str) -> Value {
    cli.json("cluster status")["brokers"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

fn replicas(cluster: &Cluster, topic: &str) -> Vec<Vec<i32>> {
    cluster.placements(topic).into_iter().map(|placement| placement.replicas).collect()
}

#[track_caller]
fn assert_unthrottled(cli: &Cli, topic: &str) {
    // The broker that answers may be a moment behind the one that made the change.
    wait_for_eq("the throttle", || cli.json("cluster status")["throttle"].clone(), Value::Null);
    let configs = || cli.json(&format!("topic describe {topic}"))["configs"].clone();
    wait_for_eq("the topic's configs", configs, json!({}));
}

#[test]
fn status_names_what_is_down_offline_under_replicated_and_at_risk() {
    let mut cluster = Cluster::stopped(3, &[]);
    [(1, "east"), (2, "east"), (3, "west")]
        .into_iter()
        .for_each(|(id, rack)| _ = cluster[id].set("broker.rack", rack));
    cluster.launch();
    cluster.create_assigned("safe", &[&[1, 3]], &[]);
    cluster.create_assigned("eastern", &[&[1, 2], &[2, 1]], &[]);
    cluster.create_assigned("lone", &[&[3]], &[]);
    let cli = Cli::of(&cluster);
    let [one, two, three] = [1, 2, 3].map(|id| cluster[id].address());
    let status = cli.text("cluster status");
    let expected = format!(
        "\
controller:  1
partitions:  4
throttle:    -

BROKER  ADDRESS          RACK  STATE  REPLICAS  LEADERS  PREFERRED
1       {one:15}  east  up     3         2        2
2       {two:15}  east  up     2         1        1
3       {three:15}  west  up     2         1        1

Offline partitions: none
Under-replicated partitions: none
Reassignments: none

Topics that one failure could lose:
TOPIC    PARTITION-COUNT  REASON
eastern  2                one rack in sync
lone     1                one replica
"
    );
    assert_eq!(status.split_once('\n').unwrap().1, expected);

    cluster[3].kill();
    cluster.wait_for_isr("safe", 0, &[1]);
    let status =
        wait_to_see("an offline partition", || cli.json("cluster status"), |it| it["offline"] != json!([]));
    let down = &status["brokers"][2];
    assert_eq!(
        (&down["state"], &down["rack"], &down["address"]),
        (&json!("down"), &json!("west"), &json!(three))
    );
    assert_eq!(status["offline"][0]["topic"], "lone");
    assert_eq!(
        status["under_replicated"],
        json!([{"topic": "safe", "partition": 0, "leader": 1, "replicas": [1, 3], "isr": [1]}])
    );
    assert_eq!(status["at_risk"][2]["reason"], "one replica in sync");
    cli.refuses("cluster rebalance", "broker 3 is down");
    cli.refuses("cluster decommission 3", "lone-0 has no leader");
}

#[test]
fn a_new_broker_gets_its_share_and_the_controller_is_decommissioned_under_load() {
    let mut cluster = Cluster::start();
    let mut ledger = Ledger::open(&cluster, Client::Librdkafka);
    cluster.add_broker();
    cluster.launch();
    let (cli, before) = (Cli::of(&cluster), replicas(&cluster, ledger::TOPIC));
    assert!(cli.text("cluster rebalance --dry-run").contains("Would reassign"));
    assert_eq!(replicas(&cluster, ledger::TOPIC), before);

    cli.text("cluster rebalance --throttle 100MiB");
    // 9 partitions, with those of the offsets.
    for (field, shares) in [("replicas", [6, 7]), ("leaders", [2, 3])] {
        let counts = of_brokers(&cli, field);
        assert!((0..4).all(|place| shares.iter().any(|share| counts[place] == *share)), "{field}: {counts}");
    }
    assert_eq!(cli.json("cluster rebalance")["moves"], json!([]));
    ledger.flows(&cluster);

    assert_eq!(cli.json("cluster decommission 1")["unregistered"], json!([1]));
    assert_eq!(of_brokers(&cli, "broker"), json!([2, 3, 4]));
    cluster.create_topic("later", 6, 1, &[]);
    assert!(!replicas(&cluster, "later").concat().contains(&1));
    assert_eq!(cli.json("cluster rebalance")["moves"], json!([]));
    cluster.remove_broker(1).stop();
    ledger.audit(&mut cluster);
    assert_eq!(of_brokers(&cli, "broker"), json!([2, 3, 4]));
}

#[test]
fn a_dead_broker_is_decommissioned_once_that_is_possible() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[3, 1, 2], &[1, 2, 3]], &[("min.insync.replicas", "2")]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    let cli = Cli::of(&cluster);
    cluster[3].kill();
    cluster.wait_for_topic("events", "two in sync", |all| all.iter().all(|one| one.isr == [1, 2]));
    cli.refuses("cluster decommission 3", "needs 3 replica(s), but only 2 broker(s)");
    cli.refuses("cluster decommission 7", "no broker 7; it has 1, 2, 3");

    cli.text("cluster reassign events --partition 1 --replication-factor 2");
    assert_eq!(replicas(&cluster, "events"), [vec![3, 1, 2], vec![1, 2]]);
    let new = cluster.add_broker();
    cluster[new].launch();
    wait_for_eq("the brokers", || of_brokers(&cli, "broker"), json!([1, 2, 3, 4]));
    assert!(cli.text("cluster decommission 3 --dry-run").contains("unregister broker(s) 3"));
    cli.text("cluster decommission 3");
    assert_eq!(of_brokers(&cli, "broker"), json!([1, 2, 4]));
    assert_eq!(cluster[new].log_bytes("events", 0), cluster[1].log_bytes("events", 0));
}

#[test]
fn an_interrupted_rebalance_is_finished_by_the_next_which_removes_its_throttle() {
    let cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[1], &[1], &[1]], &[]);
    let values = [0, 1, 2].map(|partition| weigh_down(&cluster, &topic, partition));
    let cli = Cli::of(&cluster);
    let mut first = Process::spawn(&cli.command("cluster rebalance --throttle 1000"), "");
    let listed = || cli.json("cluster reassignments").as_array().unwrap().len();
    wait_for_eq("the reassignments", listed, 2);
    first.signal(Signal::SIGINT);
    first.wait();
    assert_eq!((listed(), &cli.json("cluster status")["throttle"]), (2, &json!(1000)));

    let second = cli.json("cluster rebalance --throttle 1GiB");
    assert_eq!([0, 1].map(|place| second["moves"][place]["under_way"] == true), [true; 2]);
    assert!(second["bytes"].as_u64() > Some(2 * 2_800_000), "{second}");
    wait_for_eq("the leaders", || of_brokers(&cli, "leaders"), json!([1, 1, 1]));
    assert_unthrottled(&cli, "events");
    assert!((0..3).map(|partition| cluster.read_values(&topic, partition)).eq(values));
}

#[test]
fn a_reassignment_is_listed_and_cancelled_and_whoever_waits_for_it_is_told() {
    let cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &[]);
    weigh_down(&cluster, &topic, 0);
    let cli = Cli::of(&cluster);
    cli.refuses("cluster reassign events --replicas 3,9", "no broker 9");
    cli.text("cluster reassign events --replicas 3,2 --throttle 1000 --no-wait");
    assert_eq!(
        cli.text("cluster reassignments"),
        "TOPIC   PARTITION  REPLICAS  ADDING  REMOVING\nevents  0          3,2       3       1\n"
    );
    let mut waiting = Process::spawn(&cli.command("cluster reassign events --replicas 3,2"), "");
    wait_to_see("it to wait", || waiting.stderr(), |said| said.contains("Reassigning 1 partition"));

    assert_eq!(cli.text("cluster cancel events"), "Cancelled 1 reassignment(s).\n");
    assert_eq!(replicas(&cluster, "events"), [[1, 2]]);
    assert_unthrottled(&cli, "events");
    let overruled = waiting.wait();
    assert!(
        !overruled.status.success() && overruled.stderr.contains("events-0 was cancelled"),
        "{overruled:?}"
    );
}

#[test]
fn a_topics_replication_factor_is_raised_and_lowered() {
    let cluster = Cluster::start();
    let topic = cluster.create_topic("events", 3, 1, &[]);
    (0..3).for_each(|partition| _ = cluster.append(&topic, partition, &Batch::of(["a"])));
    let cli = Cli::of(&cluster);
    cli.refuses("cluster reassign events -r 4", "needs 4 replica(s), but only 3");
    cli.refuses("cluster reassign missing -r 2", "does not exist");
    for factor in [2, 3, 1] {
        cli.text(&format!("cluster reassign events -r {factor}"));
        assert_eq!(of_brokers(&cli, "replicas"), Value::from(vec![factor; 3]));
        cluster.wait_until_identical("events");
    }
    assert!((0..3).all(|partition| cluster.read_values(&topic, partition) == ["a"]));
}

#[test]
fn leaders_are_elected_by_preference_or_uncleanly() {
    let mut cluster = Cluster::start();
    cluster.create_assigned("events", &[&[2, 3]], &[]);
    let cli = Cli::of(&cluster);
    cluster[2].stop();
    cli.refuses("cluster elect events", "preferred leader was not available");
    cluster[3].stop();
    cluster[2].launch();
    cluster.wait_for_partition("events", 0, "no leader", |placement| placement.leader.is_none());
    assert_eq!(
        cli.json("cluster elect --all --unclean")["elected"],
        json!([{"topic": "events", "partition": 0}])
    );
    assert_eq!(cluster.leader("events", 0), 2);

    cluster.heal();
    cluster.wait_until_in_sync("events");
    cluster[2].restart();
    assert_eq!(cluster.wait_until_in_sync("events")[0].leader, Some(3));
    assert_eq!(cli.text("cluster elect events -p 0"), "Elected a leader for 1 partition(s).\n");
    assert_eq!(cluster.leader("events", 0), 2);
}

#[test]
fn bench_loads_three_brokers_with_acks_all_and_reads_it_back() {
    let cluster = Cluster::start();
    let bench = |line: &str| {
        let mut command = shardlog_harness::shardlog();
        command.arg("bench").args(line.split(' ')).args(["--duration", "60", "-b", &cluster.bootstrap()]);
        shardlog_harness::run(&command, "").success()
    };
    let report = bench(
        "end-to-end --acks all --partitions 6 --replication-factor 3 --num-records 20000 --connections 2 --json",
    );
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    bench("client-produce --num-records 10000");
    bench("group-consume --connections 2");
    cluster.wait_until_identical("shardlog-bench");
    let described = Cli::of(&cluster).json("topic describe shardlog-bench");
    let ends =
        described["partitions"].as_array().unwrap().iter().map(|it| it["end_offset"].as_u64().unwrap());
    assert_eq!(ends.sum::<u64>(), report["produced"]["records"].as_u64().unwrap() + 10_000);
}
