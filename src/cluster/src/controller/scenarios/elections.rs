use super::*;

#[test]
fn the_next_replica_in_sync_takes_over() {
    let mut it = Cluster::with_topic(&[1, 3, 2, 4], 2);
    it.propose(&[3], &[]);
    it.lose(&[1]);
    assert_eq!((it.leader(), it.partition().leader_epoch), (Some(2), LeaderEpoch(1)));
    assert_eq!(it.holders(), (vec![2, 4], vec![]));
}

#[test]
fn a_replica_dropped_below_the_minimum_can_still_lead() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    [3, 2, 1].iter().for_each(|&broker| it.lose(&[broker]));
    assert_eq!((it.leader(), it.holders()), (None, (vec![], vec![1, 2])));

    it.start(3);
    it.start_unclean(1);
    assert_eq!(it.leader(), None, "3 fell behind, and 1 may have lost its tail");
    it.start(2);
    assert_eq!((it.leader(), it.holders()), (Some(2), (vec![2], vec![1])));
    it.propose(&[], &[3]);
    assert_eq!(it.holders(), (vec![2, 3], vec![]));
}

#[test]
fn a_leader_that_crashed_unseen_is_replaced() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    it.start_unclean(1);
    assert_eq!((it.leader(), it.holders()), (Some(2), (vec![2, 3], vec![])));
}

#[test]
fn a_sole_replica_leads_again_at_once_in_a_new_epoch() {
    let mut it = Cluster::with_topic(&[1], 2);
    for (epoch, start) in (1..).zip([Cluster::start, Cluster::start_unclean, Cluster::start_wiped]) {
        start(&mut it, 1);
        assert_eq!((it.leader(), it.partition().leader_epoch), (Some(1), LeaderEpoch(epoch)));
        assert!(it.image().is_electable(&it.partition().isr[0]));
    }
    assert_eq!(it.notices, [""; 0]);
}

#[test]
fn leases_that_expire_together_change_nothing() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    let before = it.partition().clone();
    it.spare_absent = true;
    it.lose(&[1, 2, 3]);
    [3, 2, 1].iter().for_each(|&broker| it.start_with(broker, |same| same.incarnation -= 1));
    assert_eq!(*it.partition(), before);
}

#[test]
fn after_a_power_cut_all_holders_are_awaited_and_the_latest_log_wins() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    it.lose(&[1]);
    it.start(1);
    it.propose(&[], &[1]);
    it.lose(&[1, 2, 3]);
    for (broker, last_epoch, end) in [(1, 0, 90), (2, 1, 50), (3, 1, 60)] {
        assert_eq!(it.leader(), None);
        it.start_unclean(broker);
        it.report(broker, Some(last_epoch), end);
    }
    assert_eq!((it.leader(), it.holders()), (Some(3), (vec![3], vec![1, 2])));
}

#[test]
fn over_a_restored_store_the_new_epoch_exceeds_those_in_the_logs() {
    let mut it = Cluster::with_topic(&[1, 2], 1);
    it.propose(&[2], &[]);
    it.start_unclean(1);
    it.report(1, Some(5), 90);
    it.report(2, Some(7), 80);
    assert_eq!((it.leader(), it.partition().leader_epoch), (Some(2), LeaderEpoch(8)));
}

#[test]
fn a_report_is_void_once_its_broker_has_crashed_again() {
    let mut it = Cluster::with_topic(&[1, 2], 2);
    it.lose(&[1, 2]);
    it.start_unclean(1);
    it.report(1, Some(0), 90);
    it.start_unclean(1);
    it.start_unclean(2);
    it.report(2, Some(0), 50);
    assert_eq!(it.leader(), None);
    it.report(1, Some(0), 10);
    assert_eq!(it.leader(), Some(2));
}

#[test]
fn a_replica_out_of_sync_wins_only_where_it_surely_has_more() {
    // The last leader had epoch 2.
    for (holder, outsider, winner) in [
        ((Some(0), 50), (Some(0), 60), 2),
        ((Some(0), 50), (Some(0), 50), 1),
        ((None, 0), (Some(0), 10), 2),
        ((None, 70), (Some(0), 60), 1),
        ((Some(0), 50), (Some(1), 60), 1),
        ((Some(0), 50), (Some(2), 40), 2),
    ] {
        let mut it = Cluster::with_topic(&[1, 2], 1);
        it.propose(&[2], &[]);
        (0..2).for_each(|_| it.start(1));
        it.start_unclean(1);
        it.report(1, holder.0, holder.1);
        assert_eq!(it.leader(), None);
        it.report(2, outsider.0, outsider.1);
        assert_eq!(it.leader(), Some(winner), "{holder:?} and {outsider:?}");
    }
}

