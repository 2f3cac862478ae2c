//! A copy of a directory that keeps up with its original, file by file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use foldhash::quality::FixedState;
use shardlog_log::replaceable_part;

use crate::durable;

/// Files' times are coarse: only one that has been unchanged for this long will show its next change.
pub(super) const SETTLING: Duration = Duration::from_millis(100);
const STEP_BYTES: u64 = 1 << 20;
/// So that the copy's dirty pages never slow a shard's writes.
const STEPS_PER_SYNC: u64 = 32;
/// Files that recovery would only remove.
const PASSING: [&str; 4] = [".cleaned", ".deleted", ".swap", ".tmp"];

/// A file's inode, size and time of change, and a hash of what may be padding.
type Version = (u64, u64, SystemTime, u64);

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
            let version = version_of(&original)?;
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

/// The time does not show every write into padding: some file systems keep whole seconds, and it is set before the bytes.
fn version_of(file: &File) -> io::Result<Version> {
    let metadata = file.metadata()?;
    let part = replaceable_part(metadata.len());
    let mut bytes = vec![0; (part.end - part.start) as usize];
    // Less if the file has just been cut, which its size will show.
    let count = file.read_at(&mut bytes, part.start)?;
    Ok((
        metadata.ino(),
        metadata.len(),
        metadata.modified()?,
        FixedState::default().hash_one(&bytes[..count]),
    ))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_into_padding_is_copied_though_size_and_time_stay() {
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let file = File::create_new(from.path().join("0.log")).unwrap();
        file.set_len(128 << 10).unwrap();
        let mut copy = Copy::new(from.path().to_owned(), to.path().to_owned());
        for position in [70_000, 80_000] {
            file.write_all_at(b"batch", position).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            copy.catch_up(|_| Ok(())).unwrap();
            let [original, copied] = [&from, &to].map(|dir| fs::read(dir.path().join("0.log")).unwrap());
            assert!(original == copied);
        }
    }
}
