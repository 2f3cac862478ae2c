//! The built binary against other people's clients, Kafka's tools, and Apache Kafka itself.
//!
//! These need what `tests/install` installs, so they are behind the feature `outside-tools`.

pub mod drivers;

mod bench;
mod offsets_topic;
mod own_client;
