//! Drives one coordinator: loads it from its partition, keeps its timer, and carries out its effects.
//!
//! An append is awaited however long it takes, so the coordinator always learns its outcome. Only the requests
//! that wait for it time out.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use shardlog_cluster::{Backoff, PartitionId};
use shardlog_coordinator::transactions::Ending;
use shardlog_coordinator::{Effect, Event, Name, Now, Reply, RequestId};
use shardlog_shards::{Signal, task};
use shardlog_wire::batch::batches;
use shardlog_wire::{ErrorCode, LeaderEpoch, Malformed, Offset, now_ms};
use tokio::sync::{Notify, oneshot};

use super::Machine;
use crate::shard::{Replica, Shard};
use crate::transactions;

/// How much of the log is replayed in one turn of the shard.
const LOAD_STEP_BYTES: usize = 128 << 10;
/// For this long after a load begins, requests wait for it. Most end far sooner than a client would retry.
const LOAD_WAIT: Duration = Duration::from_secs(1);
const ESTABLISH_PAUSES: Backoff = Backoff::from_millis(2, 64);
const LOAD_RETRY: Duration = Duration::from_secs(30);

pub(super) struct Host<M: Machine> {
    shard: Rc<Shard>,
    partition: PartitionId,
    pub epoch: LeaderEpoch,
    /// The same on each shard that the coordinator visits, and for no other coordinator.
    life: u64,
    state: RefCell<State<M>>,
    load_ended: Notify,
    waiting: RefCell<HashMap<RequestId, oneshot::Sender<Reply<M::Answer>>>>,
    requests: Cell<u64>,
    /// What the timer is set to.
    alarm: Cell<Option<Instant>>,
    /// Raised when the timer must be set earlier, or ended.
    alarm_is_stale: Signal,
}

enum State<M> {
    Loading { wait_until: Instant },
    Unreadable,
    Serving(Box<M>),
    Resigned,
    Moved,
}

/// A host between two shards. Those who wait for it go on waiting where they are.
pub(crate) struct Travelling<M: Machine> {
    epoch: LeaderEpoch,
    life: u64,
    /// A load begins again.
    coordinator: Option<Box<M>>,
    waiting: HashMap<RequestId, oneshot::Sender<Reply<M::Answer>>>,
    requests: u64,
}

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error("its log cannot be read ({0})")]
    Read(#[from] ErrorCode),
    #[error("at offset {0}, {1}; restore the partition from a backup, or delete the topic to start afresh")]
    Record(Offset, Malformed),
}

impl<M: Machine> Host<M> {
    pub fn start(shard: Rc<Shard>, partition: PartitionId, epoch: LeaderEpoch) -> Rc<Self> {
        let (life, waiting) = (fastrand::u64(..), HashMap::default());
        Self::unpack(shard, partition, Travelling { epoch, life, coordinator: None, waiting, requests: 0 })
    }

    pub fn unpack(shard: Rc<Shard>, partition: PartitionId, travelling: Travelling<M>) -> Rc<Self> {
        let Travelling { epoch, life, coordinator, waiting, requests } = travelling;
        let loading = State::Loading { wait_until: Instant::now() + LOAD_WAIT };
        let host = Rc::new(Self {
            shard,
            partition,
            epoch,
            life,
            state: coordinator.map_or(loading, State::Serving).into(),
            load_ended: Notify::new(),
            waiting: waiting.into(),
            requests: requests.into(),
            alarm: Cell::new(None),
            alarm_is_stale: Signal::default(),
        });
        task::spawn(host.clone().run());
        host
    }

    /// Ends this host, for another to go on with.
    pub fn pack(&self) -> Travelling<M> {
        let coordinator = match self.end(State::Moved) {
            State::Serving(coordinator) => Some(coordinator),
            _ => None,
        };
        let (waiting, requests) = (self.waiting.take(), self.requests.get());
        Travelling { epoch: self.epoch, life: self.life, coordinator, waiting, requests }
    }

    pub fn has_moved(&self) -> bool {
        matches!(*self.state.borrow(), State::Moved)
    }

    fn has_ended(&self) -> bool {
        matches!(*self.state.borrow(), State::Resigned | State::Moved)
    }

    /// Returns what it was.
    fn end(&self, how: State<M>) -> State<M> {
        self.load_ended.notify_waiters();
        self.alarm_is_stale.raise();
        self.state.replace(how)
    }

    /// The partition is no longer this shard's to lead. Whoever waits is sent to find the new coordinator.
    pub fn resign(&self) {
        self.end(State::Resigned);
        self.waiting.take();
    }

    /// Waits a little for a load that is under way.
    pub async fn loaded(&self) {
        let State::Loading { wait_until } = *self.state.borrow() else { return };
        task::until(wait_until, self.load_ended.notified()).await;
    }

    pub fn read<T>(&self, look: impl FnOnce(&M) -> T) -> Result<T, ErrorCode> {
        match &*self.state.borrow() {
            State::Serving(coordinator) => Ok(look(coordinator)),
            State::Loading { .. } => Err(ErrorCode::CoordinatorLoadInProgress),
            State::Unreadable => Err(ErrorCode::CoordinatorNotAvailable),
            State::Resigned | State::Moved => Err(ErrorCode::NotCoordinator),
        }
    }

