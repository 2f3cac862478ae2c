//! Keeps a transaction's batches out of a partition unless its coordinator knows that they are there.

use std::rc::Rc;

use shardlog_coordinator::transactions::{Identity, Offered, Question};
use shardlog_shards::task;
use shardlog_wire::batch::Batch;
use shardlog_wire::produce::Refusal;
use shardlog_wire::{ErrorCode, now_ms};

use super::{Append, Replica, Shard};
use crate::transactions::confirm;

impl Shard {
    /// For a batch that claims a transaction. Returns it if it may be appended now.
    pub(super) fn screen(self: &Rc<Self>, replica: &mut Replica, append: Append) -> Option<Append> {
        let batch = Batch::parse(&append.records).ok().flatten();
        let (Some(producer), Some(claim)) =
            (batch.and_then(|it| Identity::of(&it.header)), append.claim.clone())
        else {
            return Some(append);
        };
        match replica.admissions.offer(producer, append) {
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
        // Producers know nothing of coordinators here, but try again after this error.
        let outcome = outcome.map_err(|code| match code {
            ErrorCode::CoordinatorNotAvailable => ErrorCode::NotEnoughReplicas,
            code => code,
        });
        for (append, outcome) in replica.admissions.answer(question, outcome) {
            match outcome {
                Ok(()) => self.append_to(replica, append, now_ms()),
                Err(code) => self.complete(append.ticket, Err(Refusal::Code(code))),
            }
        }
    }

    /// For a replica whose term ends: markers may pass it by from now on.
    pub(super) fn end_admissions(&self, replica: &mut Replica, code: ErrorCode) {
        replica
            .admissions
            .clear()
            .into_iter()
            .for_each(|it| self.complete(it.ticket, Err(Refusal::Code(code))));
    }
}
