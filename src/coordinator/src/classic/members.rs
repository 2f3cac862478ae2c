//! A classic group's members, with the totals that keep a join from costing a pass over all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{Name, Protocol, RequestId};

/// What a member costs beyond its texts and bytes.
const MEMBER_BYTES: usize = 512;
/// The same for each protocol that it supports, with its place in [`Members::support`].
const PROTOCOL_BYTES: usize = 192;

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// Without repeats.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub parked_join: Option<RequestId>,
    pub parked_sync: Option<RequestId>,
    /// It has been told of this generation, and has not asked for its assignment.
    pub owes_sync: bool,
    /// It has not yet been part of a generation.
    pub is_new: bool,
    pub session_end: Instant,
}

impl Member {
    pub(super) fn metadata(&self, protocol: Option<&Name>) -> Option<&Bytes> {
        self.protocols.iter().find(|p| Some(&p.name) == protocol).map(|p| &p.metadata)
    }

    /// A parked member cannot heartbeat, so its session stands still. A new one's runs on: its client may have
    /// given up on the request and come back under another id.
    pub(super) fn expiry(&self) -> Option<Instant> {
        (self.is_new || (self.parked_join.is_none() && self.parked_sync.is_none()))
            .then_some(self.session_end)
    }

    pub(super) fn bytes(&self, id: &str) -> usize {
        let instance = self.instance_id.as_ref().map_or(0, |id| id.len());
        let texts = id.len() + instance + self.client_id.len() + self.client_host.len();
        MEMBER_BYTES + texts + protocol_bytes(&self.protocols) + self.assignment.len()
    }
}

pub(crate) fn protocol_bytes(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|p| PROTOCOL_BYTES + p.name.len() + p.metadata.len()).sum()
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Name, Box<Member>>,
    by_instance: BTreeMap<Name, Name>,
    /// How many members support each protocol.
    support: BTreeMap<Name, usize>,
    parked_joins: usize,
    bytes: usize,
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn parked_joins(&self) -> usize {
        self.parked_joins
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub(super) fn id_of_instance(&self, instance_id: &str) -> Option<&Name> {
        self.by_instance.get(instance_id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &Member)> {
        self.by_id.iter().map(|(id, member)| (id, member.as_ref()))
    }

    pub(super) fn ids_where(&self, test: impl Fn(&Member) -> bool) -> Vec<Name> {
        self.iter().filter(|(_, member)| test(member)).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn insert(&mut self, id: Name, member: Box<Member>) {
        self.remove(&id);
        if let Some(instance_id) = &member.instance_id {
            self.by_instance.insert(instance_id.clone(), id.clone());
        }
        for protocol in &member.protocols {
            *self.support.entry(protocol.name.clone()).or_default() += 1;
        }
        self.parked_joins += usize::from(member.parked_join.is_some());
        self.bytes += member.bytes(&id);
        self.by_id.insert(id, member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Box<Member>> {
        let member = self.by_id.remove(id)?;
        if let Some(instance_id) = &member.instance_id {
            self.by_instance.remove(instance_id);
        }
        for protocol in &member.protocols {
            let supporters = self.support.get_mut(&protocol.name).expect("counted on insertion");
            *supporters -= 1;
            if *supporters == 0 {
                self.support.remove(&protocol.name);
            }
        }
        self.parked_joins -= usize::from(member.parked_join.is_some());
        self.bytes -= member.bytes(id);
        Some(member)
    }

    /// Changes a member and keeps the totals right.
    pub(super) fn update<R>(&mut self, id: &Name, change: impl FnOnce(&mut Member) -> R) -> Option<R> {
        let mut member = self.remove(id)?;
        let result = change(&mut member);
        self.insert(id.clone(), member);
        Some(result)
    }

    /// Starts a member's session afresh, and says when it ends.
    pub(super) fn renew_session(&mut self, id: &str, now: Instant) -> Option<Instant> {
        let member = self.by_id.get_mut(id)?;
        member.session_end = now + member.session_timeout;
        Some(member.session_end)
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Of the protocols that all support, the one that most members prefer.
    pub(super) fn elect_protocol(&self) -> Option<Name> {
        let mut votes = BTreeMap::<&Name, usize>::new();
        for member in self.by_id.values() {
            let vote = member.protocols.iter().find(|protocol| self.all_support(&protocol.name))?;
            *votes.entry(&vote.name).or_default() += 1;
        }
        votes.into_iter().max_by_key(|&(_, count)| count).map(|(name, _)| name.clone())
    }

    pub(super) fn longest_rebalance_timeout(&self) -> Duration {
        self.by_id.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}

/// Keeps the first of each name, or a member would count twice among a protocol's supporters.
pub(crate) fn drop_repeats(protocols: &mut Vec<Protocol>) {
    let mut seen = BTreeSet::new();
    protocols.retain(|protocol| seen.insert(protocol.name.clone()));
    protocols.shrink_to_fit();
}
