//! The transaction coordinator, for one partition of `__transaction_state`, and a leader's check on its behalf.
//!
//! A request changes its transactional id's state at once, and is answered when that state is committed; if the log
//! refuses it, the state goes back. So one id's requests overlap, and share a record. A transaction ends in three
//! steps: its outcome is committed here, its markers are committed in its partitions, and it is complete. A new
//! coordinator repeats the second for whatever it finds between them. Requests that come meanwhile wait, for a
//! second at most, which spares clients their pause before a retry.

mod admission;
mod record;
mod state;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};
use std::vec::Drain;

pub use admission::{Admissions, Offered, Question};
pub use record::Loader;
use shardlog_wire::batch::BatchHeader;
use shardlog_wire::{ErrorCode, ProducerId};
use state::Verdict;
pub use state::{Partitions, Phase, State};

use crate::budget::Charge;
use crate::config::{MAX_TEXT_BYTES, for_log};
use crate::writes::BATCH_BYTES;
use crate::{Budget, Effect, Event, Name, Now, Reply, RequestId, Topics};

/// What a transactional id costs beyond its text and its partitions.
const ENTRY_BYTES: usize = 640;
const LONGEST_WAIT_MS: i64 = 1000;
/// After the log has refused a change that no client will ask for again.
const RETRY_MS: i64 = 500;
/// Bounds the requests that await their replies, as their clients may have given up and sent more.
const MAX_OWED: usize = 100_000;
const IDS_PER_TICK: usize = 1000;

/// A producer's id and epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub id: ProducerId,
    pub epoch: i16,
}

impl Identity {
    /// That of a batch which is part of a transaction.
    #[inline]
    pub fn of(header: &BatchHeader) -> Option<Self> {
        header.producer().filter(|_| header.is_transactional()).map(|it| Self { id: it.id, epoch: it.epoch })
    }
}

/// `fresh` is a producer id that was never used, once [`Answer::NeedsProducerId`] has asked for one.
#[derive(Clone, Debug)]
pub enum Request {
    /// Fences all earlier producers of the id, and aborts what they left open. Answered by [`Answer::Producer`].
    Init { timeout_ms: i32, held: Option<Identity>, fresh: Option<ProducerId> },
    /// Answered by [`Answer::Each`] partition.
    Add { producer: Identity, partitions: Vec<(Name, i32)>, only_verify: bool },
    /// With `bumps_epoch` (KIP-890), the producer goes on under another. Answered by [`Answer::Producer`].
    End { producer: Identity, commits: bool, bumps_epoch: bool, fresh: Option<ProducerId> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Producer(Identity),
    /// Nothing was changed. Ask again, with one.
    NeedsProducerId,
    Each(Vec<Result<(), ErrorCode>>),
}

/// The markers that end a transaction.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub producer: Identity,
    pub commits: bool,
    /// Whether the transaction's batches have a lower epoch than its markers.
    pub has_new_epoch: bool,
    pub partitions: Partitions,
}

/// The broker's `transaction*` settings. The default is Kafka's.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub max_timeout: Duration,
    pub id_expiration: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_timeout: Duration::from_mins(15), id_expiration: Duration::from_hours(7 * 24) }
    }
}

type Owed = Vec<(RequestId, Reply<Answer>)>;

#[derive(Debug)]
struct Entry {
    /// As it will be once all its records are committed. `None` if it has expired.
    state: Option<State>,
    stored: Option<State>,
    /// Whether it is in [`Coordinator::changed`], and the replies that wait for that record.
    is_changed: bool,
    owed: Owed,
    is_storing: bool,
    is_marking: bool,
    /// The requests that wait for the transaction to complete, each with when it stops.
    parked: VecDeque<(i64, RequestId, Request)>,
    /// It starts nothing by itself before this.
    rests_until_ms: i64,
    /// Its place in [`Coordinator::deadlines`].
    due_ms: Option<i64>,
    charge: Charge,
}

/// Built by a [`Loader`]. Dropping it abandons the requests that it has not answered.
#[derive(Debug)]
pub struct Coordinator {
    config: Config,
    budget: Budget,
    now: Now,
    entries: BTreeMap<Name, Box<Entry>>,
    /// By the wall clock, as they must outlast the coordinator.
    deadlines: BTreeSet<(i64, Name)>,
    changed: VecDeque<Name>,
    /// The batch being appended.
    outstanding: Vec<(Name, Option<State>, Owed)>,
    unanswered: usize,
    effects: Vec<Effect<Answer>>,
}

impl Coordinator {
    fn new(config: Config, budget: Budget, now: Now) -> Self {
        let (entries, deadlines, changed, outstanding, effects) = Default::default();
        Self { config, budget, now, entries, deadlines, changed, outstanding, unanswered: 0, effects }
    }

