//! TLS on the HTTP listener, from the `http.ssl.*` keys.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use shardlog_cluster::config::broker_key;
use shardlog_security::tls::{ServerTls, explain_within};
use shardlog_security::{Properties, SecurityError};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::config::Config;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Tls(Arc<ServerTls>);

impl Tls {
    /// `None` if no such key is set. Blocks to read the files.
    pub fn load(config: &Config) -> Result<Option<Tls>, SecurityError> {
        let mut properties = Properties::new();
        for (name, value) in config.settings.iter().filter(|(_, value)| !value.is_empty()) {
            let Some(key) = name.strip_prefix("http.").filter(|key| key.starts_with("ssl.")) else {
                continue;
            };
            if broker_key(name).is_none() {
                let why = "is a security setting that shardlog cannot honour; see docs/console.md";
                return Err(SecurityError(format!("{name} {why}")));
            }
            properties.insert(key.to_owned(), value.clone());
        }
        if properties.is_empty() || config.http_listener.is_none() {
            return Ok(None);
        }
        ServerTls::load(&properties).map(|tls| Some(Tls(tls.into()))).map_err(with_own_keys)
    }

    /// Returns whether the files had changed. Blocks.
    pub fn reload(&self) -> Result<bool, SecurityError> {
        self.0.reload().map_err(with_own_keys)
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> Option<TlsStream<TcpStream>> {
        let handshake = TlsAcceptor::from(self.0.config()).accept(stream);
        let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?;
        let complain = |error: &io::Error| {
            let why = explain_within(error).unwrap_or_else(|| error.to_string());
            tracing::debug!("a handshake on http.listener failed: {why}");
        };
        outcome.inspect_err(complain).ok()
    }
}

/// Errors name the keys without their prefix.
fn with_own_keys(SecurityError(text): SecurityError) -> SecurityError {
    SecurityError(format!(" {text}").replace(" ssl.", " http.ssl.").trim_start().to_owned())
}