    pub async fn submit(self: Rc<Self>, key: Name, request: M::Request) -> Reply<M::Answer> {
        self.read(|_| ())?;
        let parks = M::parks(&request);
        let (id, (sender, receiver)) = (RequestId(self.requests.get()), oneshot::channel());
        self.requests.set(id.0 + 1);
        self.waiting.borrow_mut().insert(id, sender);
        self.step(Event::Request { id, key, request });

        let reply = async { receiver.await.unwrap_or(Err(ErrorCode::NotCoordinator)) };
        if parks {
            return reply.await;
        }
        let deadline = Instant::now() + self.shard.resources.config.groups.offsets_commit_timeout;
        task::until(deadline, reply).await.unwrap_or(Err(ErrorCode::CoordinatorNotAvailable))
    }

    /// Does nothing unless the coordinator is serving: a load ends by looking for deleted topics itself.
    pub fn step(self: &Rc<Self>, event: Event<M::Request>) {
        let State::Serving(coordinator) = &mut *self.state.borrow_mut() else { return };
        for effect in coordinator.step(event, now(), &self.shard.view()) {
            match effect {
                Effect::Reply(id, reply) => {
                    let sender = self.waiting.borrow_mut().remove(&id).expect("a request gets one reply");
                    _ = sender.send(reply);
                }
                Effect::Append(batch) => {
                    let append = self.shard.append_own(self.partition, batch.into());
                    task::spawn(self.clone().report_outcome(append));
                }
                Effect::Mark(key, ending) => task::spawn(self.clone().mark(key, ending)),
            }
        }
        if coordinator.next_deadline().is_some_and(|next| self.alarm.get().is_none_or(|alarm| next < alarm)) {
            self.alarm_is_stale.raise();
        }
    }

    async fn report_outcome<T>(self: Rc<Self>, append: impl Future<Output = Result<T, ErrorCode>>) {
        self.report(
            append.await.map_or_else(|error| Event::Rejected(for_client(error)), |_| Event::Committed),
        );
    }

    async fn mark(self: Rc<Self>, key: Name, ending: Ending) {
        if transactions::write_markers(&self.shard, (self.partition, self.epoch), ending).await {
            self.report(Event::Marked(key));
        }
    }

    /// Tells the coordinator, wherever it is by now, unless it has ended.
    fn report(&self, event: Event<M::Request>) {
        let (id, life) = (self.partition, self.life);
        self.shard.wherever(id, move |shard| {
            if let Some(host) = M::hosts(shard).host(id).filter(|host| host.life == life) {
                host.step(event);
            }
        });
    }

    async fn run(self: Rc<Self>) {
        while self.read(|_| ()).is_err() && !self.has_ended() {
            let loaded = self.load().await;
            if self.has_ended() {
                return;
            }
            self.load_ended.notify_waiters();
            match loaded {
                Ok(coordinator) => _ = self.state.replace(State::Serving(Box::new(coordinator))),
                Err(error) => {
                    let (what, topic, index) = (M::SUBJECTS, M::TOPIC, self.partition.index);
                    tracing::error!("the {what} of {topic}-{index} are unavailable: {error}");
                    self.state.replace(State::Unreadable);
                    task::sleep(LOAD_RETRY).await;
                }
            }
        }
        self.keep_time().await;
    }

    /// All that an earlier leader wrote and this log has will be committed, and may have been acknowledged.
    async fn await_commit_of_log(&self) -> Result<(), ErrorCode> {
        let is_ready = |replica: &mut Replica| replica.role.epoch() == self.epoch && replica.is_established();
        let mut pause = None;
        while !self.shard.with_replica(self.partition, is_ready)? {
            task::sleep(ESTABLISH_PAUSES.advance(&mut pause)).await;
            if self.has_ended() {
                return Err(ErrorCode::NotCoordinator);
            }
        }
        Ok(())
    }

    /// Each read happens on another thread, which gives the shard's other work its turn.
    async fn load(&self) -> Result<M, LoadError> {
        self.await_commit_of_log().await?;
        let mut loader = M::loader(&self.shard.resources, now());
        let mut next = self.shard.with_replica(self.partition, |replica| replica.log.start())?;
        while let Some(bytes) = self.shard.read_own(self.partition, next, LOAD_STEP_BYTES).await? {
            let first = next;
            for batch in batches(&bytes) {
                let replayed = batch
                    .and_then(|batch| M::replay(&mut loader, &batch).map(|()| batch.header.end_offset()));
                next = replayed.map_err(|why| LoadError::Record(next, why))?;
            }
            if next <= first {
                return Err(LoadError::Record(first, Malformed::new("the log does not go on")));
            }
        }
        Ok(M::finish(loader, now(), &self.shard.view()))
    }

    async fn keep_time(self: Rc<Self>) {
        while let Ok(alarm) = self.read(M::next_deadline) {
            self.alarm.set(alarm);
            let Some(alarm) = alarm else {
                self.alarm_is_stale.wait().await;
                continue;
            };
            if task::until(alarm, self.alarm_is_stale.wait()).await.is_none() {
                // Heartbeats that arrived while the shard was busy come first.
                task::next_turn().await;
                self.step(Event::Tick);
            }
        }
    }
}

fn now() -> Now {
    Now { instant: Instant::now(), unix_ms: now_ms() }
}

/// These clients know nothing of logs and replicas, only of coordinators to find again or wait for.
fn for_client(append_error: ErrorCode) -> ErrorCode {
    match append_error {
        ErrorCode::NotLeaderOrFollower | ErrorCode::KafkaStorageError => ErrorCode::NotCoordinator,
        _ => ErrorCode::CoordinatorNotAvailable,
    }
}
