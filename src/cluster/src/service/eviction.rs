//! Notices a dead process long before its lease runs out: its connection ends, and then its port refuses.
//!
//! The controller revokes such a broker's lease, and anybody the controller's. Every broker watches every other, so
//! that a new controller already knows who died with the old one. A mistake costs an election, never a record.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Instant;

use shardlog_wire::BrokerId;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::RETRY;
use super::peer::{CallError, Peer};
use super::shared::{Shared, Status, until};
use crate::Backoff;
use crate::store::{Lease, Leases};

/// A dying process may still take a connection into its queue.
const PAUSES: Backoff = Backoff::from_millis(2, 1000);

pub(super) async fn watch_peers(shared: &Arc<Shared>) {
    let Some(etcd) = &shared.etcd else { return };
    let (mut statuses, mut tasks, mut watched) = (shared.status.subscribe(), JoinSet::new(), HashMap::new());
    loop {
        let Status { image, roll, .. } = statuses.borrow_and_update().clone();
        let mut kept = HashMap::new();
        for (&id, presence) in roll.iter().filter(|&(&id, it)| id != shared.id && !it.only_expires) {
            let task = watched.remove(&presence.lease).unwrap_or_else(|| {
                let peer = shared.peer(&image, &roll, id);
                tasks.spawn(watch(shared.clone(), etcd.leases(), id, Lease(presence.lease), peer))
            });
            kept.insert(presence.lease, task);
        }
        std::mem::replace(&mut watched, kept).into_values().for_each(|task| task.abort());
        while tasks.try_join_next().is_some() {}
        _ = statuses.changed().await;
    }
}

async fn watch(shared: Arc<Shared>, leases: Leases, id: BrokerId, lease: Lease, peer: Option<Peer>) {
    let Some(peer) = peer else {
        let name = &shared.options.listener;
        return tracing::error!(
            "broker {id} has no listener {name}; give all brokers one inter.broker.listener.name"
        );
    };
    let may_evict = |status: &Status| {
        (status.me.is_some() && [Some(id), Some(shared.id)].contains(&status.image.controller)).then_some(())
    };
    let (mut pause, mut has_connected, mut has_told) = (PAUSES.first, false, false);
    loop {
        match peer.connect().await {
            Ok(stream) => {
                let (opened, is_first) = (Instant::now(), !std::mem::replace(&mut has_connected, true));
                // A broker closes a connection that does not log in.
                let is_barred = match peer.log_in(stream, &shared.options.security).await {
                    Ok(line) => {
                        line.until_closed().await;
                        false
                    }
                    Err(error) => matches!(error, CallError::Barred(_)),
                };
                if is_barred {
                    // It has answered, so it lives.
                    pause = PAUSES.longest;
                } else if is_first || opened.elapsed() > pause {
                    pause = PAUSES.first;
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && has_connected => {
                if may_evict(&shared.status.borrow()).is_none() {
                    _ = timeout(RETRY, until(&shared.status, may_evict)).await;
                    continue;
                }
                let was_stopping = shared.status.borrow().image.brokers.get(&id).is_none_or(|it| it.stopping);
                let leases = leases.clone();
                // A task of its own, since this one is aborted once the lease is seen to be gone, which may be sooner.
                let eviction = tokio::spawn(async move {
                    let revoked = leases.revoke(lease).await;
                    if matches!(revoked, Ok(true)) && !was_stopping {
                        tracing::warn!("evicted broker {id}: its process is gone");
                    }
                    revoked.is_ok()
                });
                if eviction.await.unwrap_or(false) {
                    return;
                }
            }
            Err(error) if pause == PAUSES.longest && !std::mem::replace(&mut has_told, true) => {
                let (host, port) = (&peer.endpoint.host, peer.endpoint.port);
                tracing::warn!(
                    "cannot connect to broker {id} at {host}:{port}: {error}; check its advertised.listeners"
                );
            }
            Err(_) => {}
        }
        sleep(pause).await;
        pause = PAUSES.after(Some(pause));
    }
}
