//! A load generator for any broker that speaks Kafka's protocol, from version 2.1 on.
//!
//! It costs far less per request than a client library, so the broker is usually the limit, and the
//! [`Report`] says when it was not. Every reply and every batch read is checked: a run that sees
//! something wrong gives an [`Error`] and no figures. Start at [`run`].

mod audit;
mod chart;
mod client;
mod error;
mod fetch;
mod html;
mod lane;
mod link;
mod meter;
mod payload;
mod plan;
mod produce;
mod report;
mod saved;
mod schedule;
mod tally;
mod timeline;
mod topic;
mod watch;
mod worker;
mod workload;

pub use chart::escape;
pub use error::{Error, Fault, Result};
pub use html::html;
pub use meter::Meter;
pub use report::{Flow, Generator, Latency, Percentile, Report, Usage, figure};
pub use saved::{Row, Saved, rows};
pub use tally::Counts;
pub use timeline::Sample;
pub use topic::Topic;
pub use watch::Progress;
pub use workload::{Acks, DEFAULT_PARTITIONS, Fetch, NewTopic, Pacing, Produce, Records, Target, Workload};

const CLIENT_ID: &str = "shardlog-bench";

/// Runs a workload to its end, calling `progress` about once a second.
pub fn run(target: &Target, workload: &Workload, progress: &mut dyn FnMut(Progress)) -> Result<Report> {
    match workload {
        Workload::Produce(produce) => plan::produce(target, produce, None, progress),
        Workload::EndToEnd { produce, fetch, readers } => {
            plan::produce(target, produce, Some((fetch, *readers)), progress)
        }
        Workload::Consume { fetch, repeat } => plan::consume(target, fetch, *repeat, progress),
        Workload::ClientProduce { records, keys, properties } => {
            client::produce(target, records, *keys, properties, progress)
        }
        Workload::GroupConsume { properties } => client::consume(target, properties, progress),
        Workload::ClientEndToEnd { records, members, producer_properties, consumer_properties } => {
            client::end_to_end(target, records, *members, producer_properties, consumer_properties, progress)
        }
    }
}
