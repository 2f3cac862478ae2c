//! One partition's batches, and the rules that keep them in order through failures.
//!
//! A batch keeps its sequence number over retries, so the broker can spot a repeat. Giving one up
//! leaves a gap, but nothing is renumbered until the broker refuses the oldest batch as out of order:
//! that proves that neither it nor a later one was written, so they can start a new epoch (KIP-360).

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use shardlog_wire::batch::{self, BatchBuilder, Producer};
use tokio::time::Instant;

use super::record::Outcome;
use super::{Delivery, ProducerConfig, Record};
use crate::config::after;
use crate::metadata::Route;
use crate::{BrokerId, Compression, Error, ErrorCode, TopicPartition};

#[derive(Debug)]
pub(super) struct Batch {
    /// Grows with each batch of the producer.
    pub id: u64,
    pub partition: TopicPartition,
    /// The partition's place in the accumulator.
    pub slot: usize,
    pub created: Instant,
    /// Its share of the buffer.
    pub charge: usize,
    pub records: usize,
    pub outcome: Arc<Outcome>,
    /// Takes no more records.
    pub closed: bool,
    content: Content,
    stamp: Option<Producer>,
    failures: u32,
}

#[derive(Debug)]
enum Content {
    Gathering(BatchBuilder),
    Sealed(Bytes, Option<Producer>),
}

impl Batch {
    pub fn new(id: u64, partition: TopicPartition, slot: usize, capacity: usize, charge: usize) -> Self {
        Self {
            id,
            partition,
            slot,
            created: Instant::now(),
            charge,
            records: 0,
            outcome: Arc::default(),
            closed: false,
            content: Content::Gathering(BatchBuilder::in_buffer(Vec::with_capacity(capacity))),
            stamp: None,
            failures: 0,
        }
    }

    /// Adds the record, and returns its size, unless that would take the batch past `max_bytes`.
    #[inline]
    pub fn push(&mut self, record: &Record, timestamp: i64, max_bytes: usize) -> Option<(Delivery, usize)> {
        let Content::Gathering(builder) = &mut self.content else { return None };
        let size = builder.size_of(timestamp, record.key, record.value, record.headers);
        if builder.size() + size > max_bytes {
            return None;
        }
        builder.push(timestamp, record.key, record.value, record.headers);
        self.records += 1;
        Some((Delivery { batch: Arc::clone(&self.outcome), index: self.records - 1 }, size))
    }

    pub fn size(&self) -> usize {
        match &self.content {
            Content::Gathering(builder) => builder.size(),
            Content::Sealed(bytes, _) => bytes.len(),
        }
    }

    /// The bytes to send. Compresses the first time, so call it with no lock held.
    pub fn seal(&mut self, codec: Compression) -> Bytes {
        let bytes = match std::mem::replace(&mut self.content, Content::Sealed(Bytes::new(), None)) {
            Content::Gathering(builder) => {
                let mut bytes = builder.finish(codec, self.stamp);
                if codec != Compression::None {
                    // The codec's buffer may have grown past the batch's charge.
                    bytes.shrink_to_fit();
                }
                bytes.into()
            }
            Content::Sealed(bytes, stamp) if stamp == self.stamp => bytes,
            Content::Sealed(bytes, _) => {
                let mut bytes = Vec::from(bytes);
                batch::set_producer(&mut bytes, self.stamp).expect("the builder made this batch");
                bytes.into()
            }
        };
        self.content = Content::Sealed(Bytes::clone(&bytes), self.stamp);
        bytes
    }
}

#[derive(Debug)]
pub(super) struct Partition {
    pub name: TopicPartition,
    pub route: Route,
    /// The batches that are not in flight, oldest first.
    pub queue: VecDeque<Batch>,
    /// Whether the accumulator lists it as having a queue.
    pub listed: bool,
    pub retry_at: Option<Instant>,
    /// Why it makes no progress, for the error of a batch that expires.
    pub trouble: Option<Error>,
    in_flight: usize,
    sent_to: Option<BrokerId>,
    /// Sends one batch at a time: after a failure, so that a retry stays among the five batches that
    /// the broker remembers; and at first, when the broker would accept any sequence as the start.
    wary: bool,
    next_stamp: Option<Producer>,
    renumber: bool,
}

impl Partition {
    pub fn new(name: TopicPartition) -> Self {
        Self {
            name,
            route: Route::default(),
            queue: VecDeque::new(),
            listed: false,
            retry_at: None,
            trouble: None,
            in_flight: 0,
            sent_to: None,
            wary: true,
            next_stamp: None,
            renumber: false,
        }
    }

    /// Whether another batch may follow those in flight without a risk of overtaking them.
    pub fn may_send(&self) -> bool {
        self.in_flight == 0 || (!self.wary && self.sent_to == self.route.leader)
    }

    /// Numbers the first batch. `identity` is the producer's id at sequence 0; if there is none, or this
    /// partition has used up its epochs and discards it, the batch must wait for a new one.
    pub fn stamp(&mut self, identity: &mut Option<Producer>) -> bool {
        if std::mem::take(&mut self.renumber) {
            self.queue.iter_mut().for_each(|batch| batch.stamp = None);
            self.next_stamp = self.next_stamp.and_then(|old| {
                let bumped =
                    old.epoch.checked_add(1).map(|epoch| Producer { epoch, base_sequence: 0, ..old });
                identity.take_if(|identity| bumped.is_none() && identity.id == old.id);
                bumped
            });
        }
        let (Some(next), Some(batch)) = (self.next_stamp.or(*identity), self.queue.front_mut()) else {
            return false;
        };
        if batch.stamp.is_none() {
            batch.stamp = Some(next);
            let base_sequence = next.base_sequence.wrapping_add(batch.records as i32) & i32::MAX;
            self.next_stamp = Some(Producer { base_sequence, ..next });
        }
        true
    }

    pub fn take_for_sending(&mut self) -> Option<Batch> {
        let mut batch = self.queue.pop_front()?;
        batch.closed = true;
        self.in_flight += 1;
        self.sent_to = self.route.leader;
        Some(batch)
    }

    pub fn succeeded(&mut self) {
        self.in_flight -= 1;
        self.trouble = None;
        let retries_wait =
            self.queue.front().is_some_and(|batch| matches!(batch.content, Content::Sealed(..)));
        self.wary &= self.in_flight > 0 || retries_wait;
    }

    /// Queues a failed batch for another try, or hands it back as lost. Replies come in order, so every
    /// older batch has either been resolved or is in the queue.
    pub fn failed(
        &mut self,
        mut batch: Batch,
        error: &Error,
        config: &ProducerConfig,
        now: Instant,
    ) -> Option<Batch> {
        self.in_flight -= 1;
        self.wary = true;
        let place = self.queue.partition_point(|queued| queued.id < batch.id);
        let out_of_sequence = matches!(
            error.code(),
            Some(
                ErrorCode::OutOfOrderSequenceNumber
                    | ErrorCode::UnknownProducerId
                    | ErrorCode::InvalidProducerEpoch
            )
        );
        if out_of_sequence && batch.stamp.is_some() {
            // The fault is an earlier batch's, so it costs this one no retry.
            self.renumber |= place == 0;
        } else if error.is_retriable() && batch.failures < config.retries {
            batch.failures += 1;
        } else {
            return Some(batch);
        }
        if place == 0 {
            self.trouble = Some(error.clone());
            // A new leader need not pay for the old one's failure.
            let moved = self.route.leader != self.sent_to;
            self.retry_at = (!moved).then(|| after(now, config.client.backoff(batch.failures.max(1))));
        }
        self.queue.insert(place, batch);
        None
    }
}
