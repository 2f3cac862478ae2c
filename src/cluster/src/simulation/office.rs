//! A model of the service around the controller: one plan at a time, over a store that may not answer.

use std::collections::VecDeque;

use shardlog_wire::BrokerId;

use super::Plant;
use super::world::{Env, LEASE_TTL, Message, Millis, STORE, Sight};
use crate::controller::{Circumstances, Controller, LogEnds};
use crate::store::{Guard, Op, Txn};
use crate::view::View;
use crate::{Election, IsrProposal, LogEnd, Move, NewTopic, PartitionId, Policy, Revision, Standing};

const STORE_PATIENCE: Millis = 400;
const QUEUE_LENGTH: usize = 16;

#[derive(Clone)]
pub enum Job {
    Propose(Standing, IsrProposal),
    Report(Standing, LogEnd),
    Create(NewTopic),
    Reassign(Move),
    Elect(Election, PartitionId),
    Unregister(BrokerId),
    Alter(crate::Alteration),
}

#[derive(Clone)]
pub struct Submission {
    pub from: BrokerId,
    pub ticket: u64,
    pub txn: Txn,
    /// The partitions for which its plan announced an unclean election.
    pub unclean: Vec<PartitionId>,
}

pub struct Office {
    policy: Policy,
    term: Revision,
    spare_absent_until: Millis,
    jobs: VecDeque<Job>,
    log_ends: LogEnds,
    /// What is left of the plan. The first has been sent.
    plan: VecDeque<Submission>,
    deadline: Millis,
    /// The last known write, which the view must show before the next decision.
    written: Revision,
    must_fence: bool,
}

/// Makes two of a transaction, as the store's limits do to a larger plan.
fn split(mut first: Txn, at: usize) -> [Txn; 2] {
    let mut second = Txn { guards: first.guards.clone(), ops: first.ops.split_off(at) };
    let is_for = |guard: &Guard, ops: &[Op]| {
        let (Guard::Created(guarded, _) | Guard::Modified(guarded, _)) = guard;
        ops.iter().any(|op| matches!(op, Op::Put { key, .. } | Op::Delete(key) if key == guarded))
    };
    first.guards.retain(|guard| !is_for(guard, &second.ops));
    second.guards.retain(|guard| !is_for(guard, &first.ops));
    [first, second]
}

impl Office {
    pub fn new(me: BrokerId, term: Revision, env: &mut Env) -> Office {
        Office {
            policy: Policy::of(me),
            term,
            spare_absent_until: if env.rng.bool() { env.now + LEASE_TTL } else { 0 },
            jobs: VecDeque::new(),
            log_ends: LogEnds::default(),
            plan: VecDeque::new(),
            deadline: 0,
            written: term,
            must_fence: false,
        }
    }

    pub fn receive(&mut self, message: Message, env: &mut Env) {
        match message {
            Message::Job(job) if self.jobs.len() < QUEUE_LENGTH => self.jobs.push_back(job),
            Message::Committed { ticket, outcome }
                if self.plan.front().is_some_and(|it| it.ticket == ticket) =>
            {
                self.plan.pop_front();
                match outcome {
                    Some(revision) => (self.written, self.must_fence) = (revision, false),
                    // The service reads the store afresh.
                    None => {
                        self.plan.clear();
                        self.written = env.store.view.image.revision;
                    }
                }
                self.submit(env);
            }
            _ => {}
        }
    }

    fn submit(&mut self, env: &mut Env) {
        if let Some(next) = self.plan.front() {
            self.deadline = env.now + STORE_PATIENCE;
            env.send(next.from, STORE, Message::Commit(next.clone()));
        }
    }

    pub fn work(&mut self, view: &View, env: &mut Env) {
        if !self.plan.is_empty() && self.deadline <= env.now {
            env.seen.insert(Sight::UnknownOutcome);
            self.plan.clear();
            self.must_fence = true;
        }
        // One that was deposed carries on until its view says so.
        while self.plan.is_empty() && view.controller_term == self.term && view.image.revision >= self.written
        {
            let is_last = self.jobs.is_empty();
            self.decide(view, env);
            if is_last {
                break;
            }
        }
    }

    fn decide(&mut self, view: &View, env: &mut Env) {
        let mut controller = Controller::new(view, &self.policy);
        if self.must_fence {
            controller.fence();
        } else if self.jobs.is_empty() || env.chance(30) {
            let (spare_absent, restore_preferred) = (env.now < self.spare_absent_until, env.chance(3));
            controller.reconcile(&Circumstances {
                spare_absent,
                log_ends: &self.log_ends,
                restore_preferred,
            });
        } else if let Some(job) = self.jobs.pop_front() {
            match job {
                Job::Propose(from, proposal) => controller.alter_isrs(from, &[proposal]),
                Job::Report(from, end) => self.log_ends.record(&view.image, from, vec![end]),
                Job::Create(topic) => _ = controller.create_topics(&[topic]),
                Job::Reassign(change) => _ = controller.reassign(&[change], true),
                Job::Elect(kind, id) => _ = controller.elect_leaders(kind, &[id], &self.log_ends),
                Job::Alter(alteration) => _ = controller.alter_settings(&[alteration]),
                Job::Unregister(broker) => _ = controller.unregister(broker),
            }
        }
        let mut unclean = Vec::new();
        for notice in controller.take_notices().iter().filter(|notice| notice.starts_with("UNCLEAN")) {
            assert!(env.setup.unclean, "{notice}");
            for topic in view.image.topics() {
                let ids = topic.partitions_with_ids().map(|(id, _)| id);
                unclean.extend(ids.filter(|id| notice.contains(&format!(" {}-{};", topic.name, id.index))));
            }
        }
        for mut txn in controller.into_txns() {
            if env.is_planted(Plant::UnguardedWrites) {
                txn.guards.clear();
            }
            let parts = match txn.ops.len() {
                ops @ 2.. if env.rng.bool() => split(txn, env.rng.usize(1..ops)).into(),
                _ => vec![txn],
            };
            let from = self.policy.node_id;
            let submission = |txn| Submission { from, ticket: env.unique(), txn, unclean: unclean.clone() };
            self.plan.extend(parts.into_iter().map(submission));
        }
        self.submit(env);
    }
}
