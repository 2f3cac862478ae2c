//! `shardlog cluster migrate`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::cli::args::Overrides;
use crate::cli::output::Format;

#[derive(Args)]
#[command(after_help = "\
Examples:
  shardlog cluster migrate server.properties
  shardlog cluster migrate --override etcd.endpoints=127.0.0.1:2379")]
pub struct Migrate {
    /// The properties that the broker will run with, etcd.endpoints among them
    file: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Migrate {
    pub fn run(self, format: Format) -> Result<()> {
        let moved = shardlog_broker::migrate(&self.overrides.over(self.file.as_deref())?)?;
        let (topics, partitions) = (moved.topics, moved.partitions);
        let sentence = format!(
            "Moved cluster {} into etcd, with {topics} topic(s) and {partitions} partition(s). Start the broker with the same settings.",
            moved.cluster_id
        );
        Ok(format.done(
            sentence,
            &json!({"cluster": moved.cluster_id, "topics": topics, "partitions": partitions}),
        )?)
    }
}
