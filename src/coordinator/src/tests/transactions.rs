//! The transaction coordinator alone. [`Desk`] plays the broker.

use shardlog_wire::ProducerId;

use super::*;
use crate::transactions::{self as txn, Ending, Identity, Phase};

const ID: &str = "app";
pub const TIMEOUT_MS: i32 = 10_000;

pub struct Desk {
    pub coordinator: txn::Coordinator,
    pub budget: Budget,
    pub now: Now,
    pub topics: Catalog,
    pub log: Vec<Bytes>,
    pub appending: Option<Bytes>,
    pub endings: Vec<(Name, Ending)>,
    pub replies: Vec<(RequestId, Reply<txn::Answer>)>,
    ids: i64,
}

impl Desk {
    pub fn new(budget_bytes: usize) -> Self {
        let Scenario { now, mut topics, .. } = Scenario::new();
        let budget = Budget::new(budget_bytes);
        topics.more_partitions = 100_000;
        let coordinator = txn::Loader::new(txn::Config::default(), budget.clone(), now).finish(now);
        let (log, appending, endings, replies) = Default::default();
        Self { coordinator, budget, now, topics, log, appending, endings, replies, ids: 0 }
    }

    pub fn fresh(&mut self) -> Option<ProducerId> {
        self.ids += 1;
        Some(ProducerId(self.ids))
    }

    pub fn step(&mut self, event: Event<txn::Request>) {
        for effect in self.coordinator.step(event, self.now, &self.topics) {
            match effect {
                Effect::Append(batch) => assert!(self.appending.replace(batch).is_none(), "two appends"),
                Effect::Mark(id, ending) => self.endings.push((id, ending)),
                Effect::Reply(id, reply) => self.replies.push((id, reply)),
            }
        }
    }

    pub fn commit_append(&mut self) -> bool {
        let appended = self.appending.take().map(|batch| self.log.push(batch));
        appended.map(|()| self.step(Event::Committed)).is_some()
    }

    pub fn pass(&mut self, time: Duration) {
        self.now =
            Now { instant: self.now.instant + time, unix_ms: self.now.unix_ms + time.as_millis() as i64 };
        if self.coordinator.next_deadline().is_some_and(|deadline| deadline <= self.now.instant) {
            self.step(Event::Tick);
        }
    }

    pub fn crash(&mut self) {
        let mut loader = txn::Loader::new(txn::Config::default(), self.budget.clone(), self.now);
        self.log.iter().for_each(|batch| loader.replay(&Batch::parse(batch).unwrap().unwrap()).unwrap());
        (self.coordinator, self.appending) = (loader.finish(self.now), None);
        self.endings.clear();
    }

    /// Commits and marks all that there is to. Returns what was marked.
    fn settle(&mut self) -> Vec<Ending> {
        let mut marked = Vec::new();
        loop {
            while self.commit_append() {}
            let Some((id, ending)) = self.endings.pop() else { return marked };
            marked.push(ending);
            self.step(Event::Marked(id));
        }
    }

    fn send(&mut self, request: txn::Request) {
        self.step(Event::Request { id: RequestId(0), key: ID.into(), request });
    }

    /// With a reload afterwards, which must change nothing.
    fn call(&mut self, request: txn::Request) -> Reply<txn::Answer> {
        self.send(request);
        self.settle();
        let live = self.coordinator.describe(ID).cloned();
        self.crash();
        assert_eq!(self.coordinator.describe(ID), live.as_ref());
        self.replies.pop().expect("no reply").1
    }

    fn init(&mut self, held: Option<Identity>) -> Result<Identity, ErrorCode> {
        let fresh = self.fresh();
        self.call(txn::Request::Init { timeout_ms: TIMEOUT_MS, held, fresh }).map(producer)
    }

    fn add(&mut self, producer: Identity) -> Result<(), ErrorCode> {
        self.call(adding(producer)).map(|answer| assert_eq!(answer, txn::Answer::Each(vec![Ok(())])))
    }

    fn end(&mut self, who: Identity, commits: bool, bumps_epoch: bool) -> Result<Identity, ErrorCode> {
        let fresh = self.fresh();
        self.call(txn::Request::End { producer: who, commits, bumps_epoch, fresh }).map(producer)
    }

    fn phase(&self) -> Option<Phase> {
        self.coordinator.describe(ID).map(|state| state.phase)
    }
}

fn adding(producer: Identity) -> txn::Request {
    txn::Request::Add { producer, partitions: vec![("orders".into(), 0)], only_verify: false }
}

fn producer(answer: txn::Answer) -> Identity {
    let txn::Answer::Producer(producer) = answer else { panic!("{answer:?}") };
    producer
}

fn begun() -> (Desk, Identity) {
    let mut desk = Desk::new(usize::MAX);
    let me = desk.init(None).unwrap();
    desk.add(me).unwrap();
    (desk, me)
}

