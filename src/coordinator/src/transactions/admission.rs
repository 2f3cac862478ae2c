//! A leader's check that a transactional batch belongs to an open transaction (KIP-890).
//!
//! A batch that came after its transaction's marker would open one that nobody ends, or join the next. So a
//! producer's first batch waits until its coordinator has confirmed the transaction, and that holds until the next
//! marker. Other producers do not wait. Nothing here is stored: a new leader asks again.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use shardlog_wire::{ErrorCode, ProducerId};

use super::Identity;

/// Clients can invent producer ids.
const NEWCOMERS: usize = 256;

/// What to ask a producer's coordinator, and to give back with the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    pub producer: Identity,
    serial: u64,
}

pub enum Offered<T> {
    /// Append it, ahead of any marker that comes later.
    Passed(T),
    /// It waits. If there is a question, ask it.
    Held(Option<Question>),
}

#[derive(Debug)]
enum Admission<T> {
    Confirmed { epoch: i16 },
    Asking { serial: u64, is_overtaken: bool, held: Vec<(i16, T)> },
}

/// One partition's. A `T` is a batch.
#[derive(Debug)]
pub struct Admissions<T> {
    by_producer: BTreeMap<ProducerId, Admission<T>>,
    /// The epoch and the lowest sequence of producers that the log did not know.
    newcomers: BTreeMap<ProducerId, (i16, i32)>,
    questions: u64,
}

impl<T> Admissions<T> {
    /// `seed` must differ from that of any earlier one whose answers may still come.
    pub fn new(seed: u64) -> Self {
        Self { by_producer: BTreeMap::new(), newcomers: BTreeMap::new(), questions: seed }
    }

    /// For a producer that the log does not know, and so would let start anywhere. Returns the lowest sequence that
    /// it has offered in this epoch: a batch that was refused for now must not be overtaken.
    pub fn first_sequence(&mut self, producer: Identity, offered: i32) -> i32 {
        if self.newcomers.len() >= NEWCOMERS && !self.newcomers.contains_key(&producer.id) {
            self.newcomers.pop_first();
        }
        let (epoch, lowest) = self.newcomers.entry(producer.id).or_insert((producer.epoch, offered));
        match producer.epoch.cmp(epoch) {
            Ordering::Less => return offered,
            Ordering::Equal => *lowest = offered.min(*lowest),
            Ordering::Greater => (*epoch, *lowest) = (producer.epoch, offered),
        }
        *lowest
    }

    pub fn offer(&mut self, producer: Identity, batch: T) -> Offered<T> {
        match self.by_producer.get_mut(&producer.id) {
            Some(Admission::Confirmed { epoch }) if *epoch == producer.epoch => Offered::Passed(batch),
            Some(Admission::Asking { held, .. }) => {
                held.push((producer.epoch, batch));
                Offered::Held(None)
            }
            _ => {
                self.questions = self.questions.wrapping_add(1);
                let (serial, held) = (self.questions, vec![(producer.epoch, batch)]);
                self.by_producer.insert(producer.id, Admission::Asking { serial, is_overtaken: false, held });
                Offered::Held(Some(Question { producer, serial }))
            }
        }
    }

    /// A marker of this producer's is about to be appended.
    pub fn note_marker(&mut self, producer: ProducerId) {
        self.newcomers.remove(&producer);
        match self.by_producer.get_mut(&producer) {
            Some(Admission::Asking { is_overtaken, .. }) => *is_overtaken = true,
            _ => _ = self.by_producer.remove(&producer),
        }
    }

    /// Returns the batches that waited, in order, each to be offered again or else refused.
    pub fn answer(
        &mut self,
        question: Question,
        outcome: Result<(), ErrorCode>,
    ) -> Vec<(T, Result<(), ErrorCode>)> {
        let Identity { id, epoch } = question.producer;
        let Some(Admission::Asking { serial, is_overtaken, held }) = self.by_producer.get_mut(&id) else {
            return Vec::new();
        };
        if *serial != question.serial {
            return Vec::new();
        }
        let held = std::mem::take(held);
        match outcome {
            Ok(()) if !*is_overtaken => self.by_producer.insert(id, Admission::Confirmed { epoch }),
            _ => self.by_producer.remove(&id),
        };
        held.into_iter().map(|(its, batch)| (batch, if its == epoch { outcome } else { Ok(()) })).collect()
    }

    /// Forgets everything, as a leader must whose term has ended. Returns the batches that waited.
    pub fn clear(&mut self) -> Vec<T> {
        self.newcomers.clear();
        let held =
            std::mem::take(&mut self.by_producer).into_values().flat_map(|admission| match admission {
                Admission::Asking { held, .. } => held,
                Admission::Confirmed { .. } => Vec::new(),
            });
        held.map(|(_, batch)| batch).collect()
    }
}
