//! Puts figures that have been gathered into a registry, for one scrape.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::traffic::Histogram;

pub(super) type Labels = Vec<(&'static str, String)>;

pub(super) fn labels<const N: usize>(pairs: [(&'static str, &dyn fmt::Display); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

#[derive(Debug)]
pub(super) enum Value {
    Whole(u64),
    Real(f64),
    Durations(Box<Histogram>),
}

impl From<u64> for Value {
    fn from(value: u64) -> Value {
        Value::Whole(value)
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Value {
        Value::Whole(value as u64)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Value {
        Value::Whole(value.into())
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Value {
        Value::Real(value)
    }
}

impl From<Histogram> for Value {
    fn from(value: Histogram) -> Value {
        Value::Durations(value.into())
    }
}

/// Unlike the library's families it keeps its order, and is described even while it has no series.
#[derive(Debug)]
struct Family(MetricType, Vec<(Labels, Value)>);

impl EncodeMetric for Family {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.1.iter().try_for_each(|(labels, value)| {
            let mut series = encoder.encode_family(labels)?;
            match (self.0, value) {
                (_, Value::Durations(it)) => {
                    let bounds = Histogram::BOUNDS_US.map(seconds).into_iter().chain([f64::INFINITY]);
                    let buckets = Vec::from_iter(bounds.zip(it.counts));
                    series.encode_histogram::<NoLabelSet>(seconds(it.sum_us), it.count(), &buckets, None)
                }
                (MetricType::Counter, Value::Whole(it)) => {
                    series.encode_counter::<NoLabelSet, _, u64>(it, None)
                }
                (MetricType::Counter, Value::Real(it)) => {
                    series.encode_counter::<NoLabelSet, _, u64>(it, None)
                }
                (_, Value::Whole(it)) => series.encode_gauge(&i64::try_from(*it).unwrap_or(i64::MAX)),
                (_, Value::Real(it)) => series.encode_gauge(it),
            }
        })
    }

    fn metric_type(&self) -> MetricType {
        self.0
    }
}

pub(super) fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

/// A counter's name is given without its `_total`.
pub(super) trait Sheet {
    fn family<V: Into<Value>>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, V)>,
    );

    fn gauges<V: Into<Value>>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, V)>,
    ) {
        self.family(MetricType::Gauge, name, help, series);
    }

    fn counters<V: Into<Value>>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, V)>,
    ) {
        self.family(MetricType::Counter, name, help, series);
    }

    fn histograms(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, Histogram)>) {
        self.family(MetricType::Histogram, name, help, series);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<Value>) {
        self.gauges(name, help, [(Labels::new(), value)]);
    }

    fn counter(&mut self, name: &str, help: &str, value: impl Into<Value>) {
        self.counters(name, help, [(Labels::new(), value)]);
    }
}

impl Sheet for Registry {
    fn family<V: Into<Value>>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, V)>,
    ) {
        let series = series.into_iter().map(|(labels, value)| (labels, value.into()));
        self.register(name, help, Family(kind, series.collect()));
    }
}
