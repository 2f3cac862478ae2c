//! Keeps this broker's lease alive for as long as it is fit to serve, and etcd's history short.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::shared::{STUCK, Seat, Shared, until};
use super::{Plane, RETRY};
use crate::store::Leases;

/// A quarter of the shortest lease.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
const PING_INTERVAL: Duration = Duration::from_secs(1);

/// Renews on a thread of its own, which no large image or busy controller delays. It ends with the process.
pub(super) fn start(shared: &Arc<Shared>) -> std::io::Result<()> {
    let Some(etcd) = &shared.etcd else { return Ok(()) };
    let (shared, leases) = (shared.clone(), etcd.leases().apart());
    note_ping(&shared);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_name("lease").build()?;
    std::thread::Builder::new()
        .name("lease".into())
        .spawn(move || runtime.block_on(renew(&shared, &leases)))?;
    Ok(())
}

async fn renew(shared: &Shared, leases: &Leases) {
    let mut is_away = false;
    loop {
        let lease = until(&shared.renewal, |renewal| renewal.filter(|it| !it.has_ended)).await.lease;
        if shared.is_stuck() {
            sleep(RETRY).await;
            continue;
        }
        let sent = Instant::now();
        let outcome = leases.renew(lease).await;
        match (&outcome, std::mem::replace(&mut is_away, outcome.is_err())) {
            (Err(error), false) => {
                tracing::warn!("{error}; records flow on, and changes to the cluster wait")
            }
            (Ok(_), true) => tracing::info!("etcd answers again"),
            _ => {}
        }
        if let Ok(is_alive) = outcome {
            shared.renewal.send_modify(|renewal| match renewal.as_mut().filter(|it| it.lease == lease) {
                Some(renewal) if is_alive => renewal.sent = sent,
                Some(renewal) => renewal.has_ended = true,
                None => {}
            });
        }
        let pause = if is_away { 2 * RETRY } else { RENEWAL_INTERVAL.saturating_sub(sent.elapsed()) };
        _ = timeout(pause, shared.renew_now.notified()).await;
    }
}

fn note_ping(shared: &Shared) {
    *shared.last_ping.lock().expect("a panic stops the process") = Instant::now();
}

/// A broker with one stuck shard or disk must leave its partitions to others, though its process lives.
pub(super) async fn watch_for_hangs(shared: &Shared, plane: &impl Plane) {
    while shared.etcd.is_some() {
        let mut ping = std::pin::pin!(plane.ping());
        if timeout(STUCK - PING_INTERVAL, &mut ping).await.is_err() {
            tracing::error!("a shard or a disk is stuck; this broker leaves the cluster until it answers");
            ping.await;
            tracing::info!("all shards and disks answer again");
        }
        note_ping(shared);
        sleep(PING_INTERVAL).await;
    }
}

/// The controller drops the history that is older than one interval.
pub(super) async fn compact_history(shared: &Shared) {
    let (Some(etcd), Some(interval)) = (&shared.etcd, shared.options.history) else { return };
    let (mut compacted, mut has_told) = (None, false);
    loop {
        let revision = until(&shared.status, |status| status.me.map(|_| status.image.revision)).await;
        sleep(interval).await;
        if compacted == Some(revision) || shared.seat(&shared.status.borrow()) != Some(Seat::Here) {
            continue;
        }
        match etcd.compact(revision).await {
            Ok(true) => compacted = Some(revision),
            Ok(false) if std::mem::replace(&mut has_told, true) => {}
            Ok(false) => tracing::warn!(
                "etcd holds keys outside etcd.prefix, or does not let this user look there, so its history is \
                 left alone; give etcd --auto-compaction-retention, and set etcd.compaction.interval.ms=-1"
            ),
            Err(error) => tracing::debug!("etcd's history was not compacted: {error}"),
        }
    }
}
