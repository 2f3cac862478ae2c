//! Takes up changed certificates and keys, on a thread of its own: a file or a server may be slow.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, one_line};

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn keep_renewing(config: Arc<Config>) -> io::Result<()> {
    if config.security.doors.iter().all(|door| door.tls.is_none() && door.logins.is_none()) {
        return Ok(());
    }
    let renew = move || {
        let mut last_complaints = Vec::new();
        loop {
            std::thread::sleep(INTERVAL);
            let complaints = renew_once(&config);
            for complaint in complaints.iter().filter(|it| !last_complaints.contains(*it)) {
                tracing::error!("{}", one_line(complaint));
            }
            last_complaints = complaints;
        }
    };
    std::thread::Builder::new().name("renewal".into()).spawn(renew).map(drop)
}

fn renew_once(config: &Config) -> Vec<String> {
    let mut complaints = Vec::new();
    for (door, listener) in config.security.doors.iter().zip(&config.listeners) {
        let name = &listener.name;
        match door.tls.as_ref().map(|tls| tls.reload()) {
            Some(Ok(true)) => tracing::info!("listener {name} has read its certificates again"),
            Some(Err(error)) => {
                complaints.push(format!("listener {name} keeps its old certificates: {error}"))
            }
            _ => {}
        }
        if let Some(Err(error)) = door.logins.as_ref().map(|logins| logins.refresh_keys()) {
            complaints.push(format!("listener {name} keeps its old keys for tokens: {error}"));
        }
    }
    if let Err(error) = config.inter_broker.refresh() {
        complaints.push(format!("connections to other brokers keep their old credentials: {error}"));
    }
    complaints
}
