//! A client for shardlog and Apache Kafka.

pub mod blocking;
mod error;
pub mod session;

pub use error::{Error, Result};
