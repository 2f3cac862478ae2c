//! What comes before a broker may touch its logs: reaching the store, founding the cluster, and making sure that
//! no other process is this broker.

use std::time::{Duration, Instant};

use shardlog_wire::TopicId;
use tokio::time::sleep;

use super::membership::absent;
use super::peer::{Letter, encode};
use super::{ControllerService, RETRY, ServiceError};
use crate::Revision;
use crate::record::{Key, Presence};
use crate::store::{Guard, Lease, MIGRATION_KEY, Op, Store, StoreError, Txn};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// How much longer than one lease a predecessor may take to stop.
const STOP_SLACK: Duration = Duration::from_secs(4);

impl<S: Store> ControllerService<S> {
    /// Names the cluster if the store is new, and waits until this broker's last registration is gone.
    pub async fn prepare(&mut self) -> Result<(), ServiceError> {
        self.persist(Self::found).await?;
        self.persist(Self::outlast_predecessor).await
    }

    /// Repeats `step` for as long as etcd is away.
    pub(super) async fn persist(
        &mut self,
        mut step: impl AsyncFnMut(&mut Self) -> Result<(), ServiceError>,
    ) -> Result<(), ServiceError> {
        let mut warned: Option<Instant> = None;
        loop {
            match step(self).await {
                Err(ServiceError::Store(error @ StoreError::Unavailable(_))) => {
                    if warned.is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL) {
                        tracing::warn!("{error}; trying again; start etcd, or mend etcd.endpoints");
                        warned = Some(Instant::now());
                    }
                    sleep(2 * RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn found(&mut self) -> Result<(), ServiceError> {
        self.mirror.refresh().await?;
        if !self.mirror.view.image.cluster_id.is_empty() {
            return Ok(());
        }
        let txn = Txn {
            guards: vec![absent(Key::Cluster), Guard::Created(MIGRATION_KEY.into(), Revision(0))],
            // Cluster ids have the form of topic ids.
            ops: vec![Op::put(Key::Cluster, &TopicId::random().to_string(), None)],
        };
        match self.mirror.commit(vec![txn]).await {
            Err(StoreError::Conflict(_)) => self.mirror.distrust(),
            outcome => outcome?,
        }
        self.mirror.refresh().await?;
        if self.mirror.view.image.cluster_id.is_empty() { Err(ServiceError::Migrating) } else { Ok(()) }
    }

    async fn outlast_predecessor(&mut self) -> Result<(), ServiceError> {
        let shared = self.shared.clone();
        self.mirror.refresh().await?;
        let (Some(etcd), Some(other)) = (&shared.etcd, self.mirror.roll.get(&shared.id).cloned()) else {
            return Ok(());
        };
        if other.lock.is_some() && other.lock == shared.options.lock {
            etcd.leases().revoke(Lease(other.lease)).await?;
        } else {
            tracing::info!("broker {} is still registered; waiting for its lease to end", shared.id);
        }
        let image = &self.mirror.view.image;
        let is_stopping = image.brokers.get(&shared.id).is_some_and(|broker| broker.stopping);
        let peer = shared.peer(image, &self.mirror.roll, shared.id).filter(|_| !is_stopping);
        let is_alive = async {
            let greeting = async {
                peer?
                    .open(&shared.options.security)
                    .await
                    .ok()?
                    .call::<()>(&encode(&Letter::Greeting))
                    .await
                    .ok()
            };
            let renewal = async {
                sleep(Duration::from_millis(other.lease_ms) + STOP_SLACK).await;
                etcd.leases().is_renewed(Lease(other.lease)).await
            };
            tokio::select! {
                Some(_) = greeting => Ok(true),
                is_renewed = renewal => is_renewed,
            }
        };
        tokio::select! {
            gone = self.until_gone(&other) => return Ok(gone?),
            outcome = is_alive => { outcome?; }
        }
        // The watch may be behind. If etcd is away, the wait begins again.
        self.mirror.distrust();
        self.mirror.refresh().await?;
        if self.mirror.roll.contains_key(&shared.id) { Err(self.duplicate()) } else { Ok(()) }
    }

    async fn until_gone(&mut self, other: &Presence) -> Result<(), StoreError> {
        while self.mirror.roll.get(&self.shared.id).is_some_and(|now| now.token == other.token) {
            self.mirror.follow().await;
            self.mirror.refresh().await?;
        }
        Ok(())
    }

    pub(super) fn duplicate(&self) -> ServiceError {
        let id = self.shared.id;
        let at = self.shared.peer(&self.mirror.view.image, &self.mirror.roll, id).map(|peer| peer.endpoint);
        ServiceError::DuplicateId { id, at }
    }
}
