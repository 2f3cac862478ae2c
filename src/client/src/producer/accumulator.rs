//! The producer's buffer: every record from its send until its outcome. No I/O, and under one lock.
//!
//! Sends [`append`](Accumulator::append) to batches, the sender [`drain`](Accumulator::drain)s them,
//! and each is [`release`](Accumulator::release)d once its outcome has been reported.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use shardlog_wire::batch::{BatchBuilder, HEADER_BYTES, Producer};
use tokio::time::Instant;

use super::partition::{Batch, Partition};
use super::{Delivery, Partitioner, ProducerConfig, Record, WhenFull, partition_for_key};
use crate::config::after;
use crate::{BrokerId, Error, TopicInfo, TopicPartition};

/// What a batch costs beside its bytes, which matters when batches are tiny.
const BATCH_OVERHEAD_BYTES: usize = 384;

#[derive(Debug, Default)]
struct Topic {
    /// Each partition's place in [`Accumulator::partitions`]. Never shrinks, though a topic made anew may.
    slots: Vec<usize>,
    /// 0 while the topic does not exist.
    count: usize,
    /// The partition whose turn it is, and the bytes it has had in this turn.
    turn: usize,
    turn_bytes: usize,
}

impl Topic {
    fn next_turn(&mut self, partitions: &[Partition]) {
        let mut following = (1..=self.count).map(|step| (self.turn + step) % self.count);
        let led = following.find(|&index| partitions[self.slots[index]].route.leader.is_some());
        self.turn = led.unwrap_or((self.turn + 1) % self.count);
        self.turn_bytes = 0;
    }
}

pub(super) struct Appended {
    pub delivery: Delivery,
    pub size: usize,
    /// A batch was opened or closed, which the sender must see.
    pub wake: bool,
}

#[derive(Debug)]
pub(super) enum Refusal {
    /// The topic or the partition is not in the metadata.
    Unknown,
    Full,
    Never(Box<Error>),
}

/// What the sender is to do now.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// A request for each broker: its size, and a batch for each of some partitions.
    pub requests: BTreeMap<BrokerId, (usize, Vec<Batch>)>,
    pub expired: Vec<(Batch, Error)>,
    /// A leader or the producer's id is missing.
    pub needs_upkeep: bool,
    pub wake_at: Option<Instant>,
}

