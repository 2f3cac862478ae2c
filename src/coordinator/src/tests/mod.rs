//! The coordinator on simulated time, over a log in memory. [`Scenario`] plays the broker.

mod consumer_groups;
mod consumer_simulation;
mod limits;
mod membership;
mod offsets;
mod records;
mod simulation;
mod static_members;
mod transaction_simulation;
mod transactional_offsets;
mod transactions;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use shardlog_wire::batch::Batch;
use shardlog_wire::{ErrorCode, Offset, TopicId};
use uuid::Uuid;

use crate::*;

const GROUP: &str = "billing";
const MILLI: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_hours(24);
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(60);
const INITIAL_DELAY: Duration = Duration::from_secs(3);

fn seeds(usual: u64) -> u64 {
    std::env::var("SHARDLOG_SEEDS").map_or(usual, |seeds| seeds.parse().expect("a number of seeds"))
}

#[derive(Default)]
struct Catalog {
    ids: BTreeMap<Name, TopicId>,
    /// Of every topic, beyond the first.
    more_partitions: i32,
    created: u128,
}

impl Catalog {
    /// Replaces any topic of that name.
    fn create(&mut self, name: &str) {
        self.created += 1;
        self.ids.insert(name.into(), TopicId(Uuid::from_u128(self.created)));
    }
}

impl Topics for Catalog {
    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        Some((*self.ids.get(name)?, 1 + self.more_partitions))
    }

    fn name_of(&self, id: TopicId) -> Option<Name> {
        self.ids.iter().find(|it| *it.1 == id).map(|it| it.0.clone())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &Name> + '_> {
        Box::new(self.ids.keys())
    }

    fn version(&self) -> u64 {
        (self.created as u64) << 32 | (self.ids.len() as u64) << 16 | self.more_partitions as u64
    }
}

struct Scenario {
    coordinator: Coordinator,
    config: Config,
    budget: Budget,
    now: Now,
    topics: Catalog,
    /// The group that requests go to.
    group: Name,
    log: Vec<Bytes>,
    /// Appends commit at once unless this is set.
    log_is_stalled: bool,
    appending: Option<Bytes>,
    replies: BTreeMap<RequestId, Reply>,
    requests: u64,
}

impl Scenario {
    fn new() -> Self {
        Self::with(Config::default(), usize::MAX)
    }

    fn with(config: Config, budget_bytes: usize) -> Self {
        let now = Now { instant: Instant::now(), unix_ms: 1_700_000_000_000 };
        let budget = Budget::new(budget_bytes);
        let mut topics = Catalog::default();
        topics.create("orders");
        topics.create("refunds");
        Self {
            coordinator: Loader::new(config.clone(), budget.clone(), 0, now).finish(now, &topics),
            config,
            budget,
            now,
            topics,
            group: GROUP.into(),
            log: Vec::new(),
            log_is_stalled: false,
            appending: None,
            replies: BTreeMap::new(),
            requests: 0,
        }
    }

    fn step(&mut self, event: Event) {
        let mut next = Some(event);
        while let Some(event) = next.take() {
            for effect in self.coordinator.step(event, self.now, &self.topics) {
                match effect {
                    Effect::Append(batch) => assert!(self.appending.replace(batch).is_none(), "two appends"),
                    Effect::Mark(..) => panic!("a group has no markers to send"),
                    Effect::Reply(id, reply) => {
                        assert!(self.replies.insert(id, reply).is_none(), "two replies")
                    }
                }
            }
            if let Some(batch) = self.appending.take_if(|_| !self.log_is_stalled) {
                self.log.push(batch);
                next = Some(Event::Committed);
            }
        }
    }

    fn commit_append(&mut self) {
        self.log.push(self.appending.take().expect("nothing is being appended"));
        self.step(Event::Committed);
    }

    fn reject_append(&mut self) {
        self.appending.take().expect("nothing is being appended");
        self.step(Event::Rejected(ErrorCode::NotCoordinator));
    }

