//! Limits on the traffic of reassignments (KIP-73). One is a rate on the brokers, and two lists on each
//! topic of the replicas that it applies to: those that send, and those that receive.

use std::collections::BTreeMap;

use super::{Admin, ConfigChange, ConfigEntry, ConfigResource, ConfigSource, Reassignment};
use crate::config::require;
use crate::{BrokerId, Result, TopicPartition};

const RATE_KEYS: [&str; 2] = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const LIST_KEYS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
/// The longest value of a setting.
const MAX_LIST_BYTES: usize = i16::MAX as usize;

impl Admin {
    /// Limits what each broker sends, and what each receives, for these reassignments. Call it before they
    /// start, with all that are to be limited. It replaces the rate of any earlier throttle.
    pub async fn throttle_reassignments(
        &self,
        reassignments: &BTreeMap<TopicPartition, Reassignment>,
        bytes_per_second: u64,
    ) -> Result<()> {
        require(
            (1..=i64::MAX as u64).contains(&bytes_per_second),
            "a throttle must be from 1 to 2^63-1 B/s",
        )?;
        // As a default, the rate reaches brokers that are down now, and can be taken from them too.
        let rates = RATE_KEYS.map(|key| ConfigChange::Set(key.to_owned(), bytes_per_second.to_string()));
        self.alter_configs(&ConfigResource::BrokerDefaults, &rates).await?;
        self.remove_own_rates().await?;
        self.alter_topic_configs(&lists(reassignments)).await
    }

    /// The rate that [`throttle_reassignments`](Self::throttle_reassignments) set, if it still stands.
    pub async fn throttle(&self) -> Result<Option<u64>> {
        let defaults = self.describe_configs(&ConfigResource::BrokerDefaults).await?;
        let rates = defaults.iter().filter(|entry| RATE_KEYS.contains(&&*entry.key));
        Ok(rates.filter_map(|entry| entry.value.as_ref()?.parse().ok()).min())
    }

    /// Removes every limit on replication, whoever set it, from all topics and all running brokers.
    pub async fn remove_throttles(&self) -> Result<()> {
        let names: Vec<_> = self.list_topics().await?.into_iter().map(|topic| topic.name).collect();
        let topics = self.describe_topic_configs(&names, &LIST_KEYS).await?.into_iter();
        let listing = topics.filter(|(_, entries)| entries.iter().any(|it| it.source == ConfigSource::Topic));
        self.alter_topic_configs(&Vec::from_iter(listing.map(|(name, _)| (name, deletions(LIST_KEYS)))))
            .await?;
        self.remove_own_rates().await?;
        self.alter_configs(&ConfigResource::BrokerDefaults, &deletions(RATE_KEYS)).await
    }

    /// Kafka's tool gives each broker a rate of its own, which overrides the default.
    async fn remove_own_rates(&self) -> Result<()> {
        let is_own_rate =
            |it: &ConfigEntry| it.source == ConfigSource::Broker && RATE_KEYS.contains(&&*it.key);
        for broker in self.cluster.brokers().into_iter().map(ConfigResource::Broker) {
            if self.describe_configs(&broker).await?.iter().any(is_own_rate) {
                self.alter_configs(&broker, &deletions(RATE_KEYS)).await?;
            }
        }
        Ok(())
    }
}

fn deletions(keys: [&str; 2]) -> Vec<ConfigChange> {
    keys.map(|key| ConfigChange::Delete(key.to_owned())).into()
}

/// Any of the old replicas may come to lead, and so to send.
fn lists(reassignments: &BTreeMap<TopicPartition, Reassignment>) -> Vec<(String, Vec<ConfigChange>)> {
    let mut topics: BTreeMap<&str, [Vec<String>; 2]> = BTreeMap::new();
    for (partition, change) in reassignments.iter().filter(|(_, change)| !change.adding.is_empty()) {
        let [senders, receivers] = topics.entry(&partition.topic).or_default();
        let item = |broker: &BrokerId| format!("{}:{broker}", partition.partition);
        senders.extend(change.origin().iter().map(item));
        receivers.extend(change.adding.iter().map(item));
    }
    let set = |(key, items): (&str, Vec<String>)| {
        let list = Some(items.join(",")).filter(|list| list.len() <= MAX_LIST_BYTES);
        ConfigChange::Set(key.to_owned(), list.unwrap_or_else(|| "*".to_owned()))
    };
    let changes = |lists| LIST_KEYS.into_iter().zip(lists).map(set).collect();
    topics.into_iter().map(|(name, lists)| (name.to_owned(), changes(lists))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(partitions: i32, from: &[i32], to: &[i32]) -> Vec<String> {
        let [from, to] = [from, to].map(|ids| Vec::from_iter(ids.iter().copied().map(BrokerId)));
        let moves =
            (0..partitions).map(|index| (TopicPartition::new("t", index), Reassignment::between(&from, &to)));
        let changes = lists(&moves.collect()).into_iter().flat_map(|(_, changes)| changes);
        changes
            .filter_map(|change| if let ConfigChange::Set(_, list) = change { Some(list) } else { None })
            .collect()
    }

    #[test]
    fn old_replicas_send_and_new_ones_receive() {
        assert_eq!(values(2, &[1, 2], &[2, 3]), ["0:2,0:1,1:2,1:1", "0:3,1:3"]);
        assert_eq!(values(2, &[1, 2], &[2, 1]), [""; 0]);
    }

    #[test]
    fn a_list_too_long_for_a_setting_covers_the_whole_topic() {
        assert_eq!(values(10_000, &[1], &[2]), ["*", "*"]);
    }
}
