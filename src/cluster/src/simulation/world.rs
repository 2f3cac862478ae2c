//! The clock, the network and the store, and the course of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use fastrand::Rng;
use shardlog_wire::BrokerId;

use super::Plant;
use super::broker::Broker;
use super::faults::Fault;
use super::ledger::{Deed, Ledger};
use super::office::{Job, Submission};
use super::replica::{FetchReply, FetchRequest};
use crate::memory::MemoryStore;
use crate::record::Key;
use crate::store::Event;
use crate::{PartitionId, Revision};

pub type Millis = u64;
pub type Violation = String;

/// How often a broker does its periodic work.
pub const TICK: Millis = 100;
pub const LEASE_TTL: Millis = 1500;
const FAULTS_END: Millis = 20_000;
const PATIENCE: Millis = 30_000;
/// The store's address on the network.
pub const STORE: BrokerId = BrokerId(-1);

/// What is drawn once for a run.
#[derive(Debug)]
pub struct Setup {
    pub brokers: i32,
    pub factor: i32,
    pub min_isr: usize,
    /// As with `flush.messages=1`.
    pub flush: bool,
    pub unclean: bool,
    pub max_lag: Millis,
    pub max_lag_records: Option<i64>,
    /// Each run has only some kinds, so that it has many of each.
    pub faults: Vec<Fault>,
    pub calm: Millis,
    /// The percentage of messages that are lost, that are repeated, and that are late.
    pub mischief: u32,
    pub plant: Option<Plant>,
}

/// Something that some run must come to, or the runs are too tame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    Truncation,
    ElectedEligible,
    ElectedStale,
    ElectedOutsider,
    UncleanElection,
    ExcusedLoss,
    Reassignment,
    RefusedWrite,
    UnknownOutcome,
}

impl Sight {
    pub const ALL: [Sight; 9] = [
        Sight::Truncation,
        Sight::ElectedEligible,
        Sight::ElectedStale,
        Sight::ElectedOutsider,
        Sight::UncleanElection,
        Sight::ExcusedLoss,
        Sight::Reassignment,
        Sight::RefusedWrite,
        Sight::UnknownOutcome,
    ];
}

#[derive(Clone)]
pub enum Message {
    Tick,
    Fetch(FetchRequest),
    Fetched(FetchReply),
    Job(Job),
    Commit(Submission),
    /// `None` if a guard failed.
    Committed {
        ticket: u64,
        outcome: Option<Revision>,
    },
}

/// All that a broker can reach.
pub struct Env {
    pub rng: Rng,
    pub setup: Setup,
    pub now: Millis,
    start: Instant,
    /// By time of arrival, and then of sending.
    queue: BTreeMap<(Millis, u64), (BrokerId, Message)>,
    serial: u64,
    /// Until when nothing gets from the one to the other.
    pub cuts: BTreeMap<(BrokerId, BrokerId), Millis>,
    pub store: MemoryStore,
    /// When each registered broker's lease runs out.
    pub leases: BTreeMap<BrokerId, Millis>,
    pub is_producing: bool,
    pub deeds: Vec<(PartitionId, Deed)>,
    /// The partitions to check after this step.
    pub touched: BTreeSet<PartitionId>,
    pub seen: BTreeSet<Sight>,
    is_telling: bool,
}

