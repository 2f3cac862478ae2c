//! Properties of plans, over seeded random clusters, with exhaustive search as the judge of what is best.

use std::panic::{RefUnwindSafe, catch_unwind};

use fastrand::Rng;

use super::*;
use crate::Broker;

/// Brokers from 1 on, in these racks, and partitions of these topics on these brokers.
fn cluster(racks: &[Option<u8>], partitions: impl IntoIterator<Item = (u8, Vec<i32>)>) -> Survey {
    let broker =
        |rack: &Option<u8>| Broker { address: None, rack: rack.map(|it| it.to_string()), is_up: true };
    let mut survey =
        Survey { brokers: (1..).map(BrokerId).zip(racks.iter().map(broker)).collect(), ..Survey::default() };
    let mut counts = BTreeMap::<u8, i32>::new();
    for (topic, replicas) in partitions {
        let (count, replicas) = (counts.entry(topic).or_default(), ids(&replicas));
        let partition =
            Partition { leader: Some(replicas[0]), isr: replicas.clone(), replicas, reassignment: None };
        survey.partitions.insert(TopicPartition::new(format!("t{topic}"), *count), partition);
        *count += 1;
    }
    survey
}

fn ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

/// Partitions on `factor` of the first `brokers`, dealt out in turn.
fn dealt(topic: u8, count: i32, factor: i32, brokers: i32) -> impl Iterator<Item = (u8, Vec<i32>)> {
    (0..count).map(move |index| (topic, (0..factor).map(|step| 1 + (index + step) % brokers).collect()))
}

/// Checks many clusters of up to `brokers` in up to `racks`, with any placement on the first few brokers.
fn for_clusters(
    brokers: usize,
    racks: u8,
    partitions: usize,
    check: impl Fn(Survey, &mut Rng) + RefUnwindSafe,
) {
    for seed in 0..300 {
        let run = || {
            let rng = &mut Rng::with_seed(seed);
            let racks: Vec<_> =
                (0..rng.usize(1..=brokers)).map(|_| rng.u8(..=racks).checked_sub(1)).collect();
            let mut used = Vec::from_iter(1..=rng.usize(1..=racks.len()) as i32);
            let placed = (0..rng.usize(1..=partitions)).map(|_| {
                rng.shuffle(&mut used);
                (rng.u8(..3), used[..rng.usize(1..=used.len().min(4))].to_vec())
            });
            check(cluster(&racks, placed), rng);
        };
        assert!(catch_unwind(run).is_ok(), "with seed {seed}");
    }
}

fn after(survey: &Survey, moves: &Moves) -> Survey {
    let mut survey = survey.clone();
    for (name, change) in moves {
        survey.partitions.get_mut(name).unwrap().replicas = change.to.clone();
    }
    survey
}

fn copies(moves: &Moves) -> usize {
    moves.values().map(|change| change.reassignment().adding.len()).sum()
}

/// The sum of the squares of how often each item occurs, which is least when they are even.
fn unevenness<T: Ord>(items: impl IntoIterator<Item = T>) -> usize {
    let mut counts = BTreeMap::<T, usize>::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts.values().map(|count| count * count).sum()
}

fn crowding(survey: &Survey, replicas: &[BrokerId]) -> usize {
    unevenness(replicas.iter().map(|id| survey.brokers[id].rack.as_ref().ok_or(id)))
}

/// By trying all: the sets of `factor` brokers that keep racks furthest apart, of those that are `allowed`.
fn best_sets(survey: &Survey, factor: usize, allowed: impl Fn(&[BrokerId]) -> bool) -> Vec<Vec<BrokerId>> {
    let subset =
        |bits: u32| Vec::from_iter(survey.brokers.keys().copied().filter(|id| bits >> (id.0 - 1) & 1 == 1));
    let all = (0..1 << survey.brokers.len()).map(subset);
    let mut sets: Vec<_> = all.filter(|set| set.len() == factor && allowed(set)).collect();
    let least = sets.iter().map(|set| crowding(survey, set)).min();
    sets.retain(|set| Some(crowding(survey, set)) == least);
    sets
}

