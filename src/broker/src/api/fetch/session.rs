//! Incremental fetch sessions (KIP-227), in which request and response name only what changed.
//!
//! A session belongs to its connection, so it needs no lock, moves with it and ends with it. A client
//! that reconnects is told that its session is gone, and starts another.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use indexmap::IndexMap;
use shardlog_shards::{Budget, Permit};
use shardlog_wire::fetch::{Bounds, FIRST_WITH_TOPIC_IDS};
use shardlog_wire::messages::FetchRequest;
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, TopicId};

use super::idle::Idle;
use crate::plane::{MAX_NAME_BYTES, Resources, Route, View, significant};
use crate::shard::Part;

const NO_SESSION: i32 = 0;
/// The epochs of the full fetches that start a session, and that want none.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum TopicKey {
    Name(Arc<str>),
    Id(TopicId),
}

impl TopicKey {
    pub fn find<'a>(&self, view: &'a View) -> Option<&'a Arc<Route>> {
        match self {
            Self::Name(name) => view.route(name),
            Self::Id(id) => view.route_by_id(*id),
        }
    }
}

impl Hash for TopicKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Name(name) => (name.len(), significant(name)).hash(state),
            Self::Id(id) => id.hash(state),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub offset: Offset,
    pub max_bytes: usize,
    pub current_epoch: Option<LeaderEpoch>,
    pub last_epoch: Option<LeaderEpoch>,
    /// Of a follower's log.
    pub log_start: Offset,
    /// What the client was last told.
    pub told: Option<Bounds>,
}

type Partitions = IndexMap<(TopicKey, i32), Position, foldhash::fast::RandomState>;

struct Session {
    id: i32,
    next_epoch: i32,
    by_id: bool,
    /// In the order of serving.
    partitions: Partitions,
    _slot: Permit,
    /// For this many partitions.
    room: (usize, Permit),
}

/// A connection's session, if it has one.
#[derive(Default)]
pub(crate) struct Sessions {
    current: Option<Session>,
    pub(super) idle: Option<Idle>,
    pub(super) has_fetched: bool,
}

/// The partitions of one fetch.
pub(super) enum Round<'a> {
    Alone(Partitions),
    InSession { id: i32, partitions: &'a mut Partitions },
}

impl Sessions {
    pub(super) fn begin(
        &mut self,
        request: FetchRequest,
        version: i16,
        is_follower: bool,
        resources: &Resources,
    ) -> Result<Round<'_>, ErrorCode> {
        let by_id = version >= FIRST_WITH_TOPIC_IDS;
        let (slots, budget) = match is_follower {
            true => (0, &resources.follower_session_partitions),
            false => (1, &resources.fetch_session_partitions),
        };
        // Such a name gets its error, but is not worth keeping.
        let keepable = request.topics.iter().all(|topic| topic.topic.len() <= MAX_NAME_BYTES);
        let session = if matches!(request.session_epoch, INITIAL_EPOCH | FINAL_EPOCH) {
            self.current.take_if(|session| {
                session.id == request.session_id || request.session_epoch == INITIAL_EPOCH
            });
            let mut partitions = Partitions::default();
            update(&mut partitions, &request, by_id);
            let wanted = request.session_epoch == INITIAL_EPOCH && keepable && !partitions.is_empty();
            let Some((_slot, room)) = wanted
                .then(|| resources.fetch_sessions.try_take(slots).zip(room_for(&partitions, budget)))
                .flatten()
            else {
                return Ok(Round::Alone(partitions));
            };
            self.current.insert(Session {
                id: fastrand::i32(1..),
                next_epoch: 1,
                by_id,
                partitions,
                _slot,
                room,
            })
        } else {
            let session = self
                .current
                .as_mut()
                .filter(|session| session.id == request.session_id)
                .ok_or(ErrorCode::FetchSessionIdNotFound)?;
            if session.next_epoch != request.session_epoch {
                return Err(ErrorCode::InvalidFetchSessionEpoch);
            }
            if session.by_id != by_id {
                return Err(ErrorCode::FetchSessionTopicIdError);
            }
            session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
            update(&mut session.partitions, &request, by_id);
            forget(&mut session.partitions, &request, by_id);
            if session.partitions.is_empty() {
                self.current = None;
                return Ok(Round::Alone(Partitions::default()));
            }
            let fits = session.partitions.len() <= session.room.0
                || room_for(&session.partitions, budget).map(|room| session.room = room).is_some();
            self.current.take_if(|_| !fits || !keepable);
            self.current.as_mut().ok_or(ErrorCode::FetchSessionIdNotFound)?
        };
        Ok(Round::InSession { id: session.id, partitions: &mut session.partitions })
    }
}

