//! `shardlog tune`: the host's settings, and the search for the broker's.

mod sweep;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use shardlog_broker::config::Config;
use shardlog_tuning::{Change, Host, Outcome, Root, Row, Status};

use super::args::Overrides;
use super::output::{Format, Table, items, printable};

const EXAMPLES: &str = "\
Examples:
  shardlog tune check server.properties
  shardlog tune apply server.properties --dry-run
  sudo shardlog tune apply server.properties
  sudo shardlog tune revert
  shardlog tune sweep --record-size 1000 --partitions 32";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Tune {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Read this machine's settings, and say which would hold the broker back
    #[command(after_help = EXAMPLES)]
    Check(BrokerArgs),
    /// Change those settings until the next boot, saving their old values
    #[command(after_help = EXAMPLES)]
    Apply {
        #[command(flatten)]
        broker: BrokerArgs,
        /// Only show what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Put back what `apply` changed
    #[command(after_help = EXAMPLES)]
    Revert {
        #[command(flatten)]
        root: RootArg,
        /// Only show what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Try a workload on scratch brokers with different settings, and keep the best
    Sweep(Box<sweep::SweepArgs>),
}

#[derive(Args)]
struct BrokerArgs {
    /// The broker's properties, for its data directories and its shards' CPUs
    file: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    root: RootArg,
}

#[derive(Args)]
struct RootArg {
    /// Use the sys, proc and run of this directory, such as a copy of another machine's
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl RootArg {
    fn open(&self) -> Result<Root> {
        Root::at(&self.root).with_context(|| format!("cannot use {} as --root", self.root.display()))
    }
}

impl BrokerArgs {
    fn check(&self) -> Result<Vec<Row>> {
        let Config { shard_cpus, shard_count, node_id, log_dirs, .. } =
            self.overrides.over(self.file.as_deref())?;
        let host = Host::new(self.root.open()?, shard_cpus, shard_count, node_id.0 as usize, log_dirs)?;
        Ok(shardlog_tuning::check(&host))
    }
}

impl Tune {
    pub fn run(self) -> Result<()> {
        let planned = |changes: Vec<Change>| {
            changes.into_iter().map(|change| Outcome { change, error: None }).collect()
        };
        match self.action {
            Action::Check(broker) => print_rows(self.format, &broker.check()?),
            Action::Apply { broker, dry_run } => {
                let rows = broker.check()?;
                let changes = rows.iter().flat_map(|row| row.changes.clone()).collect();
                let outcomes = if dry_run {
                    planned(changes)
                } else {
                    shardlog_tuning::apply(&broker.root.open()?, changes)?
                };
                let left =
                    Vec::from_iter(rows.iter().filter(|row| needs_attention(row) && row.changes.is_empty()));
                print_changes(self.format, outcomes, dry_run, &left)
            }
            Action::Revert { root, dry_run } => {
                let root = root.open()?;
                let outcomes = if dry_run {
                    planned(shardlog_tuning::saved(&root)?)
                } else {
                    shardlog_tuning::revert(&root)?
                };
                print_changes(self.format, outcomes, dry_run, &[])
            }
            Action::Sweep(sweep) => sweep.run(self.format),
        }
    }
}

fn needs_attention(row: &Row) -> bool {
    matches!(row.status, Status::Warn | Status::Fail)
}

fn write_advice(out: &mut Vec<u8>, row: &Row) -> std::io::Result<()> {
    let how = if row.changes.is_empty() { "" } else { " (`tune apply` does this)" };
    let advice = format!("{}: {}{how}", row.name, row.advice.as_deref().unwrap_or_default());
    writeln!(out, "\n{}\n  {}", printable(advice.as_bytes()), row.reason)
}

fn print_rows(format: Format, rows: &[Row]) -> Result<()> {
    let facts = serde_json::to_value(rows)?;
    format.print(&facts, |out| {
        Table::new(&["name", "status", "found"]).write(out, items(&facts))?;
        rows.iter().filter(|row| needs_attention(row)).try_for_each(|row| write_advice(out, row))
    })?;
    let fatal = Vec::from_iter(rows.iter().filter(|row| row.status == Status::Fail).map(|row| &*row.name));
    ensure!(fatal.is_empty(), "a broker cannot start here; see {}", fatal.join(", "));
    Ok(())
}

fn print_changes(format: Format, outcomes: Vec<Outcome>, dry_run: bool, left: &[&Row]) -> Result<()> {
    let failures = outcomes.iter().filter(|outcome| outcome.error.is_some()).count();
    let facts = json!({"dry_run": dry_run, "changes": serde_json::to_value(&outcomes)?, "left": left});
    format.print(&facts, |out| {
        if outcomes.is_empty() {
            writeln!(out, "There is nothing to change.")?;
        } else {
            let columns = ["file", "from", "to", "error"];
            Table::new(&columns[..3 + failures.min(1)]).write(out, items(&facts["changes"]))?;
            if dry_run {
                writeln!(out, "\nThis was a dry run: nothing has changed.")?;
            }
        }
        if !left.is_empty() {
            writeln!(out, "\nLeft for you to do:")?;
        }
        left.iter().try_for_each(|row| write_advice(out, row))
    })?;
    ensure!(
        failures == 0,
        "{failures} of {} changes were refused, and any others made; most need root, outside any container",
        outcomes.len()
    );
    Ok(())
}
