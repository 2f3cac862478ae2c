//! Where each leader epoch starts in a log (KIP-101).

use serde::{Deserialize, Serialize};
use shardlog_wire::batch::BatchHeader;
use shardlog_wire::{LeaderEpoch, Offset};

/// Epochs and their start offsets, both rising.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    /// Records that `epoch` starts at `start`, unless it has started already.
    #[inline]
    pub fn begin(&mut self, epoch: LeaderEpoch, start: Offset) {
        if self.latest() != Some(epoch) {
            self.0.retain(|&(earlier, from)| earlier <= epoch && from < start);
            if self.latest() != Some(epoch) {
                self.0.push((epoch, start));
            }
        }
    }

    /// Takes note of a batch that has its epoch already, and follows a log that ends at `end`. An epoch
    /// that began there and wrote nothing is forgotten: its leader has been replaced.
    #[inline]
    pub fn follow(&mut self, header: &BatchHeader, end: Offset) {
        if let Some(epoch) = header.leader_epoch() {
            self.truncate(end);
            self.begin(epoch, header.base_offset.max(end));
        }
    }

    #[inline]
    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    /// Where each epoch starts that another may have come before.
    pub fn boundaries(&self) -> impl Iterator<Item = Offset> {
        self.0.iter().filter(|&&(epoch, _)| epoch > LeaderEpoch(0)).map(|&(_, start)| start)
    }

    /// Forgets the epochs that have no record before `end`.
    #[inline]
    pub fn truncate(&mut self, end: Offset) {
        while self.0.pop_if(|(_, start)| *start >= end).is_some() {}
    }

    /// The epoch that wrote, or will write, `offset`.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.iter().rfind(|&&(_, start)| start <= offset).map(|&(epoch, _)| epoch)
    }

    /// The latest epoch up to `wanted`, and where it ends (KIP-279). `None` if `wanted` is in the future.
    pub fn end_of(&self, wanted: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let later = self.0.partition_point(|&(epoch, _)| epoch <= wanted);
        let known = later.checked_sub(1).map(|index| self.0[index].0);
        match self.0.get(later) {
            Some(&(_, next_start)) => Some((known.unwrap_or(wanted), next_start)),
            None => (known == Some(wanted)).then_some((wanted, log_end)),
        }
    }

    /// The records from `end` on are gone; the current epoch starts there at the latest.
    pub fn cut_back(&mut self, end: Offset) {
        if let Some((epoch, start)) = self.0.pop() {
            self.begin(epoch, start.min(end));
        }
    }

    /// Forgets the epochs that lie wholly before `start`.
    pub fn cut_front(&mut self, start: Offset) {
        let current = self.0.partition_point(|&(_, from)| from <= start).saturating_sub(1);
        self.0.drain(..current);
        if let Some((_, from)) = self.0.first_mut() {
            *from = start.max(*from);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epochs_end_is_the_start_of_the_next_that_wrote() {
        let mut epochs = Epochs::default();
        for (epoch, start) in [(1, 10), (2, 20), (4, 20), (6, 30), (6, 35)] {
            epochs.begin(LeaderEpoch(epoch), Offset(start));
        }
        let end = |epoch| epochs.end_of(LeaderEpoch(epoch), Offset(40)).map(|(epoch, end)| (epoch.0, end.0));
        let ends: Vec<_> = (0..8).map(end).collect();
        let known = [(0, 10), (1, 20), (1, 20), (1, 20), (4, 30), (4, 30), (6, 40)];
        assert_eq!(ends, known.map(Some).into_iter().chain([None]).collect::<Vec<_>>());
        assert_eq!(
            [9, 29, 30].map(|offset| epochs.at(Offset(offset))),
            [None, Some(LeaderEpoch(4)), Some(LeaderEpoch(6))]
        );
    }
}
