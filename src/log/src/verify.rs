//! Reading all of a log that no broker has open, for damage. Opens nothing for writing. Blocks.
//!
//! It goes by the rules of recovery, and also reads what recovery takes on trust. Indexes are left out: the
//! checkpoint has their CRCs, and a wrong one is rebuilt.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shardlog_wire::Offset;

use crate::checkpoint::{self, State};
use crate::compaction::parse_swap;
use crate::directory::{LOG, Marker, TRANSACTION_INDEX, file_name, parse_file_name};
use crate::error::Context;
use crate::padding::is_padded;
use crate::scan::Scanner;
use crate::segment::Summary;
use crate::transactions::check_aborted;
use crate::{Disk, DiskFile, Error, LocalDisk};

/// What is in one partition's directory.
#[derive(Debug, Default)]
pub struct Verdict {
    pub segments: usize,
    /// Of the batches that were found sound.
    pub bytes: u64,
    /// In what had been made durable: the first fault of each file.
    pub damage: Vec<Error>,
    /// The first fault after the checkpoint. A crash may leave one, and the next start cuts the log there.
    pub torn: Option<Error>,
}

/// A segment's file, and its size.
type Found = BTreeMap<Offset, (PathBuf, u64)>;

impl Verdict {
    /// An error means that the log could not be judged.
    pub fn of(directory: &Path) -> Result<Self, Error> {
        let (mut verdict, path) = (Self::default(), directory.join(checkpoint::FILE));
        let saved = match read(&path)? {
            Some(bytes) => verdict.note(State::parse(&bytes, path))?.unwrap_or_default().segments,
            None => Vec::new(),
        };
        let found = segments(directory, &saved)?;
        let last = saved.last();
        let has_later = last.is_some_and(|last| found.range(last.base + 1..).next().is_some());
        for summary in &saved {
            let is_last = Some(summary) == last;
            let Some((path, size)) = found.get(&summary.base) else {
                // Retention may have got further than its checkpoint.
                if verdict.segments > 0 || is_last && !has_later {
                    let path = directory.join(file_name(summary.base, LOG));
                    verdict.damage.push(Error::damaged(path, 0, "the file is missing"));
                }
                continue;
            };
            verdict.segments += 1;
            let outcome = verdict.read_durable(path, *size, summary, is_last);
            verdict.note(outcome)?;
            let path = directory.join(file_name(summary.base, TRANSACTION_INDEX));
            let aborts = read(&path)?.unwrap_or_default();
            verdict.note(check_aborted(&aborts, summary.transactions.aborts, path))?;
        }
        for (&base, (path, size)) in found.range(last.map_or(Offset(0), |last| last.base)..) {
            let known = last.filter(|last| last.base == base);
            verdict.segments += usize::from(known.is_none());
            let (from, next) = known.map_or((0, base), |last| (last.size, last.end));
            if verdict.torn.is_none() && *size > from {
                let file = Arc::new(File::open(path).on("open", path)?);
                let mut scanner = Scanner::over(file.clone(), path.clone(), next, from..*size);
                match verdict.read_all(&mut scanner) {
                    Err(Error::Damaged { position, .. }) if is_padding(&file, path, position, *size)? => {}
                    Err(error @ Error::Damaged { .. }) => verdict.torn = Some(error),
                    outcome => _ = verdict.note(outcome)?,
                }
            }
        }
        Ok(verdict)
    }

    /// Has the next broker that opens the log check it, and have it repaired if that finds damage.
    pub fn mark(directory: &Path) -> Result<(), Error> {
        let path = directory.join(Marker::Suspect.name());
        File::create(&path).map(drop).on("create", &path)
    }

    fn note<T>(&mut self, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(error) if error.is_damage() => {
                self.damage.push(error);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn read_durable(
        &mut self,
        path: &Path,
        size: u64,
        summary: &Summary,
        is_last: bool,
    ) -> Result<(), Error> {
        let file = Arc::new(File::open(path).on("open", path)?);
        let mut scanner =
            Scanner::over(file.clone(), path.to_owned(), summary.base, 0..size.min(summary.size));
        self.read_all(&mut scanner)?;
        if size < summary.size
            || size > summary.size && !is_last && !is_padding(&file, path, summary.size, size)?
        {
            let what = format!("it had {} bytes", summary.size);
            return Err(Error::damaged(path.to_owned(), size.min(summary.size), what));
        }
        scanner.require_end(summary.end)
    }

    fn read_all(&mut self, scanner: &mut Scanner) -> Result<(), Error> {
        while let Some(batch) = scanner.next_batch()? {
            self.bytes += batch.bytes.len() as u64;
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Err(error) if error.kind() == NotFound => Ok(None),
        read => read.map(Some).on("read", path),
    }
}

fn is_padding(file: &File, path: &Path, sound: u64, size: u64) -> Result<bool, Error> {
    is_padded(sound, size, |into, at| DiskFile::read_at(file, into, at)).on("read", path)
}

/// As they will be once recovery has finished a swap that the checkpoint lists.
fn segments(directory: &Path, saved: &[Summary]) -> Result<Found, Error> {
    let (mut found, mut swaps) = (Found::new(), Vec::new());
    for (name, size) in LocalDisk.list(directory).on("list", directory)? {
        let Some((base, extension)) = parse_file_name(&name) else { continue };
        let file = (directory.join(&name), size);
        if extension == LOG {
            found.insert(base, file);
        } else if let Some((end, generation)) = parse_swap(extension)
            && saved.iter().any(|it| (it.base, it.generation) == (base, generation))
        {
            swaps.push((base..end, file));
        }
    }
    for (replaced, file) in swaps {
        found.retain(|base, _| !replaced.contains(base));
        found.insert(replaced.start, file);
    }
    Ok(found)
}
