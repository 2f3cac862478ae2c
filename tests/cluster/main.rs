//! Several brokers and a real etcd. A module per behaviour; `shardlog_harness::Cluster` starts them.
//!
//! These need what `tests/install` installs, so they are behind the feature `outside-tools`.

mod acknowledgements;
mod adoption;
mod applications;
mod command;
mod common;
mod coordinators;
mod descriptions;
mod disks;
mod divergence;
mod elections;
mod etcd_access;
mod faults;
mod fixtures;
mod followers;
mod forwarding;
mod kafka_tools;
mod ledger;
mod local;
mod maintenance;
mod membership;
mod migration;
mod monitoring;
mod operations;
mod own_client;
mod routing;
mod security;
mod shard_moves;
mod store;
mod transactions;
