//! What one connection's principal may do. Every handler asks here before it acts, and before it says whether
//! something exists.

use std::cell::RefCell;
use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;
use shardlog_cluster::access::{CLUSTER_NAME, Operation, Requester, ResourceKind, Verdict};
use shardlog_cluster::{Refusal, Topic};
use shardlog_wire::{ErrorCode, TopicId};

use crate::plane::View;
use crate::shard::Shard;

const USER: &str = "User:";
const MAX_REMEMBERED: usize = 4096;

/// Who is on a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    /// Such as `User:ann`.
    pub principal: Arc<str>,
    pub address: IpAddr,
}

impl Identity {
    pub fn new(user: &str, address: IpAddr) -> Self {
        Self { principal: format!("{USER}{user}").into(), address: address.to_canonical() }
    }

    pub fn anonymous(address: IpAddr) -> Self {
        Self::new("ANONYMOUS", address)
    }

    pub fn user(&self) -> &str {
        &self.principal[USER.len()..]
    }

    fn requester(&self) -> Requester<'_> {
        Requester { principal: &self.principal, address: self.address }
    }
}

/// What an operation is on.
#[derive(Clone, Copy)]
pub(crate) enum On<'a> {
    Topic(&'a str),
    Group(&'a str),
    Transaction(&'a str),
    Cluster,
}

impl<'a> On<'a> {
    fn resource(self) -> (ResourceKind, &'a str, ErrorCode) {
        match self {
            On::Topic(name) => (ResourceKind::Topic, name, ErrorCode::TopicAuthorizationFailed),
            On::Group(id) => (ResourceKind::Group, id, ErrorCode::GroupAuthorizationFailed),
            On::Transaction(id) => {
                (ResourceKind::TransactionalId, id, ErrorCode::TransactionalIdAuthorizationFailed)
            }
            On::Cluster => (ResourceKind::Cluster, CLUSTER_NAME, ErrorCode::ClusterAuthorizationFailed),
        }
    }
}

impl fmt::Display for On<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name, _) = self.resource();
        write!(f, "{kind:?} {:?}", &name[..name.floor_char_boundary(300)])
    }
}

impl View {
    fn judge(&self, who: Requester, operation: Operation, on: On) -> Result<(), Verdict> {
        let authorizer = self.config.security.authorizer.as_ref();
        let Some(authorizer) = authorizer.filter(|it| !it.super_users.contains(who.principal)) else {
            return Ok(());
        };
        let (kind, name, _) = on.resource();
        match self.image.acls.decide(who, operation, kind, name) {
            Verdict::Allowed => Ok(()),
            Verdict::Unguarded if authorizer.allows_unguarded => Ok(()),
            verdict => Err(verdict),
        }
    }

    /// Whether the client that [`Rights::as_viewer`] named may describe a topic.
    pub fn shows(&self, topic: &str, viewer: &str) -> bool {
        let parsed = viewer
            .split_once(' ')
            .and_then(|(address, principal)| Some(Requester { principal, address: address.parse().ok()? }));
        parsed.is_some_and(|who| self.judge(who, Operation::Describe, On::Topic(topic)).is_ok())
    }
}

/// Always by the shard's latest ACLs, so a change applies to the next request.
pub(crate) struct Rights {
    pub identity: Identity,
    /// There is no authorizer, or it is a super user.
    is_unlimited: bool,
    shard: Rc<Shard>,
    /// What it was allowed to do with records, under the ACLs of that fingerprint.
    remembered: RefCell<(u128, HashSet<(TopicId, Operation)>)>,
}

impl Rights {
    pub fn new(shard: Rc<Shard>, identity: Identity) -> Self {
        let authorizer = shard.resources.config.security.authorizer.as_ref();
        let is_unlimited = authorizer.is_none_or(|it| it.super_users.contains(&*identity.principal));
        Self { identity, is_unlimited, shard, remembered: RefCell::default() }
    }

    #[inline]
    fn judge(&self, operation: Operation, on: On) -> Result<(), Verdict> {
        if self.is_unlimited {
            Ok(())
        } else {
            self.shard.view().judge(self.identity.requester(), operation, on)
        }
    }

