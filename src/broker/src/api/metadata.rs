//! Metadata: the brokers, and who leads each partition.
//!
//! In v0 an empty list means all topics; from v1 a null one does. Before v4 a client cannot decline
//! auto-creation. v10 adds topic ids to the reply, and v12 to the request. A topic that is auto-created is
//! described in the same reply, where Kafka has the client ask again.

use indexmap::IndexSet;
use shardlog_cluster::{
    Image, MAX_PARTITIONS_PER_REQUEST, Mode, NewTopic, OFFSETS_TOPIC, Topic, check_topic_name,
    is_internal_topic,
};
use shardlog_wire::messages::metadata_request::MetadataRequestTopic;
use shardlog_wire::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use shardlog_wire::messages::{MetadataRequest, MetadataResponse, TopicName};
use shardlog_wire::{ErrorCode, TopicId};

use super::Context;
use super::reply::{
    CLUSTER_OPERATIONS, TOPIC_OPERATIONS, broker_id, broker_ids, brokers_on, offline_replicas, operations_if,
    text, topic_name,
};

pub async fn handle(cx: &Context, request: MetadataRequest) -> MetadataResponse {
    let wanted = request.topics.filter(|topics| cx.version > 0 || !topics.is_empty());
    let mut topics = match wanted {
        None => {
            let image = cx.image();
            image.topics().map(|topic| describe(&image, topic)).collect()
        }
        Some(wanted) => chosen_topics(cx, wanted, request.allow_auto_topic_creation).await,
    };
    // An unknown id names nothing that could be authorized.
    for topic in topics.iter_mut().filter(|topic| topic.name.is_some()) {
        topic.topic_authorized_operations =
            operations_if(request.include_topic_authorized_operations, TOPIC_OPERATIONS);
    }
    let image = cx.image();
    let brokers = brokers_on(&image, cx.listener_name()).map(|(id, endpoint, rack)| {
        MetadataResponseBroker::default()
            .with_node_id(id)
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(rack)
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(&image.cluster_id)))
        .with_controller_id(broker_id(image.controller))
        .with_topics(topics)
        .with_cluster_authorized_operations(operations_if(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}

/// A topic asked for twice is described once, or a small request could call for a reply of any size.
async fn chosen_topics(
    cx: &Context,
    wanted: Vec<MetadataRequestTopic>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let ids: IndexSet<TopicId> =
        wanted.iter().filter_map(|topic| TopicId::from_wire(topic.topic_id)).collect();
    if cx.version >= 12 && !ids.is_empty() {
        let image = cx.image();
        let by_id = |id: TopicId| match image.topic_by_id(id) {
            Some(topic) => describe(&image, topic),
            None => failure(ErrorCode::UnknownTopicId).with_name(None).with_topic_id(id.0),
        };
        return ids.into_iter().map(by_id).collect();
    }
    if !ids.is_empty() || wanted.iter().any(|topic| topic.name.is_none()) {
        let invalid = |topic: MetadataRequestTopic| {
            failure(ErrorCode::InvalidRequest)
                .with_name(Some(topic.name.unwrap_or_default()))
                .with_topic_id(topic.topic_id)
        };
        return wanted.into_iter().map(invalid).collect();
    }
    let names: IndexSet<TopicName> = wanted.into_iter().filter_map(|topic| topic.name).collect();
    if may_create && cx.config.auto_create_topics {
        create_missing(cx, &names).await;
    }
    let image = cx.image();
    let by_name = |name: TopicName| match image.topic(&name) {
        Some(topic) => describe(&image, topic),
        None => failure(why_missing(&name)).with_is_internal(is_internal_topic(&name)).with_name(Some(name)),
    };
    names.into_iter().map(by_name).collect()
}

/// The error for a name that no topic has.
pub fn why_missing(name: &str) -> ErrorCode {
    check_topic_name(name).map_or_else(|refusal| refusal.code, |()| ErrorCode::UnknownTopicOrPartition)
}

/// What cannot be created is reported as unknown, as in Kafka. So is what does not fit in one request to
/// the controller: the client asks again.
async fn create_missing(cx: &Context, names: &IndexSet<TopicName>) {
    let image = cx.image();
    let missing = || names.iter().map(|name| name.as_str()).filter(|name| image.topic(name).is_none());
    if missing().any(|name| name == OFFSETS_TOPIC) {
        _ = cx.create_offsets_topic().await;
    }
    let ordinary = missing().filter(|name| !is_internal_topic(name) && check_topic_name(name).is_ok());
    let at_once = MAX_PARTITIONS_PER_REQUEST / cx.config.num_partitions as usize;
    let topics = ordinary.take(at_once).map(NewTopic::named).collect();
    for refusal in
        cx.controller.briefly().create_topics(topics, Mode::Commit).await.into_iter().filter_map(Result::err)
    {
        tracing::debug!("a topic was not auto-created: {refusal}");
    }
}

fn failure(error: ErrorCode) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_error_code(error.code())
}

fn describe(image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions_with_ids().map(|(id, partition)| {
        MetadataResponsePartition::default()
            .with_error_code(partition.leader.map_or(ErrorCode::LeaderNotAvailable.code(), |_| 0))
            .with_partition_index(id.index)
            .with_leader_id(broker_id(partition.leader))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&*partition.replicas))
            .with_isr_nodes(broker_ids(partition.isr_brokers()))
            .with_offline_replicas(offline_replicas(image, &partition.replicas))
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
