use super::*;

impl Cluster {
    /// The replicas, those being added, and those being removed.
    fn replicas(&self) -> [Vec<i32>; 3] {
        let partition = self.partition();
        [numbers(&*partition.replicas), numbers(partition.adding()), numbers(partition.removing())]
    }

    fn assert_settled_on(&self, replicas: &[i32], former: &[i32]) {
        let partition = self.partition();
        assert_eq!(
            (numbers(&*partition.replicas), numbers(&*partition.former)),
            (replicas.into(), former.into())
        );
        assert_eq!(partition.reassignment, None);
    }
}

#[test]
fn the_old_replicas_go_once_the_new_are_in_sync() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    assert_eq!(it.reassign(Some(&[4, 5, 3])), None);
    it.propose(&[], &[5]);
    assert_eq!(it.replicas(), [vec![4, 5, 3, 1, 2], vec![4, 5], vec![1, 2]]);
    assert_eq!((it.leader(), it.partition().leader_epoch), (Some(1), LeaderEpoch(0)));

    it.propose(&[], &[4]);
    it.assert_settled_on(&[4, 5, 3], &[1, 2]);
    assert_eq!((it.leader(), it.holders()), (Some(4), (vec![3, 4, 5], vec![])));
    it.reassign(Some(&[4, 5, 1]));
    assert_eq!(numbers(&*it.partition().former), [2]);
}

#[test]
fn a_new_order_or_a_smaller_factor_takes_effect_at_once() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    it.reassign(Some(&[3, 2, 1]));
    it.assert_settled_on(&[3, 2, 1], &[]);
    assert_eq!((it.leader(), it.partition().leader_epoch), (Some(1), LeaderEpoch(0)));
    it.reassign(Some(&[1]));
    it.assert_settled_on(&[1], &[3, 2]);
    assert_eq!((it.leader(), it.partition().leader_epoch), (Some(1), LeaderEpoch(1)));
}

#[test]
fn completing_never_shrinks_the_isr() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 1);
    it.propose(&[2], &[]);
    it.reassign(Some(&[1, 2]));
    assert_eq!(it.replicas(), [vec![1, 2, 3], vec![], vec![3]]);
    it.propose(&[], &[2]);
    it.assert_settled_on(&[1, 2], &[3]);
}

#[test]
fn a_dead_broker_can_be_replaced() {
    let mut it = Cluster::with_topic(&[1, 2], 2);
    it.lose(&[2]);
    it.reassign(Some(&[1, 3]));
    it.propose(&[], &[3]);
    it.assert_settled_on(&[1, 3], &[2]);
}

#[test]
fn cancelling_goes_back_to_before_the_first_of_several_targets() {
    let mut it = Cluster::with_topic(&[1, 2], 2);
    assert_eq!(it.reassign(None), Some(ErrorCode::NoReassignmentInProgress));
    it.reassign(Some(&[3, 4]));
    it.propose(&[], &[3]);
    it.reassign(Some(&[5, 2]));
    assert_eq!(it.replicas(), [vec![5, 2, 3, 4, 1], vec![5, 3, 4], vec![3, 4, 1]]);
    assert_eq!(it.reassign(None), None);
    it.assert_settled_on(&[1, 2], &[5, 3, 4]);
}

#[test]
fn cancelling_keeps_the_added_replicas_while_they_are_needed() {
    let mut it = Cluster::with_topic(&[1, 2], 2);
    it.reassign(Some(&[3, 4, 5]));
    it.propose(&[], &[3, 4]);
    it.lose(&[1, 2]);
    assert_eq!(it.reassign(None), Some(ErrorCode::InvalidReplicaAssignment));

    it.start(1);
    it.propose(&[], &[1]);
    assert_eq!((it.reassign(None), it.holders().0), (None, vec![1, 3, 4]));
    it.start(2);
    it.propose(&[], &[2]);
    it.assert_settled_on(&[1, 2], &[3, 4, 5]);
    assert_eq!(it.leader(), Some(1));
}

#[test]
fn an_impossible_move_is_refused_with_its_reason() {
    use ErrorCode::*;
    let mut it = Cluster::with_topic(&[1, 2], 1);
    let to = |index, brokers| Move { partition: PartitionId { index, ..it.id() }, to: Some(ids(brokers)) };
    let cases = [
        (to(0, &[]), InvalidReplicaAssignment, "an empty replica list"),
        (to(0, &[1, 1]), InvalidReplicaAssignment, "the broker 1 more than once"),
        (to(0, &[1, 9]), InvalidReplicaAssignment, "broker 9, but no such broker"),
        (to(0, &[1, 2, 3]), InvalidReplicationFactor, "from 2 to 3"),
        (to(1, &[1, 2]), UnknownTopicOrPartition, "partition t:1"),
    ];
    let twice = [to(0, &[3, 4]), to(0, &[4, 5])];
    for (change, code, words) in cases {
        let (mut outcomes, txns) = it.plan(|controller| controller.reassign(&[change], false));
        let refusal = outcomes.remove(0).unwrap_err();
        assert!(refusal.code == code && refusal.message.contains(words) && txns.is_empty(), "{refusal:?}");
        assert_eq!(
            serde_json::from_str::<Refusal>(&serde_json::to_string(&refusal).unwrap()).unwrap(),
            refusal
        );
    }
    let outcomes = it.ask(|controller| controller.reassign(&twice, false));
    assert!(outcomes[0].is_ok() && outcomes[1].is_err());
}
