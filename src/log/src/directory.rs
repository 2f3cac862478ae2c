//! A partition's directory: its name, the topic id it records, and the names of its files.
//!
//! Everything here that touches the disk blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use shardlog_wire::{Offset, TopicId};

use crate::error::Context;
use crate::{Error, Storage};

const IDENTITY: &str = "partition.metadata";
const DELETED: &str = "-delete";
const STRAY: &str = "-stray";
const MAX_NAME_BYTES: usize = 255;

pub(crate) const LOG: &str = "log";
pub(crate) const OFFSET_INDEX: &str = "index";
pub(crate) const TIME_INDEX: &str = "timeindex";
pub(crate) const TRANSACTION_INDEX: &str = "txnindex";
/// The files that a segment may have.
pub(crate) const EXTENSIONS: [&str; 4] = [LOG, OFFSET_INDEX, TIME_INDEX, TRANSACTION_INDEX];

/// An empty file that tells recovery something by being there.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Marker {
    /// Offsets may have gaps, also between segments.
    Compacted,
    /// Offsets may have gaps within segments.
    Gaps,
    /// The log may have been cut, and that not made durable.
    Cutting,
    /// Damage was found in it, and may still be there.
    Suspect,
}

impl Marker {
    pub fn name(self) -> &'static str {
        match self {
            Self::Compacted => "shardlog.compacted",
            Self::Gaps => "shardlog.gaps",
            Self::Cutting => "shardlog.cutting",
            Self::Suspect => "shardlog.damaged",
        }
    }
}

/// What an entry of a data directory is, going by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectoryName<'a> {
    Partition {
        topic: &'a str,
        index: i32,
    },
    /// A deleted partition that has yet to be removed.
    Deleted,
    Other,
}

impl<'a> DirectoryName<'a> {
    pub fn parse(name: &'a str) -> Self {
        let canonical = |digits: &str| digits.parse().ok().filter(|index: &i32| index.to_string() == digits);
        let is_token = |text: &str| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if name
            .strip_suffix(DELETED)
            .and_then(|rest| rest.rsplit_once('.'))
            .is_some_and(|(_, token)| is_token(token))
        {
            return Self::Deleted;
        }
        let partition = name.rsplit_once('-').and_then(|(topic, index)| Some((topic, canonical(index)?)));
        partition.map_or(Self::Other, |(topic, index)| Self::Partition { topic, index })
    }
}

pub struct Directory {
    pub(crate) storage: Arc<Storage>,
    path: PathBuf,
    /// Set before the directory is renamed, since another may take its name.
    gone: AtomicBool,
    /// Changes when a cut of the log starts and when it ends, so that a compaction pass can tell.
    cuts: AtomicU64,
}

impl Directory {
    /// `topic` must be a valid topic name, which makes it a plain file name.
    pub fn new(storage: Arc<Storage>, data_dir: &Path, topic: &str, index: i32) -> Arc<Self> {
        assert!(!topic.contains(['/', '\0']), "the topic name {topic:?} was not checked");
        Arc::new(Self {
            storage,
            path: data_dir.join(format!("{topic}-{index}")),
            gone: AtomicBool::new(false),
            cuts: AtomicU64::new(0),
        })
    }

    /// Another handle on the same path, for moving aside what is there while this one stays usable.
    pub fn twin(&self) -> Self {
        Self {
            storage: self.storage.clone(),
            path: self.path.clone(),
            gone: AtomicBool::new(false),
            cuts: AtomicU64::new(0),
        }
    }

