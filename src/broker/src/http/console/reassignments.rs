//! `/api/reassignments`: the partitions that are moving, and how much of each has been copied.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use serde_json::json;
use shardlog_cluster::{Image, Partition, PartitionId};
use shardlog_wire::BrokerId;

use super::paging::Paging;
use super::sizes::Sizes;
use super::{Answer, Console, Params};

#[derive(Serialize)]
struct Moving<'a> {
    topic: &'a str,
    partition: i32,
    from: &'a [BrokerId],
    to: &'a [BrokerId],
    /// Those of `to` that are down.
    waiting_for: Vec<BrokerId>,
    /// Over all the replicas being added.
    bytes: u64,
    copied_bytes: u64,
}

pub(super) async fn list(State(console): State<Arc<Console>>, paging: Params<Paging>) -> Answer {
    let (image, paging) = (console.image()?, Paging::read(paging)?);
    let mut under_way = Vec::new();
    for topic in image.topics() {
        let moving = topic.partitions_with_ids().filter(|(_, it)| it.reassignment.is_some());
        under_way.extend(moving.map(|(id, partition)| (&*topic.name, id, partition)));
    }
    let (mut moves, mut problems) = (Vec::new(), Default::default());
    if !under_way.is_empty() {
        let sizes = console.sizes(&image).await;
        moves.extend(under_way.into_iter().map(|(topic, id, it)| measure(&image, &sizes, topic, id, it)));
        problems = sizes.problems.clone();
    }
    Ok(Json(json!({
        "total": moves.len(),
        "bytes": moves.iter().map(|it| it.bytes).sum::<u64>(),
        "copied_bytes": moves.iter().map(|it| it.copied_bytes).sum::<u64>(),
        "reassignments": Vec::from_iter(paging.of(&moves)),
        "problems": problems,
    })))
}

fn measure<'a>(
    image: &Image,
    sizes: &Sizes,
    topic: &'a str,
    id: PartitionId,
    partition: &'a Partition,
) -> Moving<'a> {
    let size = sizes.of_partition(id, partition).unwrap_or(0);
    let copied = |&broker| match partition.isr_brokers().any(|&member| member == broker) {
        true => size,
        false => sizes.of_replica(id, broker).unwrap_or(0),
    };
    Moving {
        topic,
        partition: id.index,
        from: partition.origin(),
        to: partition.target(),
        waiting_for: partition
            .target()
            .iter()
            .filter(|id| !image.brokers.contains_key(id))
            .copied()
            .collect(),
        bytes: size * partition.adding().count() as u64,
        copied_bytes: partition.adding().map(copied).sum(),
    }
}
