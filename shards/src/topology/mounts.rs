//! The mounts that this process sees, from `/proc/self/mountinfo`.

use std::path::PathBuf;

use super::{Root, Unreadable};

#[derive(Clone, Debug)]
pub struct Mount {
    /// `major:minor`.
    pub device: String,
    /// The directory of the file system that is mounted.
    pub subtree: PathBuf,
    pub at: PathBuf,
    pub file_system: String,
    pub source: PathBuf,
    /// The mount's, and the file system's.
    pub options: Vec<String>,
}

impl Mount {
    /// In the order of mounting, so a later one hides an earlier one at the same place.
    pub fn all(root: &Root) -> Result<Vec<Mount>, Unreadable> {
        Ok(root.text("proc/self/mountinfo")?.lines().filter_map(Mount::parse).collect())
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.options.iter().any(|option| option == name)
    }

    fn parse(line: &str) -> Option<Mount> {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_, _, device, subtree, at, own, ..] = Vec::from_iter(mount.split(' '))[..] else { return None };
        let [kind, source, shared, ..] = Vec::from_iter(file_system.split(' '))[..] else { return None };
        Some(Mount {
            device: device.to_owned(),
            subtree: unescape(subtree),
            at: unescape(at),
            file_system: kind.to_owned(),
            source: unescape(source),
            options: own.split(',').chain(shared.split(',')).map(str::to_owned).collect(),
        })
    }
}

fn unescape(path: &str) -> PathBuf {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\").into()
}
