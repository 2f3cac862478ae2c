//! Typed reading of the settings that a broker was started with.

use std::time::Duration;

use shardlog_cluster::Settings;
use shardlog_cluster::config::{InvalidConfig, Key, Value, broker_key};

/// Reads keys of the broker's table, falling back on their defaults. Values must have been checked.
pub(super) struct Source<'a>(pub &'a Settings);

fn key(name: &str) -> &'static Key {
    &broker_key(name).expect("the broker reads only keys of its table").key
}

impl Source<'_> {
    pub fn is_set(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|text| !text.is_empty())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).or(key(name).default).filter(|text| !text.is_empty())
    }

    fn value(&self, name: &str) -> Option<Value> {
        key(name).parse(self.text(name)?).ok()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        self.value(name).map(|value| value.items().to_vec()).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.value(name).is_some_and(|value| value.is_true())
    }

    /// `None` if the key has no value, or one outside `T`.
    pub fn optional<T: TryFrom<i64>>(&self, name: &str) -> Option<T> {
        T::try_from(self.value(name)?.integer()?).ok()
    }

    /// For a key with a default, whose type and rule keep it inside `T`.
    pub fn number<T: TryFrom<i64>>(&self, name: &str) -> T {
        self.optional(name).expect("the table bounds this key")
    }

    /// For a key where zero or less means "not set".
    pub fn positive(&self, name: &str) -> Option<usize> {
        self.optional(name).filter(|&number| number > 0)
    }

    /// At most a century, so that adding it to an `Instant` cannot overflow.
    pub fn span(&self, name: &str, unit: Duration) -> Duration {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        let millis = self.number::<u64>(name).saturating_mul(unit.as_millis() as u64);
        Duration::from_millis(millis).min(CENTURY)
    }

    pub fn millis(&self, name: &str) -> Duration {
        self.span(name, Duration::from_millis(1))
    }

    pub fn invalid(&self, name: &str, why: &str) -> InvalidConfig {
        key(name).invalid(self.text(name).unwrap_or("\"\""), why)
    }
}
