//! Messages to a shard: closures that run there, with its state.
//!
//! Those from one sender to one shard run in the order sent. A mailbox never refuses, so that an
//! answer cannot wait for space; senders bound what they have outstanding.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::{mpsc, oneshot};
use futures_lite::{StreamExt, future};

use crate::{ShardId, Signal, StartError, clock, runtime, task};

type Message<S> = Box<dyn FnOnce(&Rc<S>) + Send>;

/// Every shard's mailbox, for use from any thread. Shards last as long as the process.
pub struct Shards<S> {
    mailboxes: Arc<[mpsc::UnboundedSender<Vec<Message<S>>>]>,
}

impl<S> Clone for Shards<S> {
    fn clone(&self) -> Self {
        Self { mailboxes: self.mailboxes.clone() }
    }
}

impl<S: 'static> Shards<S> {
    /// Starts one shard for each entry of `cpus`, pinned to it. `state` runs first on each.
    /// A shard that runs out of work polls for `spin` before it sleeps.
    pub fn start(
        cpus: &[usize],
        spin: Duration,
        state: impl Fn(Rc<Peers<S>>) -> Rc<S> + Clone + Send + 'static,
    ) -> Result<Self, StartError> {
        runtime::probe_kernel()?;
        let (senders, receivers): (Vec<_>, Vec<_>) = cpus.iter().map(|_| mpsc::unbounded()).unzip();
        let shards = Self { mailboxes: senders.into() };
        let start = |(index, mut mailbox): (usize, mpsc::UnboundedReceiver<Vec<Message<S>>>)| {
            let (id, shards, state) = (ShardId::new(index), shards.clone(), state.clone());
            runtime::spawn(id, cpus[index], spin, move || async move {
                let state = state(Peers::start(id, shards));
                loop {
                    // One batch from each peer is a fair share of a turn.
                    for _ in 0..64 {
                        let Some(batch) = mailbox.next().await else { return };
                        clock::now();
                        batch.into_iter().for_each(|message| message(&state));
                    }
                    task::next_turn().await;
                }
            })
        };
        let started: Vec<_> = receivers.into_iter().enumerate().map(start).collect();
        started.iter().try_for_each(|outcome| outcome.recv().expect("a shard reports before it ends"))?;
        Ok(shards)
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = ShardId> + use<S> {
        (0..self.mailboxes.len()).map(ShardId::new)
    }

    /// How many batches of messages a shard has yet to take.
    pub fn backlog(&self, of: ShardId) -> usize {
        self.mailboxes[of.index()].len()
    }

    pub fn post(&self, to: ShardId, message: impl FnOnce(&Rc<S>) + Send + 'static) {
        self.send(to, vec![Box::new(message)]);
    }

    /// Runs `work` as a task on a shard. It starts at once, and ends even if the result is dropped.
    pub fn call<T, F, W>(&self, to: ShardId, work: W) -> impl Future<Output = T> + use<S, T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        W: FnOnce(Rc<S>) -> F + Send + 'static,
    {
        let (message, answer) = request(work, false);
        self.send(to, vec![message]);
        answered(answer)
    }

    fn send(&self, to: ShardId, batch: Vec<Message<S>>) {
        self.mailboxes[to.index()].unbounded_send(batch).expect("shards last as long as the process");
    }
}

/// One shard's way to the others. What it posts during a turn leaves together at the turn's end,
/// so that each peer is woken at most once for it.
pub struct Peers<S> {
    id: ShardId,
    shards: Shards<S>,
    outboxes: RefCell<Vec<Vec<Message<S>>>>,
    filled: Signal,
    posted: Cell<u64>,
}

