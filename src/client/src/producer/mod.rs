//! The producer. A send copies its record into a batch in the [`accumulator`], under a lock and with
//! no allocation; the [`sender`] task takes batches from there to the partitions' leaders.

mod accumulator;
mod config;
mod partition;
mod partitioner;
mod record;
mod sender;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use shardlog_wire::batch;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::cluster::Cluster;
use crate::config::{after, require};
use crate::{Compression, Error, Offset, Result, lock};
use accumulator::{Accumulator, Refusal};
pub use config::{Acks, ProducerConfig, WhenFull};
use partition::Batch;
pub use partitioner::{Partitioner, partition_for_key};
pub use record::{Delivered, Delivery, Record};
use sender::Sender;

/// A loop of sends never has to wait, so after this many bytes it yields to the sender, which may
/// share its thread.
const YIELD_BYTES: usize = 64 << 10;

/// Sends records, in batches. Share it between tasks in an `Arc`.
///
/// A record that [`send`](Self::send) accepted is either delivered or reported, in three ways: by its
/// [`Delivery`], by the next [`flush`](Self::flush), and to the
/// [handler](ProducerConfig::on_undelivered). One that timed out may have been stored all the same.
/// Dropping the producer gives up what it still holds; [`close`](Self::close) delivers it.
///
/// ```no_run
/// use shardlog_client::{Producer, ProducerConfig, Record};
///
/// # async fn example() -> shardlog_client::Result<()> {
/// let producer = Producer::connect(ProducerConfig::new("127.0.0.1:9092")).await?;
///
/// // One record, and where it went.
/// let delivery = producer.send(Record::to("orders").key("alice").value("2 apples")).await?;
/// println!("stored at {:?}", delivery.await?.offset);
///
/// // Many records, and one answer for all.
/// for number in 0..1_000_000u32 {
///     producer.send(Record::to("numbers").value(&number.to_be_bytes())).await?;
/// }
/// producer.close().await
/// # }
/// ```
#[derive(Debug)]
pub struct Producer {
    shared: Arc<Shared>,
    bytes_since_yield: AtomicUsize,
    /// Aborted when dropped.
    _tasks: JoinSet<()>,
}

#[derive(Debug)]
struct Shared {
    config: Arc<ProducerConfig>,
    cluster: Arc<Cluster>,
    buffer: Mutex<Accumulator>,
    /// The sender has something new to look at.
    work: Notify,
    /// The metadata is in doubt.
    stale: Notify,
    /// A batch has left the buffer.
    released: Notify,
}

