//! The built binary, tested with Rust alone. A module per behaviour; `shardlog_harness` starts the brokers.

mod configs;
mod http;
mod metadata;
mod start_up;
mod topics;