    fn unstall_log(&mut self) {
        self.log_is_stalled = false;
        if self.appending.is_some() {
            self.commit_append();
        }
    }

    /// Jumps from deadline to deadline, so a deadline that was not announced is missed.
    fn advance(&mut self, by: Duration) {
        let end = self.now.instant + by;
        while let Some(deadline) = self.coordinator.next_deadline().filter(|deadline| *deadline <= end) {
            self.move_clock(deadline.max(self.now.instant));
            self.step(Event::Tick);
        }
        self.move_clock(end);
    }

    fn move_clock(&mut self, to: Instant) {
        self.now =
            Now { instant: to, unix_ms: self.now.unix_ms + (to - self.now.instant).as_millis() as i64 };
    }

    /// Lets time pass while these members heartbeat.
    fn keep_alive(&mut self, members: &[&Caller], duration: Duration) {
        let beat = SECOND * 5;
        for _ in 0..duration.as_secs() / beat.as_secs() {
            for member in members {
                self.send(Request::Heartbeat((*member).clone()));
            }
            self.advance(beat);
        }
    }

    fn replayed(&self, budget: Budget) -> Coordinator {
        let mut loader = Loader::new(self.config.clone(), budget, self.requests, self.now);
        for batch in &self.log {
            loader.replay(&Batch::parse(batch).unwrap().unwrap()).unwrap();
        }
        loader.finish(self.now, &self.topics)
    }

    fn crash(&mut self) {
        self.appending = None;
        self.coordinator = self.replayed(self.budget.clone());
    }

    fn send(&mut self, request: Request) -> RequestId {
        self.requests += 1;
        let id = RequestId(self.requests);
        self.step(Event::Request { id, key: self.group.clone(), request });
        id
    }

    fn is_parked(&self, request: RequestId) -> bool {
        !self.replies.contains_key(&request)
    }

    #[track_caller]
    fn reply(&self, request: RequestId) -> Reply {
        self.replies.get(&request).expect("the request is still parked").clone()
    }

    #[track_caller]
    fn call(&mut self, request: Request) -> Reply {
        let id = self.send(request);
        self.reply(id)
    }

    fn join(&mut self, join: Join) -> RequestId {
        self.send(Request::Join(join))
    }

    #[track_caller]
    fn joined(&self, request: RequestId) -> Joined {
        match self.reply(request) {
            Ok(Answer::Joined(joined)) => joined,
            other => panic!("the join got {other:?}"),
        }
    }

    fn sync(&mut self, caller: &Caller, shares: &[(&Caller, &str)]) -> RequestId {
        let share =
            |(member, text): &(&Caller, &str)| (id_of(member), Bytes::copy_from_slice(text.as_bytes()));
        let assignments = shares.iter().map(share).collect();
        self.send(Request::Sync(SyncGroup {
            caller: caller.clone(),
            protocol_type: None,
            protocol: None,
            assignments,
        }))
    }

    #[track_caller]
    fn share(&self, request: RequestId) -> Bytes {
        match self.reply(request) {
            Ok(Answer::Synced(synced)) => synced.assignment,
            other => panic!("the sync got {other:?}"),
        }
    }

    #[track_caller]
    fn heartbeat(&mut self, caller: &Caller) -> Result<(), ErrorCode> {
        self.call(Request::Heartbeat(caller.clone())).map(drop)
    }

    fn leave(&mut self, caller: &Caller) -> RequestId {
        self.send(Request::Leave(vec![caller.clone()]))
    }

    /// Takes an empty group to the point where it awaits an assignment. The first member leads.
    fn assigning<const N: usize>(&mut self, joins: [Join; N]) -> [Caller; N] {
        let requests = joins.map(|join| (join.instance_id.clone(), self.join(join)));
        self.advance(INITIAL_DELAY * if N > 1 { 2 } else { 1 });
        requests.map(|(instance_id, request)| Caller { instance_id, ..caller(&self.joined(request)) })
    }

