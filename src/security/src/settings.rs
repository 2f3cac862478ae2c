//! Reading [`Properties`] as Kafka does, and refusing those that cannot be honoured.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use crate::{Mechanism, Properties, Result, error, quoted};

/// Properties, perhaps as one mechanism sees them: `plain.sasl.jaas.config` then hides `sasl.jaas.config`.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    properties: &'a Properties,
    mechanism: Option<Mechanism>,
}

impl<'a> Settings<'a> {
    pub fn new(properties: &'a Properties) -> Self {
        Self { properties, mechanism: None }
    }

    pub fn of(self, mechanism: Mechanism) -> Self {
        Self { mechanism: Some(mechanism), ..self }
    }

    /// The key as the user wrote it, for messages.
    pub fn name(self, key: &str) -> String {
        self.mechanism
            .map(|mechanism| format!("{}.{key}", mechanism.name().to_lowercase()))
            .filter(|prefixed| self.properties.contains_key(prefixed))
            .unwrap_or_else(|| key.to_owned())
    }

    /// The trimmed value, even if it is empty.
    pub fn raw(self, key: &str) -> Option<&'a str> {
        self.properties.get(&self.name(key)).map(|value| value.trim())
    }

    pub fn get(self, key: &str) -> Option<&'a str> {
        self.raw(key).filter(|value| !value.is_empty())
    }

    pub fn list(self, key: &str) -> Vec<&'a str> {
        let items = self.get(key).unwrap_or_default().split(',');
        items.map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    pub fn number(self, key: &str, default: u32) -> Result<u32> {
        let Some(value) = self.get(key) else { return Ok(default) };
        // Kafka's longs say "never" with huge values, for which 49 days of milliseconds will do.
        let number = value.parse::<u64>().map(|number| u32::try_from(number).unwrap_or(u32::MAX));
        number.map_err(|_| error!("{} is {}; give a whole number, 0 or more", self.name(key), quoted(value)))
    }

    pub fn millis(self, key: &str, default: u32) -> Result<Duration> {
        self.number(key, default).map(|millis| Duration::from_millis(millis.into()))
    }

    /// Fails if `key` is set to anything but one of the values that are built in.
    pub fn only(self, key: &str, built_in: &[&str]) -> Result<()> {
        match self.get(key) {
            Some(value) if !built_in.iter().any(|known| known.eq_ignore_ascii_case(value)) => {
                let or = built_in.first().map(|known| format!(", or set it to {known}")).unwrap_or_default();
                Err(error!(
                    "{} is {}, which cannot be honoured: shardlog has no such choice and loads no Java \
                     classes; remove the setting{or}",
                    self.name(key),
                    quoted(value)
                ))
            }
            _ => Ok(()),
        }
    }

    /// Fails if `key` is set, without showing its value.
    pub fn refuse(self, key: &str, remedy: &str) -> Result<()> {
        match self.get(key) {
            Some(_) => Err(error!("{} cannot be honoured; {remedy}", self.name(key))),
            None => Ok(()),
        }
    }

    /// Fails if a SASL setting names a class other than Kafka's own for this mechanism.
    pub fn check_sasl_classes(self) -> Result<()> {
        let (login, login_handler, server_handler, client_handler): (&[_], &[_], &[_], &[_]) =
            match self.mechanism {
                Some(Mechanism::OAuthBearer) => (
                    &["oauthbearer.internals.OAuthBearerRefreshingLogin"],
                    &[
                        "oauthbearer.OAuthBearerLoginCallbackHandler",
                        "oauthbearer.secured.OAuthBearerLoginCallbackHandler",
                    ],
                    &[
                        "oauthbearer.OAuthBearerValidatorCallbackHandler",
                        "oauthbearer.secured.OAuthBearerValidatorCallbackHandler",
                    ],
                    &["oauthbearer.internals.OAuthBearerSaslClientCallbackHandler"],
                ),
                other => (
                    &["authenticator.DefaultLogin"],
                    &[],
                    match other {
                        Some(Mechanism::Plain) => &["plain.internals.PlainServerCallbackHandler"],
                        _ => &["scram.internals.ScramServerCallbackHandler"],
                    },
                    &["authenticator.SaslClientCallbackHandler"],
                ),
            };
        for (key, classes) in [
            ("sasl.login.class", login),
            ("sasl.login.callback.handler.class", login_handler),
            ("sasl.server.callback.handler.class", server_handler),
            ("sasl.client.callback.handler.class", client_handler),
        ] {
            // Without a mechanism's prefix, Kafka's OAuth handlers are meant for OAUTHBEARER alone.
            let is_oauths = self.get(key).is_some_and(|class| {
                class.starts_with("org.apache.kafka.common.security.oauthbearer.") && self.name(key) == key
            });
            if !is_oauths || self.mechanism == Some(Mechanism::OAuthBearer) {
                self.only_classes(key, classes)?;
            }
        }
        self.only("security.providers", &[])
    }

    /// As [`Self::only`], for classes in `org.apache.kafka.common.security`.
    pub fn only_classes(self, key: &str, classes: &[&str]) -> Result<()> {
        let full: Vec<_> = classes.iter().map(|c| format!("org.apache.kafka.common.security.{c}")).collect();
        self.only(key, &full.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

/// Reads a store, a key set or a token. The bound is for a path that names something else by mistake.
pub(crate) fn read_file(path: &str) -> io::Result<Vec<u8>> {
    const LARGEST: u64 = 8 << 20;
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST {
        return Err(io::Error::other("it is larger than 8 MiB"));
    }
    Ok(bytes)
}
