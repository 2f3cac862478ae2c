//! Carries a shard's errands to the leaders on other brokers.
//!
//! A broker answers one request at a time on a connection, and an errand may wait long there. So a shard keeps a few
//! connections for each broker and kind of errand, and a request takes along all that have gathered.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use shardlog_cluster::PartitionId;
use shardlog_shards::task;
use shardlog_wire::{BrokerId, ErrorCode, Request};
use tokio::sync::oneshot;

use super::confirm::Confirmation;
use super::markers::Marking;
use crate::shard::{Peer, Shard};

const CONNECTIONS: usize = 4;
const ERRANDS_PER_REQUEST: usize = 500;
/// Longer than a broker keeps an errand waiting.
const TIMEOUT: Duration = Duration::from_secs(7);
/// How often one who waits looks whether the leader has changed.
const LOOK: Duration = Duration::from_millis(50);

type Outcome = Result<(), ErrorCode>;

pub(super) trait Errand: Sized + 'static {
    type Request: Request;
    const VERSION: i16;

    fn lanes(couriers: &Couriers) -> &Lanes<Self>;
    fn request(errands: &[Self]) -> Self::Request;
    /// In the order of the errands.
    fn codes(response: <Self::Request as Request>::Response) -> Vec<i16>;
}

#[derive(Default)]
pub(crate) struct Couriers {
    pub(super) confirmations: Lanes<Confirmation>,
    pub(super) markings: Lanes<Marking>,
}

pub(super) struct Lanes<E>(RefCell<HashMap<BrokerId, Lane<E>>>);

impl<E> Default for Lanes<E> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

struct Lane<E> {
    queue: VecDeque<(E, oneshot::Sender<Outcome>)>,
    idle: Vec<Peer>,
    busy: usize,
}

fn with_lane<E: Errand, T>(shard: &Shard, broker: BrokerId, work: impl FnOnce(&mut Lane<E>) -> T) -> T {
    let mut lanes = E::lanes(&shard.couriers).0.borrow_mut();
    work(lanes.entry(broker).or_insert_with(|| Lane { queue: VecDeque::new(), idle: Vec::new(), busy: 0 }))
}

/// Takes an errand to `leader`. Gives up if that stops leading `partition`; the errand may be carried out all the
/// same.
pub(super) async fn send<E: Errand>(
    shard: &Rc<Shard>,
    leader: BrokerId,
    partition: PartitionId,
    errand: E,
) -> Outcome {
    let (sender, mut outcome) = oneshot::channel();
    with_lane(shard, leader, |lane| {
        lane.queue.push_back((errand, sender));
        if lane.busy < CONNECTIONS && (lane.busy == 0 || lane.queue.len() == 1) {
            lane.busy += 1;
            task::spawn(carry::<E>(shard.clone(), leader, lane.idle.pop()));
        }
    });
    while shard.view().leader_of(partition) == Some(leader) {
        if let Some(outcome) = task::until(Instant::now() + LOOK, &mut outcome).await {
            return outcome.unwrap_or(Err(ErrorCode::NetworkException));
        }
    }
    Err(ErrorCode::NotLeaderOrFollower)
}

async fn carry<E: Errand>(shard: Rc<Shard>, broker: BrokerId, mut peer: Option<Peer>) {
    loop {
        let (errands, senders): (Vec<E>, Vec<_>) = with_lane(&shard, broker, |lane| {
            lane.queue.retain(|(_, sender)| !sender.is_closed());
            lane.queue.drain(..lane.queue.len().min(ERRANDS_PER_REQUEST)).unzip()
        });
        if errands.is_empty() {
            break;
        }
        let connected = match peer.take() {
            Some(peer) => Ok(peer),
            None => Peer::connect(&shard, broker, "transactions").await,
        };
        // Those who get no answer try again, on another connection.
        let Ok(mut connected) = connected else { continue };
        let Ok(response) = connected.call(&E::request(&errands), E::VERSION, TIMEOUT).await else { continue };
        for (sender, code) in senders.into_iter().zip(E::codes(response)) {
            _ = sender.send(ErrorCode::try_from_code(code).map_or(Ok(()), Err));
        }
        peer = Some(connected);
    }
    with_lane::<E, _>(&shard, broker, |lane| {
        lane.busy -= 1;
        lane.idle.extend(peer);
    });
}
