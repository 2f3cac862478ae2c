//! Produce latency with and without other work on the broker: a cold backlog that is drained, and retention.
//!
//! The other work's load runs only when its core is otherwise idle, and the timed load sleeps between
//! requests. So the two meet in the broker, and not in the scheduler.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use shardlog_bench::{Flow, Pacing};

use crate::brokers::{in_turn, start_warm};
use crate::floor::{BARE_BYTES, Floor, Job, Shape};
use crate::host::{self, join, take_idle_priority};
use crate::load::{self, Round};
use crate::sample::Sample;
use crate::server::Server;
use crate::table::{Better, Table};
use crate::workloads::{BATCH_16K, LATENCY, Workload};
use crate::{Measurement, Setup};

const SETTINGS: [(&str, &str); 1] = [("log.retention.check.interval.ms", "100")];
const SECONDS: f64 = 4.0;
/// Shorter than this, a round is over before retention has come round.
const LEAST_SECONDS: f64 = 2.0;
/// Of 1,000 bytes. They should outlast a round, as dropping them from memory again disturbs the timing.
const BACKLOG_RECORDS: u64 = 8_000_000;
/// Of 1,000 bytes, each second, into the topic that retention trims.
const CHURN_RECORDS: u64 = 50_000;
/// A kernel without preemption finishes a read before the timed load runs. One of megabytes takes it 10 ms.
const BACKLOG_READ_BYTES: usize = 32 << 10;
const BACKLOG_CONNECTIONS: usize = 4;
const OTHER: &str = "other";
const TIMED: &str = "timed";

pub fn is_wanted(setup: &Setup) -> bool {
    setup.wants(Measurement::Backlog) || setup.wants(Measurement::Retention)
}

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table = setup.table_beside_kafka(format!(
        "Produce latency beside other work, with {}",
        setup.placement.describe()
    ));
    let servers = &start_warm(setup, &SETTINGS)?;
    let first = in_turn(servers, |_, server| timed_round(setup, server))?;
    if setup.wants(Measurement::Backlog) {
        let fill = Workload { seconds: 600.0, records: Some(BACKLOG_RECORDS), ..BATCH_16K };
        let filled = in_turn(servers, |_, server| fill.run(setup, server, OTHER))?;
        let mut floor = None;
        if !setup.options.no_floor {
            table.add_column("Floor", "Of the floor");
            floor = Some(BacklogFloor::new(setup, fill.shape(setup, &filled[0].flow), &first[0].flow)?);
        }
        in_turn(servers, |_, server| make_cold(setup, server))?;
        for _ in 0..setup.rounds(5) {
            in_turn(servers, |column, server| backlog(setup, server, column, &mut table))?;
            floor.iter_mut().try_for_each(|floor| floor.round(setup, servers.len(), &mut table))?;
        }
        drop(floor);
        in_turn(servers, |_, server| server.delete(OTHER))?;
        table.divide("backlog p99 with / without", "backlog with p99-ms", "backlog without p99-ms");
    }
    if setup.wants(Measurement::Retention) {
        for _ in 0..setup.rounds(5) {
            in_turn(servers, |column, server| retention(setup, server, column, &mut table))?;
        }
        table.divide("retention p99 with / without", "retention with p99-ms", "retention without p99-ms");
    }
    Ok(table)
}

fn seconds(setup: &Setup) -> f64 {
    setup.seconds(SECONDS).max(LEAST_SECONDS)
}

fn timed_round(setup: &Setup, server: &Server) -> Result<Round> {
    Round::run(setup, server, TIMED, &LATENCY.command_lasting(setup, seconds(setup), Pacing::Sleep))
}

fn timed(setup: &Setup, server: &Server) -> Result<Sample> {
    Ok(Sample::of(&timed_round(setup, server)?, 0.0))
}

/// Times requests while `other` runs. That is told when the timing is over.
fn timed_beside<T: Send>(
    setup: &Setup,
    server: &Server,
    other: impl FnOnce(&AtomicBool) -> Result<T> + Send,
) -> Result<(Sample, T)> {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            take_idle_priority()?;
            other(&is_over)
        });
        let sample = timed(setup, server);
        is_over.store(true, Ordering::Relaxed);
        Ok((sample?, join(other)?))
    })
}

/// Each round ends with this. What stayed in memory could be reclaimed in the middle of another's round.
fn make_cold(setup: &Setup, server: &Server) -> Result<()> {
    server.rest(setup)?;
    evict(server.segments(OTHER)?)
}

fn backlog(setup: &Setup, server: &Server, column: usize, table: &mut Table) -> Result<()> {
    server.settle_for_latency(setup)?;
    timed(setup, server)?.record_latency(table, "backlog without", column);

    let read_before = bytes_read_from_disk(server.meter.pid)?;
    let window = seconds(setup);
    let line = format!(
        "consume --connections {BACKLOG_CONNECTIONS} --read-size {BACKLOG_READ_BYTES} --duration {window}"
    );
    let (sample, (bytes, seconds)) = timed_beside(setup, server, |is_over| {
        let (mut bytes, mut seconds) = (0, 0.0);
        loop {
            let round = Round::run(setup, server, OTHER, &line)?;
            (bytes, seconds) = (bytes + round.flow.bytes, seconds + round.report.seconds);
            if seconds >= window || is_over.load(Ordering::Relaxed) {
                return Ok((bytes, seconds));
            }
            evict(server.segments(OTHER)?)?;
        }
    })?;
    check_cold(bytes_read_from_disk(server.meter.pid)? - read_before, bytes)?;
    sample.record_latency(table, "backlog with", column);
    table.record("backlog drained MB/s", Better::Higher, column, bytes as f64 / 1e6 / seconds);
    make_cold(setup, server)
}

