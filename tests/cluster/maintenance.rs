//! Rolling restarts: maintenance, `safe-to-stop` and readiness.

use serde_json::{Value, json};
use shardlog_harness::{Cluster, run, wait_for_eq, wait_to_see};

use crate::command::{Cli, weigh_down};

fn leaders(cluster: &Cluster, topic: &str) -> Vec<i32> {
    cluster.wait_until_in_sync(topic).iter().map(|placement| placement.leader.unwrap()).collect()
}

#[track_caller]
fn wait_for_readiness(cluster: &Cluster, id: i32, status: u16, body: &str) {
    let reply = wait_to_see(body, || cluster[id].http_get("/health/ready"), |reply| reply.body == body);
    assert_eq!(reply.status, status);
    assert_eq!(cluster[id].metrics().sum("shardlog_ready", &[]), f64::from(status == 200));
}

#[test]
fn maintenance_outlasts_a_restart_and_the_controller_and_takes_nothing_offline() {
    let mut cluster = Cluster::start_with(&[("leader.imbalance.check.interval.seconds", "1")]);
    cluster.create_assigned("events", &[&[1, 2, 3], &[2, 1, 3], &[3, 1, 2]], &[]);
    cluster.create_assigned("lone", &[&[1]], &[]);
    let cli = Cli::of(&cluster);
    cli.refuses("cluster maintenance on 9", "the cluster has no broker 9");
    assert_eq!(
        cli.json("cluster maintenance on 1"),
        json!({"broker": 1, "maintenance": true, "moved": 1, "left": [{"topic": "lone", "partition": 0}]})
    );
    assert_eq!((leaders(&cluster, "events"), leaders(&cluster, "lone")), (vec![2, 2, 3], vec![1]));

    cluster[1].restart();
    assert_ne!(cluster.controller(), 1);
    cluster.wait_until_in_sync("events");
    cluster[3].restart();
    // The periodic election that gives 3 its partition back has passed over 1.
    wait_for_eq("the leaders", || leaders(&cluster, "events"), [2, 2, 3]);
    assert_eq!(leaders(&cluster, "lone"), [1]);
    cli.refuses("cluster elect events", "The preferred leader is in maintenance");
    assert!(cli.text("cluster status").contains("maintenance:  1\n"));

    assert!(cli.text("cluster maintenance off 1").starts_with("Broker 1 is out of maintenance"));
    assert_eq!(leaders(&cluster, "events"), [1, 2, 3]);
    assert_eq!(cli.json("cluster status")["maintenance"], json!([]));
}

#[test]
fn until_a_broker_has_caught_up_it_is_not_ready_and_no_other_may_stop() {
    let mut cluster = Cluster::start();
    let throttled = ("follower.replication.throttled.replicas", "*");
    let topic = cluster.create_assigned("events", &[&[1, 2, 3]], &[("min.insync.replicas", "2"), throttled]);
    cluster.create_assigned("lone", &[&[2]], &[]);
    let cli = Cli::of(&cluster);
    let harm = |brokers: &str| {
        let answer = run(&cli.command(&format!("cluster safe-to-stop {brokers} --json")), "");
        let facts: Value = serde_json::from_str(&answer.stdout).unwrap();
        let rows = facts["partitions"].as_array().unwrap();
        assert_eq!((answer.status.success(), &facts["safe"]), (rows.is_empty(), &json!(rows.is_empty())));
        rows.iter().map(|it| json!([it["topic"], it["would_be"]])).collect::<Value>()
    };
    let short = json!(["events", "below min.insync.replicas"]);
    assert_eq!([harm("1"), harm("2 --ignore lone")], [json!([]), json!([])]);
    assert_eq!(harm("1,2"), json!([["lone", "offline"], short]));
    cli.refuses("cluster safe-to-stop 2", "1 partition(s) would be offline, and 0 below");
    cli.refuses("cluster safe-to-stop 9", "the cluster has no broker 9");

    cluster[3].stop();
    weigh_down(&cluster, &topic, 0);
    cluster.configure_broker(None, &[("follower.replication.throttled.rate", "1000")]);
    cluster.launch();
    wait_for_readiness(&cluster, 3, 503, "catching up: 1 replica(s) are not in sync\n");
    assert_eq!([harm("1"), harm("3")], [json!([short]), json!([])]);

    cli.text("config alter --broker-defaults --delete-config follower.replication.throttled.rate");
    wait_for_readiness(&cluster, 3, 200, "ready\n");
    cluster.wait_until_in_sync("events");
    assert_eq!(harm("1"), json!([]));
}
