use super::*;

impl Cluster {
    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.image().topics().flat_map(|topic| &topic.partitions)
    }

    /// How many more partitions one live broker has than another, of those that `has` is true of.
    fn spread(&self, has: impl Fn(&Partition, BrokerId) -> bool) -> usize {
        let count = |&broker| self.partitions().filter(|partition| has(partition, broker)).count();
        let counts = Vec::from_iter(self.image().brokers.keys().map(count));
        counts.iter().max().unwrap() - counts.iter().min().unwrap()
    }

    fn leader_spread(&self) -> usize {
        self.spread(|partition, broker| partition.leader == Some(broker))
    }

    fn replica_spread(&self) -> usize {
        self.spread(|partition, broker| partition.replicas.contains(&broker))
    }
}

#[test]
fn topics_large_and_small_are_spread_evenly_and_stay_so_when_a_broker_dies() {
    for (brokers, factor) in [(2, 1), (3, 2), (3, 3), (4, 2), (4, 3), (5, 3), (6, 2), (6, 3), (7, 4)] {
        for size in [1, 2, 7, 120] {
            let mut it = Cluster::new(brokers);
            let case = format!("{brokers} brokers, factor {factor}, topics of {size}");
            for topic in 0..120 / size {
                assert_eq!(it.create(&format!("t{topic}"), size, factor), None);
            }
            assert!(it.leader_spread() <= 1 && it.replica_spread() <= 2, "{case}: {}", it.replica_spread());
            it.lose(&[1]);
            assert!(it.leader_spread() <= 3, "{case}: {}", it.leader_spread());
        }
    }
}

#[test]
fn a_new_broker_gets_its_share_of_a_topic_and_no_more() {
    let mut it = Cluster::new(2);
    it.create("old", 30, 1);
    it.start(3);
    it.create("t", 4, 1);
    let leaders = it.image().topic("t").unwrap().partitions.iter().map(|partition| &partition.replicas[0]);
    let mut leaders = numbers(leaders);
    leaders.sort();
    assert_eq!(leaders, [1, 2, 3, 3]);
}

#[test]
fn replicas_go_to_as_many_racks_as_there_are() {
    for (racks, factor) in [("aabbcc", 3), ("aabbcc", 2), ("aaabbb", 3), ("aaaabc", 3), ("aabbcc", 4)] {
        let mut it = Cluster::new(0);
        (1..)
            .zip(racks.chars())
            .for_each(|(broker, rack)| it.start_with(broker, |it| it.rack = Some(rack.into())));
        it.create("t", 60, factor);
        let possible = HashSet::<char>::from_iter(racks.chars()).len().min(factor as usize);
        for partition in it.partitions() {
            let used: HashSet<_> = partition.replicas.iter().map(|id| &it.image().members[id].rack).collect();
            assert_eq!(used.len(), possible, "{racks}: {partition:?}");
        }
        assert_eq!(it.leader_spread(), 0);
        assert!(racks == "aaaabc" || it.replica_spread() <= 2, "{racks}");
    }
}

#[test]
fn a_broker_that_is_down_gets_replicas_only_where_they_are_needed() {
    let mut it = Cluster::new(3);
    it.lose(&[1]);
    it.create("narrow", 6, 2);
    assert!(it.partitions().all(|partition| !partition.replicas.contains(&BrokerId(1))));
    it.create("t", 1, 3);
    assert_eq!((it.partition().replicas.len(), it.holders()), (3, (vec![2, 3], vec![])));
    assert_eq!(it.partition().leader, Some(it.partition().replicas[0]));
    assert_eq!(it.create("wide", 1, 4), Some(ErrorCode::InvalidReplicationFactor));

    let manual = NewTopic { assignments: vec![(0, ids(&[1]))], ..NewTopic::named("manual") };
    assert_eq!(code(it.ask(|it| it.create_topics(&[manual]))), Some(ErrorCode::InvalidReplicaAssignment));
}

#[test]
fn the_cluster_has_a_cap_on_partitions() {
    let mut it = Cluster::new(1);
    it.create("t", 1, 1);
    let (id, partitions) = (NewTopic::named("").id, vec![it.partition().clone(); 99_997]);
    it.store.view.image.insert_topic(crate::Topic {
        name: "big".into(),
        id,
        settings: Settings::new(),
        partitions,
    });
    assert_eq!([it.create("fits", 2, 1), it.create("over", 1, 1)], [None, Some(ErrorCode::PolicyViolation)]);
}

#[test]
fn a_cluster_holds_a_hundred_thousand_partitions_for_each_broker() {
    let mut it = Cluster::new(1);
    let (id, partitions) = (shardlog_wire::TopicId::random(), vec![Partition::default(); 99_999]);
    let full = crate::Topic { name: "full".into(), id, settings: Settings::new(), partitions };
    it.store.view.image.insert_topic(full);
    let (outcomes, _) = it.plan(|controller| controller.create_topics(&["a", "b"].map(NewTopic::named)));
    assert!(outcomes[0].is_ok());
    assert!(outcomes[1].as_ref().is_err_and(|refusal| refusal.message.contains("the limit is 100000")));
}
