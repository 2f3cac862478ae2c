//! Copies a single node's store into an empty etcd prefix.
//!
//! The prefix is first reserved, which keeps brokers from founding a cluster there. The cluster's id is written
//! last, so until then the copy counts for nothing and can be made again.

use super::etcd::WRITES_KEY;
use super::{Changes, EmbeddedStore, Entry, EtcdStore, Event, Guard, Op, Store, StoreError, Txn, pack};
use crate::record::Key;
use crate::view::View;
use crate::{Image, Revision};

/// Holds the id of the cluster that is being copied.
pub(crate) const MIGRATION_KEY: &str = "migration";

/// What an etcd prefix holds, to a node that is to move there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Nothing, or a part of the node's store.
    Reserved,
    /// The node's cluster.
    Arrived,
    /// Anything else.
    Occupied,
}

/// The contents of a store that nobody writes to.
pub struct Migration {
    entries: Vec<Entry>,
    /// The stored form of the cluster's id.
    cluster: Vec<u8>,
    pub image: Image,
}

fn entries_in(all: Changes) -> Vec<Entry> {
    let put = |event| if let Event::Put(entry) = event { Some(entry) } else { None };
    all.events.into_iter().filter_map(put).collect()
}

fn put(key: impl ToString, value: &[u8]) -> Op {
    Op::Put { key: key.to_string(), value: value.to_vec(), lease: None }
}

impl Migration {
    pub async fn read(from: &EmbeddedStore) -> Result<Migration, StoreError> {
        let (mut view, all) = (View::default(), from.watch().await?.0);
        view.apply(all.clone())?;
        let (cluster, entries): (Vec<_>, _) =
            entries_in(all).into_iter().partition(|entry| entry.key == Key::Cluster.to_string());
        let cluster = cluster.into_iter().next().map(|entry| entry.value).unwrap_or_default();
        Ok(Migration { entries, cluster, image: view.image })
    }

    /// Reserves the prefix if it is empty, and that is `wanted`.
    pub async fn reserve(&self, to: &EtcdStore, wanted: bool) -> Result<Destination, StoreError> {
        let found = entries_in(to.watch().await?.0);
        let is_ours = |key: &str| found.iter().any(|entry| entry.key == key && entry.value == self.cluster);
        if is_ours(&Key::Cluster.to_string()) {
            return Ok(Destination::Arrived);
        } else if is_ours(MIGRATION_KEY) {
            return Ok(Destination::Reserved);
        } else if !found.is_empty() || !wanted {
            return Ok(Destination::Occupied);
        }
        let untouched = Guard::Created(WRITES_KEY.into(), Revision(0));
        match to
            .commit(vec![Txn { guards: vec![untouched], ops: vec![put(MIGRATION_KEY, &self.cluster)] }])
            .await
        {
            Err(StoreError::Conflict(_)) => Ok(Destination::Occupied),
            outcome => outcome.map(|_| Destination::Reserved),
        }
    }

    /// Fills a reserved prefix. From the first call on, the node's store must not change.
    pub async fn copy(&self, to: &EtcdStore) -> Result<(), StoreError> {
        // A write of an earlier attempt must not land once brokers run.
        let unfinished = || vec![Guard::Created(Key::Cluster.to_string(), Revision(0))];
        let mut txns = pack(&unfinished(), self.entries.iter().map(|entry| put(&entry.key, &entry.value)));
        let ops = vec![put(Key::Cluster, &self.cluster), Op::Delete(MIGRATION_KEY.into())];
        txns.push(Txn { guards: unfinished(), ops });
        to.commit(txns).await.map(|_| ())
    }
}
