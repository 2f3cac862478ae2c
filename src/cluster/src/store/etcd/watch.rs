//! A watch that outlasts etcd's members: it resumes where it was, and ends only if that cannot be done.

use std::sync::atomic::Ordering;
use std::time::Duration;

use etcd_client::{Client, EventType, WatchOptions, WatchResponse};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::members::root_cause;
use super::{EtcdStore, MAX_REPLY_BYTES, WRITES_KEY};
use crate::Revision;
use crate::store::{Changes, Event, StoreError};

const BACKLOG: usize = 256;
/// After this much silence the member is asked for a sign of life, and after as much again it is left.
const SILENCE: Duration = Duration::from_millis(750);
const RETRY: Duration = Duration::from_millis(100);

struct Watch {
    store: EtcdStore,
    /// That of the last event passed on.
    revision: Revision,
    changes: mpsc::Sender<Changes>,
}

pub(super) fn start(store: EtcdStore, after: Revision) -> mpsc::Receiver<Changes> {
    let (changes, receiver) = mpsc::channel(BACKLOG);
    let mut watch = Watch { store, revision: after, changes: changes.clone() };
    tokio::spawn(async move {
        tokio::select! {
            () = changes.closed() => {}
            () = watch.run() => {}
        }
    });
    receiver
}

impl Watch {
    async fn run(&mut self) {
        while let Err(error) = self.follow().await {
            tracing::debug!("the watch on etcd broke after revision {}: {error}", self.revision.0);
            sleep(RETRY).await;
        }
    }

    /// Passes changes on until the stream fails. `Ok` if it is no use to try again.
    async fn follow(&mut self) -> Result<(), StoreError> {
        match self.store.position().await {
            Ok((latest, _)) if latest >= self.revision => {}
            Ok(_) | Err(StoreError::Rewound { .. }) => return Ok(()),
            Err(error) => return Err(error),
        }
        // Not the next revision. If that were compacted, etcd before 3.5.16 would leave out its deletions and say nothing;
        // and if it is yet to come, a later etcd gives no sign of life.
        let (prefix, from) = (&*self.store.prefix, self.revision.0);
        let open = |etcd: Client| async move {
            // Without the option of fragments, etcd never splits a revision's events.
            let options = WatchOptions::new().with_prefix().with_start_revision(from);
            etcd.watch_client().max_decoding_message_size(MAX_REPLY_BYTES).watch(prefix, Some(options)).await
        };
        let mut stream = self.store.members.ask_any(open).await?;
        let broken = |error| StoreError::Unavailable(root_cause(&error));
        // The first reply may be a long backlog.
        let (mut patience, mut is_asked) = (10 * SILENCE, false);
        loop {
            let Ok(reply) = timeout(if is_asked { patience } else { SILENCE }, stream.message()).await else {
                if std::mem::replace(&mut is_asked, true) {
                    return Err(StoreError::Unavailable("it fell silent".into()));
                }
                stream.request_progress().await.map_err(broken)?;
                continue;
            };
            let reply = reply.map_err(broken)?.ok_or(StoreError::Unavailable("it hung up".into()))?;
            is_asked = false;
            if reply.compact_revision() > 0 {
                return Ok(());
            } else if reply.canceled() {
                return Err(StoreError::Unavailable(reply.cancel_reason().into()));
            } else if !reply.created() {
                patience = SILENCE;
            }
            let Some(changes) = self.changes_in(&reply) else { return Ok(()) };
            // A progress report moves nothing: older versions of etcd send it ahead of events that are due.
            if !changes.events.is_empty() {
                self.revision = changes.revision;
                _ = self.changes.send(changes).await;
            }
        }
    }

    /// `None` if the count of writes went back, as when somebody empties the prefix.
    fn changes_in(&self, reply: &WatchResponse) -> Option<Changes> {
        let mut changes = Changes::default();
        let events = reply.events().iter().filter_map(|it| Some((it.event_type(), it.kv()?)));
        for (kind, stored) in events.filter(|(_, stored)| stored.mod_revision() > self.revision.0) {
            // A deletion has version 0.
            if stored.key().strip_prefix(self.store.prefix.as_bytes()) == Some(WRITES_KEY.as_bytes())
                && self.store.writes.fetch_max(stored.version(), Ordering::Relaxed) > stored.version()
            {
                return None;
            }
            changes.revision = Revision(stored.mod_revision());
            changes.events.push(match kind {
                EventType::Put => Event::Put(self.store.entry(stored)),
                EventType::Delete => Event::Delete(self.store.short(stored)),
            });
        }
        Some(changes)
    }
}
