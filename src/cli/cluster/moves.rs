//! What `shardlog cluster rebalance`, `decommission` and `reassign` share: the plan, the bar and the report.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};
use shardlog_client::BrokerId;
use shardlog_ops::{Goal, Job, Progress, Report};

use super::listed;
use crate::cli::args::Connection;
use crate::cli::output::{Format, Table};

/// How often progress gets a line, where there is no terminal for a bar.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Moving {
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The bytes a second that each broker may send, and receive, for the moves, such as 50MiB
    #[arg(long, value_name = "RATE", value_parser = rate)]
    throttle: Option<u64>,
    /// Start the moves and return. Run the command again to finish
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
    #[command(flatten)]
    connection: Connection,
}

fn rate(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().trim_end_matches("/s");
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.trim() {
        "" | "B" => Some(1),
        "kB" | "KB" => Some(1_000),
        "MB" => Some(1_000_000),
        "GB" => Some(1_000_000_000),
        "KiB" => Some(1 << 10),
        "MiB" => Some(1 << 20),
        "GiB" => Some(1 << 30),
        _ => None,
    };
    let rate = number.parse::<i64>().ok().zip(scale).and_then(|(number, scale)| number.checked_mul(scale));
    rate.filter(|&rate| rate > 0)
        .map(i64::cast_unsigned)
        .ok_or("expected bytes a second, such as 1000000, 500KiB or 50MB")
}

impl Moving {
    pub fn run(self, goal: Goal, format: Format) -> Result<()> {
        let admin = self.connection.admin()?;
        let leaving =
            if let Goal::Decommission(ids) = &goal { Vec::from_iter(ids.clone()) } else { Vec::new() };
        let job = Job::prepare(&admin, goal, self.throttle)?;
        let rows = job.moves().iter().map(|(name, change)| {
            json!({
                "topic": *name.topic,
                "partition": name.partition,
                "from": change.from,
                "to": change.to,
                "bytes": job.bytes_to_copy(name),
                "under_way": change.is_under_way,
            })
        });
        let rows: Vec<_> = rows.collect();
        let bytes: u64 = job.moves().keys().map(|name| job.bytes_to_copy(name)).sum();
        let work = format!("{} partition(s), copying {}", rows.len(), HumanBytes(bytes));
        let mut facts = json!({"moves": rows, "bytes": bytes, "started": !self.dry_run, "finished": false});
        if self.dry_run {
            return Ok(format.print(&facts, |out| write_plan(out, &rows, &work, &leaving))?);
        }
        job.start()?;
        if self.no_wait {
            return Ok(format
                .done(format!("Reassigning {work}. Run this again without --no-wait to finish."), &facts)?);
        }
        if !rows.is_empty() {
            _ = writeln!(
                io::stderr(),
                "Reassigning {work}. That goes on after Ctrl-C; run this again to finish."
            );
        }
        let report = job.finish(progress_bar()?)?;
        facts["finished"] = true.into();
        facts["bytes"] = report.bytes.into();
        facts["elections"] = report.elections.into();
        facts["unregistered"] = json!(leaving);
        facts["kept_throttle"] = report.kept_throttle.into();
        Ok(format.done(summary(&report, &leaving), &facts)?)
    }
}

fn write_plan(out: &mut Vec<u8>, rows: &[Value], work: &str, leaving: &[BrokerId]) -> io::Result<()> {
    if !rows.is_empty() {
        Table::new(&["topic", "partition", "from", "to", "bytes"]).write(out, rows)?;
        writeln!(out)?;
    }
    match leaving {
        [] => writeln!(out, "Would reassign {work}."),
        _ => writeln!(out, "Would reassign {work}, and unregister broker(s) {}.", listed(leaving)),
    }
}

fn summary(report: &Report, leaving: &[BrokerId]) -> String {
    let Report { partitions, bytes, elections, kept_throttle } = *report;
    let mut text = format!(
        "Reassigned {partitions} partition(s), copying {}, and elected {elections} leader(s).",
        HumanBytes(bytes)
    );
    if !leaving.is_empty() {
        text += &format!(" Unregistered broker(s) {}; stop any that still run.", listed(leaving));
    }
    if kept_throttle {
        text += " The throttle stays, for other reassignments; `cluster cancel --all` removes it once they are over.";
    }
    text
}

/// Shows progress on the standard error, until it is dropped.
fn progress_bar() -> Result<impl FnMut(&Progress)> {
    let style = ProgressStyle::with_template("[{bar:30}] {msg}")?.progress_chars("=> ");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let mut last_line = Instant::now();
    Ok(move |progress: &Progress| {
        let Progress { partitions, partitions_done, bytes, bytes_done, awaited } = progress;
        let mut text = format!(
            "{partitions_done} of {partitions} partitions, {} of {}",
            HumanBytes(*bytes_done),
            HumanBytes(*bytes)
        );
        if !awaited.is_empty() {
            text += &format!("; broker(s) {} are down", listed(awaited));
        }
        if bar.is_hidden() && last_line.elapsed() >= LINE_INTERVAL {
            last_line = Instant::now();
            _ = writeln!(io::stderr(), "{text}");
        }
        // A partition counts as a byte, so that empty ones move the bar too.
        bar.set_length(bytes + *partitions as u64);
        bar.set_position(bytes_done + *partitions_done as u64);
        bar.set_message(text);
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_bytes_with_or_without_a_unit() {
        for (text, bytes) in [("7", 7), ("2KiB", 2048), ("50 MB/s", 50_000_000), ("1GiB", 1 << 30)] {
            assert_eq!(rate(text), Ok(bytes), "{text}");
        }
        for bad in ["", "0", "-1", "1.5MB", "10Mb", "MiB", "9223372036854775807KiB"] {
            assert!(rate(bad).is_err(), "{bad}");
        }
    }
}
