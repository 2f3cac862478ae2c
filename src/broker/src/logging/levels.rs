//! The loggers, each a part of the broker, and their levels.

use std::str::FromStr;
use std::sync::RwLock;

use tracing::Metadata;
use tracing::level_filters::LevelFilter;

/// Each with the modules that it covers. The first that matches counts, and `root` has all the rest.
const LOGGERS: [(&str, &[&str]); 9] = [
    ("root", &[]),
    ("requests", &["shardlog_broker::traffic", "shardlog_broker::api"]),
    ("connections", &["shardlog_broker::connection", "shardlog_broker::listen"]),
    ("replication", &["shardlog_broker::shard::follow"]),
    ("storage", &["shardlog_log", "shardlog_broker::plane::log_dirs", "shardlog_broker::plane::relocation"]),
    ("shards", &["shardlog_broker::plane", "shardlog_shards"]),
    (
        "coordinators",
        &["shardlog_coordinator", "shardlog_broker::coordinators", "shardlog_broker::transactions"],
    ),
    ("cluster", &["shardlog_cluster"]),
    ("security", &["shardlog_security", "shardlog_broker::security"]),
];
const ROOT: usize = 0;

const NAMES: [(&str, LevelFilter); 6] = [
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

/// Those that were set. It is read only when a level changes, or a statement is first reached.
static LEVELS: RwLock<[Option<LevelFilter>; LOGGERS.len()]> = RwLock::new([None; LOGGERS.len()]);

#[derive(Debug, thiserror::Error)]
pub enum BadChange {
    #[error("there is no logger {0:?}; choose from {names}", names = LOGGERS.map(|it| it.0).join(", "))]
    Logger(String),
    #[error("{0:?} is not a level; choose from {names}", names = NAMES.map(|it| it.0).join(", "))]
    Level(String),
}

/// One logger's new level.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    logger: usize,
    level: Option<LevelFilter>,
}

impl Change {
    /// Without a level a logger follows `root`, and `root` is at `info`.
    pub(crate) fn new(logger: &str, level: Option<&str>) -> Result<Change, BadChange> {
        let brief = |text: &str| text.chars().take(100).collect();
        let parse = |text: &str| match text {
            // Kafka's tools know this one too.
            _ if text.eq_ignore_ascii_case("fatal") => Ok(LevelFilter::ERROR),
            _ => text.parse().ok().filter(|_| !text.is_empty()).ok_or_else(|| BadChange::Level(brief(text))),
        };
        let found = LOGGERS.iter().position(|(name, _)| *name == logger);
        Ok(Change {
            logger: found.ok_or_else(|| BadChange::Logger(brief(logger)))?,
            level: level.map(parse).transpose()?,
        })
    }
}

/// `LEVEL` for the root, or `LOGGER=LEVEL`.
impl FromStr for Change {
    type Err = BadChange;

    fn from_str(text: &str) -> Result<Change, BadChange> {
        let (logger, level) = text.split_once('=').unwrap_or((LOGGERS[ROOT].0, text));
        Change::new(logger.trim(), Some(level.trim()))
    }
}

fn level_of(logger: usize) -> LevelFilter {
    let levels = LEVELS.read().expect("a panic stops the process");
    levels[logger].or(levels[ROOT]).unwrap_or(LevelFilter::INFO)
}

/// Each logger's name, and the level in force.
pub(crate) fn levels() -> impl Iterator<Item = (&'static str, &'static str)> {
    let name = |level| NAMES.iter().find(|it| it.1 == level).expect("every level has a name").0;
    LOGGERS.iter().enumerate().map(move |(logger, it)| (it.0, name(level_of(logger))))
}

pub(super) fn apply(changes: &[Change]) {
    let mut levels = LEVELS.write().expect("a panic stops the process");
    changes.iter().for_each(|change| levels[change.logger] = change.level);
}

/// Lasts until the process ends.
pub(crate) fn change(changes: &[Change]) {
    apply(changes);
    tracing::callsite::rebuild_interest_cache();
    let all = || Vec::from_iter(levels().map(|(logger, level)| format!("{logger}={level}"))).join(",");
    tracing::info!("the log's levels are now {}", all());
}

pub(super) fn most_verbose() -> LevelFilter {
    (0..LOGGERS.len()).map(level_of).max().unwrap_or(LevelFilter::INFO)
}

pub(super) fn allows(site: &Metadata) -> bool {
    let target = site.target();
    let covers = |(_, modules): &(&str, &[&str])| modules.iter().any(|module| target.starts_with(module));
    let level = level_of(LOGGERS.iter().position(covers).unwrap_or(ROOT));
    // Libraries' details may quote what they send, secrets included.
    *site.level() <= if target.starts_with("shardlog") { level } else { level.min(LevelFilter::INFO) }
}
