//! What a client may do once it is connected, and how much. `connection/` has TLS and logins.

mod gate;
mod quotas;
mod renewal;
mod rights;

pub(crate) use gate::{Gate, Pass};
pub(crate) use quotas::{Allowance, Buckets};
pub(crate) use renewal::{keep_renewing, keep_renewing_https};
pub(crate) use rights::{Identity, On, Rights};
