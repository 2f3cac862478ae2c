//! The coordinators on the shards.
//!
//! Each partition of `__consumer_offsets` and `__transaction_state` has a [`Host`] on the shard that owns it, which
//! drives that partition's [`Machine`]. Handlers reach it from any shard through [`submit`], [`read`] and [`list`].

mod host;
mod topics;

use std::cell::{Cell, RefCell};
use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::vec::Drain;

use foldhash::HashMap;
use host::Host;
use shardlog_cluster::PartitionId;
use shardlog_coordinator::{Effect, Event, Name, Now, Reply, partition_for};
use shardlog_shards::{ShardId, task};
use shardlog_wire::batch::Batch;
use shardlog_wire::{ErrorCode, Malformed};

use crate::groups::Groups;
use crate::plane::{Resources, View};
use crate::shard::{Addressed, Asked, MOVED, Shard, weight};
use crate::transactions::Transactions;

/// How many keys a shard serves before its other work gets a turn, as one request may name very many.
const KEYS_PER_TURN: u32 = 256;
const VISITS_PER_TURN: Duration = Duration::from_micros(100);

/// A coordinator's state machine. It knows its subjects by keys: group ids, or transactional ids.
pub(crate) trait Machine: Sized + Send + 'static {
    type Request: Send + 'static;
    type Answer: Send + 'static;
    type Loader;
    const TOPIC: &str;
    /// For messages.
    const SUBJECTS: &str;

    fn hosts(shard: &Shard) -> &Hosts<Self>;
    fn loader(resources: &Resources, now: Now) -> Self::Loader;
    fn replay(loader: &mut Self::Loader, batch: &Batch) -> Result<(), Malformed>;
    fn finish(loader: Self::Loader, now: Now, view: &View) -> Self;
    fn step(&mut self, event: Event<Self::Request>, now: Now, view: &View)
    -> Drain<'_, Effect<Self::Answer>>;
    fn next_deadline(&self) -> Option<Instant>;
    /// Whether the request waits for other clients, under the machine's own timeouts.
    fn parks(request: &Self::Request) -> bool;
}

/// One shard's coordinators of one kind.
pub(crate) struct Hosts<M: Machine> {
    by_partition: RefCell<HashMap<PartitionId, Rc<Host<M>>>>,
    served: Cell<u32>,
}

impl<M: Machine> Default for Hosts<M> {
    fn default() -> Self {
        Self { by_partition: RefCell::default(), served: Cell::new(0) }
    }
}

impl<M: Machine> Hosts<M> {
    fn host(&self, id: PartitionId) -> Option<Rc<Host<M>>> {
        self.by_partition.borrow().get(&id).cloned()
    }

    fn follow_view(&self, shard: &Rc<Shard>, old: &View) {
        let view = shard.view();
        let own = view.route(M::TOPIC).into_iter().flat_map(|route| route.partitions_on(shard.id()));
        let led = own.filter_map(|id| {
            let partition = view.image.partition(id)?;
            (partition.leader? == view.me?.broker).then_some((id, partition.leader_epoch))
        });

        let mut before = self.by_partition.take();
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
        self.by_partition.replace(hosts);
    }

    fn pack(&self, id: PartitionId) -> Option<host::Travelling<M>> {
        self.by_partition.borrow_mut().remove(&id).map(|host| host.pack())
    }

    fn unpack(&self, shard: &Rc<Shard>, id: PartitionId, coordinator: Option<host::Travelling<M>>) {
        self.by_partition
            .borrow_mut()
            .extend(coordinator.map(|it| (id, Host::unpack(shard.clone(), id, it))));
    }
}

/// Brings a shard's coordinators in line with its view, which has just replaced `old`.
pub(crate) fn follow_view(shard: &Rc<Shard>, old: &View) {
    shard.groups.follow_view(shard, old);
    shard.transactions.follow_view(shard, old);
}

/// The coordinator, if any, of a partition that is between two shards.
pub(crate) struct Travelling(Option<host::Travelling<Groups>>, Option<host::Travelling<Transactions>>);

impl Travelling {
    pub fn pack(shard: &Shard, id: PartitionId) -> Self {
        Self(shard.groups.pack(id), shard.transactions.pack(id))
    }

    pub fn unpack(self, shard: &Rc<Shard>, id: PartitionId) {
        shard.groups.unpack(shard, id, self.0);
        shard.transactions.unpack(shard, id, self.1);
    }
}

/// The partition of an internal topic that holds a key, and its shard. `None` until the topic exists.
pub(crate) fn locate(view: &View, topic: &str, key: &str) -> Option<(PartitionId, ShardId)> {
    let route = view.route(topic)?;
    let partitions = NonZeroU32::new(route.topic.partitions.len() as u32)?;
    route.locate(partition_for(key, partitions) as i32).ok()
}

/// Has a key's coordinator carry out a request. It may go on even if this is cancelled.
pub(crate) async fn submit<M: Machine>(shard: &Shard, key: Name, request: M::Request) -> Reply<M::Answer> {
    let place = locate(&shard.view(), M::TOPIC, &key);
    submit_to::<M>(shard, place.ok_or(ErrorCode::NotCoordinator)?, key, request).await
}

