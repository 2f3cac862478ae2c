//! The owner's side of a fetch: finding records, and waiting for more.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use shardlog_cluster::PartitionId;
use shardlog_log::{Error, Limits, Read, ReadAhead, Records, Wait};
use shardlog_shards::{Budget, FileRange, MemoryRange, Signal, clock, fs, meter, task};
use shardlog_wire::fetch::Bounds;
use shardlog_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset, ProducerId};
use slab::Slab;

use super::{MOVED, Reader, Replica, Shard, weight};

/// Fewer bytes are cheaper to copy into the reply than to send from the file.
const COPY_BELOW: usize = 16 << 10;
/// The most that the shards together copy into one reply.
const COPIED_BYTES: usize = 3 << 19;
/// With direct I/O, the memory that one shard's replies may hold on their way to readers.
const HELD_BYTES: usize = 64 << 20;
const READS_AHEAD_AT_ONCE: usize = 8;
/// For this long after a produce request, reading and sending give way to producers.
const PRODUCERS_GONE_MS: i64 = 1000;
/// How many partitions a fetch reads before the shard's other work gets a turn.
const WANTS_PER_TURN: usize = 512;

/// What a reader wants of one partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Want {
    /// The asker's name for it.
    pub slot: usize,
    pub id: PartitionId,
    pub offset: Offset,
    pub max_bytes: usize,
    pub current_epoch: Option<LeaderEpoch>,
    /// The epoch of the last record that the reader has.
    pub last_epoch: Option<LeaderEpoch>,
    /// Where a follower's log starts.
    pub log_start: Offset,
    /// What the reader was last told.
    pub told: Option<Bounds>,
}

/// What a reader wants of one shard.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub reader: Reader,
    /// Whether a consumer reads only what is stable, and leaves out what was aborted.
    pub read_committed: bool,
    /// Whether the request has just arrived, and so tells how a follower is doing.
    pub is_news: bool,
    pub wants: Vec<Want>,
    pub max_bytes: usize,
    /// Wait until this much is available, or something has gone wrong.
    pub min_bytes: u64,
    /// When these wants were last read, if that found nothing.
    pub empty_at: Option<Moment>,
}

/// Counts the changes to a shard's replicas that a reader may care about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Moment(u64);

pub(crate) struct Answer {
    /// One for each want, in order.
    pub parts: Vec<Part>,
    pub at: Moment,
    /// How long it waited for the disk.
    pub disk_us: u64,
}

#[derive(Debug)]
pub(crate) enum Payload {
    Bytes(Vec<u8>),
    Range(FileRange),
    Memory(MemoryRange),
}

#[derive(Debug)]
pub(crate) struct Part {
    pub slot: usize,
    pub bounds: Result<Bounds, ErrorCode>,
    pub diverging_epoch: Option<(LeaderEpoch, Offset)>,
    pub preferred_replica: Option<BrokerId>,
    /// Whether what is sent of it counts against the leader's throttle.
    pub is_throttled: bool,
    pub payload: Payload,
    pub aborted: Vec<(ProducerId, Offset)>,
    pub first_batch_bytes: usize,
    /// See [`shardlog_log::Found::record_count`].
    pub record_count: u64,
    /// Whether that is more than the reader's limit for the partition.
    pub oversize: bool,
    /// What counts towards the reader's minimum. `u64::MAX` if it must not be kept waiting.
    pub available: u64,
}

impl Part {
    pub fn failed(slot: usize, code: ErrorCode) -> Self {
        Self { available: u64::MAX, ..Self::empty(slot, Err(code)) }
    }

    pub(super) fn empty(slot: usize, bounds: Result<Bounds, ErrorCode>) -> Self {
        Self {
            slot,
            bounds,
            diverging_epoch: None,
            preferred_replica: None,
            is_throttled: false,
            payload: Payload::Bytes(Vec::new()),
            aborted: Vec::new(),
            first_batch_bytes: 0,
            record_count: 0,
            oversize: false,
            available: 0,
        }
    }

