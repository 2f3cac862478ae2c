//! Consumer groups on the shards.
//!
//! Each partition of `__consumer_offsets` has a [`Host`] on the shard that owns it, which drives that partition's
//! coordinator. Handlers reach it from any shard through [`submit`], [`read`] and [`list`].

mod host;

use std::cell::{Cell, RefCell};
use std::num::NonZeroU32;
use std::rc::Rc;

use foldhash::HashMap;
use host::Host;
pub(crate) use host::Travelling;
use shardlog_cluster::{OFFSETS_TOPIC, PartitionId};
use shardlog_coordinator::{Coordinator, Event, Listing, Name, Reply, Request, Topics, partition_for};
use shardlog_shards::{ShardId, task};
use shardlog_wire::{ErrorCode, TopicId};

use crate::plane::View;
use crate::shard::{Addressed, Asked, MOVED, Shard, weight};

/// How many groups a shard serves before its other work gets a turn, as one request may name very many.
const GROUPS_PER_TURN: u32 = 256;

/// The coordinators of one shard.
#[derive(Default)]
pub(crate) struct Hosts {
    by_partition: RefCell<HashMap<PartitionId, Rc<Host>>>,
    served: Cell<u32>,
}

impl Hosts {
    fn host(&self, id: PartitionId) -> Option<Rc<Host>> {
        self.by_partition.borrow().get(&id).cloned()
    }
}

impl Topics for View {
    fn id_of(&self, name: &str) -> Option<TopicId> {
        self.route(name).map(|route| route.topic.id)
    }
}

/// Brings a shard's coordinators in line with its view, which has just replaced `old`.
pub(crate) fn follow_view(shard: &Rc<Shard>, old: &View) {
    let view = shard.view();
    let own = view.route(OFFSETS_TOPIC).into_iter().flat_map(|route| route.partitions_on(shard.id()));
    let led = own.filter_map(|id| {
        let partition = view.image.partition(id)?;
        (partition.leader? == view.me?.broker).then_some((id, partition.leader_epoch))
    });

    let mut before = shard.groups.by_partition.take();
    let host = |(id, epoch)| match before.get(&id) {
        Some(host) if host.epoch == epoch => before.remove_entry(&id).expect("it is there"),
        // Another broker may have led in between.
        _ => (id, Host::start(shard.clone(), id, epoch)),
    };
    let hosts: HashMap<_, _> = led.map(host).collect();
    before.values().for_each(|host| host.resign());
    if !hosts.is_empty() && old.image.topics().any(|topic| view.route_by_id(topic.id).is_none()) {
        hosts.values().for_each(|host| host.step(Event::TopicsDeleted));
    }
    shard.groups.by_partition.replace(hosts);
}

/// Takes away the coordinator, if any, of a partition that leaves for another shard.
pub(crate) fn pack(shard: &Shard, id: PartitionId) -> Option<Travelling> {
    shard.groups.by_partition.borrow_mut().remove(&id).map(|host| host.pack())
}

pub(crate) fn unpack(shard: &Rc<Shard>, id: PartitionId, coordinator: Travelling) {
    shard.groups.by_partition.borrow_mut().insert(id, Host::unpack(shard.clone(), id, coordinator));
}

/// The partition that holds a group, and its shard. `None` until `__consumer_offsets` exists.
pub(crate) fn locate(view: &View, group: &str) -> Option<(PartitionId, ShardId)> {
    let route = view.route(OFFSETS_TOPIC)?;
    let partitions = NonZeroU32::new(route.topic.partitions.len() as u32)?;
    route.locate(partition_for(group, partitions) as i32).ok()
}

/// Has a group's coordinator carry out a request. It goes on even if this is cancelled.
pub(crate) async fn submit(shard: &Shard, group: Name, request: Request) -> Reply {
    submit_each(shard, [(group, request)]).await.pop().expect("there is a reply for each request")
}

/// The replies are in the order of the requests.
pub(crate) async fn submit_each(
    shard: &Shard,
    requests: impl IntoIterator<Item = (Name, Request)>,
) -> Vec<Reply> {
    let on_owner = |shard: Rc<Shard>, id, (group, request)| async move {
        match host_of(&shard, id).await {
            Ok(host) => Asked::Answered(host.submit(group, request).await),
            Err(MOVED) => Asked::Returned((group, request)),
            Err(code) => Asked::Answered(Err(code)),
        }
    };
    shard.ask_owners_once(addressed(shard, requests), on_owner).await
}

/// What `look` makes of each group and the question that goes with it, in order. It runs on the group's shard.
pub(crate) async fn read<Q: Send + 'static, A: Send + 'static>(
    shard: &Shard,
    questions: impl IntoIterator<Item = (Name, Q)>,
    look: fn(&Coordinator, &View, &str, Q) -> A,
) -> Vec<Result<A, ErrorCode>> {
    let on_owner = move |shard: Rc<Shard>, id, (group, question): (Name, Q)| async move {
        match host_of(&shard, id).await {
            Ok(host) => Asked::Answered(host.read(|it| look(it, &shard.view(), &group, question))),
            Err(MOVED) => Asked::Returned((group, question)),
            Err(code) => Asked::Answered(Err(code)),
        }
    };
    shard.ask_owners_once(addressed(shard, questions), on_owner).await
}

/// Every group that this broker coordinates. Fails rather than leave some out.
pub(crate) async fn list(shard: &Shard) -> Result<Vec<Listing>, ErrorCode> {
    let on_each = |shard: Rc<Shard>| async move {
        let hosts: Vec<_> = shard.groups.by_partition.borrow().values().cloned().collect();
        let mut listings = Vec::new();
        for host in hosts {
            host.loaded().await;
            host.read(|coordinator| listings.extend(coordinator.list()))?;
            task::next_turn().await;
        }
        Ok(listings)
    };
    let by_shard = shard.ask_all(on_each).await;
    Ok(by_shard.into_iter().collect::<Result<Vec<_>, ErrorCode>>()?.concat())
}

fn addressed<Q>(shard: &Shard, questions: impl IntoIterator<Item = (Name, Q)>) -> Vec<Addressed<(Name, Q)>> {
    let view = shard.view();
    let address = |(group, question): (Name, Q)| {
        let (id, owner) = locate(&view, &group).ok_or(ErrorCode::NotCoordinator)?;
        Ok((id, owner, (group, question)))
    };
    questions.into_iter().map(address).collect()
}

async fn host_of(shard: &Shard, id: PartitionId) -> Result<Rc<Host>, ErrorCode> {
    let served = &shard.groups.served;
    served.set((served.get() + 1) % GROUPS_PER_TURN);
    if served.get() == 0 {
        task::next_turn().await;
    }
    if shard.with_replica(id, |replica| shard.charge_request(replica, weight::GROUP_REQUEST)) == Err(MOVED) {
        return Err(MOVED);
    }
    let host = shard.groups.host(id).ok_or(ErrorCode::NotCoordinator)?;
    host.loaded().await;
    if host.has_moved() {
        return Err(MOVED);
    }
    if shard.may_coordinate(id) { Ok(host) } else { Err(ErrorCode::NotCoordinator) }
}
