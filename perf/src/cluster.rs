//! Three brokers of either kind, as one cluster on loopback.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use shardlog_bench::{NewTopic, Topic};
use shardlog_harness::Etcd;
use shardlog_wire::messages::describe_quorum_request::{PartitionData, TopicData};
use shardlog_wire::messages::metadata_response::MetadataResponsePartition;
use shardlog_wire::messages::{
    DescribeClusterRequest, DescribeQuorumRequest, ElectLeadersRequest, MetadataRequest,
};

use crate::admin::{TIMEOUT, name, retry};
use crate::server::Server;
use crate::{Setup, host};

const SIZE: usize = 3;
const POLL: Duration = Duration::from_millis(200);
/// Three JVMs that start on few cores take long.
const LIMIT: Duration = Duration::from_secs(240);

pub struct Cluster {
    /// A broker's id is one more than its index.
    pub servers: Vec<Server>,
    /// Kafka's nodes are their own controllers.
    etcd: Option<Etcd>,
}

impl Cluster {
    pub fn shardlog(setup: &Setup) -> Result<Cluster> {
        let etcd = Etcd::start();
        let endpoints = format!("etcd.endpoints={}", etcd.endpoints());
        let servers = (1..=SIZE).map(|id| Server::shardlog(setup, &[&endpoints, &format!("node.id={id}")]));
        let cluster = Cluster { servers: servers.collect::<Result<_>>()?, etcd: Some(etcd) };
        cluster.wait_until_whole().map(|()| cluster)
    }

    pub fn kafka(setup: &Setup, settings: &[(&str, &str)]) -> Result<Cluster> {
        let cluster = Cluster { servers: Server::kafka_cluster(setup, SIZE, settings)?, etcd: None };
        cluster.wait_until_whole().map(|()| cluster)
    }

    pub fn name(&self) -> &str {
        &self.servers[0].name
    }

    pub fn addresses(&self) -> Vec<String> {
        self.servers.iter().map(|server| server.address.clone()).collect()
    }

    /// Says that something failed, with the last lines of every broker.
    pub fn blame(&self, what: &str) -> String {
        self.servers.iter().map(|server| server.blame(what)).collect::<Vec<_>>().join("\n")
    }

    /// Creates a topic with three replicas, of which two must be in sync, and waits until it is served.
    pub fn create(&self, topic: &str, partitions: i32) -> Result<()> {
        let configs = vec![("min.insync.replicas".to_owned(), "2".to_owned())];
        let new = NewTopic { partitions: Some(partitions), replication_factor: Some(SIZE as i16), configs };
        Topic::open(&self.addresses(), topic, Some(&new), TIMEOUT)
            .with_context(|| self.blame("a new topic"))?;
        self.wait_until_whole()
    }

    /// The index of the controller.
    pub fn controller(&self) -> Result<usize> {
        let id = if self.etcd.is_some() {
            self.servers[0].call(&DescribeClusterRequest::default(), 1)?.controller_id
        } else {
            // To any other request, Kafka names a broker at random.
            let log = TopicData::default()
                .with_topic_name(name("__cluster_metadata"))
                .with_partitions(vec![PartitionData::default()]);
            let reply = self.servers[0].call(&DescribeQuorumRequest::default().with_topics(vec![log]), 1)?;
            reply.topics.iter().flat_map(|topic| &topic.partitions).next().context("no quorum")?.leader_id
        };
        usize::try_from(id.0 - 1).context("there is no controller")
    }

    /// The index of a broker that is not the controller.
    pub fn other_than_controller(&self) -> Result<usize> {
        Ok((self.controller()? + 1) % SIZE)
    }

    /// Waits until every broker lists every other, and has all of them in every ISR.
    pub fn wait_until_whole(&self) -> Result<()> {
        let check = || self.check_all(|partition| partition.isr_nodes.len() == SIZE);
        retry(POLL, LIMIT, check).with_context(|| self.blame("catching up"))
    }

    /// Has every partition led by its preferred leader, so that each broker leads a third of them.
    pub fn even_out(&self) -> Result<()> {
        let attempt = || {
            self.servers[0].call(&ElectLeadersRequest::default().with_topic_partitions(None), 2)?;
            self.check_all(|partition| partition.replica_nodes.first() == Some(&partition.leader_id))
        };
        retry(POLL, LIMIT, attempt).with_context(|| self.blame("electing the preferred leaders"))
    }

    fn check_all(&self, is_right: impl Fn(&MetadataResponsePartition) -> bool) -> Result<()> {
        for server in &self.servers {
            let metadata = server.call(&MetadataRequest::default().with_topics(None), 9)?;
            ensure!(metadata.brokers.len() == SIZE, "a broker lists only {} brokers", metadata.brokers.len());
            let wrong = metadata.topics.iter().flat_map(|topic| &topic.partitions).find(|one| !is_right(one));
            ensure!(wrong.is_none(), "a broker reports {wrong:?}");
        }
        Ok(())
    }

    /// The CPU time of each broker so far.
    pub fn cpu(&self) -> Result<Vec<Duration>> {
        self.servers.iter().map(|server| Ok(server.meter.cpu()?)).collect()
    }

    /// Their sum, in seconds.
    pub fn cpu_seconds(&self) -> Result<f64> {
        Ok(self.cpu()?.into_iter().sum::<Duration>().as_secs_f64())
    }

    /// As [`Server::settle_for_latency`].
    pub fn settle_for_latency(&self, setup: &Setup) -> Result<()> {
        self.servers[1..].iter().try_for_each(|server| server.rest(setup))?;
        self.servers[0].settle_for_latency(setup)
    }

    /// As [`Server::settle`].
    pub fn settle(&self, setup: &Setup) -> Result<()> {
        self.servers.iter().try_for_each(|server| server.rest(setup))?;
        host::ready_for_writes(setup)
    }
}
