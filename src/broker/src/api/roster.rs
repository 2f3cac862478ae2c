//! The brokers as the clients of one listener are told of them.

use std::collections::BTreeMap;

use shardlog_cluster::{Endpoint, Image};
use shardlog_wire::{BrokerId, ErrorCode, messages};

use super::Context;
use super::reply::broker_ids;

#[derive(Clone, Copy)]
pub struct Listed<'a> {
    /// `None` if it lacks the listener.
    pub endpoint: Option<&'a Endpoint>,
    pub rack: Option<&'a str>,
    pub is_up: bool,
}

/// Every member, but for those that were unregistered and have yet to stop.
pub struct Roster<'a>(BTreeMap<BrokerId, Listed<'a>>);

impl<'a> Roster<'a> {
    pub fn of(cx: &Context, image: &'a Image) -> Self {
        let listed = |endpoints: &'a BTreeMap<String, Endpoint>, rack: &'a Option<String>, is_up| Listed {
            endpoint: endpoints.get(cx.listener_name()),
            rack: rack.as_deref(),
            is_up,
        };
        // This broker is plainly alive. If its own lease is gone, the loss of the others' proves nothing, and
        // clients are better off with the last known leaders than with no broker at all.
        let presumed_up = !image.brokers.contains_key(&cx.config.node_id);
        let members =
            image.members.iter().map(|(&id, it)| (id, listed(&it.endpoints, &it.rack, presumed_up)));
        let registered = image.brokers.iter().map(|(&id, it)| (id, listed(&it.endpoints, &it.rack, true)));
        let mut all: BTreeMap<_, _> = members.chain(registered).collect();
        if all.iter().any(|(&id, broker)| broker.is_up && !image.is_leaving(id)) {
            all.retain(|&id, _| !image.is_leaving(id));
        }
        Roster(all)
    }

    /// Those that have the listener, by id.
    pub fn reachable(&self) -> impl Iterator<Item = (BrokerId, &'a Endpoint, Listed<'a>)> {
        self.0.iter().filter_map(|(&id, &broker)| Some((id, broker.endpoint?, broker)))
    }

    /// Fails with the reason why a client cannot be sent to this broker.
    pub fn serving(&self, id: Option<BrokerId>) -> Result<BrokerId, ErrorCode> {
        let found = id.and_then(|id| self.0.get_key_value(&id)).filter(|(_, broker)| broker.is_up);
        let (&id, broker) = found.ok_or(ErrorCode::LeaderNotAvailable)?;
        broker.endpoint.map(|_| id).ok_or(ErrorCode::ListenerNotFound)
    }

    pub fn is_serving(&self, id: BrokerId) -> bool {
        self.serving(Some(id)).is_ok()
    }

    pub fn offline(&self, replicas: &[BrokerId]) -> Vec<messages::BrokerId> {
        broker_ids(replicas.iter().filter(|&&id| !self.is_serving(id)))
    }
}
