//! The disk fails at each of its calls in turn, and then the process or the machine crashes.

use std::io;
use std::sync::MutexGuard;

use redb::{BackendError, StorageBackend};

use super::tests::{put, txn};
use super::*;

const SECTOR_BYTES: usize = 512;
const LEASED_KEY: &str = "leased";

#[derive(Debug)]
enum Change {
    Resize(usize),
    Sector(usize, Vec<u8>),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Change::Resize(len) => {
                file.truncate(*len);
                file.append(&mut vec![0; len - file.len()]);
            }
            Change::Sector(at, bytes) => {
                Change::Resize(file.len().max(at + bytes.len())).apply(file);
                file[*at..][..bytes.len()].copy_from_slice(bytes);
            }
        }
    }
}

#[derive(Debug)]
struct State {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    /// After so many writes, resizes and syncs, all fail.
    calls_left: usize,
}

/// One file, in memory.
#[derive(Clone, Debug)]
struct FakeFile(Arc<Mutex<State>>);

impl FakeFile {
    fn new(bytes: Vec<u8>, calls_left: usize) -> Self {
        let state = State { cached: bytes.clone(), durable: bytes, unsynced: Vec::new(), calls_left };
        Self(Arc::new(state.into()))
    }

    fn open(&self) -> Result<EmbeddedStore, StoreError> {
        EmbeddedStore::over(builder().create_with_backend(self.clone())?, Path::new(""))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn spend_call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.calls_left = state.calls_left.checked_sub(1).ok_or(io::Error::other("the disk has failed"))?;
        Ok(state)
    }

    fn change(&self, changes: impl IntoIterator<Item = Change>) -> Result<(), BackendError> {
        let mut state = self.spend_call()?;
        for change in changes {
            change.apply(&mut state.cached);
            state.unsynced.push(change);
        }
        Ok(())
    }

    /// What is left if each change since the last sync `survives` or not.
    fn after_crash(&self, mut survives: impl FnMut() -> bool) -> Vec<u8> {
        let state = self.state();
        let mut file = state.durable.clone();
        state.unsynced.iter().filter(|_| survives()).for_each(|change| change.apply(&mut file));
        file
    }
}

impl StorageBackend for FakeFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.state().cached.len() as u64)
    }

    fn read(&self, at: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.state();
        Ok(io::Read::read_exact(&mut state.cached.get(at as usize..).unwrap_or_default(), out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.change([Change::Resize(len as usize)])
    }

    fn write(&self, at: u64, data: &[u8]) -> Result<(), BackendError> {
        let sectors = (at as usize..).step_by(SECTOR_BYTES).zip(data.chunks(SECTOR_BYTES));
        self.change(sectors.map(|(at, bytes)| Change::Sector(at, bytes.to_vec())))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let State { durable, unsynced, .. } = &mut *self.spend_call()?;
        unsynced.drain(..).for_each(|change| change.apply(durable));
        Ok(())
    }
}

/// Each is one call of `commit`. They split pages, grow the file, and free pages to be used again.
fn commits() -> Vec<Vec<Txn>> {
    let sized = |key: String, bytes| Op::Put { key, value: vec![7; bytes], lease: None };
    vec![
        vec![txn((0..30).map(|n| sized(format!("a/{n}"), 300)))],
        vec![txn([put("kept", None)]), txn([put("b", None), put(LEASED_KEY, Some(Lease(2)))])],
        vec![txn([sized("large".into(), 600_000), Op::Delete("b".into())])],
        vec![txn([Op::DeletePrefix("a/".into()), Op::Delete("large".into())])],
        vec![txn((0..30).map(|n| sized(format!("c/{n}"), 200)))],
    ]
}

async fn contents(store: &EmbeddedStore) -> Changes {
    store.watch().await.unwrap().0
}

/// Opens the store, commits until that fails, and closes it. Returns how many commits were acknowledged.
async fn run(file: &FakeFile) -> usize {
    let (Ok(store), mut acknowledged) = (file.open(), 0) else { return 0 };
    for txns in commits() {
        if store.commit(txns).await.is_err() {
            break;
        }
        acknowledged += 1;
    }
    acknowledged
}

#[tokio::test]
async fn after_a_crash_at_any_step_acknowledged_commits_are_there_and_the_next_is_whole_or_absent() {
    // It starts from an earlier crash, so that the steps of a repair are among those that fail. The broker never
    // opens a store whose creation was cut short.
    let file = FakeFile::new(Vec::new(), usize::MAX);
    let store = file.open().unwrap();
    store.commit(vec![txn([put("kept", None), put(LEASED_KEY, Some(Lease(1)))])]).await.unwrap();
    let start = file.after_crash(|| false);

    let mut expected = vec![contents(&store).await];
    for txns in commits() {
        store.commit(txns).await.unwrap();
        expected.push(contents(&store).await);
    }
    for all in &mut expected {
        all.events.retain(|event| !matches!(event, Event::Put(entry) if entry.key == LEASED_KEY));
    }

    for calls in 0.. {
        let file = FakeFile::new(start.clone(), calls);
        let (acknowledged, mut rng) = (run(&file).await, fastrand::Rng::with_seed(calls as u64));
        for percent in [0, 50, 100] {
            let case = format!("after {calls} calls, with {percent}% of what was not synced");
            let left = FakeFile::new(file.after_crash(|| rng.u8(..100) < percent), usize::MAX);
            let store = left.open().unwrap_or_else(|error| panic!("{case}: {error}"));
            let found = contents(&store).await;
            assert!(expected[acknowledged..].iter().take(2).any(|all| *all == found), "{case}");
            let next = store.commit(vec![txn([put("next", None)])]).await;
            assert_eq!(next.ok(), Some(Revision(found.revision.0 + 1)), "{case}");
        }
        if file.state().calls_left > 0 {
            return assert_eq!(acknowledged, commits().len());
        }
    }
}