    /// The directory of the same name in another data directory.
    pub fn copy_in(&self, data_dir: &Path) -> Arc<Self> {
        Arc::new(Self { path: data_dir.join(self.path.file_name().unwrap_or_default()), ..self.twin() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn data_dir(&self) -> &Path {
        self.path.parent().expect("it was joined to one")
    }

    /// The topic that this belongs to. `None` if a crash came before that was durable.
    pub fn topic_id(&self) -> Result<Option<TopicId>, Error> {
        let contents = self.storage.read(&self.path.join(IDENTITY))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&contents);
        Ok(text.lines().find_map(|line| line.strip_prefix("topic_id: ")?.parse().ok()))
    }

    /// Makes the directory. It is durable once the log has been synced.
    pub fn create(&self, topic: TopicId) -> Result<(), Error> {
        self.storage.disk.create_dir(&self.path).on("create", &self.path)?;
        self.set_topic_id(topic)
    }

    pub fn set_topic_id(&self, topic: TopicId) -> Result<(), Error> {
        let contents = format!("version: 0\ntopic_id: {topic}");
        self.storage.write(&self.path.join(IDENTITY), contents.as_bytes()).map(drop)
    }

    /// Frees the name, and returns the new path, which is for removal. Durable once the data
    /// directory has been synced.
    pub fn mark_deleted(&self) -> Result<PathBuf, Error> {
        self.rename_with(DELETED)
    }

    /// Frees the name, and returns the new path, which nothing ever removes.
    pub fn set_aside(&self) -> Result<PathBuf, Error> {
        self.rename_with(STRAY)
    }

    fn rename_with(&self, suffix: &str) -> Result<PathBuf, Error> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let suffix = format!(".{:032x}{suffix}", fastrand::u128(..));
        let kept = name.floor_char_boundary(MAX_NAME_BYTES - suffix.len());
        let renamed = self.path.with_file_name(format!("{}{suffix}", &name[..kept]));
        self.gone.store(true, Ordering::SeqCst);
        self.storage.rename(&self.path, &renamed).map(|()| renamed)
    }

    /// Whether the log is to be checked when it is next opened. Not durable on return.
    pub fn set_suspect(&self, is_suspect: bool) -> Result<(), Error> {
        match is_suspect {
            _ if self.is_gone() => Ok(()),
            true => self.set_marker(Marker::Suspect),
            false => self.clear_marker(Marker::Suspect),
        }
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.gone.load(Ordering::SeqCst)
    }

    pub(crate) fn count_cut(&self) {
        self.cuts.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn cuts(&self) -> u64 {
        self.cuts.load(Ordering::SeqCst)
    }

    pub(crate) fn has_marker(&self, marker: Marker) -> Result<bool, Error> {
        Ok(self.storage.read(&self.path.join(marker.name()))?.is_some())
    }

    /// It is durable once the directory has been synced.
    pub(crate) fn set_marker(&self, marker: Marker) -> Result<(), Error> {
        if !self.has_marker(marker)? {
            self.storage.write(&self.path.join(marker.name()), &[])?;
        }
        Ok(())
    }

    pub(crate) fn clear_marker(&self, marker: Marker) -> Result<(), Error> {
        self.storage.remove(&self.path.join(marker.name()))
    }

    pub(crate) fn file(&self, base: Offset, extension: &str) -> PathBuf {
        self.path.join(file_name(base, extension))
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.storage.sync_dir(&self.path)
    }

    /// Makes the topic id, and the directory's own name, durable.
    pub(crate) fn sync_identity(&self) -> Result<(), Error> {
        let identity = self.path.join(IDENTITY);
        self.storage.open(&identity)?.sync().synced(&identity)?;
        self.storage.sync_dir(self.data_dir())
    }
}

pub(crate) fn file_name(base: Offset, extension: &str) -> String {
    format!("{:020}.{extension}", base.0)
}

/// Splits the name of one of a segment's files into its base offset and extension.
pub(crate) fn parse_file_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
    Some((Offset::from_wire(digits.parse().ok()?)?, extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_are_recognised() {
        assert_eq!(DirectoryName::parse("a-b-12"), DirectoryName::Partition { topic: "a-b", index: 12 });
        assert_eq!(DirectoryName::parse(&format!("a-0.{:032x}-delete", 7)), DirectoryName::Deleted);
        for other in ["lost+found", "a-01", "a-+1", "do-not-delete", "a-0.old-delete"] {
            assert_eq!(DirectoryName::parse(other), DirectoryName::Other, "{other}");
        }
    }
}
