//! The process, under the names that Prometheus's own clients use. A figure that cannot be read is left out.

use std::fs;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::time::ClockId;
use prometheus_client::registry::Registry;

use super::sheet::Sheet;

pub(crate) fn add(sheet: &mut Registry, started_ms: i64) {
    sheet.gauge(
        "start_time_seconds",
        "When the process started, since the Unix epoch",
        started_ms as u64 / 1000,
    );
    if let Ok(time) = ClockId::CLOCK_PROCESS_CPUTIME_ID.now() {
        sheet.counter("cpu_seconds", "User and system CPU time", Duration::from(time).as_secs_f64());
    }
    if let Some(bytes) = resident_bytes() {
        sheet.gauge("resident_memory_bytes", "Resident memory", bytes);
    }
    if let Some(count) = open_descriptors() {
        sheet.gauge("open_fds", "Open file descriptors", count);
    }
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        sheet.gauge("max_fds", "The limit on open file descriptors", limit);
    }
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
