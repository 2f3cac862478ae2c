//! `shardlog cluster adopt`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use shardlog_broker::{Adopted, AdoptedTopic, Origin, Progress, Terms};
use shardlog_client::BrokerId;

use super::{broker_id, listed};
use crate::cli::args::Overrides;
use crate::cli::output::{Format, Table};

const COLUMNS: [&str; 6] = ["topic", "from", "partitions", "held", "missing", "diverged"];

#[derive(Args)]
#[command(after_help = "\
Stop every broker, and run the same command for each, on its host. The last one finishes the adoption.

Examples:
  shardlog cluster adopt server.properties --brokers 1,2,3
  shardlog cluster adopt server.properties --brokers 1,2 --without 3")]
pub struct Adopt {
    /// The broker's properties
    file: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// Every broker of the cluster, this one too
    #[arg(long, required = true, value_name = "IDS", value_delimiter = ',', value_parser = broker_id)]
    brokers: Vec<BrokerId>,
    /// Brokers that etcd knows, and whose disks are gone. The records that only they had are lost
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = broker_id)]
    without: Vec<BrokerId>,
    /// Let retention and compaction go on in the topics that etcd knows, by the settings that it has
    #[arg(long)]
    trust_settings: bool,
}

impl Adopt {
    pub fn run(self, format: Format) -> Result<()> {
        let config = self.overrides.over(self.file.as_deref())?;
        let terms = Terms {
            brokers: self.brokers.into_iter().collect(),
            without: self.without.into_iter().collect(),
            trusts_settings: self.trust_settings,
        };
        Ok(match shardlog_broker::adopt(&config, terms)? {
            None => format.done(
                "Nothing to adopt: etcd is not behind this broker. If it is behind another, run this there, and then \
                 here again.",
                &json!({"state": "not needed"}),
            ),
            Some(Progress::Waiting(brokers)) => {
                let listed = listed(&brokers);
                format.done(
                    format!("Reported this broker's logs. Now run the same command for broker(s) {listed}."),
                    &json!({"state": "waiting", "brokers": brokers}),
                )
            }
            Some(Progress::Overtaken) => format.done(
                "Reported this broker's logs. Another reported later: see what the command says there.",
                &json!({"state": "overtaken"}),
            ),
            Some(Progress::Finished(adopted)) => show(&adopted, format),
        }?)
    }
}

fn show(Adopted { cluster_id, topics }: &Adopted, format: Format) -> std::io::Result<()> {
    let rows = Vec::from_iter(topics.iter().map(row));
    format.print(&json!({"state": "finished", "cluster": cluster_id, "topics": rows}), |out| {
        Table::new(&COLUMNS).write(out, &rows)?;
        writeln!(
            out,
            "\nAdopted {} topic(s) of cluster {cluster_id}. Start every broker. Then check settings, ACLs, users and \
             quotas, and set what is HELD again: until then those topics delete nothing.",
            topics.len()
        )
    })
}

fn row(topic: &AdoptedTopic) -> Value {
    json!({
        "topic": *topic.name,
        "from": if topic.origin == Origin::Store { "etcd" } else { "disks" },
        "partitions": topic.partitions,
        "held": Vec::from_iter(topic.held.iter().map(|(key, value)| format!("{key}={value}"))),
        "missing": topic.missing,
        "diverged": Vec::from_iter(topic.diverged.iter().map(|(index, broker)| format!("{index}:{broker}"))),
    })
}