impl Env {
    pub fn instant(&self) -> Instant {
        self.start + Duration::from_millis(self.now)
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    /// A number that was never given before.
    pub fn unique(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn is_planted(&self, plant: Plant) -> bool {
        self.setup.plant == Some(plant)
    }

    pub fn tell(&self, what: fmt::Arguments) {
        if self.is_telling {
            println!("{:6} {what}", self.now);
        }
    }

    pub fn note(&mut self, id: PartitionId, deed: Deed) {
        self.touched.insert(id);
        self.deeds.push((id, deed));
    }

    pub fn reaches(&self, from: BrokerId, to: BrokerId) -> bool {
        self.cuts.get(&(from, to)).is_none_or(|&until| until <= self.now)
    }

    pub fn schedule(&mut self, at: Millis, to: BrokerId, message: Message) {
        let order = self.unique();
        self.queue.insert((at, order), (to, message));
    }

    pub fn send(&mut self, from: BrokerId, to: BrokerId, message: Message) {
        let mischief = self.setup.mischief;
        if !self.reaches(from, to) || self.chance(mischief) {
            return;
        }
        if self.chance(mischief) {
            let at = self.now + self.rng.u64(..3000);
            self.schedule(at, to, message.clone());
        }
        let longest = if self.chance(mischief) { 3000 } else { 30 };
        let at = self.now + self.rng.u64(1..longest);
        self.schedule(at, to, message);
    }

    /// Ends a broker's lease, and the keys under it.
    pub fn revoke(&mut self, broker: BrokerId) {
        if self.leases.remove(&broker).is_some() {
            self.tell(format_args!("the lease of broker {broker} ends"));
            if self.store.view.image.controller == Some(broker) {
                self.store.delete(Key::Controller);
            }
            self.store.delete(Key::Broker(broker));
        }
    }

    fn expire_leases(&mut self) {
        while let Some((&broker, _)) = self.leases.iter().find(|(_, until)| **until <= self.now) {
            self.revoke(broker);
        }
    }

    fn commit(&mut self, Submission { from, ticket, txn, unclean }: Submission) {
        let outcome = self.store.commit(txn);
        self.send(STORE, from, Message::Committed { ticket, outcome });
        let Some(changes) = outcome.and(self.store.history.last()).cloned() else {
            self.seen.insert(Sight::RefusedWrite);
            return;
        };
        for event in changes.events {
            let Event::Put(entry) = event else { continue };
            self.tell(format_args!(
                "broker {from} writes {} {}",
                entry.key,
                String::from_utf8_lossy(&entry.value)
            ));
            match Key::parse(&entry.key) {
                Some(Key::Partition(id)) if unclean.contains(&id) => self.note(id, Deed::ElectedUncleanly),
                Some(Key::Partition(id)) => _ = self.touched.insert(id),
                _ => {}
            }
        }
    }
}

pub struct World {
    pub env: Env,
    /// By id.
    pub brokers: Vec<Broker>,
    ledger: Ledger,
}

impl World {
    /// With `is_telling`, it prints what happens.
    pub fn new(seed: u64, plant: Option<Plant>, is_telling: bool) -> World {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup {
            brokers: rng.i32(3..=5),
            factor: [1, 2, 3, 3, 3, 3][rng.usize(..6)],
            min_isr: [1, 1, 2, 2, 2, 3][rng.usize(..6)],
            flush: rng.u32(..4) == 0,
            unclean: rng.u32(..8) == 0,
            max_lag: rng.u64(500..2000),
            max_lag_records: (rng.u32(..4) == 0).then(|| rng.i64(2..10)),
            faults: Fault::ALL.into_iter().filter(|_| rng.bool()).collect(),
            calm: rng.u64(300..2500),
            mischief: [0, 1, 3, 8][rng.usize(..4)],
            plant,
        };
        let mut env = Env {
            rng,
            setup,
            now: 0,
            start: Instant::now(),
            queue: BTreeMap::new(),
            serial: 0,
            cuts: BTreeMap::new(),
            store: MemoryStore::default(),
            leases: BTreeMap::new(),
            is_producing: true,
            deeds: Vec::new(),
            touched: BTreeSet::new(),
            seen: BTreeSet::new(),
            is_telling,
        };
        env.tell(format_args!("{:?}", env.setup));
        let brokers = (0..env.setup.brokers).map(|id| Broker::new(BrokerId(id), &mut env)).collect();
        World { env, brokers, ledger: Ledger::default() }
    }

    pub fn run(&mut self) -> Result<(), Violation> {
        self.await_that("a topic is created", |world| {
            world.create_topic("first", 2);
            world.env.store.view.image.topic("first").is_some()
        })?;
        let faults_end = self.env.now + FAULTS_END;
        while self.env.now < faults_end {
            let calm = self.env.rng.u64(..self.env.setup.calm);
            self.run_for(calm)?;
            self.strike();
            self.ledger.check(&mut self.env, &self.brokers)?;
        }
        self.heal();
        let counts = |world: &World| {
            let count = |(id, _)| world.ledger.0.get(&id).map_or(0, |account| account.acknowledged.len());
            let topics = world.env.store.view.image.topics();
            Vec::from_iter(topics.flat_map(|topic| topic.partitions_with_ids()).map(count))
        };
        self.await_that("all replicas are in sync", |world| world.is_in_sync())?;
        self.await_that("every partition commits", {
            // Each against its lowest, since an excuse may still come.
            let mut lowest = counts(self);
            move |world| {
                let now = counts(world);
                lowest = lowest.iter().zip(&now).map(|(lowest, now)| *lowest.min(now)).collect();
                lowest.iter().zip(&now).all(|(lowest, now)| now > lowest)
            }
        })?;
        self.env.is_producing = false;
        self.await_that("the replicas are identical", |world| world.is_in_sync() && world.is_identical())?;
        self.check_topic_names()
    }

    fn run_for(&mut self, span: Millis) -> Result<(), Violation> {
        let (end, env) = (self.env.now + span, &mut self.env);
        while let Some(next) = env.queue.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), (to, message)) = next.remove_entry();
            env.now = at;
            if matches!(message, Message::Tick) {
                env.expire_leases();
            }
            match message {
                Message::Commit(submission) => env.commit(submission),
                message => self.brokers[to.0 as usize].receive(message, env),
            }
            if !env.touched.is_empty() {
                self.ledger.check(env, &self.brokers)?;
            }
        }
        env.now = end;
        Ok(())
    }

    fn await_that(&mut self, what: &str, mut holds: impl FnMut(&mut World) -> bool) -> Result<(), Violation> {
        let deadline = self.env.now + PATIENCE;
        while !holds(self) {
            if self.env.now > deadline {
                return Err(format!("it never happens that {what}"));
            }
            self.run_for(2 * TICK)?;
        }
        Ok(())
    }

    fn is_in_sync(&self) -> bool {
        let image = &self.env.store.view.image;
        image.topics().flat_map(|topic| &topic.partitions).all(|partition| {
            let current = partition.isr.iter().filter(|member| image.is_electable(member)).count();
            partition.leader.is_some()
                && partition.reassignment.is_none()
                && current == partition.replicas.len()
        })
    }

    fn is_identical(&self) -> bool {
        let topics = self.env.store.view.image.topics();
        topics.flat_map(|topic| topic.partitions_with_ids()).all(|(id, partition)| {
            let acknowledged = self.ledger.0.get(&id).map_or(&[][..], |account| &account.acknowledged);
            partition.replicas.iter().all(|broker| {
                let log = self.brokers[broker.0 as usize].disk.logs.get(&id);
                log.is_some_and(|log| {
                    log.digests == acknowledged && log.high_watermark.0 == acknowledged.len() as i64
                })
            })
        })
    }

    /// A creation whose outcome was unknown must not land beside its retry.
    fn check_topic_names(&self) -> Result<(), Violation> {
        let image = &self.env.store.view.image;
        let named: usize = image.topics().map(|topic| topic.partitions.len()).sum();
        if named == image.partition_count() { Ok(()) } else { Err("two topics have one name".into()) }
    }
}
