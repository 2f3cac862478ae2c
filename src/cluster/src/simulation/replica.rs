//! A model of a broker's shards: it does the I/O that the partition state machines ask for.

use std::collections::BTreeMap;
use std::time::Duration;

use shardlog_wire::{BrokerId, LeaderEpoch, Offset};

use super::Plant;
use super::broker::Disk;
use super::ledger::Deed;
use super::log::{Log, Record};
use super::office::Job;
use super::world::{Env, Message, Millis, Sight};
use crate::partition::{
    Comparison, Effects, Ends, Event, Fetch, History, Limits, Repair, Role, compare, repair,
};
use crate::{Image, LogEnd, Partition, PartitionId, Standing};

const FETCH_PATIENCE: Millis = 400;

#[derive(Clone)]
pub struct FetchRequest {
    from: Standing,
    ticket: u64,
    partition: PartitionId,
    epoch: LeaderEpoch,
    end: Offset,
    last_epoch: Option<LeaderEpoch>,
}

#[derive(Clone)]
pub struct FetchReply {
    ticket: u64,
    partition: PartitionId,
    answer: Answer,
}

#[derive(Clone)]
enum Answer {
    Refused,
    Diverged(LeaderEpoch, Offset),
    Records { records: Vec<Record>, high_watermark: Offset },
}

struct Replica {
    role: Role,
    /// The ticket of the fetch whose reply it would believe, and when it gives up on that.
    fetching: Option<(u64, Millis)>,
}

pub struct Plane {
    id: BrokerId,
    pub image: Image,
    me: Option<Standing>,
    replicas: BTreeMap<PartitionId, Replica>,
}

fn ends(log: &Log, env: &Env) -> Ends {
    let durable = if env.setup.flush { log.synced } else { log.end() };
    Ends { assigned: log.end(), written: log.end(), durable, committed: log.high_watermark }
}

fn commit(by: BrokerId, id: PartitionId, epoch: LeaderEpoch, effects: Effects, log: &mut Log, env: &mut Env) {
    if let Some(below) = effects.commit {
        log.high_watermark = below;
        env.note(id, Deed::Acknowledged { by, epoch, below });
    }
}

impl Plane {
    pub fn new(id: BrokerId) -> Plane {
        Plane { id, image: Image::default(), me: None, replicas: BTreeMap::new() }
    }

    /// A broker that has lost its lease goes on as it was last registered.
    pub fn apply(&mut self, image: Image, me: Option<Standing>, disk: &mut Disk, env: &mut Env) {
        self.me = me.or(self.me);
        for (id, partition) in image.topics().flat_map(|topic| topic.partitions_with_ids()) {
            if partition.replicas.contains(&self.id) {
                self.follow(id, partition, disk.logs.entry(id).or_default(), env);
            } else {
                self.replicas.remove(&id);
                if partition.former.contains(&self.id) && disk.logs.remove(&id).is_some() {
                    env.touched.insert(id);
                }
            }
        }
        self.image = image;
    }

    fn follow(&mut self, id: PartitionId, partition: &Partition, log: &mut Log, env: &mut Env) {
        let mut partition = partition.clone();
        let mut limits = Limits {
            min_isr: env.setup.min_isr,
            max_lag: Duration::from_millis(env.setup.max_lag),
            max_lag_records: env.setup.max_lag_records,
        };
        if env.is_planted(Plant::CommitBesideEligible) && !partition.eligible.is_empty() {
            (partition.eligible, limits.min_isr) = ([].into(), 1);
        }
        let replica =
            self.replicas.entry(id).or_insert(Replica { role: Role::Idle(LeaderEpoch(0)), fetching: None });
        if replica.role.follow(&partition, self.me, limits, ends(log, env), env.instant()) {
            replica.fetching = None;
            match &replica.role {
                Role::Leader(leader) => {
                    env.tell(format_args!("broker {} leads {id:?} from offset {}", self.id, log.end()));
                    log.begin_epoch(leader.epoch());
                    env.note(id, Deed::Began(leader.epoch()));
                }
                Role::Follower { .. } if env.is_planted(Plant::TruncateToHighWatermark) => {
                    log.truncate(log.high_watermark);
                    env.touched.insert(id);
                }
                _ => {}
            }
        }
        if let Role::Leader(leader) = &mut replica.role {
            commit(self.id, id, leader.epoch(), leader.wrote(ends(log, env)), log, env);
        }
    }

