//! The command line: arguments in, text out. Each subcommand has a file.

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "shardlog", version, about)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

impl Cli {
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {}
    }
}
