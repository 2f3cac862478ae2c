//! KIP-848 groups.

use std::collections::BTreeSet;

use super::*;

pub fn joining(id: &str) -> Beat {
    Beat {
        member_id: id.into(),
        rebalance_timeout: Some(REBALANCE_TIMEOUT),
        topics: Some(["orders".into()].into()),
        owned: Some(BTreeSet::new()),
        ..Beat::default()
    }
}

fn beat(id: &str, epoch: i32) -> Beat {
    Beat { member_id: id.into(), epoch, ..Beat::default() }
}

fn as_instance(instance: &str, beat: Beat) -> Beat {
    Beat { instance_id: Some(instance.into()), ..beat }
}

impl Scenario {
    fn of_four_partitions() -> Self {
        let mut s = Self::new();
        s.topics.more_partitions = 3;
        s
    }

    /// The epoch, and the assigned partitions' indexes if they were sent. A reload must change nothing.
    #[track_caller]
    fn beat(&mut self, beat: Beat) -> Result<(i32, Option<Vec<i32>>), ErrorCode> {
        let reply = self.call(Request::Beat(beat));
        let reloaded = self.replayed(Budget::new(0));
        assert_eq!(reloaded.describe_consumers(GROUP), self.coordinator.describe_consumers(GROUP));
        let Answer::Beaten(Beaten { epoch, assignment, .. }) = reply? else { panic!("another answer") };
        Ok((epoch, assignment.map(|all| all.iter().map(|it| it.1).collect())))
    }

    fn owning(&self, id: &str, epoch: i32, indexes: &[i32]) -> Beat {
        let topic = self.topics.ids["orders"];
        Beat { owned: Some(indexes.iter().map(|&index| (topic, index)).collect()), ..beat(id, epoch) }
    }

    fn consumers(&self) -> ConsumerDescription {
        self.coordinator.describe_consumers(GROUP).unwrap()
    }
}

#[test]
fn a_partition_changes_hands_only_once_its_owner_has_let_go() {
    let mut s = Scenario::of_four_partitions();
    assert_eq!(s.beat(joining("a")), Ok((1, Some(vec![0, 1, 2, 3]))));
    assert_eq!(s.beat(joining("b")), Ok((2, Some(vec![]))));
    assert_eq!(s.beat(beat("a", 1)), Ok((1, Some(vec![0, 1]))));
    assert_eq!(s.beat(s.owning("a", 1, &[0, 1, 2])), Ok((1, None)));
    assert_eq!((s.beat(beat("b", 2)), s.consumers().state), (Ok((2, None)), GroupState::Reconciling));
    assert_eq!(s.beat(s.owning("a", 1, &[0, 1])), Ok((2, None)));
    assert_eq!((s.beat(beat("b", 2)), s.consumers().state), (Ok((2, Some(vec![2, 3]))), GroupState::Stable));

    assert_eq!(s.beat(s.owning("a", 1, &[0])), Ok((2, None)), "it missed a reply");
    assert_eq!(s.beat(s.owning("a", 1, &[2])), Err(ErrorCode::FencedMemberEpoch));
    assert_eq!(s.beat(beat("a", 3)), Err(ErrorCode::FencedMemberEpoch));
    assert_eq!(s.beat(beat("c", 2)), Err(ErrorCode::UnknownMemberId));
}

#[test]
fn a_member_that_never_lets_go_is_removed() {
    let mut s = Scenario::of_four_partitions();
    s.beat(joining("a")).unwrap();
    s.beat(joining("b")).unwrap();
    for _ in 0..6 {
        s.beat(beat("a", 1)).unwrap();
        s.beat(beat("b", 2)).unwrap();
        s.advance(REBALANCE_TIMEOUT / 6);
    }
    assert_eq!(s.beat(beat("a", 1)), Err(ErrorCode::UnknownMemberId));
    assert_eq!(s.beat(beat("b", 2)), Ok((3, Some(vec![0, 1, 2, 3]))));
}

#[test]
fn a_static_member_comes_back_to_its_partitions() {
    let mut s = Scenario::of_four_partitions();
    s.beat(as_instance("x", joining("a"))).unwrap();
    assert_eq!(s.beat(as_instance("x", joining("b"))), Err(ErrorCode::UnreleasedInstanceId));
    assert_eq!(s.beat(as_instance("x", beat("a", -2))), Ok((-2, None)));
    assert_eq!(s.beat(as_instance("x", joining("b"))), Ok((1, Some(vec![0, 1, 2, 3]))));
    assert_eq!(s.beat(as_instance("x", beat("a", 1))), Err(ErrorCode::FencedInstanceId));
}

#[test]
fn a_regex_follows_the_topics() {
    let mut s = Scenario::new();
    assert_eq!(
        s.beat(Beat { topics: None, regex: Some("o.*s|fund".into()), ..joining("a") }),
        Ok((1, Some(vec![0])))
    );
    s.topics.create("offers");
    assert_eq!(s.beat(beat("a", 1)), Ok((2, Some(vec![0, 0]))));
    s.crash();
    assert_eq!(s.beat(beat("a", 2)), Ok((2, None)), "a reload is no reason to assign");
    assert!(Pattern::new("a)|(b").is_err() && Pattern::new("(a{1000}){1000}").is_err());
}

#[test]
fn a_commit_may_have_an_old_epoch_for_a_partition_that_stayed() {
    let mut s = Scenario::new();
    s.beat(joining("a")).unwrap();
    s.beat(Beat { topics: Some(["orders".into(), "refunds".into()].into()), ..beat("a", 1) }).unwrap();
    let at = |epoch| Caller {
        member_id: Some("a".into()),
        instance_id: None,
        generation: Some(Generation(epoch)),
    };
    assert_eq!((s.commit(&at(1), "orders", 1), s.commit(&at(2), "refunds", 1)), (Ok(()), Ok(())));
    for (epoch, topic) in [(1, "refunds"), (3, "orders")] {
        assert_eq!(s.commit(&at(epoch), topic, 1), Err(ErrorCode::StaleMemberEpoch));
    }
    assert_eq!(s.commit(&outsider(), "orders", 1), Err(ErrorCode::UnknownMemberId));
}

#[test]
fn a_group_keeps_its_offsets_through_both_changes_of_protocol() {
    let mut s = Scenario::new();
    let [old] = s.assigning([with_metadata([b"\0\0", &subscription(&["orders"])[2..]].concat())]);
    s.sync(&old, &[]);
    s.commit(&old, "orders", 7).unwrap();
    s.beat(joining("a")).unwrap();
    assert_eq!((s.heartbeat(&old), s.consumers().members.len()), (Err(ErrorCode::RebalanceInProgress), 2));
    s.beat(beat("a", -1)).unwrap();
    assert_eq!((s.state(), s.member_count()), (Some(GroupState::PreparingRebalance), 1));
    s.crash();
    assert_eq!((s.member_count(), s.offset("orders")), (1, Some(7)));
}

#[test]
fn a_group_that_assigns_something_else_stays_classic() {
    let mut s = Scenario::new();
    s.stable([Join { protocol_type: "connect".into(), ..consumer() }]);
    assert_eq!(s.beat(joining("a")), Err(ErrorCode::GroupIdNotFound));
    assert_eq!(s.state(), Some(GroupState::Stable));
}
