//! `shardlog top`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::http::Http;
use super::output::{Table, megabytes, number, percent, printable};
use super::shards::{with_shard, write_shards};

const EXAMPLES: &str = "\
Examples:
  shardlog top
  shardlog top --http broker-2:9644 --interval 5
  shardlog top --http https://broker-2:9644 --command-config client.properties
  shardlog top --count 60 > minute.txt";

const HOTTEST: usize = 10;
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Top {
    /// Seconds between screens
    #[arg(short, long, value_name = "SECONDS", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    interval: u32,
    /// Stop after this many screens [default: at Ctrl-C]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    http: Http,
}

impl Top {
    pub fn run(self) -> Result<()> {
        let is_terminal = io::stdout().is_terminal();
        for shown in 0..self.count.unwrap_or(u64::MAX) {
            if shown > 0 {
                std::thread::sleep(Duration::from_secs(self.interval.into()));
            }
            let mut screen = Vec::from(if is_terminal { CLEAR_SCREEN } else { b"" });
            writeln!(screen, "{} at {:.0}\n", self.http.address, jiff::Timestamp::now())?;
            match self.http.get("/api/shards") {
                Ok(shards) => write_screen(&mut screen, &shards)?,
                Err(error) if shown == 0 => return Err(error),
                // It may be restarting.
                Err(error) => writeln!(screen, "{}", printable(error.to_string().as_bytes()))?,
            }
            writeln!(screen)?;
            io::stdout().write_all(&screen)?;
        }
        Ok(())
    }
}

fn write_screen(out: &mut impl Write, shards: &Value) -> io::Result<()> {
    write_shards(out, shards)?;
    let mut hottest = with_shard(shards, "hottest");
    hottest.sort_by(|a, b| number(&b["load"]).total_cmp(&number(&a["load"])));
    let row = |it: &Value| {
        json!({
            "topic": it["topic"],
            "partition": it["partition"],
            "shard": it["shard"],
            "load": percent(&it["load"]),
            "req/s": number(&it["requests_per_second"]).round() as u64,
            "written_mb/s": megabytes(&it["written_bytes_per_second"]),
            "pinned": it["pinned"],
        })
    };
    writeln!(out)?;
    let columns = ["topic", "partition", "shard", "load", "req/s", "written_mb/s", "pinned"];
    Table::new(&columns).write(out, &Vec::from_iter(hottest.iter().take(HOTTEST).map(row)))
}
