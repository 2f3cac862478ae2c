//! `--command-config`: a Kafka client's properties file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use shardlog_broker::config::properties;
use shardlog_client::{ClientSecurity, is_security_key};
use shardlog_security::Properties;

use super::args::Pair;
use super::output::printable;

#[derive(Args)]
pub struct CommandConfig {
    /// A Kafka client's properties file: security.protocol, ssl.*, sasl.* and other settings
    #[arg(long, aliases = ["producer.config", "consumer.config"], global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
}

/// What the file says.
pub struct ClientFile {
    pub security: ClientSecurity,
    pub bootstrap_servers: Option<String>,
    /// All that is about neither.
    pub settings: Vec<Pair>,
}

impl CommandConfig {
    pub fn properties(&self) -> Result<Properties> {
        let Some(path) = &self.command_config else { return Ok(Properties::new()) };
        let named = || format!("cannot read --command-config {}", path.display());
        properties::parse(&std::fs::read(path).with_context(named)?).with_context(named)
    }

    /// Those of `overrides` that are about security are laid over the file's.
    pub fn load<'a>(&self, overrides: impl IntoIterator<Item = &'a Pair>) -> Result<ClientFile> {
        let mut properties = self.properties()?;
        properties.extend(overrides.into_iter().filter(|(key, _)| is_security_key(key)).cloned());
        let security = ClientSecurity::load(&properties)?;
        let protocol = security.protocol();
        let is_idle = |key: &&String| match key.split('.').next() {
            // A token's provider is trusted by the same stores.
            Some("ssl") => {
                !protocol.has_tls() && !properties.contains_key("sasl.oauthbearer.token.endpoint.url")
            }
            Some("sasl") => !protocol.has_sasl(),
            _ => false,
        };
        let idle = properties.keys().filter(|key| is_security_key(key)).filter(is_idle);
        warn(&format!("security.protocol is {}, which has no use for", protocol.name()), idle);
        let bootstrap_servers = properties.remove("bootstrap.servers");
        let settings = properties.into_iter().filter(|(key, _)| !is_security_key(key)).collect();
        Ok(ClientFile { security, bootstrap_servers, settings })
    }
}

/// Names the keys of the file that mean nothing to this command.
pub fn warn_of_unused<'a>(keys: impl IntoIterator<Item = &'a String>) {
    warn("these keys of --command-config mean nothing to this command:", keys);
}

fn warn<'a>(words: &str, keys: impl IntoIterator<Item = &'a String>) {
    let keys = Vec::from_iter(keys.into_iter().map(|key| printable(key.as_bytes())));
    if !keys.is_empty() {
        eprintln!("warning: {words} {}", keys.join(", "));
    }
}
