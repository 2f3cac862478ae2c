//! The embedded store keeps etcd's rules.

use super::*;

pub(super) fn put(key: &str, lease: Option<Lease>) -> Op {
    Op::Put { key: key.into(), value: key.into(), lease }
}

pub(super) fn txn(ops: impl IntoIterator<Item = Op>) -> Txn {
    Txn { guards: Vec::new(), ops: ops.into_iter().collect() }
}

fn summary(changes: &Changes) -> Vec<String> {
    let line = |event: &Event| match event {
        Event::Put(entry) => format!("{} {}..{}", entry.key, entry.created.0, entry.modified.0),
        Event::Delete(key) => format!("-{key}"),
    };
    changes.events.iter().map(line).collect()
}

fn fresh() -> (tempfile::TempDir, EmbeddedStore) {
    let dir = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(&dir.path().join("store")).unwrap();
    (dir, store)
}

#[tokio::test]
async fn a_watch_gives_what_is_there_and_then_each_change() {
    let (_dir, store) = fresh();
    store.commit(vec![txn(["a/1", "a/2", "ab"].map(|key| put(key, None)))]).await.unwrap();
    let (all, mut later) = store.watch().await.unwrap();
    assert_eq!(summary(&all), ["a/1 1..1", "a/2 1..1", "ab 1..1"]);

    let txns = vec![txn([put("ab", None)]), txn([Op::DeletePrefix("a/".into()), Op::Delete("none".into())])];
    assert_eq!(store.commit(txns).await.unwrap(), Revision(3));
    assert_eq!(summary(&later.recv().await.unwrap()), ["ab 1..2", "-a/1", "-a/2"]);
}

#[tokio::test]
async fn a_transaction_happens_only_if_its_guards_hold() {
    let (_dir, store) = fresh();
    let guarded = |guard| store.commit(vec![Txn { guards: vec![guard], ops: vec![put("k", None)] }]);
    guarded(Guard::Created("k".into(), Revision(0))).await.unwrap();
    guarded(Guard::Modified("k".into(), Revision(1))).await.unwrap();
    for stale in [Guard::Created("k".into(), Revision(0)), Guard::Modified("k".into(), Revision(1))] {
        assert!(matches!(guarded(stale).await, Err(StoreError::Conflict(key)) if key == "k"));
    }
    assert_eq!(guarded(Guard::Created("k".into(), Revision(1))).await.unwrap(), Revision(3));
}

#[tokio::test]
async fn what_etcd_would_refuse_is_refused() {
    let (_dir, store) = fresh();
    let many = txn((0..=MAX_TXN_OPS).map(|n| put(&n.to_string(), None)));
    for txn in [many, txn([put(&"k".repeat(MAX_TXN_BYTES), None)])] {
        assert!(matches!(store.commit(vec![txn]).await, Err(StoreError::TooLarge)));
    }
}

#[tokio::test]
async fn after_a_crash_commits_are_there_and_leased_keys_are_gone() {
    let (dir, store) = fresh();
    let lease = Some(Lease(1));
    store.commit(vec![txn([put("kept", None), put("leased", lease)])]).await.unwrap();
    // A copy taken while the file is open is what `kill -9` leaves.
    std::fs::copy(dir.path().join("store"), dir.path().join("crashed")).unwrap();

    let (all, _) = EmbeddedStore::open(&dir.path().join("crashed")).unwrap().watch().await.unwrap();
    assert_eq!((summary(&all), all.revision), (vec!["kept 1..1".to_owned()], Revision(1)));
}

#[tokio::test]
async fn a_newer_format_is_refused_by_its_version() {
    let (_dir, store) = fresh();
    store.commit(vec![txn([put("v77/cluster", None)])]).await.unwrap();
    let read = crate::view::View::default().apply(store.watch().await.unwrap().0);
    assert!(matches!(read, Err(StoreError::NewerFormat(77))));
}

#[tokio::test]
async fn a_watch_that_falls_behind_ends_without_a_gap() {
    let (_dir, store) = fresh();
    let (_, mut watch) = store.watch().await.unwrap();
    for _ in 0..WATCH_BACKLOG + 2 {
        store.commit(vec![txn([put("k", None)])]).await.unwrap();
    }
    for revision in 1..=WATCH_BACKLOG as i64 {
        assert_eq!(watch.recv().await.unwrap().revision, Revision(revision));
    }
    assert_eq!(watch.recv().await, None);
}