fn room_for(partitions: &Partitions, budget: &Budget) -> Option<(usize, Permit)> {
    let room = partitions.len().next_multiple_of(64);
    Some((room, budget.try_take(room)?))
}

fn key(name: &str, id: uuid::Uuid, by_id: bool) -> TopicKey {
    if by_id { TopicKey::Id(TopicId(id)) } else { TopicKey::Name(name.into()) }
}

fn update(partitions: &mut Partitions, request: &FetchRequest, by_id: bool) {
    for topic in &request.topics {
        let key = key(&topic.topic, topic.topic_id, by_id);
        for wanted in &topic.partitions {
            let position = Position {
                offset: Offset(wanted.fetch_offset),
                max_bytes: wanted.partition_max_bytes.max(0) as usize,
                current_epoch: LeaderEpoch::from_wire(wanted.current_leader_epoch),
                last_epoch: LeaderEpoch::from_wire(wanted.last_fetched_epoch),
                log_start: Offset(wanted.log_start_offset),
                told: None,
            };
            let known = partitions.entry((key.clone(), wanted.partition)).or_insert(position);
            *known = Position { told: known.told, ..position };
        }
    }
}

fn forget(partitions: &mut Partitions, request: &FetchRequest, by_id: bool) {
    let mut forgotten = Vec::new();
    for topic in &request.forgotten_topics_data {
        let key = key(&topic.topic, topic.topic_id, by_id);
        forgotten.extend(
            topic.partitions.iter().filter_map(|&index| partitions.get_index_of(&(key.clone(), index))),
        );
    }
    forgotten.sort_unstable();
    split_off(partitions, &forgotten);
}

/// Removes the partitions at these sorted slots, in one pass, and returns them.
fn split_off(partitions: &mut Partitions, slots: &[usize]) -> Vec<((TopicKey, i32), Position)> {
    let Some(&first) = slots.first() else { return Vec::new() };
    let mut slot = first..;
    partitions
        .extract_if(first.., |_, _| slot.next().is_some_and(|slot| slots.binary_search(&slot).is_ok()))
        .collect()
}

impl Round<'_> {
    fn all(&self) -> &Partitions {
        match self {
            Self::Alone(partitions) => partitions,
            Self::InSession { partitions, .. } => partitions,
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&(TopicKey, i32), &Position)> {
        self.all().iter()
    }

    pub fn key(&self, slot: usize) -> &(TopicKey, i32) {
        self.all().get_index(slot).expect("each part has a slot").0
    }

    pub fn session_id(&self) -> i32 {
        if let Self::InSession { id, .. } = self { *id } else { NO_SESSION }
    }

    /// Whether the response must mention a part. Takes it that it then does.
    pub fn is_news(&mut self, part: &Part) -> bool {
        let Self::InSession { partitions, .. } = self else { return true };
        // After such an answer the reader asks again, and must then hear the bounds.
        let is_detour = part.diverging_epoch.is_some() || part.preferred_replica.is_some();
        let (bounds, told) = (part.bounds.ok().filter(|_| !is_detour), &mut partitions[part.slot].told);
        std::mem::replace(told, bounds) != bounds || bounds.is_none() || part.len() > 0
    }

    /// Puts the partitions that were served last, so that a full reply starves none of the others.
    pub fn move_to_back(&mut self, served: &[usize]) {
        if let Self::InSession { partitions, .. } = self
            && served.len() < partitions.len()
        {
            let served = split_off(partitions, served);
            partitions.extend(served);
        }
    }
}
