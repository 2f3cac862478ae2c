//! The broker: configuration, connections, request handlers and replicas.

pub mod config;
