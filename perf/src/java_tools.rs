//! Both brokers under Kafka's own ProducerPerformance and ConsumerPerformance, at their default settings.

use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use shardlog_kafka::Jvm;
use tempfile::NamedTempFile;

use crate::brokers::in_turn;
use crate::producers::java_rate;
use crate::sample::{Figures, Sample};
use crate::server::Server;
use crate::table::Table;
use crate::{Setup, host};

const TOPIC: &str = "java";
const RECORDS: u64 = 6_000_000;
const RECORD_BYTES: usize = 100;

pub fn compare(setup: &Setup, servers: &[Server], table: &mut Table) -> Result<()> {
    // A payload from a file spares the tool making a random one for each record.
    let mut payload = NamedTempFile::new()?;
    payload.write_all(&[b'A'; RECORD_BYTES])?;
    let records = setup.count(RECORDS);
    let tool = |class: &str, server: &Server| {
        let mut java =
            Jvm::Production.command(&format!("org.apache.kafka.tools.{class}"), &setup.placement.load)?;
        java.args(["--bootstrap-server", &server.address, "--topic", TOPIC]);
        java.args(["--num-records", &records.to_string()]);
        anyhow::Ok(java)
    };
    // The first round is not counted.
    for round in 0..=setup.rounds(3) {
        in_turn(servers, |column, server| {
            server.create(TOPIC, 16, &[])?;
            let mut producer = tool("ProducerPerformance", server)?;
            producer.args(["--throughput", "-1", "--warmup-records", &(records / 2).to_string()]);
            producer.arg("--payload-file").arg(payload.path());
            let written = sample(setup, server, producer, records, java_rate)?;
            let stored = server.create(TOPIC, 16, &[])?.records();
            ensure!(stored == records, "{records} records were sent to {}, and {stored} stored", server.name);

            let mut consumer = tool("ConsumerPerformance", server)?;
            consumer.args(["--timeout", "60000"]);
            let read = sample(setup, server, consumer, records, |output| fetch_rate(output, records))?;
            if round > 0 {
                written.record(table, "java-produce", Figures::Records, column);
                read.record(table, "java-consume", Figures::Records, column);
            }
            server.delete(TOPIC)
        })?;
    }
    table.note("The `java` rates are mostly the client's; the CPU times are the broker's.".to_owned());
    Ok(())
}

/// Runs a tool that moves `records`, and prints their `rate`.
fn sample(
    setup: &Setup,
    server: &Server,
    mut tool: Command,
    records: u64,
    rate: impl Fn(&str) -> Option<f64>,
) -> Result<Sample> {
    server.settle(setup)?;
    let before = server.meter.cpu()?;
    let (output, machine_cpu_seconds) = host::machine_cpu(&server.data_dir, || Ok(tool.output()?))?;
    let cpu_seconds = (server.meter.cpu()? - before).as_secs_f64();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let rate = rate(&out).filter(|_| output.status.success());
    let rate = rate.with_context(|| format!("{out}{err}")).with_context(|| server.blame("Kafka's tool"))?;
    let records = records as f64;
    Ok(Sample { seconds: records / rate, records, cpu_seconds, machine_cpu_seconds, ..Sample::default() })
}

/// The rate once the group had formed, in the output of a ConsumerPerformance that read all `records`.
fn fetch_rate(output: &str, records: u64) -> Option<f64> {
    let mut lines = output.lines().skip_while(|line| !line.starts_with("start.time"));
    let (names, values) = (lines.next()?, lines.last()?);
    let field = |wanted| {
        let (_, value) = names.split(", ").zip(values.split(", ")).find(|(name, _)| *name == wanted)?;
        value.replace(',', ".").parse::<f64>().ok()
    };
    (field("data.consumed.in.nMsg")? == records as f64).then_some(field("fetch.nMsg.sec")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumers_rate_counts_only_if_it_read_everything() {
        let output =
            "start.time, data.consumed.in.nMsg, nMsg.sec, fetch.nMsg.sec\n12:00:00:000, 500, 10.0, 40.5\n";
        assert_eq!((fetch_rate(output, 500), fetch_rate(output, 501)), (Some(40.5), None));
    }
}
