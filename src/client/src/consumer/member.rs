//! A consumer's membership of its group, under the classic protocol with eager rebalances.
//!
//! It runs as a task, so heartbeats go on while records are processed and a cancelled poll disturbs no
//! join. It rejoins only once the consumer has let go of its partitions, which happens in a poll.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use shardlog_wire::messages::join_group_request::JoinGroupRequestProtocol;
use shardlog_wire::messages::sync_group_request::SyncGroupRequestAssignment;
use shardlog_wire::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use shardlog_wire::{Malformed, StrBytes};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::ConsumerConfig;
use super::assignor::{decode_assignment, decode_subscription, encode_assignment, encode_subscription};
use crate::cluster::Lane;
use crate::config::wire_millis;
use crate::coordinator::{Coordinator, Generation};
use crate::{Error, ErrorCode, Result, TopicPartition, lock, text};

/// The member waits until this is dropped.
pub(super) type Hold = oneshot::Sender<()>;

#[derive(Debug)]
pub(super) enum Event {
    Assigned(Generation, Vec<TopicPartition>),
    Revoked(Hold),
    Failed(Error, Hold),
}

/// What the consumer tells its member.
#[derive(Debug)]
struct Signals {
    last_poll: Mutex<Instant>,
    /// The generation is over, whatever the heartbeats say.
    rejoin: Notify,
}

/// The consumer's end. Dropping it leaves the group in the background.
#[derive(Debug)]
pub(super) struct Membership {
    /// Holds two at most, since the member waits on every event but an assignment.
    pub events: mpsc::UnboundedReceiver<Event>,
    signals: Arc<Signals>,
    task: JoinHandle<()>,
}

impl Membership {
    pub fn start(
        config: Arc<ConsumerConfig>,
        coordinator: Arc<Coordinator>,
        topics: BTreeSet<String>,
    ) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let signals = Arc::new(Signals { last_poll: Mutex::new(Instant::now()), rejoin: Notify::new() });
        let member = Member {
            config,
            coordinator,
            topics,
            events: sender,
            signals: Arc::clone(&signals),
            id: StrBytes::new(),
            basis: None,
        };
        Self { events, signals, task: tokio::spawn(member.run()) }
    }

    pub fn note_poll(&self, now: Instant) {
        *lock(&self.signals.last_poll) = now;
    }

    /// Ends the current assignment, unless it is ending already.
    pub fn rejoin(&self) {
        self.signals.rejoin.notify_waiters();
    }

    /// Returns once the group has been told, or could not be.
    pub async fn leave(mut self) {
        self.events.close();
        _ = self.task.await;
    }
}

struct Member {
    config: Arc<ConsumerConfig>,
    coordinator: Arc<Coordinator>,
    topics: BTreeSet<String>,
    events: mpsc::UnboundedSender<Event>,
    signals: Arc<Signals>,
    /// Empty until the coordinator gives one.
    id: StrBytes,
    /// On the leader: the size of each topic when it was shared out (0 if it was missing), and when
    /// that was last checked.
    basis: Option<(BTreeMap<String, usize>, Instant)>,
}

/// Why heartbeats stop.
#[derive(PartialEq)]
enum Change {
    /// The member may still commit, and must stay alive until it has.
    Rebalance,
    Expelled,
}

impl Member {
    async fn run(mut self) {
        let events = self.events.clone();
        tokio::select! {
            biased;
            () = events.closed() => {}
            () = self.take_part() => {}
        }
        self.leave().await;
    }