#[test]
fn an_empty_log_waits_for_replicas_that_are_down_only_if_its_disk_is_new() {
    let restarted = |start: fn(&mut Cluster, i32)| {
        let mut it = Cluster::with_topic(&[1, 2], 1);
        it.lose(&[2]);
        start(&mut it, 1);
        it.report(1, None, 0);
        it
    };
    assert_eq!(restarted(Cluster::start_unclean).leader(), Some(1));

    let mut it = restarted(Cluster::start_wiped);
    assert_eq!(it.leader(), None);
    it.start(2);
    it.report(2, Some(0), 10);
    assert_eq!(it.leader(), Some(2));
}

#[test]
fn an_unclean_election_takes_the_best_living_log_and_says_so() {
    for is_configured in [false, true] {
        let mut it = Cluster::with_topic(&[1, 2, 3], 1);
        it.policy.settings.insert("unclean.leader.election.enable".into(), is_configured.to_string());
        assert_eq!(it.elect(Election::Unclean), Some(ErrorCode::ElectionNotNeeded));
        it.propose(&[2, 3], &[]);
        it.lose(&[1]);
        it.report(2, Some(0), 10);
        it.report(3, Some(0), 20);
        if !is_configured {
            assert_eq!((it.leader(), it.elect(Election::Unclean)), (None, None));
        }
        assert_eq!((it.leader(), it.holders()), (Some(3), (vec![3], vec![])));
        assert!(it.notices.last().unwrap().starts_with("UNCLEAN ELECTION: broker 3 now leads t-0"));

        it.lose(&[2, 3]);
        assert_eq!(it.elect(Election::Unclean), Some(ErrorCode::EligibleLeadersNotAvailable));
    }
}

#[test]
fn the_preferred_leader_returns_once_it_is_in_sync() {
    for is_asked in [false, true] {
        let mut it = Cluster::with_topic(&[1, 2], 1);
        assert_eq!(it.elect(Election::Preferred), Some(ErrorCode::ElectionNotNeeded));
        it.start_unclean(1);
        it.settle(true);
        assert_eq!(it.elect(Election::Preferred), Some(ErrorCode::PreferredLeaderNotAvailable));
        it.propose(&[], &[1]);
        assert_eq!(it.leader(), Some(2));
        if is_asked {
            assert_eq!(it.elect(Election::Preferred), None)
        } else {
            it.settle(true)
        }
        assert_eq!(it.leader(), Some(1));
    }
}

#[test]
fn a_stopping_broker_hands_over_what_another_can_take() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    for (broker, has_work, leader) in [(3, true, 1), (1, true, 2), (2, false, 2)] {
        it.begin_stop(broker);
        assert_eq!(it.image().can_hand_over(BrokerId(broker)), has_work);
        it.settle(false);
        assert_eq!((it.leader(), it.image().can_hand_over(BrokerId(broker))), (Some(leader), false));
    }
    assert_eq!(it.holders(), (vec![2], vec![1]));
}

#[test]
fn a_proposal_is_answered_by_a_new_epoch_even_where_nothing_is_granted() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 1);
    it.propose(&[2, 3], &[]);
    let (from, proposal) = (it.standing(1), it.proposal(&[1], &[2, 3, 4]));
    it.start(2);
    it.begin_stop(3);
    for _ in 0..2 {
        it.ask(|controller| controller.alter_isrs(from, &[proposal.clone(), proposal.clone()]));
        assert_eq!(it.partition().partition_epoch.0, proposal.partition_epoch.0 + 1);
        assert_eq!(it.holders(), (vec![1], vec![]));
    }
}

#[test]
fn only_the_leader_as_it_is_registered_may_propose() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 1);
    let earlier = it.standing(1);
    it.start(1);
    for from in [earlier, it.standing(2)] {
        let proposal = it.proposal(&[3], &[]);
        assert!(it.plan(|controller| controller.alter_isrs(from, &[proposal])).1.is_empty());
    }
}
