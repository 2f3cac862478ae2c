//! How long a large group takes to settle, in the protocol of KIP-848, when all its members join at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use shardlog_wire::messages::consumer_group_heartbeat_request::TopicPartitions;
use shardlog_wire::messages::consumer_group_heartbeat_response::Assignment;
use shardlog_wire::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
    FindCoordinatorRequest, GroupId,
};
use shardlog_wire::{ErrorCode, StrBytes, TopicId};

use super::links::{Links, decode};
use crate::Setup;
use crate::admin::{TIMEOUT, TIMEOUT_MS, check, name, retry};
use crate::brokers::in_turn;
use crate::server::Server;
use crate::table::{Better, Table};

const TOPIC: &str = "group";
const MEMBERS: usize = 1000;
const PARTITIONS: usize = 1000;
const WARM_UP_SECONDS: [f64; 2] = [1.0, 25.0];
/// The first in which members choose their ids.
const VERSION: i16 = 1;
const JOINING: i32 = 0;
const LEAVING: i32 = -1;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub fn compare(setup: &Setup, servers: &[Server], table: &mut Table) -> Result<()> {
    let run = |server: &Server| round(server).with_context(|| server.blame("a round of the group"));
    in_turn(servers, |_, server| server.create(TOPIC, PARTITIONS as i32, &[]))?;
    super::warm_up(setup, servers, WARM_UP_SECONDS, |_, server| run(server).map(drop))?;
    for _ in 0..setup.rounds(5) {
        in_turn(servers, |column, server| {
            server.rest(setup)?;
            let (took, cpu) = run(server)?;
            table.record("group settled-s", Better::Lower, column, took.as_secs_f64());
            table.record("group cpu-s", Better::Lower, column, cpu.as_secs_f64());
            Ok(())
        })?;
    }
    Ok(())
}

/// The time that a new group takes to settle, and the broker's CPU time meanwhile.
fn round(server: &Server) -> Result<(Duration, Duration)> {
    let mut group = Group::connect(server)?;
    let (cpu, began) = (server.meter.cpu()?, Instant::now());
    group.settle()?;
    let spent = (began.elapsed(), server.meter.cpu()? - cpu);
    group.drain()?;

    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.id.clone()]);
    let described = server.call(&describe, 1)?.groups.pop().context("the reply names no group")?;
    check(described.error_code)?;
    let (state, members) = (described.group_state.as_str(), described.members.len());
    ensure!((state, members) == ("Stable", MEMBERS), "the settled group is {state}, with {members} members");
    group.leave().map(|()| spent)
}

struct Member {
    id: StrBytes,
    epoch: i32,
    owned: Vec<TopicPartitions>,
    /// Whether the broker may not know what it owns.
    must_report: bool,
}

struct Group {
    id: GroupId,
    members: Vec<Member>,
    /// For each partition, its member.
    owners: Vec<Option<usize>>,
    /// The next heartbeat of each member that has none in flight.
    due: BinaryHeap<Reverse<(Instant, usize)>>,
    links: Links,
}

fn unique() -> StrBytes {
    TopicId::random().to_string().into()
}

