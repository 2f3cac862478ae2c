//! A live replica's way to another shard. One moves at a time, and no view is published meanwhile.
//!
//! 1. The new owner is told to expect it, and from then on queues whatever comes for it.
//! 2. Every shard takes the view that names the new owner, and tells the old one so, behind the last append that
//!    it sent there.
//! 3. The old owner, having heard from all, sends the replica. The new one then works off its queue.
//!
//! So no append is forwarded, and none overtakes another. A read or a question that finds the replica gone gets
//! [`MOVED`], and is asked again. A job that is still at work on its files reports back by [`Shard::wherever`].

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardlog_cluster::PartitionId;
use shardlog_cluster::partition::Role;
use shardlog_shards::ShardId;
use shardlog_wire::ErrorCode;
use tokio::sync::{mpsc, oneshot};

use super::{Awaited, Replica, Shard};
use crate::coordinators::Travelling;
use crate::plane::View;

/// Ask again, of the shard that the view names. Nothing else gives this code, and no client is sent it.
pub(crate) const MOVED: ErrorCode = ErrorCode::ReplicaNotAvailable;

type Queued = Box<dyn FnOnce(&Rc<Shard>) + Send>;

#[derive(Default)]
pub(super) struct State {
    expected: RefCell<Option<(PartitionId, Vec<Queued>)>>,
}

struct Parcel {
    replica: Box<Replica>,
    coordinator: Travelling,
    wants_checkpoint: bool,
}

impl Shard {
    pub fn expect(&self, id: PartitionId) {
        self.moves.expected.replace(Some((id, Vec::new())));
    }

    pub(super) fn expects(&self, id: PartitionId) -> bool {
        self.moves.expected.borrow().as_ref().is_some_and(|(expected, _)| *expected == id)
    }

    /// Waits for the replica that this shard expects, if `is_wanted` holds of it.
    pub(super) async fn arrival(&self, is_wanted: impl FnOnce(PartitionId) -> bool) {
        let has_arrived = match &mut *self.moves.expected.borrow_mut() {
            Some((id, queue)) if is_wanted(*id) => {
                let (arrived, has_arrived) = oneshot::channel::<()>();
                queue.push(Box::new(|_| drop(arrived)));
                has_arrived
            }
            _ => return,
        };
        _ = has_arrived.await;
    }

    /// Runs `work` on the shard that has a replica: at once if that is this one, or if none has.
    pub fn wherever(self: &Rc<Self>, id: PartitionId, work: impl FnOnce(&Rc<Self>) + Send + 'static) {
        if self.with_replica(id, |_| ()) == Err(MOVED) { self.pursue(id, Box::new(work)) } else { work(self) }
    }

    /// The same, with the replica, unless it has been closed.
    pub(super) fn report_to(
        self: &Rc<Self>,
        id: PartitionId,
        work: impl FnOnce(&Rc<Self>, &mut Replica) + Send + 'static,
    ) {
        self.wherever(id, move |shard| _ = shard.with_replica(id, |replica| work(shard, replica)));
    }

    fn pursue(&self, id: PartitionId, work: Queued) {
        match &mut *self.moves.expected.borrow_mut() {
            Some((expected, queue)) if *expected == id => queue.push(work),
            _ => self.peers.post(self.owner(id), move |shard| shard.wherever(id, work)),
        }
    }

    /// As far as this shard knows.
    pub(super) fn owner(&self, id: PartitionId) -> ShardId {
        self.view.borrow().owner(id).unwrap_or(self.id())
    }

    /// Sends a replica to the shard that expects it, and that `view` names. The caller has its maintenance turn.
    /// Returns how long it was out of service at most.
    pub async fn hand_over(self: Rc<Self>, id: PartitionId, to: ShardId, view: Arc<View>) -> Duration {
        let (began, from) = (Instant::now(), self.id());
        let (unswitched, mut all_switched) = mpsc::channel::<()>(1);
        for peer in self.peers.ids() {
            let (view, unswitched) = (view.clone(), unswitched.clone());
            self.peers.post(peer, move |shard| {
                shard.replace_view(view);
                shard.send_outgoing();
                shard.peers.post(from, |_| drop(unswitched));
            });
        }
        drop(unswitched);
        all_switched.recv().await;

        let parcel = self.pack(id);
        let unpack = move |shard: Rc<Self>| {
            shard.unpack(parcel);
            std::future::ready(began.elapsed())
        };
        self.peers.call(to, unpack).await
    }

    fn pack(self: &Rc<Self>, id: PartitionId) -> Parcel {
        self.write_queued();
        let mut replica = self.replicas.borrow_mut().remove(&id).expect("only a view closes a log");
        self.wake_readers(&replica, Awaited::Anything, u64::MAX);
        replica.watchers.clear();
        replica.usage = Default::default();
        self.untime_waiters(&mut replica);
        self.release_backlog(&mut replica);
        self.unfollow(&mut replica);
        self.retire_fetchers();
        self.reports.replicated.borrow_mut().remove(&id);
        self.counters.borrow_mut().partitions_moved += 1;
        Parcel {
            replica,
            coordinator: Travelling::pack(self, id),
            wants_checkpoint: self.checkpoints.withdraw(id),
        }
    }

    fn unpack(self: &Rc<Self>, Parcel { mut replica, coordinator, wants_checkpoint }: Parcel) {
        let id = replica.id;
        self.time_waiters(&mut replica);
        self.adopt_backlog(&mut replica);
        self.resume_reports(&replica);
        self.resume_held(&replica);
        if let Role::Follower { leader, .. } = replica.role {
            self.follow(&mut replica, leader);
        }
        if wants_checkpoint {
            self.checkpoints.request(id);
        }
        self.replicas.borrow_mut().insert(id, replica);
        coordinator.unpack(self, id);
        let (_, queue) = self.moves.expected.take().expect("it was expected");
        queue.into_iter().for_each(|work| work(self));
    }
}
