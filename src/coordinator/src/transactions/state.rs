//! One transactional id: what the log holds of it, and how requests change that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shardlog_wire::{ErrorCode, ProducerId};

use super::{Answer, Ending, Identity, Request};
use crate::{Name, Reply, Topics};

/// The last epoch that a producer is given. The one after it is left for the markers that fence that producer.
const LAST_EPOCH: i16 = i16::MAX - 1;
const TOPIC_BYTES: usize = 256;
const PARTITION_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    Ongoing,
    /// Its outcome is decided, and its markers are not all written.
    Ending {
        commits: bool,
    },
    Complete {
        commits: bool,
    },
}

impl Phase {
    /// In the order of their stored numbers, with their names in the protocol.
    pub const ALL: [(Self, &'static str); 6] = [
        (Self::Empty, "Empty"),
        (Self::Ongoing, "Ongoing"),
        (Self::Ending { commits: true }, "PrepareCommit"),
        (Self::Ending { commits: false }, "PrepareAbort"),
        (Self::Complete { commits: true }, "CompleteCommit"),
        (Self::Complete { commits: false }, "CompleteAbort"),
    ];

    pub(super) fn number(self) -> usize {
        Self::ALL.iter().position(|(phase, _)| *phase == self).expect("all are listed")
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self.number()].1
    }
}

/// A transaction's partitions. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Partitions {
    by_topic: Arc<BTreeMap<Name, BTreeSet<i32>>>,
    bytes: usize,
}

