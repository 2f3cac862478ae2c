//! Several brokers and a real etcd. A module per behaviour; `shardlog_harness::Cluster` starts them.
//!
//! These need what `tests/install` installs, so they are behind the feature `outside-tools`.

mod acknowledgements;
mod command;
mod common;
mod coordinators;
mod descriptions;
mod divergence;
mod elections;
mod faults;
mod followers;
mod forwarding;
mod ledger;
mod membership;
mod migration;
mod kafka_tools;
mod local;
mod operations;
mod own_client;
mod routing;
mod store;
mod shard_moves;
