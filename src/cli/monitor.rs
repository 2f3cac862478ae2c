//! `shardlog monitor`.

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use serde_json::{Map, Value, json};

use super::http::Http;
use super::output::{Format, Table, items, megabytes, number};

const EXAMPLES: &str = "\
Examples:
  shardlog monitor clients
  shardlog monitor slow --limit 5 --http broker-2:9644
  shardlog monitor log-level
  shardlog monitor log-level warn connections=debug
  shardlog monitor log-level connections=";

const TIMES: [&str; 7] =
    ["total_ms", "queue_ms", "handler_ms", "other_shard_ms", "disk_ms", "replication_ms", "send_ms"];

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Monitor {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    http: Http,
}

#[derive(Subcommand)]
enum Action {
    /// Show the heaviest clients of the last 10 to 20 seconds
    #[command(after_help = EXAMPLES)]
    Clients(Limit),
    /// Show the latest slow requests, and where their time went
    #[command(after_help = EXAMPLES)]
    Slow(Limit),
    /// Show the log's levels, or change them until the broker stops
    #[command(after_help = EXAMPLES)]
    LogLevel {
        /// A level for all loggers that have none of their own; or one logger's, which may be empty to drop it
        #[arg(value_name = "[LOGGER=]LEVEL")]
        changes: Vec<String>,
    },
}

#[derive(Args)]
struct Limit {
    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u16).range(1..=1000))]
    limit: u16,
}

impl Monitor {
    pub fn run(self) -> Result<()> {
        let Self { action, format, http } = self;
        let list = |facts: Value, columns: &[&str], row: fn(&Value) -> Value| {
            let rows = Vec::from_iter(items(&facts).iter().map(row));
            format.print(&facts, |out| Table::new(columns).write(out, &rows))
        };
        match action {
            Action::Clients(Limit { limit }) => {
                let columns = ["client_id", "principal", "host", "req/s", "in_mb/s", "out_mb/s", "mean_ms"];
                list(http.get(&format!("/api/clients?limit={limit}"))?, &columns, client)?
            }
            Action::Slow(Limit { limit }) => {
                let columns = [&["time", "api", "client_id", "principal", "partition"], &TIMES[..]].concat();
                list(http.get(&format!("/api/slow-requests?limit={limit}"))?, &columns, slow_request)?
            }
            Action::LogLevel { changes } => {
                let levels = match changes.is_empty() {
                    true => http.get("/api/log-levels")?,
                    false => {
                        http.post("/api/log-levels", &Map::from_iter(changes.iter().map(change)).into())?
                    }
                };
                let pairs = levels.as_object().into_iter().flatten();
                let rows =
                    Vec::from_iter(pairs.map(|(logger, level)| json!({ "logger": logger, "level": level })));
                format.print(&levels, |out| Table::new(&["logger", "level"]).write(out, &rows))?
            }
        }
        Ok(())
    }
}

fn change(text: impl AsRef<str>) -> (String, Value) {
    let (logger, level) = text.as_ref().split_once('=').unwrap_or(("root", text.as_ref()));
    (logger.to_owned(), json!((!level.is_empty()).then_some(level)))
}

fn client(it: &Value) -> Value {
    json!({
        "client_id": it["client_id"],
        "principal": it["principal"],
        "host": it["host"],
        "req/s": format!("{:.1}", number(&it["requests_per_second"])),
        "in_mb/s": megabytes(&it["received_bytes_per_second"]),
        "out_mb/s": megabytes(&it["sent_bytes_per_second"]),
        "mean_ms": format!("{:.2}", number(&it["mean_latency_ms"])),
    })
}

fn slow_request(it: &Value) -> Value {
    let time = it["time_ms"].as_i64().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    let mut row = json!({
        "time": time.map(|time| format!("{time:.0}")),
        "api": it["api"],
        "client_id": it["client_id"],
        "principal": it["principal"],
        "partition": it["topic"].as_str().map(|topic| format!("{topic}-{}", it["partition"])),
    });
    TIMES.into_iter().for_each(|name| row[name] = format!("{:.1}", number(&it[name])).into());
    row
}
