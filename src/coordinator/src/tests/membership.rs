//! Joining, syncing, leaving and timing out.

use ErrorCode::*;

use super::*;

#[test]
fn only_the_leader_sees_the_members_and_each_gets_its_share() {
    let mut s = Scenario::new();
    let joins = [consumer(), consumer(), consumer()].map(|join| s.join(join));
    s.advance(INITIAL_DELAY * 2);
    let joined = joins.map(|join| s.joined(join));
    assert_eq!(joined.each_ref().map(|joined| joined.members.len()), [3, 0, 0]);
    assert!(joined.iter().all(|each| each.leader.as_ref() == Some(&joined[0].member_id)));

    let [leader, early, forgotten] = joined.each_ref().map(caller);
    let early_sync = s.sync(&early, &[]);
    assert!(s.is_parked(early_sync));
    let leader_sync = s.sync(&leader, &[(&leader, "left"), (&early, "right")]);
    let late_sync = s.sync(&forgotten, &[]);
    assert_eq!([leader_sync, early_sync, late_sync].map(|sync| s.share(sync)), ["left", "right", ""]);
}

#[test]
fn the_first_rebalance_waits_while_members_keep_coming_but_not_past_their_timeout() {
    let mut s = Scenario::new();
    let alone = s.join(consumer());
    s.advance(INITIAL_DELAY - MILLI);
    assert!(s.is_parked(alone));
    s.advance(MILLI);
    assert_eq!(s.joined(alone).generation, Generation(1));

    s.group = "crowd".into();
    let first = s.join(consumer());
    for _ in 0..REBALANCE_TIMEOUT.as_secs() {
        assert!(s.is_parked(first));
        s.join(consumer());
        s.advance(SECOND);
    }
    assert_eq!(s.joined(first).members.len(), 61);
}

#[test]
fn a_new_client_is_handed_an_id_that_lapses_unused() {
    let mut s = Scenario::new();
    let ids = [(); 2].map(|()| match s.call(Request::Join(Join { can_retry_with_id: true, ..consumer() })) {
        Ok(Answer::MemberIdRequired(id)) => Some(id),
        other => panic!("{other:?}"),
    });
    let [used, unused] = ids.map(|member_id| Join { member_id, ..consumer() });
    assert_eq!(s.state(), Some(GroupState::Empty));
    let [member] = s.stable([used]);
    assert!(id_of(&member).starts_with("app-"));

    s.keep_alive(&[&member], SESSION);
    assert_eq!(s.call(Request::Join(unused)), Err(UnknownMemberId));
    assert_eq!(s.state(), Some(GroupState::Stable));
}

#[test]
fn a_rebalance_waits_for_an_id_that_was_handed_out() {
    let mut s = Scenario::new();
    let [leader] = s.stable([consumer()]);
    s.join(Join { can_retry_with_id: true, ..consumer() });
    let rejoin = s.join(again(&leader));
    s.advance(SESSION - MILLI);
    assert!(s.is_parked(rejoin));
    s.advance(MILLI);
    assert_eq!(s.joined(rejoin).members.len(), 1);
}

