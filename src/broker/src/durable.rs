//! Changes to files and directories that are durable on return. All of them block.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

pub(crate) fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_dir(&to.with_file_name("."))
}

/// A crash leaves the old contents or the new.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    let mut file = File::create(&draft)?;
    file.write_all(contents)?;
    file.sync_all()?;
    rename(&draft, path)
}
