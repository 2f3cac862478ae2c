//! Compacting etcd's history, which otherwise grows until etcd refuses all writes.

use etcd_client::{Client, GetOptions};

use super::EtcdStore;
use super::access::NOT_PERMITTED;
use super::members::says;
use crate::Revision;
use crate::store::StoreError;

impl EtcdStore {
    /// Drops the history before `revision`. That affects all of etcd, and others may need theirs: so where it
    /// holds keys outside the prefix, or does not let this user look, this does nothing and
    /// returns `false`.
    pub(crate) async fn compact(&self, revision: Revision) -> Result<bool, StoreError> {
        let one = || GetOptions::new().with_keys_only().with_limit(1);
        let compact = |mut etcd: Client| async move {
            let before = etcd.get([0], Some(one().with_range(&*self.prefix))).await?;
            let after = etcd.get(self.end(), Some(one().with_from_key())).await?;
            if !(before.kvs().is_empty() && after.kvs().is_empty()) {
                return Ok(false);
            }
            match etcd.compact(revision.0, None).await {
                Err(error) if !says(&error, "has been compacted") => Err(error),
                _ => Ok(true),
            }
        };
        let if_permitted = |etcd| async move {
            match compact(etcd).await {
                Err(error) if says(&error, NOT_PERMITTED) => Ok(false),
                outcome => outcome,
            }
        };
        self.members.ask_any(if_permitted).await
    }
}
