//! Packs the controller's writes into guarded transactions that fit the store's limits.

use serde::Serialize;
use shardlog_wire::{BrokerId, TopicId};

use crate::Revision;
use crate::record::Key;
use crate::store::{Guard, Lease, MAX_TXN_BYTES, MAX_TXN_OPS, Op, Txn};
use crate::view::View;

/// Writes in order. After a crash any number of them from the first may have happened, so each must leave
/// the store in a state that makes sense. A key may be written only once.
pub(crate) struct Plan<'a> {
    view: &'a View,
    /// When this broker took office, or 0 if it does not hold it.
    term: Revision,
    txns: Vec<Txn>,
    /// Of the last transaction.
    bytes: usize,
}

pub(super) enum Write {
    Put(Key, Vec<u8>, Option<Lease>),
    Delete(Key),
    DeletePartitions(TopicId),
}

impl Write {
    pub fn put(key: Key, value: &impl Serialize, lease: Option<Lease>) -> Write {
        Write::Put(key, serde_json::to_vec(value).expect("records have only strings for keys"), lease)
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(view: &'a View, me: BrokerId) -> Plan<'a> {
        let term = if view.image.controller == Some(me) { view.controller_term } else { Revision(0) };
        Plan { view, term, txns: Vec::new(), bytes: 0 }
    }

    pub fn into_txns(self) -> Vec<Txn> {
        self.txns
    }

    pub(super) fn put(&mut self, key: Key, value: &impl Serialize) {
        self.together([Write::put(key, value, None)]);
    }

    pub(super) fn delete(&mut self, key: Key) {
        self.together([Write::Delete(key)]);
    }

    /// Writes that happen all or not at all.
    pub(super) fn together(&mut self, writes: impl IntoIterator<Item = Write>) {
        let mut step = Txn::default();
        for write in writes {
            let (op, key) = match write {
                Write::Put(key, value, lease) => (Op::Put { key: key.to_string(), value, lease }, Some(key)),
                Write::Delete(key) => (Op::Delete(key.to_string()), Some(key)),
                Write::DeletePartitions(topic) => (Op::DeletePrefix(Key::partitions_of(topic)), None),
            };
            step.guards.extend(key.map(|key| Guard::Modified(key.to_string(), self.view.modified(key))));
            step.ops.push(op);
        }
        let bytes: usize = step.ops.iter().map(Op::bytes).sum();
        match self.txns.last_mut() {
            // One guard is the controller's own.
            Some(txn)
                if txn.ops.len() + step.ops.len() < MAX_TXN_OPS && self.bytes + bytes <= MAX_TXN_BYTES =>
            {
                txn.guards.append(&mut step.guards);
                txn.ops.append(&mut step.ops);
                self.bytes += bytes;
            }
            _ => {
                // A controller that was deposed without knowing it must write nothing.
                step.guards.push(Guard::Created(Key::Controller.to_string(), self.term));
                self.txns.push(step);
                self.bytes = bytes;
            }
        }
    }
}
