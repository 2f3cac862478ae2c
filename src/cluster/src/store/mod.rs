//! Where the cluster's metadata is kept: keys with revisions, compare-and-set transactions, watches and
//! leases.
//!
//! [`Store`] promises no more than etcd does, and [`EmbeddedStore`] enforces etcd's limits, so that the
//! same controller runs over either.

mod adoption;
mod embedded;
mod etcd;
mod migration;

use std::future::Future;

pub(crate) use adoption::ADOPTION_KEY;
pub use adoption::{Adopted, AdoptedTopic, Adoption, FoundLog, Origin, Progress, Report, Terms};
pub use embedded::EmbeddedStore;
pub(crate) use etcd::Leases;
pub use etcd::{EtcdAccess, EtcdStore};
pub(crate) use migration::MIGRATION_KEY;
pub use migration::{Destination, Migration};
use serde::Serialize;
use tokio::sync::mpsc;

use crate::Revision;
use crate::record::FORMAT_VERSION;

/// The most guards, and the most operations, in one transaction.
pub const MAX_TXN_OPS: usize = 128;
/// The most bytes of keys and values in one transaction. etcd takes 1.5 MiB, with its framing.
pub const MAX_TXN_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another writer changed {0}")]
    Conflict(String),
    #[error("a transaction is over the store's limits")]
    TooLarge,
    #[error("the value of {key} cannot be read: {cause}")]
    Unreadable { key: String, cause: String },
    /// A write that fails so may or may not have happened.
    #[error("etcd cannot be reached at {0}")]
    Unavailable(String),
    #[error(
        "etcd has been emptied, or restored to an older state: it has had {found} writes under etcd.prefix, and this \
         broker has seen {seen}; bring back etcd's latest data, or run `shardlog cluster adopt` (no log was touched)"
    )]
    Rewound { found: i64, seen: i64 },
    #[error("the store no longer holds cluster {cluster}; bring back its latest data (no log was touched)")]
    Replaced { cluster: String },
    #[error(
        "the cluster's metadata has format version {0}, and this shardlog reads version {FORMAT_VERSION}; run a newer \
         shardlog"
    )]
    NewerFormat(u32),
    /// A fault of the embedded store, which leaves the same doubt.
    #[error("{0}")]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

/// Keys put under a lease vanish with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease(pub i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    pub created: Revision,
    pub modified: Revision,
}

/// A condition on a key. Both revisions of a key that does not exist are 0.
#[derive(Clone, Debug)]
pub enum Guard {
    Created(String, Revision),
    Modified(String, Revision),
}

#[derive(Clone, Debug)]
pub enum Op {
    Put { key: String, value: Vec<u8>, lease: Option<Lease> },
    Delete(String),
    DeletePrefix(String),
}

impl Op {
    /// Puts a record, as JSON.
    pub(crate) fn put(key: impl ToString, record: &impl Serialize, lease: Option<Lease>) -> Op {
        let value = serde_json::to_vec(record).expect("records have only strings for keys");
        Op::Put { key: key.to_string(), value, lease }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Op::Put { key, value, .. } => key.len() + value.len(),
            Op::Delete(key) | Op::DeletePrefix(key) => key.len(),
        }
    }
}

/// Operations that happen together, at one revision, if all the guards hold.
#[derive(Clone, Debug, Default)]
pub struct Txn {
    pub guards: Vec<Guard>,
    pub ops: Vec<Op>,
}

/// Deals operations out, in order, to transactions that fit the limits and each have these guards.
fn pack(guards: &[Guard], ops: impl IntoIterator<Item = Op>) -> Vec<Txn> {
    let (mut txns, mut bytes) = (Vec::<Txn>::new(), 0);
    for op in ops {
        bytes += op.bytes();
        match txns.last_mut() {
            Some(txn) if txn.ops.len() + 1 < MAX_TXN_OPS && bytes <= MAX_TXN_BYTES => txn.ops.push(op),
            _ => {
                bytes = op.bytes();
                txns.push(Txn { guards: guards.to_vec(), ops: vec![op] });
            }
        }
    }
    txns
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Put(Entry),
    Delete(String),
}

/// The events of whole transactions, in order, up to `revision`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub revision: Revision,
    pub events: Vec<Event>,
}

pub trait Store {
    /// Everything in the store as puts, and every change after them. The store ends a watch that falls
    /// behind or may have missed something: then watch again.
    fn watch(&self) -> impl Future<Output = Result<(Changes, mpsc::Receiver<Changes>), StoreError>> + Send;

    /// Runs transactions in order. On success all are durable, and the last one's revision is returned.
    /// On failure, or if the future is dropped, any number of them from the first may have happened.
    fn commit(&self, txns: Vec<Txn>) -> impl Future<Output = Result<Revision, StoreError>> + Send;

    /// The etcd behind it, if other brokers share it. If not, leased keys last while this process does.
    fn etcd(&self) -> Option<&EtcdStore> {
        None
    }
}
