//! What the broker shows of itself: its phase, and its metrics. Metrics are gathered afresh for each scrape,
//! so nothing is kept up for their sake but the shards' own counters.

use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::time::ClockId;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use shardlog_cluster::{ControllerHandle, Health, Image, Partition};

use crate::plane::{DataPlane, Overview};
use crate::shard::ShardStats;

const SHARD_PATIENCE: Duration = Duration::from_secs(5);

/// A metric's name, its help, and its value.
type ShardMetric = (&'static str, &'static str, fn(&ShardStats) -> u64);

const SHARD_GAUGES: &[ShardMetric] = &[
    ("numa_node", "The NUMA node of its CPU and memory", |it| it.numa_node),
    ("partitions", "Partitions served", |it| it.partitions),
    ("offline_partitions", "Partitions whose logs cannot be used", |it| it.offline_partitions),
    ("led_partitions", "Partitions led", |it| it.led_partitions),
    ("under_replicated_partitions", "Partitions led whose ISRs lack a replica", |it| {
        it.under_replicated_partitions
    }),
    ("under_min_isr_partitions", "Partitions led that refuse acks=all", |it| it.under_min_isr_partitions),
    ("connections", "Open client connections", |it| it.connections),
    ("dirty_bytes", "Bytes written and not yet handed to the disk", |it| it.dirty_bytes),
    ("queued_append_bytes", "Bytes of batches received and not yet written", |it| it.queued_append_bytes),
    ("waiting_fetches", "Fetches that wait for records", |it| it.waiting_fetches),
];

const SHARD_COUNTERS: &[ShardMetric] = &[
    ("requests", "Requests received", |it| it.requests),
    ("crossed_requests", "Requests that needed another shard", |it| it.crossed_requests),
    ("partitions_moved", "Partitions that left for another shard", |it| it.partitions_moved),
    ("received_bytes", "Bytes read from clients", |it| it.received_bytes),
    ("sent_bytes", "Bytes sent to clients", |it| it.sent_bytes),
    ("connections_moved", "Connections that left for another shard", |it| it.connections_moved),
    ("cross_shard_messages", "Messages sent to other shards", |it| it.cross_shard_messages),
    ("appended_records", "Records appended", |it| it.appended_records),
    ("written_bytes", "Bytes written to logs", |it| it.written_bytes),
    ("writes", "Writes to logs, each of one or more batches", |it| it.writes),
    ("syncs", "Syncs of logs, apart from checkpoints", |it| it.syncs),
    ("cold_reads", "Fetches that waited for the disk", |it| it.cold_reads),
    ("replicated_bytes", "Bytes of records fetched from leaders", |it| it.replicated_bytes),
    ("truncations", "Logs cut to match their leaders'", |it| it.truncations),
    ("isr_proposals", "Changes of ISRs proposed", |it| it.isr_proposals),
    ("checkpoints", "Checkpoints of logs", |it| it.checkpoints),
    ("compactions", "Compaction passes finished", |it| it.compactions),
    ("recovery_scanned_bytes", "Bytes scanned to recover logs", |it| it.recovery_scanned_bytes),
    ("storage_errors", "Failed operations on logs", |it| it.storage_errors),
];

type Figure<T> = (&'static str, &'static str, fn(&T) -> f64);

const SHARD_TIMES: &[Figure<ShardStats>] = &[
    ("busy_seconds", "Time with work to do, without spinning", |it| it.busy_time.as_secs_f64()),
    ("cpu_seconds", "CPU time, with spinning", |it| it.cpu_time.as_secs_f64()),
];

const SHARD_FIGURES: &[Figure<Overview>] = &[
    ("cpu", "The CPU that it is pinned to", |it| it.cpu as f64),
    ("mailbox_batches", "Batches of messages that it has yet to take", |it| it.mailbox as f64),
    ("longest_stall_seconds", "The longest run of one task in the last minute", |it| {
        it.rates.longest_stall_ms / 1e3
    }),
    ("hottest_partition_load", "The share of its time that its costliest partition takes", |it| {
        it.hottest.first().map_or(0.0, |hot| hot.rates.load)
    }),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Logs are being opened and recovered.
    #[default]
    Starting,
    Ready,
    /// The cluster has given this broker's partitions to others.
    Fenced,
    Stopping,
}

#[derive(Clone, Default)]
struct State {
    phase: Phase,
    image: Arc<Image>,
    plane: Option<Arc<DataPlane>>,
    controller: Option<ControllerHandle>,
}

pub struct Monitor {
    started_ms: i64,
    state: Mutex<State>,
}

impl Default for Monitor {
    fn default() -> Monitor {
        Monitor { started_ms: shardlog_wire::now_ms(), state: Mutex::default() }
    }
}

