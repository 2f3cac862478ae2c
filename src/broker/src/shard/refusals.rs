//! Keeps an idempotent producer's batches from overtaking one that was refused for a passing reason.
//!
//! A log takes any sequence from a producer that it does not know, and librdkafka counts the refused batch as
//! delivered once a later one is. Where the log does know it, `OUT_OF_ORDER_SEQUENCE_NUMBER` makes librdkafka take a
//! new epoch, and send again what may be stored. So the batches behind a refused one get the same error.

use std::collections::VecDeque;

use shardlog_log::Appended;
use shardlog_wire::batch::{Accepted, Batch, Producer};
use shardlog_wire::produce::Refusal;
use shardlog_wire::{ErrorCode, LeaderEpoch};

use super::{Append, Replica, Shard};

/// The batches behind a refused one follow it closely, so the oldest refusals can go.
const REMEMBERED: usize = 128;
/// A producer has at most five batches under way to a partition.
const BEHIND: u8 = 4;

/// The latest refusals, each for a producer and a place `P`.
#[derive(Default)]
pub(crate) struct Refusals<P>(VecDeque<Refused<P>>);

struct Refused<P> {
    place: P,
    first: Producer,
    code: ErrorCode,
    behind: u8,
}

fn follows(batch: Producer, first: Producer) -> bool {
    // Sequences wrap.
    let distance = batch.base_sequence.wrapping_sub(first.base_sequence) & i32::MAX;
    batch.epoch == first.epoch && (1..1 << 30).contains(&distance)
}

fn producer_of(records: &[u8]) -> Option<Producer> {
    let header = Batch::parse(records).ok()??.header;
    // A marker has no sequence.
    header.producer().filter(|_| !header.is_control())
}

impl<P: PartialEq> Refusals<P> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cold]
    pub fn note(&mut self, place: P, records: &[u8], code: ErrorCode) {
        let Some(batch) = producer_of(records) else { return };
        let first = self.take(&place, batch).map_or(batch, |earlier| earlier.first);
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Refused { place, first, code, behind: BEHIND });
    }

    /// The error of a batch that this one would overtake.
    pub fn ahead_of(&mut self, place: P, records: &[u8]) -> Option<ErrorCode> {
        let refused = self.take(&place, producer_of(records)?)?;
        let (code, behind) = (refused.code, refused.behind - 1);
        self.0.extend((behind > 0).then_some(Refused { behind, ..refused }));
        Some(code)
    }

    /// Forgets the producer's refusal, and returns it if `batch` comes after it.
    fn take(&mut self, place: &P, batch: Producer) -> Option<Refused<P>> {
        let index = self.0.iter().rposition(|it| it.first.id == batch.id && it.place == *place)?;
        self.0.remove(index).filter(|refused| follows(batch, refused.first))
    }
}

impl Shard {
    #[cold]
    pub(super) fn refuse_for_now(&self, replica: &mut Replica, append: &Append, code: ErrorCode) {
        replica.refusals.note((), &append.records, code);
        self.complete(append.ticket, Err(Refusal::Code(code)));
    }
}

impl Replica {
    /// Appends a client's batch, which came as `records`.
    #[inline(always)]
    pub(super) fn append_in_order(
        &mut self,
        (batch, records): (Accepted, &[u8]),
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, ErrorCode> {
        let ahead = if self.refusals.is_empty() { None } else { self.refusals.ahead_of((), records) };
        let Some(code) = ahead else { return self.log.append(batch, epoch, now_ms) };
        // Another leader may have stored the refused batch since, and then the log knows best. Not so at a transaction's
        // start: the refused batch may have the sequences of an aborted one, and this one then seems to be due.
        let can_tell = |producer: Producer| {
            self.log.knows(producer.id)
                && (!batch.header.is_transactional() || self.log.is_in_transaction(producer.id))
        };
        if !batch.header.producer().is_some_and(can_tell) {
            return Err(code);
        }
        match self.log.append(batch, epoch, now_ms) {
            Err(ErrorCode::OutOfOrderSequenceNumber) => Err(code),
            outcome => outcome,
        }
    }
}
