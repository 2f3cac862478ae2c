//! Members of the classic protocol in a KIP-848 group, which lets a group change over member by member.
//!
//! Such a member's generation is its epoch. It is never the leader: a join takes its next step, a sync tells it
//! its assignment, and a heartbeat sends it to join again whenever there is another step to take.

use std::sync::Arc;

use bytes::Bytes;
use shardlog_wire::ErrorCode;

use super::embedded::{self, Subscribed, read_assignment, read_subscription};
use super::members::{Classic, Member, Profile, Progress};
use super::subscription::Subscription;
use super::{ConsumerGroup, Key};
use crate::classic::{Bequest, drop_repeats, new_member_id};
use crate::config::{MAX_TEXT_BYTES, for_log};
use crate::coordinator::Context;
use crate::record::{StoredGroup, StoredMember};
use crate::{Answer, Caller, Generation, Join, Joined, Name, Protocol, RequestId, SyncGroup, Synced, Topics};

const PROTOCOL_TYPE: &str = "consumer";

fn subscribed(protocols: &[Protocol], topics: &dyn Topics) -> Option<Subscribed> {
    read_subscription(&protocols.first()?.metadata, topics).ok()
}

fn assignment_of(member: &Member, classic: &Classic, topics: &dyn Topics) -> Bytes {
    let version = subscribed(&classic.protocols, topics).map_or(0, |it| it.version);
    embedded::assignment(version, &Vec::from_iter(member.assigned.keys().copied()), topics)
}

