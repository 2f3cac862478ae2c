//! Orders the candidates by their medians, and tells differences from noise.
//!
//! One is worse than the first only if each of its runs was worse than each of the first's. That
//! assumes nothing about how the figures are spread, and two equal candidates show it by chance one
//! time in 10 with three rounds, and one in 126 with five.

use serde::Serialize;
use shardlog_bench::figure;

use super::{Candidate, Goal, SweepError};
use crate::check::counted;

const FEWEST_ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub figure: f64,
    pub broker_cores: f64,
    pub fell_behind: bool,
    pub load_was_the_limit: bool,
}

pub(super) struct Tried {
    pub candidate: Candidate,
    /// At least one by the end, or why a run failed.
    pub samples: Result<Vec<Sample>, String>,
}

/// The field names, here and below, are those of `shardlog tune sweep --json`.
#[derive(Debug, Serialize)]
pub struct Ranking {
    pub unit: &'static str,
    /// Best first; never empty.
    pub ranked: Vec<Ranked>,
    pub failed: Vec<Failed>,
    /// Whether the median of the best reaches the target, if there is one.
    pub target_met: Option<bool>,
    /// What the figures show, and what they cannot, in sentences.
    pub verdict: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Ranked {
    #[serde(flatten)]
    pub candidate: Candidate,
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// In the order measured.
    pub runs: Vec<f64>,
    /// The broker's CPU seconds in a second, spinning included; the median.
    pub broker_cores: f64,
    /// Whether its difference from the best is only noise.
    pub tied_with_best: bool,
    /// In most runs the rate was not sustained. Such a candidate ranks below all others.
    pub fell_behind: bool,
    /// In most runs.
    pub load_was_the_limit: bool,
}

#[derive(Debug, Serialize)]
pub struct Failed {
    #[serde(flatten)]
    pub candidate: Candidate,
    pub error: String,
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

impl Ranked {
    fn new(candidate: Candidate, samples: &[Sample]) -> Ranked {
        let runs = || samples.iter().map(|sample| sample.figure);
        let mostly = |is: fn(&Sample) -> bool| 2 * samples.iter().filter(|it| is(it)).count() > samples.len();
        Ranked {
            candidate,
            median: median(runs()),
            min: runs().fold(f64::INFINITY, f64::min),
            max: runs().fold(0.0, f64::max),
            runs: runs().collect(),
            broker_cores: median(samples.iter().map(|sample| sample.broker_cores)),
            tied_with_best: false,
            fell_behind: mostly(|sample| sample.fell_behind),
            load_was_the_limit: mostly(|sample| sample.load_was_the_limit),
        }
    }
}

impl Ranking {
    pub(super) fn new(goal: Goal, target: Option<f64>, all: Vec<Tried>) -> Result<Ranking, SweepError> {
        let (mut ranked, mut failed) = (Vec::new(), Vec::new());
        for Tried { candidate, samples } in all {
            match samples {
                Ok(samples) => ranked.push(Ranked::new(candidate, &samples)),
                Err(error) => failed.push(Failed { candidate, error }),
            }
        }
        let cost = |figure: f64| if goal == Goal::Throughput { -figure } else { figure };
        ranked.sort_by(|a, b| {
            a.fell_behind.cmp(&b.fell_behind).then(cost(a.median).total_cmp(&cost(b.median)))
        });
        let Some((best, others)) = ranked.split_first_mut() else {
            return Err(SweepError::NothingRan(
                failed.into_iter().next().map(|it| it.error).unwrap_or_default(),
            ));
        };
        for other in others {
            let overlaps = other.min <= best.max && best.min <= other.max;
            other.tied_with_best =
                other.fell_behind == best.fell_behind && (overlaps || best.runs.len() < FEWEST_ROUNDS);
        }
        let target_met = target.map(|target| !best.fell_behind && cost(best.median) <= cost(target));
        let mut ranking = Ranking { unit: goal.unit(), ranked, failed, target_met, verdict: Vec::new() };
        ranking.verdict = [ranking.noise()].into_iter().chain(ranking.cautions(target)).collect();
        Ok(ranking)
    }

    pub fn best(&self) -> &Ranked {
        &self.ranked[0]
    }

