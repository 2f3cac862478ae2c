//! `/api/shards`: the shards' figures, and moving partitions between them.

use std::sync::Arc;

use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;

use super::refusal::{Answer, Refusal, plane};
use crate::monitor::Monitor;
use crate::plane::{MoveError, Overview, Placed, Plan, Wish};

type Body<T> = Result<Json<T>, JsonRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    topic: String,
    partition: i64,
    shard: i64,
    #[serde(default)]
    pin: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unpin {
    topic: String,
    partition: i64,
}

pub(super) fn routes() -> Router<Arc<Monitor>> {
    Router::new()
        .route("/api/shards", get(list))
        .route("/api/shards/move", post(move_partition))
        .route("/api/shards/unpin", post(unpin))
        .route("/api/shards/plan", get(plan))
        .route("/api/shards/rebalance", post(rebalance))
}

async fn list(State(monitor): State<Arc<Monitor>>) -> Answer<Vec<Overview>> {
    Ok(Json(plane(&monitor)?.overview()))
}

async fn move_partition(State(monitor): State<Arc<Monitor>>, body: Body<Move>) -> Answer<Placed> {
    let (plane, Json(Move { topic, partition, shard, pin })) = (plane(&monitor)?, body?);
    let (id, to) = (plane.find_partition(&topic, partition)?, plane.find_shard(shard)?);
    Ok(Json(plane.place(id, if pin { Wish::Pin(to) } else { Wish::Move(to) }).await?))
}

async fn unpin(State(monitor): State<Arc<Monitor>>, body: Body<Unpin>) -> Answer<Placed> {
    let (plane, Json(Unpin { topic, partition })) = (plane(&monitor)?, body?);
    Ok(Json(plane.place(plane.find_partition(&topic, partition)?, Wish::Unpin).await?))
}

async fn plan(State(monitor): State<Arc<Monitor>>) -> Answer<Plan> {
    Ok(Json(plane(&monitor)?.rebalance(true).await?))
}

async fn rebalance(State(monitor): State<Arc<Monitor>>) -> Answer<Plan> {
    Ok(Json(plane(&monitor)?.rebalance(false).await?))
}

impl From<MoveError> for Refusal {
    fn from(error: MoveError) -> Self {
        let status = match error {
            MoveError::NoTopic { .. } | MoveError::NoPartition { .. } | MoveError::NoShard { .. } => {
                StatusCode::NOT_FOUND
            }
            MoveError::Reserved { .. } | MoveError::NotHere | MoveError::Pinned => StatusCode::CONFLICT,
            MoveError::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            MoveError::Unsaved { .. } => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}