    pub fn len(&self) -> usize {
        match &self.payload {
            Payload::Bytes(bytes) => bytes.len(),
            Payload::Range(FileRange { len, .. }) | Payload::Memory(MemoryRange { len, .. }) => *len,
        }
    }

    pub fn has_moved(&self) -> bool {
        self.bounds == Err(MOVED)
    }

    pub fn total_available<'a>(parts: impl IntoIterator<Item = &'a Self>) -> u64 {
        parts.into_iter().fold(0, |sum, part| sum.saturating_add(part.available))
    }
}

pub(super) struct State {
    ranges: Budget,
    held_bytes: Budget,
    reads_ahead: Budget,
    watches: RefCell<Slab<Rc<Watch>>>,
    now: Cell<Moment>,
}

impl State {
    pub fn new(ranges: usize) -> Self {
        Self {
            ranges: Budget::new(ranges),
            held_bytes: Budget::new(HELD_BYTES),
            reads_ahead: Budget::new(READS_AHEAD_AT_ONCE),
            watches: RefCell::default(),
            now: Cell::default(),
        }
    }

    pub fn waiting(&self) -> usize {
        self.watches.borrow().len()
    }
}

/// What a fetch waits for, or what has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Awaited {
    Written,
    Committed,
    Anything,
}

struct Watch {
    awaited: Awaited,
    gained_bytes: Cell<u64>,
    grew: Signal,
}

/// Has a watch told of the growth of some partitions, until it is dropped.
struct Watching<'a> {
    shard: &'a Shard,
    key: usize,
    watch: Rc<Watch>,
    wants: &'a [Want],
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        for want in self.wants {
            _ = self.shard.with_replica(want.id, |replica| replica.watchers.retain(|&key| key != self.key));
        }
        self.shard.reads.watches.borrow_mut().remove(self.key);
    }
}

/// What is left of a reply's room, as its partitions are read in order.
struct Room {
    bytes: usize,
    copied_bytes: usize,
    is_empty: bool,
    ranges: Budget,
    held_bytes: Budget,
    ahead: Vec<ReadAhead>,
}

impl Room {
    fn fill(&mut self, part: &mut Part, read: &Read, max_bytes: usize, wait: Wait) -> Result<(), Error> {
        if self.bytes == 0 && !self.is_empty {
            part.available = u64::MAX;
            return Ok(());
        }
        let limits = Limits {
            max_bytes: max_bytes.min(self.bytes),
            at_least_one: self.is_empty,
            copy_below: COPY_BELOW.min(self.copied_bytes),
        };
        let found = read.run(limits, wait)?;
        (part.first_batch_bytes, part.oversize) =
            (found.first_batch_bytes, found.first_batch_bytes > max_bytes);
        part.available = found.available_bytes.min(max_bytes.max(found.first_batch_bytes) as u64);
        (part.aborted, part.record_count) = (found.aborted, found.record_count);
        match found.records {
            Records::Bytes(bytes) => {
                self.copied_bytes -= bytes.len();
                part.payload = Payload::Bytes(bytes);
            }
            Records::Range { file, position, len } => {
                // Slow readers may hold every permit. Each reply still gets one range, and the
                // partitions that it passes over come first in the next.
                let permit = self.ranges.try_take(1);
                if permit.is_some() || self.is_empty {
                    let file = file.into_os_file().expect("the broker's disk is the real one");
                    part.payload = Payload::Range(FileRange { file, position, len, permit });
                }
            }
            Records::Shared { bytes, len, ahead } => {
                let permit = self.held_bytes.try_take(bytes.held_bytes);
                if permit.is_some() || self.is_empty {
                    // Likewise, but as a copy, which holds no more than it sends.
                    let pieces =
                        if permit.is_some() { bytes.pieces } else { vec![bytes.pieces.concat().into()] };
                    part.payload = Payload::Memory(MemoryRange { pieces, len, permit });
                    self.ahead.extend(ahead);
                }
            }
        }
        self.bytes = self.bytes.saturating_sub(part.len());
        self.is_empty &= part.len() == 0;
        Ok(())
    }
}

