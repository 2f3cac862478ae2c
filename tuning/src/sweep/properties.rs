//! The file in which a sweep leaves its best settings.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::{fs, path};

use shardlog_bench::figure;
use shardlog_shards::topology::cpu_list;
use tempfile::NamedTempFile;

use super::{Goal, Ranking, Sweep, SweepError};

const FIRST_LINE: &str = "# Written by `shardlog tune sweep`.\n";

pub struct Output {
    file: PathBuf,
}

impl Output {
    /// Checks, before the long work, that `file` can be written and is not somebody's own.
    pub fn new(file: &Path) -> Result<Output, SweepError> {
        let output = Output { file: file.into() };
        output.draft().map_err(|cause| output.failed(cause))?;
        Ok(output)
    }

    pub fn write(&self, sweep: &Sweep, ranking: &Ranking) -> Result<(), SweepError> {
        let write = || {
            let mut draft = self.draft()?;
            draft.write_all(text(sweep, ranking).as_bytes())?;
            draft.persist(&self.file).map(drop).map_err(io::Error::from)
        };
        write().map_err(|cause| self.failed(cause))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        if let Ok(existing) = fs::metadata(&self.file) {
            let mut start = [0; FIRST_LINE.len()];
            let is_ours = existing.is_file()
                && fs::File::open(&self.file)?.read_exact(&mut start).is_ok()
                && start == FIRST_LINE.as_bytes();
            if !is_ours {
                return Err(io::Error::other("it exists, and no sweep wrote it"));
            }
        }
        // The broker may run as another user.
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        tempfile::Builder::new()
            .permissions(readable)
            .tempfile_in(path::absolute(&self.file)?.with_file_name(""))
    }

    fn failed(&self, cause: io::Error) -> SweepError {
        SweepError::Output { file: self.file.clone(), cause }
    }
}

fn text(sweep: &Sweep, ranking: &Ranking) -> String {
    let (best, mut text) = (ranking.best(), FIRST_LINE.to_owned());
    let (Sweep { record_bytes, partitions, connections, .. }, unit) = (sweep, ranking.unit);
    _ = writeln!(
        text,
        "# Workload: records of {record_bytes} bytes, {partitions} partitions, {connections} connections."
    );
    let goal = match sweep.goal {
        Goal::Throughput => "Throughput".to_owned(),
        Goal::P99 { rate } => format!("p99 at {} records/s", figure(rate)),
    };
    let [median, min, max] = [best.median, best.min, best.max].map(figure);
    let load = cpu_list::format(&best.candidate.load_cpus);
    _ = writeln!(text, "# {goal}: {median} {unit} ({min} to {max}), with the load on CPUs {load}.");
    ranking.verdict.iter().for_each(|sentence| _ = writeln!(text, "# {sentence}"));
    best.candidate.broker_settings().iter().for_each(|(key, value)| _ = writeln!(text, "{key}={value}"));
    _ = writeln!(text, "\n# For the producers:\n#   batch.size={}", best.candidate.batch_bytes);
    best.candidate.linger_ms.inspect(|linger| _ = writeln!(text, "#   linger.ms={linger}"));
    text
}
