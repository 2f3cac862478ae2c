//! `shardlog log`: reads a partition's files, shardlog's or Kafka's, without a broker.

mod dump;
mod verify;

use anyhow::Result;
use clap::{Args, Subcommand};

#[derive(Args)]
#[command(after_help = dump::EXAMPLES)]
pub struct Log {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Print and check .log, .index and .timeindex files
    #[command(after_help = dump::EXAMPLES)]
    Dump(dump::Dump),
    /// Read whole logs, and name the file and position of any damage
    #[command(after_help = verify::EXAMPLES)]
    Verify(verify::Verify),
}

impl Log {
    pub fn run(self) -> Result<()> {
        match self.action {
            Action::Dump(dump) => dump.run(),
            Action::Verify(verify) => verify.run(),
        }
    }
}
