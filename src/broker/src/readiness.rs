//! What `/health/ready` means: the broker serves, and is in the ISR of all that it replicates.

use crate::monitor::{Monitor, Phase};

/// Why the broker is not ready, if it is not.
pub fn obstacle(monitor: &Monitor) -> Option<String> {
    match monitor.phase() {
        Phase::Starting => Some("starting".into()),
        Phase::Fenced => Some("fenced".into()),
        Phase::Stopping => Some("stopping".into()),
        Phase::Ready => {
            let behind = monitor.plane()?.replicas_behind();
            (behind > 0).then(|| format!("catching up: {behind} replica(s) are not in sync"))
        }
    }
}
