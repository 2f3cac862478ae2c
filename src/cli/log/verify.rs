//! `shardlog log verify`: reads whole logs for damage, without a broker.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use shardlog_log::{DirectoryName, Error, Verdict};

use crate::cli::output::printable;

pub const EXAMPLES: &str = "\
Examples:
  shardlog log verify /var/lib/shardlog           # every partition
  shardlog log verify data/orders-0 --json
  shardlog log verify /var/lib/shardlog --mark    # and have the next start repair what is damaged

Stop the broker first, or verify a snapshot. The exit status is 1 if a log is damaged or cannot be read.";

#[derive(Args)]
pub struct Verify {
    /// Data directories, or the directories of partitions
    #[arg(required = true, value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// Mark the damaged logs, so that their broker has them copied afresh from healthy replicas
    #[arg(long)]
    mark: bool,
    /// Print each fault as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let mut logs = Vec::new();
        for path in &self.paths {
            logs.extend(logs_in(path).with_context(|| path.display().to_string())?);
        }
        let (mut segments, mut bytes, mut damaged, mut unread) = (0, 0, 0, 0);
        for log in &logs {
            match Verdict::of(log) {
                Ok(verdict) => {
                    verdict.damage.iter().try_for_each(|fault| self.print("damaged", fault))?;
                    verdict.torn.iter().try_for_each(|fault| self.print("torn", fault))?;
                    (segments, bytes) = (segments + verdict.segments, bytes + verdict.bytes);
                    damaged += usize::from(!verdict.damage.is_empty());
                    if self.mark && !verdict.damage.is_empty() {
                        Verdict::mark(log)?;
                    }
                }
                Err(error) => {
                    self.print("unreadable", &error)?;
                    unread += 1;
                }
            }
        }
        let count = logs.len();
        let remedy = match self.mark {
            true => "start the broker, which repairs those that have a healthy replica",
            false => "restore their files, or run this with --mark to have them repaired from other replicas",
        };
        ensure!(damaged == 0, "{damaged} of {count} log(s) are damaged; {remedy}");
        ensure!(unread == 0, "{unread} of {count} log(s) could not be read");
        if !self.json {
            writeln!(io::stdout(), "no damage in {count} log(s): {segments} segment(s), {bytes} bytes")?;
        }
        Ok(())
    }

    fn print(&self, kind: &str, fault: &Error) -> io::Result<()> {
        let (position, what) = match fault {
            Error::Damaged { position, what, .. } => (Some(*position), what.clone()),
            other => (None, other.to_string()),
        };
        let file = fault.path().map(Path::to_string_lossy).unwrap_or_default();
        if self.json {
            let row = json!({"kind": kind, "file": file, "position": position, "what": what});
            return writeln!(io::stdout(), "{row}");
        }
        let line = match position.filter(|_| kind == "torn") {
            Some(at) => {
                format!("{file} is torn at byte {at}, after its checkpoint: {what}; a start cuts it there")
            }
            None => fault.to_string(),
        };
        writeln!(io::stdout(), "{}", printable(line.as_bytes()))
    }
}

fn logs_in(path: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let has = |name: &str| entries.iter().any(|entry| entry.ends_with(name));
    if has("partition.metadata") || has("shardlog.checkpoint") {
        return Ok(vec![path.to_owned()]);
    }
    ensure!(has("shardlog.properties"), "this is neither one of log.dirs nor a partition's directory in one");
    entries.retain(|entry| {
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        entry.is_dir() && matches!(DirectoryName::parse(&name), DirectoryName::Partition { .. })
    });
    entries.sort();
    Ok(entries)
}
