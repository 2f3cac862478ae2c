//! A run under faults: rounds of them, a demand for progress after each, and then the audit.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::audit::audit;
use crate::clients::{self, END, PRODUCERS, READERS, TRANSACTORS};
use crate::cluster::Cluster;
use crate::history::Partition;
use crate::marks::Marks;
use crate::nemesis::Nemesis;
use crate::{Setup, admin, schedule};

/// The name of this program's own writes.
const PROBE: &str = "probe";
/// A burst of so many large records has the brokers pad the log, which the clients write too little for.
const BURST: (usize, usize) = (14, 20_000);
/// Starts when the faults are over, so that it sees what the last leaders make of the whole logs.
const LATE_READER: &str = "committed";

struct Run<'a> {
    setup: &'a Setup,
    cluster: Cluster,
    probes: File,
    probes_sent: usize,
}

pub fn run(setup: &Setup) -> Result<()> {
    let mut probes = File::create(history(setup, PROBE))?;
    writeln!(probes, "start plain")?;
    let mut run = Run { setup, cluster: Cluster::start(setup, &[])?, probes, probes_sent: 0 };
    clients::prepare(&mut run.cluster, &[("retention.ms", "-1")])?;
    PRODUCERS.iter().chain(&READERS).try_for_each(|role| run.add_client(role))?;
    let everyone = [&PRODUCERS[..], &READERS].concat();
    run.recovers(&everyone)?;

    let partitions = run.cluster.until("full ISRs", admin::in_sync)?.into_keys().collect();
    let mut nemesis = Nemesis::new(setup, &run.cluster, partitions)?;
    let marks = Marks::start(run.cluster.addresses());
    let (mut random, started) = (Rng::with_seed(setup.seed), Instant::now());
    for round in (1..).take_while(|&round| round == 1 || started.elapsed() < setup.duration) {
        run.burst()?;
        nemesis.carry_out(&mut run.cluster, &schedule::round(&mut random, setup.brokers))?;
        let healed = Instant::now();
        run.recovers(&everyone).with_context(|| format!("after round {round}"))?;
        println!(
            "{:6.0?}: round {round} is over; all flowed {:.1?} after healing",
            started.elapsed(),
            healed.elapsed()
        );
    }
    println!("faults: {:?}; {} unsynced bytes dropped", nemesis.counts(), nemesis.bytes_dropped);
    println!("{} segments were padded when their broker died", nemesis.padded_segments);
    drop(nemesis);

    println!("{} offset commits stand", marks.audit(&mut run.cluster)?);
    run.wind_down()?;
    run.audit()
}

impl Run<'_> {
    fn add_client(&mut self, role: &str) -> Result<()> {
        let mut client = clients::client(self.setup, &self.cluster, role)?;
        client.output = Some(history(self.setup, role));
        self.cluster.clients.push(client);
        self.cluster.tend()
    }

    /// Writes until a record is acknowledged, and gives its offset.
    fn probe(&mut self, partition: &Partition, value: &str) -> Result<i64> {
        self.cluster.until(&format!("a write to {partition}"), |cluster| {
            self.probes_sent += 1;
            let key = format!("{PROBE}:{}", self.probes_sent);
            writeln!(self.probes, "send {partition} {key}")?;
            let offset = admin::append(&leader(cluster, partition)?, partition, &key, value)?;
            writeln!(self.probes, "ack {key} {offset}")?;
            Ok(offset)
        })
    }

    fn burst(&mut self) -> Result<()> {
        let (records, value) = (BURST.0, "x".repeat(BURST.1));
        for partition in clients::partitions() {
            (0..records).try_for_each(|_| self.probe(&partition, &value).map(drop))?;
        }
        Ok(())
    }

    /// Requires that every replica catches up, every partition takes a record and shows it to `read_committed`,
    /// and each of these clients gets on.
    fn recovers(&mut self, roles: &[&str]) -> Result<()> {
        let lengths = roles.iter().map(|role| Ok(history(self.setup, role).metadata()?.len()));
        let lengths = lengths.collect::<Result<Vec<_>>>()?;
        self.cluster.until("full ISRs", admin::in_sync)?;
        for partition in clients::partitions() {
            let offset = self.probe(&partition, "")?;
            self.cluster.until(&format!("the transactions in {partition} to end"), |cluster| {
                let stable = admin::last_stable_offset(&leader(cluster, &partition)?, &partition)?;
                ensure!(stable > offset, "its last stable offset is {stable}, which is not past {offset}");
                Ok(())
            })?;
        }
        for (role, length) in roles.iter().zip(lengths) {
            let success = match role {
                _ if TRANSACTORS.contains(role) => "committed",
                _ if READERS.contains(role) => "read ",
                _ => "ack ",
            };
            self.cluster.until(&format!("the {role} client to get on"), |_| {
                let (mut file, mut news) = (File::open(history(self.setup, role))?, String::new());
                file.seek(SeekFrom::Start(length))?;
                file.read_to_string(&mut news)?;
                ensure!(news.contains(&format!("\n{success}")), "its last line is {:?}", news.lines().last());
                Ok(())
            })?;
        }
        self.cluster.until("full ISRs", admin::in_sync).map(drop)
    }

    /// Stops the producers, ends each partition, and waits until every reader has got there.
    fn wind_down(&mut self) -> Result<()> {
        self.add_client(LATE_READER)?;
        for client in &mut self.cluster.clients {
            if PRODUCERS.contains(&client.name.as_str()) { client.stop()? } else { client.let_end() }
        }
        self.wait_for_exits(&PRODUCERS)?;
        self.recovers(&[])?;
        for partition in clients::partitions() {
            self.cluster.until("a last write", |cluster| {
                admin::append(&leader(cluster, &partition)?, &partition, END, "")
            })?;
        }
        self.wait_for_exits(&[&READERS[..], &[LATE_READER]].concat())
    }

    fn wait_for_exits(&mut self, roles: &[&str]) -> Result<()> {
        self.cluster.until("clients to finish", |cluster| {
            let running = cluster.clients.iter().filter(|client| client.pid().is_some());
            let late: Vec<_> =
                running.map(|it| it.name.as_str()).filter(|name| roles.contains(name)).collect();
            ensure!(late.is_empty(), "{late:?} still run");
            Ok(())
        })
    }

    fn audit(mut self) -> Result<()> {
        let placements = self.cluster.until("full ISRs", admin::in_sync)?;
        for broker in &mut self.cluster.brokers {
            broker.node.kill();
            let log = fs::read(&broker.node.log)?;
            ensure!(!String::from_utf8_lossy(&log).contains("panicked at"), "{} panicked", broker.node.name);
        }
        let data = |&id: &usize| self.cluster.brokers[id].data.clone();
        audit(&self.setup.dir, |partition| placements[partition].replicas.iter().map(data).collect())
    }
}

fn history(setup: &Setup, role: &str) -> PathBuf {
    setup.dir.join(format!("{role}.history"))
}

fn leader(cluster: &Cluster, partition: &Partition) -> Result<String> {
    Ok(cluster.addresses().swap_remove(admin::in_sync(cluster)?[partition].leader))
}
