//! What the broker shows of itself: its phase, and its metrics. Metrics are gathered afresh for each scrape,
//! so nothing is kept up for their sake but the shards' own counters.

use std::fs;
use std::sync::{Arc, Mutex, MutexGuard};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use shardlog_cluster::Image;

use crate::plane::DataPlane;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Logs are being opened and recovered.
    #[default]
    Starting,
    Ready,
    Stopping,
}

#[derive(Clone, Default)]
struct State {
    phase: Phase,
    image: Arc<Image>,
    plane: Option<Arc<DataPlane>>,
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
        self.state().phase
    }

    pub fn set_phase(&self, phase: Phase) {
        self.state().phase = phase;
    }

    pub fn set_image(&self, image: Arc<Image>) {
        self.state().image = image;
    }

    pub fn set_plane(&self, plane: Arc<DataPlane>) {
        self.state().plane = Some(plane);
    }

    pub fn scrape(&self) -> Registry {
        let State { phase, image, plane } = self.state().clone();
        let mut registry = Registry::default();
        self.add_process(registry.sub_registry_with_prefix("process"));

        let own = registry.sub_registry_with_prefix("shardlog");
        let build = Family::<_, Gauge>::default();
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        own.register("build_info", "Always 1; the label gives the version", build);
        own.register("ready", "1 while requests are served", gauge(usize::from(phase == Phase::Ready)));
        own.register("topics", "Topics in the cluster", gauge(image.topics().len()));
        own.register("partitions", "Partitions in the cluster", gauge(image.partition_count()));
        let _ = plane;
        registry
    }

    /// Under the names that Prometheus's own clients use. One that cannot be read is left out.
    fn add_process(&self, registry: &mut Registry) {
        let started = ConstGauge::new(self.started_ms / 1000);
        registry.register("start_time_seconds", "When the process started, since the Unix epoch", started);
        if let Ok(time) = nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now() {
            let seconds = std::time::Duration::from(time).as_secs_f64();
            let seconds = prometheus_client::metrics::counter::ConstCounter::new(seconds);
            registry.register("cpu_seconds", "User and system CPU time", seconds);
        }
        if let Some(bytes) = resident_bytes() {
            registry.register("resident_memory_bytes", "Resident memory", gauge(bytes));
        }
        if let Some(count) = open_descriptors() {
            registry.register("open_fds", "Open file descriptors", gauge(count));
        }
        if let Ok((limit, _)) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE) {
            registry.register("max_fds", "The limit on open file descriptors", gauge(limit as usize));
        }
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
