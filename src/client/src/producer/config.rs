//! The producer's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Partitioner, Record};
use crate::config::{Property, require, require_known};
use crate::{ClientConfig, Compression, Error, Result};

/// Who must have a record before it counts as delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// Nobody: it has been written to the socket.
    None = 0,
    /// The partition's leader.
    Leader = 1,
    /// Every in-sync replica.
    All = -1,
}

/// What a send does when the buffer has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Waits up to `max_block`, then fails with [`Error::BufferFull`].
    Wait,
    /// Fails at once with [`Error::BufferFull`].
    Fail,
    /// Gives up the oldest batch that is not on its way to a broker, whose records fail with
    /// [`Error::Dropped`]. Never waits: if that cannot make room, fails like [`Fail`](Self::Fail).
    DropOldest,
}

#[derive(Clone)]
pub(super) struct Handler(pub Arc<HandlerFn>);
type HandlerFn = dyn Fn(Record<'_>, &Error) + Send + Sync;

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Handler")
    }
}

/// The producer's settings. Keys and defaults are those of Kafka's Java producer where it has them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProducerConfig {
    pub client: ClientConfig,
    /// `acks`, all.
    pub acks: Acks,
    /// `enable.idempotence`: retries neither repeat nor reorder records. It needs all acks, a retry
    /// and at most 5 requests in flight; `None`, the default, turns it on whenever those hold.
    pub idempotence: Option<bool>,
    /// `batch.size`, 16 KiB: a batch's bytes before compression. A larger record gets a batch of its own.
    pub batch_size: usize,
    /// `batch.num.messages`, unlimited: a batch's records.
    pub batch_records: usize,
    /// `linger.ms`, 5 ms: how long a batch waits to fill.
    pub linger: Duration,
    /// `buffer.memory`, 32 MiB: the limit of all batches, waiting or in flight. Each counts as full.
    pub buffer_memory: usize,
    /// `buffer.full.policy`: `wait` (the default), `fail` or `drop-oldest`.
    pub when_full: WhenFull,
    /// `max.block.ms`, 60 s: how long a send waits for room, or for a topic to appear.
    pub max_block: Duration,
    /// `delivery.timeout.ms`, 2 min: a batch older than this is not sent again.
    pub delivery_timeout: Duration,
    /// `retries`, unlimited within the delivery timeout.
    pub retries: u32,
    /// `max.in.flight.requests.per.connection`, 5.
    pub max_in_flight: usize,
    /// `max.request.size`, 1 MiB: the limit of one request's batches, and so of a record.
    pub max_request_size: usize,
    /// `compression.type`, none.
    pub compression: Compression,
    /// `partitioner`: `key` (the default), `round-robin` or `sticky`.
    pub partitioner: Partitioner,
    pub(super) on_undelivered: Option<Handler>,
}

/// A broker recognises the retry of this many of a producer's last batches.
const REMEMBERED_BATCHES: usize = 5;

impl ProducerConfig {
    /// The defaults, for brokers at `host:port[,host:port...]`.
    pub fn new(bootstrap_servers: impl Into<String>) -> Self {
        ClientConfig::new(bootstrap_servers).into()
    }

    /// Calls `handler` with each record that a send accepted and that was then not delivered, before
    /// a flush returns. It runs in the producer's task or in a send, with no lock held: it should be
    /// quick, and must not wait for this producer.
    pub fn on_undelivered(&mut self, handler: impl Fn(Record<'_>, &Error) + Send + Sync + 'static) {
        self.on_undelivered = Some(Handler(Arc::new(handler)));
    }

    /// Sets a field by its key. An unknown key is an error.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        require_known(self.set_if_known(key, value)?, key)
    }

    /// The same, for a file that other clients read too. Returns whether the key is known.
    pub fn set_if_known(&mut self, key: &str, value: &str) -> Result<bool> {
        let property = Property { key, value };
        match key {
            "acks" => {
                self.acks = property.one_of(&[
                    ("0", Acks::None),
                    ("1", Acks::Leader),
                    ("all", Acks::All),
                    ("-1", Acks::All),
                ])?;
            }
            "enable.idempotence" => self.idempotence = Some(property.flag()?),
            "batch.size" => self.batch_size = property.number()?,
            "batch.num.messages" => self.batch_records = property.number()?,
            "linger.ms" => self.linger = property.millis()?,
            "buffer.memory" => self.buffer_memory = property.number()?,
            "buffer.full.policy" => {
                let choices = [
                    ("wait", WhenFull::Wait),
                    ("fail", WhenFull::Fail),
                    ("drop-oldest", WhenFull::DropOldest),
                ];
                self.when_full = property.one_of(&choices)?;
            }
            "max.block.ms" => self.max_block = property.millis()?,
            "delivery.timeout.ms" => self.delivery_timeout = property.millis()?,
            "retries" => self.retries = property.number()?,
            "max.in.flight.requests.per.connection" => self.max_in_flight = property.number()?,
            "max.request.size" => self.max_request_size = property.number()?,
            "compression.type" => {
                self.compression = property.one_of(&Compression::ALL.map(|codec| (codec.name(), codec)))?
            }
            "partitioner" => {
                let choices = [
                    ("key", Partitioner::ByKey),
                    ("round-robin", Partitioner::RoundRobin),
                    ("sticky", Partitioner::Sticky),
                ];
                self.partitioner = property.one_of(&choices)?;
            }
            _ => return self.client.set_if_known(key, value),
        }
        Ok(true)
    }

    pub(super) fn is_idempotent(&self) -> bool {
        self.idempotence != Some(false)
            && self.acks == Acks::All
            && self.retries > 0
            && self.max_in_flight <= REMEMBERED_BATCHES
    }

    pub(super) fn validate(&self) -> Result<()> {
        require(
            self.is_idempotent() || self.idempotence != Some(true),
            "enable.idempotence needs acks=all, retries above 0 and max.in.flight.requests.per.connection up to 5",
        )?;
        require(self.max_in_flight > 0, "max.in.flight.requests.per.connection must be at least 1")?;
        require(self.batch_records > 0, "batch.num.messages must be at least 1")?;
        require(self.max_request_size <= 1 << 30, "max.request.size must be at most 1073741824")?;
        require(self.delivery_timeout > self.linger, "delivery.timeout.ms must be longer than linger.ms")
    }
}

impl From<ClientConfig> for ProducerConfig {
    fn from(client: ClientConfig) -> Self {
        Self {
            client,
            acks: Acks::All,
            idempotence: None,
            batch_size: 16 << 10,
            batch_records: usize::MAX,
            linger: Duration::from_millis(5),
            buffer_memory: 32 << 20,
            when_full: WhenFull::Wait,
            max_block: Duration::from_secs(60),
            delivery_timeout: Duration::from_secs(120),
            retries: u32::MAX,
            max_in_flight: REMEMBERED_BATCHES,
            max_request_size: 1 << 20,
            compression: Compression::None,
            partitioner: Partitioner::ByKey,
            on_undelivered: None,
        }
    }
}
