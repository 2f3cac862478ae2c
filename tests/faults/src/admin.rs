//! Requests to a cluster that may be in any state. Each gives up soon, and none panics.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use shardlog_harness::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use shardlog_harness::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeClusterRequest, FindCoordinatorRequest,
    MetadataRequest, RequestHeader, ResponseHeader,
};
use shardlog_harness::protocol::{Decodable, Encodable, HeaderVersion, Request};
use shardlog_harness::{Batch, Record, ResponseError, Topic, error, request, text};

use crate::cluster::{Cluster, HTTP_PORT, HTTP_TOKEN, addresses};
use crate::history::Partition;

const TIMEOUT: Duration = Duration::from_secs(2);

/// A partition's leader and replicas, as indexes of brokers.
#[derive(Debug, PartialEq)]
pub struct Placement {
    pub leader: usize,
    pub replicas: Vec<usize>,
}

/// One round trip, on a connection of its own.
pub fn ask<R: Request>(address: &str, version: i16, request: &R) -> Result<R::Response> {
    let mut stream = TcpStream::connect_timeout(&address.parse()?, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut frame = Vec::new();
    header.encode(&mut frame, R::header_version(version))?;
    request.encode(&mut frame, version)?;
    stream.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat())?;
    let mut length = [0; 4];
    stream.read_exact(&mut length).with_context(|| format!("{address} did not answer API {}", R::KEY))?;
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut reply)?;
    let mut reply = Bytes::from(reply);
    ResponseHeader::decode(&mut reply, R::Response::header_version(version))?;
    R::Response::decode(&mut reply, version)
}

pub fn succeeded(code: i16) -> Result<()> {
    error(code).map_or(Ok(()), |error| Err(error.into()))
}

/// A GET, or with a body a POST, which must succeed.
pub fn http(address: &str, path: &str, body: Option<Value>) -> Result<String> {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = config.timeout_global(Some(TIMEOUT)).build().new_agent();
    let url = format!("http://{address}{path}");
    let mut reply = match body {
        None => agent.get(&url).call()?,
        Some(body) if path.starts_with("/api/") => {
            let post = agent.post(&url).header("Authorization", format!("Bearer {HTTP_TOKEN}"));
            post.content_type("application/json").send(body.to_string())?
        }
        Some(body) => agent.post(&url).send(body.to_string())?,
    };
    let said = reply.body_mut().read_to_string()?;
    ensure!(reply.status().is_success(), "{url} says {}", said.trim());
    Ok(said)
}

/// Where every partition is, if all brokers are ready and agree that all replicas are in sync.
pub fn in_sync(cluster: &Cluster) -> Result<BTreeMap<Partition, Placement>> {
    for (broker, address) in cluster.brokers.iter().zip(addresses(&cluster.brokers, HTTP_PORT)) {
        ensure!(!broker.node.is_stopping(), "{} is stopping", broker.node.name);
        http(&address, "/health/ready", None)
            .with_context(|| format!("{} is not ready", broker.node.name))?;
    }
    let mut views = Vec::new();
    for address in cluster.addresses() {
        let metadata = ask(&address, 9, &MetadataRequest::default().with_topics(None))?;
        ensure!(metadata.brokers.len() == cluster.brokers.len(), "{address} misses a broker");
        let mut view = BTreeMap::new();
        for topic in metadata.topics {
            for found in topic.partitions {
                let name = topic.name.as_ref().context("a topic has no name")?.to_string();
                let is_whole = found.leader_id.0 >= 0 && found.replica_nodes.len() == 3;
                ensure!(is_whole && found.isr_nodes.len() == 3, "{address} says of {name}: {found:?}");
                let replicas = found.replica_nodes.iter().map(|id| id.0 as usize).collect();
                let placement = Placement { leader: found.leader_id.0 as usize, replicas };
                view.insert(Partition { topic: name, index: found.partition_index }, placement);
            }
        }
        views.push(view);
    }
    ensure!(views.iter().all(|view| *view == views[0]), "the brokers disagree: {views:?}");
    Ok(views.swap_remove(0))
}

pub fn controller(address: &str) -> Result<usize> {
    Ok(ask(address, 0, &DescribeClusterRequest::default())?.controller_id.0.try_into()?)
}

/// A group's (kind 0) or a transactional id's (kind 1). The first call for each kind creates its topic.
pub fn coordinator(address: &str, kind: i8, key: &str) -> Result<usize> {
    let reply = ask(address, 3, &FindCoordinatorRequest::default().with_key_type(kind).with_key(text(key)))?;
    succeeded(reply.error_code)?;
    Ok(reply.node_id.0.try_into()?)
}

pub fn create_topic(address: &str, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Result<()> {
    let topic = request::creatable_topic(name, partitions, configs).with_replication_factor(3);
    let created = ask(address, 7, &request::create_topics(vec![topic]))?.topics.remove(0);
    match error(created.error_code) {
        None | Some(ResponseError::TopicAlreadyExists) => Ok(()),
        Some(error) => bail!("{error}: {:?}", created.error_message),
    }
}

/// Writes a record with `acks=all`, and gives its offset.
pub fn append(address: &str, partition: &Partition, key: &str, value: &str) -> Result<i64> {
    let batch = Batch::new([Record::keyed(key, Some(value))]).encode();
    let reply = ask(address, 9, &request::produce(&by_name(partition), [(partition.index, batch)]))?;
    let written = &reply.responses[0].partition_responses[0];
    succeeded(written.error_code).map(|()| written.base_offset)
}

pub fn last_stable_offset(address: &str, partition: &Partition) -> Result<i64> {
    let query = request::list_offsets(&by_name(partition), [(partition.index, request::LATEST)]);
    let found = ask(address, 6, &query.with_isolation_level(1))?.topics[0].partitions.remove(0);
    succeeded(found.error_code).map(|()| found.offset)
}

pub fn reassign(address: &str, partition: &Partition, replicas: &[usize]) -> Result<()> {
    let replicas = replicas.iter().map(|&id| BrokerId(id as i32)).collect();
    let wish =
        ReassignablePartition::default().with_partition_index(partition.index).with_replicas(Some(replicas));
    let topic = ReassignableTopic::default().with_name(text(&partition.topic)).with_partitions(vec![wish]);
    let reply = ask(address, 0, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]))?;
    succeeded(reply.error_code)?;
    succeeded(reply.responses[0].partitions[0].error_code)
}

/// Moves each of a broker's partitions to its next shard.
pub fn rotate_shards(address: &str) -> Result<()> {
    let shards: Vec<Value> = serde_json::from_str(&http(address, "/api/shards", None)?)?;
    for (id, shard) in shards.iter().enumerate() {
        for it in shard["partitions"].as_array().context("a shard lists no partitions")? {
            let wish = json!({ "topic": it["topic"], "partition": it["partition"], "shard": (id + 1) % shards.len() });
            http(address, "/api/shards/move", Some(wish))?;
        }
    }
    Ok(())
}

fn by_name(partition: &Partition) -> Topic {
    Topic { name: partition.topic.clone(), id: Default::default() }
}
