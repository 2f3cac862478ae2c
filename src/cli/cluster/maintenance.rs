//! `shardlog cluster maintenance` and `safe-to-stop`.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use shardlog_client::BrokerId;
use shardlog_ops::{Handover, Harm};

use super::status::{MAX_ROWS, write_at_most};
use super::{broker_id, listed, names};
use crate::cli::args::Connection;
use crate::cli::output::Format;

const EXAMPLES: &str = "\
Examples:
  shardlog cluster safe-to-stop 2 && shardlog cluster maintenance on 2
  shardlog cluster maintenance off 2
  shardlog cluster safe-to-stop 4,5 --ignore scratch";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Maintenance {
    mode: Mode,
    /// The broker's id
    #[arg(value_parser = broker_id)]
    broker: BrokerId,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// Move its leaderships to other brokers, and keep them there, also across restarts
    On,
    /// Give it back the partitions that prefer it
    Off,
}

impl Maintenance {
    pub fn run(self, format: Format) -> Result<()> {
        let (admin, broker, is_on) = (self.connection.admin()?, self.broker, self.mode == Mode::On);
        let change = if is_on { shardlog_ops::begin_maintenance } else { shardlog_ops::end_maintenance };
        let Handover { moved, left } = change(&admin, broker)?;
        let mut sentence = match self.mode {
            Mode::On => {
                format!("Broker {broker} is in maintenance, and has handed over {moved} partition(s).")
            }
            Mode::Off => {
                format!("Broker {broker} is out of maintenance, and has taken back {moved} partition(s).")
            }
        };
        if let Some(example) = left.first() {
            let (count, why) = match self.mode {
                Mode::On => ("It still leads", "no other broker can, until one is in sync"),
                Mode::Off => {
                    ("It has yet to lead", "once it is in sync, run this again or let the controller")
                }
            };
            sentence += &format!(" {count} {}, such as {example}: {why}.", left.len());
        }
        let facts = json!({"broker": broker, "maintenance": is_on, "moved": moved, "left": names(&left)});
        Ok(format.done(sentence, &facts)?)
    }
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct SafeToStop {
    /// The ids of the brokers that would be stopped together
    #[arg(required = true, value_name = "BROKER", value_delimiter = ',', value_parser = broker_id)]
    brokers: Vec<BrokerId>,
    /// A topic that may suffer (repeatable)
    #[arg(long, value_name = "TOPIC", value_delimiter = ',')]
    ignore: Vec<String>,
    #[command(flatten)]
    connection: Connection,
}

impl SafeToStop {
    pub fn run(self, format: Format) -> Result<()> {
        let brokers = self.brokers.into_iter().collect();
        let mut harm = shardlog_ops::harm_of_stopping(&self.connection.admin()?, &brokers, &self.ignore)?;
        harm.sort_by_key(|it| !it.remaining.is_empty());
        let offline = harm.iter().filter(|it| it.remaining.is_empty()).count();
        let rows = Vec::from_iter(harm.iter().map(row));
        let facts = json!({"brokers": brokers, "safe": harm.is_empty(), "partitions": rows});
        let listed = listed(&brokers);
        if harm.is_empty() {
            return Ok(format.done(format!("It is safe to stop broker(s) {listed}."), &facts)?);
        }
        // A closed pipe must not turn this answer into a success.
        let columns = ["topic", "partition", "isr", "remaining", "needed", "would_be"];
        _ = format.print(&facts, |out| write_at_most(out, &columns, &rows, MAX_ROWS));
        bail!(
            "it is not safe to stop broker(s) {listed}: {offline} partition(s) would be offline, and {} below \
             min.insync.replicas; wait for their replicas to catch up, give them more, or --ignore their topics",
            harm.len() - offline
        )
    }
}

fn row(harm: &Harm) -> Value {
    json!({
        "topic": *harm.partition.topic,
        "partition": harm.partition.partition,
        "isr": harm.isr,
        "remaining": harm.remaining,
        "needed": harm.needed,
        "would_be": if harm.remaining.is_empty() { "offline" } else { "below min.insync.replicas" },
    })
}
