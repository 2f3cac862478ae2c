//! This broker's copy of the store, kept current by a watch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::shared::Roll;
use crate::Revision;
use crate::record::Key;
use crate::store::{Changes, Event, Store, StoreError, Txn};
use crate::view::View;

/// How long etcd's watch may take to show a write that has been committed.
const CATCH_UP: Duration = Duration::from_secs(5);

pub(super) struct Mirror<S> {
    store: S,
    pub view: View,
    pub roll: Roll,
    /// A revision that every other broker's image will reach. The image's own may be one of a stranger's key.
    pub last_write: Revision,
    /// No registration has vanished since.
    pub last_departure: Instant,
    /// `None` when the view can no longer be trusted, and must be read afresh.
    watch: Option<mpsc::Receiver<Changes>>,
}

impl<S: Store> Mirror<S> {
    pub fn new(store: S) -> Self {
        Mirror {
            store,
            view: View::default(),
            roll: Roll::default(),
            last_write: Revision(0),
            last_departure: Instant::now(),
            watch: None,
        }
    }

    pub fn is_current(&self) -> bool {
        self.watch.is_some()
    }

    pub fn distrust(&mut self) {
        self.watch = None;
    }

    /// Takes in the changes that have arrived, or else reads the store afresh if it must.
    pub async fn refresh(&mut self) -> Result<(), StoreError> {
        while let Some(changes) = self.watch.as_mut().and_then(|watch| watch.try_recv().ok()) {
            self.take_in(changes);
        }
        if self.watch.is_some() {
            return Ok(());
        }
        let (all, watch) = self.store.watch().await?;
        let (mut view, known) = (View::default(), &self.view.image.cluster_id);
        let (roll, last_write) = (&mut Roll::default(), &mut Revision(0));
        note(&all, roll, last_write);
        view.apply(all)?;
        if !known.is_empty() && view.image.cluster_id != *known {
            return Err(StoreError::Replaced { cluster: known.to_string() });
        }
        (self.view, self.roll, self.last_write) = (view, roll.clone(), *last_write);
        (self.watch, self.last_departure) = (Some(watch), Instant::now());
        Ok(())
    }

    /// Waits for the next change, or for the watch to end. Cancelling loses nothing.
    pub async fn follow(&mut self) {
        let Some(watch) = &mut self.watch else { return std::future::pending().await };
        match watch.recv().await {
            Some(changes) => self.take_in(changes),
            None => self.distrust(),
        }
    }

    fn take_in(&mut self, changes: Changes) {
        if note(&changes, &mut self.roll, &mut self.last_write) {
            self.last_departure = Instant::now();
        }
        // Reading afresh meets the same fault, and reports it.
        if self.view.apply(changes).is_err() {
            self.distrust();
        }
    }

    /// Commits, and brings the view up to the commit.
    pub async fn commit(&mut self, txns: Vec<Txn>) -> Result<(), StoreError> {
        if txns.is_empty() {
            return Ok(());
        }
        let revision = self.store.commit(txns).await?;
        while self.is_current() && self.view.image.revision < revision {
            if tokio::time::timeout(CATCH_UP, self.follow()).await.is_err() {
                self.distrust();
            }
        }
        self.refresh().await?;
        self.last_write = self.last_write.max(revision);
        Ok(())
    }

    /// The same for a write that others race for. Losing is no error: the watch will show who won.
    pub async fn race(&mut self, txn: Txn) -> Result<(), StoreError> {
        match self.commit(vec![txn]).await {
            Err(StoreError::Conflict(_)) => Ok(()),
            outcome => outcome,
        }
    }
}

/// Returns whether a registration vanished.
fn note(changes: &Changes, roll: &mut Roll, last_write: &mut Revision) -> bool {
    let mut has_departure = false;
    for event in &changes.events {
        match event {
            Event::Put(entry) => {
                *last_write = entry.modified.max(*last_write);
                if let Some(Key::Broker(id)) = Key::parse(&entry.key) {
                    Arc::make_mut(roll).insert(id, serde_json::from_slice(&entry.value).unwrap_or_default());
                }
            }
            Event::Delete(key) => {
                if let Some(Key::Broker(id)) = Key::parse(key) {
                    has_departure |= Arc::make_mut(roll).remove(&id).is_some();
                }
            }
        }
    }
    has_departure
}
