//! `shardlog cluster local`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use serde_json::json;
use shardlog_ops::local::{Error, LocalCluster, Settings, tether};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::cli::args::{Pair, pair};
use crate::cli::output::{Format, Table, printable, write_fields};

#[derive(Args)]
#[command(after_help = "\
Examples:
  shardlog cluster local
  shardlog cluster local --dir /tmp/try --port 19092 --http-port 19644
  shardlog cluster local --override num.partitions=6")]
pub struct Local {
    /// Where data, properties and logs go. They are kept for the next start
    #[arg(long, default_value = "cluster-data")]
    dir: PathBuf,
    /// The first broker's port. The others get the next two; 0 takes any that are free
    #[arg(long, default_value_t = 9092, value_parser = value_parser!(u16).range(..65534))]
    port: u16,
    /// The same for HTTP
    #[arg(long, value_name = "PORT", default_value_t = 9644, value_parser = value_parser!(u16).range(..65534))]
    http_port: u16,
    /// The etcd program
    #[arg(long, value_name = "PATH", default_value = "etcd")]
    etcd: PathBuf,
    /// A setting for every broker (repeatable)
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = pair)]
    overrides: Vec<Pair>,
}

impl Local {
    pub fn run(self, format: Format) -> Result<()> {
        let interrupted = crate::cli::interruption(&[SIGINT, SIGTERM, SIGHUP])?;
        let is_interrupted = || interrupted.load(Ordering::Relaxed);
        let Local { dir, port, http_port, etcd, overrides } = self;
        let program = std::env::current_exe().context("cannot find the shardlog program")?;
        let settings = Settings {
            dir,
            etcd,
            port,
            http_port,
            overrides,
            program,
            tether_args: &["cluster", "tether", "--"],
        };
        let Some(mut cluster) = LocalCluster::start(&settings, is_interrupted)? else { return Ok(()) };
        // It goes on when nobody reads its output any more, as a broker does.
        _ = describe(&cluster, &settings, format);
        while !is_interrupted() {
            if let Some(Error::Ended { name, status, log, .. }) = cluster.next_death() {
                let news = format!("{name} ended ({status}); its log is {}", log.display());
                _ = writeln!(io::stderr(), "{}", printable(news.as_bytes()));
            }
            thread::sleep(Duration::from_millis(100));
        }
        cluster.stop();
        Ok(())
    }
}

fn describe(cluster: &LocalCluster, settings: &Settings, format: Format) -> io::Result<()> {
    let brokers = cluster.brokers.iter();
    let bootstrap: Vec<_> = brokers.clone().map(|broker| broker.address.to_string()).collect();
    let rows: Vec<_> = brokers
        .map(|it| json!({"broker": it.id, "address": it.address, "http": it.http, "pid": it.pid}))
        .collect();
    let facts = json!({
        "bootstrap": bootstrap.join(","),
        "etcd": cluster.etcd,
        "dir": settings.dir.display().to_string(),
        "brokers": rows,
    });
    format.print(&facts, |out| {
        write_fields(out, &["bootstrap", "etcd", "dir"], &facts)?;
        writeln!(out)?;
        Table::new(&["broker", "address", "http", "pid"]).write(out, &rows)?;
        writeln!(out, "\nCtrl-C stops the cluster. To see a failover, kill a broker; to bring it back, run")?;
        writeln!(out, "`shardlog serve broker-N.properties` in that directory.")
    })
}

/// Runs a program that dies with the process that started this one.
#[derive(Args)]
pub struct Tether {
    parent: u32,
    program: OsString,
    args: Vec<OsString>,
}

impl Tether {
    pub fn run(self) -> Result<()> {
        Err(tether(self.parent, &self.program, &self.args))
            .context(format!("cannot run {}", self.program.display()))
    }
}
