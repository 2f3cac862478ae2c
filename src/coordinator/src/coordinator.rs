//! The coordinator: routes events to groups, and carries their records to the log and the outcomes back.

use std::time::Instant;
use std::vec::Drain;

use shardlog_wire::ErrorCode;

use crate::cleanup::Cleanup;
use crate::config::{MAX_PROTOCOLS, MAX_TEXT_BYTES};
use crate::groups::Groups;
use crate::markers::Markers;
use crate::record::encode_batch;
use crate::writes::{Deferred, Framing, Then, Write, Writes};
use crate::{
    Answer, Beat, Budget, Caller, Config, ConsumerDescription, Description, Effect, Event, Join, Listing,
    Name, Now, Reply, Request, RequestId, Topics,
};

/// The groups of one partition of `__consumer_offsets`. Built by a [`Loader`](crate::Loader).
///
/// Dropping it abandons the requests that it has not answered.
#[derive(Debug)]
pub struct Coordinator {
    pub(crate) groups: Groups,
    pub(crate) cx: Context,
    pub(crate) cleanup: Cleanup,
    pub(crate) markers: Markers,
    /// The batch being appended.
    outstanding: Vec<Write>,
}

/// All that a group needs from outside itself.
#[derive(Debug)]
pub(crate) struct Context {
    pub now: Now,
    pub config: Config,
    pub budget: Budget,
    pub random: fastrand::Rng,
    pub writes: Writes,
    /// Counts the writes of KIP-848 groups.
    pub stores: u64,
    effects: Vec<Effect>,
}

impl Context {
    pub(crate) fn reply(&mut self, request: RequestId, reply: Reply) {
        self.effects.push(Effect::Reply(request, reply));
    }
}

