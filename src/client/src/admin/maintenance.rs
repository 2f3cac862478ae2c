//! What it takes to stop a broker without harm: maintenance, and the minimum ISR of topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Admin, ConfigChange, ConfigResource};
use crate::{BrokerId, ErrorCode, Result};

const KEY: &str = "maintenance.brokers";

impl Admin {
    /// Puts a broker, running or not, into maintenance: it then leads only what no other in-sync replica can.
    /// Its partitions move just after this returns. Apache Kafka and older controllers refuse.
    pub async fn begin_maintenance(&self, broker: BrokerId) -> Result<()> {
        self.change_maintenance(ConfigChange::Append(KEY.to_owned(), broker.to_string())).await
    }

    /// Lets a broker lead again, from the next election on.
    pub async fn end_maintenance(&self, broker: BrokerId) -> Result<()> {
        match self.change_maintenance(ConfigChange::Subtract(KEY.to_owned(), broker.to_string())).await {
            // During an upgrade an older controller may have taken over. It keeps nobody in maintenance, and can
            // only remove the whole list.
            Err(error) if error.code() == Some(ErrorCode::InvalidConfig) => {
                self.change_maintenance(ConfigChange::Delete(KEY.to_owned())).await
            }
            outcome => outcome,
        }
    }

    async fn change_maintenance(&self, change: ConfigChange) -> Result<()> {
        self.alter_configs(&ConfigResource::BrokerDefaults, &[change]).await
    }

    /// The brokers that the controller keeps in maintenance.
    pub async fn brokers_in_maintenance(&self) -> Result<BTreeSet<BrokerId>> {
        let defaults = self.describe_configs(&ConfigResource::BrokerDefaults).await?;
        let list = defaults.into_iter().find(|entry| entry.key == KEY).and_then(|entry| entry.value);
        Ok(list
            .iter()
            .flat_map(|list| list.split(','))
            .filter_map(|id| id.parse().ok().map(BrokerId))
            .collect())
    }

    /// The `min.insync.replicas` in force for each of the topics that still exist.
    pub async fn min_insync_replicas(&self, topics: &[Arc<str>]) -> Result<BTreeMap<String, usize>> {
        let described = self.describe_topic_configs(topics, &["min.insync.replicas"]).await?.into_iter();
        Ok(described
            .filter_map(|(topic, entries)| Some((topic, entries.first()?.value.as_ref()?.parse().ok()?)))
            .collect())
    }
}
