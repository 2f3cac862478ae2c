//! The client for programs without an async runtime.

mod connection;

pub use connection::Connection;
