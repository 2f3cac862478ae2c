//! Cluster metadata, the controller and its store.
//!
//! The [`store`] holds the truth. Brokers read it as an [`Image`], and ask for changes through a
//! [`ControllerHandle`]; only the [`ControllerService`] writes. A single node is a cluster of one.

pub mod access;
mod backoff;
pub mod config;
mod controller;
mod features;
mod image;
#[cfg(test)]
mod memory;
pub mod partition;
mod readiness;
mod record;
mod reports;
mod service;
#[cfg(test)]
mod simulation;
pub mod store;
mod view;

pub use backoff::Backoff;
pub use config::{Settings, TopicConfig};
pub use controller::{
    AccessChange, Alteration, Created, Edit, Election, Growth, MAX_ACLS_PER_REQUEST,
    MAX_PARTITIONS_PER_REQUEST, Move, NewTopic, Policy, Refusal, Resource, check_topic_name, repeated,
};
pub use features::Feature;
pub use image::{
    Broker, Deletion, Endpoint, Generation, Holder, Image, Issued, Member, OFFSETS_TOPIC, Partition,
    PartitionEpoch, PartitionId, Reassignment, Revision, TRANSACTIONS_TOPIC, Topic, is_internal_topic,
};
pub use record::Registration;
pub use reports::{IsrProposal, LogEnd, Resignation, Standing};
pub use service::{
    ControllerHandle, ControllerService, Health, Mode, Options, Plane, ServiceError, warn_of_barring,
};
