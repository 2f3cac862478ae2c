//! Cluster metadata, the controller and its store.

pub mod config;
mod image;

pub use config::{Settings, TopicConfig};
pub use image::{
    Broker, Deletion, Endpoint, Image, OFFSETS_TOPIC, Partition, PartitionEpoch, PartitionId, Revision,
    Topic, is_internal_topic,
};
