//! Takes up changed certificates and keys, on threads of their own: a file or a server may be slow.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use shardlog_security::SecurityError;

use crate::config::{Config, one_line};
use crate::http;

const INTERVAL: Duration = Duration::from_secs(1);

/// For the Kafka listeners, and the connections to other brokers.
pub(crate) fn keep_renewing(config: Arc<Config>) -> io::Result<()> {
    if config.security.doors.iter().all(|door| door.tls.is_none() && door.logins.is_none()) {
        return Ok(());
    }
    repeat("renewal", move || renew_once(&config))
}

/// Apart from the others, which may wait for a server of keys or tokens.
pub(crate) fn keep_renewing_https(tls: http::Tls) -> io::Result<()> {
    repeat("https", move || Vec::from_iter(judge_reload("http.listener", tls.reload())))
}

/// `renew` returns its complaints. One that lasts is logged once.
fn repeat(thread: &str, renew: impl Fn() -> Vec<String> + Send + 'static) -> io::Result<()> {
    let work = move || {
        let mut last_complaints = Vec::new();
        loop {
            std::thread::sleep(INTERVAL);
            let complaints = renew();
            for complaint in complaints.iter().filter(|it| !last_complaints.contains(*it)) {
                tracing::error!("{}", one_line(complaint));
            }
            last_complaints = complaints;
        }
    };
    std::thread::Builder::new().name(thread.into()).spawn(work).map(drop)
}

/// Logs a success, and returns the complaint about a failure.
fn judge_reload(listener: &str, reloaded: Result<bool, SecurityError>) -> Option<String> {
    if matches!(reloaded, Ok(true)) {
        tracing::info!("{listener} has read its certificates again");
    }
    reloaded.err().map(|error| format!("{listener} keeps its old certificates: {error}"))
}

fn renew_once(config: &Config) -> Vec<String> {
    let mut complaints = Vec::new();
    for (door, listener) in config.security.doors.iter().zip(&config.listeners) {
        let name = format!("listener {}", listener.name);
        complaints.extend(door.tls.as_ref().and_then(|tls| judge_reload(&name, tls.reload())));
        if let Some(Err(error)) = door.logins.as_ref().map(|logins| logins.refresh_keys()) {
            complaints.push(format!("{name} keeps its old keys for tokens: {error}"));
        }
    }
    if let Err(error) = config.inter_broker.refresh() {
        complaints.push(format!("connections to other brokers keep their old credentials: {error}"));
    }
    complaints
}
