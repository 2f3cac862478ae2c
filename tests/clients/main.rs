//! The built binary against other people's clients, Kafka's tools, and Apache Kafka itself.
//!
//! These need what `tests/install` installs, so they are behind the feature `outside-tools`.

mod bench;
mod consumer_protocol;
mod differential;
mod group_members;
mod kafka_tools;
mod offsets_topic;
mod own_client;
mod package;
mod round_trips;
mod security;
mod transactions;
