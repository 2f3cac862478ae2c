//! shardlog's producer beside librdkafka's and Java's: 100-byte records, the same settings, and
//! shardlog as the broker.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use shardlog_bench::Meter;
use shardlog_kafka::{Jvm, Process, pinned_command};
use tempfile::TempDir;

use crate::Setup;
use crate::load::{self, Round};
use crate::server::Server;
use crate::table::{Better, Table};

const TOPIC: &str = "producers";
const RECORDS: u64 = 3_000_000;
/// Enough to fill the buffer while the broker is stalled, whatever the scale.
const STALLED_RECORDS: u64 = 1_000_000;
const RECORD_BYTES: usize = 100;
const BUFFER_MIB: usize = 32;
const SETTINGS: [&str; 5] = [
    "acks=all",
    "enable.idempotence=true",
    "batch.size=16384",
    "linger.ms=5",
    "max.in.flight.requests.per.connection=5",
];
const STALL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum Client {
    Shardlog,
    Librdkafka,
    Java,
}

const CLIENTS: [Client; 3] = [Client::Shardlog, Client::Librdkafka, Client::Java];

struct Contest<'a> {
    setup: &'a Setup<'a>,
    server: Server,
    dir: TempDir,
}

pub fn measure(setup: &Setup) -> Result<Table> {
    let dir = TempDir::with_prefix("producers-")?;
    let librdkafka = format!("librdkafka {}", compile(dir.path())?);
    fs::write(dir.path().join("payload"), "A".repeat(RECORD_BYTES))?;
    let contest = Contest { setup, server: Server::shardlog(setup, &[])?, dir };
    contest.server.first_acknowledgement()?;

    let title = format!("Producers of {RECORD_BYTES}-byte records, with {}", setup.placement.describe());
    let java = format!("Java {}", shardlog_kafka::VERSION);
    let ratios = ["Times better than librdkafka", "Times better than Java"];
    let mut table = Table::new(title, &["shardlog", &librdkafka, &java], &ratios);
    let records = setup.count(RECORDS);
    for _ in 0..setup.rounds(3) {
        for client in CLIENTS {
            let (rate, peak_mib) = contest.round(client, records, false)?;
            table.record("records/s", Better::Higher, client as usize, rate);
            table.record("peak MiB", Better::Lower, client as usize, peak_mib);
        }
    }
    for client in CLIENTS {
        let (_, peak_mib) = contest.round(client, STALLED_RECORDS, true)?;
        table.record("peak MiB, buffer full", Better::Lower, client as usize, peak_mib);
        let (_, peak_mib) = contest.round(client, 1, false)?;
        table.record("peak MiB, one record", Better::Lower, client as usize, peak_mib);
    }
    table.note(format!("Each producer's buffer is {BUFFER_MIB} MiB. Memory is that of the whole process."));
    Ok(table)
}

/// Builds the librdkafka program in `dir`, and returns the library's version.
fn compile(dir: &Path) -> Result<String> {
    fs::write(dir.join("librdkafka.c"), include_str!("../librdkafka.c"))?;
    let cc = Command::new("cc")
        .current_dir(dir)
        .args(["-O2", "-Wall", "-Wextra", "-o", "librdkafka", "librdkafka.c", "-lrdkafka"])
        .output()
        .context("cannot run cc; install a C compiler")?;
    let complaint = String::from_utf8_lossy(&cc.stderr);
    ensure!(cc.status.success(), "cannot build against librdkafka; install librdkafka-dev:\n{complaint}");
    Ok(String::from_utf8(Command::new(dir.join("librdkafka")).output()?.stdout)?.trim().to_owned())
}

