//! etcd's leases.

use std::sync::Arc;
use std::time::Duration;

use super::members::{Members, says};
use crate::store::{Lease, StoreError};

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