impl ConsumerGroup {
    /// The group that takes a classic one's place. Nobody's partitions change by that.
    pub fn succeeding(
        id: Name,
        bequest: Bequest,
        cx: &Context,
        topics: &dyn Topics,
    ) -> Result<Self, ErrorCode> {
        let (Generation(epoch), mut group) = (bequest.generation, Self::new(id));
        let refuse = |group: &Self, why: &str| {
            tracing::debug!(group = ?for_log(&group.id), "a classic group cannot change its protocol: {why}");
            ErrorCode::GroupIdNotFound
        };
        if !bequest.members.is_empty() && !cx.config.may_upgrade {
            return Err(refuse(&group, "group.consumer.migration.policy forbids it"));
        }
        if bequest.members.len() > cx.config.max_consumer_group_size {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        (group.epoch, group.target_epoch) = (epoch, epoch);
        group.unstored.extend([Key::Classic, Key::Epoch, Key::TargetEpoch]);
        for (stored, protocols) in bequest.members {
            let assigned = read_assignment(&stored.assignment, topics).ok().flatten();
            let (Some(said), Some(target)) = (subscribed(&protocols, topics), assigned) else {
                return Err(refuse(&group, "its members have an assignor of their own"));
            };
            let profile = Profile {
                instance_id: stored.instance_id,
                rack: said.rack,
                client_id: stored.client_id,
                client_host: stored.client_host,
                rebalance_timeout: stored.rebalance_timeout,
                subscription: Arc::new(Subscription { topics: said.topics, ..Subscription::default() }),
                assignor: None,
                classic: Some(Classic { session_timeout: stored.session_timeout, protocols }),
            };
            let mut member = Member { epoch, previous_epoch: epoch, ..Member::new(profile, cx.now.instant) };
            member.assigned = target.iter().map(|&partition| (partition, epoch)).collect();
            // A cooperative member may still have what the last assignment took from it.
            member.revoking = said.owned.difference(&target).map(|&partition| (partition, epoch)).collect();
            member.progress = if member.revoking.is_empty() { Progress::Stable } else { Progress::Revoking };
            member.target = target;
            group.unstored.extend(Key::of_member(&stored.id));
            group.members.insert(stored.id.clone(), member.into());
            group.renew_session(&stored.id, stored.session_timeout, cx);
        }
        Ok(group)
    }

    pub fn has_only_classic_members(&self) -> bool {
        self.members.len() > 0 && self.members.classic() == self.members.len()
    }

    fn classic_members(&self) -> impl Iterator<Item = (&Name, &Member, &Classic)> {
        self.members.iter().filter_map(|(id, member)| Some((id, member, member.profile.classic.as_ref()?)))
    }

    /// The first of `protocols` that every classic member supports.
    fn common_protocol<'a>(&self, protocols: &'a [Protocol]) -> Option<&'a Name> {
        let supports = |classic: &Classic, name: &Name| classic.protocols.iter().any(|it| it.name == *name);
        protocols
            .iter()
            .map(|it| &it.name)
            .find(|&name| self.classic_members().all(|it| supports(it.2, name)))
    }

    /// As the classic group that its classic members would be.
    pub fn to_classic(&self, topics: &dyn Topics) -> StoredGroup {
        let first = self.classic_members().next();
        let protocol = first.and_then(|(.., classic)| self.common_protocol(&classic.protocols)).cloned();
        let members = self.classic_members().map(|(id, member, classic)| {
            let chosen = classic.protocols.iter().find(|it| Some(&it.name) == protocol.as_ref());
            StoredMember {
                id: id.clone(),
                instance_id: member.profile.instance_id.clone(),
                client_id: member.profile.client_id.clone(),
                client_host: member.profile.client_host.clone(),
                rebalance_timeout: member.profile.rebalance_timeout,
                session_timeout: classic.session_timeout,
                metadata: chosen.map(|it| it.metadata.clone()).unwrap_or_default(),
                assignment: assignment_of(member, classic, topics),
            }
        });
        StoredGroup {
            protocol_type: first.map(|_| PROTOCOL_TYPE.into()),
            generation: Generation(if first.is_some() { self.epoch } else { 0 }),
            leader: first.map(|(id, ..)| id.clone()),
            generation_ms: None,
            members: members.collect(),
            protocol,
        }
    }

    /// On success the request has been answered, or will be.
    pub fn join(
        &mut self,
        request: RequestId,
        mut join: Join,
        cx: &mut Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        drop_repeats(&mut join.protocols);
        let fits = &*join.protocol_type == PROTOCOL_TYPE && self.common_protocol(&join.protocols).is_some();
        let said = subscribed(&join.protocols, topics)
            .filter(|_| fits)
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        if self.is_behind {
            self.save(cx);
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        let (id, predecessor) = match (join.member_id.clone(), join.instance_id.as_deref()) {
            (Some(id), None) => (id, None),
            (Some(id), instance_id) => (self.members.identify(Some(&id), instance_id)?.0.clone(), None),
            (None, Some(instance_id)) => {
                (new_member_id(&join, cx), self.members.id_of_instance(instance_id).cloned())
            }
            (None, None) if join.can_retry_with_id => {
                let id = new_member_id(&join, cx);
                cx.reply(request, Ok(Answer::MemberIdRequired(id)));
                return Ok(());
            }
            (None, None) => (new_member_id(&join, cx), None),
        };
        if id.len() > MAX_TEXT_BYTES {
            return Err(ErrorCode::UnknownMemberId);
        }
        let protocol = join.protocols.first().map(|it| it.name.clone());
        let profile = Profile {
            instance_id: join.instance_id,
            rack: said.rack,
            client_id: join.client_id,
            client_host: join.client_host,
            rebalance_timeout: join.rebalance_timeout,
            subscription: Arc::new(Subscription { topics: said.topics, ..Subscription::default() }),
            assignor: None,
            classic: Some(Classic { session_timeout: join.session_timeout, protocols: join.protocols }),
        };
        self.enrol(&id, predecessor.as_ref(), profile, cx, topics)?;
        self.retarget(cx, topics);
        self.reconcile(&id, Some(&said.owned));
        self.renew_session(&id, join.session_timeout, cx);
        // Its time to join ends, and its time to sync begins.
        self.set_overdue(&id, false, cx);
        self.set_overdue(&id, true, cx);
        let joined = Joined {
            generation: Generation(self.members.get(&id).map_or(0, |member| member.epoch)),
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol,
            leader: None,
            member_id: id,
            members: Vec::new(),
            skip_assignment: false,
        };
        self.reply_once_stored(request, Answer::Joined(joined), cx);
        Ok(())
    }

    fn classic_member(&self, caller: &Caller) -> Result<(Name, &Member, &Classic), ErrorCode> {
        let (id, member) = self.members.identify(caller.member_id.as_ref(), caller.instance_id.as_deref())?;
        let classic = member.profile.classic.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        match caller.generation == Some(Generation(member.epoch)) {
            true => Ok((id.clone(), member, classic)),
            false => Err(ErrorCode::IllegalGeneration),
        }
    }

    /// On success the request has been answered, or will be.
    pub fn sync(
        &mut self,
        request: RequestId,
        sync: &SyncGroup,
        cx: &mut Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        let (id, member, classic) = self.classic_member(&sync.caller)?;
        let protocol = sync.protocol.clone().or(classic.protocols.first().map(|it| it.name.clone()));
        if sync.protocol_type.as_deref().is_some_and(|it| it != PROTOCOL_TYPE)
            || classic.protocols.iter().all(|it| Some(&it.name) != protocol.as_ref())
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // One that has partitions to give up must learn which.
        if self.epoch > member.epoch && member.progress != Progress::Revoking {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let (assignment, timeout) = (assignment_of(member, classic, topics), classic.session_timeout);
        self.renew_session(&id, timeout, cx);
        self.set_overdue(&id, false, cx);
        let synced = Synced { protocol_type: Some(PROTOCOL_TYPE.into()), protocol, assignment };
        self.reply_once_stored(request, Answer::Synced(synced), cx);
        Ok(())
    }

    pub fn heartbeat(
        &mut self,
        caller: &Caller,
        cx: &mut Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        self.classic_member(caller)?;
        self.retarget(cx, topics);
        self.save(cx);
        let (id, member, classic) = self.classic_member(caller)?;
        let must_join = member.epoch != self.epoch
            || match member.progress {
                Progress::Stable => false,
                Progress::Revoking => true,
                // Once for all of them, as each join may stop its work.
                Progress::Waiting => member
                    .target
                    .iter()
                    .all(|&it| member.assigned.contains_key(&it) || self.members.is_free(it)),
            };
        self.renew_session(&id, classic.session_timeout, cx);
        if must_join {
            self.set_overdue(&id, true, cx);
            return Err(ErrorCode::RebalanceInProgress);
        }
        Ok(())
    }
}
