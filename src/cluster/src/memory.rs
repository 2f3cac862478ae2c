//! A store in memory with etcd's rules and no I/O, for tests that drive the controller step by step.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Revision;
use crate::record::Key;
use crate::store::{Changes, Entry, Event, Guard, MAX_TXN_OPS, Op, Txn};
use crate::view::View;

#[derive(Default)]
pub(crate) struct MemoryStore {
    entries: BTreeMap<String, Entry>,
    /// One for each revision.
    pub history: Vec<Changes>,
    /// Always up to date.
    pub view: View,
}

impl MemoryStore {
    /// `None` if a guard fails.
    pub fn commit(&mut self, txn: Txn) -> Option<Revision> {
        assert!(txn.guards.len().max(txn.ops.len()) <= MAX_TXN_OPS);
        let holds = |guard: &Guard| match guard {
            Guard::Created(key, at) => self.entries.get(key).map_or(Revision(0), |it| it.created) == *at,
            Guard::Modified(key, at) => self.entries.get(key).map_or(Revision(0), |it| it.modified) == *at,
        };
        if !txn.guards.iter().all(holds) {
            return None;
        }
        let revision = Revision(self.history.len() as i64 + 1);
        let mut events = Vec::new();
        for op in txn.ops {
            match op {
                Op::Put { key, value, .. } => {
                    let old = self.entries.get(&key);
                    assert!(old.is_none_or(|old| old.modified < revision), "{key} is written twice");
                    let created = old.map_or(revision, |old| old.created);
                    let entry = Entry { key: key.clone(), value, created, modified: revision };
                    events.push(Event::Put(entry.clone()));
                    self.entries.insert(key, entry);
                }
                Op::Delete(key) => events.extend(self.entries.remove(&key).map(|_| Event::Delete(key))),
                Op::DeletePrefix(prefix) => {
                    let gone = self.entries.extract_if(.., |key, _| key.starts_with(&prefix));
                    events.extend(gone.map(|(key, _)| Event::Delete(key)));
                }
            }
        }
        let changes = Changes { revision, events };
        self.view.apply(changes.clone()).expect("the store makes sense after every transaction");
        self.history.push(changes);
        Some(revision)
    }

    pub fn put(&mut self, key: Key, value: &impl Serialize) -> Revision {
        self.write(Op::put(key, value, None))
    }

    pub fn delete(&mut self, key: Key) -> Revision {
        self.write(Op::Delete(key.to_string()))
    }

    fn write(&mut self, op: Op) -> Revision {
        self.commit(Txn { guards: Vec::new(), ops: vec![op] }).unwrap()
    }

    /// What a broker that starts would read.
    pub fn read(&self) -> View {
        let events = self.entries.values().cloned().map(Event::Put).collect();
        let mut view = View::default();
        view.apply(Changes { revision: self.view.image.revision, events }).unwrap();
        view
    }
}
