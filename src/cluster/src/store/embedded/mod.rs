//! The store of a cluster of one: a redb file. Its I/O runs on tokio's blocking threads.

#[cfg(test)]
mod crashes;
#[cfg(test)]
mod tests;

use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use redb::{Database, Durability, ReadableDatabase, ReadableTable, Table, TableDefinition};
use tokio::sync::mpsc;

use super::{Changes, Entry, Event, Guard, Lease, MAX_TXN_BYTES, MAX_TXN_OPS, Op, Store, StoreError, Txn};
use crate::Revision;

/// The revisions of a key's creation and last change, and its value.
type Stored = (i64, i64, &'static [u8]);
const ENTRIES: TableDefinition<&str, Stored> = TableDefinition::new("entries");
/// The keys that go when this process does.
const LEASED: TableDefinition<&str, ()> = TableDefinition::new("leased");
const REVISION: TableDefinition<(), i64> = TableDefinition::new("revision");

/// The file is read once, at the start; after that, only the pages being changed are needed.
const CACHE_BYTES: usize = 1 << 20;
const WATCH_BACKLOG: usize = 64;

#[derive(Clone)]
pub struct EmbeddedStore(Arc<Mutex<Inner>>);

struct Inner {
    path: PathBuf,
    /// `None` after the disk was found full, until the next use.
    database: Option<Database>,
    watchers: Vec<mpsc::Sender<Changes>>,
}

impl<E: Into<redb::Error>> From<E> for StoreError {
    fn from(error: E) -> StoreError {
        StoreError::Failed(Box::new(error.into()))
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    // Unchecked, a damaged file could be misread, or make redb panic.
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

impl EmbeddedStore {
    /// Opens the file, or creates it. Blocks. The leases of the last process to have it open have ended.
    pub fn open(path: &Path) -> Result<EmbeddedStore, StoreError> {
        Self::over(builder().create(path)?, path)
    }

    fn over(database: Database, path: &Path) -> Result<EmbeddedStore, StoreError> {
        let mut write = database.begin_write()?;
        // Should this be lost, the next opening does it again.
        write.set_durability(Durability::None)?;
        {
            let (mut entries, mut leased) = (write.open_table(ENTRIES)?, write.open_table(LEASED)?);
            while let Some((key, _)) = leased.pop_first()? {
                entries.remove(key.value())?;
            }
            write.open_table(REVISION)?;
        }
        write.commit()?;
        let inner = Inner { path: path.to_owned(), database: Some(database), watchers: Vec::new() };
        Ok(EmbeddedStore(Arc::new(Mutex::new(inner))))
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database, &mut Vec<mpsc::Sender<Changes>>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let inner = self.0.clone();
        let task = tokio::task::spawn_blocking(move || {
            let inner = &mut *inner.lock().expect("a panic stops the process");
            let database = match inner.database.take() {
                Some(database) => database,
                None => builder().open(&inner.path)?,
            };
            let outcome = work(&database, &mut inner.watchers);
            // After an I/O error redb refuses all writes until it is opened again. That is right after a
            // failed sync, whose pages may be gone, but a full disk can be mended under a running broker.
            if outcome.as_ref().is_err_and(is_disk_full) {
                inner.watchers.clear();
            } else {
                inner.database = Some(database);
            }
            outcome
        });
        task.await.map_err(|error| StoreError::Failed(error.into()))?
    }
}

fn is_disk_full(error: &StoreError) -> bool {
    let StoreError::Failed(cause) = error else { return false };
    matches!(cause.downcast_ref(), Some(redb::Error::Io(io))
        if matches!(io.kind(), StorageFull | QuotaExceeded | FileTooLarge))
}

impl Store for EmbeddedStore {
    async fn watch(&self) -> Result<(Changes, mpsc::Receiver<Changes>), StoreError> {
        self.with(|database, watchers| {
            let read = database.begin_read()?;
            let mut all = Changes { revision: revision(&read.open_table(REVISION)?)?, events: Vec::new() };
            for row in read.open_table(ENTRIES)?.iter()? {
                let (key, stored) = row?;
                let (created, modified, value) = stored.value();
                let (created, modified) = (Revision(created), Revision(modified));
                all.events.push(Event::Put(Entry {
                    key: key.value().into(),
                    value: value.into(),
                    created,
                    modified,
                }));
            }
            let (sender, receiver) = mpsc::channel(WATCH_BACKLOG);
            watchers.push(sender);
            Ok((all, receiver))
        })
        .await
    }

    /// All the transactions share one sync.
    async fn commit(&self, txns: Vec<Txn>) -> Result<Revision, StoreError> {
        self.with(|database, watchers| {
            let write = database.begin_write()?;
            let changes = {
                let mut counter = write.open_table(REVISION)?;
                let mut writer = Writer {
                    entries: write.open_table(ENTRIES)?,
                    leased: write.open_table(LEASED)?,
                    changes: Changes { revision: revision(&counter)?, events: Vec::new() },
                };
                txns.into_iter().try_for_each(|txn| writer.run(txn))?;
                counter.insert((), writer.changes.revision.0)?;
                writer.changes
            };
            write.commit()?;
            watchers.retain(|watcher| watcher.try_send(changes.clone()).is_ok());
            Ok(changes.revision)
        })
        .await
    }
}

fn revision(counter: &impl ReadableTable<(), i64>) -> Result<Revision, StoreError> {
    Ok(Revision(counter.get(())?.map_or(0, |stored| stored.value())))
}

struct Writer<'txn> {
    entries: Table<'txn, &'static str, Stored>,
    leased: Table<'txn, &'static str, ()>,
    changes: Changes,
}

impl Writer<'_> {
    fn run(&mut self, Txn { guards, ops }: Txn) -> Result<(), StoreError> {
        if guards.len().max(ops.len()) > MAX_TXN_OPS
            || ops.iter().map(Op::bytes).sum::<usize>() > MAX_TXN_BYTES
        {
            return Err(StoreError::TooLarge);
        }
        for guard in guards {
            let (found, wanted, key) = match guard {
                Guard::Created(key, wanted) => (self.revisions(&key)?.map(|both| both.0), wanted, key),
                Guard::Modified(key, wanted) => (self.revisions(&key)?.map(|both| both.1), wanted, key),
            };
            if found.unwrap_or_default() != wanted {
                return Err(StoreError::Conflict(key));
            }
        }
        self.changes.revision.0 += 1;
        ops.into_iter().try_for_each(|op| match op {
            Op::Put { key, value, lease } => self.put(key, value, lease),
            Op::Delete(key) => self.delete(key),
            Op::DeletePrefix(prefix) => {
                self.keys_under(&prefix)?.into_iter().try_for_each(|key| self.delete(key))
            }
        })
    }

    fn revisions(&self, key: &str) -> Result<Option<(Revision, Revision)>, StoreError> {
        Ok(self.entries.get(key)?.map(|stored| (Revision(stored.value().0), Revision(stored.value().1))))
    }

    fn keys_under(&self, prefix: &str) -> Result<Vec<String>, StoreError> {
        let end = format!("{prefix}{}", char::MAX);
        self.entries.range(prefix..end.as_str())?.map(|row| Ok(row?.0.value().to_owned())).collect()
    }

    fn put(&mut self, key: String, value: Vec<u8>, lease: Option<Lease>) -> Result<(), StoreError> {
        let modified = self.changes.revision;
        let created = self.revisions(&key)?.map_or(modified, |both| both.0);
        self.entries.insert(key.as_str(), (created.0, modified.0, value.as_slice()))?;
        match lease {
            Some(_) => self.leased.insert(key.as_str(), ())?,
            None => self.leased.remove(key.as_str())?,
        };
        self.changes.events.push(Event::Put(Entry { key, value, created, modified }));
        Ok(())
    }

    fn delete(&mut self, key: String) -> Result<(), StoreError> {
        self.leased.remove(key.as_str())?;
        if self.entries.remove(key.as_str())?.is_some() {
            self.changes.events.push(Event::Delete(key));
        }
        Ok(())
    }
}
