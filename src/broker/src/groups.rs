//! The group coordinator as a [`Machine`], and the handlers' way to it.

use std::time::Instant;
use std::vec::Drain;

use shardlog_cluster::OFFSETS_TOPIC;
use shardlog_coordinator::{Effect, Event, Loader, Name, Now, Reply, Request};
use shardlog_wire::batch::Batch;
use shardlog_wire::{ErrorCode, Malformed};

use crate::coordinators::{self, Hosts, Machine};
use crate::plane::{Resources, View};
use crate::shard::Shard;

pub(crate) type Groups = shardlog_coordinator::Coordinator;

impl Machine for Groups {
    type Request = Request;
    type Answer = shardlog_coordinator::Answer;
    type Loader = Loader;
    const TOPIC: &str = OFFSETS_TOPIC;
    const SUBJECTS: &str = "groups";

    fn hosts(shard: &Shard) -> &Hosts<Self> {
        &shard.groups
    }

    fn loader(resources: &Resources, now: Now) -> Loader {
        let config = resources.config.groups.coordinator.clone();
        Loader::new(config, resources.group_memory.clone(), fastrand::u64(..), now)
    }

    fn replay(loader: &mut Loader, batch: &Batch) -> Result<(), Malformed> {
        loader.replay(batch)
    }

    fn finish(loader: Loader, now: Now, view: &View) -> Self {
        loader.finish(now, view)
    }

    fn step(&mut self, event: Event, now: Now, view: &View) -> Drain<'_, Effect> {
        self.step(event, now, view)
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline()
    }

    fn parks(request: &Request) -> bool {
        matches!(request, Request::Join(_) | Request::Sync(_))
    }
}

pub(crate) async fn submit(shard: &Shard, group: Name, request: Request) -> Reply {
    coordinators::submit::<Groups>(shard, group, request).await
}

pub(crate) async fn read<Q: Send + 'static, A: Send + 'static>(
    shard: &Shard,
    questions: impl IntoIterator<Item = (Name, Q)>,
    look: fn(&Groups, &View, &str, Q) -> A,
) -> Vec<Result<A, ErrorCode>> {
    coordinators::read(shard, questions, look).await
}
