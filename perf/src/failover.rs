//! The longest that a partition goes without an acknowledgement, when one of three brokers fails.
//!
//! Three producers write throughout, each to a topic of its own, so one fault gives a figure for each.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use shardlog_bench::Topic;
use shardlog_harness::drivers::{Ack, Client, Counter};

use crate::Setup;
use crate::admin::{TIMEOUT, retry};
use crate::cluster::Cluster;
use crate::table::{Better, Table};

const PARTITIONS: usize = 6;
/// Longer than the 60 s after which librdkafka gives up on a request, and shorter than the 120 s after which Java
/// gives up on a record.
const LONGEST_OUTAGE_SECONDS: f64 = 75.0;
const POLL: Duration = Duration::from_millis(50);
/// The launcher lengthens this one; here it must be Kafka's default.
const KAFKA_DETECTION: [(&str, &str); 1] = [("broker.session.timeout.ms", "9000")];

const PRODUCERS: [(&str, Client, bool); 3] = [
    ("tuned", Client::Librdkafka, true),
    ("librdkafka", Client::Librdkafka, false),
    ("Java", Client::Java, false),
];

type Fault = fn(&mut Trial) -> Result<()>;
const FAULTS: [(&str, Fault); 4] = [
    ("kill-leader", |trial| trial.kill(trial.cluster.other_than_controller()?)),
    ("kill-controller", |trial| trial.kill(trial.cluster.controller()?)),
    ("freeze-leader", Trial::freeze),
    ("rolling-restart", Trial::restart_in_turn),
];

struct Trial {
    producers: Vec<Counter>,
    cluster: Cluster,
    longest_outage: Duration,
    /// The producers that were still waiting when the last outage was ended for them.
    waited_it_out: Vec<&'static str>,
}

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("Failover: the longest gap in acknowledgements, with {}", setup.placement.describe());
    let mut table = setup.table_beside_kafka(title);
    for column in 0..setup.columns() {
        // A round takes Kafka several minutes.
        let (cluster, rounds) = match column {
            0 => (Cluster::shardlog(setup)?, setup.rounds(3)),
            _ => (Cluster::kafka(setup, &KAFKA_DETECTION)?, setup.rounds(3).div_ceil(3)),
        };
        let mut trial = Trial::start(setup, cluster)?;
        for (name, fault) in (0..rounds).flat_map(|_| FAULTS) {
            let gaps = trial.gaps_during(setup, fault).with_context(|| trial.cluster.blame(name))?;
            for ((producer, ..), gap) in PRODUCERS.iter().zip(gaps) {
                table.record(&format!("{name} {producer}-s"), Better::Lower, column, gap.as_secs_f64());
            }
            for producer in trial.waited_it_out.drain(..) {
                let brokers = trial.cluster.name();
                table.note(format!(
                    "{name}, {brokers}: the {producer} producer went on only once the broker was back."
                ));
            }
        }
        trial.audit()?;
    }
    Ok(table)
}

fn topic(producer: &str) -> String {
    format!("failover-{producer}")
}

impl Trial {
    fn start(setup: &Setup, cluster: Cluster) -> Result<Trial> {
        let mut producers = Vec::new();
        for (name, client, tuned) in PRODUCERS {
            cluster.create(&topic(name), PARTITIONS as i32)?;
            let settings = if tuned { client.impatient_settings() } else { Vec::new() };
            producers.push(client.count(&cluster.addresses().join(","), &topic(name), PARTITIONS, &settings));
        }
        let longest_outage = Duration::from_secs_f64(
            setup.seconds(LONGEST_OUTAGE_SECONDS).clamp(15.0, LONGEST_OUTAGE_SECONDS),
        );
        Ok(Trial { producers, cluster, longest_outage, waited_it_out: Vec::new() })
    }

    /// For each producer, from just before the fault until the cluster is whole again.
    fn gaps_during(&mut self, setup: &Setup, fault: Fault) -> Result<Vec<Duration>> {
        self.cluster.even_out()?;
        self.wait_for_acks();
        std::thread::sleep(Duration::from_secs_f64(setup.seconds(2.0)));
        let counts = |producer: &mut Counter| producer.acks().iter().map(Vec::len).collect();
        let before: Vec<Vec<usize>> = self.producers.iter_mut().map(counts).collect();
        fault(self)?;
        self.wait_for_acks();
        Ok(self
            .producers
            .iter_mut()
            .zip(before)
            .map(|(one, before)| longest_gap(one.acks(), &before))
            .collect())
    }

    fn kill(&mut self, index: usize) -> Result<()> {
        self.cluster.servers[index].end(SIGKILL)?;
        self.let_producers_recover();
        self.cluster.servers[index].relaunch()?;
        self.cluster.wait_until_whole()
    }

    fn freeze(&mut self) -> Result<()> {
        let index = self.cluster.other_than_controller()?;
        self.cluster.servers[index].freeze()?;
        self.let_producers_recover();
        self.cluster.servers[index].thaw()?;
        self.cluster.wait_until_whole()
    }

    fn restart_in_turn(&mut self) -> Result<()> {
        for index in 0..self.cluster.servers.len() {
            self.cluster.servers[index].end(SIGTERM)?;
            self.let_producers_recover();
            self.cluster.servers[index].relaunch()?;
            self.cluster.wait_until_whole()?;
        }
        Ok(())
    }

    /// Waits, up to the longest outage, until every partition acknowledges again.
    fn let_producers_recover(&mut self) {
        // A signal takes a moment, in which a few more records may be acknowledged.
        let due: Vec<_> = self.producers.iter_mut().map(|producer| producer.sent() + 10).collect();
        let mut waiting = Vec::new();
        let _ = retry(POLL, self.longest_outage, || {
            waiting.clear();
            for (((name, ..), producer), due) in PRODUCERS.iter().zip(&mut self.producers).zip(&due) {
                waiting.extend(producer.acks().iter().any(|acks| acks.len() <= *due).then_some(*name));
            }
            ensure!(waiting.is_empty(), "a producer still waits");
            Ok(())
        });
        self.waited_it_out.extend(waiting);
    }

    fn wait_for_acks(&mut self) {
        self.producers.iter_mut().for_each(|producer| _ = producer.wait_for_new_acks());
    }

    /// Each record must have been acknowledged once, at the right offset, and the logs hold no more.
    fn audit(mut self) -> Result<()> {
        for ((name, ..), producer) in PRODUCERS.iter().zip(&mut self.producers) {
            let sent = (producer.finish() * PARTITIONS) as u64;
            let stored = Topic::open(&self.cluster.addresses(), &topic(name), None, TIMEOUT)?.records();
            ensure!(
                stored == sent,
                "{} holds {stored} of the {name} producer's {sent} records",
                self.cluster.name()
            );
        }
        Ok(())
    }
}

/// The longest wait for any acknowledgement but each partition's first `skipped`.
fn longest_gap(acks: &[Vec<Ack>], skipped: &[usize]) -> Duration {
    let pairs =
        acks.iter().zip(skipped).flat_map(|(acks, skipped)| acks[skipped.saturating_sub(1)..].windows(2));
    pairs.map(|pair| pair[1].at.saturating_sub(pair[0].at)).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_one_partitions_and_may_begin_before_the_fault() {
        let acks = |seconds: &[u64]| {
            seconds.iter().map(|at| Ack { number: 0, offset: None, at: Duration::from_secs(*at) }).collect()
        };
        let partitions = [acks(&[0, 20, 21, 22, 23, 24, 25, 26]), acks(&[20, 21, 25, 26])];
        assert_eq!(longest_gap(&partitions, &[2, 2]), Duration::from_secs(4));
    }
}
