//! Asking brokers, once each and all at a time. One that does not answer leaves a gap and a line in [`Problems`],
//! and the rest is still shown: that is when a console is needed most.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use serde::Serialize;
use shardlog_client::{Admin, ClientConfig};
use shardlog_cluster::{Image, PartitionId};
use shardlog_wire::{BrokerId, ErrorCode, Request};

use super::Console;
use crate::api::list_offsets;
use crate::config::Address;

const PATIENCE: Duration = Duration::from_secs(3);
const MAX_PROBLEMS: usize = 10;
pub(super) const LATEST: i64 = -1;
pub(super) const EARLIEST: i64 = -2;

/// Why an answer has gaps.
#[derive(Clone, Default, Serialize)]
pub(super) struct Problems(BTreeSet<String>);

impl Problems {
    pub fn note<T>(&mut self, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|why| self.0.len() < MAX_PROBLEMS && self.0.insert(why)).ok()
    }

    pub fn first(self) -> Option<String> {
        self.0.into_iter().next()
    }
}

pub(super) fn check(broker: BrokerId, code: i16) -> Result<(), String> {
    ErrorCode::try_from_code(code).map_or(Ok(()), |code| Err(format!("broker {broker} answers {code}")))
}

impl Console {
    fn address(&self, image: &Image, broker: BrokerId) -> Result<String, String> {
        let name = &self.config.inter_broker_listener;
        let endpoint = image.brokers.get(&broker).and_then(|it| it.endpoints.get(name));
        let endpoint =
            endpoint.ok_or_else(|| format!("broker {broker} is down, or has no listener {name}"))?;
        let own = self.config.listeners.iter().find(|it| it.name == *name && it.address.port != 0);
        // A broker behind NAT may not reach the address that it advertises, but only that one is in its certificate.
        let address = match own
            .filter(|_| broker == self.config.node_id && !self.config.inter_broker.protocol().has_tls())
        {
            Some(own) => reachable(&own.address),
            None => Address { host: endpoint.host.clone(), port: endpoint.port },
        };
        Ok(address.to_string())
    }

    pub(super) async fn admin(&self, image: &Image) -> Result<&Admin, String> {
        let connect = async || {
            let name = &self.config.inter_broker_listener;
            // A single node may start without them.
            if self
                .config
                .listeners
                .iter()
                .any(|it| it.name == *name && it.protocol != self.config.inter_broker.protocol())
            {
                return Err(format!(
                    "the broker has no login for its own listener {name}; set sasl.mechanism.inter.broker.protocol \
                     and that mechanism's sasl.jaas.config, as in a cluster"
                ));
            }
            let mut config = ClientConfig::new(self.address(image, self.config.node_id)?);
            config.security = self.config.inter_broker.clone();
            config.client_id = "shardlog-console".into();
            (config.connect_timeout, config.request_timeout, config.api_timeout) =
                (PATIENCE, PATIENCE, PATIENCE);
            Admin::connect(config)
                .await
                .map_err(|error| format!("the broker cannot use its listener {name}: {error}"))
        };
        self.admin.get_or_try_init(connect).await
    }

    pub(super) async fn ask<R: Request>(
        &self,
        image: &Image,
        broker: BrokerId,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response, String> {
        let answer = self.admin(image).await?.ask(&self.address(image, broker)?, request, max_version).await;
        answer.map_err(|error| format!("broker {broker}: {error}"))
    }

    pub(super) async fn ask_all<R: Request>(
        &self,
        image: &Image,
        request: &R,
        max_version: i16,
    ) -> Vec<(BrokerId, Result<R::Response, String>)> {
        let ask = |&broker| async move { (broker, self.ask(image, broker, request, max_version).await) };
        join_all(image.brokers.keys().map(ask)).await
    }

    /// The offsets at a time, or [`EARLIEST`] or [`LATEST`], of the partitions that have a leader and such an offset.
    pub(super) async fn offsets(
        &self,
        image: &Image,
        partitions: impl IntoIterator<Item = PartitionId>,
        timestamp: i64,
        problems: &mut Problems,
    ) -> HashMap<PartitionId, i64> {
        let mut led = BTreeMap::<BrokerId, BTreeSet<PartitionId>>::new();
        for id in partitions {
            if let Some(leader) = image.partition(id).and_then(|it| it.leader) {
                led.entry(leader).or_default().insert(id);
            }
        }
        let asked = led.into_iter().map(|(leader, ids)| {
            let request = list_offsets::request(image, &Vec::from_iter(ids), timestamp);
            async move { (leader, self.ask(image, leader, &request, 7).await) }
        });
        let mut found = HashMap::default();
        for (leader, answer) in join_all(asked).await {
            for topic in problems.note(answer).into_iter().flat_map(|it| it.topics) {
                let Some(known) = image.topic(&topic.name) else { continue };
                for it in topic.partitions {
                    if problems.note(check(leader, it.error_code)).is_some() && it.offset >= 0 {
                        found.insert(PartitionId { topic: known.id, index: it.partition_index }, it.offset);
                    }
                }
            }
        }
        found
    }
}

fn reachable(bound: &Address) -> Address {
    let is_wildcard =
        bound.host.is_empty() || bound.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
    if is_wildcard { Address { host: Ipv4Addr::LOCALHOST.to_string(), ..*bound } } else { bound.clone() }
}

/// How long to wait before asking again for an answer that took a look at so many partitions. Each costs the shards
/// a few microseconds.
pub(super) fn refresh_interval(partitions: usize) -> Duration {
    Duration::from_millis(partitions.clamp(2000, 60_000) as u64)
}