impl Producer {
    /// Fails without retrying if no bootstrap server can be reached.
    pub async fn connect(config: ProducerConfig) -> Result<Self> {
        config.validate()?;
        let cluster = Cluster::connect(config.client.clone()).await?;
        let identity = match config.is_idempotent() {
            true => Some(cluster.retry("getting a producer id", || sender::new_identity(&cluster)).await?),
            false => None,
        };
        let config = Arc::new(config);
        let shared = Arc::new(Shared {
            buffer: Mutex::new(Accumulator::new(Arc::clone(&config), identity)),
            config,
            cluster,
            work: Notify::new(),
            stale: Notify::new(),
            released: Notify::new(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(Sender::new(Arc::clone(&shared)).run());
        tasks.spawn(sender::upkeep(Arc::clone(&shared)));
        Ok(Self { shared, bytes_since_yield: AtomicUsize::new(0), _tasks: tasks })
    }

    /// Takes a record into the buffer. Waits only to look up a new topic, and for room if
    /// [`WhenFull::Wait`] is set. On an error, or if cancelled, the record was not taken.
    ///
    /// A partition gets records in the order in which their sends returned.
    #[inline]
    pub async fn send(&self, record: Record<'_>) -> Result<Delivery> {
        if self.bytes_since_yield.load(Ordering::Relaxed)
            >= YIELD_BYTES.min(self.shared.config.buffer_memory / 4)
        {
            self.bytes_since_yield.store(0, Ordering::Relaxed);
            tokio::task::yield_now().await;
        }
        match self.try_append(&record) {
            Ok(delivery) => Ok(delivery),
            // Boxed, so that the usual send's future stays small.
            Err(_) => Box::pin(self.send_slowly(record)).await,
        }
    }

    /// The part of a send that needs no runtime. `None` if there is more to do.
    pub(crate) fn send_at_once(&self, record: &Record) -> Option<Delivery> {
        self.try_append(record).ok()
    }

    fn try_append(&self, record: &Record) -> Result<Delivery, Refusal> {
        let timestamp = record.timestamp.unwrap_or_else(shardlog_wire::now_ms);
        if timestamp < 0 {
            return Err(Refusal::Never(Box::new(Error::Invalid(format!(
                "timestamp {timestamp} is negative"
            )))));
        }
        let appended = lock(&self.shared.buffer).append(record, timestamp);
        if appended.as_ref().map_or(true, |appended| appended.wake) {
            self.shared.work.notify_one();
        }
        let appended = appended?;
        // Only a hint, so a lost update is cheaper than an atomic addition.
        let bytes = self.bytes_since_yield.load(Ordering::Relaxed).saturating_add(appended.size);
        self.bytes_since_yield.store(bytes, Ordering::Relaxed);
        Ok(appended.delivery)
    }

    async fn send_slowly(&self, record: Record<'_>) -> Result<Delivery> {
        let shared = &self.shared;
        let deadline = after(Instant::now(), shared.config.max_block);
        loop {
            let released = shared.released.notified();
            match (self.try_append(&record), shared.config.when_full) {
                (Ok(delivery), _) => return Ok(delivery),
                (Err(Refusal::Never(error)), _) => return Err(*error),
                (Err(Refusal::Unknown), _) => self.look_up(&record).await?,
                (Err(Refusal::Full), WhenFull::Fail) => return Err(Error::BufferFull),
                (Err(Refusal::Full), WhenFull::Wait) => {
                    timeout_at(deadline, released).await.map_err(|_| Error::BufferFull)?
                }
                (Err(Refusal::Full), WhenFull::DropOldest) => {
                    let oldest = lock(&shared.buffer).take_oldest().ok_or(Error::BufferFull)?;
                    shared.resolve(oldest, Err(Error::Dropped));
                }
            }
        }
    }

    async fn look_up(&self, record: &Record<'_>) -> Result<()> {
        require(record.topic.len() <= i16::MAX as usize, "the topic's name is too long")?;
        let cluster = &self.shared.cluster;
        let attempt = || async {
            cluster.describe(Some([record.topic].into()), true).await?.topic(record.topic).cloned()
        };
        let found = cluster
            .retry_while(Error::may_pass, self.shared.config.max_block, "looking up a topic", attempt)
            .await;
        if let Err(Error::TimedOut { .. }) = found {
            // `max_block` may be shorter than a round trip, so go on looking for the next send's sake.
            lock(&self.shared.buffer).want(record.topic);
            self.shared.stale.notify_one();
        }
        let info = found?;
        lock(&self.shared.buffer).learn(&info);
        record.partition.map_or(Ok(()), |partition| info.route(partition).map(drop))
    }

    /// Sends what has been taken so far without lingering, and waits for its outcome. Fails with
    /// [`Error::Undelivered`] if any record has been lost since the last flush that returned.
    pub async fn flush(&self) -> Result<()> {
        let shared = &self.shared;
        let end = lock(&shared.buffer).hurry();
        shared.work.notify_one();
        loop {
            let released = shared.released.notified();
            if lock(&shared.buffer).is_resolved_below(end) {
                break;
            }
            released.await;
        }
        let losses = lock(&shared.buffer).losses.take();
        losses.map_or(Ok(()), |(records, first)| Err(Error::Undelivered { records, first: Arc::new(first) }))
    }

    /// Flushes, and disconnects.
    pub async fn close(self) -> Result<()> {
        self.flush().await
    }

    /// How much of `buffer.memory` is in use.
    pub fn buffered_bytes(&self) -> usize {
        lock(&self.shared.buffer).used_bytes()
    }
}

impl Shared {
    /// Reports a batch's outcome and frees its memory. The buffer must not be locked.
    fn resolve(&self, mut batch: Batch, outcome: Result<Option<Offset>>) {
        if let (Err(error), Some(handler)) = (&outcome, &self.config.on_undelivered) {
            // The panic has been printed. The other batches must still be resolved.
            _ = catch_unwind(AssertUnwindSafe(|| {
                for_each_record(&mut batch, |record| handler.0(record, error))
            }));
        }
        let partition = batch.partition.partition;
        batch.outcome.set(outcome.clone().map(|offset| Delivered { partition, offset }));
        lock(&self.buffer).release(batch, outcome.err());
        self.released.notify_waiters();
    }
}

fn for_each_record(batch: &mut Batch, visit: impl Fn(Record)) {
    let (bytes, mut scratch) = (batch.seal(Compression::None), Vec::new());
    for sealed in batch::batches(&bytes).flatten() {
        for stored in sealed.records(&mut scratch).into_iter().flatten().flatten() {
            let headers: Vec<_> = stored.headers.collect();
            let record = Record::to(&batch.partition.topic).partition(batch.partition.partition);
            visit(Record {
                key: stored.key,
                value: stored.value,
                ..record.headers(&headers).timestamp(stored.timestamp)
            });
        }
    }
}
