//! A cluster on simulated time, with every choice drawn from a seed.
//!
//! The controller, its view and plans, and the partition state machines are the real ones. The store, the network,
//! the logs and the code that joins them are models. A run suffers [`faults`], heals, and must then settle.
//! [`ledger`] says what must hold all along.

mod broker;
mod faults;
mod ledger;
mod log;
mod office;
mod replica;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;

use world::World;

/// A mistake that the models make on purpose, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Plant {
    /// A follower of a new leader cuts its log back to its high watermark.
    TruncateToHighWatermark,
    /// A leader stops waiting for a follower as soon as it proposes to drop it.
    AckBeforeShrink,
    /// A broker keeps its generation through an unclean stop.
    IgnoreGenerations,
    /// A leader commits with too small an ISR, while replicas are eligible.
    CommitBesideEligible,
    /// The controller's writes compare nothing.
    UnguardedWrites,
    /// Replicas of a partition without a leader report no epoch, so that the longest log wins.
    ElectByLength,
}

/// Names the seed of a run that panics.
struct Blame(u64);

impl Drop for Blame {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Blame(seed) = *self;
            eprintln!(
                "seed {seed} failed; for its story, run:\n  SHARDLOG_TEST_SEEDS={seed}..{} cargo test -p \
                 shardlog-cluster simulation::acknowledged",
                seed + 1
            );
        }
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SHARDLOG_TEST_SEEDS").ok()?;
    let parsed = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    Some(parsed.expect("SHARDLOG_TEST_SEEDS is a range, such as 7..8"))
}

#[test]
fn acknowledged_records_survive_and_the_cluster_settles() {
    let seeds = chosen_seeds().unwrap_or(0..300);
    let mut seen = BTreeSet::new();
    for seed in seeds.clone() {
        let _blame = Blame(seed);
        let mut world = World::new(seed, None, seeds.end - seeds.start == 1);
        world.run().unwrap_or_else(|violation| panic!("{violation}"));
        seen.append(&mut world.env.seen);
    }
    // Runs that never get into trouble would pass too.
    if chosen_seeds().is_none() {
        let missed = Vec::from_iter(world::Sight::ALL.iter().filter(|sight| !seen.contains(sight)));
        assert!(missed.is_empty(), "no run came to {missed:?}");
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    let history = || {
        let mut world = World::new(1, None, false);
        world.run().unwrap();
        world.env.store.history
    };
    assert!(history() == history());
}

fn assert_found(plant: Plant) {
    let fails = |seed| World::new(seed, Some(plant), false).run().err().map(|violation| (seed, violation));
    let mut violations = (0..3000).filter_map(fails);
    let found = violations.find(|(_, violation)| violation.contains("acknowledged"));
    let (seed, violation) = found.expect("the planted fault went unnoticed");
    println!("seed {seed}: {violation}");
}

#[test]
fn finds_truncating_to_the_high_watermark() {
    assert_found(Plant::TruncateToHighWatermark);
}

#[test]
fn finds_acknowledging_before_a_shrink_is_recorded() {
    assert_found(Plant::AckBeforeShrink);
}

#[test]
fn finds_ignoring_generations() {
    assert_found(Plant::IgnoreGenerations);
}

#[test]
fn finds_committing_beside_eligible_replicas() {
    assert_found(Plant::CommitBesideEligible);
}

#[test]
fn finds_unguarded_writes() {
    assert_found(Plant::UnguardedWrites);
}

#[test]
fn finds_electing_the_longest_log() {
    assert_found(Plant::ElectByLength);
}