/// The same, for a partition's coordinator whatever the key.
pub(crate) async fn submit_to<M: Machine>(
    shard: &Shard,
    (id, owner): (PartitionId, ShardId),
    key: Name,
    request: M::Request,
) -> Reply<M::Answer> {
    if owner == shard.id()
        && let Ok(host) = host_of::<M>(shard, id).await
    {
        shard.note_crossing(false);
        return host.submit(key, request).await;
    }
    submit_addressed::<M>(shard, vec![Ok((id, owner, (key, request)))]).await.remove(0)
}

/// The replies are in the order of the requests.
pub(crate) async fn submit_each<M: Machine>(
    shard: &Shard,
    requests: impl IntoIterator<Item = (Name, M::Request)>,
) -> Vec<Reply<M::Answer>> {
    submit_addressed::<M>(shard, addressed(shard, M::TOPIC, requests)).await
}

async fn submit_addressed<M: Machine>(
    shard: &Shard,
    requests: Vec<Addressed<(Name, M::Request)>>,
) -> Vec<Reply<M::Answer>> {
    let on_owner = |shard: Rc<Shard>, id, (key, request)| async move {
        match host_of::<M>(&shard, id).await {
            Ok(host) => Asked::Answered(host.submit(key, request).await),
            Err(MOVED) => Asked::Returned((key, request)),
            Err(code) => Asked::Answered(Err(code)),
        }
    };
    shard.ask_owners_once(requests, on_owner).await
}

/// What `look` makes of each key and the question that goes with it, in order. It runs on the key's shard.
pub(crate) async fn read<M: Machine, Q: Send + 'static, A: Send + 'static>(
    shard: &Shard,
    questions: impl IntoIterator<Item = (Name, Q)>,
    look: fn(&M, &View, &str, Q) -> A,
) -> Vec<Result<A, ErrorCode>> {
    let on_owner = move |shard: Rc<Shard>, id, (key, question): (Name, Q)| async move {
        match host_of::<M>(&shard, id).await {
            Ok(host) => Asked::Answered(host.read(|it| look(it, &shard.view(), &key, question))),
            Err(MOVED) => Asked::Returned((key, question)),
            Err(code) => Asked::Answered(Err(code)),
        }
    };
    shard.ask_owners_once(addressed(shard, M::TOPIC, questions), on_owner).await
}

/// What `look` finds in every coordinator on this broker. Fails rather than leave some out.
pub(crate) async fn list<M: Machine, T: Send + 'static>(
    shard: &Shard,
    look: fn(&M) -> Vec<T>,
) -> Result<Vec<T>, ErrorCode> {
    let on_each = move |shard: Rc<Shard>| async move {
        let hosts: Vec<_> = M::hosts(&shard).by_partition.borrow().values().cloned().collect();
        let mut found = Vec::new();
        for host in hosts {
            host.loaded().await;
            found.extend(host.read(look)?);
            task::next_turn().await;
        }
        Ok(found)
    };
    let by_shard: Result<Vec<_>, ErrorCode> = shard.ask_all(on_each).await.into_iter().collect();
    Ok(by_shard?.into_iter().flatten().collect())
}

/// Shows `look` each coordinator that serves on this shard, and waits for none that is loading.
pub(crate) async fn visit<M: Machine>(shard: &Shard, mut look: impl FnMut(&M)) {
    let hosts: Vec<_> = M::hosts(shard).by_partition.borrow().values().cloned().collect();
    let mut turn_began = Instant::now();
    for host in hosts {
        _ = host.read(&mut look);
        // Most are empty, and a turn for each would keep the caller waiting long on a busy shard.
        if turn_began.elapsed() > VISITS_PER_TURN {
            task::next_turn().await;
            turn_began = Instant::now();
        }
    }
}

fn addressed<Q>(
    shard: &Shard,
    topic: &str,
    questions: impl IntoIterator<Item = (Name, Q)>,
) -> Vec<Addressed<(Name, Q)>> {
    let view = shard.view();
    let address = |(key, question): (Name, Q)| {
        let (id, owner) = locate(&view, topic, &key).ok_or(ErrorCode::NotCoordinator)?;
        Ok((id, owner, (key, question)))
    };
    questions.into_iter().map(address).collect()
}

async fn host_of<M: Machine>(shard: &Shard, id: PartitionId) -> Result<Rc<Host<M>>, ErrorCode> {
    let hosts = M::hosts(shard);
    hosts.served.set((hosts.served.get() + 1) % KEYS_PER_TURN);
    if hosts.served.get() == 0 {
        task::next_turn().await;
    }
    if shard.with_replica(id, |replica| shard.charge_request(replica, weight::GROUP_REQUEST)) == Err(MOVED) {
        return Err(MOVED);
    }
    let host = hosts.host(id).ok_or(ErrorCode::NotCoordinator)?;
    host.loaded().await;
    if host.has_moved() {
        return Err(MOVED);
    }
    if shard.may_coordinate(id) { Ok(host) } else { Err(ErrorCode::NotCoordinator) }
}
