//! Durations, counted in fixed buckets.

/// Since the start. Subtract two for the time between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Histogram {
    /// Those up to each of [`Self::BOUNDS_US`] and above the one before, and then all longer ones.
    pub counts: [u64; Self::BOUNDS_US.len() + 1],
    pub sum_us: u64,
}

impl Histogram {
    pub const BOUNDS_US: [u64; 19] = [
        25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
    ];

    #[inline]
    pub fn record(&mut self, micros: u64, times: u64) {
        self.counts[Self::BOUNDS_US.iter().take_while(|&&bound| bound < micros).count()] += times;
        self.sum_us += micros * times;
    }

    pub fn add(&mut self, other: &Histogram) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum_us += other.sum_us;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_last_has_none() {
        let mut histogram = Histogram::default();
        [(0, 1), (25, 2), (26, 4), (60_000_000, 8)].into_iter().for_each(|(us, n)| histogram.record(us, n));
        assert_eq!([0, 1, 19].map(|bucket| histogram.counts[bucket]), [3, 4, 8]);
        assert_eq!((histogram.count(), histogram.sum_us), (15, 480_000_154));
    }
}
