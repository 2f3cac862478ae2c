//! `shardlog shards`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::http::Http;
use super::output::{Format, Table, items, megabytes, number, percent};

const EXAMPLES: &str = "\
Examples:
  shardlog shards list
  shardlog shards list --partitions --http broker-2:9644
  shardlog shards move orders 3 1 --pin
  shardlog shards unpin orders 3
  shardlog shards rebalance --dry-run";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Shards {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    http: Http,
}

#[derive(Subcommand)]
enum Action {
    /// Show each shard's load over the last second
    #[command(after_help = EXAMPLES)]
    List {
        /// Show each partition's shard instead
        #[arg(long)]
        partitions: bool,
    },
    /// Move a live partition to another shard
    #[command(after_help = EXAMPLES)]
    Move {
        #[command(flatten)]
        which: Partition,
        /// The shard's number
        #[arg(allow_negative_numbers = true)]
        shard: i64,
        /// Keep the balancer from moving it again
        #[arg(long)]
        pin: bool,
    },
    /// Let the balancer move a partition again
    #[command(after_help = EXAMPLES)]
    Unpin(Partition),
    /// Even out the present load now
    #[command(after_help = EXAMPLES)]
    Rebalance {
        /// Only print the plan, and the loads that it should give
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
struct Partition {
    /// The topic's name
    topic: String,
    /// The partition's number
    #[arg(allow_negative_numbers = true)]
    partition: i64,
}

impl Shards {
    pub fn run(self) -> Result<()> {
        let Self { action, format, http } = self;
        match action {
            Action::List { partitions: false } => {
                let shards = http.get("/api/shards")?;
                format.print(&shards, |out| write_shards(out, &shards))?;
            }
            Action::List { partitions: true } => {
                let mut rows = with_shard(&http.get("/api/shards")?, "partitions");
                rows.sort_by_cached_key(|row| (row["topic"].to_string(), row["partition"].as_i64()));
                format.list(&["topic", "partition", "shard", "pinned"], &rows)?;
            }
            Action::Move { which: Partition { topic, partition }, shard, pin } => {
                let wish = json!({ "topic": topic, "partition": partition, "shard": shard, "pin": pin });
                let placed = http.post("/api/shards/move", &wish)?;
                let pinned = if placed["pinned"] == true { ", pinned" } else { "" };
                let (from, pause) = (&placed["from"], number(&placed["paused_ms"]));
                let how = if *from == shard {
                    format!("stays on shard {shard}{pinned}")
                } else {
                    format!("moved from shard {from} to {shard}{pinned}; it paused for {pause:.1} ms")
                };
                format.done(format_args!("{topic}-{partition} {how}."), &placed)?;
            }
            Action::Unpin(Partition { topic, partition }) => {
                let placed =
                    http.post("/api/shards/unpin", &json!({ "topic": topic, "partition": partition }))?;
                let sentence = format!("{topic}-{partition} is on shard {}, not pinned.", placed["shard"]);
                format.done(sentence, &placed)?;
            }
            Action::Rebalance { dry_run } => {
                let plan = match dry_run {
                    true => http.get("/api/shards/plan")?,
                    false => http.post("/api/shards/rebalance", &json!({}))?,
                };
                format.print(&plan, |out| write_plan(out, &plan, dry_run))?;
                let failed = items(&plan["moves"]).iter().find_map(|step| step["error"].as_str());
                failed.map_or(Ok(()), |why| Err(anyhow::anyhow!("not every move was made: {why}")))?;
            }
        }
        Ok(())
    }
}

/// The partitions in one of each shard's lists, each with its shard.
pub fn with_shard(shards: &Value, list: &str) -> Vec<Value> {
    let listed = items(shards)
        .iter()
        .flat_map(|shard| items(&shard[list]).iter().map(|partition| (&shard["id"], partition)));
    let rows = listed.filter_map(|(id, partition)| {
        let mut row = partition.as_object()?.clone();
        row.insert("shard".into(), id.clone());
        Some(row.into())
    });
    rows.collect()
}

pub fn write_shards(out: &mut impl Write, shards: &Value) -> io::Result<()> {
    let name = |it: &Value| format!("{}-{}", it["topic"].as_str().unwrap_or_default(), it["partition"]);
    let row = |shard: &Value| {
        json!({
            "shard": shard["id"],
            "cpu": shard["cpu"],
            "node": shard["numa_node"],
            "busy": percent(&shard["busy"]),
            "parts": items(&shard["partitions"]).len(),
            "conns": shard["connections"],
            "req/s": number(&shard["requests_per_second"]).round() as u64,
            "in_mb/s": megabytes(&shard["received_bytes_per_second"]),
            "out_mb/s": megabytes(&shard["sent_bytes_per_second"]),
            "crossing": percent(&shard["crossing"]),
            "mail": shard["mailbox"],
            "queued_mb": megabytes(&shard["queued_append_bytes"]),
            "stall_ms": format!("{:.1}", number(&shard["longest_stall_ms"])),
            "hottest": items(&shard["hottest"]).first().map(name),
            "reserved": shard["reserved_for"],
        })
    };
    let mut columns = Vec::from_iter(
        "shard cpu node busy parts conns req/s in_mb/s out_mb/s crossing mail queued_mb stall_ms hottest"
            .split(' '),
    );
    columns
        .extend(items(shards).iter().any(|it| !items(&it["reserved_for"]).is_empty()).then_some("reserved"));
    Table::new(&columns).write(out, &Vec::from_iter(items(shards).iter().map(row)))
}

fn write_plan(out: &mut impl Write, plan: &Value, is_dry_run: bool) -> io::Result<()> {
    let step = |it: &Value| {
        let (kind, topic, partition, load) =
            (&it["kind"], &it["topic"], &it["partition"], percent(&it["load"]));
        json!({ "move": kind, "topic": topic, "partition": partition, "from": it["from"], "to": it["to"], "load": load })
    };
    let steps = Vec::from_iter(items(&plan["moves"]).iter().map(step));
    if steps.is_empty() {
        writeln!(out, "No move would even out the load.")?;
    } else {
        Table::new(&["move", "topic", "partition", "from", "to", "load"]).write(out, &steps)?;
    }
    let loads = items(&plan["before"]).iter().zip(items(&plan["after"])).enumerate();
    let loads = loads
        .map(|(id, (now, then))| json!({ "shard": id, "load": percent(now), "expected": percent(then) }));
    writeln!(out)?;
    Table::new(&["shard", "load", "expected"]).write(out, &Vec::from_iter(loads))?;
    if is_dry_run && !steps.is_empty() {
        writeln!(out, "\nNothing was moved, as this is a dry run.")?;
    }
    Ok(())
}
