//! Signed tokens: a broker checks them with a [`Validator`], and a client gets them from [`Tokens`].

mod endpoint;
mod keys;
mod tokens;
mod validator;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Map, Value};

pub use endpoint::https;
pub(crate) use tokens::Tokens;
pub(crate) use validator::Validator;

/// The header or the claims of a token.
fn json_part(part: &str) -> Option<Map<String, Value>> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

/// A claim in seconds, which may have a fraction, as milliseconds.
fn millis(seconds: &Value) -> Option<i64> {
    seconds.as_f64().map(|seconds| (seconds * 1000.0) as i64)
}
