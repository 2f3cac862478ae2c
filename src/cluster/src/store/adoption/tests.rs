use shardlog_wire::{LeaderEpoch, Offset, TopicId};

use super::*;
use crate::memory::MemoryStore;
use crate::record::{DeletionRecord, Key, TopicRecord};
use crate::{Partition, PartitionId};

/// Partition 0 of the topic `t`, with the epoch of each record.
fn log(topic: TopicId, records: &[i32], committed: i64) -> FoundLog {
    let mut epochs = Vec::from_iter((0..).zip(records).map(|(at, &epoch)| (LeaderEpoch(epoch), Offset(at))));
    epochs.dedup_by_key(|(epoch, _)| *epoch);
    let (id, end) = (PartitionId { topic, index: 0 }, Offset(records.len() as i64));
    FoundLog { name: "t".into(), id, start: Offset(0), committed: Offset(committed), end, epochs }
}

fn reports<const N: usize>(logs: [Option<FoundLog>; N]) -> BTreeMap<BrokerId, Report> {
    let report =
        |log| Report { logs: Vec::from_iter(log), cluster_id: Some("c".into()), ..Report::default() };
    (1..).map(BrokerId).zip(logs.map(report)).collect()
}

fn snapshot(topic: TopicId, partition: Partition, settings: &[(&str, &str)]) -> MemoryStore {
    let mut store = MemoryStore::default();
    store.put(Key::Partition(PartitionId { topic, index: 0 }), &partition);
    let settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    store.put(Key::Topic(topic), &TopicRecord { name: "t".into(), partitions: 1, settings });
    store
}

fn on(brokers: &[i32]) -> Partition {
    Partition { replicas: brokers.iter().copied().map(BrokerId).collect(), ..Partition::default() }
}

/// One write at a time, after each of which the store must make sense.
fn adopt(store: &mut MemoryStore, reports: &BTreeMap<BrokerId, Report>) -> Vec<AdoptedTopic> {
    let (ops, adopted) = plan::plan(&store.view.image, reports, &BTreeMap::new());
    ops.into_iter().for_each(|op| _ = store.commit(Txn { guards: Vec::new(), ops: vec![op] }));
    adopted.topics
}

fn partition(store: &MemoryStore) -> &Partition {
    &store.view.image.topic("t").unwrap().partitions[0]
}

#[test]
fn a_copy_with_every_committed_record_beats_one_of_a_later_epoch() {
    let id = TopicId::random();
    for (committed, replicas, diverged) in [(2, &[1, 3][..], 2), (1, &[2, 3], 1)] {
        let mut store = MemoryStore::default();
        let logs = [log(id, &[0, 1], committed), log(id, &[0, 2, 2], 1), log(id, &[0], 0)];
        let topics = adopt(&mut store, &reports(logs.map(Some)));
        assert_eq!(partition(&store).replicas, on(replicas).replicas);
        assert_eq!(topics[0].diverged, [(0, BrokerId(diverged))]);
    }
}

#[test]
fn a_log_that_retention_has_emptied_still_goes_furthest() {
    let (id, mut store) = (TopicId::random(), MemoryStore::default());
    let emptied = FoundLog { start: Offset(5), end: Offset(5), ..log(id, &[], 5) };
    let topics = adopt(&mut store, &reports([Some(log(id, &[3, 3], 2)), Some(emptied)]));
    assert_eq!((&partition(&store).replicas, topics[0].diverged.len()), (&on(&[1, 2]).replicas, 0));
}

#[test]
fn replicas_are_where_the_logs_are_and_nobody_may_delete_one() {
    let id = TopicId::random();
    let copy = || Some(log(id, &[0], 1));
    let mut store = snapshot(id, Partition { former: [BrokerId(1)].into(), ..on(&[3, 2]) }, &[]);
    adopt(&mut store, &reports([copy(), None, copy()]));
    assert_eq!((&partition(&store).replicas, partition(&store).former.len()), (&on(&[3, 1]).replicas, 0));

    // Broker 2 has a new disk, and 4 is gone.
    let mut store = snapshot(id, on(&[2, 4, 1]), &[]);
    adopt(&mut store, &reports([copy(), None, None]));
    assert_eq!(partition(&store).replicas, on(&[2, 1]).replicas);
}

