//! Members with a `group.instance.id`.

use ErrorCode::*;

use super::*;

fn successor(s: &Scenario, request: RequestId, of: &Caller) -> Caller {
    Caller { instance_id: of.instance_id.clone(), ..caller(&s.joined(request)) }
}

#[test]
fn a_restarted_member_gets_its_share_back_without_a_rebalance_and_fences_the_old_one() {
    let mut s = Scenario::new();
    let [a, old_b] = s.stable([instance("a"), instance("b")]);
    s.log_is_stalled = true;
    let join = s.join(instance("b"));
    assert!(s.is_parked(join), "a crash now would bring the old id back");
    s.unstall_log();
    let b = successor(&s, join, &old_b);
    assert_eq!(b.generation, old_b.generation);

    for _ in ["live", "reloaded"] {
        let sync = s.sync(&b, &[]);
        assert_eq!(s.share(sync), *id_of(&old_b));
        assert_eq!((s.heartbeat(&a), s.heartbeat(&old_b)), (Ok(()), Err(FencedInstanceId)));
        assert_eq!(s.commit(&old_b, "orders", 1), Err(FencedInstanceId));
        assert_eq!(s.call(Request::Join(again(&old_b))), Err(FencedInstanceId));
        s.crash();
    }
}

#[test]
fn a_restarted_leader_is_kept_from_assigning_again() {
    let mut s = Scenario::new();
    s.stable([instance("a"), instance("b")]);
    let join = s.join(instance("a"));
    let told = s.joined(join);
    assert_eq!(
        (told.leader.as_ref(), told.skip_assignment, told.members.len()),
        (Some(&told.member_id), true, 2)
    );

    let join = s.join(Join { can_skip_assignment: false, ..instance("a") });
    let misled = s.joined(join);
    assert_eq!(
        (misled.leader, misled.skip_assignment, misled.members.len()),
        (Some(told.member_id), false, 0)
    );
}

#[test]
fn restarts_that_cannot_be_stored_leave_the_first_member_in_place() {
    let mut s = Scenario::new();
    let [a] = s.stable([instance("a")]);
    let before = s.coordinator.describe(GROUP);
    s.log_is_stalled = true;
    let joins = [s.join(instance("a")), s.join(instance("a"))];
    s.reject_append();
    assert_eq!(joins.map(|join| s.reply(join)), [Err(FencedInstanceId), Err(NotCoordinator)]);
    assert_eq!((s.heartbeat(&a), s.coordinator.describe(GROUP)), (Ok(()), before));
}

#[test]
fn a_restart_while_the_leader_assigns_starts_a_new_rebalance() {
    let mut s = Scenario::new();
    let [a, b] = s.assigning([instance("a"), instance("b")]);
    let sync = s.sync(&b, &[]);
    s.join(instance("b"));
    assert_eq!((s.reply(sync), s.heartbeat(&a)), (Err(FencedInstanceId), Err(RebalanceInProgress)));
}

#[test]
fn a_restart_that_changes_the_protocol_starts_a_new_generation() {
    let mut s = Scenario::new();
    s.stable([instance("a")]);
    let join = s.join(Join { instance_id: Some("a".into()), ..speaking(&["sticky", "range"]) });
    let joined = s.joined(join);
    assert_eq!((joined.generation, joined.protocol.as_deref()), (Generation(2), Some("sticky")));
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place_but_not_the_lead() {
    let mut s = Scenario::new();
    s.stable([Join { session_timeout: REBALANCE_TIMEOUT * 2, ..instance("away") }]);
    let join = s.join(consumer());
    s.advance(REBALANCE_TIMEOUT);
    let joined = s.joined(join);
    assert_eq!((joined.leader, joined.members.len()), (Some(joined.member_id), 2));
}

#[test]
fn a_rebalance_that_nobody_joins_waits_for_the_sessions_to_end() {
    let mut s = Scenario::new();
    let [_, leaver] = s.stable([instance("away"), consumer()]);
    let config = Join { rebalance_timeout: Duration::ZERO, ..instance("away") };
    s.join(config);
    s.leave(&leaver);
    s.advance(SESSION - MILLI);
    assert_eq!(s.state(), Some(GroupState::PreparingRebalance));
    s.advance(MILLI);
    assert_eq!(s.state(), Some(GroupState::Empty));
}

#[test]
fn an_administrator_removes_a_member_by_its_instance_id() {
    let mut s = Scenario::new();
    s.stable([instance("a"), instance("b")]);
    let named = |instance: &str, id: Option<&str>| Caller {
        member_id: id.map(Name::from),
        instance_id: Some(instance.into()),
        generation: None,
    };
    let outcomes =
        s.call(Request::Leave(vec![named("a", None), named("b", Some("other")), named("c", None)]));
    assert_eq!(outcomes, Ok(Answer::Each(vec![Ok(()), Err(FencedInstanceId), Err(UnknownMemberId)])));
    assert_eq!((s.state(), s.member_count()), (Some(GroupState::PreparingRebalance), 1));
}
