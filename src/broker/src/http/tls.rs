//! TLS on the HTTP listener, from the `http.ssl.*` keys.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use shardlog_cluster::config::broker_key;
use shardlog_security::tls::{ServerTls, explain_within};
use shardlog_security::{Properties, SecurityError};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::config::{Config, one_line};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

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

    /// Takes up changed files from now on, on a thread of its own, as a disk may be slow.
    pub fn keep_fresh(&self) -> io::Result<()> {
        let tls = self.0.clone();
        let reload = move || {
            loop {
                thread::sleep(RELOAD_INTERVAL);
                match tls.reload().map_err(with_own_keys) {
                    Ok(false) => {}
                    Ok(true) => tracing::info!("http.listener has read its certificates again"),
                    Err(error) => {
                        tracing::error!("http.listener keeps its old certificates: {}", one_line(&error))
                    }
                }
            }
        };
        thread::Builder::new().name("https".into()).spawn(reload).map(drop)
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
