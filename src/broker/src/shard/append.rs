//! A batch's way from its connection to its log, and its outcome's way back.
//!
//! The owner checks every batch, so a few connections can keep many shards busy. What goes to
//! another shard during a turn goes as one message.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use shardlog_cluster::PartitionId;
use shardlog_log::Appended;
use shardlog_shards::{ShardId, task};
use shardlog_wire::batch::{Accepted, Batch, BatchHeader, Marker, Rejection, Rules, validate};
use shardlog_wire::compression::MAX_DECOMPRESSED_BYTES;
use shardlog_wire::produce::{Refusal, Stored};
use shardlog_wire::{Compression, ErrorCode, LeaderEpoch, now_ms};

use super::write::Writing;
use super::{Link, MOVED, Outcome, Replica, Shard, Ticket, weight};
use crate::plane::Condition;
use crate::traffic::Stage;
use crate::transactions::Claim;

/// A batch that decompresses to more would stall the shard, and is checked on another thread.
const INLINE_PLAIN_BYTES: usize = 2 << 20;
/// So is one that must be compressed above this level.
const INLINE_LEVEL: i32 = 6;
/// So are all that need a codec, once a turn has decompressed and compressed this much.
const TURN_PLAIN_BYTES: usize = 8 << 20;
/// Less of another shard's budget than this is given back only along with something else.
const RELEASE_BYTES: usize = 256 << 10;
/// The memory that an append takes besides its batch, roughly.
const OVERHEAD_BYTES: usize = 256;
/// Such batches push a partition's state out of the CPU's cache between two of its appends, and checking one takes long
/// enough to get it back.
const PREFETCH_FROM_BYTES: usize = 4 << 10;
const MARKER_TIMEOUT_MS: u32 = 5000;

/// Who sent a batch, which decides what it may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    Client {
        knows_zstd: bool,
        acks: Acks,
    },
    /// The broker itself, which no size limit binds.
    Coordinator,
    /// A transaction's coordinator. The batch is a marker.
    Marker {
        has_new_epoch: bool,
    },
}

impl Sender {
    #[inline]
    fn acks(self) -> Acks {
        match self {
            Self::Client { acks, .. } => acks,
            Self::Coordinator => Acks::Isr { timeout_ms: None },
            Self::Marker { .. } => Acks::Isr { timeout_ms: Some(MARKER_TIMEOUT_MS) },
        }
    }
}

/// Who must hold a batch before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Acks {
    Leader,
    Isr { timeout_ms: Option<u32> },
}

pub(crate) struct Append {
    partition: PartitionId,
    pub(super) records: Bytes,
    sender: Sender,
    pub(super) claim: Option<Arc<Claim>>,
    pub(super) ticket: Ticket,
    /// It has waited its turn since an earlier leader epoch.
    pub(super) is_outdated: bool,
}

impl Append {
    #[inline(always)]
    fn marker(&self) -> Option<Marker> {
        match self.sender {
            Sender::Client { .. } => None,
            _ => Batch::parse(&self.records).ok()??.marker(),
        }
    }
}

#[derive(Default)]
struct Outgoing {
    appends: Vec<Append>,
    outcomes: Vec<(Ticket, Outcome)>,
    /// Of that shard's budget, for batches that have been written and have no outcome yet.
    released_bytes: usize,
}

pub(super) struct State {
    /// By shard.
    outgoing: RefCell<Vec<Outgoing>>,
    /// Of the appends from this shard's connections that may still hold memory.
    pub in_flight_bytes: Cell<usize>,
    scratch: RefCell<Vec<u8>>,
    pub turn_plain_bytes: Cell<usize>,
}

impl State {
    pub fn new(shards: usize) -> Self {
        let outgoing = RefCell::new((0..shards).map(|_| Outgoing::default()).collect());
        Self {
            outgoing,
            in_flight_bytes: Cell::new(0),
            scratch: RefCell::default(),
            turn_plain_bytes: Cell::new(0),
        }
    }
}

