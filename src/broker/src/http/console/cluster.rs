//! `/api/cluster`: the brokers, and the partitions that are not well. It needs the metadata image alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use serde_json::{Value, json};
use shardlog_cluster::config::topic_key;
use shardlog_cluster::{Endpoint, Image, Partition, Topic};
use shardlog_wire::BrokerId;

use super::paging::Paging;
use super::{Answer, Console, Params};
use crate::config::Address;

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Condition {
    Offline,
    UnderMinIsr,
    UnderReplicated,
    Healthy,
}

/// Each partition is counted once, under its [`Condition`].
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(super) struct Troubles {
    offline: usize,
    under_min_isr: usize,
    under_replicated: usize,
}

impl FromIterator<Condition> for Troubles {
    fn from_iter<I: IntoIterator<Item = Condition>>(conditions: I) -> Self {
        let mut troubles = Troubles::default();
        for condition in conditions {
            match condition {
                Condition::Offline => troubles.offline += 1,
                Condition::UnderMinIsr => troubles.under_min_isr += 1,
                Condition::UnderReplicated => troubles.under_replicated += 1,
                Condition::Healthy => {}
            }
        }
        troubles
    }
}

impl Console {
    /// Of each of a topic's partitions, in order.
    pub(super) fn conditions<'a>(
        &'a self,
        image: &'a Image,
        topic: &'a Topic,
    ) -> impl Iterator<Item = Condition> + use<'a> {
        let configured = move || {
            let value =
                topic_key("min.insync.replicas")?.resolve(&topic.settings, &self.config.layers(image))?;
            usize::try_from(value.integer()?).ok()
        };
        // It is parsed from text, and seldom needed.
        let mut min_isr = None;
        topic.partitions.iter().map(move |it| match it.isr.len() {
            _ if it.leader.is_none() => Condition::Offline,
            in_sync if in_sync >= it.origin().len() => Condition::Healthy,
            in_sync if in_sync < *min_isr.get_or_insert_with(|| configured().unwrap_or(1)) => {
                Condition::UnderMinIsr
            }
            _ => Condition::UnderReplicated,
        })
    }
}

pub(super) fn placement(topic: &Topic, index: i32, partition: &Partition, condition: Condition) -> Value {
    json!({
        "topic": topic.name,
        "partition": index,
        "condition": condition,
        "leader": partition.leader,
        "leader_epoch": partition.leader_epoch,
        "replicas": partition.replicas,
        "isr": Vec::from_iter(partition.isr_brokers()),
        "reassigning": partition.reassignment.is_some(),
    })
}

#[derive(Default)]
struct Share {
    leaders: usize,
    replicas: usize,
}

pub(super) async fn describe(State(console): State<Arc<Console>>) -> Answer {
    let image = console.image()?;
    let known = image.members.keys().chain(image.brokers.keys());
    let mut shares: BTreeMap<_, _> = known.map(|&id| (id, Share::default())).collect();
    let mut reassigning = 0;
    for partition in image.topics().flat_map(|topic| &topic.partitions) {
        reassigning += usize::from(partition.reassignment.is_some());
        for &replica in &*partition.replicas {
            let share = shares.entry(replica).or_default();
            share.replicas += 1;
            share.leaders += usize::from(partition.leader == Some(replica));
        }
    }
    let health = console.monitor.health();
    Ok(Json(json!({
        "cluster_id": image.cluster_id,
        "version": env!("CARGO_PKG_VERSION"),
        "broker": console.config.node_id,
        "fenced": health.is_fenced,
        "store_reachable": health.reaches_store,
        "controller": image.controller,
        "brokers": Vec::from_iter(shares.iter().map(|(&id, share)| broker(&image, id, share))),
        "topics": image.topics().len(),
        "partitions": image.partition_count(),
        "unhealthy": image.topics().flat_map(|topic| console.conditions(&image, topic)).collect::<Troubles>(),
        "reassigning": reassigning,
    })))
}

fn broker(image: &Image, id: BrokerId, share: &Share) -> Value {
    let (running, member) = (image.brokers.get(&id), image.members.get(&id));
    let state = match running {
        None => "down",
        Some(broker) if broker.stopping => "stopping",
        Some(_) if image.is_leaving(id) => "leaving",
        Some(_) if image.is_in_maintenance(id) => "maintenance",
        Some(_) => "up",
    };
    let (rack, endpoints) =
        running.map(|it| (&it.rack, &it.endpoints)).or(member.map(|it| (&it.rack, &it.endpoints))).unzip();
    let listener = |(name, at): (&String, &Endpoint)| {
        format!("{name}://{}", Address { host: at.host.clone(), port: at.port })
    };
    json!({
        "id": id,
        "state": state,
        "rack": rack,
        "listeners": Vec::from_iter(endpoints.into_iter().flatten().map(listener)),
        "shards": running.map(|it| it.shards),
        "leaders": share.leaders,
        "replicas": share.replicas,
    })
}

pub(super) async fn unhealthy(State(console): State<Arc<Console>>, paging: Params<Paging>) -> Answer {
    let (image, paging) = (console.image()?, Paging::read(paging)?);
    let mut found = Vec::new();
    for topic in image.topics() {
        let all = topic.partitions_with_ids().zip(console.conditions(&image, topic));
        let unwell = all.filter(|(_, condition)| *condition != Condition::Healthy);
        found.extend(unwell.map(|((id, partition), condition)| (condition, topic, id.index, partition)));
    }
    found.sort_by_key(|&(condition, ..)| condition);
    let page = paging.of(&found).map(|&(condition, topic, index, it)| placement(topic, index, it, condition));
    Ok(Json(json!({ "total": found.len(), "partitions": Vec::from_iter(page) })))
}