impl<S: 'static> Peers<S> {
    fn start(id: ShardId, shards: Shards<S>) -> Rc<Self> {
        let outboxes = RefCell::new(shards.ids().map(|_| Vec::new()).collect());
        let peers = Rc::new(Self { id, shards, outboxes, filled: Signal::default(), posted: Cell::new(0) });
        let postman = peers.clone();
        task::spawn(async move {
            loop {
                postman.filled.wait().await;
                postman.deliver();
            }
        });
        peers
    }

    /// The shard that this value lives on.
    #[inline]
    pub fn id(&self) -> ShardId {
        self.id
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = ShardId> + use<S> {
        self.shards.ids()
    }

    /// How many messages this shard has sent to others.
    pub fn posted(&self) -> u64 {
        self.posted.get()
    }

    pub fn post(&self, to: ShardId, message: impl FnOnce(&Rc<S>) + Send + 'static) {
        self.push(to, Box::new(message));
    }

    /// Runs `work` as a task on a shard, this one included. It ends even if the result is dropped.
    pub fn call<T, F, W>(&self, to: ShardId, work: W) -> impl Future<Output = T> + use<S, T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        W: FnOnce(Rc<S>) -> F + Send + 'static,
    {
        let (message, answer) = request(work, false);
        self.push(to, message);
        answered(answer)
    }

    /// As [`call`](Self::call), but dropping the result cancels `work` where it waits.
    pub fn ask<T, F, W>(&self, to: ShardId, work: W) -> impl Future<Output = T> + use<S, T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        W: FnOnce(Rc<S>) -> F + Send + 'static,
    {
        let (message, answer) = request(work, true);
        self.push(to, message);
        answered(answer)
    }

    /// Sends what has been posted now, so that the peers work while this shard does.
    pub fn deliver(&self) {
        for (index, outbox) in self.outboxes.borrow_mut().iter_mut().enumerate() {
            if !outbox.is_empty() {
                self.shards.send(ShardId::new(index), std::mem::take(outbox));
            }
        }
    }

    fn push(&self, to: ShardId, message: Message<S>) {
        self.posted.set(self.posted.get() + u64::from(to != self.id));
        self.outboxes.borrow_mut()[to.index()].push(message);
        self.filled.raise();
    }
}

fn request<S, T, F>(
    work: impl FnOnce(Rc<S>) -> F + Send + 'static,
    cancellable: bool,
) -> (Message<S>, oneshot::Receiver<T>)
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    let (mut reply, answer) = oneshot::channel();
    let message = move |state: &Rc<S>| {
        let work = work(state.clone());
        task::spawn(async move {
            let unwanted = async {
                if cancellable {
                    reply.cancellation().await
                } else {
                    future::pending().await
                }
                None
            };
            if let Some(result) = future::or(async { Some(work.await) }, unwanted).await {
                drop(reply.send(result));
            }
        });
    };
    (Box::new(message), answer)
}

async fn answered<T>(answer: oneshot::Receiver<T>) -> T {
    answer.await.expect("a shard answers every call")
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub struct State {
        peers: Rc<Peers<State>>,
        seen: RefCell<Vec<u32>>,
    }

    pub fn start(count: usize) -> Shards<State> {
        let cpus: Vec<_> = crate::host::allowed_cpus().unwrap().into_iter().cycle().take(count).collect();
        Shards::start(&cpus, Duration::ZERO, |peers| Rc::new(State { peers, seen: RefCell::default() }))
            .unwrap()
    }

    /// Runs `work` on a shard of its own.
    pub fn on_shard<T: Send + 'static, F: Future<Output = T> + 'static>(
        work: impl FnOnce() -> F + Send + 'static,
    ) -> T {
        future::block_on(start(1).call(ShardId::new(0), |_| work()))
    }

    #[test]
    fn messages_from_one_shard_to_another_keep_their_order() {
        let other = ShardId::new(1);
        let seen = future::block_on(start(2).call(ShardId::new(0), move |state| async move {
            for number in 0..100_000 {
                state.peers.post(other, move |state| state.seen.borrow_mut().push(number));
                if number % 7 == 0 {
                    state.peers.deliver();
                }
            }
            state.peers.call(other, |state| async move { state.seen.take() }).await
        }));
        assert!(seen.into_iter().eq(0..100_000));
    }

    #[test]
    fn dropping_a_question_ends_its_task() {
        let (held, released) = oneshot::channel::<()>();
        future::block_on(start(2).call(ShardId::new(0), |state| async move {
            drop(state.peers.ask(ShardId::new(1), |_| async move {
                let _held = held;
                future::pending::<()>().await;
            }));
        }));
        assert!(future::block_on(released).is_err());
    }

    #[test]
    fn a_shard_is_named_and_pinned() {
        let here =
            || (std::thread::current().name().map(str::to_owned), crate::host::allowed_cpus().unwrap());
        let first_cpu = here().1[0];
        assert_eq!(on_shard(move || async move { here() }), (Some("shard-0".to_owned()), vec![first_cpu]));
    }

    #[test]
    fn a_task_that_takes_turns_lets_mail_through() {
        let (shards, only) = (start(1), ShardId::new(0));
        let (running, is_running) = oneshot::channel();
        let busy = shards.call(only, |state| async move {
            running.send(()).unwrap();
            while state.seen.borrow().is_empty() {
                task::next_turn().await;
            }
            state.seen.take()
        });
        future::block_on(is_running).unwrap();
        shards.post(only, |state| state.seen.borrow_mut().push(1));
        assert_eq!(future::block_on(busy), [1]);
    }
}
