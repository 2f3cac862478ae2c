//! The soak: a steady load, with clients, groups, transactional ids and topics that come and go, and no faults.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::clients::{self, PRODUCERS, READERS};
use crate::cluster::{Cluster, ETCD_PORT, addresses};
use crate::node::status_of;
use crate::{Setup, admin};

/// What a broker rightly keeps for hours or days, it here keeps for seconds.
const SETTINGS: &[&str] = &[
    "etcd.compaction.interval.ms=5000",
    "log.initial.task.delay.ms=0",
    "log.retention.check.interval.ms=1000",
    "log.cleaner.delete.retention.ms=5000",
    "log.roll.ms=10000",
    "log.io.cache.bytes=1048576",
    "offsets.retention.minutes=1",
    "offsets.retention.check.interval.ms=1000",
    "producer.id.expiration.ms=10000",
    "producer.id.expiration.check.interval.ms=1000",
    "transactional.id.expiration.ms=10000",
];
const SAMPLES: u32 = 120;
/// Growth counts only if it is beyond this share, and beyond a gauge's own slack too.
const TOLERANCE: f64 = 0.05;

#[derive(Default)]
struct Gauge {
    slack: u64,
    samples: Vec<u64>,
}

impl Gauge {
    /// The medians of the second and of the last third. The first is for warming up.
    fn levels(&self) -> [u64; 2] {
        let third = self.samples.len() / 3;
        [&self.samples[third..2 * third], &self.samples[2 * third..]].map(|part| {
            let mut sorted = part.to_vec();
            sorted.sort();
            sorted[sorted.len() / 2]
        })
    }

    fn is_flat(&self) -> bool {
        let [earlier, later] = self.levels();
        later <= earlier + self.slack.max((earlier as f64 * TOLERANCE) as u64)
    }
}

pub fn soak(setup: &Setup) -> Result<()> {
    let mut cluster = Cluster::start(setup, SETTINGS)?;
    clients::prepare(&mut cluster, &[("retention.ms", "20000")])?;
    for role in PRODUCERS.iter().chain(&READERS) {
        cluster.clients.push(clients::client(setup, &cluster, role)?);
    }
    let visits = setup.dir.join("churn.history");
    let mut churn = clients::client(setup, &cluster, "churn")?;
    churn.output = Some(visits.clone());
    cluster.clients.push(churn);

    let (mut gauges, mut visited) = (BTreeMap::<String, Gauge>::new(), 0);
    let (mut table, started) = (File::create(setup.dir.join("samples.csv"))?, Instant::now());
    for number in 1..=SAMPLES {
        cluster.sleep_until(started + setup.duration * number / SAMPLES)?;
        for (name, slack, value) in cluster.until("a sample", sample)? {
            writeln!(table, "{},{name},{value}", started.elapsed().as_secs())?;
            gauges.entry(name).or_insert(Gauge { slack, samples: Vec::new() }).samples.push(value);
        }
        // A cluster that has stalled is flat too.
        if number % (SAMPLES / 3) == 0 {
            let before = std::mem::replace(&mut visited, fs::read_to_string(&visits)?.lines().count());
            println!("{:6.0?}: {visited} topics have come and gone, with their clients", started.elapsed());
            ensure!(visited > before, "the load has stalled, or the soak is too short");
        }
    }

    println!("{:32} {:>12} {:>12}", "median of", "second third", "last third");
    for (name, gauge) in &gauges {
        let [earlier, later] = gauge.levels();
        println!("{name:32} {earlier:12} {later:12}  {}", if gauge.is_flat() { "flat" } else { "GROWS" });
    }
    ensure!(gauges.values().all(Gauge::is_flat), "something keeps growing; see samples.csv");
    Ok(())
}

/// Each gauge's name, slack and value.
fn sample(cluster: &Cluster) -> Result<Vec<(String, u64, u64)>> {
    let mut samples = Vec::new();
    for broker in &cluster.brokers {
        let pid = broker.node.pid().context("a broker is down")?;
        let gauges = [
            ("resident KiB", 2048, status_of(pid, "VmRSS")?.parse()?),
            ("descriptors", 16, fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64),
            ("mappings", 16, fs::read_to_string(format!("/proc/{pid}/maps"))?.lines().count() as u64),
        ];
        samples.extend(
            gauges.map(|(name, slack, value)| (format!("{} {name}", broker.node.name), slack, value)),
        );
    }
    let member = &addresses(&cluster.etcd, ETCD_PORT)[0];
    let ask = |path, request, field: &str| -> Result<u64> {
        let reply: Value = serde_json::from_str(&admin::http(member, path, Some(request))?)?;
        Ok(reply[field].as_str().with_context(|| format!("etcd gave no {field}"))?.parse()?)
    };
    let every_key = json!({ "key": "AA==", "range_end": "AA==", "count_only": true });
    samples.push(("etcd keys".into(), 16, ask("/v3/kv/range", every_key, "count")?));
    samples.push(("etcd KiB".into(), 128, ask("/v3/maintenance/status", json!({}), "dbSize")? / 1024));
    Ok(samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(value: fn(u64) -> u64) -> bool {
        Gauge { slack: 16, samples: (0..120).map(value).collect() }.is_flat()
    }

    #[test]
    fn warming_up_noise_and_spikes_are_flat() {
        assert!(is_flat(|at| 100 * at.min(40)));
        assert!(is_flat(|at| 1000 + at % 7 * 100));
        assert!(is_flat(|at| if at > 110 { 9000 } else { 1000 }));
    }

    #[test]
    fn a_leak_is_not_flat() {
        assert!(!is_flat(|at| 100 + at));
        assert!(!is_flat(|at| 1000 + at % 7 * 100 + at * 5));
    }
}
