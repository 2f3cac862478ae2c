//! What a start would say of a config, without binding a port or opening a data directory.

use std::path::{Path, PathBuf};

use shardlog_cluster::config::{MAINTENANCE_KEY, TOPIC_KEYS, broker_key, broker_keys, is_security_key};

use crate::config::{Address, Config, one_line};
use crate::listen;
use crate::plane::DataPlane;

/// How many slips of the finger a key may be from the one that is suggested for it.
const MAX_TYPOS: usize = 3;

/// Each is one line, with the remedy.
#[derive(Debug, Default)]
pub struct Findings {
    /// A start would fail.
    pub errors: Vec<String>,
    /// A start would ignore a key.
    pub warnings: Vec<String>,
}

/// Goes on where [`Config::load`] ends. CPUs and congestion control are judged by this machine.
pub fn check(config: &Config) -> Findings {
    let congestion = config.socket_congestion_control.as_deref();
    let errors = [
        DataPlane::check(config).err().map(|error| error.to_string()),
        congestion.and_then(|name| listen::check_congestion_control(name).err()),
        crate::http::Tls::load(config).err().map(|error| error.0),
        shared_port(config),
        overlapping_dirs(&config.log_dirs),
    ];
    Findings {
        errors: errors.iter().flatten().map(one_line).collect(),
        warnings: config.ignored_keys().into_iter().map(why_ignored).collect(),
    }
}

fn shared_port(config: &Config) -> Option<String> {
    let listeners = config.listeners.iter().map(|it| (format!("listener {}", it.name), &it.address));
    let all =
        Vec::from_iter(listeners.chain(config.http_listener.iter().map(|at| ("http.listener".into(), at))));
    let covers = |wide: &Address, other: &Address| match &*wide.host {
        "" | "::" => true,
        "0.0.0.0" => !other.host.contains(':'),
        host => host == other.host,
    };
    all.iter().enumerate().find_map(|(index, (name, at))| {
        let clashes = |other: &Address| {
            at.port != 0 && at.port == other.port && (covers(at, other) || covers(other, at))
        };
        let (first, _) = all[..index].iter().find(|(_, other)| clashes(other))?;
        Some(format!("{first} and {name} both use port {}; give each its own", at.port))
    })
}

fn overlapping_dirs(dirs: &[PathBuf]) -> Option<String> {
    let real = Vec::from_iter(dirs.iter().map(|dir| resolved(dir)));
    real.iter().enumerate().find_map(|(index, dir)| {
        let first =
            real[..index].iter().position(|other| other.starts_with(dir) || dir.starts_with(other))?;
        let (one, other) = (dirs[index].display(), dirs[first].display());
        Some(format!("the data directory {one} overlaps {other}; list only separate directories in log.dirs"))
    })
}

/// With links followed, as far as it exists.
fn resolved(dir: &Path) -> PathBuf {
    let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
    let through = |start: &Path| Some(start.canonicalize().ok()?.join(dir.strip_prefix(start).ok()?));
    dir.ancestors().find_map(through).unwrap_or_else(|| dir.clone())
}

fn why_ignored(name: &str) -> String {
    let shown = name.escape_debug();
    if name == MAINTENANCE_KEY {
        return format!("{shown} has no effect in a file; use `shardlog cluster maintenance`");
    } else if is_security_key(name) {
        return format!("{shown} has no effect, since no listener or authorizer that is set up here uses it");
    } else if broker_key(name).is_some() {
        return format!("{shown} has no effect in shardlog; it can be removed");
    }
    let of_topics = TOPIC_KEYS.iter().find(|topic| topic.key.name == name).and_then(|it| it.synonyms.first());
    let nearest = || {
        let near =
            broker_keys().map(|it| it.key.name).filter(|known| known.len().abs_diff(name.len()) <= MAX_TYPOS);
        let typed = name.to_ascii_lowercase();
        let (typos, known) = near.map(|known| (strsim::osa_distance(&typed, known), known)).min()?;
        (typos <= MAX_TYPOS.min(known.len() / 4)).then_some(known)
    };
    match of_topics.map(|synonym| synonym.name).or_else(nearest) {
        Some(meant) => format!("{shown} is not a broker key, and is ignored; did you mean {meant}?"),
        None => format!("{shown} is not a key of shardlog's, and is ignored"),
    }
}