    pub fn step(
        &mut self,
        event: Event<Request>,
        now: Now,
        topics: &dyn Topics,
    ) -> Drain<'_, Effect<Answer>> {
        self.now = now;
        match event {
            Event::Request { id, key, request } => {
                self.unanswered += 1;
                match self.check(&key, &request) {
                    Ok(()) => self.update(&key, |it, entry| it.handle(&key, entry, id, request, topics)),
                    Err(error) => self.reply(id, Err(error)),
                }
            }
            Event::Committed => self.committed(),
            Event::Rejected(error) => self.rejected(error),
            Event::Marked(key) => self.update(&key, |it, entry| it.complete(&key, entry, topics)),
            Event::Tick => self.tick(),
            Event::TopicsDeleted => {}
        }
        self.write_next_batch();
        self.effects.drain(..)
    }

    /// When to send [`Event::Tick`]. Any step may change it.
    pub fn next_deadline(&self) -> Option<Instant> {
        // In steps, so that a jump of the wall clock is noticed.
        let wait_ms = self.deadlines.first()?.0.saturating_sub(self.now.unix_ms).clamp(0, 10_000);
        Some(self.now.instant + Duration::from_millis(wait_ms as u64))
    }

    /// As the log has it.
    pub fn describe(&self, id: &str) -> Option<&State> {
        self.entries.get(id)?.stored.as_ref()
    }

    pub fn list(&self) -> impl Iterator<Item = (&Name, &State)> {
        self.entries.iter().filter_map(|(id, entry)| Some((id, entry.stored.as_ref()?)))
    }

    fn check(&self, key: &str, request: &Request) -> Result<(), ErrorCode> {
        let longest_ms = self.config.max_timeout.as_millis().try_into().unwrap_or(i32::MAX);
        match request {
            _ if key.is_empty() || key.len() > MAX_TEXT_BYTES => Err(ErrorCode::InvalidRequest),
            Request::Init { timeout_ms, .. } if !(1..=longest_ms).contains(timeout_ms) => {
                Err(ErrorCode::InvalidTransactionTimeout)
            }
            _ if self.unanswered > MAX_OWED => Err(ErrorCode::CoordinatorNotAvailable),
            _ => Ok(()),
        }
    }

    fn reply(&mut self, request: RequestId, reply: Reply<Answer>) {
        self.unanswered -= 1;
        self.effects.push(Effect::Reply(request, reply));
    }

    /// Every change to an entry goes through this, which keeps its charge and its deadline right.
    fn update(&mut self, key: &Name, change: impl FnOnce(&mut Self, &mut Entry)) {
        let mut entry = self.entries.remove(key).unwrap_or_else(|| {
            Box::new(Entry {
                state: None,
                stored: None,
                is_changed: false,
                owed: Vec::new(),
                is_storing: false,
                is_marking: false,
                parked: VecDeque::new(),
                rests_until_ms: i64::MIN,
                due_ms: None,
                charge: self.budget.charge(0),
            })
        });
        change(self, &mut entry);
        let due_ms = self.own_deadline(&entry).into_iter().chain(entry.parked.front().map(|it| it.0)).min();
        if due_ms != entry.due_ms {
            if let Some(old) = std::mem::replace(&mut entry.due_ms, due_ms) {
                self.deadlines.remove(&(old, key.clone()));
            }
            self.deadlines.extend(due_ms.map(|due_ms| (due_ms, key.clone())));
        }
        if entry.state.is_some() || entry.stored.is_some() || entry.is_changed || entry.is_storing {
            let partitions = entry.state.iter().chain(&entry.stored).map(|state| state.partitions.bytes());
            entry.charge.set(ENTRY_BYTES + key.len() + partitions.sum::<usize>());
            self.entries.insert(key.clone(), entry);
        }
    }

    /// When it is time to abort, to start on the markers, or to expire.
    fn own_deadline(&self, entry: &Entry) -> Option<i64> {
        let state = entry.state.as_ref()?;
        let due_ms = match state.phase {
            Phase::Ongoing => state.started_ms?.saturating_add(state.timeout_ms.into()),
            Phase::Ending { .. } if entry.is_marking || entry.is_changed || entry.is_storing => return None,
            Phase::Ending { .. } => i64::MIN,
            Phase::Empty | Phase::Complete { .. } => {
                state.updated_ms.saturating_add(self.config.id_expiration.as_millis() as i64)
            }
        };
        Some(due_ms.max(entry.rests_until_ms))
    }

    fn handle(
        &mut self,
        key: &Name,
        entry: &mut Entry,
        id: RequestId,
        request: Request,
        topics: &dyn Topics,
    ) {
        let now_ms = self.now.unix_ms;
        let has_room = |bytes| self.budget.has_room(bytes);
        let verdict = match (&mut entry.state, &request) {
            (Some(state), _) if matches!(state.phase, Phase::Ending { .. }) => {
                Verdict::Wait { is_changed: false }
            }
            (Some(state), _) => state.decide(&request, now_ms, topics, has_room),
            (None, Request::Init { fresh: None, .. }) => Verdict::unchanged(Ok(Answer::NeedsProducerId)),
            (None, Request::Init { .. }) if !has_room(ENTRY_BYTES + key.len()) => {
                Verdict::unchanged(Err(ErrorCode::CoordinatorNotAvailable))
            }
            (None, &Request::Init { timeout_ms, fresh: Some(fresh), .. }) => Verdict::changed(
                Answer::Producer(entry.state.insert(State::new(fresh, timeout_ms, now_ms)).producer),
            ),
            (None, _) => Verdict::unchanged(Err(ErrorCode::InvalidProducerIdMapping)),
        };
        match verdict {
            Verdict::Wait { is_changed } => {
                entry.parked.push_back((now_ms + LONGEST_WAIT_MS, id, request));
                if is_changed {
                    self.note_change(key, entry);
                }
            }
            // Even a refusal may rest on what is not committed.
            Verdict::Reply { reply, is_changed } if is_changed || entry.is_changed || entry.is_storing => {
                entry.owed.push((id, reply));
                self.note_change(key, entry);
            }
            Verdict::Reply { reply, .. } => self.reply(id, reply),
        }
    }

    fn note_change(&mut self, key: &Name, entry: &mut Entry) {
        if !std::mem::replace(&mut entry.is_changed, true) {
            self.changed.push_back(key.clone());
        }
    }

    fn complete(&mut self, key: &Name, entry: &mut Entry, topics: &dyn Topics) {
        if let Some(state) = entry.state.as_mut().filter(|_| std::mem::take(&mut entry.is_marking)) {
            state.complete(self.now.unix_ms);
            self.note_change(key, entry);
            for (_, id, request) in std::mem::take(&mut entry.parked) {
                self.handle(key, entry, id, request, topics);
            }
        }
    }

    fn tick(&mut self) {
        let now_ms = self.now.unix_ms;
        let due = self.deadlines.iter().take_while(|(due_ms, _)| *due_ms <= now_ms).take(IDS_PER_TICK);
        for key in Vec::from_iter(due.map(|(_, key)| key.clone())) {
            self.update(&key, |it, entry| {
                while let Some((_, id, _)) = entry.parked.pop_front_if(|parked| parked.0 <= now_ms) {
                    it.reply(id, Err(ErrorCode::ConcurrentTransactions));
                }
                if it.own_deadline(entry).is_some_and(|due_ms| due_ms <= now_ms) {
                    it.act_on_deadline(&key, entry);
                }
            });
        }
    }

    fn act_on_deadline(&mut self, key: &Name, entry: &mut Entry) {
        let Some(state) = &mut entry.state else { return };
        match state.phase {
            Phase::Ending { .. } => return self.start_marking(key, entry),
            Phase::Ongoing => {
                tracing::info!(id = ?for_log(key), "a transaction timed out, and is aborted");
                state.fence(self.now.unix_ms);
            }
            Phase::Empty | Phase::Complete { .. } => entry.state = None,
        }
        self.note_change(key, entry);
    }

    /// If its outcome is committed, and its markers are not under way.
    fn start_marking(&mut self, key: &Name, entry: &mut Entry) {
        let ending =
            entry.state.as_ref().filter(|_| !entry.is_marking && !entry.is_changed).and_then(State::ending);
        if let Some(ending) = ending {
            entry.is_marking = true;
            self.effects.push(Effect::Mark(key.clone(), ending));
        }
    }

    fn write_next_batch(&mut self) {
        if !self.outstanding.is_empty() || self.changed.is_empty() {
            return;
        }
        let mut batch = record::Writer::default();
        while let Some(key) = self.changed.pop_front_if(|_| batch.size() < BATCH_BYTES) {
            let entry = self.entries.get_mut(&key).expect("an entry stays while it is changed");
            batch.push(&key, entry.state.as_ref(), self.now.unix_ms);
            (entry.is_changed, entry.is_storing) = (false, true);
            self.outstanding.push((key, entry.state.clone(), std::mem::take(&mut entry.owed)));
        }
        self.effects.push(Effect::Append(batch.finish()));
    }

    fn committed(&mut self) {
        for (key, state, owed) in std::mem::take(&mut self.outstanding) {
            owed.into_iter().for_each(|(id, reply)| self.reply(id, reply));
            self.update(&key, |it, entry| {
                (entry.stored, entry.is_storing) = (state, false);
                it.start_marking(&key, entry);
            });
        }
    }

    fn rejected(&mut self, error: ErrorCode) {
        for (key, _, mut owed) in std::mem::take(&mut self.outstanding) {
            self.update(&key, |it, entry| {
                (entry.state, entry.is_changed, entry.is_storing) = (entry.stored.clone(), false, false);
                entry.rests_until_ms = it.now.unix_ms + RETRY_MS;
                owed.append(&mut entry.owed);
                let parked = entry.parked.drain(..).map(|(_, id, _)| id);
                owed.into_iter().map(|(id, _)| id).chain(parked).for_each(|id| it.reply(id, Err(error)));
            });
        }
        self.changed.retain(|key| self.entries.get(key).is_some_and(|entry| entry.is_changed));
    }
}