    async fn take_part(&mut self) {
        let mut failures = 0u32;
        loop {
            let had_no_id = self.id.is_empty();
            let error = match self.join().await {
                Ok((generation, partitions)) => {
                    failures = 0;
                    self.serve(&generation, partitions).await;
                    continue;
                }
                Err(error) => error,
            };
            match error.code() {
                Some(ErrorCode::UnknownMemberId) => self.id = StrBytes::new(),
                // A step of every first join, not a failure.
                Some(ErrorCode::MemberIdRequired) if had_no_id && !self.id.is_empty() => continue,
                Some(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration) => {}
                _ if error.is_retriable() => {}
                _ => _ = self.tell(|hold| Event::Failed(error, hold)).await,
            }
            sleep(self.config.client.backoff(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// The receiver completes when the consumer has dealt with the event.
    fn tell(&self, event: impl FnOnce(Hold) -> Event) -> oneshot::Receiver<()> {
        let (hold, released) = oneshot::channel();
        _ = self.events.send(event(hold));
        released
    }

    async fn join(&mut self) -> Result<(Generation, Vec<TopicPartition>)> {
        let (coordinator, parked) = (Arc::clone(&self.coordinator), self.config.max_poll_interval);
        if self.id.is_empty() {
            self.check_topics().await?;
        }
        let subscription = encode_subscription(&self.topics)?;
        let protocols = self.config.assignors.iter().map(|assignor| {
            JoinGroupRequestProtocol::default()
                .with_name(text(assignor.name()))
                .with_metadata(subscription.clone())
        });
        let request = JoinGroupRequest::default()
            .with_group_id(coordinator.group())
            .with_session_timeout_ms(wire_millis(self.config.session_timeout))
            .with_rebalance_timeout_ms(wire_millis(parked))
            .with_member_id(self.id.clone())
            .with_protocol_type(text("consumer"))
            .with_protocols(protocols.collect());
        let joined = coordinator.call_on(Lane::Group, &request, 7, parked).await?;
        if joined.error_code == 0 || joined.error_code == ErrorCode::MemberIdRequired.code() {
            self.id = joined.member_id.clone();
        }
        coordinator.check(joined.error_code)?;

        self.basis = None;
        let assignments = if joined.leader == self.id { self.share_out(&joined).await? } else { Vec::new() };
        let request = SyncGroupRequest::default()
            .with_group_id(coordinator.group())
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_assignments(assignments);
        let synced = coordinator.call_on(Lane::Group, &request, 4, parked).await?;
        coordinator.check(synced.error_code)?;
        Ok((
            Generation { id: joined.generation_id, member_id: self.id.clone() },
            decode_assignment(&synced.assignment)?,
        ))
    }

    /// Fails on a topic that waiting will not bring, such as one with an invalid name.
    async fn check_topics(&self) -> Result<()> {
        let metadata = self.coordinator.cluster.metadata(&Vec::from_iter(&self.topics)).await?;
        let mut errors = metadata.topics.into_values().filter_map(Result::err);
        errors.find(|error| !error.may_pass()).map_or(Ok(()), Err)
    }

    async fn share_out(&mut self, joined: &JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>> {
        let chosen = self
            .config
            .assignors
            .iter()
            .find(|assignor| joined.protocol_name.as_deref() == Some(assignor.name()));
        let assignor =
            *chosen.ok_or_else(|| Malformed::new("the group chose an assignor that was not offered"))?;
        // Static members first, by a name that outlives restarts, so that their shares do too.
        let mut members: Vec<_> = joined.members.iter().collect();
        members.sort_by_key(|member| {
            (member.group_instance_id.is_none(), &member.group_instance_id, &member.member_id)
        });
        let wanted =
            members.iter().map(|member| decode_subscription(&member.metadata)).collect::<Result<Vec<_>>>()?;
        let sizes = self.sizes(wanted.iter().flatten().collect()).await?;
        let shares = assignor.assign(&wanted, &sizes);
        self.basis = Some((sizes, Instant::now()));
        let assignments = members.iter().zip(shares).map(|(member, share)| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone());
            Ok(assignment.with_assignment(encode_assignment(&share)?))
        });
        assignments.collect()
    }

    async fn sizes(&self, topics: Vec<&String>) -> Result<BTreeMap<String, usize>> {
        let metadata = self.coordinator.cluster.metadata(&topics).await?;
        let size = |topic: &str| metadata.topic(topic).map_or(0, |info| info.partitions.len());
        Ok(topics.into_iter().map(|topic| (topic.clone(), size(topic))).collect())
    }

    /// Holds an assignment until it must end, and then until the consumer has let go of it.
    async fn serve(&mut self, generation: &Generation, partitions: Vec<TopicPartition>) {
        let signals = Arc::clone(&self.signals);
        let rejoin = signals.rejoin.notified();
        _ = self.events.send(Event::Assigned(generation.clone(), partitions));
        let mut change = tokio::select! {
            change = self.await_change(generation) => change,
            () = rejoin => Change::Rebalance,
        };
        let mut released = self.tell(Event::Revoked);
        while change == Change::Rebalance {
            tokio::select! {
                _ = &mut released => return,
                next = self.await_change(generation) => change = next,
            }
        }
        _ = released.await;
    }

    async fn await_change(&mut self, generation: &Generation) -> Change {
        let request = HeartbeatRequest::default()
            .with_group_id(self.coordinator.group())
            .with_generation_id(generation.id)
            .with_member_id(generation.member_id.clone());
        let mut pause = self.config.heartbeat_interval;
        loop {
            sleep(pause).await;
            if lock(&self.signals.last_poll).elapsed() > self.config.max_poll_interval {
                self.leave().await;
                return Change::Expelled;
            }
            let response = self.coordinator.call_on(Lane::Group, &request, 4, Duration::ZERO).await;
            pause = match response.and_then(|response| self.coordinator.check(response.error_code)) {
                Ok(()) if self.topics_changed().await => return Change::Rebalance,
                Ok(()) => self.config.heartbeat_interval,
                Err(error) if error.is_retriable() => {
                    self.config.client.backoff(2).min(self.config.heartbeat_interval)
                }
                Err(error) if error.code() == Some(ErrorCode::RebalanceInProgress) => {
                    return Change::Rebalance;
                }
                // The next join finds out whether the id still holds, and reports what is worse.
                Err(_) => return Change::Expelled,
            };
        }
    }

    /// Whether the leader's assignment is out of date. A missing topic is looked for at each heartbeat.
    async fn topics_changed(&mut self) -> bool {
        let Some((sizes, checked)) = &self.basis else { return false };
        if checked.elapsed() < self.config.client.metadata_max_age && sizes.values().all(|&size| size > 0) {
            return false;
        }
        // Bounded, since a slow broker must not cost the session.
        let Ok(Ok(now)) = timeout(self.config.heartbeat_interval, self.sizes(sizes.keys().collect())).await
        else {
            return false;
        };
        let changed = now != *sizes;
        self.basis = Some((now, Instant::now()));
        changed
    }

    /// One attempt: if it fails, the session timeout does the same job later.
    async fn leave(&mut self) {
        let id = std::mem::take(&mut self.id);
        if !id.is_empty() {
            let request =
                LeaveGroupRequest::default().with_group_id(self.coordinator.group()).with_member_id(id);
            _ = timeout(self.config.client.connect_timeout, self.coordinator.call(&request, 2)).await;
        }
    }
}
