//! The broker: configuration, connections, request handlers and replicas.

mod api;
pub mod config;
mod connection;
mod coordinators;
mod data_dir;
mod groups;
mod http;
mod joining;
mod listen;
mod migrate;
mod monitor;
mod plane;
mod serve;
mod shard;
mod transactions;

pub use migrate::{MigrateError, Migrated, migrate};
pub use serve::{Ready, ServeError, serve};
