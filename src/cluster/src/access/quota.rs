//! The limits set on users and client ids, and which of them a client is under.

use std::collections::BTreeMap;

use rpds::RedBlackTreeMapSync as Map;
use serde::{Deserialize, Serialize};

use crate::record::Digest;

/// What a quota limits. It is stored by Kafka's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Measure {
    #[serde(rename = "producer_byte_rate")]
    Produced,
    #[serde(rename = "consumer_byte_rate")]
    Fetched,
    #[serde(rename = "request_percentage")]
    Time,
}

impl Measure {
    pub const ALL: [Measure; 3] = [Measure::Produced, Measure::Fetched, Measure::Time];

    pub fn name(self) -> &'static str {
        match self {
            Measure::Produced => "producer_byte_rate",
            Measure::Fetched => "consumer_byte_rate",
            Measure::Time => "request_percentage",
        }
    }
}

/// Bytes a second, or the percentage of one CPU. Above zero, and finite.
pub type Rate = f64;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Whom {
    /// Each that has no quota of its own.
    Default,
    Named(String),
}

/// At least one of the two is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Option<Whom>,
    pub client: Option<Whom>,
}

impl Entity {
    pub(crate) fn key(&self) -> Digest {
        Digest::of_parts(&(&self.user, &self.client))
    }
}

/// Also the stored form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub entity: Entity,
    /// Never empty.
    pub rates: BTreeMap<Measure, Rate>,
}

#[derive(Clone, Debug, Default)]
pub struct Quotas {
    entities: Map<Digest, Entity>,
    by_entity: Map<Entity, Quota>,
}

impl Quotas {
    pub fn len(&self) -> usize {
        self.by_entity.size()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_entity.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &Quota> {
        self.by_entity.values()
    }

    pub fn get(&self, entity: &Entity) -> Option<&Quota> {
        self.by_entity.get(entity)
    }

    /// Those that cover a client, the most specific first, in Kafka's order. Each measure goes by the first that has it.
    pub fn covering(&self, user: &str, client: &str) -> Vec<&Quota> {
        let choices = |name: &str| [Some(Whom::Named(name.to_owned())), Some(Whom::Default), None];
        let entities = choices(user).into_iter().flat_map(|user| {
            choices(client).into_iter().map(move |client| Entity { user: user.clone(), client })
        });
        entities.filter_map(|entity| self.get(&entity)).collect()
    }

    pub(crate) fn insert(&mut self, key: Digest, quota: Quota) {
        self.entities.insert_mut(key, quota.entity.clone());
        self.by_entity.insert_mut(quota.entity.clone(), quota);
    }

    pub(crate) fn remove(&mut self, key: Digest) {
        if let Some(entity) = self.entities.get(&key) {
            self.by_entity.remove_mut(entity);
        }
        self.entities.remove_mut(&key);
    }
}
