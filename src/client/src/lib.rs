//! A client for shardlog and Apache Kafka: a [`Producer`], a [`Consumer`] and an [`Admin`].
//!
//! They run on any tokio runtime with I/O and time enabled. [`blocking`] has the same three for
//! programs without one, and [`session`] is the protocol of one connection with no I/O at all.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use shardlog_client::{Consumer, ConsumerConfig, Place, Producer, ProducerConfig, Record};
//!
//! # async fn example() -> shardlog_client::Result<()> {
//! let producer = Producer::connect(ProducerConfig::new("127.0.0.1:9092")).await?;
//! producer.send(Record::to("orders").key("alice").value("2 apples")).await?;
//! producer.close().await?;
//!
//! let mut config = ConsumerConfig::new("127.0.0.1:9092");
//! config.group_id = Some("billing".into());
//! config.auto_offset_reset = Some(Place::Earliest);
//! let mut consumer = Consumer::connect(config).await?;
//! consumer.subscribe(["orders"]).await?;
//! loop {
//!     for record in consumer.poll(Duration::from_secs(1)).await? {
//!         println!("{} {:?}", record.offset, record.value);
//!     }
//! }
//! # }
//! ```

pub mod admin;
pub mod blocking;
mod cluster;
mod config;
mod connection;
mod consumer;
mod coordinator;
mod error;
mod metadata;
mod offsets;
mod producer;
mod security_keys;
pub mod session;

pub use admin::Admin;
pub use config::ClientConfig;
pub use consumer::{Assignor, Consumer, ConsumerConfig, ConsumerRecord, IsolationLevel};
pub use error::{Error, Result};
pub use metadata::{PartitionInfo, TopicInfo, TopicPartition};
pub use offsets::{Offsets, Place};
pub use producer::{
    Acks, Delivered, Delivery, Partitioner, Producer, ProducerConfig, Record, WhenFull, partition_for_key,
};
pub use security_keys::is_security_key;
pub use shardlog_security::{ClientSecurity, SecurityError};
pub use shardlog_wire::batch::Header;
pub use shardlog_wire::{BrokerId, Compression, ErrorCode, LeaderEpoch, Offset, ProducerId, TopicId};

/// Locks a mutex whose data stays valid if a holder panics, so that clean-up can still run.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn text(text: &str) -> shardlog_wire::StrBytes {
    text.to_owned().into()
}