impl Shard {
    /// `None` if the query does not wait, and nothing has changed since it found nothing. Cancelling leaves
    /// nothing behind.
    pub async fn fetch(&self, query: &Query) -> Option<Answer> {
        self.arrival(|id| query.wants.iter().any(|want| want.id == id)).await;
        let is_empty = query.empty_at == Some(self.reads.now.get());
        if query.min_bytes > 0 {
            // Before the read, which may wait: no commit must slip in between the two.
            let (watching, mut missing) = (self.watch(query), query.min_bytes);
            if !is_empty {
                let answer = self.read(query).await;
                missing = missing.saturating_sub(Part::total_available(&answer.parts));
                if missing == 0 {
                    return Some(answer);
                }
            }
            while watching.watch.gained_bytes.get() < missing {
                watching.watch.grew.wait().await;
            }
        } else if is_empty {
            return None;
        }
        Some(self.read(query).await)
    }

    fn watch<'a>(&'a self, Query { reader, wants, .. }: &'a Query) -> Watching<'a> {
        let awaited = match reader {
            Reader::Consumer(_) => Awaited::Committed,
            // Its own consumers wait for it to learn of the high watermark.
            Reader::Follower(_) if self.resources.config.replication.reads_from_followers => {
                Awaited::Anything
            }
            Reader::Follower(_) => Awaited::Written,
        };
        let watch = Rc::new(Watch { awaited, gained_bytes: Cell::new(0), grew: Signal::default() });
        let key = self.reads.watches.borrow_mut().insert(watch.clone());
        for want in wants {
            if self.with_replica(want.id, |replica| replica.watchers.push(key)) == Err(MOVED) {
                watch.gained_bytes.set(u64::MAX);
            }
        }
        Watching { shard: self, key, watch, wants }
    }

    #[inline]
    pub(super) fn wake_readers(&self, replica: &Replica, what: Awaited, gained_bytes: u64) {
        self.reads.now.update(|Moment(count)| Moment(count + 1));
        for &key in &replica.watchers {
            let watch = &self.reads.watches.borrow()[key];
            if watch.awaited == what || [watch.awaited, what].contains(&Awaited::Anything) {
                watch.gained_bytes.update(|bytes| bytes.saturating_add(gained_bytes));
                watch.grew.raise();
            }
        }
    }

    async fn read(&self, query: &Query) -> Answer {
        loop {
            let at = self.reads.now.get();
            match self.try_read(query).await {
                Some((parts, disk_us)) => return Answer { parts, at, disk_us },
                None => Self::let_swap_finish().await,
            }
        }
    }

    /// What to do before planning again after [`Error::Retired`].
    pub async fn let_swap_finish() {
        task::sleep(Duration::from_millis(1)).await;
    }

    /// With the time spent on the disk. `None` if a segment was replaced or deleted under the read.
    async fn try_read(&self, query: &Query) -> Option<(Vec<Part>, u64)> {
        let mut room = Room {
            bytes: query.max_bytes,
            copied_bytes: COPIED_BYTES / self.peers.ids().len(),
            is_empty: true,
            ranges: self.reads.ranges.clone(),
            held_bytes: self.reads.held_bytes.clone(),
            ahead: Vec::new(),
        };
        let mut parts = Vec::with_capacity(query.wants.len());
        let (mut cold, now) = (Vec::new(), Instant::now());
        for (index, want) in query.wants.iter().enumerate() {
            let (mut part, read) = self
                .with_replica(want.id, |replica| {
                    let plan = self.plan(replica, query, want, now);
                    if let Ok((_, Some(_))) = plan {
                        self.charge_request(replica, weight::READ);
                    }
                    plan
                })
                .flatten()
                .unwrap_or_else(|code| (Part::failed(want.slot, code), None));
            if let Some(read) = read {
                // The room goes to the partitions in order, so those after a cold one wait too.
                let tried = cold.is_empty().then(|| room.fill(&mut part, &read, want.max_bytes, Wait::No));
                match tried.unwrap_or(Err(Error::WouldBlock)) {
                    Ok(()) => {}
                    Err(Error::WouldBlock) => cold.push((index, read, want.max_bytes)),
                    Err(error) => self.fail(&mut part, &error)?,
                }
            }
            parts.push(part);
            if index % WANTS_PER_TURN == WANTS_PER_TURN - 1 {
                task::next_turn().await;
            }
        }
        self.read_ahead(std::mem::take(&mut room.ahead));
        if cold.is_empty() {
            return Some((parts, 0));
        }
        let began = clock::now();
        Some((self.read_cold(parts, cold, room).await?, clock::now().micros_since(began)))
    }

