//! The arguments that several commands take.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use shardlog_broker::config::{Config, ConfigError};
use shardlog_client::blocking::Admin;
use shardlog_client::{ClientConfig, ConsumerConfig, ProducerConfig, is_security_key};

use super::command_config::{ClientFile, CommandConfig, warn_of_unused};

pub const DEFAULT_SERVER: &str = "127.0.0.1:9092";

/// A key and its value.
pub type Pair = (String, String);

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Brokers to ask first, separated by commas [default: 127.0.0.1:9092]
    #[arg(short, long, visible_alias = "broker-list", global = true, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// How long to wait for a broker, retries included [default: 10000]
    #[arg(long, global = true, value_name = "MS", value_parser = value_parser!(u64).range(1..))]
    request_timeout_ms: Option<u64>,
    #[command(flatten)]
    file: CommandConfig,
    /// A client setting by its Kafka key, such as client.id=me (repeatable)
    #[arg(
        long = "command-property",
        aliases = ["producer-property", "consumer-property"],
        global = true,
        value_name = "KEY=VALUE",
        value_parser = pair
    )]
    properties: Vec<Pair>,
}

/// The settings of one kind of client.
pub trait Settings: From<ClientConfig> {
    fn set_if_known(&mut self, key: &str, value: &str) -> shardlog_client::Result<bool>;
}

macro_rules! settings {
    ($($config:ty),*) => {$(
        impl Settings for $config {
            fn set_if_known(&mut self, key: &str, value: &str) -> shardlog_client::Result<bool> {
                <$config>::set_if_known(self, key, value)
            }
        }
    )*};
}
settings!(ClientConfig, ProducerConfig, ConsumerConfig);

impl Connection {
    /// The command's own defaults, and all that is to be [applied](apply) over them: the file's settings, then the
    /// command's `flags` under their Kafka keys, then the properties.
    pub fn resolve<C: Settings>(&self, flags: &[(&str, Option<String>)]) -> Result<(C, Vec<Pair>)> {
        let ClientFile { security, bootstrap_servers, settings } = self.file.load(&self.properties)?;
        let servers = self.bootstrap_server.clone().or(bootstrap_servers);
        let mut config = ClientConfig::new(servers.unwrap_or_else(|| DEFAULT_SERVER.to_owned()));
        config.security = security;
        config.client_id = "shardlog-cli".to_owned();
        config.request_timeout = Duration::from_millis(self.request_timeout_ms.unwrap_or(10_000));
        config.api_timeout = config.request_timeout;
        config.connect_timeout = config.connect_timeout.min(config.request_timeout);

        let mut pairs = known_to::<C>(&settings)?;
        warn_of_unused(settings.iter().filter(|pair| !pairs.contains(pair)).map(|(key, _)| key));
        let timeout = self.request_timeout_ms.map(|millis| millis.to_string());
        let timeouts = [("request.timeout.ms", timeout.clone()), ("default.api.timeout.ms", timeout)];
        let flags = timeouts.iter().chain(flags);
        pairs.extend(flags.filter_map(|(key, value)| Some(((*key).to_owned(), value.clone()?))));
        pairs.extend(self.properties.iter().filter(|(key, _)| !is_security_key(key)).cloned());
        Ok((config.into(), pairs))
    }

    pub fn admin(&self) -> Result<Admin> {
        let (mut config, pairs) = self.resolve::<ClientConfig>(&[])?;
        apply(&mut config, &pairs)?;
        Ok(Admin::connect(config)?)
    }
}

pub fn apply(config: &mut impl Settings, pairs: &[Pair]) -> Result<()> {
    for (key, value) in pairs {
        ensure!(config.set_if_known(key, value)?, "{key:?} is not a setting of this client");
    }
    Ok(())
}

/// Those of a file's settings that this kind of client has.
pub fn known_to<C: Settings>(settings: &[Pair]) -> Result<Vec<Pair>> {
    let (mut trial, mut known) = (C::from(ClientConfig::new("")), Vec::new());
    for (key, value) in settings {
        if trial.set_if_known(key, value).context("in --command-config")? {
            known.push((key.clone(), value.clone()));
        }
    }
    Ok(known)
}

#[derive(Args)]
pub struct Overrides {
    /// Set one key, over the file (repeatable)
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = pair)]
    overrides: Vec<Pair>,
}

impl Overrides {
    /// A broker's settings: these, over those of `file`.
    pub fn over(&self, file: Option<&Path>) -> Result<Config, ConfigError> {
        Config::load(file, &self.overrides)
    }
}

/// A topic, given plainly or in the way of Kafka's tools.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct TopicName {
    /// The topic's name
    #[arg(value_name = "TOPIC")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long, value_name = "TOPIC")]
    topic: Option<String>,
}

impl TopicName {
    pub fn get(&self) -> &str {
        self.name.as_ref().or(self.topic.as_ref()).map_or("", String::as_str)
    }
}

pub fn pair(text: &str) -> Result<Pair, &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

pub fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-3..=1e9).contains(number)).ok_or("give a number from 0.001 to 1e9")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    positive(text).map(Duration::from_secs_f64)
}

/// The value of a property that is on or off.
pub fn flag((key, value): &Pair) -> Result<bool> {
    value.to_lowercase().parse().map_err(|_| anyhow::anyhow!("{key} must be true or false, not {value:?}"))
}

/// A separator, in which `\t` and `\n` stand for what a shell makes hard to type.
pub fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() {
        Err("a separator cannot be empty")
    } else {
        Ok(text.replace("\\t", "\t").replace("\\n", "\n"))
    }
}

/// Milliseconds since 1970, from those, a date (UTC unless it has an offset), or an age.
pub fn time(text: &str) -> Result<i64, &'static str> {
    let instant = text
        .parse::<Timestamp>()
        .ok()
        .or_else(|| TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok());
    let aged = || {
        let age = text.parse::<Span>().ok()?.abs();
        Some(Timestamp::now().to_zoned_datetime(TimeZone::UTC).checked_sub(age).ok()?.timestamp())
    };
    let millis = text.parse().ok().or_else(|| instant.or_else(aged).map(Timestamp::as_millisecond));
    millis.filter(|&millis| millis >= 0).ok_or(
        "expected a date such as 2026-03-01T12:00:00Z, an age such as 15m or 2d, or milliseconds since 1970",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_a_date_an_age_or_a_number() {
        for text in ["86400000", "1970-01-02", "1970-01-02T00:00:00.000", "1970-01-02 02:00:00+02:00"] {
            assert_eq!(time(text), Ok(86_400_000), "{text}");
        }
        for (age, millis) in [("90s", 90_000), ("1h30m", 5_400_000), ("2d", 172_800_000), ("PT5M", 300_000)] {
            let (before, found) = (shardlog_wire::now_ms(), time(age).unwrap());
            assert!((before..=shardlog_wire::now_ms()).contains(&(found + millis)), "{age}");
        }
        for bad in ["", "-1", "yesterday", "1969-01-01", "9999y"] {
            assert!(time(bad).is_err(), "{bad}");
        }
    }
}
