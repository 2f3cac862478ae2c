//! Gets Kafka's jars through Maven, once per machine.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};

/// The release of Apache Kafka that is installed.
pub const VERSION: &str = "4.4.0";

const POM: &str = include_str!("../pom.xml");

/// Where installed things are kept between runs: `~/.cache/shardlog`, created if missing.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no home directory to install into; set XDG_CACHE_HOME")?;
    let dir = base.join("shardlog");
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}

/// The Java class path of Kafka's broker, clients and tools. The first call downloads them.
pub fn classpath() -> Result<String> {
    let mut hasher = DefaultHasher::new();
    POM.hash(&mut hasher);
    let dir = cache_dir()?.join(format!("kafka-{VERSION}-{:016x}", hasher.finish()));
    fs::create_dir_all(&dir)?;
    // Test binaries run side by side, and Maven's repository is not safe for two writers.
    let lock = File::create(dir.join("lock"))?;
    lock.lock()?;

    let listing = dir.join("classpath.txt");
    if let Ok(jars) = installed(&listing) {
        return Ok(jars);
    }
    fs::write(dir.join("pom.xml"), POM)?;
    let maven = Command::new("mvn")
        .current_dir(&dir)
        .args(["--quiet", "--batch-mode", "dependency:build-classpath", "-Dmdep.outputFile=classpath.txt"])
        .arg(format!("-Dkafka.version={VERSION}"))
        .output()
        .context("cannot run mvn to get Apache Kafka; install Maven and Java 17 or later")?;
    ensure!(
        maven.status.success(),
        "mvn could not get Apache Kafka {VERSION}:\n{}{}",
        String::from_utf8_lossy(&maven.stdout),
        String::from_utf8_lossy(&maven.stderr)
    );
    installed(&listing).context("mvn left no usable class path")
}

/// The class path in `listing`, if all its jars are still there.
fn installed(listing: &Path) -> io::Result<String> {
    let jars = fs::read_to_string(listing)?.trim().to_owned();
    jars.split(':').try_for_each(|jar| fs::metadata(jar).map(drop))?;
    Ok(jars)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_path_with_a_missing_jar_is_not_reused() {
        let dir = tempfile::tempdir().unwrap();
        let (listing, jar) = (dir.path().join("classpath.txt"), dir.path().join("a.jar"));
        fs::write(&listing, format!("{}\n", jar.display())).unwrap();
        assert!(installed(&listing).is_err());

        fs::write(&jar, "").unwrap();
        assert_eq!(installed(&listing).unwrap(), jar.to_str().unwrap());
    }
}
