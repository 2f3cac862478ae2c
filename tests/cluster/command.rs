//! Our command line, aimed at a cluster.

use std::process::Command;

use serde_json::Value;
use shardlog_harness::{Batch, Cluster, Topic, run, shardlog};

/// The brokers' addresses. Arguments are separated by spaces.
pub struct Cli(pub String);

impl Cli {
    pub fn of(cluster: &Cluster) -> Cli {
        Cli(cluster.bootstrap())
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = shardlog();
        command.args(line.split(' ')).args(["--bootstrap-server", &self.0, "--request-timeout-ms", "60000"]);
        command
    }

    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        run(&self.command(line), "").success()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, complaint: &str) {
        let finished = run(&self.command(line), "");
        assert_eq!(finished.status.code(), Some(1), "{finished:?}");
        assert!(finished.stderr.contains(complaint), "{finished:?}");
    }
}

/// Gives a partition more than a throttle of 1,000 bytes a second lets through in any test, and returns its values.
#[track_caller]
pub fn weigh_down(cluster: &Cluster, topic: &Topic, partition: i32) -> Vec<String> {
    let values = vec!["x".repeat(700_000); 4];
    values.iter().for_each(|value| _ = cluster.append(topic, partition, &Batch::of([value])));
    values
}