impl Group {
    /// Waits until a coordinator is ready for a new group.
    fn connect(server: &Server) -> Result<Group> {
        let id = GroupId(unique());
        let find = FindCoordinatorRequest::default().with_key(id.0.clone());
        let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id.clone()]);
        retry(Duration::from_millis(20), TIMEOUT, || {
            check(server.call(&find, 3)?.error_code)?;
            let codes = server.call(&describe, 1)?.groups.into_iter().map(|group| group.error_code);
            codes.filter(|&code| code != ErrorCode::GroupIdNotFound.code()).try_for_each(check)
        })?;
        let member = |_| Member { id: unique(), epoch: JOINING, owned: Vec::new(), must_report: true };
        Ok(Group {
            id,
            members: (0..MEMBERS).map(member).collect(),
            owners: vec![None; PARTITIONS],
            due: BinaryHeap::new(),
            links: Links::open(server, MEMBERS)?,
        })
    }

    fn settle(&mut self) -> Result<()> {
        let began = Instant::now();
        (0..MEMBERS).try_for_each(|index| self.heartbeat(index))?;
        while !self.is_settled() {
            let now = Instant::now();
            ensure!(now - began < TIMEOUT, "the group has not settled after {TIMEOUT:?}");
            while let Some(&Reverse((_, index))) = self.due.peek().filter(|Reverse((at, _))| *at <= now) {
                self.due.pop();
                self.heartbeat(index)?;
            }
            let wait = self.due.peek().map_or(TIMEOUT, |Reverse((at, _))| *at - now);
            for (index, reply) in self.links.receive(wait)? {
                self.accept(index, decode(reply)?)?;
            }
        }
        Ok(())
    }

    /// Whether all members are at one epoch, each with an even share that the broker knows it has taken.
    fn is_settled(&self) -> bool {
        self.members.iter().all(|member| {
            let share: usize = member.owned.iter().map(|topic| topic.partitions.len()).sum();
            member.epoch == self.members[0].epoch && share == PARTITIONS / MEMBERS && !member.must_report
        })
    }

    fn heartbeat(&mut self, index: usize) -> Result<()> {
        let member = &self.members[index];
        let mut request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.id.clone())
            .with_member_epoch(member.epoch)
            .with_topic_partitions(member.must_report.then(|| member.owned.clone()));
        if member.epoch == JOINING {
            request = request
                .with_rebalance_timeout_ms(TIMEOUT_MS)
                .with_subscribed_topic_names(Some(vec![name(TOPIC)]));
        }
        self.links.send(index, &request, VERSION)
    }

    fn accept(&mut self, index: usize, response: ConsumerGroupHeartbeatResponse) -> Result<()> {
        let member = &mut self.members[index];
        let pause = match ErrorCode::try_from_code(response.error_code) {
            Some(code) if code.is_retriable() => {
                member.must_report = true;
                RETRY_PAUSE
            }
            Some(code) => {
                bail!("a heartbeat was refused: {code} {}", response.error_message.unwrap_or_default())
            }
            None => {
                (member.epoch, member.must_report) = (response.member_epoch, false);
                if response.assignment.map_or(Ok(false), |assignment| self.adopt(index, assignment))? {
                    self.members[index].must_report = true;
                    return self.heartbeat(index);
                }
                Duration::from_millis(response.heartbeat_interval_ms.try_into()?)
            }
        };
        self.due.push(Reverse((Instant::now() + pause, index)));
        Ok(())
    }

    /// Gives up and takes partitions. Returns whether anything changed.
    fn adopt(&mut self, index: usize, assignment: Assignment) -> Result<bool> {
        let topics = assignment.topic_partitions.into_iter().filter(|topic| !topic.partitions.is_empty());
        let owned = Vec::from_iter(topics.map(|mut topic| {
            topic.partitions.sort_unstable();
            TopicPartitions::default().with_topic_id(topic.topic_id).with_partitions(topic.partitions)
        }));
        let member = &mut self.members[index];
        for &partition in member.owned.iter().flat_map(|topic| &topic.partitions) {
            self.owners[partition as usize] = None;
        }
        for &partition in owned.iter().flat_map(|topic| &topic.partitions) {
            let owner = self.owners.get_mut(partition as usize);
            let owner =
                owner.with_context(|| format!("partition {partition} was assigned, and does not exist"))?;
            if let Some(other) = owner.replace(index) {
                bail!("partition {partition} was given to member {index} while member {other} owned it");
            }
        }
        Ok(std::mem::replace(&mut member.owned, owned) != member.owned)
    }

    /// Waits for the replies that are still to come, and drops them.
    fn drain(&mut self) -> Result<()> {
        let began = Instant::now();
        while self.links.in_flight() > 0 {
            ensure!(began.elapsed() < TIMEOUT, "{} heartbeats get no reply", self.links.in_flight());
            self.links.receive(TIMEOUT)?;
        }
        Ok(())
    }

    /// Or the members would expire during a later round.
    fn leave(mut self) -> Result<()> {
        for index in 0..MEMBERS {
            self.members[index].epoch = LEAVING;
            self.heartbeat(index)?;
        }
        self.drain()
    }
}
