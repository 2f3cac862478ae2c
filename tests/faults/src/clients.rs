//! The clients of a run, which are programs of `tests/drivers`, and the topics that they work on.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use shardlog_harness::drivers::{Client, application};

use crate::cluster::Cluster;
use crate::history::Partition;
use crate::node::Node;
use crate::{Setup, admin};

/// Has `flush.messages=1`, and so no tail to lose.
pub const SYNCED_TOPIC: &str = "synced";
const TOPICS: [&str; 2] = ["cached", SYNCED_TOPIC];
const PARTITIONS: i32 = 3;
/// The key of each partition's last record. A reader exits once it has had them all.
pub const END: &str = "end";

pub const TRANSACTORS: [&str; 2] = ["transactional", "java"];
pub const PRODUCERS: [&str; 5] = ["hasty", "plain", "idempotent", TRANSACTORS[0], TRANSACTORS[1]];
pub const READERS: [&str; 3] = ["uncommitted", "classic", "consumer"];

pub fn partitions() -> Vec<Partition> {
    let of = |topic: &'static str| (0..PARTITIONS).map(move |index| Partition { topic: topic.into(), index });
    TOPICS.into_iter().flat_map(of).collect()
}

/// Waits for the brokers, and creates the clients' topics and the internal ones.
pub fn prepare(cluster: &mut Cluster, configs: &[(&str, &str)]) -> Result<()> {
    cluster.until("the brokers to start", admin::in_sync)?;
    let address = &cluster.addresses()[0];
    for topic in TOPICS {
        let flush = (topic == SYNCED_TOPIC).then_some(("flush.messages", "1"));
        let configs = [configs, flush.as_slice(), &[("internal.segment.bytes", "262144")]].concat();
        cluster.until("a topic", |_| admin::create_topic(address, topic, PARTITIONS, &configs))?;
    }
    for kind in [0, 1] {
        cluster.until("an internal topic", |_| admin::coordinator(address, kind, "any"))?;
    }
    Ok(())
}

/// The client in one of the roles of `tests/drivers/README.md`.
pub fn client(setup: &Setup, cluster: &Cluster, role: &str) -> Result<Node> {
    let (mut command, library) = if role == "java" {
        (application("FaultWorkload"), Client::Java)
    } else {
        let python = shardlog_kafka::cache_dir()?.join("tests/python/venv/bin/python");
        ensure!(python.exists(), "{} is missing: run tests/install", python.display());
        let mut command = Command::new(python);
        command
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("drivers/python/workload.py"))
            .arg(role);
        (command, Client::Librdkafka)
    };
    command.args([cluster.addresses().join(","), TOPICS.join(","), PARTITIONS.to_string()]);
    command.args(library.impatient_settings());
    Ok(Node::new(role.into(), command, &setup.dir))
}
