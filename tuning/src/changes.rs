//! Writes to the kernel's files, and the record that lets them be taken back.
//!
//! The record is under `/run`, so it lasts exactly as long as the settings do: until the next boot.
//! An old value is saved before its file is written, so a command that is killed can still be reverted.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use shardlog_shards::topology::Root;

const RECORD: &str = "run/shardlog-tune/saved.json";
const RECORD_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Under the root, with a leading slash.
    pub file: PathBuf,
    pub from: String,
    pub to: String,
    /// Where `from` belongs, if not in `file`: some settings come in pairs, and writing one clears the other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_file: Option<PathBuf>,
}

impl Change {
    pub(crate) fn new(file: impl AsRef<Path>, from: impl ToString, to: impl ToString) -> Change {
        Change {
            file: Path::new("/").join(file),
            from: from.to_string(),
            to: to.to_string(),
            from_file: None,
        }
    }

    fn inverse(&self) -> Change {
        Change::new(self.from_file.as_ref().unwrap_or(&self.file), &self.to, &self.from)
    }

    fn make(&self, root: &Root) -> io::Result<()> {
        fs::metadata(root.join(&self.file))?;
        let file = root.resolve(&self.file).map_err(|error| io::Error::other(error.cause))?;
        if !file.starts_with("sys") && !file.starts_with("proc") {
            return Err(io::Error::other("it is not one of the kernel's files"));
        }
        // The kernel takes a value in one write.
        let line = format!("{}\n", self.to);
        OpenOptions::new().write(true).truncate(true).open(root.join(file))?.write_all(line.as_bytes())
    }
}

/// A write that was tried.
#[derive(Debug, Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub change: Change,
    pub error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("cannot keep the old values in {}: {cause}; run this as root", file.display())]
    Record { file: PathBuf, cause: io::Error },
    #[error("{} cannot be understood ({cause}); delete it, and reboot to get the old values back", file.display())]
    Damaged { file: PathBuf, cause: String },
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    changes: Vec<Change>,
}

/// Makes each change, going on past those that fail. A file that has been changed before keeps its
/// first old value.
pub fn apply(root: &Root, changes: Vec<Change>) -> Result<Vec<Outcome>, ChangeError> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let _lock = lock(root)?;
    let (mut made, mut outcomes) = (load(root)?, Vec::new());
    for change in changes {
        let is_first = !made.iter().any(|earlier| earlier.file == change.file);
        if is_first {
            made.push(change.clone());
            store(root, &made)?;
        }
        let error = change.make(root).err();
        if error.is_some() && is_first {
            made.pop();
            store(root, &made)?;
        }
        outcomes.push(Outcome { change, error: error.map(|error| error.to_string()) });
    }
    Ok(outcomes)
}

/// The writes that [`revert`] would make.
pub fn saved(root: &Root) -> Result<Vec<Change>, ChangeError> {
    Ok(load(root)?.iter().rev().map(Change::inverse).collect())
}

/// Puts the old values back, last first. One that the kernel refuses stays saved for another try; one
/// whose file is gone, with its device, is forgotten.
pub fn revert(root: &Root) -> Result<Vec<Outcome>, ChangeError> {
    if load(root)?.is_empty() {
        return Ok(Vec::new());
    }
    let _lock = lock(root)?;
    let (mut left, mut outcomes) = (Vec::new(), Vec::new());
    for made in load(root)?.into_iter().rev() {
        let change = made.inverse();
        match change.make(root) {
            Ok(()) => outcomes.push(Outcome { change, error: None }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                left.insert(0, made);
                outcomes.push(Outcome { change, error: Some(error.to_string()) });
            }
        }
    }
    store(root, &left)?;
    Ok(outcomes)
}

fn unusable(root: &Root) -> impl Fn(io::Error) -> ChangeError {
    |cause| ChangeError::Record { file: root.join(RECORD), cause }
}

/// Waits for any other command that is changing the record.
fn lock(root: &Root) -> Result<File, ChangeError> {
    let file = root.join(RECORD).with_file_name("lock");
    let lock = fs::create_dir_all(file.with_file_name("")).and_then(|()| File::create(file));
    lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(unusable(root))
}

fn load(root: &Root) -> Result<Vec<Change>, ChangeError> {
    let file = root.join(RECORD);
    let bytes = match fs::read(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        bytes => bytes.map_err(unusable(root))?,
    };
    let cause = match serde_json::from_slice(&bytes) {
        Ok(Record { version: RECORD_VERSION, changes }) => return Ok(changes),
        Ok(Record { version, .. }) => format!("it is of version {version}"),
        Err(error) => error.to_string(),
    };
    Err(ChangeError::Damaged { file, cause })
}

fn store(root: &Root, changes: &[Change]) -> Result<(), ChangeError> {
    let (file, record) = (root.join(RECORD), Record { version: RECORD_VERSION, changes: changes.to_vec() });
    let draft = file.with_extension("new");
    let bytes = serde_json::to_vec_pretty(&record).map_err(io::Error::from);
    bytes
        .and_then(|bytes| fs::write(&draft, bytes))
        .and_then(|()| fs::rename(draft, file))
        .map_err(unusable(root))
}
