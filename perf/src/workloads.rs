//! The workloads that one `shardlog bench` command makes, and how to run each on a broker and as a floor.

use std::time::Duration;

use anyhow::{Context, Result};
use shardlog_bench::{Flow, Pacing};

use crate::floor::{BARE_BYTES, Floor, Job, Shape};
use crate::load::{Round, rate_flags};
use crate::sample::{Figures, Sample};
use crate::server::Server;
use crate::{Measurement, Setup, host};

/// How many late requests a floor at a fixed rate sends together. One at a time, it would be slow to catch up after a pause.
const OVERDUE_AT_ONCE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Produce,
    /// Of what [`BATCH_16K`] wrote.
    Consume,
    EndToEnd {
        readers: usize,
    },
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub measurement: Measurement,
    pub name: &'static str,
    pub kind: Kind,
    /// The flags of `shardlog bench` that say what a request holds.
    pub content: &'static str,
    pub connections: usize,
    pub in_flight: usize,
    /// Records per second, each in a request of its own.
    pub rate: Option<u32>,
    pub partitions: i32,
    /// Whether a record is synced before it is acknowledged.
    pub synced: bool,
    /// A round ends at this time or at this many records, which keeps it within the page cache.
    pub seconds: f64,
    pub records: Option<u64>,
    pub figures: Figures,
}

pub const SMALL: Workload = Workload {
    measurement: Measurement::Small,
    name: "small",
    kind: Kind::Produce,
    content: "--record-size 100 --batch-size 0",
    connections: 32,
    in_flight: 5,
    rate: None,
    partitions: 16,
    synced: false,
    seconds: 2.0,
    records: Some(3_000_000),
    figures: Figures::Requests,
};
pub const BATCH_16K: Workload = Workload {
    measurement: Measurement::Batch16k,
    name: "16k",
    content: "--record-size 1000 --batch-size 16384",
    connections: 8,
    records: Some(600_000),
    figures: Figures::Bytes,
    ..SMALL
};
pub const BATCH_1M: Workload = Workload {
    measurement: Measurement::Batch1m,
    name: "1m",
    content: "--record-size 1000 --batch-size 1000000",
    in_flight: 2,
    ..BATCH_16K
};
pub const FETCH: Workload = Workload {
    measurement: Measurement::Fetch,
    name: "fetch",
    kind: Kind::Consume,
    content: "--repeat",
    connections: 4,
    in_flight: 1,
    seconds: 1.0,
    records: None,
    ..BATCH_16K
};
/// Its requests never wait for one another.
pub const LATENCY: Workload = Workload {
    measurement: Measurement::Latency,
    name: "latency",
    connections: 8,
    in_flight: 10_000,
    rate: Some(5000),
    seconds: 3.0,
    records: None,
    figures: Figures::Latency,
    ..SMALL
};
const END_TO_END: Workload = Workload {
    measurement: Measurement::EndToEnd,
    name: "end-to-end-1k",
    kind: Kind::EndToEnd { readers: 1 },
    rate: Some(1000),
    seconds: 5.0,
    ..LATENCY
};

const fn spread(measurement: Measurement, name: &'static str, partitions: i32) -> Workload {
    Workload { measurement, name, partitions, ..BATCH_16K }
}

const fn compressed(measurement: Measurement, name: &'static str, content: &'static str) -> Workload {
    Workload { measurement, name, content, records: Some(5_000_000), figures: Figures::Records, ..BATCH_16K }
}

pub const ALL: [Workload; 17] = [
    SMALL,
    BATCH_16K,
    BATCH_1M,
    spread(Measurement::Partitions1000, "1000p", 1000),
    FETCH,
    LATENCY,
    compressed(Measurement::Lz4, "lz4", "--record-size 100 --batch-size 16384 --compression lz4"),
    compressed(Measurement::Zstd, "zstd", "--record-size 100 --batch-size 16384 --compression zstd"),
    Workload {
        measurement: Measurement::Keyed,
        name: "keyed",
        content: "--record-size 100 --key-size 16 --batch-size 0 --batches-per-request 20",
        connections: 100,
        partitions: 100,
        figures: Figures::Records,
        ..SMALL
    },
    Workload { measurement: Measurement::Connections1000, name: "1000c", connections: 1000, ..SMALL },
    Workload {
        measurement: Measurement::FanOut,
        name: "fan-out",
        kind: Kind::EndToEnd { readers: 5 },
        connections: 1,
        records: Some(300_000),
        ..BATCH_16K
    },
    END_TO_END,
    Workload { name: "end-to-end-10k", rate: Some(10_000), seconds: 3.0, ..END_TO_END },
    Workload { measurement: Measurement::Fsync, name: "fsync", synced: true, ..SMALL },
    spread(Measurement::Partitions1, "1p", 1),
    spread(Measurement::Partitions100, "100p", 100),
    spread(Measurement::Partitions10000, "10000p", 10_000),
];

impl Workload {
    /// A subcommand of `shardlog bench`, and its flags.
    pub fn command(&self, setup: &Setup) -> String {
        self.command_lasting(setup, setup.seconds(self.seconds), setup.placement.pacing())
    }