#[test]
fn joins_that_do_not_fit_are_refused_and_disturb_nobody() {
    let mut s = Scenario::new();
    let [member] = s.stable([consumer()]);
    for (join, error) in [
        (Join { session_timeout: SECOND * 6 - MILLI, ..consumer() }, InvalidSessionTimeout),
        (Join { session_timeout: SECOND * 1800 + MILLI, ..consumer() }, InvalidSessionTimeout),
        (Join { protocol_type: "connect".into(), ..consumer() }, InconsistentGroupProtocol),
        (speaking(&["sticky"]), InconsistentGroupProtocol),
        (speaking(&["range"; 101]), InvalidRequest),
        (speaking(&[]), InconsistentGroupProtocol),
        (Join { member_id: Some("stranger".into()), ..consumer() }, UnknownMemberId),
    ] {
        assert_eq!(s.call(Request::Join(join)), Err(error));
    }
    assert_eq!(s.heartbeat(&member), Ok(()));
    s.group = "".into();
    assert_eq!(s.call(Request::Join(consumer())), Err(InvalidGroupId));
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_speak() {
    let mut s = Scenario::new();
    s.stable([
        speaking(&["sticky", "sticky", "sticky", "roundrobin", "range"]),
        speaking(&["sticky", "range", "roundrobin"]),
        speaking(&["range", "roundrobin"]),
    ]);
    assert_eq!(s.coordinator.describe(GROUP).unwrap().protocol.as_deref(), Some("range"));
}

#[test]
fn heartbeats_tell_members_of_a_rebalance_until_it_has_been_joined() {
    let mut s = Scenario::new();
    let [old] = s.stable([consumer()]);
    assert_eq!(
        s.heartbeat(&Caller { generation: Some(Generation(2)), ..old.clone() }),
        Err(IllegalGeneration)
    );
    assert_eq!(s.heartbeat(&outsider()), Err(UnknownMemberId));

    s.join(consumer());
    assert_eq!(s.heartbeat(&old), Err(RebalanceInProgress));
    let rejoin = s.join(again(&old));
    assert_eq!(s.state(), Some(GroupState::CompletingRebalance));
    assert_eq!(s.heartbeat(&caller(&s.joined(rejoin))), Ok(()));
    assert_eq!(s.heartbeat(&old), Err(IllegalGeneration));
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends() {
    let mut s = Scenario::new();
    let [silent, alive] = s.stable([consumer(), consumer()]);
    s.advance(SESSION - MILLI);
    assert_eq!(s.heartbeat(&alive), Ok(()));
    s.advance(MILLI);
    assert_eq!((s.heartbeat(&alive), s.heartbeat(&silent)), (Err(RebalanceInProgress), Err(UnknownMemberId)));
    let rejoin = s.join(again(&alive));
    assert_eq!(s.joined(rejoin).leader, alive.member_id);
}

#[test]
fn parked_members_outlive_their_sessions_and_a_straggler_is_dropped_at_the_rebalance_timeout() {
    let mut s = Scenario::new();
    let [prompt, straggler] = s.stable([consumer(), consumer()]);
    let rejoin = s.join(again(&prompt));
    s.keep_alive(&[&straggler], REBALANCE_TIMEOUT - SECOND * 5);
    assert!(s.is_parked(rejoin));
    s.keep_alive(&[&straggler], SECOND * 5);
    assert_eq!(s.joined(rejoin).members.len(), 1);

    s.advance(SESSION);
    assert_eq!(s.state(), Some(GroupState::Empty), "its session runs again once it is answered");
}

#[test]
fn a_leader_that_heartbeats_but_never_assigns_is_dropped() {
    let mut s = Scenario::new();
    let [leader, follower] = s.assigning([consumer(), consumer()]);
    let waiting = s.sync(&follower, &[]);
    s.keep_alive(&[&leader], REBALANCE_TIMEOUT);
    assert_eq!(s.reply(waiting), Err(RebalanceInProgress));
    assert_eq!(
        (s.heartbeat(&leader), s.heartbeat(&follower)),
        (Err(UnknownMemberId), Err(RebalanceInProgress))
    );
}

#[test]
fn a_newcomer_is_not_kept_for_ever_by_a_rebalance_that_drags_on() {
    let mut s = Scenario::new();
    let [slow] = s.stable([Join { rebalance_timeout: DAY, ..consumer() }]);
    let newcomer = s.join(consumer());
    s.keep_alive(&[&slow], SECOND * 300);
    assert_eq!((s.reply(newcomer), s.member_count()), (Err(UnknownMemberId), 1));
}

#[test]
fn a_follower_that_repeats_its_join_causes_no_rebalance_unless_it_has_changed() {
    let mut s = Scenario::new();
    let [_, follower] = s.stable([consumer(), consumer()]);
    let repeat = s.join(again(&follower));
    assert_eq!((s.joined(repeat).generation, s.state()), (Generation(1), Some(GroupState::Stable)));

    let changed = Join { member_id: follower.member_id, ..with_metadata(subscription(&["refunds"])) };
    let (first, second) = (s.join(changed.clone()), s.join(changed));
    assert_eq!(s.state(), Some(GroupState::PreparingRebalance));
    assert_eq!(s.reply(first), Err(RebalanceInProgress), "a request that is overtaken is still answered");
    assert!(s.is_parked(second));
}

#[test]
fn nobody_gets_an_assignment_before_it_is_stored_and_the_first_one_stands() {
    let mut s = Scenario::new();
    let [leader] = s.assigning([consumer()]);
    s.log_is_stalled = true;
    s.sync(&leader, &[(&leader, "first")]);
    let sync = s.sync(&leader, &[(&leader, "second")]);
    assert!(s.is_parked(sync));
    s.unstall_log();
    assert_eq!(s.share(sync), "first");

    s.crash();
    let sync = s.sync(&leader, &[]);
    assert_eq!(s.share(sync), "first");
}

#[test]
fn an_assignment_that_cannot_be_stored_starts_a_new_rebalance() {
    let mut s = Scenario::new();
    let [leader, follower] = s.assigning([consumer(), consumer()]);
    s.log_is_stalled = true;
    let syncs = [s.sync(&follower, &[]), s.sync(&leader, &[(&leader, "all")])];
    s.reject_append();
    assert_eq!(syncs.map(|sync| s.reply(sync)), [Err(NotCoordinator), Err(NotCoordinator)]);
    assert_eq!(s.state(), Some(GroupState::PreparingRebalance));
}

#[test]
fn an_assignment_that_a_new_member_overtakes_is_not_handed_out() {
    let mut s = Scenario::new();
    let [leader] = s.assigning([consumer()]);
    s.log_is_stalled = true;
    let sync = s.sync(&leader, &[(&leader, "all")]);
    s.join(consumer());
    s.join(again(&leader));
    s.unstall_log();
    assert_eq!((s.reply(sync), s.state()), (Err(RebalanceInProgress), Some(GroupState::CompletingRebalance)));
}

#[test]
fn a_sync_must_agree_on_the_protocol() {
    let mut s = Scenario::new();
    let [caller] = s.assigning([consumer()]);
    let sync =
        SyncGroup { caller, protocol_type: None, protocol: Some("sticky".into()), assignments: Vec::new() };
    assert_eq!(s.call(Request::Sync(sync)), Err(InconsistentGroupProtocol));
}

#[test]
fn the_last_member_to_leave_is_answered_once_the_log_knows() {
    let mut s = Scenario::new();
    let [a, b] = s.stable([consumer(), consumer()]);
    s.log_is_stalled = true;
    assert_eq!(
        s.call(Request::Leave(vec![a.clone(), a])),
        Ok(Answer::Each(vec![Ok(()), Err(UnknownMemberId)]))
    );
    let last = s.leave(&b);
    assert!(s.is_parked(last));
    s.unstall_log();
    assert_eq!(s.reply(last), Ok(Answer::Each(vec![Ok(())])));
    s.crash();
    assert_eq!(s.state(), Some(GroupState::Empty));
}

#[test]
fn an_emptied_group_is_written_again_until_the_log_takes_it() {
    let mut s = Scenario::new();
    let [member] = s.stable([consumer()]);
    s.log_is_stalled = true;
    s.leave(&member);
    s.reject_append();
    s.unstall_log();
    s.advance(SECOND * 5);
    s.crash();
    assert_eq!(s.state(), Some(GroupState::Empty));
}

#[test]
fn a_stable_group_carries_on_after_a_restart() {
    let mut s = Scenario::new();
    let [alive, _] = s.stable([consumer(), instance("gone")]);
    let before = s.coordinator.describe(GROUP);
    s.crash();
    assert_eq!(s.coordinator.describe(GROUP), before);
    s.advance(SESSION - MILLI);
    assert_eq!(s.heartbeat(&alive), Ok(()));
    s.advance(MILLI);
    assert_eq!((s.heartbeat(&alive), s.member_count()), (Err(RebalanceInProgress), 1));
}

#[test]
fn a_coordinator_without_groups_asks_for_no_tick() {
    let mut s = Scenario::new();
    assert_eq!(s.coordinator.next_deadline(), None);
    s.stable([consumer()]);
    s.advance(DAY);
    assert_eq!((s.state(), s.coordinator.next_deadline(), s.budget.used_bytes()), (None, None, 0));
}
