//! The broker: configuration, connections, request handlers and replicas.

mod adopt;
mod api;
mod check;
pub mod config;
mod connection;
mod coordinators;
mod data_dir;
mod durable;
mod groups;
mod http;
mod joining;
mod listen;
pub mod logging;
mod metrics;
mod migrate;
mod monitor;
mod plane;
mod readiness;
mod security;
mod serve;
mod shard;
mod systemd;
mod traffic;
mod transactions;

use std::sync::{Mutex, MutexGuard};

pub use adopt::{AdoptError, adopt};
pub use check::{Findings, check};
pub use migrate::{MigrateError, Migrated, migrate};
pub use serve::{Ready, ServeError, serve};
pub use shardlog_cluster::store::{Adopted, AdoptedTopic, Origin, Progress, Terms};

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic stops the process")
}