    pub fn has_producers(&self) -> bool {
        shardlog_wire::now_ms() - self.produced_at_ms.get() < PRODUCERS_GONE_MS
    }

    fn read_ahead(&self, jobs: Vec<ReadAhead>) {
        for job in jobs {
            let Some(permit) = self.reads.reads_ahead.try_take(1) else { return };
            self.resources.read_pool.detach(move || {
                job.run();
                drop(permit);
            });
        }
    }

    async fn read_cold(
        &self,
        mut parts: Vec<Part>,
        cold: Vec<(usize, Read, usize)>,
        mut room: Room,
    ) -> Option<Vec<Part>> {
        self.counters.borrow_mut().cold_reads += 1;
        // On a shard that is full, readers would never catch up in steps.
        let (first, in_steps) = (cold[0].0, self.has_producers() && meter::has_time_to_spare());
        let job = move || {
            let fill = |(index, mut read, max_bytes): (usize, Read, usize)| {
                read.set_in_steps(in_steps);
                Some((index, room.fill(&mut parts[index], &read, max_bytes, Wait::Yes).err()?))
            };
            let errors: Vec<_> = cold.into_iter().filter_map(fill).collect();
            (parts, errors, room.ahead)
        };
        let (mut parts, errors, ahead) = self.resources.read_pool.run(job).await;
        self.read_ahead(ahead);
        for (index, error) in errors {
            self.fail(&mut parts[index], &error)?;
        }
        // A reader of cold data will want what follows, which can be read while this is sent. Doing so for every
        // partition drains hardly faster, and delays producers more.
        if let Payload::Range(range) = &parts[first].payload
            && let Some(permits) = self.reads.ranges.try_take(1).zip(self.reads.reads_ahead.try_take(1))
        {
            let (file, end, len) = (range.file.clone(), range.position + range.len as u64, range.len);
            self.resources.read_pool.detach(move || {
                fs::read_ahead(&file, end, len, in_steps);
                drop(permits);
            });
        }
        Some(parts)
    }

    fn fail(&self, part: &mut Part, error: &Error) -> Option<()> {
        (!matches!(error, Error::Retired)).then(|| *part = Part::failed(part.slot, self.storage_error(error)))
    }

    /// Whole committed batches of a partition of this shard, from the one that holds `offset` or
    /// else the next; about `max_bytes` of them, and at least one. `None` at the high watermark.
    pub async fn read_own(
        &self,
        id: PartitionId,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Option<Vec<u8>>, ErrorCode> {
        let limits = Limits { max_bytes, at_least_one: true, copy_below: usize::MAX };
        loop {
            let Some(read) =
                self.with_replica(id, |replica| replica.log.read(offset, replica.log.committed()))?
            else {
                return Ok(None);
            };
            match self
                .resources
                .read_pool
                .run(move || read.run(limits, Wait::Yes))
                .await
                .map(|found| found.records)
            {
                Ok(Records::Bytes(bytes)) => return Ok(Some(bytes)),
                Ok(Records::Range { .. } | Records::Shared { .. }) => unreachable!("all is copied"),
                Err(Error::Retired) => Self::let_swap_finish().await,
                Err(error) => return Err(self.storage_error(&error)),
            }
        }
    }
}
