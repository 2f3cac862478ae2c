//! Reads the kernel's files under a directory: `/`, or a made-up tree.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use super::cpu_list;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot read /{}: {cause}", path.display())]
pub struct Unreadable {
    pub path: PathBuf,
    pub cause: String,
}

impl Unreadable {
    pub fn malformed(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), cause: "its content is not as expected".to_owned() }
    }

    fn io(path: &Path, error: io::Error) -> Self {
        let cause = match error.kind() {
            io::ErrorKind::NotFound => "it does not exist".to_owned(),
            _ => error.to_string(),
        };
        Self { path: path.into(), cause }
    }
}

/// The directory that holds `sys` and `proc`. The paths that its methods take and give are relative to it.
#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    pub fn this_machine() -> Root {
        Root("/".into())
    }

    pub fn at(dir: &Path) -> io::Result<Root> {
        let dir = dir.canonicalize()?;
        if dir.is_dir() { Ok(Root(dir)) } else { Err(io::ErrorKind::NotADirectory.into()) }
    }

    pub fn is_this_machine(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// Where `path` is. Even an absolute one is taken as under the root.
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// A file's content, trimmed.
    pub fn text(&self, path: impl AsRef<Path>) -> Result<String, Unreadable> {
        let bytes = fs::read(self.join(&path)).map_err(|error| Unreadable::io(path.as_ref(), error))?;
        Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    pub fn parsed<T>(
        &self,
        path: impl AsRef<Path>,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Unreadable> {
        parse(&self.text(&path)?).ok_or_else(|| Unreadable::malformed(path.as_ref()))
    }

    pub fn number<T: FromStr>(&self, path: impl AsRef<Path>) -> Result<T, Unreadable> {
        self.parsed(path, |text| text.parse().ok())
    }

    /// A list of at least one CPU.
    pub fn cpus(&self, path: impl AsRef<Path>) -> Result<Vec<usize>, Unreadable> {
        self.parsed(path, |text| cpu_list::parse(text).filter(|cpus| !cpus.is_empty()))
    }

    /// The names in a directory, with `9` before `10`.
    pub fn names(&self, path: impl AsRef<Path>) -> Result<Vec<String>, Unreadable> {
        let entries = fs::read_dir(self.join(&path)).map_err(|error| Unreadable::io(path.as_ref(), error))?;
        let mut names = Vec::from_iter(entries.flatten().flat_map(|entry| entry.file_name().into_string()));
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        Ok(names)
    }

    /// `path` with its links followed, which must not lead out of the root.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf, Unreadable> {
        let path = path.as_ref();
        let real = self.join(path).canonicalize().map_err(|error| Unreadable::io(path, error))?;
        let outside = |_| Unreadable { path: path.into(), cause: "it leads out of the root".to_owned() };
        real.strip_prefix(&self.0).map(PathBuf::from).map_err(outside)
    }

    /// The nearest of a device and its parents that has the entry `name`: a virtio or SCSI device
    /// leaves much to the PCI device that it hangs from.
    pub fn inherited(&self, device: &Path, name: &str) -> Result<PathBuf, Unreadable> {
        let found = device.ancestors().map(|dir| dir.join(name)).find(|path| self.join(path).exists());
        found.ok_or_else(|| Unreadable::io(&device.join(name), io::ErrorKind::NotFound.into()))
    }

    /// A device's NUMA node; `None` if the firmware names none.
    pub fn node_of(&self, device: &Path) -> Result<Option<usize>, Unreadable> {
        Ok(self.number::<i32>(self.inherited(device, "numa_node")?)?.try_into().ok())
    }
}
