//! The partitions that were moved or pinned, and the file that remembers them. All others are where
//! [`Placement::dealt_to`] puts them. No log depends on the file, so losing it loses only this.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use shardlog_cluster::{PartitionId, Topic};
use shardlog_shards::{Placement, ShardId};
use shardlog_wire::TopicId;

use crate::durable;

const FILE: &str = "shardlog.placement";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Choice {
    /// It is kept even while there is no such shard.
    shard: usize,
    #[serde(default)]
    pinned: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    version: u32,
    #[serde(default)]
    topics: BTreeMap<TopicId, BTreeMap<i32, Choice>>,
}

pub(crate) struct Placements {
    path: PathBuf,
    contents: Contents,
    is_unsaved: bool,
}

pub(super) fn seed(topic: TopicId) -> u64 {
    topic.0.as_u64_pair().1
}

fn dealt_to(id: PartitionId, pool: &[ShardId]) -> ShardId {
    pool[Placement::dealt_to(seed(id.topic), id.index as usize, pool.len()).index()]
}

impl Placements {
    /// From whichever data directory has the file. Blocks.
    pub fn load(data_dirs: &[PathBuf]) -> Self {
        let found = data_dirs.iter().map(|dir| dir.join(FILE)).find(|path| path.exists());
        let contents = found.as_deref().and_then(|path| {
            let warn = |why: &io::Error| {
                tracing::warn!(
                    "{} is ignored, so earlier moves and pins are forgotten: {why}",
                    path.display()
                )
            };
            read(path).inspect_err(warn).ok()
        });
        let contents = contents.unwrap_or(Contents { version: VERSION, ..Contents::default() });
        Self { path: found.unwrap_or_else(|| data_dirs[0].join(FILE)), contents, is_unsaved: false }
    }

    /// The shard of each partition, among `pool`.
    pub fn of(&self, topic: &Topic, pool: &[ShardId]) -> Placement {
        let chosen = self.contents.topics.get(&topic.id);
        let owner = |id: PartitionId| match chosen.and_then(|chosen| chosen.get(&id.index)) {
            Some(choice) => match pool.binary_search_by_key(&choice.shard, |shard| shard.index()) {
                Ok(place) => pool[place],
                // Partitions that were pinned together stay together.
                Err(_) if choice.pinned => pool[choice.shard % pool.len()],
                Err(_) => dealt_to(id, pool),
            },
            None => dealt_to(id, pool),
        };
        topic.partitions_with_ids().map(|(id, _)| owner(id)).collect()
    }

    pub fn is_pinned(&self, id: PartitionId) -> bool {
        self.contents.topics.get(&id.topic).and_then(|it| it.get(&id.index)).is_some_and(|it| it.pinned)
    }

    pub fn choose(&mut self, id: PartitionId, shard: ShardId, pinned: bool, pool: &[ShardId]) {
        let chosen = self.contents.topics.entry(id.topic).or_default();
        let choice =
            (pinned || shard != dealt_to(id, pool)).then_some(Choice { shard: shard.index(), pinned });
        let before = match choice {
            Some(choice) => chosen.insert(id.index, choice),
            None => chosen.remove(&id.index),
        };
        self.is_unsaved |= before != choice;
    }

    pub fn keep_topics(&mut self, exists: impl Fn(TopicId) -> bool) {
        let before = self.contents.topics.len();
        self.contents.topics.retain(|&id, chosen| exists(id) && !chosen.is_empty());
        self.is_unsaved |= self.contents.topics.len() != before;
    }

    /// The job that makes the file match, if it does not. It blocks; if it fails, call [`Self::save_failed`].
    pub fn save(&mut self) -> Option<impl FnOnce() -> io::Result<()> + use<>> {
        std::mem::take(&mut self.is_unsaved).then(|| {
            let (path, json) = (self.path.clone(), serde_json::to_vec(&self.contents));
            move || durable::replace(&path, &json?)
        })
    }

    pub fn save_failed(&mut self) -> PathBuf {
        self.is_unsaved = true;
        self.path.clone()
    }
}

fn read(path: &Path) -> io::Result<Contents> {
    let contents: Contents = serde_json::from_slice(&fs::read(path)?)?;
    match contents.version {
        VERSION => Ok(contents),
        other => Err(io::Error::other(format!("it has version {other}, and this shardlog reads {VERSION}"))),
    }
}
