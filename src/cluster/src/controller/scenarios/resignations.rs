use super::*;
use crate::Resignation;

impl Cluster {
    fn resignation(&self, is_offline: bool) -> Resignation {
        Resignation { partition: self.id(), leader_epoch: self.partition().leader_epoch, is_offline }
    }

    fn resign(&mut self, broker: i32, is_offline: bool) {
        let (from, resignation) = (self.standing(broker), self.resignation(is_offline));
        self.ask(|controller| controller.accept_resignations(&[(from, resignation)]));
    }
}

#[test]
fn replicas_resign_for_good_but_never_the_last() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    it.resign(1, false);
    assert_eq!((it.leader(), it.holders()), (Some(2), (vec![2, 3], vec![])));
    it.resign(3, false);
    assert_eq!((it.leader(), it.holders()), (Some(2), (vec![2], vec![])), "3 must not stay eligible");
    let before = it.partition().clone();
    [false, true].into_iter().for_each(|is_offline| it.resign(2, is_offline));
    assert_eq!(*it.partition(), before);
}

#[test]
fn a_damaged_replica_gives_way_only_to_a_sound_one_and_an_offline_one_to_any() {
    for (replicas, is_offline, leader, isr) in
        [(&[1, 2][..], false, 1, vec![1, 2]), (&[1, 2], true, 2, vec![2]), (&[1, 2, 3], false, 3, vec![2, 3])]
    {
        let mut it = Cluster::with_topic(replicas, 1);
        let both = [(it.standing(1), it.resignation(is_offline)), (it.standing(2), it.resignation(false))];
        it.ask(|controller| controller.accept_resignations(&both));
        assert_eq!((it.leader(), it.holders()), (Some(leader), (isr, vec![])));
    }
}

#[test]
fn a_resignation_voids_a_proposal_to_add_the_replica_and_counts_only_once() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    it.propose(&[3], &[]);
    let (leader, proposal) = (it.standing(1), it.proposal(&[], &[3]));
    let (from, resignation) = (it.standing(3), it.resignation(false));
    it.ask(|controller| controller.accept_resignations(&[(from, resignation)]));
    it.ask(|controller| controller.alter_isrs(leader, &[proposal]));
    assert_eq!((it.holders().0, it.partition().leader_epoch), (vec![1, 2], LeaderEpoch(1)));

    it.propose(&[], &[3]);
    it.ask(|controller| controller.accept_resignations(&[(from, resignation)]));
    assert_eq!(it.holders().0, [1, 2, 3]);
}

#[test]
fn only_a_leader_that_serves_nothing_gives_way_to_an_eligible_replica() {
    let mut it = Cluster::with_topic(&[1, 2], 2);
    it.propose(&[2], &[]);
    it.resign(1, false);
    assert_eq!((it.leader(), it.holders()), (Some(1), (vec![1], vec![2])));
    it.resign(1, true);
    assert_eq!((it.leader(), it.holders()), (Some(2), (vec![2], vec![])));
}

#[test]
fn a_replica_that_may_have_lost_records_is_no_heir() {
    let mut it = Cluster::with_topic(&[1, 2], 2);
    it.start_unclean(2);
    it.resign(1, true);
    assert_eq!(it.leader(), Some(1));
}
