//! TLS from Kafka's `ssl.*` properties. Read [`ServerTls`] first.

mod client;
mod explain;
mod mapping;
mod options;
mod pem;
mod pem_stores;
mod reloading;
mod server;
pub(crate) mod stores;
mod subject;
mod verify;

pub use client::ClientTls;
pub use explain::{explain, explain_within};
pub use pem_stores::{Pem, PemStores};
pub use server::ServerTls;
