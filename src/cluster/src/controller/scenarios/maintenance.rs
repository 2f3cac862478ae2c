use super::*;
use crate::config::MAINTENANCE_KEY;

impl Cluster {
    fn edit_maintenance(&mut self, of: Option<BrokerId>, edit: Edit) -> Option<ErrorCode> {
        let edits = [(MAINTENANCE_KEY.to_owned(), edit)].into();
        let alteration = Alteration { resource: Resource::Broker(of), replace: false, edits };
        code(self.ask(|controller| controller.alter_settings(&[alteration])))
    }

    fn maintain(&mut self, broker: i32, on: bool) {
        let edit = if on { Edit::Append } else { Edit::Subtract };
        assert_eq!(self.edit_maintenance(None, edit(broker.to_string())), None);
    }
}

#[test]
fn a_broker_in_maintenance_stays_in_sync_and_is_not_preferred() {
    let mut it = Cluster::with_topic(&[1, 2, 3], 2);
    it.maintain(1, true);
    assert_eq!((it.leader(), it.holders()), (Some(2), (vec![1, 2, 3], vec![])));
    it.settle(true);
    assert_eq!(it.elect(Election::Preferred), Some(ErrorCode::PreferredLeaderNotAvailable));
    it.lose(&[2]);
    assert_eq!(it.leader(), Some(3));

    it.maintain(1, false);
    assert_eq!(it.image().dynamic_settings(None), &Settings::new());
    it.settle(true);
    assert_eq!(it.leader(), Some(1));
}

#[test]
fn it_leads_for_as_long_as_no_other_in_sync_can() {
    let mut it = Cluster::with_topic(&[1, 2], 2);
    it.maintain(1, true);
    it.lose(&[2]);
    assert_eq!(it.leader(), Some(1));
    it.start(2);
    assert_eq!((it.leader(), it.holders()), (Some(1), (vec![1], vec![2])));
    it.propose(&[], &[2]);
    assert_eq!(it.leader(), Some(2));

    let before = it.partition().clone();
    it.maintain(2, true);
    assert_eq!(*it.partition(), before, "with all in maintenance there is nothing to gain");
}

#[test]
fn a_new_partition_starts_with_another_leader() {
    let mut it = Cluster::new(2);
    it.maintain(1, true);
    let topic = NewTopic { assignments: vec![(0, ids(&[1, 2]))], ..NewTopic::named("t") };
    assert_eq!(code(it.ask(|controller| controller.create_topics(&[topic]))), None);
    assert_eq!((it.leader(), it.partition().leader_epoch), (Some(2), LeaderEpoch(0)));
}

#[test]
fn unregistering_a_broker_ends_its_maintenance() {
    let mut it = Cluster::new(3);
    [2, 3].into_iter().for_each(|broker| it.maintain(broker, true));
    assert_eq!(it.ask(|controller| controller.unregister(BrokerId(3))), Ok(()));
    assert_eq!([2, 3].map(|id| it.image().is_in_maintenance(BrokerId(id))), [true, false]);
}

#[test]
fn the_list_holds_only_ids_and_only_as_a_default() {
    let mut it = Cluster::new(1);
    for (of, list) in [(None, "one"), (None, "01"), (None, "-1"), (None, "1,,2"), (Some(BrokerId(1)), "1")] {
        assert_eq!(
            it.edit_maintenance(of, Edit::Set(list.into())),
            Some(ErrorCode::InvalidRequest),
            "{list}"
        );
    }
}
