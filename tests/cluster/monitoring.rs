//! A cluster's metrics, and the dashboard and alert rules that use them, under Prometheus's `promtool`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use shardlog_harness::{Batch, Cluster, drivers, run, wait_for, wait_for_eq, wait_until};

use crate::common::{outcome, produce};

const DASHBOARD: &str = include_str!("../../monitoring/dashboard.json");
const ALERTS: &str = include_str!("../../monitoring/alerts.yml");

#[track_caller]
fn promtool(args: &[&str], input: &str) -> String {
    let mut command = Command::new(drivers::promtool());
    let finished =
        run(command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring")).args(args), input);
    assert_eq!(finished.stderr, "");
    finished.success()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn metrics_in(text: &str) -> impl Iterator<Item = &str> {
    words(text).filter(|word| word.starts_with("shardlog_") || word.starts_with("process_"))
}

/// Each of the dashboard's queries, with its legend.
fn queries() -> Vec<(String, String)> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|it| it["targets"].as_array());
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    targets.flatten().map(|it| (text(&it["expr"]), text(&it["legendFormat"]))).collect()
}

#[test]
fn promtool_accepts_the_rules_and_the_dashboards_queries() {
    promtool(&["check", "rules", "--lint-fatal", "alerts.yml"], "");
    promtool(&["test", "rules", "alerts.test.yml"], "");

    let rule = |(number, (query, _)): (usize, (String, String))| json!({ "record": format!("query_{number}"), "expr": query.replace("$__rate_interval", "1m") });
    let rules = Vec::from_iter(queries().into_iter().enumerate().map(rule));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string())
        .unwrap();
    let verdict = promtool(&["check", "rules", file.path().to_str().unwrap()], "");
    assert!(rules.len() > 30 && verdict.contains(&format!("{} rules found", rules.len())), "{verdict}");
}

#[test]
fn a_cluster_has_every_series_that_the_dashboard_and_rules_name() {
    let mut cluster =
        Cluster::start_with(&[("request.slow.ms", "200"), ("offsets.topic.num.partitions", "1")]);
    // Whichever broker coordinates the group has to ask the other two.
    let spread = cluster.create_assigned("spread", &[&[1], &[2], &[3]], &[]);
    for partition in 0..3 {
        cluster.append(&spread, partition, &Batch::of(["x"; 10]));
        cluster.commit("readers", "spread", partition, partition.into());
    }
    let coordinator = cluster.coordinator("readers");
    let lag = || cluster[coordinator].metrics().sum("shardlog_group_lag_records", &[("group", "readers")]);
    wait_for_eq("the lag of all partitions", lag, 27.0);

    let topic = cluster.create_assigned("events", &[&[1, 2]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    let mut connection = cluster[1].connect();
    assert_ne!(connection.fetch(&topic, 0, 99).error_code, 0);
    cluster[2].freeze();
    let pending = connection.send(&produce(&topic, "b"));
    wait_until("the follower to be behind", || {
        cluster[1].metrics().sum("shardlog_follower_lag_records", &[("follower", "2")]) == 1.0
    });
    std::thread::sleep(Duration::from_millis(200));
    cluster[2].thaw();
    assert_eq!(outcome(connection.receive(pending)), Ok(1));
    wait_for("the wait to be put down to replication", || {
        let slow: Vec<Value> = serde_json::from_str(&cluster[1].http_get("/api/slow-requests").body).unwrap();
        slow.into_iter().find(|it| it["topic"] == "events" && it["replication_ms"].as_f64() >= Some(200.0))
    });

    let mut labels = BTreeMap::<String, BTreeSet<String>>::new();
    for id in cluster.ids() {
        let scrape = cluster[id].http_get("/metrics").body;
        assert_eq!(promtool(&["check", "metrics"], &scrape), "");
        for sample in scrape.lines().filter(|line| !line.starts_with('#')) {
            let mut words = words(sample).map(str::to_owned);
            labels.entry(words.next().unwrap()).or_default().extend(words);
        }
    }
    let named = BTreeSet::from_iter(metrics_in(DASHBOARD).chain(metrics_in(ALERTS)));
    assert!(named.len() > 40);
    assert_eq!(Vec::from_iter(named.into_iter().filter(|name| !labels.contains_key(*name))), [""; 0]);
    for (query, legend) in queries() {
        let shown = legend.split("{{").skip(1).filter_map(|rest| words(rest).next());
        for label in shown.filter(|&label| label != "instance") {
            assert!(metrics_in(&query).all(|name| labels[name].contains(label)), "no {label} in {query}");
        }
    }

    let count = |cluster: &Cluster, name| cluster[1].metrics().sum(name, &[]);
    let [shrinks, expands] = ["shardlog_isr_shrinks_total", "shardlog_isr_expands_total"];
    let before = [shrinks, expands, "shardlog_leader_changes_total"].map(|name| count(&cluster, name));
    cluster[2].stop();
    wait_until("the ISR to shrink", || count(&cluster, shrinks) > before[0]);
    cluster[2].launch();
    wait_until("it to grow again", || count(&cluster, expands) > before[1]);
    wait_until("a leader to return", || count(&cluster, "shardlog_leader_changes_total") > before[2]);
    assert!(count(&cluster, "shardlog_controller_commits_total") > 0.0);
}
