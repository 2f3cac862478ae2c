use super::*;
use crate::OFFSETS_TOPIC;

impl Cluster {
    fn unregister(&mut self, broker: i32) -> Result<(), Refusal> {
        self.ask(|controller| controller.unregister(BrokerId(broker)))
    }
}

#[test]
fn a_broker_with_replicas_cannot_be_unregistered() {
    let mut it = Cluster::with_topic(&[1, 2], 1);
    assert!(
        it.unregister(2).unwrap_err().message.starts_with("Broker 2 still holds 1 replica(s), such as t-0.")
    );
    assert_eq!(it.unregister(9).unwrap_err().code, ErrorCode::BrokerIdNotRegistered);
}

#[test]
fn an_unregistered_broker_gets_nothing_while_it_runs_and_is_then_forgotten() {
    let mut it = Cluster::with_topic(&[1], 1);
    assert_eq!([it.unregister(4), it.unregister(5)], [Ok(()), Ok(())]);
    assert_eq!(it.create("wide", 1, 4), Some(ErrorCode::InvalidReplicationFactor));
    assert_eq!(it.reassign(Some(&[5])), Some(ErrorCode::InvalidReplicaAssignment));

    it.lose(&[5]);
    it.start(4);
    assert_eq!(numbers(it.image().members.keys()), [1, 2, 3, 4]);
    assert_eq!(it.create("wide", 1, 4), None);
}

#[test]
fn a_deletion_waits_for_all_who_may_hold_a_log_until_they_are_unregistered() {
    let mut it = Cluster::with_topic(&[1, 2], 1);
    it.lose(&[2]);
    it.reassign(Some(&[1]));
    it.reassign(Some(&[3]));
    let topic = it.id().topic;
    it.ask(|controller| controller.delete_topics(&[topic]));
    assert_eq!(numbers(&it.image().deletions[&topic].brokers), [1, 2, 3]);

    for broker in [1, 3] {
        it.ask(|controller| controller.confirm_deletions(BrokerId(broker), [topic]));
    }
    assert_eq!(numbers(&it.image().deletions[&topic].brokers), [2]);
    it.unregister(2).unwrap();
    assert!(it.image().deletions.is_empty());
}

#[test]
fn the_offsets_topic_grows_as_brokers_join_but_not_back_onto_one_being_drained() {
    let mut it = Cluster::new(1);
    it.policy.settings.insert("min.insync.replicas".into(), "2".into());
    it.create("t", 1, 1);
    it.create(OFFSETS_TOPIC, 1, 1);
    let id = PartitionId { topic: it.image().topic(OFFSETS_TOPIC).unwrap().id, index: 0 };
    let offsets = |it: &Cluster| it.image().partition(id).unwrap().clone();
    let join = |it: &mut Cluster, broker| {
        it.start(broker);
        let Partition { leader_epoch, partition_epoch, .. } = offsets(it);
        let proposal =
            IsrProposal { partition: id, leader_epoch, partition_epoch, ..it.proposal(&[], &[broker]) };
        let from = it.standing(1);
        it.ask(|controller| controller.alter_isrs(from, &[proposal]));
    };
    (2..=3).for_each(|broker| join(&mut it, broker));
    assert_eq!((numbers(offsets(&it).isr_brokers()), offsets(&it).reassignment), (vec![1, 2, 3], None));
    assert_eq!(numbers(&*it.partition().replicas), [1]);

    it.ask(|controller| controller.reassign(&[Move { partition: id, to: Some(ids(&[1, 2])) }], true));
    assert_eq!(numbers(&*offsets(&it).replicas), [1, 2]);
    it.unregister(3).unwrap();
    it.lose(&[3]);
    join(&mut it, 3);
    assert_eq!(numbers(offsets(&it).isr_brokers()), [1, 2, 3]);
}

#[test]
fn a_broker_is_behind_while_it_has_something_to_catch_up_with() {
    let mut it = Cluster::with_topic(&[1, 2], 2);
    let behind = |it: &Cluster| [1, 2, 3].map(|id| it.image().replicas_behind(BrokerId(id)));
    assert_eq!(it.reassign(Some(&[1, 2, 3])), None);
    assert_eq!(behind(&it), [0, 0, 0], "3 is only being added");
    assert_eq!(it.reassign(None), None);

    it.store.put(Key::Broker(BrokerId(2)), &Registration { generation: Generation(9), ..Default::default() });
    assert_eq!(behind(&it), [0, 1, 0], "the ISR names 2 as it was before its crash");
    it.settle(false);
    it.propose(&[], &[2]);
    assert_eq!(behind(&it), [0, 0, 0]);

    it.lose(&[1, 2]);
    it.start_unclean(1);
    assert_eq!(behind(&it)[0], 0, "the partition waits for 2");
    it.start_unclean(2);
    assert_eq!(behind(&it), [1, 1, 0]);
}
