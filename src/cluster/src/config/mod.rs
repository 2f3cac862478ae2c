//! Settings as Kafka defines them: typed keys with defaults and validators ([`Key`]), the tables of topic
//! and broker keys ([`TOPIC_KEYS`], [`broker_keys`]), and the values in force for a topic ([`TopicConfig`]).
//!
//! Settings are stored and sent as text. They are checked when set, and parsed again when resolved.

mod broker_keys;
mod group_keys;
mod key;
#[cfg(test)]
mod reference;
mod resolved;
mod security_keys;
mod topic_keys;

use std::collections::BTreeMap;

pub use broker_keys::{BrokerKey, broker_key, broker_keys, check_dynamic_broker_settings};
pub use group_keys::{GROUP_KEYS, GroupKey, check_group_settings, check_group_timing, group_key};
pub use key::{InvalidConfig, Key, Kind, Rule, Value, address_limits, split_list};
pub use resolved::{ReplicaSet, TopicConfig, check_topic_settings};
pub use security_keys::{LISTENER_KEYS, is_security_key};
pub use topic_keys::{Synonym, TOPIC_KEYS, TopicKey, topic_key};

/// The dynamic default that lists the brokers in maintenance.
pub const MAINTENANCE_KEY: &str = "maintenance.brokers";

/// Keys and their values, as somebody set them.
pub type Settings = BTreeMap<String, String>;

pub(crate) fn settings_bytes(settings: &Settings) -> usize {
    settings.iter().map(|(key, value)| key.len() + value.len()).sum()
}
