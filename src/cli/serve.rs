//! `shardlog serve`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use shardlog_broker::config::Config;
use tracing_subscriber::filter::LevelFilter;

#[derive(Args)]
#[command(after_help = "\
Examples:
  shardlog serve
  shardlog serve server.properties
  shardlog serve --override log.dirs=/var/lib/shardlog --override listeners=PLAINTEXT://:9092")]
pub struct Serve {
    /// Java properties with Kafka's keys. Without it: 127.0.0.1:9092, and data in ./data
    file: Option<PathBuf>,
    /// Set one key, over the file. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_and_value)]
    overrides: Vec<(String, String)>,
    /// What to log on standard error: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as key=value")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        // A broker goes on when nobody reads its output any more, so failures to write are ignored.
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
        log.with_max_level(self.log_level).with_target(false).init();
        let config = Config::load(self.file.as_deref(), &self.overrides)?;
        Ok(shardlog_broker::serve(config, |ready| {
            _ = std::io::stdout().write_all(ready.to_string().as_bytes())
        })?)
    }
}
