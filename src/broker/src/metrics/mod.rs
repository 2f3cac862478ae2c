//! Prometheus metrics, gathered afresh on the control thread for each scrape. `docs/monitoring.md` lists them.
//!
//! No label takes more values than the configuration allows: clients choose topics' and groups' names, so only
//! so many of those get series.

mod census;
pub(crate) mod cluster;
mod lag;
mod logs;
pub(crate) mod process;
mod requests;
mod shards;
mod sheet;

use std::sync::Arc;
use std::time::Duration;

use census::Census;
use prometheus_client::registry::Registry;
use shardlog_shards::Budget;
use sheet::{Sheet, labels};

use crate::plane::DataPlane;
use crate::traffic::Requests;

/// A shard that is stuck must not take the other figures with it.
pub(crate) const SHARD_PATIENCE: Duration = Duration::from_secs(5);

/// What is known without asking a shard.
pub(crate) fn add_broker(sheet: &mut Registry, is_ready: bool, plane: Option<&DataPlane>) {
    let version = labels([("version", &env!("CARGO_PKG_VERSION"))]);
    sheet.gauges("build_info", "Always 1; the label gives the version", [(version, 1_u64)]);
    sheet.gauge("ready", "1 while it serves, and has caught up", is_ready);
    let group_bytes = plane.map_or(0, |plane| plane.resources().group_memory.used_bytes());
    sheet.gauge("group_coordinator_bytes", "Memory held by consumer groups and offsets", group_bytes);
}

/// Gathers what only the shards and the disks know.
pub(crate) struct Gatherer {
    /// Scrapes take turns, as each may hold much memory.
    turn: tokio::sync::Mutex<()>,
    /// So that a hung disk holds one thread, and not one for each scrape.
    disk_turn: Budget,
}

impl Default for Gatherer {
    fn default() -> Gatherer {
        Gatherer { turn: Default::default(), disk_turn: Budget::new(1) }
    }
}

impl Gatherer {
    pub async fn add(&self, sheet: &mut Registry, plane: Option<Arc<DataPlane>>) {
        let (suppressed, dropped) = crate::logging::lost_lines();
        let lost = [("rate_limit", suppressed), ("slow_reader", dropped)];
        let lost = lost.map(|(reason, count)| (labels([("reason", &reason)]), count));
        sheet.counters("lost_log_lines", "Lines that did not reach standard error", lost);

        let taken = async {
            let (plane, turn) = (plane?, self.turn.lock().await);
            Some((Census::of_every_shard(&plane).await, plane, turn))
        };
        let taken = tokio::time::timeout(SHARD_PATIENCE, taken).await.ok().flatten();
        sheet.gauge("shards_responding", "1 if every shard answered this scrape in time", taken.is_some());
        let Some((censuses, plane, _turn)) = taken else { return };

        let (view, mut all) = (plane.view(), Requests::default());
        let stats = Vec::from_iter(censuses.iter().map(|it| &it.stats));
        shards::add(sheet.sub_registry_with_prefix("shard"), &stats, &plane.overview());
        censuses.iter().for_each(|it| all.add(&it.requests));
        requests::add(sheet, all);
        logs::add_topics(sheet, &view, &censuses);
        logs::add_replicas(sheet, &censuses);
        let spaces = logs::spaces(&plane, &self.disk_turn).await;
        logs::add_directories(sheet, &plane, &censuses, &spaces);
        lag::add(sheet, &plane, &view, &censuses).await;
    }
}