/// By trying all: the least unevenness of one choice from each list.
fn most_even(choices: &[Vec<Vec<BrokerId>>], chosen: &[BrokerId]) -> usize {
    let Some((first, rest)) = choices.split_first() else { return unevenness(chosen) };
    first.iter().map(|set| most_even(rest, &[chosen, set].concat())).min().unwrap()
}

fn is_one_of(replicas: &[BrokerId], sets: &[Vec<BrokerId>]) -> bool {
    let mut sorted = replicas.to_vec();
    sorted.sort();
    sets.contains(&sorted)
}

#[test]
fn a_rebalance_keeps_factors_and_racks_apart_and_leaves_nothing_to_do() {
    for_clusters(7, 3, 40, |survey, _| {
        let balanced = after(&survey, &plan(&survey, &Goal::Rebalance).unwrap());
        for (old, new) in survey.partitions.values().zip(balanced.partitions.values()) {
            assert!(is_one_of(&new.replicas, &best_sets(&survey, old.replicas.len(), |_| true)));
        }
        assert_eq!(plan(&balanced, &Goal::Rebalance).unwrap(), Moves::new());
    });
}

#[test]
fn no_placement_is_more_even_than_a_rebalanced_one() {
    for_clusters(5, 3, 4, |survey, _| {
        let balanced = after(&survey, &plan(&survey, &Goal::Rebalance).unwrap());
        let placed = || balanced.partitions.values().map(|partition| &partition.replicas);
        let sets: Vec<_> = placed().map(|replicas| best_sets(&survey, replicas.len(), |_| true)).collect();
        assert_eq!(unevenness(placed().flatten()), most_even(&sets, &[]));
        let leaders: Vec<_> =
            placed().map(|replicas| replicas.iter().map(|&id| vec![id]).collect()).collect();
        assert_eq!(unevenness(placed().map(|replicas| replicas[0])), most_even(&leaders, &[]));
    });
}

#[test]
fn without_racks_no_replica_is_copied_that_need_not_be() {
    for_clusters(8, 0, 200, |survey, _| {
        let mut loads: Vec<_> = survey.loads().values().map(|load| load.replicas).collect();
        loads.sort_by(|one, other| other.cmp(one));
        let total: usize = loads.iter().sum();
        let share = |rank| total / loads.len() + usize::from(rank < total % loads.len());
        let excess = loads.iter().enumerate().map(|(rank, load)| load.saturating_sub(share(rank)));
        assert_eq!(copies(&plan(&survey, &Goal::Rebalance).unwrap()), excess.sum::<usize>());
    });
}

#[test]
fn a_decommission_moves_only_the_brokers_replicas_or_is_impossible() {
    for_clusters(6, 3, 30, |survey, rng| {
        let (mut survey, leaving) = (survey, BrokerId(1));
        survey.brokers.get_mut(&leaving).unwrap().is_up = rng.bool();
        let outcome = plan(&survey, &Goal::Decommission([leaving].into()));
        if survey.partitions.values().any(|partition| partition.replicas.len() == survey.brokers.len()) {
            assert!(matches!(outcome, Err(Error::TooFewBrokers { .. } | Error::LastBroker)));
            return;
        }
        let moves = outcome.unwrap();
        assert_eq!(moves.len(), survey.loads()[&leaving].replicas);
        for Move { from, to, .. } in moves.values() {
            let allowed = |set: &[BrokerId]| from.iter().all(|id| set.contains(id) == (*id != leaving));
            assert!(is_one_of(to, &best_sets(&survey, from.len(), allowed)));
            assert!(from[0] == leaving || to[0] == from[0]);
        }
    });
}

#[test]
fn a_new_factor_only_adds_or_drops_replicas() {
    for_clusters(6, 3, 30, |survey, rng| {
        let factor = rng.usize(1..=survey.brokers.len());
        let resized =
            after(&survey, &plan(&survey, &Goal::ReplicationFactor(Selection::All, factor)).unwrap());
        for (old, new) in survey.partitions.values().zip(resized.partitions.values()) {
            let kept = old.replicas.len().min(factor);
            let allowed =
                |set: &[BrokerId]| set.iter().filter(|id| old.replicas.contains(id)).count() == kept;
            assert!(is_one_of(&new.replicas, &best_sets(&survey, factor, allowed)));
            assert_eq!(new.replicas[0], old.replicas[0]);
        }
    });
}