impl Contest<'_> {
    /// Returns the records per second, and the most MiB that the client had resident.
    fn round(&self, client: Client, records: u64, mut stall: bool) -> Result<(f64, f64)> {
        let (server, [out, err]) = (&self.server, ["out", "err"].map(|name| self.dir.path().join(name)));
        server.create(TOPIC, 16, &[])?;
        server.settle(self.setup)?;
        let mut command = self.command(client, records)?;
        command.stdin(Stdio::null()).stdout(File::create(&out)?).stderr(File::create(&err)?);
        let (mut process, mut peak_mib) = (Process::spawn(command)?, 0.0);
        let status = loop {
            peak_mib = Meter { pid: process.id() }.peak_resident_mib().unwrap_or(peak_mib);
            if let Some(status) = process.try_wait()? {
                break status;
            }
            if stall && server.log_bytes(TOPIC)? > 0 {
                stall = false;
                server.freeze()?;
                thread::sleep(STALL);
                server.thaw()?;
            }
            thread::sleep(if records == 1 { POLL / 20 } else { POLL });
        };
        let (out, err) = (fs::read_to_string(out)?, fs::read_to_string(err)?);
        ensure!(status.success(), "a producer failed ({status}):\n{out}{err}");
        let (sent, rate) = match client {
            Client::Shardlog => (records, Round::parse(out.as_bytes())?.flow.records_per_second),
            Client::Librdkafka => (records + 1, out.trim().parse()?),
            Client::Java => {
                (records * 2, java_rate(&out).with_context(|| format!("no rate in:\n{out}{err}"))?)
            }
        };
        let stored = server.create(TOPIC, 16, &[])?.records();
        ensure!(stored == sent, "{sent} records were sent, and {stored} stored:\n{out}{err}");
        server.delete(TOPIC)?;
        Ok((rate, peak_mib))
    }

    fn command(&self, client: Client, records: u64) -> Result<Command> {
        let (cpus, address) = (&self.setup.placement.load, &self.server.address);
        let buffer = format!("buffer.memory={}", BUFFER_MIB << 20);
        let mut command;
        match client {
            Client::Shardlog => {
                let sizes = format!("--record-size {RECORD_BYTES} --num-records {records} --duration 600");
                command = load::command(self.setup, &self.server, TOPIC, &format!("client-produce {sizes}"));
                command.args(SETTINGS.iter().chain([&&*buffer]).flat_map(|setting| ["--property", setting]));
            }
            Client::Librdkafka => {
                command = pinned_command(self.dir.path().join("librdkafka"), cpus);
                command.args([TOPIC, &records.to_string(), &RECORD_BYTES.to_string()]).args(SETTINGS);
                command.arg(format!("bootstrap.servers={address}"));
                command.arg(format!("queue.buffering.max.kbytes={}", BUFFER_MIB << 10));
                command.args(["queue.buffering.max.messages=10000000", "socket.nagle.disable=true"]);
            }
            Client::Java => {
                // As many records again come first, untimed, for the compiler. A payload from a file
                // spares the tool making a random one for each record.
                command = Jvm::Client.command("org.apache.kafka.tools.ProducerPerformance", cpus)?;
                command.args(["--bootstrap-server", address, "--topic", TOPIC, "--throughput", "-1"]);
                command.args([
                    "--num-records",
                    &(records * 2).to_string(),
                    "--warmup-records",
                    &records.to_string(),
                ]);
                command.arg("--payload-file").arg(self.dir.path().join("payload"));
                command.arg("--command-property").args(SETTINGS).arg(buffer);
            }
        }
        Ok(command)
    }
}

/// The rate after the warm-up, in the output of Kafka's ProducerPerformance.
pub fn java_rate(output: &str) -> Option<f64> {
    let (_, rest) = output.rsplit_once("steady state records sent, ")?;
    rest.split_whitespace().next()?.replace(',', ".").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_rate_leaves_out_its_warm_up() {
        let output = "200 records sent, 10.500000 records/sec (0.01 MB/sec), 1.00 ms avg latency\n\
                      100 steady state records sent, 20.250000 records/sec (0.02 MB/sec), 1.00 ms avg latency\n";
        assert_eq!(java_rate(output), Some(20.25));
        assert_eq!(java_rate(output.lines().next().unwrap()), None);
    }
}
