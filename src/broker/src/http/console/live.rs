//! `/api/traffic` and `/api/shards/summary`: this broker's load, from the samples that it takes anyway.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Answer, Console, Params, plane};
use crate::plane::{Moment, Overview};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Since {
    #[serde(default)]
    after_ms: i64,
}

#[derive(Serialize)]
pub(super) struct Traffic {
    samples: Vec<Moment>,
}

pub(super) async fn traffic(State(console): State<Arc<Console>>, since: Params<Since>) -> Answer<Traffic> {
    Ok(Json(Traffic { samples: plane(&console.monitor)?.moments_after(since?.after_ms) }))
}

pub(super) async fn shards(State(console): State<Arc<Console>>) -> Answer {
    Ok(Json(plane(&console.monitor)?.overview().into_iter().map(summary).collect()))
}

fn summary(mut shard: Overview) -> Value {
    let mut partitions = std::mem::take(&mut shard.partitions);
    let mut summary = json!(shard);
    summary.as_object_mut().map(|fields| fields.remove("partitions"));
    summary["partition_count"] = partitions.len().into();
    partitions.retain(|it| it.pinned);
    summary["pinned"] = json!(partitions);
    summary
}