#[test]
fn a_new_broker_gets_its_share_of_each_topic() {
    let survey = cluster(&[None; 4], dealt(0, 48, 3, 3).chain(dealt(1, 12, 3, 3)).chain(dealt(2, 4, 3, 3)));
    let balanced = after(&survey, &plan(&survey, &Goal::Rebalance).unwrap());
    assert!(balanced.loads().values().all(|load| (load.replicas, load.preferred) == (48, 16)));
    for (topic, share) in [("t0", 36), ("t1", 9), ("t2", 3)] {
        let held = balanced
            .partitions
            .iter()
            .filter(|(name, it)| *name.topic == *topic && it.replicas.contains(&BrokerId(4)));
        let held = held.count();
        assert!(held.abs_diff(share) <= 1, "{held} of {topic}");
    }
}

#[test]
fn a_large_cluster_is_planned_with_the_fewest_copies() {
    let racks = Vec::from_iter((0..12).map(|broker| Some(broker % 3)));
    let survey = cluster(&racks, (0..100).flat_map(|topic| dealt(topic, 36, 3, 9)));
    let moves = plan(&survey, &Goal::Rebalance).unwrap();
    assert!(
        after(&survey, &moves).loads().values().all(|load| (load.replicas, load.preferred) == (900, 300))
    );
    assert_eq!(copies(&moves), 3 * 900);
}

#[test]
fn a_plan_that_was_started_is_found_again_and_not_added_to() {
    for goal in [Goal::Rebalance, Goal::Decommission([BrokerId(1)].into())] {
        let survey = cluster(&[None; 4], dealt(0, 12, 2, 3));
        let mut moves = plan(&survey, &goal).unwrap();
        let mut moving = after(&survey, &moves);
        moves.retain(|_, change| !change.reassignment().adding.is_empty());
        for (name, change) in &moves {
            moving.partitions.get_mut(name).unwrap().reassignment = Some(change.reassignment());
        }
        let again = plan(&moving, &goal).unwrap();
        assert!(!again.is_empty() && again.keys().eq(moves.keys()));
        assert!(again.values().all(|change| change.is_under_way));
    }
}

#[test]
fn what_cannot_be_done_is_refused_with_the_reason() {
    let mut survey = cluster(&[None; 3], [(0, vec![1, 2]), (0, vec![2, 3]), (1, vec![3])]);
    survey.brokers.get_mut(&BrokerId(3)).unwrap().is_up = false;
    survey.partitions.get_mut(&TopicPartition::new("t1", 0)).unwrap().leader = None;
    let leaving = |id| Goal::Decommission([BrokerId(id)].into());
    let at = |partition, to: &[i32]| {
        Goal::Replicas(Selection::Partition(TopicPartition::new("t0", partition)), ids(to))
    };
    for (goal, reason) in [
        (Goal::Rebalance, "broker 3 is down"),
        (leaving(9), "no broker 9; it has 1, 2, 3"),
        (leaving(1), "\"t0\" needs 2 replica(s), but only 1 broker(s)"),
        (Goal::Decommission(ids(&[1, 2]).into_iter().collect()), "no running broker would be left"),
        (leaving(3), "t1-0 has no leader"),
        (Goal::ReplicationFactor(Selection::Topic("t0".into()), 3), "needs 3 replica(s), but only 2"),
        (Goal::ReplicationFactor(Selection::Topic("t9".into()), 1), "\"t9\" does not exist"),
        (at(2, &[1]), "has partitions 0 to 1, not 2"),
        (at(0, &[1, 1]), "each named once"),
        (at(0, &[1, 9]), "no broker 9"),
        (at(0, &[1, 3]), "broker 3 is down"),
    ] {
        let error = plan(&survey, &goal).unwrap_err().to_string();
        assert!(error.contains(reason), "{goal:?}: {error}");
    }
}
