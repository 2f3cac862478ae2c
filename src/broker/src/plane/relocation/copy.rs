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
const STEP_BYTES: u64 = 1 << 20;
/// So that the copy's dirty pages never slow a shard's writes.
const STEPS_PER_SYNC: u64 = 32;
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
    /// `stepped` hears how many bytes each step copied, and may wait, or end it with an error.
    pub fn catch_up(&mut self, mut stepped: impl FnMut(usize) -> io::Result<()>) -> io::Result<()> {
        fs::create_dir_all(&self.to)?;
        let mut gone = std::mem::take(&mut self.copied);
        for entry in fs::read_dir(&self.from)? {
            let name = entry?.file_name();
            if PASSING.iter().any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes())) {
                continue;
            }
            let original = match File::open(self.from.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            let metadata = original.metadata()?;
            let version = (metadata.ino(), metadata.len(), metadata.modified()?);
            let is_settled = version.2.elapsed().is_ok_and(|age| age >= SETTLING);
            if gone.remove(&name).flatten() != Some(version) {
                copy_file(&original, File::create(self.to.join(&name))?, &mut stepped)?;
            }
            self.copied.insert(name, is_settled.then_some(version));
        }
        gone.keys().try_for_each(|name| fs::remove_file(self.to.join(name)))?;
        durable::sync_dir(&self.to)
    }
}

fn copy_file(
    original: &File,
    mut copy: File,
    mut stepped: impl FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    for step in 1.. {
        let count = io::copy(&mut original.take(STEP_BYTES), &mut copy)?;
        stepped(count as usize)?;
        if count < STEP_BYTES {
            break;
        } else if step % STEPS_PER_SYNC == 0 {
            copy.sync_data()?;
        }
    }
    copy.sync_all()
}
