//! etcd's leases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::members::{Members, says};
use crate::store::{Lease, StoreError};

const POLL: Duration = Duration::from_millis(250);

/// Grants, renews and revokes the leases of a store that outlives its brokers.
#[derive(Clone)]
pub(crate) struct Leases(pub(super) Arc<Members>);

impl Leases {
    /// The same over connections of its own, which belong to the runtime that first uses them.
    pub fn apart(&self) -> Leases {
        Leases(Arc::new(self.0.apart()))
    }

    /// A lease that lasts at least `ttl` from this call, unless it is revoked.
    pub async fn grant(&self, ttl: Duration) -> Result<Lease, StoreError> {
        let seconds = ttl.as_millis().div_ceil(1000) as i64;
        self.0.ask_any(|mut etcd| async move { Ok(Lease(etcd.lease_grant(seconds, None).await?.id())) }).await
    }

    /// Starts its time again. `false` if it has ended.
    pub async fn renew(&self, lease: Lease) -> Result<bool, StoreError> {
        let renew = |mut etcd: etcd_client::Client| async move {
            match etcd.lease_keep_alive(lease.0).await {
                Ok((keeper, mut replies)) => {
                    // etcd logs a stream that is cut, but not one that is ended.
                    drop(keeper);
                    _ = replies.message().await;
                    Ok(true)
                }
                Err(etcd_client::Error::LeaseKeepAliveError(why)) if why.contains("not found") => Ok(false),
                Err(error) => Err(error),
            }
        };
        self.0.ask_any(renew).await
    }

    /// Waits until it has ended, which is `false`, or until another process is seen to renew it. That it outlasts its
    /// time to live shows nothing, as each new leader of etcd starts all leases anew.
    pub async fn is_renewed(&self, lease: Lease) -> Result<bool, StoreError> {
        let ask = |mut etcd: etcd_client::Client| async move { etcd.lease_time_to_live(lease.0, None).await };
        // In seconds since `began`: the latest that it can end in etcd's `term`, unless it is renewed.
        let (began, mut term, mut latest_end) = (Instant::now(), None, f64::INFINITY);
        loop {
            let asked = began.elapsed().as_secs_f64();
            let reply = self.0.ask_any(ask).await?;
            let its_term = reply.header().map(|header| header.raft_term());
            if std::mem::replace(&mut term, its_term) != its_term {
                latest_end = f64::INFINITY;
            }
            // It is in whole seconds, so up to one off.
            let left = reply.ttl() as f64;
            if reply.granted_ttl() == 0 {
                return Ok(false);
            } else if left >= 0.0 && asked + left - 1.0 > latest_end {
                return Ok(true);
            }
            latest_end = latest_end.min(began.elapsed().as_secs_f64() + left + 1.0);
            tokio::time::sleep(POLL).await;
        }
    }

    /// Ends it, and with it its keys. `false` if it had ended.
    pub async fn revoke(&self, lease: Lease) -> Result<bool, StoreError> {
        let revoke = |mut etcd: etcd_client::Client| async move {
            match etcd.lease_revoke(lease.0).await {
                Err(error) if says(&error, "lease not found") => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        self.0.ask_any(revoke).await
    }
}
