//! Topics, replicas and data directories.

use std::time::Duration;

use foldhash::HashMap;
use prometheus_client::registry::Registry;
use shardlog_shards::Budget;
use shardlog_wire::TopicId;

use super::census::Census;
use super::sheet::{Sheet, labels};
use crate::plane::{Condition, DataPlane, View};
use crate::traffic::Flow;

const DISK_PATIENCE: Duration = Duration::from_secs(1);

/// A file system's size, and what is free of it.
type Space = Option<(u64, u64)>;

pub(super) fn add_topics(sheet: &mut Registry, view: &View, censuses: &[Census]) {
    let mut all = HashMap::<TopicId, (Flow, u64)>::default();
    for census in censuses {
        census.flows.iter().for_each(|(&id, flow)| all.entry(id).or_default().0.add(flow));
        census.topic_bytes.iter().for_each(|(&id, bytes)| all.entry(id).or_default().1 += bytes);
    }
    // By name and not by traffic, so that a counter does not come and go.
    let mut named =
        Vec::from_iter(all.iter().filter_map(|(&id, it)| Some((&view.route_by_id(id)?.topic.name, it))));
    named.sort_unstable_by_key(|(name, _)| *name);
    let (shown, omitted) = named.split_at(named.len().min(view.config.monitoring.max_topics));
    let each = |value: fn(&(Flow, u64)) -> u64| {
        shown.iter().map(move |(name, figures)| (labels([("topic", name)]), value(figures)))
    };
    let sheet = sheet.sub_registry_with_prefix("topic");
    sheet.gauge("omitted", "Topics that metrics.max.topics leaves without series", omitted.len());
    sheet.gauges("size_bytes", "The size of its replicas on this broker", each(|it| it.1));
    sheet.counters("produced_records", "Records written as a leader", each(|it| it.0.produced_records));
    sheet.counters("produced_bytes", "Bytes of batches written as a leader", each(|it| it.0.produced_bytes));
    sheet.counters("consumed_bytes", "Bytes of batches sent to consumers", each(|it| it.0.consumed_bytes));
}

pub(super) fn add_replicas(sheet: &mut Registry, censuses: &[Census]) {
    let mut lags = std::collections::BTreeMap::<_, u64>::new();
    for (&follower, lag) in censuses.iter().flat_map(|it| &it.follower_lags) {
        *lags.entry(follower).or_default() += lag;
    }
    sheet.gauges(
        "follower_lag_records",
        "Records that a follower lacks of the partitions led here",
        lags.into_iter().map(|(follower, lag)| (labels([("follower", &follower)]), lag)),
    );
    sheet.gauge(
        "last_stable_offset_lag_records",
        "The most records that an open transaction holds back in a partition led here",
        censuses.iter().map(|it| it.unstable_records).max().unwrap_or(0),
    );
}

/// Of each data directory. Empty if a disk does not answer.
pub(super) async fn spaces(plane: &DataPlane, turn: &Budget) -> Vec<Space> {
    let (Some(turn), config) = (turn.try_take(1), plane.resources().config.clone()) else {
        return Vec::new();
    };
    let spaces = plane.resources().read_pool.run(move || {
        let _turn = turn;
        config.log_dirs.iter().map(|dir| shardlog_shards::fs::space(dir).ok()).collect()
    });
    tokio::time::timeout(DISK_PATIENCE, spaces).await.unwrap_or_default()
}

pub(super) fn add_directories(
    sheet: &mut Registry,
    plane: &DataPlane,
    censuses: &[Census],
    spaces: &[Space],
) {
    let (dirs, disks) = (&plane.resources().config.log_dirs, &plane.resources().disks);
    let named = || {
        dirs.iter().map(|dir| labels([("dir", &std::path::absolute(dir).as_ref().unwrap_or(dir).display())]))
    };
    let used = (0..dirs.len()).map(|index| censuses.iter().map(|it| it.directory_bytes[index]).sum::<u64>());
    let space = |part: fn((u64, u64)) -> u64| {
        named().zip(spaces).filter_map(move |(dir, &space)| Some((dir, part(space?))))
    };
    let sheet = sheet.sub_registry_with_prefix("log_dir");
    sheet.gauges("size_bytes", "The size of the segments in a data directory", named().zip(used));
    sheet.gauges("capacity_bytes", "The size of its file system", space(|it| it.0));
    sheet.gauges("available_bytes", "What the broker may still write there", space(|it| it.1));
    let is_in = |wanted: &'static [Condition]| {
        named().zip(dirs.iter().map(move |dir| u64::from(wanted.contains(&disks.condition(dir)))))
    };
    sheet.gauges(
        "full",
        "Whether it refuses producers for want of room",
        is_in(&[Condition::Low, Condition::Full]),
    );
    sheet.gauges("offline", "Whether a write or a sync there has failed", is_in(&[Condition::Failed]));
}
