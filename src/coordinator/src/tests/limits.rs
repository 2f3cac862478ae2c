//! No client can take unbounded memory, and refusing one harms no other.

use ErrorCode::*;

use super::*;
use crate::config::{MAX_GROUP_BYTES, MAX_PENDING_MEMBERS};

#[test]
fn a_full_group_refuses_newcomers_but_not_a_static_member_that_restarts() {
    let mut s = Scenario::with(Config { max_group_size: 2, ..Config::default() }, usize::MAX);
    let [a, _] = s.stable([consumer(), instance("b")]);
    assert_eq!(s.call(Request::Join(consumer())), Err(GroupMaxSizeReached));
    assert!(s.call(Request::Join(instance("b"))).is_ok());
    assert_eq!(s.heartbeat(&a), Ok(()));
}

#[test]
fn a_group_shrinks_to_a_limit_that_was_lowered() {
    let mut s = Scenario::new();
    let [late, prompt] = s.stable([consumer(), consumer()]);
    s.config.max_group_size = 1;
    s.crash();
    assert_eq!(s.heartbeat(&prompt), Err(RebalanceInProgress));
    let rejoin = s.join(again(&prompt));
    assert_eq!(s.call(Request::Join(again(&late))), Err(GroupMaxSizeReached));
    assert_eq!(s.joined(rejoin).members.len(), 1);
}

#[test]
fn ids_that_nobody_joins_with_are_limited() {
    let mut s = Scenario::new();
    let ask = || Request::Join(Join { can_retry_with_id: true, ..consumer() });
    assert!((0..MAX_PENDING_MEMBERS).all(|_| s.call(ask()).is_ok()));
    assert_eq!(s.call(ask()), Err(GroupMaxSizeReached));
    s.advance(SESSION);
    assert!(s.call(ask()).is_ok());
}

#[test]
fn a_group_cannot_outgrow_its_bytes_by_any_request() {
    let mut s = Scenario::new();
    let huge = Bytes::from(vec![0; MAX_GROUP_BYTES]);
    let [leader] = s.assigning([instance("a")]);
    for join in [
        with_metadata(huge.clone()),
        Join { member_id: leader.member_id.clone(), ..with_metadata(huge.clone()) },
        Join { instance_id: leader.instance_id.clone(), ..with_metadata(huge.clone()) },
    ] {
        assert_eq!(s.call(Request::Join(join)), Err(GroupMaxSizeReached));
    }
    let assignments = vec![(id_of(&leader), huge)];
    let sync = SyncGroup { caller: leader, protocol_type: None, protocol: None, assignments };
    assert_eq!(s.call(Request::Sync(sync)), Err(GroupMaxSizeReached));
    assert!(s.budget.used_bytes() < 10_000);
}

#[test]
fn a_spent_budget_refuses_growth_while_what_exists_keeps_working() {
    let mut s = Scenario::with(Config::default(), 100_000);
    let [member] = s.stable([consumer()]);
    s.commit(&member, "orders", 1).unwrap();

    let refusal = (0..100).find_map(|n| {
        s.group = format!("flood-{n}").into();
        s.commit(&outsider(), "orders", 1).err()
    });
    assert_eq!(refusal, Some(InvalidCommitOffsetSize));
    assert_eq!(s.call(Request::Join(with_metadata(vec![0; 4000]))), Err(GroupMaxSizeReached));
    assert!(s.budget.used_bytes() <= 100_000);

    s.budget = Budget::new(1);
    s.crash();
    s.group = GROUP.into();
    assert_eq!((s.commit(&member, "orders", 2), s.offset("orders")), (Ok(()), Some(2)));
    let rejoin = s.join(again(&member));
    assert_eq!(s.joined(rejoin).generation, Generation(2));
}

#[test]
fn commits_that_wait_for_the_log_count_against_the_budget() {
    let mut s = Scenario::with(Config::default(), 100_000);
    s.log_is_stalled = true;
    for n in 0..1000 {
        s.group = format!("flood-{n}").into();
        s.send_commit(&outsider(), "orders", 1);
    }
    s.unstall_log();
    assert!((90_000..=100_000).contains(&s.budget.used_bytes()));
}

#[test]
fn a_stalled_log_turns_writers_away_but_not_heartbeats() {
    let mut s = Scenario::new();
    let [member] = s.stable([consumer()]);
    s.log_is_stalled = true;
    let commit = s.commit_of(&member, "orders", 0..10_000, 1);
    let last =
        (0..20).map(|_| s.send(Request::Commit(commit.clone()))).fold(None, |_, request| Some(request));
    assert_eq!((s.reply(last.unwrap()), s.heartbeat(&member)), (Err(CoordinatorNotAvailable), Ok(())));
    s.reject_append();
    s.unstall_log();
    assert_eq!(s.commit(&member, "orders", 2), Ok(()));
}

#[test]
fn a_long_group_id_cannot_blow_a_commit_up() {
    let mut s = Scenario::new();
    s.group = "g".repeat(32_767).into();
    assert_eq!(
        s.call(Request::Commit(s.commit_of(&outsider(), "orders", 0..1000, 1))),
        Err(InvalidCommitOffsetSize)
    );
    assert_eq!(s.commit(&outsider(), "orders", 1), Ok(()));
}

#[test]
fn texts_are_stored_up_to_the_formats_limit_and_refused_beyond() {
    let mut s = Scenario::with(Config { max_offset_metadata: usize::MAX, ..Config::default() }, usize::MAX);
    let (longest, too_long) = (format!("x{}", "é".repeat(16_383)), "x".repeat(32_768));
    let [member] = s.stable([Join { client_id: longest.as_str().into(), ..instance(&longest) }]);
    s.crash();
    assert_eq!(s.heartbeat(&member), Ok(()));

    assert_eq!(s.call(Request::Join(instance(&too_long))), Err(InvalidRequest));
    let mut commit = s.commit_of(&member, "orders", [0], 1);
    commit.partitions[0].metadata = too_long.as_str().into();
    assert_eq!(s.call(Request::Commit(commit)), Ok(Answer::Each(vec![Err(OffsetMetadataTooLarge)])));
    s.group = too_long.into();
    assert_eq!(s.commit(&outsider(), "orders", 1), Err(InvalidGroupId));
}
