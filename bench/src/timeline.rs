//! The totals of a run as it goes on, in bounded memory however long it lasts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::tally::Counts;
use crate::watch::{Outcome, Progress};

/// Far longer than the 10 ms for which a thread keeps its counts to itself.
const FIRST_STEP: Duration = Duration::from_millis(250);
const MAX_SAMPLES: usize = 2048;

/// All that had moved by some time of the run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub seconds: f64,
    pub produced: Counts,
    pub consumed: Counts,
}

#[derive(Debug, Default)]
pub struct Timeline {
    samples: Vec<Progress>,
    /// How often every other sample has been dropped, and the step doubled.
    thinned: u32,
}

impl Timeline {
    pub fn next_due(&self) -> Duration {
        self.samples.last().map_or(Duration::ZERO, |last| last.elapsed) + self.step()
    }

    /// Keeps `now`, if a sample is due.
    pub fn offer(&mut self, now: Progress) {
        if now.elapsed >= self.next_due() {
            self.samples.push(now);
        }
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.iter().skip(1).step_by(2).copied().collect();
            self.thinned += 1;
        }
    }

    /// The samples from when the work began, and its end as the last.
    pub fn finish(self, outcome: &Outcome) -> Vec<Sample> {
        let (whole, margin) = (outcome.nanoseconds() as f64 / 1e9, self.step().as_secs_f64() / 2.0);
        let sample = |Progress { elapsed, produced, consumed }| Sample {
            seconds: Duration::as_secs_f64(&elapsed) - outcome.began_ns as f64 / 1e9,
            produced,
            consumed,
        };
        let last =
            Sample { seconds: whole, produced: outcome.produced.counts, consumed: outcome.consumed.counts };
        // A rate over a sliver of time would be noise.
        let inside = |sample: &Sample| (margin..whole - margin).contains(&sample.seconds);
        self.samples.into_iter().map(sample).filter(inside).chain([last]).collect()
    }

    fn step(&self) -> Duration {
        FIRST_STEP * (1 << self.thinned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_is_sampled_evenly_and_within_bounds() {
        let mut timeline = Timeline::default();
        (1..=4 * 3600)
            .for_each(|n| timeline.offer(Progress { elapsed: FIRST_STEP * n, ..Progress::default() }));
        let samples = timeline.finish(&Outcome { ended_ns: 3_600_000_000_000, ..Outcome::default() });
        assert!(samples.iter().map(|sample| sample.seconds).eq((1..=1800).map(|n| f64::from(n) * 2.0)));
    }
}
