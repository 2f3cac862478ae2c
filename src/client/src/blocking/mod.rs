//! The client for programs without an async runtime.
//!
//! [`Producer`], [`Consumer`] and [`Admin`] each wrap the async one of that name, and run it on a thread
//! of their own, so batches leave and heartbeats go on between calls. Calling them from async code panics.
//!
//! ```no_run
//! use shardlog_client::{ProducerConfig, Record, blocking};
//!
//! let producer = blocking::Producer::connect(ProducerConfig::new("127.0.0.1:9092"))?;
//! let delivered = producer.send(Record::to("orders").value("2 apples"))?.wait()?;
//! println!("partition {}, offset {:?}", delivered.partition, delivered.offset);
//! producer.close()?;
//! # Ok::<(), shardlog_client::Error>(())
//! ```

mod clients;
mod connection;
mod runtime;

pub use clients::{Admin, Consumer, Producer};
pub use connection::Connection;
