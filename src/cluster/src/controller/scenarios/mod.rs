//! The controller's decisions, one story at a time, over a store in memory.

mod elections;
mod maintenance;
mod members;
mod placement;
mod reassignment;
mod resignations;
mod writes;

use shardlog_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset};

use super::*;
use crate::memory::MemoryStore;
use crate::{Generation, Holder, Image, IsrProposal, LogEnd, Partition, PartitionId, Registration, Standing};

/// Most stories are about the first partition of the topic "t".
struct Cluster {
    store: MemoryStore,
    policy: Policy,
    /// As each broker last registered.
    registrations: std::collections::BTreeMap<i32, Registration>,
    log_ends: LogEnds,
    spare_absent: bool,
    notices: Vec<String>,
}

fn ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

fn numbers<'a>(brokers: impl IntoIterator<Item = &'a BrokerId>) -> Vec<i32> {
    brokers.into_iter().map(|broker| broker.0).collect()
}

fn code<T>(mut outcomes: Vec<Result<T, Refusal>>) -> Option<ErrorCode> {
    outcomes.remove(0).err().map(|refusal| refusal.code)
}

impl Cluster {
    /// Of the brokers 1 to `brokers`.
    fn new(brokers: i32) -> Cluster {
        let policy = Policy::of(BrokerId(0));
        let mut cluster = Cluster {
            store: MemoryStore::default(),
            policy,
            registrations: Default::default(),
            log_ends: LogEnds::default(),
            spare_absent: false,
            notices: Vec::new(),
        };
        cluster.store.put(Key::Controller, &0);
        (1..=brokers).for_each(|broker| cluster.start(broker));
        cluster
    }

    /// Of five brokers, with "t" on `replicas`.
    fn with_topic(replicas: &[i32], min_isr: usize) -> Cluster {
        let mut cluster = Cluster::new(5);
        cluster.policy.settings.insert("min.insync.replicas".into(), min_isr.to_string());
        let topic = NewTopic { assignments: vec![(0, ids(replicas))], ..NewTopic::named("t") };
        assert_eq!(code(cluster.ask(|it| it.create_topics(&[topic]))), None);
        cluster
    }

    fn image(&self) -> &Image {
        &self.store.view.image
    }

    fn id(&self) -> PartitionId {
        PartitionId { topic: self.image().topic("t").unwrap().id, index: 0 }
    }

    fn partition(&self) -> &Partition {
        self.image().partition(self.id()).unwrap()
    }

    fn leader(&self) -> Option<i32> {
        self.partition().leader.map(|leader| leader.0)
    }

    /// The ISR and the eligible replicas, each sorted.
    fn holders(&self) -> (Vec<i32>, Vec<i32>) {
        let sorted = |holders: &[Holder]| {
            let mut brokers = numbers(holders.iter().map(|holder| &holder.broker));
            brokers.sort();
            brokers
        };
        (sorted(&self.partition().isr), sorted(&self.partition().eligible))
    }

    fn plan<T>(&mut self, decide: impl FnOnce(&mut Controller) -> T) -> (T, Vec<Txn>) {
        let mut controller = Controller::new(&self.store.view, &self.policy);
        let outcome = decide(&mut controller);
        self.notices.extend(controller.take_notices());
        (outcome, controller.into_txns())
    }

    fn commit(&mut self, txns: Vec<Txn>) -> bool {
        txns.into_iter().all(|txn| self.store.commit(txn).is_some())
    }

    fn ask<T>(&mut self, decide: impl FnOnce(&mut Controller) -> T) -> T {
        let (outcome, txns) = self.plan(decide);
        assert!(self.commit(txns));
        self.settle(false);
        outcome
    }

    fn settle(&mut self, restore_preferred: bool) {
        let log_ends = std::mem::take(&mut self.log_ends);
        let now = Circumstances { spare_absent: self.spare_absent, log_ends: &log_ends, restore_preferred };
        let is_at_rest = |_| {
            let ((), txns) = self.plan(|controller| controller.reconcile(&now));
            txns.is_empty() || !self.commit(txns)
        };
        assert!((0..5).any(is_at_rest), "the controller never stops writing");
        self.log_ends = log_ends;
    }

    fn create(&mut self, name: &str, partitions: i32, factor: i32) -> Option<ErrorCode> {
        let topic = NewTopic {
            partitions: Some(partitions),
            replication_factor: Some(factor),
            ..NewTopic::named(name)
        };
        code(self.ask(|controller| controller.create_topics(&[topic])))
    }

    /// As a new process, which may follow the last one with no gap that the controller sees.
    fn start_with(&mut self, broker: i32, change: impl FnOnce(&mut Registration)) {
        let registration = self.registrations.entry(broker).or_default();
        (registration.incarnation, registration.stopping) = (registration.incarnation + 1, false);
        change(registration);
        self.store.delete(Key::Broker(BrokerId(broker)));
        self.store.put(Key::Broker(BrokerId(broker)), registration);
        self.settle(false);
    }

    fn start(&mut self, broker: i32) {
        self.start_with(broker, |_| {});
    }

    fn start_unclean(&mut self, broker: i32) {
        self.start_with(broker, |it| it.generation.0 += 1);
    }

    fn start_wiped(&mut self, broker: i32) {
        self.start_with(broker, |it| it.generation = Generation::new(it.incarnation, 0));
    }

    fn begin_stop(&mut self, broker: i32) {
        let registration = Registration { stopping: true, ..self.registrations[&broker].clone() };
        self.store.put(Key::Broker(BrokerId(broker)), &registration);
    }

    /// All at once.
    fn lose(&mut self, brokers: &[i32]) {
        brokers.iter().for_each(|&broker| _ = self.store.delete(Key::Broker(BrokerId(broker))));
        self.settle(false);
    }

    fn standing(&self, broker: i32) -> Standing {
        let registered = &self.image().brokers[&BrokerId(broker)];
        Standing { broker: registered.id, epoch: registered.epoch, generation: registered.generation }
    }

    fn proposal(&self, drop: &[i32], add: &[i32]) -> IsrProposal {
        let partition = self.partition();
        IsrProposal {
            partition: self.id(),
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.partition_epoch,
            drop: ids(drop),
            add: add.iter().map(|&broker| (BrokerId(broker), self.standing(broker).epoch)).collect(),
            min_isr: self.policy.settings["min.insync.replicas"].parse().unwrap(),
        }
    }

    fn propose(&mut self, drop: &[i32], add: &[i32]) {
        let (from, proposal) = (self.standing(self.leader().unwrap()), self.proposal(drop, add));
        self.ask(|controller| controller.alter_isrs(from, &[proposal]));
    }

    fn report(&mut self, broker: i32, last_epoch: Option<i32>, end: i64) {
        let (leader_epoch, last_epoch) = (self.partition().leader_epoch, last_epoch.map(LeaderEpoch));
        let end = LogEnd { partition: self.id(), leader_epoch, last_epoch, end: Offset(end) };
        self.log_ends.record(&self.store.view.image, self.standing(broker), vec![end]);
        self.settle(false);
    }

    fn elect(&mut self, kind: Election) -> Option<ErrorCode> {
        let (id, log_ends) = (self.id(), std::mem::take(&mut self.log_ends));
        code(self.ask(|controller| controller.elect_leaders(kind, &[id], &log_ends)))
    }

    fn reassign(&mut self, to: Option<&[i32]>) -> Option<ErrorCode> {
        let change = Move { partition: self.id(), to: to.map(ids) };
        code(self.ask(|controller| controller.reassign(&[change], true)))
    }
}
