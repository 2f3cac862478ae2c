//! Packs the controller's writes into guarded transactions that fit the store's limits.

use std::collections::BTreeSet;

use serde::Serialize;
use shardlog_wire::{BrokerId, TopicId};

use crate::Revision;
use crate::record::Key;
use crate::store::{Guard, MAX_TXN_BYTES, MAX_TXN_OPS, Op, Txn};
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
    written: BTreeSet<Key>,
}

/// An operation, and the key that must not have changed before it.
pub(super) struct Write(Op, Option<Key>);

impl Write {
    pub fn put(key: Key, value: &impl Serialize) -> Write {
        Write(Op::put(key, value, None), Some(key))
    }

    pub fn delete(key: Key) -> Write {
        Write(Op::Delete(key.to_string()), Some(key))
    }

    pub fn delete_partitions(topic: TopicId) -> Write {
        Write(Op::DeletePrefix(Key::partitions_of(topic)), None)
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(view: &'a View, me: BrokerId) -> Plan<'a> {
        let term = if view.image.controller == Some(me) { view.controller_term } else { Revision(0) };
        Plan { view, term, txns: Vec::new(), bytes: 0, written: BTreeSet::new() }
    }

    pub fn into_txns(self) -> Vec<Txn> {
        self.txns
    }

    pub(super) fn put(&mut self, key: Key, value: &impl Serialize) {
        self.together([Write::put(key, value)]);
    }

    pub(super) fn delete(&mut self, key: Key) {
        self.together([Write::delete(key)]);
    }

    pub(super) fn writes(&self, key: Key) -> bool {
        self.written.contains(&key)
    }

    /// Writes that happen all or not at all.
    pub(super) fn together(&mut self, writes: impl IntoIterator<Item = Write>) {
        self.provided(None, writes);
    }

    /// Writes that also fail if the key `unchanged` is no longer as the view has it.
    pub(super) fn provided(&mut self, unchanged: Option<Key>, writes: impl IntoIterator<Item = Write>) {
        let view = self.view;
        let guard = |key: Key| Guard::Modified(key.to_string(), view.modified(key));
        let mut step = Txn::default();
        for Write(op, key) in writes {
            self.written.extend(key);
            step.guards.extend(key.map(guard));
            step.ops.push(op);
        }
        let bytes: usize = step.ops.iter().map(Op::bytes).sum();
        let fits = |txn: &Txn| {
            let guards = txn.guards.len() + step.guards.len() + usize::from(unchanged.is_some());
            // The store may add an operation of its own.
            guards <= MAX_TXN_OPS
                && txn.ops.len() + step.ops.len() < MAX_TXN_OPS
                && self.bytes + bytes <= MAX_TXN_BYTES
        };
        if !self.txns.last().is_some_and(fits) {
            // A controller that was deposed without knowing it must write nothing.
            let guards = vec![Guard::Created(Key::Controller.to_string(), self.term), guard(Key::Fence)];
            self.txns.push(Txn { guards, ops: Vec::new() });
            self.bytes = 0;
        }
        let txn = self.txns.last_mut().expect("one was just made if there was none");
        if let Some(key) = unchanged
            && let wanted = key.to_string()
            && !txn.guards.iter().any(|it| matches!(it, Guard::Modified(name, _) if *name == wanted))
        {
            txn.guards.push(guard(key));
        }
        txn.guards.append(&mut step.guards);
        txn.ops.append(&mut step.ops);
        self.bytes += bytes;
    }
}
