//! What to run: the settings of each workload.

use std::time::Duration;

use shardlog_client::ClientSecurity;
use shardlog_wire::Compression;

use crate::schedule::Schedule;

/// The cluster and topic to load, and how much of this machine to use for it.
#[derive(Clone, Debug)]
pub struct Target {
    /// `host:port` of any brokers of the cluster.
    pub bootstrap: Vec<String>,
    /// The TLS and login of every connection.
    pub security: ClientSecurity,
    pub topic: String,
    /// Connections to each broker that leads a partition.
    pub connections: usize,
    pub threads: usize,
    /// The longest that the load lasts.
    pub duration: Duration,
    /// How long a broker may stay silent before the run fails.
    pub timeout: Duration,
    /// A broker on this machine whose CPU time and memory to report.
    pub broker_pid: Option<u32>,
}

/// The topic to create if it is missing.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    /// An existing topic must have this many. `None` takes it as it is, or creates [`DEFAULT_PARTITIONS`].
    pub partitions: Option<i32>,
    /// `None` leaves it to the broker.
    pub replication_factor: Option<i16>,
    pub configs: Vec<(String, String)>,
}

pub const DEFAULT_PARTITIONS: i32 = 16;

/// Who must hold a batch before it is acknowledged. The numbers are the wire's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None = 0,
    Leader = 1,
    All = -1,
}

/// What is written, and how fast.
#[derive(Clone, Debug)]
pub struct Records {
    pub new_topic: NewTopic,
    /// The size of each value.
    pub bytes: usize,
    /// Records per second; `None` is a closed loop.
    pub rate: Option<f64>,
    /// Stops the load early. The generator rounds it up to whole batches.
    pub limit: Option<u64>,
}

impl Records {
    /// The most batches that a run sends, if each has `per_batch` records.
    pub(crate) fn batches(&self, per_batch: u64, schedule: Option<Schedule>, duration: Duration) -> u64 {
        u64::min(
            self.limit.map_or(u64::MAX, |limit| limit.div_ceil(per_batch)),
            schedule.map_or(u64::MAX, |schedule| schedule.batches_in(duration)),
        )
    }
}

/// How the generator writes records.
#[derive(Clone, Debug)]
pub struct Produce {
    pub records: Records,
    /// The most that a batch holds before compression, though always one record.
    pub batch_bytes: usize,
    /// At a fixed rate, how long a batch waits for more records. In a closed loop batches are full.
    pub linger: Duration,
    pub acks: Acks,
    pub compression: Compression,
    /// Unanswered requests on each connection.
    pub in_flight: usize,
    /// A request has a batch for each of this many partitions, as one with keyed records has.
    pub batches_per_request: usize,
    /// The size of each key, if records have one.
    pub key_bytes: Option<usize>,
    pub pacing: Pacing,
}

/// How the generator waits for a request's time at a fixed rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pacing {
    /// Polls. Exact, on a core of its own.
    Spin,
    /// Leaves the core to others, and is late by the time that waking takes.
    Sleep,
}

/// How records are read. The defaults for a request are those of Kafka's consumer.
#[derive(Clone, Debug)]
pub struct Fetch {
    pub partition_bytes: i32,
    pub min_bytes: i32,
    pub max_wait: Duration,
    /// The most that one system call takes from a socket, without TLS.
    pub read_bytes: u64,
}

impl Default for Fetch {
    fn default() -> Self {
        let max_wait = Duration::from_millis(500);
        Self { partition_bytes: 1 << 20, min_bytes: 1, max_wait, read_bytes: u64::MAX }
    }
}

#[derive(Clone, Debug)]
pub enum Workload {
    Produce(Produce),
    /// Reads what the topic holds at the start: once, or over and over until the time is up.
    Consume {
        fetch: Fetch,
        repeat: bool,
    },
    /// Writes records, and has each of `readers` read all of them as they arrive.
    EndToEnd {
        produce: Produce,
        fetch: Fetch,
        readers: usize,
    },
    /// Writes through shardlog's producer. Record `n` gets the key `n % keys`, in decimal.
    ClientProduce {
        records: Records,
        keys: Option<u64>,
        properties: Vec<(String, String)>,
    },
    /// Reads what the topic holds at the start, through a group of shardlog's consumers.
    GroupConsume {
        properties: Vec<(String, String)>,
    },
    /// Writes through shardlog's producers, while a group reads and commits after each poll.
    ClientEndToEnd {
        records: Records,
        members: usize,
        producer_properties: Vec<(String, String)>,
        consumer_properties: Vec<(String, String)>,
    },
}
