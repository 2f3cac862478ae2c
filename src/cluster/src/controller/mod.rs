//! The controller's decisions. No I/O, clock or randomness.
//!
//! A [`Controller`] looks at the current view of the store and at a request, and yields a reply and a
//! [`Plan`] of writes. It changes nothing itself: the writes come back as the store's events, and the reply
//! is sent only after that.

mod membership;
mod plan;
mod settings;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::Range;

use plan::Plan;
pub use settings::{Alteration, Edit, Resource};
use shardlog_wire::{BrokerId, ErrorCode};
pub use topics::{Created, Growth, MAX_PARTITIONS_PER_REQUEST, NewTopic, check_topic_name};

use crate::Settings;
use crate::record::Key;
use crate::store::Txn;
use crate::view::View;

const PRODUCER_ID_BLOCK: i64 = 1000;

/// Why a request was not carried out, as its reply will say.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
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

/// The part of its broker's config that the controller goes by.
#[derive(Clone, Debug)]
pub struct Policy {
    pub node_id: BrokerId,
    pub default_partitions: i32,
    pub default_replication_factor: i32,
    /// The broker's static settings.
    pub settings: Settings,
}

pub(crate) struct Controller<'a> {
    view: &'a View,
    policy: &'a Policy,
    plan: Plan<'a>,
}

impl<'a> Controller<'a> {
    pub fn new(view: &'a View, policy: &'a Policy) -> Controller<'a> {
        Controller { view, policy, plan: Plan::new(view, policy.node_id) }
    }

    /// The writes that the decisions so far call for. They must not be about the same things, since no
    /// decision sees the writes of another.
    pub fn into_txns(self) -> Vec<Txn> {
        self.plan.into_txns()
    }

    /// Ids that no broker was or will be given, once the plan has been carried out.
    pub fn reserve_producer_ids(&mut self) -> Range<i64> {
        let block = self.view.next_producer_id..self.view.next_producer_id + PRODUCER_ID_BLOCK;
        self.plan.put(Key::ProducerIds, &block.end);
        block
    }
}

/// The items that appear more than once.
pub fn repeated<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> HashSet<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| !seen.insert(item.clone())).collect()
}