#[test]
fn a_repeated_end_succeeds_and_the_opposite_one_fails() {
    for bumps_epoch in [false, true] {
        let (mut desk, me) = begun();
        let next = desk.end(me, true, bumps_epoch).unwrap();
        assert_eq!(next.epoch, i16::from(bumps_epoch));
        assert_eq!(desk.end(me, true, bumps_epoch), Ok(next));
        assert_eq!(desk.end(me, false, bumps_epoch), Err(ErrorCode::InvalidTxnState));
    }
}

#[test]
fn a_delayed_end_cannot_end_the_next_transaction() {
    let (mut desk, me) = begun();
    let next = desk.end(me, true, true).unwrap();
    desk.add(next).unwrap();
    assert_eq!(desk.end(me, true, true), Err(ErrorCode::ProducerFenced));
    assert_eq!(desk.phase(), Some(Phase::Ongoing));
}

#[test]
fn a_new_producer_aborts_what_the_old_one_left_and_fences_it_for_good() {
    let (mut desk, zombie) = begun();
    desk.send(txn::Request::Init { timeout_ms: TIMEOUT_MS, held: None, fresh: None });
    let [ending] = &desk.settle()[..] else { panic!("not one ending") };
    assert_eq!((ending.commits, ending.producer.epoch), (false, 1));
    assert_eq!(producer(desk.replies.pop().unwrap().1.unwrap()).epoch, 2);
    assert_eq!(desk.end(zombie, false, true), Err(ErrorCode::ProducerFenced));
    assert_eq!(desk.init(Some(zombie)), Err(ErrorCode::ProducerFenced));
}

#[test]
fn a_new_coordinator_finishes_what_was_decided() {
    let (mut desk, me) = begun();
    desk.send(txn::Request::End { producer: me, commits: true, bumps_epoch: true, fresh: None });
    assert!(desk.replies.is_empty() && desk.endings.is_empty(), "nothing is committed yet");
    desk.commit_append();
    desk.crash();
    desk.pass(Duration::ZERO);
    assert!(desk.settle()[0].commits);
    assert_eq!(desk.phase(), Some(Phase::Complete { commits: true }));
}

#[test]
fn a_change_that_the_log_refuses_is_undone() {
    let (mut desk, me) = begun();
    desk.send(txn::Request::End { producer: me, commits: true, bumps_epoch: true, fresh: None });
    desk.appending = None;
    desk.step(Event::Rejected(ErrorCode::NotCoordinator));
    assert_eq!(desk.replies.pop().unwrap().1, Err(ErrorCode::NotCoordinator));
    assert_eq!(desk.end(me, false, false), Ok(me));
}

#[test]
fn a_request_waits_for_the_markers_but_not_for_long() {
    let (mut desk, me) = begun();
    desk.send(txn::Request::End { producer: me, commits: true, bumps_epoch: false, fresh: None });
    desk.commit_append();
    desk.replies.clear();
    desk.send(adding(me));
    assert!(desk.replies.is_empty());
    desk.pass(SECOND);
    assert_eq!(desk.replies.pop().unwrap().1, Err(ErrorCode::ConcurrentTransactions));
}

#[test]
fn a_transaction_times_out_and_its_id_expires() {
    let (mut desk, me) = begun();
    desk.pass(MILLI * TIMEOUT_MS as u32);
    assert!(!desk.settle()[0].commits);
    assert_eq!(desk.end(me, true, false), Err(ErrorCode::ProducerFenced));
    assert_eq!(desk.end(me, true, true), Err(ErrorCode::InvalidTxnState));
    desk.pass(DAY * 7);
    desk.settle();
    assert_eq!((desk.phase(), desk.budget.used_bytes(), desk.coordinator.next_deadline()), (None, 0, None));
    assert_eq!(desk.add(me), Err(ErrorCode::InvalidProducerIdMapping));
}

#[test]
fn a_producer_whose_epochs_run_out_gets_a_new_id() {
    let (mut desk, mut me) = begun();
    while me.epoch < i16::MAX - 1 {
        desk.send(txn::Request::End { producer: me, commits: false, bumps_epoch: true, fresh: None });
        desk.settle();
        desk.log.drain(..desk.log.len() - 1);
        me = producer(desk.replies.pop().unwrap().1.unwrap());
    }
    desk.add(me).unwrap();
    let without_id = txn::Request::End { producer: me, commits: true, bumps_epoch: true, fresh: None };
    assert_eq!(desk.call(without_id), Ok(txn::Answer::NeedsProducerId));
    let next = desk.end(me, true, true).unwrap();
    assert!(next.id != me.id && next.epoch == 0);
    assert_eq!(desk.end(me, true, true), Ok(next), "a retry");
    assert_eq!(desk.add(next), Ok(()));
}

#[test]
fn new_ids_are_refused_once_the_memory_is_spent() {
    let mut desk = Desk::new(10_000);
    for number in 0..100 {
        let request = txn::Request::Init { timeout_ms: 1, held: None, fresh: desk.fresh() };
        desk.step(Event::Request { id: RequestId(0), key: number.to_string().into(), request });
        desk.settle();
    }
    assert_eq!(desk.replies.pop().unwrap().1, Err(ErrorCode::CoordinatorNotAvailable));
    assert!((5000..=10_000).contains(&desk.budget.used_bytes()));
}
