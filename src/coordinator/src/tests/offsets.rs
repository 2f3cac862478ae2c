//! Committing offsets, and every way in which they go.

use ErrorCode::*;

use super::*;

const RETENTION: Duration = Duration::from_hours(7 * 24);
const CHECK_INTERVAL: Duration = Duration::from_mins(10);

fn delete_offsets(topics: &[&str]) -> Request {
    Request::DeleteOffsets(topics.iter().map(|&topic| (topic.into(), 0)).collect())
}

/// A scenario in which a member can stay for a week with few heartbeats.
fn patient() -> (Scenario, Join) {
    let config = Config { max_session_timeout: DAY * 20, ..Config::default() };
    (Scenario::with(config, usize::MAX), Join { session_timeout: DAY * 20, ..consumer() })
}

#[test]
fn a_commit_is_neither_acknowledged_nor_seen_before_the_log_has_it() {
    let mut s = Scenario::new();
    s.log_is_stalled = true;
    let commit = s.send_commit(&outsider(), "orders", 5);
    assert!(s.is_parked(commit));
    assert_eq!((s.offset("orders"), s.state()), (None, None));
    s.commit_append();
    assert!(s.reply(commit).is_ok());
    assert_eq!((s.offset("orders"), s.state()), (Some(5), Some(GroupState::Empty)));
}

#[test]
fn commits_that_queue_up_share_one_append_and_the_last_wins() {
    let mut s = Scenario::new();
    s.log_is_stalled = true;
    for offset in [1, 9, 8, 7] {
        s.send_commit(&outsider(), "orders", offset);
    }
    s.unstall_log();
    assert_eq!((s.log.len(), s.offset("orders")), (2, Some(7)));
    s.crash();
    assert_eq!(s.offset("orders"), Some(7));
}

#[test]
fn failed_writes_change_nothing() {
    let mut s = Scenario::new();
    s.commit(&outsider(), "orders", 5).unwrap();
    let used = s.budget.used_bytes();
    s.log_is_stalled = true;
    let requests = [
        s.send_commit(&outsider(), "refunds", 6),
        s.send(delete_offsets(&["orders"])),
        s.send(Request::DeleteGroup),
    ];
    s.reject_append();
    assert!(requests.iter().all(|&request| s.reply(request) == Err(NotCoordinator)));
    assert_eq!((s.offset("orders"), s.offset("refunds"), s.budget.used_bytes()), (Some(5), None, used));
    s.unstall_log();
    s.stable([consumer()]);
}

#[test]
fn only_current_members_commit_and_not_while_an_assignment_is_due() {
    let mut s = Scenario::new();
    let ghost = Caller { generation: Some(Generation(1)), ..outsider() };
    assert_eq!(s.commit(&ghost, "orders", 1), Err(GroupIdNotFound));

    let [member] = s.stable([consumer()]);
    assert_eq!(s.commit(&member, "orders", 2), Ok(()));
    assert_eq!(s.commit(&outsider(), "orders", 3), Err(UnknownMemberId));
    assert_eq!(s.commit(&Caller { generation: None, ..member.clone() }, "orders", 4), Err(IllegalGeneration));

    s.join(consumer());
    assert_eq!(s.commit(&member, "orders", 5), Ok(()), "a commit on revoking");
    let rejoin = s.join(again(&member));
    assert_eq!(s.commit(&caller(&s.joined(rejoin)), "orders", 6), Err(RebalanceInProgress));
    assert_eq!(s.commit(&member, "orders", 7), Err(IllegalGeneration));
    assert_eq!(s.offset("orders"), Some(5));
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    let mut s = Scenario::new();
    let [member] = s.stable([consumer()]);
    for offset in 0..3 {
        s.advance(SESSION - MILLI);
        assert_eq!(s.commit(&member, "orders", offset), Ok(()));
    }
}

#[test]
fn long_metadata_fails_its_own_partition() {
    let mut s = Scenario::new();
    let mut commit = s.commit_of(&outsider(), "orders", [0, 1], 5);
    commit.partitions[0].metadata = "é".repeat(4096).into();
    commit.partitions[1].metadata = "m".repeat(4097).into();
    assert_eq!(s.call(Request::Commit(commit)), Ok(Answer::Each(vec![Ok(()), Err(OffsetMetadataTooLarge)])));
    assert_eq!((s.offset("orders"), s.stored_offsets()), (Some(5), 1));
}

