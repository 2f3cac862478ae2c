//! The store of a cluster: the keys under one prefix of an etcd.
//!
//! Every transaction also puts the key `writes`, so that key's version counts them. Unlike etcd's revision,
//! which others' keys move too, the count tells whether the store has gone back to an older state.

mod access;
mod history;
mod leases;
mod members;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

pub use access::EtcdAccess;
use etcd_client::{Client, Compare, CompareOp, DeleteOptions, GetOptions, KeyValue, PutOptions, TxnOp};
pub(crate) use leases::Leases;
use members::Members;
use tokio::sync::mpsc;

use super::{Changes, Entry, Event, Guard, Op, Store, StoreError, Txn};
use crate::Revision;

pub(crate) const WRITES_KEY: &str = "writes";
const PAGE_KEYS: i64 = 10_000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(20);
const TXN_TIMEOUT: Duration = Duration::from_secs(3);
/// A reply is as large as what brokers wrote, and the controller bounds that.
const MAX_REPLY_BYTES: usize = i32::MAX as usize;

#[derive(Clone)]
pub struct EtcdStore {
    members: Arc<Members>,
    /// Ends with a slash.
    prefix: Arc<str>,
    writes: Arc<AtomicI64>,
}

impl EtcdStore {
    /// Connects on first use. `endpoints` must not be empty.
    pub fn new(endpoints: Vec<String>, prefix: &str, access: EtcdAccess) -> EtcdStore {
        let prefix = format!("{}/", prefix.trim_end_matches('/')).into();
        EtcdStore { members: Arc::new(Members::new(endpoints, access)), prefix, writes: Arc::default() }
    }

    /// How many transactions the store has run, as far as has been read. It never falls.
    pub fn writes(&self) -> i64 {
        self.writes.load(Ordering::Relaxed)
    }

    pub(crate) fn leases(&self) -> Leases {
        Leases(self.members.clone())
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The first key after all of this store's.
    fn end(&self) -> String {
        format!("{}0", &self.prefix[..self.prefix.len() - 1])
    }

    fn short(&self, stored: &KeyValue) -> String {
        String::from_utf8_lossy(stored.key().get(self.prefix.len()..).unwrap_or_default()).into_owned()
    }

    fn entry(&self, stored: &KeyValue) -> Entry {
        Entry {
            key: self.short(stored),
            value: stored.value().to_vec(),
            created: Revision(stored.create_revision()),
            modified: Revision(stored.mod_revision()),
        }
    }

    /// etcd's latest revision and the count of writes at it, which must not be below one that was seen.
    async fn position(&self) -> Result<(Revision, i64), StoreError> {
        let (seen, key) = (self.writes(), &self.full(WRITES_KEY));
        let reply =
            self.members.ask_any(|mut etcd| async move { etcd.get(key.as_str(), None).await }).await?;
        match reply.kvs().first().map_or(0, KeyValue::version) {
            found if found < seen => Err(StoreError::Rewound { found, seen }),
            found => Ok((Revision(reply.header().map_or(0, |header| header.revision())), found)),
        }
    }

    async fn list(&self) -> Result<Changes, StoreError> {
        let (revision, writes) = self.position().await?;
        let (mut all, mut from) = (Changes { revision, events: Vec::new() }, self.prefix.as_bytes().to_vec());
        loop {
            let options =
                GetOptions::new().with_range(self.end()).with_revision(revision.0).with_limit(PAGE_KEYS);
            let read = |etcd: Client| async move {
                etcd.kv_client().max_decoding_message_size(MAX_REPLY_BYTES).get(from, Some(options)).await
            };
            let page = self.members.ask_one(PAGE_TIMEOUT, read).await?;
            all.events.extend(page.kvs().iter().map(|stored| Event::Put(self.entry(stored))));
            match page.kvs().last() {
                Some(last) if page.more() => from = [last.key(), &[0]].concat(),
                _ => break,
            }
        }
        self.writes.fetch_max(writes, Ordering::Relaxed);
        Ok(all)
    }

    fn translate(&self, Txn { guards, ops }: Txn) -> etcd_client::Txn {
        let compare = |guard| match guard {
            Guard::Created(key, at) => Compare::create_revision(self.full(&key), CompareOp::Equal, at.0),
            Guard::Modified(key, at) => Compare::mod_revision(self.full(&key), CompareOp::Equal, at.0),
        };
        let operation = |op| match op {
            Op::Put { key, value, lease } => {
                TxnOp::put(self.full(&key), value, lease.map(|lease| PutOptions::new().with_lease(lease.0)))
            }
            Op::Delete(key) => TxnOp::delete(self.full(&key), None),
            Op::DeletePrefix(key) => TxnOp::delete(self.full(&key), Some(DeleteOptions::new().with_prefix())),
        };
        let count = TxnOp::put(self.full(WRITES_KEY), "", None);
        etcd_client::Txn::new()
            .when(Vec::from_iter(guards.into_iter().map(compare)))
            .and_then(Vec::from_iter(ops.into_iter().map(operation).chain([count])))
    }
}

impl Store for EtcdStore {
    async fn watch(&self) -> Result<(Changes, mpsc::Receiver<Changes>), StoreError> {
        let all = self.list().await?;
        let later = watch::start(self.clone(), all.revision);
        Ok((all, later))
    }

    async fn commit(&self, txns: Vec<Txn>) -> Result<Revision, StoreError> {
        let mut revision = Revision(0);
        for txn in txns {
            let txn = self.translate(txn);
            let reply =
                self.members.ask_one(TXN_TIMEOUT, |mut etcd| async move { etcd.txn(txn).await }).await?;
            if !reply.succeeded() {
                return Err(StoreError::Conflict(format!("a key under {}", self.prefix)));
            }
            revision = Revision(reply.header().map_or(0, |header| header.revision()));
        }
        Ok(revision)
    }

    fn etcd(&self) -> Option<&EtcdStore> {
        Some(self)
    }
}
