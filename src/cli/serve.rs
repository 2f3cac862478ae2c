//! `shardlog serve`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};
use shardlog_broker::logging::{self, Change, Format};

use super::args::Overrides;

#[derive(Args)]
#[command(after_help = "\
Examples:
  shardlog serve
  shardlog serve server.properties
  shardlog serve server.properties --log-format json --log-level warn,cluster=info
  shardlog serve --override log.dirs=/var/lib/shardlog --override listeners=PLAINTEXT://:9092")]
pub struct Serve {
    /// Java properties with Kafka's keys. Without it: 127.0.0.1:9092, and data in ./data
    file: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// What to log on standard error: off, error, warn, info or debug, for all loggers or for one
    #[arg(long, value_name = "[LOGGER=]LEVEL", default_value = "info", value_delimiter = ',')]
    log_level: Vec<Change>,
    /// How to write the log
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        let config = self.overrides.over(self.file.as_deref())?;
        let format = match self.log_format {
            LogFormat::Text => Format::Text,
            LogFormat::Json => Format::Json,
        };
        logging::start(format, &self.log_level).context("the log's thread cannot start")?;
        let outcome = shardlog_broker::serve(config, |ready| {
            // What start-up had to say comes first.
            logging::flush();
            // A broker goes on when nobody reads its output any more.
            _ = std::io::stdout().write_all(ready.to_string().as_bytes())
        });
        logging::flush();
        Ok(outcome?)
    }
}