impl Partitions {
    pub fn by_topic(&self) -> &BTreeMap<Name, BTreeSet<i32>> {
        &self.by_topic
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    fn contains(&self, (topic, index): &(Name, i32)) -> bool {
        self.by_topic.get(topic).is_some_and(|indexes| indexes.contains(index))
    }

    pub(super) fn insert(&mut self, (topic, index): &(Name, i32)) {
        let indexes = Arc::make_mut(&mut self.by_topic).entry(topic.clone()).or_insert_with(|| {
            self.bytes += TOPIC_BYTES + topic.len();
            BTreeSet::new()
        });
        self.bytes += if indexes.insert(*index) { PARTITION_BYTES } else { 0 };
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub producer: Identity,
    pub phase: Phase,
    pub timeout_ms: i32,
    pub partitions: Partitions,
    /// When its latest transaction began.
    pub started_ms: Option<i64>,
    pub(super) updated_ms: i64,
    /// What the producer had before, if it may not have heard of the change and so may ask for it again.
    pub(super) former: Option<Identity>,
    /// The id that it goes on with once the transaction is complete, as its epochs have run out.
    pub(super) next_id: Option<ProducerId>,
    /// Whether ending its latest transaction raised the epoch.
    pub(super) has_new_epoch: bool,
}

pub(super) enum Verdict {
    Reply {
        reply: Reply<Answer>,
        is_changed: bool,
    },
    /// Decide again once the transaction is complete.
    Wait {
        is_changed: bool,
    },
}

impl Verdict {
    pub fn changed(answer: Answer) -> Self {
        Self::Reply { reply: Ok(answer), is_changed: true }
    }

    pub fn unchanged(reply: Reply<Answer>) -> Self {
        Self::Reply { reply, is_changed: false }
    }
}

impl State {
    pub(super) fn new(id: ProducerId, timeout_ms: i32, now_ms: i64) -> Self {
        Self {
            producer: Identity { id, epoch: 0 },
            phase: Phase::Empty,
            timeout_ms,
            partitions: Partitions::default(),
            started_ms: None,
            updated_ms: now_ms,
            former: None,
            next_id: None,
            has_new_epoch: false,
        }
    }

    /// No transaction may be ending.
    pub(super) fn decide(
        &mut self,
        request: &Request,
        now_ms: i64,
        topics: &dyn Topics,
        has_room: impl Fn(usize) -> bool,
    ) -> Verdict {
        let verdict = match *request {
            Request::Init { timeout_ms, held, fresh } => self.init(timeout_ms, held, fresh, now_ms),
            Request::Add { producer, ref partitions, only_verify } => self.check(producer).and_then(|()| {
                if only_verify {
                    Ok(self.verify(partitions))
                } else {
                    self.add(partitions, now_ms, topics, has_room)
                }
            }),
            Request::End { producer, commits, bumps_epoch: false, .. } => self.end(producer, commits, now_ms),
            Request::End { producer, commits, bumps_epoch: true, fresh } => {
                self.end_with_new_epoch(producer, commits, fresh, now_ms)
            }
        };
        verdict.unwrap_or_else(|error| Verdict::unchanged(Err(error)))
    }

    fn check(&self, producer: Identity) -> Result<(), ErrorCode> {
        match producer {
            Identity { id, .. } if id != self.producer.id => Err(ErrorCode::InvalidProducerIdMapping),
            Identity { epoch, .. } if epoch != self.producer.epoch || epoch > LAST_EPOCH => {
                Err(ErrorCode::ProducerFenced)
            }
            _ => Ok(()),
        }
    }

    fn init(
        &mut self,
        timeout_ms: i32,
        held: Option<Identity>,
        fresh: Option<ProducerId>,
        now_ms: i64,
    ) -> Result<Verdict, ErrorCode> {
        let is_retry = held.is_some() && held == self.former && self.phase != Phase::Ongoing;
        if held.is_some_and(|held| held != self.producer) && !is_retry {
            return Err(ErrorCode::ProducerFenced);
        }
        if self.phase == Phase::Ongoing {
            self.fence(now_ms);
            // Or the producer that is fenced could take the new epoch for its own.
            self.former = held;
            return Ok(Verdict::Wait { is_changed: true });
        }
        let epoch = self.producer.epoch.saturating_add((!is_retry).into());
        let producer = match (epoch <= LAST_EPOCH, fresh) {
            (true, _) => Identity { epoch, ..self.producer },
            (false, Some(id)) => Identity { id, epoch: 0 },
            (false, None) => return Ok(Verdict::unchanged(Ok(Answer::NeedsProducerId))),
        };
        *self = Self { producer, former: held, ..Self::new(producer.id, timeout_ms, now_ms) };
        Ok(Verdict::changed(Answer::Producer(producer)))
    }

    fn verify(&self, partitions: &[(Name, i32)]) -> Verdict {
        let outcome =
            |it| if self.partitions.contains(it) { Ok(()) } else { Err(ErrorCode::TransactionAbortable) };
        Verdict::unchanged(Ok(Answer::Each(partitions.iter().map(outcome).collect())))
    }

    /// All or nothing. This coordinator must know the partitions, or it would take them for deleted and send no
    /// markers.
    fn add(
        &mut self,
        partitions: &[(Name, i32)],
        now_ms: i64,
        topics: &dyn Topics,
        has_room: impl Fn(usize) -> bool,
    ) -> Result<Verdict, ErrorCode> {
        let exists =
            |(topic, index): &(Name, i32)| topics.find(topic).is_some_and(|it| (0..it.1).contains(index));
        if !partitions.iter().all(exists) {
            let error = |it| {
                if exists(it) { ErrorCode::OperationNotAttempted } else { ErrorCode::UnknownTopicOrPartition }
            };
            return Ok(Verdict::unchanged(Ok(Answer::Each(
                partitions.iter().map(|it| Err(error(it))).collect(),
            ))));
        }
        let answer = Answer::Each(vec![Ok(()); partitions.len()]);
        if self.phase == Phase::Ongoing && partitions.iter().all(|it| self.partitions.contains(it)) {
            return Ok(Verdict::unchanged(Ok(answer)));
        }
        // A few are always let in, so that a spent budget stops no producer that has its id.
        let growth = partitions.len() * PARTITION_BYTES;
        if self.partitions.bytes + growth > 16 * TOPIC_BYTES && !has_room(growth) {
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        if self.phase != Phase::Ongoing {
            (self.phase, self.started_ms, self.former) = (Phase::Ongoing, Some(now_ms), None);
        }
        partitions.iter().for_each(|partition| self.partitions.insert(partition));
        self.updated_ms = now_ms;
        Ok(Verdict::changed(answer))
    }

    fn end(&mut self, producer: Identity, commits: bool, now_ms: i64) -> Result<Verdict, ErrorCode> {
        self.check(producer)?;
        match self.phase {
            Phase::Ongoing => self.begin_ending(commits, false, now_ms),
            phase if phase == (Phase::Complete { commits }) => {
                return Ok(Verdict::unchanged(Ok(Answer::Producer(producer))));
            }
            _ => return Err(ErrorCode::InvalidTxnState),
        }
        Ok(Verdict::changed(Answer::Producer(producer)))
    }

    fn end_with_new_epoch(
        &mut self,
        producer: Identity,
        commits: bool,
        fresh: Option<ProducerId>,
        now_ms: i64,
    ) -> Result<Verdict, ErrorCode> {
        if let Phase::Complete { commits: committed } = self.phase
            && self.former == Some(producer)
        {
            return match (commits == committed, self.producer.epoch <= LAST_EPOCH) {
                (true, true) => Ok(Verdict::unchanged(Ok(Answer::Producer(self.producer)))),
                (true, false) => Err(ErrorCode::ProducerFenced),
                (false, _) => Err(ErrorCode::InvalidTxnState),
            };
        }
        self.check(producer)?;
        // A producer that cannot tell whether its batches got anywhere aborts all the same.
        if commits && self.phase != Phase::Ongoing {
            return Err(ErrorCode::InvalidTxnState);
        }
        let next = match (producer.epoch < LAST_EPOCH, fresh) {
            (true, _) => Identity { epoch: producer.epoch + 1, ..producer },
            (false, Some(id)) => Identity { id, epoch: 0 },
            (false, None) => return Ok(Verdict::unchanged(Ok(Answer::NeedsProducerId))),
        };
        if self.phase != Phase::Ongoing {
            self.started_ms = Some(now_ms);
        }
        self.begin_ending(commits, true, now_ms);
        self.next_id = Some(next.id).filter(|&id| id != producer.id);
        Ok(Verdict::changed(Answer::Producer(next)))
    }

    /// Aborts the open transaction, under an epoch that shuts out its producer's batches.
    pub(super) fn fence(&mut self, now_ms: i64) {
        self.begin_ending(false, true, now_ms);
    }

    fn begin_ending(&mut self, commits: bool, has_new_epoch: bool, now_ms: i64) {
        (self.phase, self.has_new_epoch, self.updated_ms) =
            (Phase::Ending { commits }, has_new_epoch, now_ms);
        if has_new_epoch {
            self.former = Some(self.producer);
            self.producer.epoch = self.producer.epoch.saturating_add(1);
        }
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        let Phase::Ending { commits } = self.phase else { return None };
        let (producer, has_new_epoch) = (self.producer, self.has_new_epoch);
        Some(Ending { producer, commits, has_new_epoch, partitions: self.partitions.clone() })
    }

    pub(super) fn complete(&mut self, now_ms: i64) {
        let Phase::Ending { commits } = self.phase else { return };
        (self.phase, self.partitions, self.updated_ms) =
            (Phase::Complete { commits }, Partitions::default(), now_ms);
        self.producer = self.next_id.take().map_or(self.producer, |id| Identity { id, epoch: 0 });
    }
}
