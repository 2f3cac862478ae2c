//! Offsets that are committed within transactions.

use shardlog_wire::batch::Marker;
use shardlog_wire::{LeaderEpoch, ProducerId};

use super::*;
use crate::transactions::Identity;

impl Scenario {
    fn commit_within(&mut self, id: i64, epoch: i16, offset: i64) -> Reply {
        let (count, commit) =
            (self.coordinator.marker_count(), self.commit_of(&outsider(), "orders", [0], offset));
        self.call(Request::CommitWithin(Identity { id: ProducerId(id), epoch }, count, commit))
    }

    fn mark(&mut self, id: i64, epoch: i16, commits: bool) -> Reply {
        let marker = Marker { producer: ProducerId(id), epoch, commits, coordinator_epoch: LeaderEpoch(0) };
        self.call(Request::Mark { marker, has_new_epoch: epoch > 0 })
    }

    /// The offset and whether one is pending, which a reload must agree with.
    #[track_caller]
    fn seen(&mut self) -> (Option<i64>, bool) {
        let look = |s: &Self| (s.offset("orders"), s.coordinator.pending_finder(GROUP)("orders", 0));
        let live = look(self);
        self.crash();
        assert_eq!(look(self), live);
        live
    }
}

#[test]
fn an_offset_shows_only_once_its_transaction_commits() {
    let mut s = Scenario::new();
    for (offset, commits, before, after) in [(5, true, None, Some(5)), (8, false, Some(5), Some(5))] {
        s.commit_within(1, 0, offset).unwrap();
        assert_eq!(s.seen(), (before, true));
        s.mark(1, 0, commits).unwrap();
        assert_eq!(s.seen(), (after, false));
    }
}

#[test]
fn of_racing_commits_the_later_record_wins() {
    let mut s = Scenario::new();
    s.commit_within(1, 0, 1).unwrap();
    s.commit(&outsider(), "orders", 2).unwrap();
    s.mark(1, 0, true).unwrap();
    assert_eq!(s.seen(), (Some(2), false));

    s.commit_within(1, 0, 3).unwrap();
    s.commit_within(2, 0, 4).unwrap();
    s.mark(2, 0, true).unwrap();
    s.mark(1, 0, true).unwrap();
    assert_eq!(s.seen(), (Some(4), false));
}

#[test]
fn a_pending_offset_does_not_expire_but_goes_with_its_group() {
    let mut s = Scenario::new();
    s.commit(&outsider(), "orders", 1).unwrap();
    s.commit_within(1, 0, 2).unwrap();
    s.advance(DAY * 8);
    assert_eq!(s.seen(), (Some(1), true));
    s.call(Request::DeleteGroup).unwrap();
    s.mark(1, 0, true).unwrap();
    assert_eq!((s.seen(), s.budget.used_bytes()), ((None, false), 0));
}

#[test]
fn a_commit_that_a_marker_overtook_must_be_confirmed_again() {
    let mut s = Scenario::new();
    let count = s.coordinator.marker_count();
    s.mark(1, 0, false).unwrap();
    let commit = |s: &mut Scenario, id| {
        let commit = s.commit_of(&outsider(), "orders", [0], 1);
        s.call(Request::CommitWithin(Identity { id: ProducerId(id), epoch: 0 }, count, commit)).map(drop)
    };
    assert_eq!((commit(&mut s, 1), commit(&mut s, 2)), (Err(ErrorCode::ConcurrentTransactions), Ok(())));
}

#[test]
fn a_repeated_marker_does_not_end_the_next_transaction() {
    let mut s = Scenario::new();
    s.commit_within(1, 1, 7).unwrap();
    assert_eq!(s.mark(1, 1, true), Ok(Answer::Done));
    assert_eq!(s.mark(1, 0, true), Err(ErrorCode::InvalidProducerEpoch));
    assert_eq!(s.seen(), (None, true));
}
