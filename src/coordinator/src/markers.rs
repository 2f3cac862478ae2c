//! The transactions that have offsets in this partition, and the markers that end them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use shardlog_wire::batch::Marker;
use shardlog_wire::{ErrorCode, ProducerId};

use crate::budget::Charge;
use crate::record::Record;
use crate::transactions::Identity;
use crate::writes::{Framing, Then, Write};
use crate::{Answer, Coordinator, Name, RequestId};

/// A commit that has been overtaken by more markers than this must be confirmed again.
const REMEMBERED_MARKERS: usize = 256;
const TRANSACTION_BYTES: usize = 1024;
const KEY_BYTES: usize = 96;

/// How many markers a coordinator had been sent at some moment. Each coordinator starts at a random number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MarkerCount(u64);

#[derive(Debug)]
struct Open {
    epoch: i16,
    /// Each a group, and a topic and partition.
    offsets: BTreeSet<(Name, (Name, i32))>,
    bytes: usize,
    charge: Charge,
}

#[derive(Debug)]
pub(crate) struct Markers {
    /// As the committed log has them.
    open: BTreeMap<ProducerId, Open>,
    count: u64,
    /// The producers of the last markers, newest first.
    latest: VecDeque<ProducerId>,
}

impl Markers {
    pub fn new(count: u64) -> Self {
        Self { open: BTreeMap::new(), count, latest: VecDeque::new() }
    }

    pub fn may_have_ended(&self, producer: ProducerId, since: MarkerCount) -> bool {
        let missed = usize::try_from(self.count.wrapping_sub(since.0)).unwrap_or(usize::MAX);
        missed > self.latest.len() || self.latest.iter().take(missed).any(|&it| it == producer)
    }
}

impl Coordinator {
    pub fn marker_count(&self) -> MarkerCount {
        MarkerCount(self.markers.count)
    }

    pub(crate) fn queue_marker(&mut self, request: RequestId, marker: Marker, has_new_epoch: bool) {
        let Markers { count, latest, .. } = &mut self.markers;
        *count = count.wrapping_add(1);
        latest.truncate(REMEMBERED_MARKERS - 1);
        latest.push_front(marker.producer);
        self.cx.writes.push_marker(marker, has_new_epoch, request);
    }

    /// For a marker at the head of the queue, when the commits before it have been applied.
    pub(crate) fn decide_marker(&self, request: RequestId, marker: Marker, has_new_epoch: bool) -> Write {
        let done = Then::Reply { request, answer: Answer::Done, _room: None };
        match self.markers.open.get(&marker.producer).map(|open| open.epoch) {
            Some(epoch) if marker.epoch < epoch => {
                Write::new(Vec::new(), Then::Refuse(request, ErrorCode::InvalidProducerEpoch))
            }
            // It repeats the marker of the transaction before.
            Some(epoch) if marker.epoch == epoch && has_new_epoch => Write::new(Vec::new(), done),
            // Even with nothing to end, it tells the log of its coordinator, which shuts out the one before.
            _ => Write::new(Vec::new(), done).framed(Framing::Marker(marker)),
        }
    }

    /// A transaction's batch is committed, or replayed. Its records follow.
    pub(crate) fn open(&mut self, producer: Identity) {
        self.markers.open.entry(producer.id).or_insert_with(|| Open {
            epoch: producer.epoch,
            offsets: BTreeSet::new(),
            bytes: TRANSACTION_BYTES,
            charge: self.cx.budget.charge(TRANSACTION_BYTES),
        });
    }

    pub(crate) fn apply_within(&mut self, producer: Identity, record: Record) {
        let Record::Offset { group, topic, partition, value: Some(offset) } = record else { return };
        let key = (topic, partition);
        self.groups.create_if_absent(&group, &self.cx.budget);
        self.groups.update(&group, |group| group.offsets.insert_pending(producer.id, &key, offset));
        let Some(open) = self.markers.open.get_mut(&producer.id) else { return };
        let bytes = KEY_BYTES + group.len() + key.0.len();
        open.bytes += if open.offsets.insert((group, key)) { bytes } else { 0 };
        open.charge.set(open.bytes);
    }

    pub(crate) fn apply_marker(&mut self, marker: Marker) {
        for (group, key) in
            self.markers.open.remove(&marker.producer).map(|it| it.offsets).unwrap_or_default()
        {
            self.groups
                .update(&group, |group| group.offsets.end_pending(marker.producer, &key, marker.commits));
        }
    }
}
