//! A leader's appends that belong to transactions, and are not a producer's own batches.

use shardlog_wire::batch::{Accepted, BatchHeader, Marker, Producer};
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, ProducerId};

use crate::{Appended, Log};

impl Log {
    /// Queues the marker that ends a producer's transaction, unless a later producer or coordinator has been here.
    ///
    /// `has_new_epoch` says that the transaction had a lower epoch than its marker (KIP-890). If this log has seen
    /// that epoch, the marker is a repeat, and would end the next transaction: nothing is queued, and the place
    /// returned is after the first one.
    pub fn append_marker(
        &mut self,
        marker: Marker,
        has_new_epoch: bool,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, ErrorCode> {
        self.check_marker(marker)?;
        match self.producers.epochs_of(marker.producer) {
            Some((latest, _)) if has_new_epoch && marker.epoch == latest => {
                Ok(Appended { base_offset: self.assigned(), end: self.assigned(), log_append_time: None })
            }
            _ => self.append_unchecked(marker.to_batch(now_ms), epoch, now_ms),
        }
    }

    /// Why [`Self::append_marker`] would refuse it.
    pub fn check_marker(&self, marker: Marker) -> Result<(), ErrorCode> {
        match self.producers.epochs_of(marker.producer) {
            Some((latest, _)) if marker.epoch < latest => Err(ErrorCode::InvalidProducerEpoch),
            Some((_, Some(latest))) if marker.coordinator_epoch < latest => {
                Err(ErrorCode::TransactionCoordinatorFenced)
            }
            _ => Ok(()),
        }
    }

    /// Whether the log can tell which sequence is this producer's next.
    pub fn knows(&self, producer: ProducerId) -> bool {
        self.producers.epochs_of(producer).is_some()
    }

    /// Only a batch of a transaction that is still open can be retried. librdkafka, aborting with a retry in its queue, gives
    /// that one's sequences to new records. Taken for a repeat, they would be acknowledged and never stored.
    pub(crate) fn check_repeat_in_transaction(
        &self,
        producer: Producer,
        original: Offset,
    ) -> Result<(), ErrorCode> {
        let is_open = original >= self.written().offset
            || self.transactions.first_offset_of(producer.id).is_some_and(|first| first <= original);
        if is_open { Ok(()) } else { Err(ErrorCode::OutOfOrderSequenceNumber) }
    }

    /// A batch from outside a transaction must not come between its producer's batches and their marker. With a
    /// higher epoch it would shut the marker out for good.
    #[inline]
    pub(crate) fn check_outside_transaction(&self, producer: Producer) -> Result<(), ErrorCode> {
        let is_open = self.transactions.first_offset_of(producer.id).is_some();
        if !is_open && self.producers.epochs_of(producer.id).is_none_or(|(epoch, _)| epoch >= producer.epoch)
        {
            return Ok(());
        }
        if self.is_in_transaction(producer.id) { Err(ErrorCode::InvalidTxnState) } else { Ok(()) }
    }

    /// Whether the producer has a batch here, written or queued, that no marker follows.
    pub fn is_in_transaction(&self, producer: ProducerId) -> bool {
        let is_its = |header: &&BatchHeader| {
            header.is_transactional() && header.producer().is_some_and(|it| it.id == producer)
        };
        match self.pending.iter().map(|Accepted { header, .. }| header).rfind(is_its) {
            Some(last_queued) => !last_queued.is_control(),
            None => self.transactions.first_offset_of(producer).is_some(),
        }
    }
}
