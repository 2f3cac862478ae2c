//! The brokers of the cluster.

use std::collections::BTreeMap;

use shardlog_wire::Request;
use shardlog_wire::messages::{DescribeClusterRequest, DescribeLogDirsRequest, UnregisterBrokerRequest};

use super::Admin;
use crate::cluster::{Lane, address_of};
use crate::error::check;
use crate::{BrokerId, Result, TopicPartition};

/// The cluster and its brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterInfo {
    pub id: String,
    /// Kafka names any running broker here, since its controllers are not brokers.
    pub controller: Option<BrokerId>,
    /// By id.
    pub brokers: Vec<BrokerInfo>,
}

/// A broker that belongs to the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerInfo {
    pub id: BrokerId,
    pub address: String,
    pub rack: Option<String>,
    /// The cluster takes it to be down. Kafka before 4.0 leaves such brokers out.
    pub is_fenced: bool,
}

impl Admin {
    /// The brokers, running or not.
    pub async fn describe_cluster(&self) -> Result<ClusterInfo> {
        let attempt = || async {
            let controller = self.controller().await?;
            let version = controller.versions().highest::<DescribeClusterRequest>(2)?;
            let request = DescribeClusterRequest::default().with_include_fenced_brokers(version >= 2);
            let response = controller.call(&request, version).await?;
            check(response.error_code, response.error_message.as_ref(), "the cluster").map(|()| response)
        };
        let response = self.cluster.retry("describing the cluster", attempt).await?;
        let brokers = response.brokers.iter().map(|broker| BrokerInfo {
            id: BrokerId(broker.broker_id.0),
            address: address_of(&broker.host, broker.port),
            rack: broker.rack.as_ref().map(ToString::to_string),
            is_fenced: broker.is_fenced,
        });
        let mut brokers: Vec<_> = brokers.collect();
        brokers.sort_by_key(|broker| broker.id);
        let controller = BrokerId::from_wire(response.controller_id.0);
        Ok(ClusterInfo { id: response.cluster_id.to_string(), controller, brokers })
    }

    /// The bytes in each log of a broker. Asks once, since only that broker can answer.
    pub async fn replica_sizes(&self, broker: BrokerId) -> Result<BTreeMap<TopicPartition, u64>> {
        self.cluster.describe(Some([].into()), false).await?;
        let request = DescribeLogDirsRequest::default().with_topics(None);
        let response = self.cluster.broker(broker, Lane::Prompt).await?.call(&request, 4).await?;
        check(response.error_code, None, format_args!("the logs of broker {broker}"))?;
        let mut sizes = BTreeMap::new();
        for topic in response.results.iter().flat_map(|directory| &directory.topics) {
            for log in topic.partitions.iter().filter(|log| !log.is_future_key) {
                let partition = TopicPartition::new(topic.name.as_str(), log.partition_index);
                sizes.insert(partition, log.partition_size.max(0) as u64);
            }
        }
        Ok(sizes)
    }

    /// Sends any request to the broker at `address`, once, in the highest version up to `max_version`. The error
    /// codes in the response are the caller's to check.
    pub async fn ask<R: Request>(&self, address: &str, request: &R, max_version: i16) -> Result<R::Response> {
        self.cluster.connection(address, Lane::Prompt).await?.call(request, max_version).await
    }

    /// Makes the cluster forget a broker. Move its replicas away first: shardlog refuses otherwise.
    pub async fn unregister_broker(&self, broker: BrokerId) -> Result<()> {
        let request = UnregisterBrokerRequest::default().with_broker_id(broker.0.into());
        self.ask_controller("unregistering a broker", &request, 0, |response| {
            check(response.error_code, response.error_message.as_ref(), format_args!("broker {broker}"))
        })
        .await
    }
}
