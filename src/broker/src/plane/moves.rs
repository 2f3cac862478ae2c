//! Moving and pinning partitions, as the control thread directs it. `shard/moving.rs` has the shards' part.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Serialize;
use shardlog_cluster::PartitionId;
use shardlog_shards::{Permit, ShardId};
use tokio::sync::{MutexGuard, RwLockWriteGuard};

use super::{DataPlane, LogDirs, View, significant};

/// How long a move keeps a log's maintenance turn while it waits for a change of metadata, which may need it.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);
/// How many names an error lists.
const NAMES_SHOWN: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum MoveError {
    #[error("there is no topic {name:?}; the topics are: {valid}")]
    NoTopic { name: String, valid: String },
    #[error("{topic} has no partition {index}; its partitions are 0 to {last}")]
    NoPartition { topic: Arc<str>, index: i64, last: usize },
    #[error("there is no shard {shard}; the shards are 0 to {last}")]
    NoShard { shard: i64, last: usize },
    #[error("shard.reserved keeps {topic} off shard {shard}; its shards are: {valid}")]
    Reserved { topic: Arc<str>, shard: ShardId, valid: String },
    #[error("this broker serves no replica of that partition; `shardlog topic describe` names those that do")]
    NotHere,
    #[error("the partition has been pinned meanwhile")]
    Pinned,
    #[error("the broker is stopping")]
    Stopping,
    #[error("that is in force, but will not outlast a restart, as {} cannot be written: {cause}", path.display())]
    Unsaved { path: PathBuf, cause: io::Error },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wish {
    /// A pin goes along.
    Move(ShardId),
    Pin(ShardId),
    Unpin,
    /// Gives way to a pin.
    Balance(ShardId),
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Placed {
    pub from: usize,
    pub shard: usize,
    pub pinned: bool,
    pub paused_ms: f64,
}

/// Keeps a log open and free of maintenance, and the metadata as it is.
pub(super) struct Still<'a> {
    _turn: Permit,
    _stillness: RwLockWriteGuard<'a, ()>,
    pub applied: MutexGuard<'a, (Arc<View>, LogDirs)>,
}

impl DataPlane {
    /// A partition as a user names it.
    pub(crate) fn find_partition(&self, topic: &str, index: i64) -> Result<PartitionId, MoveError> {
        let view = self.view();
        let Some(route) = view.route(topic) else {
            let mut names: Vec<_> = view.routes().map(|route| &route.topic.name).collect();
            names.sort();
            return Err(MoveError::NoTopic { name: significant(topic).into(), valid: listed(&names) });
        };
        let (topic, last) = (route.topic.name.clone(), route.topic.partitions.len() - 1);
        let found = i32::try_from(index).ok().and_then(|index| route.locate(index).ok());
        found.map(|(id, _)| id).ok_or(MoveError::NoPartition { topic, index, last })
    }

    pub(crate) fn find_shard(&self, shard: i64) -> Result<ShardId, MoveError> {
        let found = self.shards.ids().find(|id| id.index() as i64 == shard);
        found.ok_or(MoveError::NoShard { shard, last: self.cpus.len() - 1 })
    }

    /// Returns once the wish is in force, and durable. Cancelling does not stop it.
    pub(crate) async fn place(self: &Arc<Self>, id: PartitionId, wish: Wish) -> Result<Placed, MoveError> {
        let plane = self.clone();
        let job = async move {
            let placed = plane.place_unsaved(id, wish).await?;
            plane.save_placements().await.map(|()| placed)
        };
        tokio::spawn(job).await.unwrap_or(Err(MoveError::Stopping))
    }

    /// Must not be cancelled.
    pub(super) async fn place_unsaved(&self, id: PartitionId, wish: Wish) -> Result<Placed, MoveError> {
        let _only_move = self.moving.lock().await;
        let view = self.view();
        let (route, from) = view.route_by_id(id.topic).zip(view.owner(id)).ok_or(MoveError::NotHere)?;
        let (topic, was_pinned) = (route.topic.name.clone(), self.placements().is_pinned(id));
        let (to, pinned) = match wish {
            Wish::Balance(_) if was_pinned => return Err(MoveError::Pinned),
            Wish::Move(to) | Wish::Balance(to) => (to, was_pinned),
            Wish::Pin(to) => (to, true),
            Wish::Unpin => (from, false),
        };
        let pool = self.resources.pools.of(&topic);
        if !pool.contains(&to) {
            return Err(MoveError::Reserved { topic, shard: to, valid: listed(pool) });
        }

        let (_, mut still) = self.hold_still(id).await?;
        self.placements().choose(id, to, pinned, pool);
        let mut paused = Duration::ZERO;
        if to != from {
            let view = Arc::new(still.applied.0.with_owner(id, to));
            paused = self.carry(id, from, to, view.clone()).await;
            self.show(&view);
            still.applied.0 = view;
        }
        Ok(Placed { from: from.index(), shard: to.index(), pinned, paused_ms: paused.as_secs_f64() * 1e3 })
    }

    /// Also returns the partition's shard. The caller has the lock on moves.
    pub(super) async fn hold_still(&self, id: PartitionId) -> Result<(ShardId, Still<'_>), MoveError> {
        let from = self.view().owner(id).ok_or(MoveError::NotHere)?;
        let (_turn, _stillness, applied) = loop {
            // A checkpoint may take long. Until it ends, nothing else waits for this move.
            let turn = self.shards.call(from, move |shard| async move { shard.maintenance_turn(id).await });
            let turn = turn.await.map_err(|_| MoveError::NotHere)?;
            let locks = async { (self.resources.stillness.write().await, self.applied.lock().await) };
            if let Ok((stillness, applied)) = tokio::time::timeout(LOCK_PATIENCE, locks).await {
                break (turn, stillness, applied);
            }
        };
        if self.resources.stopping.load(Ordering::Relaxed) {
            return Err(MoveError::Stopping);
        }
        // It may have been closed before the turn came.
        let is_open = move |shard: std::rc::Rc<super::Shard>| async move { shard.with_replica(id, |_| ()) };
        self.shards.call(from, is_open).await.map_err(|_| MoveError::NotHere)?;
        Ok((from, Still { _turn, _stillness, applied }))
    }

    async fn carry(&self, id: PartitionId, from: ShardId, to: ShardId, view: Arc<View>) -> Duration {
        // All must answer, so that one that is stuck delays the pause rather than lengthens it.
        self.on_every_shard(move |shard| async move {
            if shard.id() == to {
                shard.expect(id);
            }
        })
        .await;
        self.shards.call(from, move |shard| shard.hand_over(id, to, view)).await
    }

    pub(super) async fn save_placements(&self) -> Result<(), MoveError> {
        let _only_save = self.saving.lock().await;
        let Some(job) = self.placements().save() else { return Ok(()) };
        let saved = self.resources.file_pool.run(job).await;
        saved.map_err(|cause| MoveError::Unsaved { path: self.placements().save_failed(), cause })
    }
}

fn listed(names: &[impl ToString]) -> String {
    let shown = Vec::from_iter(names.iter().take(NAMES_SHOWN).map(ToString::to_string)).join(", ");
    match names.len() {
        0 => "none".into(),
        1..=NAMES_SHOWN => shown,
        count => format!("{shown} and {} more", count - NAMES_SHOWN),
    }
}
