//! Transactions on the shards: the coordinator as a [`Machine`], and the errands between it and the leaders.

mod confirm;
mod courier;
mod markers;

use std::time::Instant;
use std::vec::Drain;

pub(crate) use confirm::{Claim, Joining, confirm};
pub(crate) use courier::Couriers;
pub(crate) use markers::{NEW_EPOCH_TAG, write_here, write_markers};
use shardlog_cluster::TRANSACTIONS_TOPIC;
use shardlog_coordinator::transactions::{Answer, Loader, Request};
use shardlog_coordinator::{Effect, Event, Name, Now, Reply};
use shardlog_wire::Malformed;
use shardlog_wire::batch::Batch;

use crate::coordinators::{self, Hosts, Machine};
use crate::plane::{Resources, View};
use crate::shard::Shard;

pub(crate) type Transactions = shardlog_coordinator::transactions::Coordinator;

impl Machine for Transactions {
    type Request = Request;
    type Answer = Answer;
    type Loader = Loader;
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    const SUBJECTS: &str = "transactions";

    fn hosts(shard: &Shard) -> &Hosts<Self> {
        &shard.transactions
    }

    fn loader(resources: &Resources, now: Now) -> Loader {
        Loader::new(resources.config.transactions.coordinator, resources.group_memory.clone(), now)
    }

    fn replay(loader: &mut Loader, batch: &Batch) -> Result<(), Malformed> {
        loader.replay(batch)
    }

    fn finish(loader: Loader, now: Now, _: &View) -> Self {
        loader.finish(now)
    }

    fn step(&mut self, event: Event<Request>, now: Now, view: &View) -> Drain<'_, Effect<Answer>> {
        self.step(event, now, view)
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline()
    }

    fn parks(_: &Request) -> bool {
        false
    }
}

pub(crate) async fn submit(shard: &Shard, id: Name, request: Request) -> Reply<Answer> {
    coordinators::submit::<Transactions>(shard, id, request).await
}
