//! TLS settings and SASL logins, for the broker and its clients, made from Kafka's properties.
//!
//! A listener has a [`tls::ServerTls`] and a [`sasl::Logins`]; a client has a [`ClientSecurity`].
//! Nothing here opens a Kafka socket: the caller carries the bytes. Calls that read a file or ask
//! an identity provider say that they block. No error or `Debug` output holds a secret.

mod client;
mod jaas;
mod oauth;
mod protocol;
pub mod sasl;
pub mod scram;
mod settings;
#[cfg(test)]
mod tests;
pub mod tls;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

pub use client::{ClientExchange, ClientSecurity};
pub use oauth::https;
pub use protocol::{Mechanism, Protocol};

/// Kafka's keys and their values. For a listener, `listener.name.<name>.` is already stripped.
pub type Properties = BTreeMap<String, String>;

/// One line that names the key or file, the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SecurityError(pub String);

type Result<T, E = SecurityError> = std::result::Result<T, E>;

macro_rules! error {
    ($($words:tt)*) => { $crate::SecurityError(format!($($words)*)) };
}
use error;

/// Bytes fit for a salt, a nonce or a key.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A stranger's text, made short and safe for one line of a log.
fn quoted(text: &str) -> String {
    const LONGEST: usize = 200;
    let cut = text.floor_char_boundary(LONGEST);
    format!("{:?}{}", &text[..cut], if cut < text.len() { "..." } else { "" })
}
