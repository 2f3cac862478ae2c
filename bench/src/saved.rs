//! A run as a file, and the figures of several side by side.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardlog_client::is_security_key;

use crate::error::{Error, Result};
use crate::report::{Flow, Report};

/// Rises only if an older release would misread the file. New fields are optional.
const FORMAT: u64 = 1;
/// A setting of security, and any other whose name has one of these, is saved without its value.
const SECRETS: [&str; 5] = ["password", "secret", "jaas", "token", "keystore.key"];

/// A run, with what is needed to tell it from others and to repeat it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Saved {
    format: u64,
    pub label: String,
    /// What followed `shardlog` on the command line.
    pub arguments: Vec<String>,
    /// Of the generator.
    pub version: String,
    pub report: Report,
}

impl Saved {
    pub fn new(label: String, arguments: impl Iterator<Item = String>, report: Report) -> Saved {
        let (arguments, version) =
            (arguments.map(without_secret).collect(), env!("CARGO_PKG_VERSION").into());
        Saved { format: FORMAT, label, arguments, version, report }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string(self).map_err(|error| failed(path, error))?;
        fs::write(path, text + "\n").map_err(|error| failed(path, error))
    }

    pub fn read(path: &Path) -> Result<Saved> {
        let foreign = |error| failed(path, format!("not a run that `shardlog bench --save` wrote ({error})"));
        let file = BufReader::new(File::open(path).map_err(|error| failed(path, error))?);
        let value: Value = serde_json::from_reader(file).map_err(foreign)?;
        if let Some(format) = value["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(failed(path, format!("its format, {format}, needs a newer shardlog")));
        }
        serde_json::from_value(value).map_err(foreign)
    }
}

fn failed(path: &Path, reason: impl ToString) -> Error {
    Error::Saved { path: path.to_owned(), reason: reason.to_string() }
}

fn without_secret(argument: String) -> String {
    let is_secret = |key: &str| is_security_key(key.trim()) || SECRETS.iter().any(|word| key.contains(word));
    let mut names = argument.match_indices('=').map(|(at, _)| &argument[..at]);
    let secret = names.find(|name| name.rsplit('=').any(is_secret));
    secret.map(|name| format!("{name}=(hidden)")).unwrap_or(argument)
}

/// One figure of several runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub name: String,
    /// `None` where a run does not have it.
    pub values: Vec<Option<f64>>,
}

impl Row {
    /// The figure of the second run over that of the first.
    pub fn ratio(&self) -> Option<f64> {
        Some((*self.values.get(1)?)? / self.values[0]?).filter(|ratio| ratio.is_finite())
    }
}

type Figure<Of> = (&'static str, fn(&Of) -> Option<f64>);
pub(crate) type Direction = (&'static str, fn(&Report) -> Option<&Flow>);

pub(crate) const DIRECTIONS: [Direction; 2] =
    [("produce", |report| report.produced.as_ref()), ("consume", |report| report.consumed.as_ref())];
const OF_A_FLOW: [Figure<Flow>; 8] = [
    ("records", |flow| Some(flow.records as f64)),
    ("records/s", |flow| Some(flow.records_per_second)),
    ("requests/s", |flow| Some(flow.requests_per_second).filter(|&rate| rate > 0.0)),
    ("MB/s", |flow| Some(flow.megabytes_per_second)),
    ("p50 ms", |flow| Some(flow.latency_ms?.p50)),
    ("p99 ms", |flow| Some(flow.latency_ms?.p99)),
    ("p99.9 ms", |flow| Some(flow.latency_ms?.p999)),
    ("max ms", |flow| Some(flow.latency_ms?.max)),
];
const OF_A_RUN: [Figure<Report>; 5] = [
    ("seconds", |report| Some(report.seconds)),
    ("generator % busy", |report| Some(report.generator.busy * 100.0)),
    ("broker CPU µs per record", |report| cpu_seconds_per(report, |flow| flow.records as f64 / 1e6)),
    ("broker CPU s per GB", |report| cpu_seconds_per(report, |flow| flow.bytes as f64 / 1e9)),
    ("broker peak MiB", |report| Some(report.broker?.peak_resident_mib)),
];

fn cpu_seconds_per(report: &Report, amount: fn(&Flow) -> f64) -> Option<f64> {
    let flow = report.produced.as_ref().or(report.consumed.as_ref())?;
    Some(report.broker?.cpu_seconds / amount(flow)).filter(|cost| cost.is_finite())
}

/// Each figure that any of the runs has.
pub fn rows(runs: &[Saved]) -> Vec<Row> {
    let row = |name, value: &dyn Fn(&Report) -> Option<f64>| Row {
        name,
        values: runs.iter().map(|run| value(&run.report)).collect(),
    };
    let of_flows = DIRECTIONS.into_iter().flat_map(|(direction, flow)| {
        OF_A_FLOW.map(|(name, value)| row(format!("{direction} {name}"), &|report| value(flow(report)?)))
    });
    let all = of_flows.chain(OF_A_RUN.map(|(name, value)| row(name.to_owned(), &value)));
    all.filter(|row| row.values.iter().any(Option::is_some)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_not_saved() {
        for (given, saved) in [
            ("linger.ms=5", "linger.ms=5"),
            ("--duration=5", "--duration=5"),
            ("--property=sasl.username=me", "--property=sasl.username=(hidden)"),
            ("sasl.jaas.config=Plain password=\"x\";", "sasl.jaas.config=(hidden)"),
            ("--property=ssl.key.password=x=y", "--property=ssl.key.password=(hidden)"),
        ] {
            assert_eq!(without_secret(given.to_owned()), saved);
        }
    }
}