    /// For leaving things out of a list, which is no denial.
    #[inline]
    pub fn may(&self, operation: Operation, on: On) -> bool {
        self.judge(operation, on).is_ok()
    }

    /// A denial is logged, and gives the error code of the resource's kind.
    #[inline]
    pub fn demand(&self, operation: Operation, on: On) -> Result<(), ErrorCode> {
        self.judge(operation, on).map_err(|verdict| self.deny(operation, on, verdict))
    }

    /// The same, for replies that have room to say what is missing.
    pub fn require(&self, operation: Operation, on: On) -> Result<(), Refusal> {
        self.demand(operation, on).map_err(|code| {
            // A reply names the resource already, and a request can call for this many times over.
            let (user, (kind, ..)) = (&self.identity.principal, on.resource());
            Refusal::new(
                code,
                format!("Authorization failed: {user:.100} lacks {operation:?} on this {kind:?}."),
            )
        })
    }

    /// [`demand`](Self::demand), for Produce and Fetch.
    #[inline]
    pub fn demand_for_records(&self, operation: Operation, topic: &Topic) -> Result<(), ErrorCode> {
        if self.is_unlimited {
            return Ok(());
        }
        let (fingerprint, allowed) = &mut *self.remembered.borrow_mut();
        let current = self.shard.view().image.acls.fingerprint();
        if std::mem::replace(fingerprint, current) != current || allowed.len() >= MAX_REMEMBERED {
            allowed.clear();
        }
        if !allowed.contains(&(topic.id, operation)) {
            self.demand(operation, On::Topic(&topic.name))?;
            allowed.insert((topic.id, operation));
        }
        Ok(())
    }

    /// What an idempotent producer needs: to write to any topic will do (KIP-679).
    pub async fn demand_to_produce(&self) -> Result<(), ErrorCode> {
        // No topic has this name, so only what goes for all applies to it.
        if self.may(Operation::IdempotentWrite, On::Cluster) || self.may(Operation::Write, On::Topic("")) {
            return Ok(());
        }
        let (image, who) = (self.shard.view().image.clone(), self.identity.clone());
        // It may have to look at every ACL.
        let search = move || image.acls.allows_some(who.requester(), Operation::Write, ResourceKind::Topic);
        match self.shard.resources.read_pool.run(search).await {
            true => Ok(()),
            false => self.demand(Operation::IdempotentWrite, On::Cluster),
        }
    }

    /// What a reply says that the client may do, one bit each; or the protocol's "not given".
    pub fn operations_if(&self, asked: bool, on: On) -> i32 {
        if !asked {
            return i32::MIN;
        }
        let allowed = on.resource().0.operations().iter().filter(|&&operation| self.may(operation, on));
        allowed.fold(0, |bits, &operation| bits | 1 << operation as i32)
    }

    /// The same for the cluster, of which only a client that may describe it is told.
    pub fn cluster_operations_if(&self, asked: bool) -> i32 {
        if asked && !self.may(Operation::Describe, On::Cluster) {
            0
        } else {
            self.operations_if(asked, On::Cluster)
        }
    }

    /// The right on the cluster covers every topic.
    pub fn require_of_cluster_or_topic(&self, operation: Operation, topic: &str) -> Result<(), Refusal> {
        if self.may(operation, On::Cluster) { Ok(()) } else { self.require(operation, On::Topic(topic)) }
    }

    /// The client as text for [`View::shows`], unless it may see everything.
    pub fn as_viewer(&self) -> Option<Arc<str>> {
        let Identity { principal, address } = &self.identity;
        (!self.is_unlimited).then(|| format!("{address} {principal}").into())
    }

    #[cold]
    fn deny(&self, operation: Operation, on: On, verdict: Verdict) -> ErrorCode {
        let Identity { principal, address } = &self.identity;
        let why = if verdict == Verdict::Denied { "an ACL denies it" } else { "no ACL allows it" };
        self.shard.counters.borrow_mut().denials += 1;
        tracing::warn!("denied {principal:?} at {address} the right to {operation:?} {on}: {why}");
        on.resource().2
    }
}
