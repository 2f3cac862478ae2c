//! The producer ids that this broker may hand out. It gets them from the controller a block at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use shardlog_wire::ProducerId;
use tokio::sync::Notify;

use super::RETRY;
use super::forwarding::ask_only;
use super::handle::misfit;
use super::request::{Answer, Request};
use super::shared::Shared;
use crate::Refusal;

/// A broker of a cluster holds at least this many, for the producers that start while etcd is away.
const RESERVE: i64 = 1000;

#[derive(Default)]
pub(super) struct Stock {
    blocks: Mutex<VecDeque<Range<i64>>>,
    taken: Notify,
    /// Callers that ran out together need only one new block.
    restocking: tokio::sync::Mutex<()>,
}

impl Stock {
    pub fn take(&self) -> Option<ProducerId> {
        let mut blocks = self.blocks();
        blocks.retain(|block| !block.is_empty());
        let id = blocks.front_mut()?.next();
        self.taken.notify_one();
        id.map(ProducerId)
    }

    fn blocks(&self) -> MutexGuard<'_, VecDeque<Range<i64>>> {
        self.blocks.lock().expect("a panic stops the process")
    }

    fn count(&self) -> i64 {
        self.blocks().iter().map(|block| block.end - block.start).sum()
    }
}

pub(super) async fn restock(shared: &Shared, wanted: i64) -> Result<(), Refusal> {
    let stock = &shared.producer_ids;
    let _alone = stock.restocking.lock().await;
    while stock.count() < wanted {
        let Answer::ProducerIds(block) = ask_only(shared, Request::ReserveProducerIds).await?.answer else {
            return Err(misfit());
        };
        stock.blocks().push_back(block);
    }
    Ok(())
}

pub(super) async fn keep_stocked(shared: &Shared) {
    while shared.etcd.is_some() {
        match restock(shared, RESERVE).await {
            Ok(()) => shared.producer_ids.taken.notified().await,
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    }
}