    fn noise(&self) -> String {
        let tied = || (1..).zip(&self.ranked).filter(|(rank, it)| *rank == 1 || it.tied_with_best);
        let others = tied().count() - 1;
        let cheapest = tied().min_by(|(_, a), (_, b)| a.broker_cores.total_cmp(&b.broker_cores));
        let cheapest = format!("Of those, rank {} took the least CPU.", cheapest.map_or(1, |(rank, _)| rank));
        match others {
            _ if self.ranked.len() == 1 => "Only one combination ran, so nothing was compared.".to_owned(),
            _ if self.best().runs.len() < FEWEST_ROUNDS => {
                format!("Any of these differences may be noise: it takes {FEWEST_ROUNDS} rounds to tell.")
            }
            0 => "Rank 1 is ahead of all others by more than noise.".to_owned(),
            _ if others + 1 == self.ranked.len() => {
                format!(
                    "All these differences are only noise: every range overlaps that of rank 1. {cheapest}"
                )
            }
            _ => format!(
                "Rank 1 differs from {} only by noise: their ranges overlap. {cheapest}",
                counted(others, "other")
            ),
        }
    }

    fn cautions(&self, target: Option<f64>) -> impl Iterator<Item = String> {
        let (best, unit) = (self.best(), self.unit);
        let met = if self.target_met == Some(true) { "meets" } else { "misses" };
        let sharing = self.ranked.iter().filter(|it| it.candidate.shares_cpus_with_the_load()).count();
        [
            target.map(|target| format!("Rank 1 {met} the target of {} {unit}.", figure(target))),
            best.fell_behind.then(|| "No combination sustained the rate.".to_owned()),
            best.load_was_the_limit.then(|| {
                "The load was the limit for rank 1, so the broker may do better: give the load more CPUs."
                    .to_owned()
            }),
            (sharing > 0).then(|| {
                format!("In {} the load shared the broker's CPUs.", counted(sharing, "combination"))
            }),
        ]
        .into_iter()
        .flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const P99: Goal = Goal::P99 { rate: 1.0 };

    /// A candidate that is known by its number of shards, each of which takes a core.
    fn tried(shards: usize, figures: &[f64]) -> Tried {
        let (cpus, load_cpus, io_mode) = (vec![0], vec![1], "buffered".to_owned());
        let candidate =
            Candidate { shards, cpus, spin_us: 0, io_mode, batch_bytes: 1, linger_ms: None, load_cpus };
        let sample = |&figure| Sample {
            figure,
            broker_cores: shards as f64,
            fell_behind: false,
            load_was_the_limit: false,
        };
        Tried { candidate, samples: Ok(figures.iter().map(sample).collect()) }
    }

    fn order(ranking: &Ranking) -> Vec<(usize, bool)> {
        ranking.ranked.iter().map(|it| (it.candidate.shards, it.tied_with_best)).collect()
    }

    fn three() -> Vec<Tried> {
        vec![tried(1, &[10.0, 12.0, 11.0]), tried(2, &[19.0, 21.0, 18.0]), tried(3, &[20.0, 90.0, 22.0])]
    }

    #[test]
    fn medians_rank_and_ranges_that_overlap_are_noise() {
        let ranking = Ranking::new(Goal::Throughput, Some(25.0), three()).unwrap();
        assert_eq!(order(&ranking), [(3, false), (2, true), (1, false)]);
        assert_eq!((ranking.best().min, ranking.best().median, ranking.best().max), (20.0, 22.0, 90.0));
        let noise = "Rank 1 differs from 1 other only by noise: their ranges overlap. Of those, rank 2 took the least CPU.";
        assert_eq!(ranking.verdict, [noise, "Rank 1 misses the target of 25 records/s."]);
    }

    #[test]
    fn a_lower_latency_is_better() {
        let ranking = Ranking::new(P99, Some(11.0), three()).unwrap();
        assert_eq!(
            (order(&ranking), ranking.target_met),
            (vec![(1, false), (2, false), (3, false)], Some(true))
        );
        assert_eq!(ranking.verdict[0], "Rank 1 is ahead of all others by more than noise.");
    }

    #[test]
    fn two_rounds_prove_nothing() {
        let ranking = Ranking::new(P99, None, vec![tried(1, &[1.0, 2.0]), tried(2, &[8.0, 9.0])]).unwrap();
        assert_eq!((order(&ranking), ranking.best().median), (vec![(1, false), (2, true)], 1.5));
        assert!(ranking.verdict[0].contains("may be noise"));
    }

    #[test]
    fn one_that_fell_behind_ranks_last_and_one_that_failed_not_at_all() {
        let mut all = three();
        all[0].samples.as_mut().unwrap()[1..].iter_mut().for_each(|sample| sample.fell_behind = true);
        all[1].samples = Err("refused".to_owned());
        let ranking = Ranking::new(P99, None, all).unwrap();
        assert_eq!((order(&ranking), &*ranking.failed[0].error), (vec![(3, false), (1, false)], "refused"));
    }
}
