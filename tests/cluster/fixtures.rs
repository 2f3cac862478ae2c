//! A cluster's etcd keys and data directories, as earlier builds left them, open whole. Keys of a later format are
//! refused.

#[path = "../fixtures/mod.rs"]
mod contents;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use contents::{EDITIONS, SECURED, SETTINGS, TOPICS, archive, ask};
use serde_json::json;
use shardlog_harness::{Cluster, Etcd, Placement, run};

use crate::membership::{assert_refused, launched};

const DUMP: &str = "etcd.json";
const INTERNAL_TOPICS: [&str; 2] = ["__consumer_offsets", "__transaction_state"];
/// Its version counts the writes, so in a dump that stands for its value.
const WRITES: &str = "/shardlog/writes";

fn dump(etcd: &Etcd, path: &Path) {
    let as_text = |(key, value)| (key, String::from_utf8(value).unwrap());
    let mut keys = BTreeMap::from_iter(etcd.contents().into_iter().map(as_text));
    let writes = etcd.call("kv/range", &json!({ "key": BASE64_STANDARD.encode(WRITES) }));
    keys.insert(WRITES.into(), writes["kvs"][0]["version"].as_str().unwrap().into());
    fs::write(path, serde_json::to_string_pretty(&keys).unwrap()).unwrap();
}

fn load(etcd: &Etcd, path: &Path) {
    let mut keys: BTreeMap<String, String> = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    (0..keys.remove(WRITES).unwrap().parse().unwrap()).for_each(|_: u32| etcd.put(WRITES, ""));
    keys.iter().for_each(|(key, value)| etcd.put(key, value));
}

fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-r").args([from, to]), "").success();
}

#[test]
#[ignore = "writes an archive into the source tree"]
fn write_the_next_edition() {
    let (mut cluster, edition) = (Cluster::stopped(3, &SETTINGS), contents::first_missing_edition("cluster"));
    let _logins = (edition >= SECURED).then(|| [1, 2, 3].map(|id| contents::secure(&mut cluster[id])));
    cluster[1].launch();
    contents::fill(&mut cluster[1], edition);
    cluster.launch();
    for topic in TOPICS {
        ask(&cluster[1], &format!("cluster reassign {topic} --replicas 1,2,3"));
    }
    INTERNAL_TOPICS.iter().for_each(|topic| _ = cluster.wait_for_isr(topic, 0, &[1, 2, 3]));
    if edition >= SECURED {
        ask(&cluster[1], "cluster maintenance on 3");
    }
    let dir = tempfile::tempdir().unwrap();
    for id in [3, 2, 1] {
        cluster[id].stop();
        copy(&cluster[id].data_dir(), &dir.path().join(id.to_string()));
    }
    dump(&cluster.etcd, &dir.path().join(DUMP));
    contents::pack(dir.path(), &archive("cluster", edition));
}

#[test]
fn every_edition_opens_whole() {
    for edition in EDITIONS {
        let (mut cluster, dir) = (Cluster::stopped(3, &SETTINGS), tempfile::tempdir().unwrap());
        contents::unpack(&archive("cluster", edition), dir.path());
        load(&cluster.etcd, &dir.path().join(DUMP));
        let logins = [1, 2, 3].map(|id| {
            copy(&dir.path().join(id.to_string()), &cluster[id].data_dir());
            contents::secure(&mut cluster[id])
        });
        cluster.launch();
        for topic in TOPICS.iter().chain(&INTERNAL_TOPICS) {
            let is_as_left = |it: &Placement| it.leader == Some(1) && it.isr == [1, 2, 3];
            cluster.wait_for_topic(topic, "broker 1 to lead", |all| all.iter().all(is_as_left));
        }
        contents::check(&cluster[1], edition, &logins[0]);
        let defaults = ask(&cluster[1], "config describe --broker-defaults");
        assert_eq!(defaults.contains("maintenance.brokers"), edition >= SECURED, "{defaults}");
        for topic in ["codecs", "idempotent", "transactional"] {
            cluster.wait_until_identical(topic);
        }
        for output in [1, 2, 3].map(|id| cluster[id].output()) {
            assert!(
                ["stray", "was missing", "damaged"].iter().all(|word| !output.contains(word)),
                "{output}"
            );
        }
    }
}

#[test]
fn keys_of_a_newer_format_stop_a_broker_and_keep_it_from_starting() {
    let mut cluster = launched(1, &[]);
    cluster.etcd.put("/shardlog/v77/cluster", "?");
    assert!(cluster[1].wait_for_exit().stderr.contains("format version 77"));
    assert_refused(&cluster[1], &["format version 77", "run a newer shardlog"]);
}
