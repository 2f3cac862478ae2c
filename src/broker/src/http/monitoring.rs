//! What explains a broker's load: its totals, heaviest clients and slow requests, and the levels of its log.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;

use super::refusal::{Answer, Refusal, bad_request, plane, unavailable};
use crate::logging::{self, Change};
use crate::monitor::Monitor;
use crate::traffic::{ClientRates, SlowRequest, Totals};

const USUAL_LIMIT: usize = 20;
const MAX_LIMIT: usize = 1000;

type Limited = Result<Query<Limit>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limit {
    limit: Option<usize>,
}

pub(super) fn routes() -> Router<Arc<Monitor>> {
    Router::new()
        .route("/api/totals", get(totals))
        .route("/api/clients", get(clients))
        .route("/api/slow-requests", get(slow_requests))
        .route("/api/log-levels", get(log_levels).post(set_log_levels))
}

fn limit(query: Limited) -> Result<usize, Refusal> {
    let limit = query.ok().map(|query| query.limit.unwrap_or(USUAL_LIMIT)).filter(|&it| it <= MAX_LIMIT);
    limit.ok_or_else(|| bad_request(format!("the only parameter is limit, a number up to {MAX_LIMIT}")))
}

fn answer<T>(found: Option<T>) -> Answer<T> {
    found.map(Json).ok_or_else(|| unavailable("a shard does not answer; see the broker's log, and its disks"))
}

async fn totals(State(monitor): State<Arc<Monitor>>) -> Answer<Totals> {
    answer(plane(&monitor)?.totals().await)
}

async fn clients(State(monitor): State<Arc<Monitor>>, query: Limited) -> Answer<Vec<ClientRates>> {
    answer(plane(&monitor)?.heaviest_clients(limit(query)?).await)
}

async fn slow_requests(State(monitor): State<Arc<Monitor>>, query: Limited) -> Answer<Vec<SlowRequest>> {
    answer(plane(&monitor)?.slow_requests(limit(query)?).await)
}

async fn log_levels() -> Json<BTreeMap<&'static str, &'static str>> {
    Json(logging::levels().collect())
}

/// A null gives a logger the root's level again. If one change is refused, none is made.
async fn set_log_levels(
    body: Result<Json<BTreeMap<String, Option<String>>>, JsonRejection>,
) -> Answer<BTreeMap<&'static str, &'static str>> {
    let Json(wanted) = body?;
    let changes = wanted.iter().map(|(logger, level)| Change::new(logger, level.as_deref()));
    let changes: Result<Vec<_>, _> = changes.collect();
    logging::change(&changes.map_err(bad_request)?);
    Ok(log_levels().await)
}
