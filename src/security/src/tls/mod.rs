//! TLS from Kafka's `ssl.*` properties. Read [`ServerTls`] first.

mod client;
mod explain;
mod mapping;
mod options;
mod pem;
mod reloading;
mod server;
pub(crate) mod stores;
mod subject;
mod verify;

pub use client::ClientTls;
pub use explain::explain;
pub use server::ServerTls;
