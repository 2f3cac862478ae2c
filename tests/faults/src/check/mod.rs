//! The checker. It holds each client's history against the logs as they are at the end, and does no I/O.
//! What is committed it works out from the markers in the logs, and not from anything that a broker says.

mod readers;
#[cfg(test)]
mod tests;
mod writers;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};

use crate::clients::END;
use crate::history::{Content, Entry, Event, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    /// Acknowledged or committed, and not in the log; or in the log, and passed over by a reader.
    Lost,
    Duplicated,
    Reordered,
    /// Visible, though its transaction was not committed.
    Aborted,
    /// A transaction is visible in part.
    Torn,
    /// Replicas, readers or acknowledgements disagree on what an offset holds.
    Inconsistent,
    /// In a log that nobody sent it to.
    Phantom,
}

#[derive(Default)]
pub struct Report {
    pub anomalies: BTreeMap<Anomaly, Vec<String>>,
    /// How much was checked, by name.
    pub counts: BTreeMap<&'static str, usize>,
}

impl Report {
    fn add(&mut self, anomaly: Anomaly, detail: String) {
        self.anomalies.entry(anomaly).or_default().push(detail);
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }
}

#[derive(Clone, Copy)]
struct Stored<'a> {
    partition: &'a str,
    offset: i64,
    key: &'a str,
    producer_epoch: i16,
    /// To `read_committed`.
    visible: bool,
}

pub struct Checker<'a> {
    logs: BTreeMap<&'a str, BTreeMap<i64, Stored<'a>>>,
    /// The copies of each key, until a history says that it was sent.
    unclaimed: HashMap<&'a str, Vec<Stored<'a>>>,
    report: Report,
}

impl<'a> Checker<'a> {
    /// Takes the replicas of each partition, by its name.
    pub fn new(partitions: &'a BTreeMap<String, Vec<Vec<Entry>>>) -> Self {
        let mut checker =
            Self { logs: BTreeMap::new(), unclaimed: HashMap::new(), report: Report::default() };
        for (partition, replicas) in partitions {
            checker.compare(partition, replicas);
            let log = records(partition, &replicas[0]);
            log.values().for_each(|stored| checker.unclaimed.entry(stored.key).or_default().push(*stored));
            checker.logs.insert(partition, log);
        }
        checker.unclaimed.remove(END);
        checker
    }

    fn compare(&mut self, partition: &str, replicas: &[Vec<Entry>]) {
        let first = &replicas[0];
        for other in &replicas[1..] {
            if let Some(at) = (0..first.len().max(other.len())).find(|&at| first.get(at) != other.get(at)) {
                let detail =
                    format!("replicas of {partition} hold {:?} and {:?}", first.get(at), other.get(at));
                self.report.add(Anomaly::Inconsistent, detail);
            }
        }
        if let Some((due, entry)) = (0..).zip(first).find(|(due, entry)| entry.offset != *due) {
            self.report.add(Anomaly::Inconsistent, format!("{partition} has {entry:?} where {due} is due"));
        }
        if let Some(pair) = first.windows(2).find(|pair| pair[1].leader_epoch < pair[0].leader_epoch) {
            self.report
                .add(Anomaly::Reordered, format!("the leader epoch of {partition} goes back: {pair:?}"));
        }
    }

    /// Takes all that one client printed, over all of its launches.
    pub fn check(&mut self, client: &str, history: &str) -> Result<()> {
        let events = history.lines().map(Event::parse).collect::<Result<Vec<_>>>()?;
        let Some(&Event::Start(kind)) = events.first() else { bail!("{client} never started") };
        match kind {
            Kind::ReadUncommitted | Kind::ReadCommitted => self.check_reader(client, kind, &events),
            _ => self.check_writer(kind, &events),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Report {
        for Stored { partition, offset, key, .. } in self.unclaimed.into_values().flatten() {
            self.report.add(Anomaly::Phantom, format!("nobody sent {key}, at {offset} of {partition}"));
        }
        self.report
    }
}

/// By offset. A record of a transaction shares the fate of its producer's next marker.
fn records<'a>(partition: &'a str, log: &'a [Entry]) -> BTreeMap<i64, Stored<'a>> {
    let (mut fates, mut records) = (HashMap::new(), BTreeMap::new());
    for entry in log.iter().rev() {
        match &entry.content {
            Content::Marker { producer, commits } => _ = fates.insert(producer, *commits),
            Content::Record { key, producer } => {
                let visible = producer.as_ref().is_none_or(|id| fates.get(id) == Some(&true));
                let Entry { offset, producer_epoch, .. } = *entry;
                records.insert(offset, Stored { partition, offset, key, producer_epoch, visible });
            }
        }
    }
    records
}
