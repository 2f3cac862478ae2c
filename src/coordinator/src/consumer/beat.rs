//! The heartbeat, by which a member joins, reports, learns its assignment and leaves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use shardlog_wire::ErrorCode;

use super::members::{AWAY, Profile, Progress};
use super::subscription::Subscription;
use super::{Assignor, ConsumerGroup, Key, Partition};
use crate::config::MAX_TEXT_BYTES;
use crate::coordinator::Context;
use crate::{Answer, Config, Name, RequestId, Topics};

const JOINING: i32 = 0;

/// What is `None` has not changed.
#[derive(Clone, Debug, Default)]
pub struct Beat {
    pub member_id: Name,
    /// 0 joins, -1 leaves, and -2 is a static member's leaving for a while.
    pub epoch: i32,
    pub instance_id: Option<Name>,
    pub rack: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<Name>>,
    /// Checked by the caller. An empty one ends the subscription to one.
    pub regex: Option<Name>,
    /// Who asks, in the caller's own words, if not everybody may know of every topic.
    pub viewer: Option<Name>,
    pub assignor: Option<Assignor>,
    pub owned: Option<BTreeSet<Partition>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Beaten {
    pub epoch: i32,
    /// Zero for a member that has left.
    pub interval: Duration,
    /// In order. `None` if it has not changed.
    pub assignment: Option<Vec<Partition>>,
}

impl Beat {
    pub(crate) fn is_join(&self) -> bool {
        self.epoch == JOINING
    }

    pub(crate) fn check(&self, config: &Config) -> Result<(), ErrorCode> {
        let optional = [&self.instance_id, &self.rack, &self.regex, &self.viewer].into_iter().flatten();
        let mut texts =
            optional.chain([&self.member_id, &self.client_id]).chain(self.topics.iter().flatten());
        if texts.any(|text| text.len() > MAX_TEXT_BYTES) {
            return Err(ErrorCode::InvalidRequest);
        }
        match self.assignor {
            Some(assignor) if !config.assignors.contains(&assignor) => Err(ErrorCode::UnsupportedAssignor),
            _ => Ok(()),
        }
    }

    /// A member says everything after an error, as it may have missed a reply.
    fn is_full(&self) -> bool {
        let has_subscription = self.topics.is_some() || self.regex.is_some();
        self.is_join() || self.rebalance_timeout.is_some() && has_subscription && self.owned.is_some()
    }

    fn applied_to(&mut self, old: &Profile) -> Profile {
        let subscription = match (self.topics.take(), self.regex.take()) {
            (None, None) if old.subscription.regex.is_none() || old.subscription.viewer == self.viewer => {
                old.subscription.clone()
            }
            (topics, regex) => {
                let regex = regex.or(old.subscription.regex.clone()).filter(|regex| !regex.is_empty());
                Arc::new(Subscription {
                    topics: topics.unwrap_or_else(|| old.subscription.topics.clone()),
                    viewer: self.viewer.take().filter(|_| regex.is_some()),
                    regex,
                })
            }
        };
        Profile {
            instance_id: self.instance_id.clone().or(old.instance_id.clone()),
            rack: self.rack.take().or(old.rack.clone()),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout: self.rebalance_timeout.unwrap_or(old.rebalance_timeout),
            subscription,
            assignor: self.assignor.or(old.assignor),
            classic: None,
        }
    }
}

impl ConsumerGroup {
    /// On success the request has been answered, or will be.
    pub fn beat(
        &mut self,
        request: RequestId,
        mut beat: Beat,
        cx: &mut Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        let id = beat.member_id.clone();
        if beat.epoch < JOINING {
            self.members.identify(Some(&id), beat.instance_id.as_deref())?;
            let epoch = self.release(&id, beat.epoch == AWAY && beat.instance_id.is_some());
            self.reply_once_stored(
                request,
                Answer::Beaten(Beaten { epoch, interval: Duration::ZERO, assignment: None }),
                cx,
            );
            return Ok(());
        }
        let (predecessor, is_full) = (self.admit(&beat)?, beat.is_full());
        let timing = topics.timing_of(&self.id, cx.config.consumer_timing);
        self.renew_session(&id, timing.session_timeout, cx);
        // A member may miss one step, but no more.
        if self.is_behind {
            return Err(ErrorCode::CoordinatorNotAvailable);
        }

        let profile = match self.members.get(predecessor.as_ref().unwrap_or(&id)) {
            Some(member) if !beat.is_join() => beat.applied_to(&member.profile),
            Some(member) => beat.applied_to(&Profile {
                instance_id: member.profile.instance_id.clone(),
                ..Profile::default()
            }),
            None => beat.applied_to(&Profile::default()),
        };
        self.enrol(&id, predecessor.as_ref(), profile, cx, topics)?;
        self.retarget(cx, topics);
        let has_changed = self.reconcile(&id, beat.owned.as_ref());
        self.renew_session(&id, timing.session_timeout, cx);

        let member = self.members.get(&id).expect("it has just been enrolled");
        let assignment = (has_changed || is_full).then(|| member.assigned.keys().copied().collect());
        let beaten = Beaten { epoch: member.epoch, interval: timing.heartbeat_interval, assignment };
        self.set_overdue(&id, member.progress == Progress::Revoking, cx);
        self.reply_once_stored(request, Answer::Beaten(beaten), cx);
        Ok(())
    }

    /// Returns the member whose place a static one takes.
    fn admit(&self, beat: &Beat) -> Result<Option<Name>, ErrorCode> {
        let (id, instance_id) = (&beat.member_id, beat.instance_id.as_deref());
        if beat.is_join() {
            let holder =
                instance_id.and_then(|it| self.members.id_of_instance(it)).filter(|&holder| holder != id);
            let Some((holder, member)) = holder.and_then(|holder| Some((holder, self.members.get(holder)?)))
            else {
                return Ok(None);
            };
            // A classic member does not say when it leaves for a while.
            let has_left = member.epoch == AWAY || member.profile.classic.is_some();
            return match has_left && self.members.get(id).is_none() {
                true => Ok(Some(holder.clone())),
                false => Err(ErrorCode::UnreleasedInstanceId),
            };
        }
        let (_, member) = self.members.identify(Some(id), instance_id)?;
        let missed_a_reply = beat.epoch == member.previous_epoch
            && member.epoch != AWAY
            && beat
                .owned
                .as_ref()
                .is_some_and(|owned| owned.iter().all(|it| member.assigned.contains_key(it)));
        if beat.epoch == member.epoch || missed_a_reply {
            Ok(None)
        } else {
            Err(ErrorCode::FencedMemberEpoch)
        }
    }

    /// A static member that may return keeps its partitions until its session ends. Returns the epoch to answer.
    fn release(&mut self, id: &Name, may_return: bool) -> i32 {
        if !may_return {
            self.remove(id);
            return -1;
        }
        self.members.update(id, |member, _| {
            member.revoking.clear();
            (member.epoch, member.overdue_at) = (AWAY, None);
        });
        self.unstored.insert(Key::Assignment(id.clone()));
        AWAY
    }
}
