//! What the transaction APIs have in common.

use shardlog_cluster::access::Operation;
use shardlog_coordinator::Name;
use shardlog_coordinator::transactions::{Answer, Identity, Request};
use shardlog_wire::{ErrorCode, ProducerId, messages};

use super::Context;
use crate::security::On;
use crate::transactions;

pub fn identity(id: messages::ProducerId, epoch: i16) -> Identity {
    Identity { id: ProducerId(id.0), epoch }
}

/// The id and the epoch for a reply.
pub fn to_wire(producer: Option<Identity>) -> (messages::ProducerId, i16) {
    producer.map_or(((-1).into(), -1), |it| (it.id.0.into(), it.epoch))
}

/// Clients before the version `since` know a fenced producer only as one with a wrong epoch.
pub fn for_version(cx: &Context, since: i16) -> impl Fn(ErrorCode) -> ErrorCode + use<> {
    let is_old = cx.version < since;
    move |code| {
        if is_old && code == ErrorCode::ProducerFenced { ErrorCode::InvalidProducerEpoch } else { code }
    }
}

/// For a request that may need a new producer id.
pub async fn ask_for_producer(
    cx: &Context,
    id: Name,
    request: impl Fn(Option<ProducerId>) -> Request,
) -> Result<Identity, ErrorCode> {
    cx.rights.demand(Operation::Write, On::Transaction(&id))?;
    let mut fresh = None;
    loop {
        match transactions::submit(&cx.shard, id.clone(), request(fresh)).await? {
            Answer::Producer(producer) => return Ok(producer),
            _ => fresh = Some(new_producer_id(cx).await?),
        }
    }
}

pub async fn new_producer_id(cx: &Context) -> Result<ProducerId, ErrorCode> {
    cx.controller.new_producer_id().await.map_err(|_| ErrorCode::CoordinatorLoadInProgress)
}

/// An outcome for each partition.
pub async fn add(
    cx: &Context,
    id: Name,
    producer: Identity,
    partitions: Vec<(Name, i32)>,
    only_verify: bool,
) -> Vec<Result<(), ErrorCode>> {
    let count = partitions.len();
    match transactions::submit(&cx.shard, id, Request::Add { producer, partitions, only_verify }).await {
        Ok(Answer::Each(outcomes)) => outcomes,
        Ok(other) => unreachable!("an addition was answered with {other:?}"),
        Err(code) => vec![Err(for_version(cx, 2)(code)); count],
    }
}
