//! Questions about partitions, each answered on the shard that owns it.

use std::rc::Rc;

use futures_util::future::join_all;
use shardlog_cluster::PartitionId;
use shardlog_shards::ShardId;
use shardlog_wire::ErrorCode;

use super::{MOVED, Shard};

pub(crate) type Addressed<Q> = Result<(PartitionId, ShardId, Q), ErrorCode>;

pub(crate) enum Asked<Q, A> {
    Answered(Result<A, ErrorCode>),
    /// The partition left before anything was done.
    Returned(Q),
}

impl Shard {
    /// Answers questions with one message to each shard, which takes its own in order. The answers are in the
    /// order of the questions. One whose partition moves meanwhile is asked afresh.
    pub async fn ask_owners<Q, A, F>(
        &self,
        questions: Vec<Addressed<Q>>,
        answer: fn(Rc<Self>, PartitionId, Q) -> F,
    ) -> Vec<Result<A, ErrorCode>>
    where
        Q: Copy + Send + 'static,
        A: Send + 'static,
        F: Future<Output = Result<A, ErrorCode>> + 'static,
    {
        let answer = move |shard, id, question| async move {
            match answer(shard, id, question).await {
                Err(MOVED) => Asked::Returned(question),
                answer => Asked::Answered(answer),
            }
        };
        self.ask_owners_once(questions, answer).await
    }

    /// The same, for questions that must not be acted on twice.
    pub async fn ask_owners_once<Q, A, F>(
        &self,
        questions: Vec<Addressed<Q>>,
        answer: impl Fn(Rc<Self>, PartitionId, Q) -> F + Copy + Send + 'static,
    ) -> Vec<Result<A, ErrorCode>>
    where
        Q: Send + 'static,
        A: Send + 'static,
        F: Future<Output = Asked<Q, A>> + 'static,
    {
        let mut by_shard: Vec<Vec<_>> = self.peers.ids().map(|_| Vec::new()).collect();
        let (count, mut answers) = (questions.len(), Vec::with_capacity(questions.len()));
        for (slot, question) in questions.into_iter().enumerate() {
            match question {
                Ok((id, owner, question)) => by_shard[owner.index()].push((slot, id, question)),
                Err(code) => answers.push((slot, Err(code))),
            }
        }
        self.note_crossing(by_shard[self.id().index()].len() + answers.len() < count);
        while answers.len() < count {
            let asked = self.peers.ids().zip(&mut by_shard).filter(|(_, questions)| !questions.is_empty());
            let calls = asked.map(|(owner, questions)| {
                let questions = std::mem::take(questions);
                self.peers.call(owner, move |shard| async move {
                    let mut outcomes = Vec::with_capacity(questions.len());
                    for (slot, id, question) in questions {
                        shard.arrival(|expected| expected == id).await;
                        outcomes.push(match answer(shard.clone(), id, question).await {
                            Asked::Answered(answer) => Ok((slot, answer)),
                            Asked::Returned(question) => Err((shard.owner(id), (slot, id, question))),
                        });
                    }
                    outcomes
                })
            });
            for outcome in join_all(calls).await.into_iter().flatten() {
                match outcome {
                    Ok(answer) => answers.push(answer),
                    Err((owner, question)) => by_shard[owner.index()].push(question),
                }
            }
        }
        answers.sort_unstable_by_key(|(slot, _)| *slot);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    /// What `look` sees on each shard. No partition moves meanwhile, so each is seen once.
    pub async fn ask_all<T, F>(&self, look: impl Fn(Rc<Self>) -> F + Copy + Send + 'static) -> Vec<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let _no_moves = self.resources.stillness.read().await;
        join_all(self.peers.ids().map(|id| self.peers.call(id, look))).await
    }
}