/// Two floors on the broker's cores: one is timed, while the other sends the backlog at idle priority.
struct BacklogFloor {
    timed: Floor,
    /// What a broker's timed load sent.
    flow: Flow,
    backlog: Floor,
    fill: Shape,
}

impl BacklogFloor {
    fn new(setup: &Setup, fill: Shape, flow: &Flow) -> Result<Self> {
        let mut backlog = Floor::new(&setup.placement.broker, BATCH_16K.partitions as usize)?;
        backlog.run(fill)?;
        let floor = Self { timed: LATENCY.prepare_floor(setup, flow)?, flow: flow.clone(), backlog, fill };
        floor.make_cold().map(|()| floor)
    }

    fn make_cold(&self) -> Result<()> {
        host::write_back(self.backlog.dir.path())?;
        evict(fs::read_dir(&self.backlog.dir)?.flatten().map(|file| file.path()))
    }

    fn round(&mut self, setup: &Setup, column: usize, table: &mut Table) -> Result<()> {
        let (duration, latency) = (Duration::from_secs_f64(seconds(setup)), LATENCY.shape(setup, &self.flow));
        let rate = latency.rate.map(|(rate, _)| (rate, Pacing::Sleep));
        let latency = Shape { duration, rate, ..latency };
        let drain = Shape {
            job: Job::Send { cold: true },
            request_bytes: BARE_BYTES,
            reply_bytes: 1 << 20,
            connections: BACKLOG_CONNECTIONS,
            in_flight: 1,
            duration,
            requests: u64::MAX,
            read_bytes: BACKLOG_READ_BYTES,
            ..self.fill
        };
        host::write_back(self.backlog.dir.path())?;
        host::ready_for_latency(setup)?;
        let mut timed = || anyhow::Ok(Sample::of_floor(&self.timed.run(latency)?, &self.flow, 0.0));
        timed()?.record_latency(table, "backlog without", column);
        let read_before = bytes_read_from_disk(std::process::id())?;
        let (sample, drained) = thread::scope(|scope| {
            let drained = scope.spawn(|| take_idle_priority().and_then(|()| self.backlog.run(drain)));
            anyhow::Ok((timed()?, join(drained)?))
        })?;
        sample.record_latency(table, "backlog with", column);
        let bytes = drained.requests * drain.reply_bytes as u64;
        check_cold(bytes_read_from_disk(std::process::id())? - read_before, bytes)?;
        table.record("backlog drained MB/s", Better::Higher, column, bytes as f64 / 1e6 / drained.seconds);
        self.make_cold()
    }
}

/// Drops files from the page cache, which works once they are written back.
fn evict(files: impl Iterator<Item = PathBuf>) -> Result<()> {
    for file in files {
        posix_fadvise(File::open(file)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    }
    Ok(())
}

fn check_cold(cold: u64, bytes: u64) -> Result<()> {
    ensure!(
        cold >= bytes / 2,
        "only {cold} of {bytes} bytes came from a disk; give --data-in a place on one"
    );
    Ok(())
}

fn bytes_read_from_disk(pid: u32) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/io"))?;
    text.lines().find_map(|line| line.strip_prefix("read_bytes: ")?.parse().ok()).context("no read_bytes")
}

/// The same writes go to the other topic in both halves, so that only the deleting differs.
fn retention(setup: &Setup, server: &Server, column: usize, table: &mut Table) -> Result<()> {
    let rate = setup.count(CHURN_RECORDS).max(10_000);
    // Each of two partitions rolls about four times a second.
    let segment_bytes = (rate * 1000 / 8).to_string();
    let line = format!("produce --record-size 1000 --rate {rate} --sleep --duration {}", seconds(setup));
    for (half, retention_bytes) in [("retention without", "-1"), ("retention with", &segment_bytes)] {
        server.create(
            OTHER,
            2,
            &[("segment.bytes", &segment_bytes), ("retention.bytes", retention_bytes)],
        )?;
        server.settle_for_latency(setup)?;
        let (sample, _) = timed_beside(setup, server, |_| load::report(setup, server, OTHER, &line))?;
        sample.record_latency(table, half, column);
        if retention_bytes != "-1" {
            let deleted: i64 = server.create(OTHER, 2, &[])?.partitions().map(|(_, held)| held.start.0).sum();
            ensure!(deleted > 0, "{}'s retention deleted nothing during the round", server.name);
            table.record("retention deleted-MB", Better::Neither, column, deleted as f64 / 1e3);
        }
        server.delete(OTHER)?;
    }
    Ok(())
}
