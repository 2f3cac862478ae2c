//! The slow-request log's threshold, and the bounds on metrics. All are dynamic.

use super::Source;

#[derive(Clone, Debug)]
pub struct MonitoringConfig {
    pub slow_request_us: Option<u64>,
    pub max_topics: usize,
    /// Pairs of a group and a topic.
    pub max_lags: usize,
}

impl MonitoringConfig {
    pub(super) fn read(source: &Source) -> Self {
        Self {
            slow_request_us: source.optional::<u64>("request.slow.ms").map(|ms| ms * 1000),
            max_topics: source.number("metrics.max.topics"),
            max_lags: source.number("metrics.max.lags"),
        }
    }
}