#[test]
fn offsets_can_be_deleted_only_where_no_member_reads() {
    let mut s = Scenario::new();
    assert_eq!(s.call(delete_offsets(&["orders"])), Err(GroupIdNotFound));
    let [member] = s.stable([consumer()]);
    s.commit(&member, "orders", 1).unwrap();
    s.commit(&member, "refunds", 2).unwrap();
    let outcomes = s.call(delete_offsets(&["orders", "refunds"]));
    assert_eq!(outcomes, Ok(Answer::Each(vec![Err(GroupSubscribedToTopic), Ok(())])));
    s.crash();
    assert_eq!((s.offset("orders"), s.offset("refunds")), (Some(1), None));

    s.group = "unreadable".into();
    s.stable([with_metadata("?")]);
    assert_eq!(s.call(delete_offsets(&["refunds"])), Ok(Answer::Each(vec![Err(GroupSubscribedToTopic)])));
    s.group = "workers".into();
    s.stable([Join { protocol_type: "connect".into(), ..consumer() }]);
    assert_eq!(s.call(delete_offsets(&["refunds"])), Err(NonEmptyGroup));
}

#[test]
fn deleting_a_group_takes_the_commits_before_it_and_spares_those_after() {
    let mut s = Scenario::new();
    let [member] = s.stable([consumer()]);
    assert_eq!(s.call(Request::DeleteGroup), Err(NonEmptyGroup));
    s.log_is_stalled = true;
    s.send_commit(&member, "orders", 1);
    s.leave(&member);
    let delete = s.send(Request::DeleteGroup);
    s.send_commit(&outsider(), "refunds", 2);
    assert_eq!(s.call(Request::Join(consumer())), Err(CoordinatorNotAvailable));
    s.unstall_log();
    assert_eq!(s.reply(delete), Ok(Answer::Done));

    for _ in ["live", "reloaded"] {
        assert_eq!((s.offset("orders"), s.offset("refunds")), (None, Some(2)));
        assert_eq!(s.coordinator.describe(GROUP).unwrap().protocol_type, None);
        s.crash();
    }
    assert_eq!([(); 2].map(|()| s.call(Request::DeleteGroup)), [Ok(Answer::Done), Err(GroupIdNotFound)]);
}

#[test]
fn very_many_offsets_go_in_batches_that_a_consumer_can_fetch() {
    let all = || (0..30_000).map(|partition| (Name::from("orders"), partition)).collect();
    for way in ["group", "offsets", "expiry"] {
        let mut s = Scenario::new();
        s.call(Request::Commit(s.commit_of(&outsider(), "orders", 0..30_000, 1))).unwrap();
        match way {
            "group" => drop(s.call(Request::DeleteGroup).unwrap()),
            "offsets" => drop(s.call(Request::DeleteOffsets(all())).unwrap()),
            _ => {
                s.now.unix_ms += RETENTION.as_millis() as i64;
                s.advance(CHECK_INTERVAL);
            }
        }
        assert!(s.log.len() > 3 && s.log[1..].iter().all(|batch| batch.len() < 1 << 20), "{way}");
        s.crash();
        assert_eq!(s.stored_offsets(), 0, "{way}");
    }
}

#[test]
fn offsets_outside_a_group_expire_one_by_one_and_the_group_with_the_last() {
    let mut s = Scenario::new();
    s.commit(&outsider(), "orders", 1).unwrap();
    s.advance(DAY);
    s.commit(&outsider(), "refunds", 2).unwrap();
    s.advance(RETENTION - DAY - MILLI);
    assert_eq!(s.offset("orders"), Some(1));
    s.advance(CHECK_INTERVAL);
    assert_eq!((s.offset("orders"), s.offset("refunds")), (None, Some(2)));
    s.advance(DAY);
    s.crash();
    assert_eq!(s.state(), None);
}

