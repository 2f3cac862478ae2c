//! The settings that every client has, and the reading of Kafka's property values.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use shardlog_security::ClientSecurity;
use tokio::time::Instant;

use crate::security_keys::{SecurityKeys, is_security_key};
use crate::{Error, Result};

/// How to reach the cluster, and how patient to be with it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientConfig {
    /// `bootstrap.servers`: `host:port` of some brokers, separated by commas.
    pub bootstrap_servers: String,
    /// `client.id`, for the broker's logs and group descriptions.
    pub client_id: String,
    /// `socket.connection.setup.timeout.ms`, 5 s.
    pub connect_timeout: Duration,
    /// `request.timeout.ms`, 30 s: a broker silent for longer is disconnected.
    pub request_timeout: Duration,
    /// `default.api.timeout.ms`, 60 s: the limit of an admin call, commit or look-up, with its retries.
    pub api_timeout: Duration,
    /// `retry.backoff.ms`, 100 ms: the first pause before a retry. Later ones double.
    pub retry_backoff: Duration,
    /// `retry.backoff.max.ms`, 1 s.
    pub retry_backoff_max: Duration,
    /// `metadata.max.age.ms`, 5 min: how soon new partitions are noticed.
    pub metadata_max_age: Duration,
    /// TLS and the login; by default neither. If `security.protocol`, `ssl.*` or `sasl.*` keys are
    /// [set](Self::set), connecting loads those instead.
    pub security: ClientSecurity,
    security_keys: SecurityKeys,
}

impl ClientConfig {
    pub fn new(bootstrap_servers: impl Into<String>) -> Self {
        Self {
            bootstrap_servers: bootstrap_servers.into(),
            client_id: "shardlog-client".to_owned(),
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(30),
            api_timeout: Duration::from_secs(60),
            retry_backoff: Duration::from_millis(100),
            retry_backoff_max: Duration::from_secs(1),
            metadata_max_age: Duration::from_secs(300),
            security: ClientSecurity::default(),
            security_keys: SecurityKeys::default(),
        }
    }

    /// Sets a field by its Kafka key. An unknown key is an error.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        require_known(self.set_if_known(key, value)?, key)
    }

    /// The same, for a file that other clients read too. Returns whether the key is known.
    pub fn set_if_known(&mut self, key: &str, value: &str) -> Result<bool> {
        let property = Property { key, value };
        match key {
            "bootstrap.servers" => value.clone_into(&mut self.bootstrap_servers),
            "client.id" => value.clone_into(&mut self.client_id),
            "socket.connection.setup.timeout.ms" => self.connect_timeout = property.millis()?,
            "request.timeout.ms" => self.request_timeout = property.millis()?,
            "default.api.timeout.ms" => self.api_timeout = property.millis()?,
            "retry.backoff.ms" => self.retry_backoff = property.millis()?,
            "retry.backoff.max.ms" => self.retry_backoff_max = property.millis()?,
            "metadata.max.age.ms" => self.metadata_max_age = property.millis()?,
            _ if is_security_key(key) => _ = self.security_keys.0.insert(key.to_owned(), value.to_owned()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Off the runtime, as it reads files and may ask for a token.
    pub(crate) async fn load_security(&mut self) -> Result<()> {
        let SecurityKeys(keys) = std::mem::take(&mut self.security_keys);
        if !keys.is_empty() {
            let loaded = tokio::task::spawn_blocking(move || ClientSecurity::load(&keys)).await;
            self.security = loaded.map_err(|_| Error::Closed)?.map_err(|error| Error::Invalid(error.0))?;
        }
        Ok(())
    }

    pub(crate) fn bootstrap(&self) -> Result<Vec<String>> {
        let scheme = format!("{}://", self.security.protocol().name());
        let address = |entry: &str| {
            let address = entry.trim().trim_start_matches(&scheme);
            let parts = address.rsplit_once(':');
            let valid = parts.is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
            });
            require(
                valid,
                format_args!("bootstrap server {entry:?} is not host:port, such as 127.0.0.1:9092"),
            )?;
            Ok(address.to_owned())
        };
        self.bootstrap_servers.trim_end_matches(',').split(',').map(address).collect()
    }

    /// The pause after this many failures in a row, spread so that clients do not return together.
    pub(crate) fn backoff(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        let pause = self.retry_backoff.saturating_mul(1 << doublings.min(16));
        pause.min(self.retry_backoff_max).min(FOREVER).mul_f32(0.8 + 0.4 * fastrand::f32())
    }
}

/// Stands for any longer wait, which the clock's arithmetic could not hold.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

pub(crate) fn wire_millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

pub(crate) fn require(holds: bool, otherwise: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise.to_string())) }
}

pub(crate) fn require_known(is_known: bool, key: &str) -> Result<()> {
    require(is_known, format_args!("{key:?} is not a setting of this client"))
}

#[derive(Clone, Copy)]
pub(crate) struct Property<'a> {
    pub key: &'a str,
    pub value: &'a str,
}

impl Property<'_> {
    fn invalid(self, expected: impl Display) -> Error {
        Error::Invalid(format!("{} must be {expected}, not {:?}", self.key, self.value))
    }

    pub fn number<T: FromStr>(self) -> Result<T> {
        self.value.trim().parse().map_err(|_| self.invalid("a whole number, 0 or more"))
    }

    pub fn millis(self) -> Result<Duration> {
        self.number().map(Duration::from_millis)
    }

    pub fn flag(self) -> Result<bool> {
        self.one_of(&[("true", true), ("false", false)])
    }

    pub fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(self.value.trim()));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.invalid(format_args!("one of {}", names.join(", ")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bootstrap_lists_are_read_as_kafka_reads_them() {
        let list = ClientConfig::new("a:1, PLAINTEXT://b:2,[::1]:3,").bootstrap().unwrap();
        assert_eq!(list, ["a:1", "b:2", "[::1]:3"]);
        for bad in ["", "a", "a:", ":1", "a:70000", "SSL://a:1"] {
            assert!(
                ClientConfig::new(bad).bootstrap().unwrap_err().to_string().contains("host:port"),
                "{bad}"
            );
        }
    }

    #[test]
    fn a_bad_property_is_named() {
        let mut config = ClientConfig::new("a:1");
        let error = config.set("request.timeout.ms", "-1").unwrap_err().to_string();
        assert_eq!(error, "request.timeout.ms must be a whole number, 0 or more, not \"-1\"");
        assert!(config.set("no.such", "1").unwrap_err().to_string().contains("no.such"));
    }

    #[test]
    fn pauses_double_up_to_the_limit() {
        let config = ClientConfig::new("a:1");
        assert_eq!(config.backoff(0), Duration::ZERO);
        for (failures, millis) in [(1, 100), (3, 400), (u32::MAX, 1000)] {
            assert!(config.backoff(failures).as_millis().abs_diff(millis) <= millis / 5 + 1);
        }
    }
}
