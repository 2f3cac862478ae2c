//! The arguments that several commands take.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use shardlog_client::ClientConfig;
use shardlog_client::blocking::Admin;

/// A key and its value.
pub type Pair = (String, String);

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Brokers to ask first, separated by commas
    #[arg(
        short,
        long,
        visible_alias = "broker-list",
        global = true,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9092"
    )]
    bootstrap_server: String,
    /// How long to wait for a broker, retries included
    #[arg(long, global = true, value_name = "MS", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..))]
    request_timeout_ms: u64,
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

impl Connection {
    /// The settings before any [properties](Self::apply).
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new(&self.bootstrap_server);
        config.client_id = "shardlog-cli".to_owned();
        config.request_timeout = Duration::from_millis(self.request_timeout_ms);
        config.api_timeout = config.request_timeout;
        config.connect_timeout = config.connect_timeout.min(config.request_timeout);
        config
    }

    pub fn apply(&self, mut set: impl FnMut(&str, &str) -> shardlog_client::Result<()>) -> Result<()> {
        Ok(self.properties.iter().try_for_each(|(key, value)| set(key, value))?)
    }

    pub fn admin(&self) -> Result<Admin> {
        let mut config = self.config();
        self.apply(|key, value| config.set(key, value))?;
        Ok(Admin::connect(config)?)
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
