//! Holds the histories in a run's directory against the logs in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::check::Checker;
use crate::history::Partition;
use crate::{clients, disk};

/// `replicas` gives the data directories that hold a partition. No broker may be running.
pub fn audit(dir: &Path, replicas: impl Fn(&Partition) -> Vec<PathBuf>) -> Result<()> {
    let mut logs = BTreeMap::new();
    for partition in clients::partitions() {
        let copies: Vec<_> = replicas(&partition)
            .iter()
            .map(|data| disk::read_log(data, &partition))
            .collect::<Result<_>>()?;
        ensure!(!copies.is_empty(), "no broker has {partition}");
        logs.insert(partition.to_string(), copies);
    }
    let mut checker = Checker::new(&logs);
    for path in entries(dir)?.iter().filter(|path| path.extension().is_some_and(|it| it == "history")) {
        checker.check(&path.file_stem().unwrap_or_default().to_string_lossy(), &fs::read_to_string(path)?)?;
    }
    let report = checker.finish();
    println!("checked: {:?}", report.counts);
    for (anomaly, details) in &report.anomalies {
        println!("{anomaly:?}, {} times:", details.len());
        details.iter().take(10).for_each(|detail| println!("  {detail}"));
    }
    ensure!(report.anomalies.is_empty(), "the history has anomalies");
    Ok(())
}

/// For a run that ended before its audit. Takes every copy on disk for a replica in sync.
pub fn audit_kept(dir: &Path) -> Result<()> {
    let all = entries(dir)?;
    audit(dir, |partition| all.iter().filter(|it| it.join(partition.to_string()).is_dir()).cloned().collect())
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
