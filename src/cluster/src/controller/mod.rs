//! The controller's decisions. No I/O, clock or randomness.
//!
//! A [`Controller`] looks at the current view of the store and at a request, and yields a reply and a
//! [`Plan`] of writes. It changes nothing itself: the writes come back as the store's events, and the reply
//! is sent only after that.

mod access;
mod deletions;
mod draft;
mod elections;
mod isr;
mod log_ends;
mod maintenance;
mod members;
mod placement;
mod plan;
mod reassignment;
mod reconcile;
mod resignations;
#[cfg(test)]
mod scenarios;
mod settings;
mod topics;

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::Range;

pub use access::{AccessChange, MAX_ACLS_PER_REQUEST};
pub use elections::Election;
pub(crate) use log_ends::LogEnds;
use placement::Placer;
use plan::Plan;
pub use reassignment::Move;
pub(crate) use reconcile::Circumstances;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use settings::{Alteration, Edit, Resource};
use shardlog_wire::{BrokerId, ErrorCode};
pub use topics::{Created, Growth, MAX_PARTITIONS_PER_REQUEST, NewTopic, check_topic_name};

use crate::Settings;
use crate::access::User;
use crate::record::Key;
use crate::store::Txn;
use crate::view::View;

const PRODUCER_ID_BLOCK: i64 = 1000;

/// Why a request was not carried out, as its reply will say.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Refusal {
    #[serde(serialize_with = "write_code", deserialize_with = "read_code")]
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    /// A message that quotes a long value is cut short, to fit the protocol's strings.
    pub fn new(code: ErrorCode, message: impl AsRef<str>) -> Refusal {
        let message = message.as_ref();
        Refusal { code, message: message[..message.floor_char_boundary(1024)].to_owned() }
    }
}

fn write_code<S: Serializer>(code: &ErrorCode, to: S) -> Result<S::Ok, S::Error> {
    code.code().serialize(to)
}

fn read_code<'de, D: Deserializer<'de>>(from: D) -> Result<ErrorCode, D::Error> {
    Ok(ErrorCode::try_from_code(i16::deserialize(from)?).unwrap_or(ErrorCode::UnknownServerError))
}

/// The part of its broker's config that the controller goes by.
#[derive(Clone, Debug)]
pub struct Policy {
    pub node_id: BrokerId,
    pub default_partitions: i32,
    pub default_replication_factor: i32,
    /// What the internal topics grow to as brokers join.
    pub offsets_replication_factor: i32,
    pub transactions_replication_factor: i32,
    /// The broker's static settings.
    pub settings: Settings,
    /// Made while the cluster has no user.
    pub first_user: Option<User>,
}

#[cfg(test)]
impl Policy {
    /// With Kafka's defaults.
    pub(crate) fn of(node_id: BrokerId) -> Policy {
        Policy {
            node_id,
            default_partitions: 1,
            default_replication_factor: 1,
            offsets_replication_factor: 3,
            transactions_replication_factor: 3,
            settings: Settings::new(),
            first_user: None,
        }
    }
}

pub(crate) struct Controller<'a> {
    view: &'a View,
    policy: &'a Policy,
    plan: Plan<'a>,
    /// Made when first needed, since it counts every replica.
    placer: Option<Placer>,
    notices: Vec<String>,
    pub unclean_elections: u64,
}

impl<'a> Controller<'a> {
    pub fn new(view: &'a View, policy: &'a Policy) -> Controller<'a> {
        Controller {
            view,
            policy,
            plan: Plan::new(view, policy.node_id),
            placer: None,
            notices: Vec::new(),
            unclean_elections: 0,
        }
    }

    /// The writes that the decisions so far call for. They must not be about the same things, since no
    /// decision sees the writes of another.
    pub fn into_txns(self) -> Vec<Txn> {
        self.plan.into_txns()
    }

    /// What an operator should hear of, once the plan has been carried out.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Voids every earlier transaction that is still on its way. After one whose outcome is unknown, a plan
    /// with this alone must succeed, and show in the view, before anything else is decided.
    pub fn fence(&mut self) {
        self.plan.put(Key::Fence, &());
    }

    /// Ids that no broker was or will be given, once the plan has been carried out.
    pub fn reserve_producer_ids(&mut self) -> Range<i64> {
        let first = self.view.image.issued.producer_ids;
        let block = first..first + PRODUCER_ID_BLOCK;
        self.plan.put(Key::ProducerIds, &block.end);
        block
    }
}

/// The items that appear more than once.
pub fn repeated<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> HashSet<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| !seen.insert(item.clone())).collect()
}
