//! Counts and latencies for each API.

use std::collections::BTreeMap;
use std::fmt;

use shardlog_wire::{ApiKey, ErrorCode};

use super::meter::Timed;
use super::{Flow, Histogram};

/// An API, with followers' fetches apart from consumers'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Api(i16);

impl Api {
    pub const PRODUCE: Api = Api(ApiKey::Produce as i16);
    pub const FETCH: Api = Api(ApiKey::Fetch as i16);
    pub const FOLLOWER_FETCH: Api = Api(-1);

    pub fn new(key: ApiKey, is_for_follower: bool) -> Api {
        if is_for_follower { Api::FOLLOWER_FETCH } else { Api(key as i16) }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ApiKey::try_from(self.0) {
            Ok(key) => write!(f, "{key:?}"),
            Err(()) => f.write_str("FollowerFetch"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Figures {
    /// Without intended waits.
    pub latency: Histogram,
    /// By [`Stage`](super::Stage).
    pub stages: [Histogram; 6],
    pub waited_us: u64,
    pub slow: u64,
}

/// Since the start.
#[derive(Clone, Debug, Default)]
pub(crate) struct Requests {
    pub apis: BTreeMap<Api, Box<Figures>>,
    /// Partitions that were refused, by error code.
    pub errors: BTreeMap<(Api, i16), u64>,
    /// Of all topics, deleted ones too.
    pub flow: Flow,
}

impl Requests {
    #[inline]
    pub fn record(&mut self, timed: &Timed, is_slow: bool) {
        let figures = self.apis.entry(timed.api).or_default();
        figures.latency.record(timed.total_us, timed.count);
        for (histogram, micros) in figures.stages.iter_mut().zip(timed.stages_us) {
            histogram.record(micros, timed.count);
        }
        figures.waited_us += timed.waited_us;
        figures.slow += if is_slow { timed.count } else { 0 };
    }

    pub fn record_error(&mut self, api: Api, code: ErrorCode) {
        *self.errors.entry((api, code.code())).or_default() += 1;
    }

    pub fn add(&mut self, other: &Requests) {
        for (&api, more) in &other.apis {
            let figures = self.apis.entry(api).or_default();
            figures.latency.add(&more.latency);
            figures.stages.iter_mut().zip(&more.stages).for_each(|(stage, more)| stage.add(more));
            figures.waited_us += more.waited_us;
            figures.slow += more.slow;
        }
        other.errors.iter().for_each(|(&key, more)| *self.errors.entry(key).or_default() += more);
        self.flow.add(&other.flow);
    }

    pub fn latency(&self, api: Api) -> Histogram {
        self.apis.get(&api).map(|figures| figures.latency).unwrap_or_default()
    }
}
