//! The crate through its public API, with both ends of a connection in memory.

mod handshakes;
mod logins;
mod pki;
mod stores;
mod tokens;

use std::fmt::Debug;

use crate::{Properties, Result};

/// A later pair replaces an earlier one.
fn properties(pairs: &[(&str, &str)]) -> Properties {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Every secret in these tests has `hunter2` in it.
#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T>, parts: &[&str]) {
    let error = outcome.unwrap_err().0;
    assert!(parts.iter().all(|part| error.contains(part)), "not all of {parts:?} in: {error}");
    assert!(!error.contains("hunter2") && !error.contains('\n'), "{error}");
}