    /// Takes an empty group to stable. Each member's share is its own id.
    fn stable<const N: usize>(&mut self, joins: [Join; N]) -> [Caller; N] {
        let members = self.assigning(joins);
        let shares: Vec<_> =
            members.iter().map(|member| (member, member.member_id.as_deref().unwrap())).collect();
        for member in &members {
            self.sync(member, &shares);
        }
        assert_eq!(self.state(), Some(GroupState::Stable));
        members
    }

    fn state(&self) -> Option<GroupState> {
        self.coordinator.describe(&self.group).map(|group| group.state)
    }

    fn member_count(&self) -> usize {
        self.coordinator.describe(&self.group).unwrap().members.len()
    }

    fn commit_of(
        &self,
        caller: &Caller,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        offset: i64,
    ) -> Commit {
        let partitions = partitions.into_iter().map(|partition| PartitionCommit {
            topic: topic.into(),
            partition,
            offset: Offset(offset),
            leader_epoch: None,
            metadata: "".into(),
        });
        Commit { caller: caller.clone(), retention_ms: None, partitions: partitions.collect() }
    }

    /// Commits partition 0.
    fn send_commit(&mut self, caller: &Caller, topic: &str, offset: i64) -> RequestId {
        self.send(Request::Commit(self.commit_of(caller, topic, [0], offset)))
    }

    #[track_caller]
    fn commit(&mut self, caller: &Caller, topic: &str, offset: i64) -> Result<(), ErrorCode> {
        let request = self.send_commit(caller, topic, offset);
        self.reply(request).map(|answer| assert_eq!(answer, Answer::Each(vec![Ok(())])))
    }

    fn offset(&self, topic: &str) -> Option<i64> {
        self.coordinator.offset_finder(&self.group, &self.topics)(topic, 0)
            .map(|committed| committed.offset.0)
    }

    /// Counts those that are hidden, too.
    fn stored_offsets(&self) -> usize {
        self.coordinator.groups.get(&self.group).map_or(0, |group| group.offsets.len())
    }
}

fn subscription(topics: &[&str]) -> Bytes {
    let mut bytes = vec![0, 3];
    bytes.put_i32(topics.len() as i32);
    for topic in topics {
        bytes.put_i16(topic.len() as i16);
        bytes.put_slice(topic.as_bytes());
    }
    bytes.put_i32(-1);
    bytes.into()
}

fn speaking(protocols: &[&str]) -> Join {
    let protocol = |&name: &&str| Protocol { name: name.into(), metadata: subscription(&["orders"]) };
    Join {
        member_id: None,
        instance_id: None,
        client_id: "app".into(),
        client_host: "/127.0.0.1".into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE_TIMEOUT,
        protocol_type: "consumer".into(),
        protocols: protocols.iter().map(protocol).collect(),
        can_retry_with_id: false,
        can_skip_assignment: true,
    }
}

/// A new consumer of `orders`.
fn consumer() -> Join {
    speaking(&["range"])
}

fn with_metadata(metadata: impl Into<Bytes>) -> Join {
    Join { protocols: vec![Protocol { name: "range".into(), metadata: metadata.into() }], ..consumer() }
}

fn instance(id: &str) -> Join {
    Join { instance_id: Some(id.into()), can_retry_with_id: true, ..consumer() }
}

fn again(member: &Caller) -> Join {
    Join { member_id: member.member_id.clone(), instance_id: member.instance_id.clone(), ..consumer() }
}

fn caller(joined: &Joined) -> Caller {
    Caller {
        member_id: Some(joined.member_id.clone()),
        instance_id: None,
        generation: Some(joined.generation),
    }
}

fn id_of(member: &Caller) -> Name {
    member.member_id.clone().unwrap()
}

fn outsider() -> Caller {
    Caller::default()
}

#[test]
fn a_coordinator_can_move_to_another_shard() {
    let coordinator = Scenario::new().coordinator;
    assert_eq!(std::thread::spawn(move || coordinator.list().count()).join().unwrap(), 0);
}
