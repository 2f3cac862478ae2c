//! Runs `shardlog bench` on the load's cores.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use shardlog_bench::{Flow, Latency, Pacing, Report};
use shardlog_kafka::pinned_command;

use crate::Setup;
use crate::server::Server;

/// The flags of a fixed rate, in records per second.
pub fn rate_flags(rate: f64, pacing: Pacing) -> String {
    match pacing {
        Pacing::Spin => format!("--rate {rate}"),
        Pacing::Sleep => format!("--rate {rate} --sleep"),
    }
}

/// `workload` is a subcommand of `shardlog bench` and its flags.
pub fn command(setup: &Setup, server: &Server, topic: &str, workload: &str) -> Command {
    let mut command = pinned_command(&setup.shardlog, &setup.placement.load);
    command.arg("bench").args(workload.split_whitespace()).args(["--json", "--quiet", "--topic", topic]);
    command.args([
        "--bootstrap-server",
        &server.load_address(),
        "--broker-pid",
        &server.meter.pid.to_string(),
    ]);
    if let Some(secured) = &server.secured {
        command.arg("--command-config").arg(&secured.client_file);
    }
    if let Some(dir) = &setup.options.save_runs {
        let (broker, cores) = (server.name.split(' ').next().unwrap_or_default(), setup.placement.cores);
        let file = format!("{topic}-{broker}-{cores:?}.json").to_lowercase();
        command.args(["--label", &server.name, "--save"]).arg(dir.join(file));
    }
    command
}

/// Runs a workload to its end.
pub fn report(setup: &Setup, server: &Server, topic: &str, workload: &str) -> Result<Report> {
    let run = || {
        let output = command(setup, server, topic, workload).output().context("cannot run setpriv")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    run().with_context(|| blame(server, workload))
}

fn blame(server: &Server, workload: &str) -> String {
    server.blame(&format!("`shardlog bench {workload}`"))
}

/// One run of a workload that moves records one way.
pub struct Round {
    pub flow: Flow,
    pub broker_cpu_seconds: f64,
    pub report: Report,
}

impl Round {
    pub fn run(setup: &Setup, server: &Server, topic: &str, workload: &str) -> Result<Round> {
        Round::of(report(setup, server, topic, workload)?).with_context(|| blame(server, workload))
    }

    pub fn parse(json: &[u8]) -> Result<Round> {
        Round::of(serde_json::from_slice(json)?)
    }

    pub fn of(report: Report) -> Result<Round> {
        let inexact = report.skipped_offsets + report.surplus_records + report.unsent_records;
        ensure!(inexact == 0, "{}", report.warnings().join("; "));
        let flow = report.produced.clone().or(report.consumed.clone()).context("no record moved")?;
        let broker_cpu_seconds = report.broker.context("the broker was not measured")?.cpu_seconds;
        Ok(Round { flow, broker_cpu_seconds, report })
    }

    pub fn latency_ms(&self) -> Result<Latency> {
        self.flow.latency_ms.context("no latency was measured")
    }
}
