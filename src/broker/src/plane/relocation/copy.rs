//! A copy of a directory that keeps up with its original, file by file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::durable;

/// Files' times are coarse: only one that has been unchanged for this long will show its next change.
pub(super) const SETTLING: Duration = Duration::from_millis(100);
/// Each step is synced, so that the copy's dirty pages never slow a shard's writes.
const STEP_BYTES: u64 = 32 << 20;
/// Files that recovery would only remove.
const PASSING: [&str; 4] = [".cleaned", ".deleted", ".swap", ".tmp"];

/// A file's inode, size and time of change.
type Version = (u64, u64, SystemTime);

pub(super) struct Copy {
    from: PathBuf,
    to: PathBuf,
    /// `None` for a file that may have changed unnoticed.
    copied: HashMap<OsString, Option<Version>>,
}

impl Copy {
    pub fn new(from: PathBuf, to: PathBuf) -> Self {
        Self { from, to, copied: HashMap::new() }
    }

    pub fn into_path(self) -> PathBuf {
        self.to
    }

    /// Makes it equal to the original, durably, provided that this does not change meanwhile. Blocks.
    pub fn catch_up(&mut self, is_wanted: impl Fn() -> bool) -> io::Result<()> {
        fs::create_dir_all(&self.to)?;
        let mut gone = std::mem::take(&mut self.copied);
        for entry in fs::read_dir(&self.from)? {
            let name = entry?.file_name();
            if PASSING.iter().any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes())) {
                continue;
            }
            let mut original = match File::open(self.from.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            let metadata = original.metadata()?;
            let version = (metadata.ino(), metadata.len(), metadata.modified()?);
            let is_settled = version.2.elapsed().is_ok_and(|age| age >= SETTLING);
            if gone.remove(&name).flatten() != Some(version) {
                let mut copy = File::create(self.to.join(&name))?;
                while io::copy(&mut original.by_ref().take(STEP_BYTES), &mut copy)? == STEP_BYTES {
                    copy.sync_data()?;
                    if !is_wanted() {
                        return Err(io::Error::other("the move was called off"));
                    }
                }
                copy.sync_all()?;
            }
            self.copied.insert(name, is_settled.then_some(version));
        }
        gone.keys().try_for_each(|name| fs::remove_file(self.to.join(name)))?;
        durable::sync_dir(&self.to)
    }
}