    /// The same for a round of `seconds`, to which `--scale` is not applied.
    pub fn command_lasting(&self, setup: &Setup, seconds: f64, pacing: Pacing) -> String {
        let Workload { content, connections, in_flight, .. } = self;
        let mut line = match self.kind {
            Kind::Produce => format!("produce --in-flight {in_flight}"),
            Kind::Consume => "consume".to_owned(),
            Kind::EndToEnd { readers } => format!("end-to-end --readers {readers} --in-flight {in_flight}"),
        };
        let threads = setup.placement.load_threads();
        line += &format!(" {content} --connections {connections} --threads {threads} --duration {seconds}");
        line.extend(self.rate.map(|rate| format!(" {} --linger-ms 0", rate_flags(rate.into(), pacing))));
        line.extend(self.records.map(|records| format!(" --num-records {}", setup.count(records))));
        line
    }

    pub fn run(&self, setup: &Setup, server: &Server, topic: &str) -> Result<Round> {
        Round::run(setup, server, topic, &self.command(setup))
    }

    pub fn create(&self, server: &Server, topic: &str) -> Result<()> {
        server
            .create(topic, self.partitions, if self.synced { &[("flush.messages", "1")] } else { &[] })
            .map(drop)
    }

    /// Makes its topic, and runs a round that is not counted, which opens the logs and warms this path.
    pub fn prepare(&self, setup: &Setup, server: &Server) -> Result<Round> {
        self.create(server, self.name)?;
        if self.kind == Kind::Consume {
            Workload { seconds: 60.0, ..BATCH_16K }.run(setup, server, self.name)?;
        }
        if self.is_wide() {
            server.write_to_each(setup, self.name, self.partitions)?;
        }
        self.run(setup, server, self.name)
    }

    /// Whether a round passes over its partitions only a few times. Each then gets a record just before it, or the
    /// round would time opening them, and reading the pages that left memory while they were idle.
    fn is_wide(&self) -> bool {
        self.partitions > 1000
    }

    /// A round that counts.
    pub fn sample(&self, setup: &Setup, server: &Server) -> Result<Sample> {
        match self.rate {
            Some(_) => server.settle_for_latency(setup)?,
            None => server.settle(setup)?,
        }
        if self.is_wide() {
            server.write_to_each(setup, self.name, self.partitions)?;
        }
        let (round, machine) = host::machine_cpu(&server.data_dir, || self.run(setup, server, self.name))?;
        Ok(Sample::of(&round, machine))
    }

    /// The same as [`prepare`](Self::prepare), for requests like those of `flow`.
    pub fn prepare_floor(&self, setup: &Setup, flow: &Flow) -> Result<Floor> {
        // One sync of one file is the least that makes every waiting request durable.
        let mut floor =
            Floor::new(&setup.placement.broker, if self.synced { 1 } else { self.partitions as usize })?;
        if self.kind == Kind::Consume {
            let batch = Flow { records: 16, requests: 1, bytes: 16_000, ..flow.clone() };
            let mut fill = Workload { seconds: 60.0, ..BATCH_16K }.shape(setup, &batch);
            fill.requests = fill.requests.max(1000);
            floor.run(fill)?;
        }
        floor.run(self.shape(setup, flow))?;
        Ok(floor)
    }

    pub fn sample_floor(&self, setup: &Setup, floor: &mut Floor, flow: &Flow) -> Result<Sample> {
        let dir = floor.dir.path().to_owned();
        host::write_back(&dir)?;
        match self.rate {
            Some(_) => host::ready_for_latency(setup)?,
            None => host::ready_for_writes(setup)?,
        }
        if self.is_wide() {
            let (request_bytes, requests) = (BARE_BYTES + 100, self.partitions as u64);
            floor.run(Shape {
                request_bytes,
                requests,
                duration: Duration::MAX,
                ..self.shape(setup, flow)
            })?;
        }
        let (outcome, others) =
            host::machine_cpu(&dir, || floor.run(self.shape(setup, flow))).context("the floor failed")?;
        Ok(Sample::of_floor(&outcome, flow, others))
    }

    /// A floor's round, with requests like those of `flow`.
    pub fn shape(&self, setup: &Setup, flow: &Flow) -> Shape {
        let laden = BARE_BYTES + (flow.bytes / flow.requests) as usize;
        let append = |readers| Job::Append { sync: self.synced, readers };
        let (job, request_bytes, reply_bytes) = match self.kind {
            Kind::Produce => (append(0), laden, BARE_BYTES),
            Kind::Consume => (Job::Send { cold: false }, BARE_BYTES, laden),
            // The reply stands for the record on its way to the reader.
            Kind::EndToEnd { .. } if self.rate.is_some() => (append(0), laden, laden),
            Kind::EndToEnd { readers } => (append(readers), laden, BARE_BYTES),
        };
        let (connections, in_flight) =
            self.rate.map_or((self.connections, self.in_flight), |_| (1, OVERDUE_AT_ONCE));
        let requests = |records| setup.count(records).div_ceil(flow.records / flow.requests);
        Shape {
            job,
            request_bytes,
            reply_bytes,
            connections,
            in_flight,
            rate: self.rate.map(|rate| (rate.into(), setup.placement.pacing())),
            duration: Duration::from_secs_f64(setup.seconds(self.seconds)),
            requests: self.records.map_or(u64::MAX, requests),
            read_bytes: usize::MAX,
        }
    }
}
