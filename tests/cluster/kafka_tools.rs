//! Apache Kafka's reassign-partitions and leader-election tools, unchanged.

use serde_json::json;
use shardlog_harness::{Cluster, run};

use crate::command::{Cli, weigh_down};

/// Runs a class of `org.apache.kafka.tools`, and returns all that it says. `args` is split at spaces, and
/// `FILE` in it is a file that holds `contents`.
#[track_caller]
fn tool(cluster: &Cluster, class: &str, args: &str, contents: impl ToString) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents.to_string()).unwrap();
    let mut command = shardlog_kafka::tool(&format!("org.apache.kafka.tools.{class}")).unwrap();
    command.args(["--bootstrap-server", &cluster.bootstrap()]);
    command.args(args.split(' ').map(|arg| if arg == "FILE" { file.path() } else { arg.as_ref() }));
    run(&command, "").success()
}

#[track_caller]
fn assert_says(output: &str, words: &str) {
    assert!(output.contains(words), "no {words:?} in:\n{output}");
}

#[test]
fn reassign_partitions_generates_throttles_lists_cancels_executes_and_verifies() {
    let cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &[]);
    let values = weigh_down(&cluster, &topic, 0);
    let reassign = |args: &str, file: &str| tool(&cluster, "reassign.ReassignPartitionsCommand", args, file);
    let topics = json!({"version": 1, "topics": [{"topic": "events"}]}).to_string();
    let generated = reassign("--generate --broker-list 2,3 --topics-to-move-json-file FILE", &topics);
    let plan = generated.trim_end().lines().last().unwrap();
    let with_plan = |args: &str| reassign(&format!("{args} --reassignment-json-file FILE"), plan);

    assert_says(
        &with_plan("--execute --throttle 1000"),
        "Successfully started partition reassignment for events-0",
    );
    assert_says(&reassign("--list", ""), "adding: 3. removing: 1.");
    assert_says(&with_plan("--cancel --preserve-throttles"), "Successfully cancelled partition reassignment");
    cluster.wait_for_partition("events", 0, "the old replicas", |placement| placement.replicas == [1, 2]);

    cluster.reassign("events", 0, &[2, 3]);
    assert_says(&with_plan("--verify"), "events-0 is still in progress");
    assert_says(&with_plan("--execute --additional --throttle 1000000000"), "set to 1000000000 B/s");
    cluster.wait_for_isr("events", 0, &[2, 3]);
    assert_says(&with_plan("--verify"), "events-0 is completed");
    let cli = Cli::of(&cluster);
    for subject in ["--topic events", "--broker 1", "--broker 3"] {
        let settings = cli.text(&format!("config describe {subject}"));
        assert!(!settings.contains("throttled"), "{settings}");
    }
    assert!(cluster.read_values(&topic, 0) == values);
}

#[test]
fn leader_election_holds_preferred_and_unclean_elections() {
    let mut cluster = Cluster::start();
    cluster.create_assigned("events", &[&[2, 3], &[1, 2]], &[]);
    let elect = |cluster: &Cluster, args: &str| tool(cluster, "LeaderElectionCommand", args, "");
    cluster[2].restart();
    assert_eq!(cluster.wait_until_in_sync("events")[0].leader, Some(3));
    let elected = elect(&cluster, "--election-type preferred --all-topic-partitions");
    assert_eq!(elected.trim(), "Successfully completed leader election (PREFERRED) for partitions events-0");
    assert_eq!(cluster.leader("events", 0), 2);

    cluster[3].stop();
    cluster[2].stop();
    cluster[3].launch();
    cluster.wait_for_partition("events", 0, "no leader", |placement| placement.leader.is_none());
    let both =
        json!({"partitions": [{"topic": "events", "partition": 0}, {"topic": "events", "partition": 1}]});
    let elected =
        tool(&cluster, "LeaderElectionCommand", "--election-type unclean --path-to-json-file FILE", both);
    assert_says(&elected, "(UNCLEAN) for partitions events-0");
    assert_says(&elected, "Valid replica already elected for partitions events-1");
    assert_eq!(cluster.leader("events", 0), 3);
}