impl Coordinator {
    pub(crate) fn new(config: Config, budget: Budget, seed: u64, now: Now) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            groups: Groups::default(),
            markers: Markers::new(random.u64(..)),
            cx: Context {
                now,
                config,
                budget,
                random,
                writes: Writes::default(),
                stores: 0,
                effects: Vec::new(),
            },
            cleanup: Cleanup::default(),
            outstanding: Vec::new(),
        }
    }

    /// Takes a bounded amount of time: long work is cut into steps, each asked for by a deadline of now.
    pub fn step(&mut self, event: Event, now: Now, topics: &dyn Topics) -> Drain<'_, Effect> {
        self.cx.now = now;
        match event {
            Event::Request { id, key, request } => {
                if let Err(error) = self.handle(id, &key, request, topics) {
                    self.cx.reply(id, Err(error));
                }
            }
            Event::Committed => self.committed(),
            Event::Rejected(error) => self.rejected(error),
            Event::TopicsDeleted => self.cleanup.topics_deleted(),
            Event::Tick => self.expire_members(topics),
            Event::Marked(_) => unreachable!("it asks for no markers"),
        }
        self.schedule_expiry();
        self.write_next_batch(topics);
        self.cx.effects.drain(..)
    }

    /// When to send [`Event::Tick`]. Any step may change it. Without groups there is none.
    pub fn next_deadline(&self) -> Option<Instant> {
        let members = self.groups.next_deadline().map(|(deadline, _)| *deadline);
        let cleanup = self.cleanup.deadline(self.cx.now.instant).filter(|_| self.outstanding.is_empty());
        members.into_iter().chain(cleanup).min()
    }

    /// `None` unless there is such a classic group.
    pub fn describe(&self, group: &str) -> Option<Description> {
        Some(self.groups.get(group)?.membership.as_classic()?.describe())
    }

    /// `None` unless there is such a KIP-848 group.
    pub fn describe_consumers(&self, group: &str) -> Option<ConsumerDescription> {
        Some(self.groups.get(group)?.membership.as_consumer()?.describe(&self.cx.config))
    }

    pub fn list(&self) -> impl Iterator<Item = Listing> {
        self.groups.starting_at("").map(|(_, group)| group.membership.listing())
    }

    /// On success the request has been answered, or will be.
    fn handle(
        &mut self,
        id: RequestId,
        group: &Name,
        request: Request,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        // As in Kafka, offsets can be kept under an empty id, but nobody can join it.
        let may_be_nameless = matches!(
            request,
            Request::Commit(_) | Request::CommitWithin(..) | Request::Mark { .. } | Request::DeleteGroup
        );
        if group.len() > MAX_TEXT_BYTES || (group.is_empty() && !may_be_nameless) {
            return Err(ErrorCode::InvalidGroupId);
        }
        if self.cx.writes.is_full() && !matches!(request, Request::Heartbeat(_)) {
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        let Self { groups, cx, .. } = self;
        let unknown = Err(ErrorCode::UnknownMemberId);
        match request {
            Request::Join(join) => self.join(id, group, join, topics),
            Request::Sync(sync) => {
                groups.update(group, |group| group.membership.sync(id, sync, cx, topics)).unwrap_or(unknown)
            }
            Request::Heartbeat(caller) => {
                groups
                    .update(group, |group| group.membership.heartbeat(&caller, cx, topics))
                    .unwrap_or(unknown)?;
                cx.reply(id, Ok(Answer::Done));
                Ok(())
            }
            Request::Leave(leavers) => {
                self.leave(id, group, &leavers, topics);
                Ok(())
            }
            Request::Commit(commit) => self.commit(id, group, commit, None, topics),
            Request::CommitWithin(producer, count, _) if self.markers.may_have_ended(producer.id, count) => {
                Err(ErrorCode::ConcurrentTransactions)
            }
            Request::CommitWithin(producer, _, commit) => {
                self.commit(id, group, commit, Some(producer), topics)
            }
            Request::Mark { marker, has_new_epoch } => {
                self.queue_marker(id, marker, has_new_epoch);
                Ok(())
            }
            Request::Beat(beat) => self.beat(id, group, beat, topics),
            Request::DeleteOffsets(partitions) => self.delete_offsets(id, group, &partitions),
            Request::DeleteGroup => self.delete_group(id, group),
        }
    }

    fn join(
        &mut self,
        request: RequestId,
        id: &Name,
        join: Join,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        let Self { groups, cx, .. } = self;
        if !(cx.config.min_session_timeout..=cx.config.max_session_timeout).contains(&join.session_timeout) {
            return Err(ErrorCode::InvalidSessionTimeout);
        }
        let names = join.protocols.iter().map(|protocol| &protocol.name).chain(&join.instance_id);
        if join.protocols.len() > MAX_PROTOCOLS
            || names.chain([&join.protocol_type, &join.client_id]).any(|name| name.len() > MAX_TEXT_BYTES)
        {
            return Err(ErrorCode::InvalidRequest);
        }
        if groups.get(id).is_none() && join.member_id.is_none() {
            groups.create_if_room(id, &cx.budget)?;
            groups.update(id, |group| group.membership.as_classic_mut().map(|it| it.save_if_empty(cx)));
        }
        let joined = groups.update(id, |group| match group.deleting {
            true => Err(ErrorCode::CoordinatorNotAvailable),
            false => group.join(id, request, join, cx, topics),
        });
        joined.unwrap_or(Err(ErrorCode::UnknownMemberId))
    }

    fn beat(
        &mut self,
        request: RequestId,
        id: &Name,
        beat: Beat,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        let Self { groups, cx, .. } = self;
        beat.check(&cx.config)?;
        if groups.get(id).is_none() && beat.is_join() {
            groups.create_if_room(id, &cx.budget)?;
        }
        let outcome = groups.update(id, |group| match group.deleting {
            true => Err(ErrorCode::CoordinatorNotAvailable),
            false => group.beat(id, request, beat, cx, topics),
        });
        outcome.unwrap_or(Err(ErrorCode::GroupIdNotFound))
    }

    fn leave(&mut self, request: RequestId, id: &Name, leavers: &[Caller], topics: &dyn Topics) {
        let Self { groups, cx, .. } = self;
        if groups.update(id, |group| group.leave(id, request, leavers, cx, topics)).is_none() {
            cx.reply(request, Ok(Answer::Each(vec![Err(ErrorCode::UnknownMemberId); leavers.len()])));
        }
    }

    fn expire_members(&mut self, topics: &dyn Topics) {
        const GROUPS_PER_STEP: usize = 100;
        let Self { groups, cx, .. } = self;
        for _ in 0..GROUPS_PER_STEP {
            let due = groups.next_deadline().filter(|(deadline, _)| *deadline <= cx.now.instant);
            let Some((_, id)) = due.cloned() else { break };
            groups.update(&id, |group| group.expire(&id, cx, topics));
        }
    }

    fn write_next_batch(&mut self, topics: &dyn Topics) {
        while self.outstanding.is_empty() {
            self.outstanding = match self.cx.writes.take_deferred() {
                Some(Deferred::DeleteGroup(group, request)) => vec![self.continue_deletion(group, request)],
                Some(Deferred::Mark { marker, has_new_epoch, request }) => {
                    vec![self.decide_marker(request, marker, has_new_epoch)]
                }
                None => self.continue_sweep(topics),
            };
            self.cx.writes.fill(&mut self.outstanding);
            let (Some(first), now_ms) = (self.outstanding.first(), self.cx.now.unix_ms) else { return };
            let mut records = self.outstanding.iter().flat_map(|write| &write.records).peekable();
            let batch = match first.framing {
                Framing::Marker(marker) => Some(marker.encode(now_ms).into()),
                Framing::Within(producer) => Some(encode_batch(records, Some(producer), now_ms)),
                Framing::Plain => records.peek().is_some().then(|| encode_batch(records, None, now_ms)),
            };
            match batch {
                Some(batch) => self.cx.effects.push(Effect::Append(batch)),
                None => self.committed(),
            }
        }
    }

    fn committed(&mut self) {
        for Write { records, then, framing, .. } in std::mem::take(&mut self.outstanding) {
            match framing {
                Framing::Plain => records.into_iter().for_each(|it| self.groups.apply(it, &self.cx.budget)),
                Framing::Within(producer) => {
                    self.open(producer);
                    records.into_iter().for_each(|record| self.apply_within(producer, record));
                }
                Framing::Marker(marker) => self.apply_marker(marker),
            }
            self.conclude(then, Ok(()));
        }
    }

    /// Later writes may build on the one that failed, so all fail, and are undone from the last to the first.
    fn rejected(&mut self, error: ErrorCode) {
        self.cleanup.give_up();
        let mut failed: Vec<_> = self.outstanding.drain(..).map(|write| write.then).collect();
        failed.extend(self.cx.writes.abandon());
        for then in failed.into_iter().rev() {
            self.conclude(then, Err(error));
        }
    }

    fn conclude(&mut self, then: Then, result: Result<(), ErrorCode>) {
        let Self { groups, cx, .. } = self;
        match then {
            Then::Nothing => {}
            Then::Reply { request, answer, .. } => cx.reply(request, result.map(|()| answer)),
            Then::ReplyAnyway(request, answer) => cx.reply(request, Ok(answer)),
            Then::Refuse(request, error) => cx.reply(request, Err(error)),
            Then::Saved(id, why) => {
                groups.update(&id, |group| {
                    group.membership.as_classic_mut().map(|it| it.saved(why, result, cx))
                });
            }
            Then::Stored(id, serial, keys) => {
                _ = groups.update(&id, |it| it.stored(serial, keys, result, cx))
            }
            Then::Deleted(id, request) => {
                groups.update(&id, |group| group.deleting = false);
                if result.is_ok() {
                    groups.remove(&id);
                }
                if let Some(request) = request {
                    cx.reply(request, result.map(|()| Answer::Done));
                }
            }
        }
    }
}
