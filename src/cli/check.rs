//! `shardlog config check`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use shardlog_broker::Findings;

use super::args::Overrides;
use super::output::{Format, printable};

#[derive(Args)]
#[command(after_help = "\
Examples:
  shardlog config check /etc/shardlog/server.properties
  shardlog config check server.properties --strict --override node.id=2")]
pub struct Check {
    /// The properties that `serve` would be given
    file: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
    /// Fail also on a key that would be ignored
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub fn run(self, format: Format) -> Result<()> {
        let Findings { errors, warnings } = match self.overrides.over(Some(&self.file)) {
            Ok(config) => shardlog_broker::check(&config),
            Err(error) => Findings { errors: vec![error.to_string()], warnings: Vec::new() },
        };
        let (file, is_valid) =
            (self.file.display(), errors.is_empty() && (!self.strict || warnings.is_empty()));
        let facts = json!({"valid": is_valid, "errors": errors, "warnings": warnings});
        let printed = format.print(&facts, |out| {
            let lines = warnings.iter().map(|warning| format!("warning: {warning}"));
            let mut lines = lines.chain(is_valid.then(|| format!("{file} is valid.")));
            lines.try_for_each(|line| writeln!(out, "{}", printable(line.as_bytes())))
        });
        if !errors.is_empty() {
            bail!("{}", errors.join(". And "));
        } else if !is_valid {
            bail!("{} key(s) of {file} would be ignored; mend or remove them", warnings.len());
        }
        Ok(printed?)
    }
}