#[test]
fn a_live_group_keeps_what_it_subscribes_to_and_retention_starts_when_it_empties() {
    let (mut s, join) = patient();
    let [member] = s.stable([join]);
    s.commit(&member, "orders", 1).unwrap();
    s.commit(&member, "refunds", 2).unwrap();
    s.advance(RETENTION + DAY);
    assert_eq!((s.offset("orders"), s.offset("refunds")), (Some(1), None));

    s.leave(&member);
    s.advance(DAY);
    s.crash();
    s.advance(RETENTION - DAY - MILLI);
    assert_eq!(s.offset("orders"), Some(1));
    s.advance(CHECK_INTERVAL);
    assert_eq!(s.state(), None);
}

#[test]
fn a_live_group_of_another_kind_keeps_every_offset() {
    let (mut s, join) = patient();
    let [member] = s.stable([Join { protocol_type: "connect".into(), ..join }]);
    s.commit(&member, "refunds", 2).unwrap();
    s.advance(RETENTION + DAY);
    assert_eq!(s.offset("refunds"), Some(2));
}

#[test]
fn a_retention_that_the_client_names_overrides_the_brokers() {
    let mut s = Scenario::new();
    for (topic, retention_ms) in [("orders", 1000), ("refunds", i64::MAX)] {
        s.send(Request::Commit(Commit {
            retention_ms: Some(retention_ms),
            ..s.commit_of(&outsider(), topic, [0], 1)
        }));
    }
    s.crash();
    s.advance(CHECK_INTERVAL);
    assert_eq!(s.offset("orders"), None);
    s.advance(RETENTION);
    assert_eq!(s.offset("refunds"), Some(1));
}

#[test]
fn a_commit_that_races_with_expiry_survives() {
    let mut s = Scenario::new();
    s.commit(&outsider(), "orders", 1).unwrap();
    s.log_is_stalled = true;
    s.advance(RETENTION);
    assert!(s.appending.is_some());
    s.send_commit(&outsider(), "orders", 2);
    s.unstall_log();
    assert_eq!(s.offset("orders"), Some(2));
    s.crash();
    assert_eq!(s.offset("orders"), Some(2));
}

#[test]
fn a_deleted_topics_offsets_vanish_at_once_and_then_leave_the_log() {
    let mut s = Scenario::new();
    s.commit(&outsider(), "orders", 1).unwrap();
    s.commit(&outsider(), "refunds", 2).unwrap();
    s.topics.ids.remove("orders");
    assert_eq!((s.offset("orders"), s.coordinator.offsets(GROUP, &s.topics).count()), (None, 1));
    s.step(Event::TopicsDeleted);
    s.crash();
    assert_eq!((s.stored_offsets(), s.offset("refunds")), (1, Some(2)));
}

#[test]
fn a_topic_that_was_recreated_during_a_crash_does_not_inherit_offsets() {
    let mut s = Scenario::new();
    s.send(Request::Commit(s.commit_of(&outsider(), "orders", [0, 1], 7)));
    s.topics.create("orders");
    s.send(Request::Commit(s.commit_of(&outsider(), "orders", [1], 3)));
    s.crash();
    assert_eq!(s.offset("orders"), None);
    s.advance(Duration::ZERO);
    let kept: Vec<_> =
        s.coordinator.offsets(GROUP, &s.topics).map(|(_, p, kept)| (p, kept.offset.0)).collect();
    assert_eq!((kept, s.stored_offsets()), (vec![(1, 3)], 1));
}

#[test]
fn a_sweep_over_many_groups_is_cut_into_steps() {
    let mut s = Scenario::new();
    for group in 0..200 {
        s.group = format!("group-{group:03}").into();
        s.send(Request::Commit(s.commit_of(&outsider(), "refunds", 0..50, 1)));
    }
    s.commit(&outsider(), "orders", 1).unwrap();
    s.topics.ids.remove("orders");
    s.step(Event::TopicsDeleted);
    assert_eq!((s.stored_offsets(), s.coordinator.next_deadline()), (51, Some(s.now.instant)));
    s.advance(Duration::ZERO);
    assert_eq!(s.stored_offsets(), 50);
}
