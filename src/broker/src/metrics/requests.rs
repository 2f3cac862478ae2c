//! Requests, and the records that they carry.

use prometheus_client::registry::Registry;
use shardlog_wire::ErrorCode;

use super::sheet::{Sheet, labels, seconds};
use crate::traffic::{Api, Requests, Stage};

/// The others' time is nearly all their handlers'.
const STAGED: [Api; 3] = [Api::PRODUCE, Api::FETCH, Api::FOLLOWER_FETCH];

pub(super) fn add(sheet: &mut Registry, mut requests: Requests) {
    // So that their first requests show as a rise from zero.
    STAGED.into_iter().for_each(|api| _ = requests.apis.entry(api).or_default());
    let by_api = || requests.apis.iter().map(|(api, figures)| (labels([("api", api)]), figures));
    sheet.counters("requests", "Requests answered", by_api().map(|(api, it)| (api, it.latency.count())));
    sheet.counters(
        "slow_requests",
        "Requests that took request.slow.ms or more",
        by_api().map(|(api, it)| (api, it.slow)),
    );
    sheet.counters(
        "request_wait_seconds",
        "Time that requests waited on purpose, for records or for a group's other members",
        by_api().map(|(api, it)| (api, seconds(it.waited_us))),
    );
    sheet.histograms(
        "request_duration_seconds",
        "From reading a request to sending its reply, without intended waits",
        by_api().map(|(api, it)| (api, it.latency)),
    );
    let stages =
        STAGED.into_iter().flat_map(|api| Stage::ALL.map(|stage| (api, stage))).map(|(api, stage)| {
            (labels([("api", &api), ("stage", &stage.name())]), requests.apis[&api].stages[stage as usize])
        });
    sheet.histograms("request_stage_duration_seconds", "The parts of that time", stages);
    let errors = requests.errors.iter().filter_map(|((api, code), &count)| {
        let error = format!("{:?}", ErrorCode::try_from_code(*code)?);
        Some((labels([("api", api), ("error", &error)]), count))
    });
    sheet.counters("request_errors", "Partitions that a Produce or Fetch answered with an error", errors);

    let flow = requests.flow;
    sheet.counter("produced_records", "Records written as a leader", flow.produced_records);
    sheet.counter("produced_bytes", "Bytes of batches written as a leader", flow.produced_bytes);
    sheet.counter("consumed_records", "Records sent to consumers, in part estimated", flow.consumed_records);
    sheet.counter("consumed_bytes", "Bytes of batches sent to consumers", flow.consumed_bytes);
}
