//! Tells systemd how far the broker has come, if it runs as a service of `Type=notify`.
//!
//! It is ready once it serves, not once it has caught up: that may take hours, and may need brokers that are only
//! started after this one.

use std::pin::pin;
use std::time::Duration;

use sd_notify::NotifyState::{self, ExtendTimeoutUsec, Ready, Status, Stopping};

const EXTEND_EVERY: Duration = Duration::from_secs(5);
const EXTEND_BY_MICROS: u32 = 60_000_000;

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("systemd cannot be notified, and may stop the broker: {error}; check NOTIFY_SOCKET");
    }
}

/// The unit's timeout runs on, so that a boot does not wait for etcd for ever.
pub fn joining() {
    notify(&[Status("Reading the cluster's metadata")]);
}

/// Keeps the unit's timeout from running out, since a recovery that was killed begins again.
pub async fn recovering<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        notify(&[Status("Opening logs"), ExtendTimeoutUsec(EXTEND_BY_MICROS)]);
        if let Ok(done) = tokio::time::timeout(EXTEND_EVERY, &mut work).await {
            return done;
        }
    }
}

pub fn serving() {
    notify(&[Ready, Status("Serving")]);
}

pub fn stopping() {
    notify(&[Stopping, Status("Handing partitions over and syncing logs")]);
}
