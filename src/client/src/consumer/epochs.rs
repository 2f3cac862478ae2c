//! The leader epochs of the records that a consumer has read, by which it finds out that an unclean
//! election has taken some of them back (KIP-320).

use crate::{LeaderEpoch, Offset};

/// A cut from further back is still noticed, but the broker alone then says where it is.
const REMEMBERED: usize = 16;

/// Each epoch with the first offset seen in it. Both rise.
#[derive(Debug, Default)]
pub(super) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    /// Notes that the record at `offset`, the latest so far, is of `epoch`.
    pub fn note(&mut self, epoch: LeaderEpoch, offset: Offset) {
        // Records that were dropped from the buffer come again.
        self.0.retain(|&(known, _)| known <= epoch);
        if self.0.last().is_some_and(|&(last, _)| last == epoch) {
            return;
        }
        if self.0.len() == REMEMBERED {
            self.0.remove(0);
        }
        self.0.push((epoch, offset));
    }

    /// The epoch of the last record before `position`.
    pub fn before(&self, position: Offset) -> Option<LeaderEpoch> {
        self.0.iter().rev().find(|&&(_, start)| start < position).map(|&(epoch, _)| epoch)
    }

    /// Takes the leader's word that its log has `epoch` up to `end`, and none between that and the one that
    /// was read last. Returns the offset up to which what was read is still in the log.
    pub fn cut(&mut self, position: Offset, epoch: LeaderEpoch, end: Offset) -> Offset {
        let first_unknown = self.0.iter().find(|&&(read, _)| read > epoch).map(|&(_, start)| start);
        let shared = first_unknown.map_or(end, |start| start.min(end)).min(position);
        // An answer that cuts nothing would only be given again.
        self.0.retain(|&(_, start)| start < shared && shared < position);
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(batches: &[(i32, i64)]) -> Epochs {
        let mut epochs = Epochs::default();
        batches.iter().for_each(|&(epoch, offset)| epochs.note(LeaderEpoch(epoch), Offset(offset)));
        epochs
    }

    #[test]
    fn a_position_has_the_epoch_of_the_record_before_it() {
        let epochs = read(&[(1, 0), (1, 5), (3, 10)]);
        let found = [0, 1, 10, 11].map(|position| epochs.before(Offset(position)).map(|epoch| epoch.0));
        assert_eq!(found, [None, Some(1), Some(1), Some(3)]);
    }

    #[test]
    fn a_shorter_epoch_is_cut_where_the_leader_says() {
        let mut epochs = read(&[(1, 0), (3, 10)]);
        assert_eq!(epochs.cut(Offset(20), LeaderEpoch(3), Offset(14)), Offset(14));
        assert_eq!(epochs.before(Offset(14)), Some(LeaderEpoch(3)));
    }

    #[test]
    fn an_epoch_that_the_leader_never_had_is_cut_whole_even_if_its_log_is_longer() {
        let mut epochs = read(&[(1, 0), (3, 10)]);
        assert_eq!(epochs.cut(Offset(20), LeaderEpoch(1), Offset(50)), Offset(10));
        assert_eq!(epochs.before(Offset(10)), Some(LeaderEpoch(1)));
    }

    #[test]
    fn only_the_latest_epochs_are_kept() {
        let epochs = read(&Vec::from_iter((0..1000).map(|epoch| (epoch, i64::from(epoch)))));
        assert_eq!((epochs.0.len(), epochs.before(Offset(1000))), (REMEMBERED, Some(LeaderEpoch(999))));
    }
}