    pub fn tick(&mut self, disk: &mut Disk, env: &mut Env) {
        let Some(me) = self.me else { return };
        for (&id, replica) in &mut self.replicas {
            let log = disk.logs.get_mut(&id).unwrap();
            if env.chance(4) {
                log.checkpoint();
            } else if env.setup.flush && env.chance(80) {
                log.sync();
            }
            let mut job = None;
            match &mut replica.role {
                Role::Leader(leader) => {
                    let epoch = leader.epoch();
                    for _ in 0..if env.is_producing { env.rng.u32(..3) } else { 0 } {
                        log.append(Record { epoch, value: env.unique() });
                    }
                    commit(me.broker, id, epoch, leader.wrote(ends(log, env)), log, env);
                    commit(me.broker, id, epoch, leader.step(Event::Tick, env.instant()), log, env);
                    let proposal = leader.proposal(id);
                    if env.is_planted(Plant::AckBeforeShrink) {
                        for broker in proposal
                            .iter()
                            .flat_map(|it| &it.drop)
                            .filter_map(|it| self.image.brokers.get(it))
                        {
                            let (broker, broker_epoch) = (broker.id, broker.epoch);
                            let fetch = Fetch {
                                broker,
                                broker_epoch,
                                may_join: false,
                                log_start: Offset(0),
                                end: log.end(),
                            };
                            commit(
                                me.broker,
                                id,
                                epoch,
                                leader.step(Event::Fetched(fetch), env.instant()),
                                log,
                                env,
                            );
                        }
                    }
                    job = proposal.map(|proposal| Job::Propose(me, proposal));
                }
                &mut Role::Follower { leader, epoch } => {
                    let is_free = replica.fetching.is_none_or(|(_, deadline)| deadline <= env.now);
                    if is_free && ends(log, env).durable == log.end() {
                        let (ticket, end, last_epoch) = (env.unique(), log.end(), log.last_epoch());
                        replica.fetching = Some((ticket, env.now + FETCH_PATIENCE));
                        let request =
                            FetchRequest { from: me, ticket, partition: id, epoch, end, last_epoch };
                        env.send(me.broker, leader, Message::Fetch(request));
                    }
                }
                &mut Role::Idle(leader_epoch) => {
                    let last_epoch = log.last_epoch().filter(|_| !env.is_planted(Plant::ElectByLength));
                    let end = LogEnd { partition: id, leader_epoch, last_epoch, end: log.end() };
                    let is_leaderless = self.image.partition(id).is_some_and(|it| it.leader.is_none());
                    job = (is_leaderless && env.rng.bool()).then_some(Job::Report(me, end));
                }
            }
            if let Some((job, controller)) = job.zip(self.image.controller) {
                env.send(me.broker, controller, Message::Job(job));
            }
        }
    }

    pub fn serve(&mut self, request: FetchRequest, disk: &mut Disk, env: &mut Env) {
        let answer = self.answer(&request, disk, env).unwrap_or(Answer::Refused);
        let reply = FetchReply { ticket: request.ticket, partition: request.partition, answer };
        env.send(self.id, request.from.broker, Message::Fetched(reply));
    }

    fn answer(&mut self, request: &FetchRequest, disk: &mut Disk, env: &mut Env) -> Option<Answer> {
        let &FetchRequest { from, partition: id, epoch, end, last_epoch, .. } = request;
        let (role, log) = (&mut self.replicas.get_mut(&id)?.role, disk.logs.get_mut(&id)?);
        role.leader_in(Some(epoch)).ok()?.is_in_isr(from.broker)?;
        let Role::Leader(leader) = role else { return None };
        match compare(log, end, last_epoch) {
            Comparison::Prefix => {}
            Comparison::Diverged(epoch, end) => return Some(Answer::Diverged(epoch, end)),
            Comparison::BeyondEnd => return Some(Answer::Diverged(epoch, log.end())),
            Comparison::BelowStart | Comparison::FutureEpoch => return None,
        }
        let may_join =
            self.image.brokers.get(&from.broker).is_some_and(|it| it.epoch == from.epoch && !it.stopping);
        let fetch =
            Fetch { broker: from.broker, broker_epoch: from.epoch, may_join, log_start: Offset(0), end };
        commit(self.id, id, epoch, leader.step(Event::Fetched(fetch), env.instant()), log, env);
        let records = log.records[end.0 as usize..].iter().copied().take(env.rng.usize(1..40)).collect();
        Some(Answer::Records { records, high_watermark: log.high_watermark })
    }

    pub fn take(
        &mut self,
        FetchReply { ticket, partition: id, answer }: FetchReply,
        disk: &mut Disk,
        env: &mut Env,
    ) {
        let Some(replica) = self.replicas.get_mut(&id) else { return };
        if replica.fetching.take_if(|(awaited, _)| *awaited == ticket).is_none() {
            return;
        }
        let log = disk.logs.get_mut(&id).unwrap();
        match answer {
            Answer::Refused => return,
            Answer::Diverged(epoch, end) => {
                let Some(Repair::Truncate(end)) = repair(log, Offset(0), Some((epoch, end))) else {
                    panic!("a log that starts at 0 is repaired by a cut");
                };
                env.tell(format_args!("broker {} cuts {id:?} from {} to {end}", self.id, log.end()));
                env.seen.insert(Sight::Truncation);
                log.truncate(end);
            }
            Answer::Records { records, high_watermark } => {
                records.into_iter().for_each(|record| log.append(record));
                log.high_watermark = log.high_watermark.max(high_watermark.min(log.end()));
            }
        }
        env.touched.insert(id);
    }
}