impl Monitor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic stops the process")
    }

    pub fn phase(&self) -> Phase {
        match &*self.state() {
            State { phase: Phase::Ready, controller: Some(it), .. } if it.health().is_fenced => Phase::Fenced,
            state => state.phase,
        }
    }

    pub fn set_ready(&self, plane: Arc<DataPlane>, controller: ControllerHandle) {
        let mut state = self.state();
        (state.plane, state.controller) = (Some(plane), Some(controller));
        if state.phase == Phase::Starting {
            state.phase = Phase::Ready;
        }
    }

    pub fn set_stopping(&self) {
        self.state().phase = Phase::Stopping;
    }

    pub fn set_image(&self, image: Arc<Image>) {
        self.state().image = image;
    }

    /// `None` until the broker is ready.
    pub(crate) fn plane(&self) -> Option<Arc<DataPlane>> {
        self.state().plane.clone()
    }

    pub async fn scrape(&self) -> Registry {
        let is_ready = crate::readiness::obstacle(self).is_none();
        let State { image, plane, controller, .. } = self.state().clone();
        let mut registry = Registry::default();
        self.add_process(registry.sub_registry_with_prefix("process"));

        let own = registry.sub_registry_with_prefix("shardlog");
        let build = Family::<_, Gauge>::default();
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        own.register("build_info", "Always 1; the label gives the version", build);
        own.register("ready", "1 while it serves, and has caught up", gauge(usize::from(is_ready)));
        own.register("topics", "Topics in the cluster", gauge(image.topics().len()));
        own.register("partitions", "Partitions in the cluster", gauge(image.partition_count()));
        add_cluster(own, &image, controller.map(|it| it.health()).unwrap_or_default());
        let group_bytes = plane.as_ref().map_or(0, |plane| plane.group_memory_bytes());
        own.register(
            "group_coordinator_bytes",
            "Memory held by consumer groups and offsets",
            gauge(group_bytes),
        );
        // A shard that is stuck must not take the other figures with it.
        if let Some(plane) = plane
            && let Ok(shards) = tokio::time::timeout(SHARD_PATIENCE, plane.stats()).await
        {
            add_shards(own.sub_registry_with_prefix("shard"), &shards, &plane.overview());
        }
        registry
    }

    /// Under the names that Prometheus's own clients use. One that cannot be read is left out.
    fn add_process(&self, registry: &mut Registry) {
        let started = ConstGauge::new(self.started_ms / 1000);
        registry.register("start_time_seconds", "When the process started, since the Unix epoch", started);
        if let Ok(time) = ClockId::CLOCK_PROCESS_CPUTIME_ID.now() {
            let seconds = ConstCounter::new(Duration::from(time).as_secs_f64());
            registry.register("cpu_seconds", "User and system CPU time", seconds);
        }
        if let Some(bytes) = resident_bytes() {
            registry.register("resident_memory_bytes", "Resident memory", gauge(bytes));
        }
        if let Some(count) = open_descriptors() {
            registry.register("open_fds", "Open file descriptors", gauge(count));
        }
        if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
            registry.register("max_fds", "The limit on open file descriptors", gauge(limit as usize));
        }
    }
}

fn add_cluster(registry: &mut Registry, image: &Image, health: Health) {
    let count = |is_counted: fn(&Partition) -> bool| {
        image.topics().flat_map(|topic| &topic.partitions).filter(|partition| is_counted(partition)).count()
    };
    for (name, help, value) in [
        ("brokers", "Registered brokers", image.brokers.len()),
        ("registered", "1 while this broker is registered", health.is_registered.into()),
        ("controller", "1 while this broker is the controller", health.is_controller.into()),
        ("store_reachable", "1 while the metadata store answers", health.reaches_store.into()),
        (
            "leaderless_partitions",
            "Partitions in the cluster with no leader",
            count(|it| it.leader.is_none()),
        ),
        (
            "under_replicated_partitions",
            "Partitions in the cluster with fewer replicas in sync than they should have",
            count(|it| it.isr.len() < it.min_isr(usize::MAX)),
        ),
        (
            "reassigning_partitions",
            "Partitions in the cluster that are moving",
            count(|it| it.reassignment.is_some()),
        ),
    ] {
        registry.register(name, help, gauge(value));
    }
    registry.register(
        "leases_lost",
        "Times that this broker lost its registration",
        ConstCounter::new(health.leases_lost),
    );
}

fn add_shards(registry: &mut Registry, shards: &[ShardStats], overviews: &[Overview]) {
    let labelled = || shards.iter().enumerate().map(|(shard, stats)| ([("shard", shard)], stats));
    for &(name, help, value) in SHARD_FIGURES {
        let family = Family::<_, Gauge<f64, AtomicU64>>::default();
        labelled()
            .zip(overviews)
            .for_each(|((label, _), it)| _ = family.get_or_create(&label).set(value(it)));
        registry.register(name, help, family);
    }
    for &(name, help, value) in SHARD_TIMES {
        let family = Family::<_, Counter<f64>>::default();
        labelled().for_each(|(label, stats)| _ = family.get_or_create(&label).inc_by(value(stats)));
        registry.register(name, help, family);
    }
    for &(name, help, value) in SHARD_GAUGES {
        let family = Family::<_, Gauge>::default();
        labelled().for_each(|(label, stats)| _ = family.get_or_create(&label).set(value(stats) as i64));
        registry.register(name, help, family);
    }
    for &(name, help, value) in SHARD_COUNTERS {
        let family = Family::<_, Counter>::default();
        labelled().for_each(|(label, stats)| _ = family.get_or_create(&label).inc_by(value(stats)));
        registry.register(name, help, family);
    }
}

fn gauge(value: usize) -> ConstGauge {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}

fn resident_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<usize>().ok()? << 10)
}

fn open_descriptors() -> Option<usize> {
    // Since Linux 6.2 the directory's size is the count, which spares listing it.
    match fs::metadata("/proc/self/fd").ok()?.len() {
        0 => Some(fs::read_dir("/proc/self/fd").ok()?.count()),
        count => Some(count as usize),
    }
}