#[test]
fn of_two_topics_with_one_name_the_later_is_adopted_and_a_deleted_one_never() {
    let [old, new] = [(); 2].map(|()| TopicId::random());
    let mut both = reports([Some(log(new, &[0], 1)), Some(log(old, &[0, 0], 2))]);
    both.get_mut(&BrokerId(1)).unwrap().seen = 9;
    let mut store = snapshot(old, on(&[1, 2]), &[]);
    adopt(&mut store, &both);
    assert_eq!(Vec::from_iter(store.read().image.topics().map(|topic| topic.id)), [new]);
    assert!(store.view.image.deletions.is_empty() && store.view.staged.is_empty());

    let mut store = MemoryStore::default();
    let brokers = [BrokerId(2)].into();
    store.put(Key::Deletion(old), &DeletionRecord { name: "t".into(), partitions: 1, brokers });
    assert!(adopt(&mut store, &reports([None, Some(log(old, &[0], 1))])).is_empty());
}

#[test]
fn settings_that_delete_are_held_unless_trusted_and_unclean_elections_always() {
    let (id, unclean) = (TopicId::random(), "unclean.leader.election.enable");
    for (trusts_settings, policy, held) in [(false, "", 2), (true, "compact", 1)] {
        let mut store = snapshot(id, on(&[1]), &[("cleanup.policy", "compact")]);
        let mut reports = reports([Some(log(id, &[0], 1))]);
        let report = reports.get_mut(&BrokerId(1)).unwrap();
        report.terms.trusts_settings = trusts_settings;
        report.defaults.insert(unclean.into(), "true".into());
        assert_eq!(adopt(&mut store, &reports)[0].held.len(), held);
        let settings = &store.view.image.topic("t").unwrap().settings;
        assert_eq!([&settings["cleanup.policy"], &settings[unclean]], [policy, "false"]);
    }
}

#[test]
fn epochs_and_producer_ids_go_on_above_all_that_any_broker_has_seen() {
    let (id, mut store) = (TopicId::random(), MemoryStore::default());
    let mut reports = reports([Some(log(id, &[0], 1)), None]);
    reports.get_mut(&BrokerId(2)).unwrap().issued =
        Issued { leader_epoch: LeaderEpoch(70_000), producer_ids: 1 << 40 };
    adopt(&mut store, &reports);
    assert!(partition(&store).leader_epoch.0 > 70_000 && store.view.image.issued.producer_ids > 1 << 40);
}

#[test]
fn a_plan_that_is_repeated_still_tells_what_it_held() {
    let id = TopicId::random();
    let (mut store, reports) = (snapshot(id, on(&[1]), &[("cleanup.policy", "compact")]), reports([None]));
    let held = adopt(&mut store, &reports).remove(0).held;
    assert_eq!(held["cleanup.policy"], "compact");
    let (_, again) = plan::plan(&store.view.image, &reports, &[("t".into(), held.clone())].into());
    assert_eq!(again.topics[0].held, held);
}

#[test]
fn a_copy_that_would_outvote_the_chosen_one_is_no_replica() {
    let (id, mut store) = (TopicId::random(), MemoryStore::default());
    let trimmed =
        FoundLog { start: Offset(2), epochs: vec![(LeaderEpoch(1), Offset(2))], ..log(id, &[1; 4], 4) };
    let topics = adopt(&mut store, &reports([Some(trimmed), Some(log(id, &[0, 2], 1))]));
    assert_eq!(
        (&partition(&store).replicas, &*topics[0].diverged),
        (&on(&[1]).replicas, &[(0, BrokerId(2))][..])
    );
}