impl Plan {
    fn wake_by(&mut self, time: Instant) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

#[derive(Debug)]
pub(super) struct Accumulator {
    config: Arc<ProducerConfig>,
    batch_bytes: usize,
    topics: HashMap<Arc<str>, Topic>,
    partitions: Vec<Partition>,
    /// The partitions that may have a queue, in the order of their next chance.
    listed: VecDeque<usize>,
    used_bytes: usize,
    in_flight_bytes: usize,
    next_id: u64,
    /// Batches with lower ids do not linger.
    hurry_below: u64,
    unresolved: BTreeSet<u64>,
    closed: bool,
    /// The producer's id, at sequence 0.
    pub identity: Option<Producer>,
    /// How many records were lost since the last flush, and why the first was.
    pub losses: Option<(u64, Error)>,
}

impl Accumulator {
    pub fn new(config: Arc<ProducerConfig>, identity: Option<Producer>) -> Self {
        Self {
            batch_bytes: config.batch_size.min(config.max_request_size).min(config.buffer_memory),
            config,
            topics: HashMap::default(),
            partitions: Vec::new(),
            listed: VecDeque::new(),
            used_bytes: 0,
            in_flight_bytes: 0,
            next_id: 0,
            hurry_below: 0,
            unresolved: BTreeSet::new(),
            closed: false,
            identity,
            losses: None,
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    #[inline]
    pub fn append(&mut self, record: &Record, timestamp: i64) -> Result<Appended, Refusal> {
        let topic =
            self.topics.get_mut(record.topic).filter(|topic| topic.count > 0).ok_or(Refusal::Unknown)?;
        let fixed = match (record.partition, record.key, self.config.partitioner) {
            (Some(given), ..) => Some(
                usize::try_from(given).ok().filter(|&index| index < topic.count).ok_or(Refusal::Unknown)?,
            ),
            (None, Some(key), Partitioner::ByKey) => Some(partition_for_key(key, topic.count)),
            _ => None,
        };
        let sticky = fixed.is_none() && self.config.partitioner != Partitioner::RoundRobin;
        let mut wake = false;
        let slot = loop {
            let slot = topic.slots[fixed.unwrap_or(topic.turn)];
            let Some(batch) = self.partitions[slot].queue.back_mut().filter(|batch| !batch.closed) else {
                break slot;
            };
            // A record larger than a batch has opened one of its own size.
            let max_bytes = if batch.records == 0 { usize::MAX } else { self.batch_bytes };
            if let Some((delivery, size)) = batch.push(record, timestamp, max_bytes) {
                batch.closed = batch.records >= self.config.batch_records || batch.size() >= self.batch_bytes;
                wake |= batch.closed;
                if fixed.is_none() {
                    topic.turn_bytes += size;
                    if !sticky || batch.closed || topic.turn_bytes >= self.batch_bytes {
                        topic.next_turn(&self.partitions);
                    }
                }
                return Ok(Appended { delivery, size, wake });
            }
            (batch.closed, wake) = (true, true);
            if sticky && topic.turn_bytes > 0 {
                topic.next_turn(&self.partitions);
            }
        };
        self.open_and_append(slot, record, timestamp)
    }

    #[cold]
    fn open_and_append(&mut self, slot: usize, record: &Record, timestamp: i64) -> Result<Appended, Refusal> {
        let config = &self.config;
        let size = HEADER_BYTES
            + BatchBuilder::default().size_of(timestamp, record.key, record.value, record.headers);
        for (setting, limit) in
            [("max.request.size", config.max_request_size), ("buffer.memory", config.buffer_memory)]
        {
            if size > limit {
                return Err(Refusal::Never(Box::new(Error::RecordTooLarge { size, setting, limit })));
            }
        }
        if self.closed {
            return Err(Refusal::Never(Box::new(Error::Closed)));
        }
        let capacity = size.max(self.batch_bytes);
        let charge = (capacity + BATCH_OVERHEAD_BYTES).min(config.buffer_memory);
        if config.when_full == WhenFull::DropOldest && charge > config.buffer_memory - self.in_flight_bytes {
            // Dropping all that waits would not make room, so none of it is given up.
            return Err(Refusal::Never(Box::new(Error::BufferFull)));
        }
        if charge > config.buffer_memory - self.used_bytes {
            self.hurry();
            return Err(Refusal::Full);
        }
        let partition = &mut self.partitions[slot];
        partition.queue.push_back(Batch::new(self.next_id, partition.name.clone(), slot, capacity, charge));
        self.unresolved.insert(self.next_id);
        self.next_id += 1;
        self.used_bytes += charge;
        self.list(slot);
        self.append(record, timestamp).map(|appended| Appended { wake: true, ..appended })
    }

    fn list(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.partitions[slot].listed, true) {
            self.listed.push_back(slot);
        }
    }

    /// Ends the lingering of all batches so far, and returns an id above theirs.
    pub fn hurry(&mut self) -> u64 {
        self.hurry_below = self.next_id;
        self.next_id
    }

    pub fn is_resolved_below(&self, id: u64) -> bool {
        self.unresolved.first().is_none_or(|&oldest| oldest >= id)
    }

    /// Removes the oldest batch that is not in flight.
    pub fn take_oldest(&mut self) -> Option<Batch> {
        let fronts = self.listed.iter().filter_map(|&slot| self.partitions[slot].queue.front());
        let slot = fronts.min_by_key(|batch| batch.id)?.slot;
        self.partitions[slot].queue.pop_front()
    }

    /// Refuses further records, and removes all batches that are not in flight.
    pub fn close(&mut self) -> Vec<Batch> {
        self.closed = true;
        self.partitions.iter_mut().flat_map(|partition| partition.queue.drain(..)).collect()
    }

    /// Takes what is due: at most one request for each broker that `accepts` one.
    pub fn drain(&mut self, now: Instant, mut accepts: impl FnMut(BrokerId) -> bool) -> Plan {
        let mut plan = Plan::default();
        // Those that were served go last, so that a full request does not always leave out the same.
        let mut served = Vec::new();
        for _ in 0..self.listed.len() {
            let Some(slot) = self.listed.pop_front() else { break };
            self.expire(slot, now, &mut plan);
            let sent = self.offer(slot, now, &mut accepts, &mut plan);
            let partition = &mut self.partitions[slot];
            partition.listed = !partition.queue.is_empty();
            match (partition.listed, sent) {
                (true, true) => served.push(slot),
                (true, false) => self.listed.push_back(slot),
                (false, _) => {}
            }
        }
        self.listed.extend(served);
        plan
    }

    fn expire(&mut self, slot: usize, now: Instant, plan: &mut Plan) {
        let (partition, limit) = (&mut self.partitions[slot], self.config.delivery_timeout);
        while let Some(batch) = partition.queue.pop_front_if(|batch| after(batch.created, limit) <= now) {
            plan.expired.push((batch, Error::timed_out("delivering", limit, partition.trouble.clone())));
        }
        if let Some(batch) = partition.queue.front() {
            plan.wake_by(after(batch.created, limit));
        }
    }

    /// Adds the partition's first batch to the plan, if it is due and nothing holds it back.
    fn offer(
        &mut self,
        slot: usize,
        now: Instant,
        accepts: &mut impl FnMut(BrokerId) -> bool,
        plan: &mut Plan,
    ) -> bool {
        let (partition, config) = (&mut self.partitions[slot], &self.config);
        let Some(batch) = partition.queue.front() else { return false };
        let Some(leader) = partition.route.leader else {
            plan.needs_upkeep = true;
            return false;
        };
        let lingers = !batch.closed && batch.id >= self.hurry_below;
        let due = partition.retry_at.max(lingers.then(|| after(batch.created, config.linger)));
        if let Some(due) = due.filter(|&due| due > now) {
            plan.wake_by(due);
            return false;
        }
        let size = batch.size();
        let too_large =
            plan.requests.get(&leader).is_some_and(|(so_far, _)| so_far + size > config.max_request_size);
        // What is in flight cannot be dropped, so under that policy it gets only half of the buffer.
        let hoards = config.when_full == WhenFull::DropOldest
            && self.in_flight_bytes > 0
            && self.in_flight_bytes + batch.charge > config.buffer_memory / 2;
        if too_large || hoards || !partition.may_send() || !accepts(leader) {
            return false;
        }
        if config.is_idempotent() && !partition.stamp(&mut self.identity) {
            plan.needs_upkeep = true;
            return false;
        }
        let Some(batch) = partition.take_for_sending() else { return false };
        self.in_flight_bytes += batch.charge;
        let request = plan.requests.entry(leader).or_default();
        request.0 += size;
        request.1.push(batch);
        true
    }

    pub fn succeeded(&mut self, batch: &Batch) {
        self.in_flight_bytes -= batch.charge;
        self.partitions[batch.slot].succeeded();
    }

    /// Queues a batch that was in flight for another try, or hands it back as lost.
    pub fn failed(&mut self, batch: Batch, error: &Error, now: Instant) -> Option<Batch> {
        self.in_flight_bytes -= batch.charge;
        self.list(batch.slot);
        self.partitions[batch.slot].failed(batch, error, &self.config, now)
    }

    /// Frees the share of a batch whose outcome has been reported.
    pub fn release(&mut self, batch: Batch, error: Option<Error>) {
        self.used_bytes -= batch.charge;
        self.unresolved.remove(&batch.id);
        if let Some(error) = error {
            self.losses.get_or_insert((0, error)).0 += batch.records as u64;
        }
    }

    /// Notes why the partitions that `leader` leads cannot be sent.
    /// Returns the batches that this fails for good.
    pub fn blame(&mut self, leader: BrokerId, error: &Error) -> Vec<Batch> {
        let mut lost = Vec::new();
        for partition in self.partitions.iter_mut().filter(|partition| partition.route.leader == Some(leader))
        {
            partition.trouble = Some(error.clone());
            if error.is_authentication() {
                lost.extend(partition.queue.drain(..));
            }
        }
        lost
    }

    /// Notes the leader that the refusal of `batch` names, so that the retry need not wait for metadata.
    pub fn redirect(&mut self, batch: &Batch, leader: i32, epoch: i32) {
        let partition = &mut self.partitions[batch.slot];
        if partition.route.follow(leader, epoch) {
            partition.retry_at = None;
        }
    }

    pub fn topic_names(&self) -> Vec<Arc<str>> {
        self.topics.keys().cloned().collect()
    }

    /// Adds a topic to those that the next refresh asks about.
    pub fn want(&mut self, name: &str) {
        self.topics.entry(name.into()).or_default();
    }

    pub fn learn(&mut self, info: &TopicInfo) {
        let topic = self.topics.entry(Arc::clone(&info.name)).or_default();
        for index in topic.slots.len()..info.partitions.len() {
            topic.slots.push(self.partitions.len());
            self.partitions.push(Partition::new(TopicPartition::new(Arc::clone(&info.name), index as i32)));
        }
        for (&slot, index) in topic.slots.iter().zip(0..) {
            let partition = &mut self.partitions[slot];
            let before = partition.route.leader;
            partition.route.update(info.route(index).unwrap_or_default());
            if partition.route.leader != before {
                partition.retry_at = None;
            }
        }
        if topic.count != info.partitions.len() {
            topic.count = info.partitions.len();
            topic.turn = fastrand::usize(..topic.count);
        }
        if self.partitions[topic.slots[topic.turn]].route.leader.is_none() {
            topic.next_turn(&self.partitions);
        }
    }

    /// Makes the next send look the topic up again. Its queued batches wait for it to come back.
    pub fn forget(&mut self, name: &str, error: &Error) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        topic.count = 0;
        for &slot in &topic.slots {
            self.partitions[slot].route.leader = None;
            self.partitions[slot].trouble = Some(error.clone());
        }
        if topic.slots.is_empty() {
            self.topics.remove(name);
        }
    }
}