impl Shard {
    /// Whether a connection may submit more. Only Produce waits for this, so the requests that would
    /// relieve it never do. One that has nothing under way need not wait for the others' batches.
    #[inline]
    pub fn admits_appends(&self, link: &Link) -> bool {
        (self.appends.in_flight_bytes.get() < self.resources.request_bytes_per_shard || link.len() == 0)
            && !self.is_congested()
    }

    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        self.resources.congested_shards.load(Ordering::Relaxed) > 0
    }

    /// Starts an append, whose outcome takes the link's next place. Those submitted here for one
    /// partition are applied in order.
    #[inline(always)]
    pub fn submit(
        self: &Rc<Self>,
        link: &Link,
        (partition, owner): (PartitionId, ShardId),
        records: Bytes,
        (sender, claim): (Sender, Option<Arc<Claim>>),
        now_ms: i64,
    ) {
        let ticket = self.ticket(link, partition, records.len() + OVERHEAD_BYTES);
        self.appends.in_flight_bytes.update(|bytes| bytes + ticket.cost);
        let append = Append { partition, records, sender, claim, ticket, is_outdated: false };
        if owner == self.id() {
            self.append(append, now_ms);
        } else {
            self.appends.outgoing.borrow_mut()[owner.index()].appends.push(append);
            self.writes.turn_ends.raise();
        }
    }

    /// Appends a coordinator's batch to a partition of this shard, after those of earlier calls.
    /// It is queued on return; the future ends when it is committed, and must be run to its end.
    /// After an error it is not in the log, unless the broker crashes before its next write there, or the leader
    /// epoch has ended.
    pub fn append_own(
        self: &Rc<Self>,
        partition: PartitionId,
        batch: Vec<u8>,
    ) -> impl Future<Output = Result<Stored, ErrorCode>> + use<> {
        self.append_alone((partition, self.id()), batch, Sender::Coordinator)
    }

    /// Ends a transaction in a partition. It goes on even if this is cancelled.
    pub async fn append_marker(
        self: &Rc<Self>,
        place: (PartitionId, ShardId),
        marker: Marker,
        has_new_epoch: bool,
    ) -> Result<(), ErrorCode> {
        let appended = self.append_alone(place, marker.encode(now_ms()), Sender::Marker { has_new_epoch });
        let (sender, outcome) = tokio::sync::oneshot::channel();
        task::spawn(async move { _ = sender.send(appended.await) });
        outcome.await.expect("its task runs to its end").map(drop)
    }

    fn append_alone(
        self: &Rc<Self>,
        place: (PartitionId, ShardId),
        batch: Vec<u8>,
        sender: Sender,
    ) -> impl Future<Output = Result<Stored, ErrorCode>> + use<> {
        let (shard, link) = (self.clone(), self.open_link());
        self.submit(&link, place, batch.into(), (sender, None), now_ms());
        async move {
            shard.close_link(&link).await;
            link.take().map_err(|refusal| refusal.code())
        }
    }

    /// Sends the other shards what has gathered for them.
    pub(super) fn send_outgoing(&self) {
        for (index, outgoing) in self.appends.outgoing.borrow_mut().iter_mut().enumerate() {
            if !outgoing.appends.is_empty()
                || !outgoing.outcomes.is_empty()
                || outgoing.released_bytes >= RELEASE_BYTES
            {
                let Outgoing { appends, outcomes, released_bytes } = std::mem::take(outgoing);
                self.peers.post(ShardId::new(index), move |shard| {
                    shard.appends.in_flight_bytes.update(|bytes| bytes - released_bytes);
                    for (mut ticket, outcome) in outcomes {
                        ticket.laps.end(Stage::OtherShard);
                        shard.complete(ticket, outcome);
                    }
                    let now_ms = now_ms();
                    for mut append in appends {
                        append.ticket.laps.end(Stage::OtherShard);
                        shard.append(append, now_ms);
                    }
                });
            }
        }
        self.peers.deliver();
    }

    #[inline(always)]
    pub(super) fn complete(&self, mut ticket: Ticket, outcome: Outcome) {
        ticket.laps.skip();
        if ticket.shard == self.id() {
            self.appends.in_flight_bytes.update(|bytes| bytes - ticket.cost);
            self.redeem(ticket, outcome);
        } else {
            self.appends.outgoing.borrow_mut()[ticket.shard.index()].outcomes.push((ticket, outcome));
            self.writes.turn_ends.raise();
        }
    }

    /// Gives back what a ticket counts for, ahead of its outcome.
    #[inline]
    pub(super) fn release(&self, ticket: &mut Ticket) {
        let cost = std::mem::take(&mut ticket.cost);
        if ticket.shard == self.id() {
            self.appends.in_flight_bytes.update(|bytes| bytes - cost);
        } else {
            self.appends.outgoing.borrow_mut()[ticket.shard.index()].released_bytes += cost;
        }
    }

    #[inline(always)]
    fn append(self: &Rc<Self>, append: Append, now_ms: i64) {
        let bytes = append.records.len();
        let mut replicas = self.replicas.borrow_mut();
        let Some(replica) = replicas.get_mut(&append.partition) else {
            drop(replicas);
            return self.append_to_missing(append);
        };
        let prefetches = bytes >= PREFETCH_FROM_BYTES;
        if prefetches {
            replica.prefetch_for_append();
        }
        self.charge_request(replica, weight::APPEND);
        self.append_to(replica, append, now_ms);
        if prefetches {
            replica.log.prefetch_for_write();
        }
        drop(replicas);
        self.note_unwritten(bytes);
    }

    #[inline(always)]
    pub(super) fn append_to(self: &Rc<Self>, replica: &mut Replica, mut append: Append, now_ms: i64) {
        if let Err(code) = replica.role.leader() {
            return self.refuse_for_now(replica, &append, code);
        }
        if append.claim.is_some() {
            let Some(passed) = self.screen(replica, append) else { return };
            append = passed;
        } else if let Some(marker) = append.marker() {
            replica.admissions.note_marker(marker.producer);
        }
        if !replica.held.is_empty() {
            replica.held.push_back(append);
        } else if let Some(costly) = self.append_now(replica, append, now_ms) {
            replica.held.push_back(costly);
            self.resume_held(replica);
        }
    }

    #[cold]
    fn append_to_missing(self: &Rc<Self>, append: Append) {
        match self.why_missing(append.partition) {
            MOVED => self.wherever(append.partition, |shard| shard.append(append, now_ms())),
            code => self.complete(append.ticket, Err(Refusal::Code(code))),
        }
    }

    pub(super) fn resume_held(self: &Rc<Self>, replica: &Replica) {
        if !replica.held.is_empty() {
            task::spawn(self.clone().append_held(replica.id));
        }
    }

    /// Gives the append back if checking it here would take too long.
    #[inline(always)]
    fn append_now(&self, replica: &mut Replica, append: Append, now_ms: i64) -> Option<Append> {
        if let Some(marker) = append.marker() {
            let has_new_epoch = append.sender == Sender::Marker { has_new_epoch: true };
            let appended = self
                .admit(replica, &append)
                .and_then(|it| replica.log.append_marker(marker, has_new_epoch, it, now_ms));
            self.conclude(replica, &append, appended);
            return None;
        }
        let (rules, max_plain_bytes) = rules_for(replica, append.sender);
        let spent = &self.appends.turn_plain_bytes;
        let sent_in = BatchHeader::claimed_compression(&append.records).unwrap_or_default();
        let recodes = rules.compression.is_some_and(|stored_in| stored_in != sent_in);
        let is_slow =
            rules.compression_level > Some(INLINE_LEVEL) && rules.compression != Some(Compression::Lz4);
        // No budget counts what a batch grows by, so those that may grow must not pile up unwritten.
        if recodes && (is_slow || replica.writing == Writing::Preparing)
            || (recodes || sent_in != Compression::None) && spent.get() >= TURN_PLAIN_BYTES
        {
            return Some(append);
        }
        let scratch = &mut self.appends.scratch.borrow_mut();
        scratch.clear();
        let checked =
            validate(&append.records, &rules, now_ms, scratch, max_plain_bytes.min(INLINE_PLAIN_BYTES));
        if recodes || sent_in != Compression::None {
            // A failure may have come after any amount of work.
            let plain_bytes =
                if checked.is_ok() { scratch.len().max(append.records.len()) } else { INLINE_PLAIN_BYTES };
            spent.update(|bytes| bytes + plain_bytes);
            self.charge(replica, weight::codec(plain_bytes));
            self.writes.turn_ends.raise();
        }
        match checked {
            Err(rejection) if rejection.over_decompression_limit && max_plain_bytes > INLINE_PLAIN_BYTES => {
                return Some(append);
            }
            checked => self.store(replica, &append, checked, now_ms),
        }
        None
    }

    async fn append_held(self: Rc<Self>, id: PartitionId) {
        let first = |replica: &mut Replica| {
            replica.held.front().map(|append| (append.records.clone(), rules_for(replica, append.sender)))
        };
        while let Ok(Some((records, (rules, max_plain_bytes)))) = self.with_replica(id, first) {
            while self.is_congested()
                || self.with_replica(id, |replica| replica.writing == Writing::Preparing) == Ok(true)
            {
                task::sleep(Duration::from_millis(1)).await;
            }
            let address = records.as_ptr().addr();
            let check =
                move || (validate(&records, &rules, now_ms(), &mut Vec::new(), max_plain_bytes), records);
            let (checked, _same_address) = self.resources.batch_pool.run(check).await;
            // The log may have been closed or moved meanwhile, and may even be back.
            let goes_on = self.with_replica(id, |replica| {
                let append = replica.held.pop_front_if(|first| first.records.as_ptr().addr() == address)?;
                self.store(replica, &append, checked, now_ms());
                while let Some(next) = replica.held.pop_front() {
                    if let Some(costly) = self.append_now(replica, next, now_ms()) {
                        replica.held.push_front(costly);
                        return Some(());
                    }
                }
                None
            });
            if goes_on != Ok(Some(())) {
                return;
            }
        }
    }

    #[inline(always)]
    fn store(
        &self,
        replica: &mut Replica,
        append: &Append,
        checked: Result<Accepted, Box<Rejection>>,
        now_ms: i64,
    ) {
        let epoch = match self.admit(replica, append) {
            Ok(epoch) => epoch,
            Err(code) => return self.refuse_for_now(replica, append, code),
        };
        let batch = match checked {
            Ok(batch) => batch,
            Err(rejection) => return self.complete(append.ticket, Err(Refusal::Explained(rejection))),
        };
        let appended = match append.sender {
            Sender::Coordinator => replica.log.append_unchecked(batch, epoch, now_ms),
            _ if batch.header.is_transactional() => {
                self.append_in_transaction(replica, (batch, append), epoch, now_ms)
            }
            _ => replica.append_in_order((batch, &append.records), epoch, now_ms),
        };
        self.conclude(replica, append, appended);
    }

    #[inline(always)]
    fn conclude(&self, replica: &mut Replica, append: &Append, appended: Result<Appended, ErrorCode>) {
        match appended {
            Ok(at) => {
                let stored = Stored {
                    base_offset: at.base_offset,
                    log_append_time: at.log_append_time,
                    log_start: replica.log.start(),
                };
                self.await_ack(replica, append.ticket, append.sender.acks(), at.end, stored);
                self.queue_write(replica);
            }
            Err(code) => self.complete(append.ticket, Err(Refusal::Code(code))),
        }
    }

    /// The epoch in which a batch may be appended.
    #[inline(always)]
    fn admit(&self, replica: &Replica, append: &Append) -> Result<LeaderEpoch, ErrorCode> {
        let leader = replica.role.leader()?;
        match append.sender.acks() {
            _ if replica.closing || append.is_outdated => Err(ErrorCode::NotLeaderOrFollower),
            _ if !self.has_room_for(replica, append.sender) => Err(ErrorCode::KafkaStorageError),
            Acks::Leader if !self.may_act_alone(leader) => Err(ErrorCode::NotLeaderOrFollower),
            Acks::Isr { .. } if !leader.has_enough_replicas() => Err(ErrorCode::NotEnoughReplicas),
            _ => Ok(leader.epoch()),
        }
    }

    /// The last of a disk's room is for offsets and for ending transactions, so that consumers go on.
    #[inline]
    fn has_room_for(&self, replica: &Replica, sender: Sender) -> bool {
        match self.resources.disks.condition_of(replica.log.directory()) {
            Condition::Well => true,
            Condition::Low | Condition::Full => !matches!(sender, Sender::Client { .. }),
            Condition::Failed => false,
        }
    }

    /// Fails the batches that wait their turn at a replica that is no more.
    pub(super) fn fail_held(&self, replica: &mut Replica, code: ErrorCode) {
        replica.held.drain(..).for_each(|append| self.complete(append.ticket, Err(Refusal::Code(code))));
    }
}

/// Also how much the batch may decompress to.
#[inline]
fn rules_for(replica: &Replica, sender: Sender) -> (Rules, usize) {
    let route = &replica.route;
    let rules = match sender {
        Sender::Client { knows_zstd, .. } => Rules { allow_zstd: knows_zstd, ..route.rules },
        Sender::Coordinator | Sender::Marker { .. } => {
            Rules { compression: route.rules.compression, ..Rules::default() }
        }
    };
    (rules, route.config.max_decompressed_message_bytes.min(MAX_DECOMPRESSED_BYTES))
}
