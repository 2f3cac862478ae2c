//! Keeps a transaction's batches out of a partition unless its coordinator knows that they are there.

use std::rc::Rc;
use std::time::Instant;

use shardlog_coordinator::transactions::{Identity, Offered, Question};
use shardlog_log::Appended;
use shardlog_shards::task;
use shardlog_wire::batch::{Accepted, Batch};
use shardlog_wire::produce::Refusal;
use shardlog_wire::{ErrorCode, LeaderEpoch, now_ms};

use super::{Append, Replica, Shard};
use crate::transactions::{Joining, confirm};

/// A transactional batch's producer and first sequence.
fn author(append: &Append) -> Option<(Identity, i32)> {
    let header = Batch::parse(&append.records).ok()??.header;
    Some((Identity::of(&header)?, header.producer()?.base_sequence))
}

impl Shard {
    /// For a batch that claims a transaction. Returns it if it may be appended now.
    pub(super) fn screen(self: &Rc<Self>, replica: &mut Replica, append: Append) -> Option<Append> {
        let (Some((producer, sequence)), Some(claim)) = (author(&append), append.claim.clone()) else {
            return Some(append);
        };
        let is_early = !replica.log.knows(producer.id) && {
            // With KIP-890 each transaction has an epoch of its own, and so starts at 0.
            let offered = if matches!(claim.joining, Joining::ByWriting) { 0 } else { sequence };
            sequence != replica.admissions.first_sequence(producer, offered)
                && !replica.held.iter().filter_map(author).any(|(earlier, _)| earlier == producer)
        };
        match replica.admissions.offer(producer, append) {
            Offered::Passed(append) if is_early => {
                self.complete(append.ticket, Err(Refusal::Code(ErrorCode::OutOfOrderSequenceNumber)));
            }
            Offered::Passed(append) => return Some(append),
            Offered::Held(None) => {}
            Offered::Held(Some(question)) => {
                let (shard, id, topic) = (self.clone(), replica.id, replica.route.topic.name.clone());
                task::spawn(async move {
                    let outcome = confirm(&shard, &claim, producer, (topic, id.index)).await;
                    shard.report_to(id, move |shard, replica| shard.hear(replica, question, outcome));
                });
            }
        }
        None
    }

    fn hear(self: &Rc<Self>, replica: &mut Replica, question: Question, outcome: Result<(), ErrorCode>) {
        for (append, outcome) in replica.admissions.answer(question, outcome) {
            match outcome {
                Ok(()) => self.append_to(replica, append, now_ms()),
                // Producers know nothing of coordinators here, but try again after this error.
                Err(ErrorCode::CoordinatorNotAvailable) => {
                    self.refuse_for_now(replica, &append, ErrorCode::NotEnoughReplicas);
                }
                Err(code) => self.complete(append.ticket, Err(Refusal::Code(code))),
            }
        }
    }

    /// Appends a client's transactional batch, which has been screened.
    pub(super) fn append_in_transaction(
        &self,
        replica: &mut Replica,
        (batch, append): (Accepted, &Append),
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, ErrorCode> {
        let claim = append.claim.as_ref().ok_or(ErrorCode::TransactionalIdAuthorizationFailed)?;
        let end = replica.log.assigned();
        let appended = replica.append_in_order((batch, &append.records), epoch, now_ms)?;
        // A repeat is acknowledged without a word from the followers. But a leader that was replaced has missed the marker,
        // and before KIP-890 the next transaction's batch can have the same sequences.
        let is_in_doubt = appended.end <= end
            && claim.joining != Joining::ByWriting
            && replica.role.leader()?.has_followers()
            && self.resources.lease.ended_by(Instant::now()).is_some();
        if is_in_doubt { Err(ErrorCode::NotLeaderOrFollower) } else { Ok(appended) }
    }

    /// For a replica whose term ends: markers may pass it by from now on.
    pub(super) fn end_admissions(&self, replica: &mut Replica, code: ErrorCode) {
        replica.admissions.clear().iter().for_each(|append| self.refuse_for_now(replica, append, code));
    }
}
