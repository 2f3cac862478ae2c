//! Faults of files and file systems.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Process, wait_until};

/// A second call undoes it.
#[track_caller]
pub fn flip_bit(file: &Path, position: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(file).unwrap(), [0]);
    file.read_exact_at(&mut byte, position).unwrap();
    file.write_all_at(&[byte[0] ^ 1], position).unwrap();
}

/// While this lives, whoever opens the file gets one that the kernel refuses to sync. Open descriptors work on.
#[must_use]
pub struct FailingFile(PathBuf);

impl FailingFile {
    #[track_caller]
    pub fn new(path: &Path) -> Self {
        fs::hard_link(path, path.with_extension("real")).unwrap();
        symlink("/dev/null", path.with_extension("link")).unwrap();
        fs::rename(path.with_extension("link"), path).unwrap();
        Self(path.to_owned())
    }
}

impl Drop for FailingFile {
    fn drop(&mut self) {
        // Its directory may have gone with its broker.
        _ = fs::rename(self.0.with_extension("real"), &self.0);
    }
}

/// A real file system of a fixed size, in memory. It is mounted in a namespace of its own, which needs no privilege,
/// and lasts as long as the process that holds that.
pub struct SmallDisk {
    _holder: Process,
    path: PathBuf,
}

impl SmallDisk {
    /// `at` is an absolute path, which is made, and stays empty for everybody else.
    #[track_caller]
    pub fn mount(at: &Path, bytes: u64) -> Self {
        fs::create_dir_all(at).unwrap();
        let script = r#"mount -t tmpfs -o "size=$1" small "$0" && echo mounted && exec sleep 600"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(at).arg(bytes.to_string());
        let mut holder = Process::spawn(&command, "");
        wait_until("the mount", || {
            assert_eq!(holder.exit_status(), None, "this needs user namespaces: {}", holder.stderr());
            holder.stdout().contains("mounted")
        });
        Self { path: format!("/proc/{}/root{}", holder.id(), at.display()).into(), _holder: holder }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn available_bytes(&self) -> u64 {
        let stats = nix::sys::statvfs::statvfs(&self.path).unwrap();
        stats.blocks_available() * stats.fragment_size()
    }

    /// Has somebody else's file take all but so many bytes.
    #[track_caller]
    pub fn leave(&self, bytes: u64) {
        let file = File::options().append(true).create(true).open(self.path.join("filler")).unwrap();
        let more = vec![1; (self.available_bytes() - bytes) as usize];
        std::io::Write::write_all(&mut &file, &more).unwrap();
    }
}
