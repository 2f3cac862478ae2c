//! `shardlog bench compare` and `report`: runs that were saved earlier.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use shardlog_bench::{Saved, figure, html, rows};
use unicode_width::UnicodeWidthStr;

use crate::cli::output::printable;

#[derive(Args)]
pub struct Compare {
    /// A file that --save wrote
    first: PathBuf,
    /// Another
    second: PathBuf,
}

#[derive(Args)]
pub struct Page {
    /// Up to six files that --save wrote
    #[arg(required = true, num_args = 1..=6, value_name = "FILE")]
    runs: Vec<PathBuf>,
    /// The page to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let runs = [Saved::read(&self.first)?, Saved::read(&self.second)?];
        let [first, second] = runs.each_ref().map(|run| printable(run.label.as_bytes()).to_string());
        let mut out = io::stdout().lock();
        let headings = [first.as_str(), second.as_str(), "second / first"];
        let mut line = |name: &str, cells: [&str; 3]| {
            write!(out, "{name:<24}")?;
            for (cell, heading) in cells.into_iter().zip(headings) {
                let padding = heading.width().max(13).saturating_sub(cell.width()) + 2;
                write!(out, "{}{cell}", " ".repeat(padding))?;
            }
            writeln!(out)
        };
        line("", headings)?;
        for row in rows(&runs) {
            let cells =
                [row.values[0], row.values[1], row.ratio()].map(|value| value.map_or("-".into(), figure));
            line(&row.name, cells.each_ref().map(String::as_str))?;
        }
        for (label, run) in headings.into_iter().zip(&runs) {
            for warning in run.report.warnings() {
                writeln!(io::stderr(), "warning: {label}: {warning}")?;
            }
        }
        Ok(())
    }
}

impl Page {
    pub fn run(self) -> Result<()> {
        let runs = self.runs.iter().map(|path| Saved::read(path)).collect::<Result<Vec<_>, _>>()?;
        fs::write(&self.output, html(&runs)).with_context(|| cannot_write(&self.output))
    }
}

/// Finds out before a run, and not after it. Leaves the file as it was.
pub fn check_writable(path: &Path) -> Result<()> {
    let checked = match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            File::options().write(true).open(path).map(drop)
        }
        created => created.and_then(|_| fs::remove_file(path)),
    };
    checked.with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
