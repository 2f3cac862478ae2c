//! Transactions that arrive late, or only in part.

use super::*;

#[test]
fn a_deposed_controller_writes_nothing() {
    for successor in [0, 1] {
        let mut it = Cluster::new(1);
        let create =
            |it: &mut Cluster| it.plan(|controller| controller.create_topics(&[NewTopic::named("t")])).1;
        let unaware = create(&mut it);
        it.store.delete(Key::Controller);
        it.store.put(Key::Controller, &successor);
        assert!(!it.commit(unaware));
        let aware = create(&mut it);
        assert_eq!(it.commit(aware), BrokerId(successor) == it.policy.node_id);
    }
}

#[test]
fn a_proposal_fails_if_its_leader_has_registered_again_meanwhile() {
    let mut it = Cluster::with_topic(&[1, 2], 1);
    it.propose(&[2], &[]);
    let (from, proposal) = (it.standing(1), it.proposal(&[], &[2]));
    let ((), late) = it.plan(|controller| controller.alter_isrs(from, &[proposal]));
    it.start_with(1, |same| same.incarnation -= 1);
    assert!(!it.commit(late));
}

#[test]
fn a_fence_keeps_a_late_creation_from_finishing_without_its_partitions() {
    let mut it = Cluster::new(1);
    let topic = NewTopic { partitions: Some(200), ..NewTopic::named("t") };
    let (_, mut txns) = it.plan(|controller| controller.create_topics(&[topic]));
    let late = txns.split_off(1);
    assert!(it.commit(txns) && !it.store.view.staged.is_empty());
    it.ask(|controller| controller.fence());
    assert!(it.store.view.staged.is_empty() && !it.commit(late));
}

#[test]
fn thousands_of_partitions_fail_over_in_a_few_transactions_and_from_any_point() {
    let mut it = Cluster::new(3);
    it.create("t", 3000, 3);
    it.store.delete(Key::Broker(BrokerId(1)));
    let now = Circumstances { spare_absent: false, log_ends: &LogEnds::default(), restore_preferred: false };
    let ((), mut txns) = it.plan(|controller| controller.reconcile(&now));
    assert_eq!(txns.len(), 24);
    txns.truncate(7);
    assert!(it.commit(txns));
    it.settle(false);
    for partition in &it.image().topic("t").unwrap().partitions {
        assert!(partition.leader > Some(BrokerId(1)) && partition.partition_epoch.0 == 1, "{partition:?}");
    }
}
