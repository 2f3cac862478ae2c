//! Metadata: the brokers, and who leads each partition.
//!
//! In v0 an empty list means all topics; from v1 a null one does. Before v4 a client cannot decline
//! auto-creation. v10 adds topic ids to the reply, and v12 to the request. A topic that is auto-created is
//! described in the same reply, where Kafka has the client ask again.
//!
//! Clients send admin requests to the controller that this names. Any broker forwards them, so while there is
//! none to name, another stands in.

use indexmap::IndexSet;
use shardlog_cluster::access::Operation;
use shardlog_cluster::{
    Image, MAX_PARTITIONS_PER_REQUEST, Mode, NewTopic, Topic, check_topic_name, is_internal_topic,
};
use shardlog_wire::messages::metadata_request::MetadataRequestTopic;
use shardlog_wire::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use shardlog_wire::messages::{MetadataRequest, MetadataResponse, TopicName};
use shardlog_wire::{BrokerId, ErrorCode, TopicId};

use super::Context;
use super::reply::{broker_id, broker_ids, text, topic_name};
use super::roster::Roster;
use crate::security::On;

pub async fn handle(cx: &Context, request: MetadataRequest) -> MetadataResponse {
    let wanted = request.topics.filter(|topics| cx.version > 0 || !topics.is_empty());
    let may_create = request.allow_auto_topic_creation && cx.config.auto_create_topics;
    let uncreatable = match wanted.as_deref().filter(|_| may_create).and_then(names_only) {
        Some(names) => create_missing(cx, names).await,
        None => IndexSet::new(),
    };
    let image = cx.image();
    let roster = Roster::of(cx, &image);
    let describe = |topic: &Topic| describe(cx.version, &roster, topic);
    let mut topics = match wanted {
        None => {
            let visible =
                image.topics().filter(|topic| cx.rights.may(Operation::Describe, On::Topic(&topic.name)));
            visible.map(|topic| describe(topic)).collect()
        }
        Some(wanted) => chosen_topics(cx, &image, wanted, &uncreatable, describe),
    };
    for topic in
        topics.iter_mut().filter(|topic| topic.error_code != ErrorCode::TopicAuthorizationFailed.code())
    {
        // An unknown id names nothing that could be authorized.
        if let Some(name) = &topic.name {
            topic.topic_authorized_operations =
                cx.rights.operations_if(request.include_topic_authorized_operations, On::Topic(name));
        }
    }
    let up = || roster.reachable().filter(|(.., broker)| broker.is_up);
    let mut candidates =
        image.controller.into_iter().chain([cx.config.node_id]).chain(up().map(|(id, ..)| id));
    let controller = candidates.find(|&id| roster.is_serving(id));
    let brokers = up().map(|(id, endpoint, broker)| {
        MetadataResponseBroker::default()
            .with_node_id(id.0.into())
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.map(text))
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(&image.cluster_id)))
        .with_controller_id(broker_id(controller))
        .with_topics(topics)
        .with_cluster_authorized_operations(
            cx.rights.cluster_operations_if(request.include_cluster_authorized_operations),
        )
}

/// The names asked for, unless the request goes by ids.
fn names_only(wanted: &[MetadataRequestTopic]) -> Option<IndexSet<TopicName>> {
    wanted.iter().map(|topic| topic.name.clone().filter(|_| topic.topic_id.is_nil())).collect()
}

/// A topic asked for twice is described once, or a small request could call for a reply of any size.
fn chosen_topics(
    cx: &Context,
    image: &Image,
    wanted: Vec<MetadataRequestTopic>,
    uncreatable: &IndexSet<TopicName>,
    describe: impl Fn(&Topic) -> MetadataResponseTopic,
) -> Vec<MetadataResponseTopic> {
    let ids: IndexSet<TopicId> =
        wanted.iter().filter_map(|topic| TopicId::from_wire(topic.topic_id)).collect();
    let check = |name: &str| cx.rights.demand(Operation::Describe, On::Topic(name));
    if cx.version >= 12 && !ids.is_empty() {
        let by_id = |id: TopicId| {
            let topic = image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId);
            let described = topic.and_then(|topic| check(&topic.name).map(|()| describe(topic)));
            described.unwrap_or_else(|code| failure(code).with_name(None).with_topic_id(id.0))
        };
        return ids.into_iter().map(by_id).collect();
    }
    let Some(names) = names_only(&wanted) else {
        let invalid = |topic: MetadataRequestTopic| {
            failure(ErrorCode::InvalidRequest)
                .with_name(Some(topic.name.unwrap_or_default()))
                .with_topic_id(topic.topic_id)
        };
        return wanted.into_iter().map(invalid).collect();
    };
    let by_name = |name: TopicName| match image.topic(&name) {
        _ if uncreatable.contains(&name) || check(&name).is_err() => {
            failure(ErrorCode::TopicAuthorizationFailed).with_name(Some(name))
        }
        Some(topic) => describe(topic),
        None => failure(why_missing(&name)).with_is_internal(is_internal_topic(&name)).with_name(Some(name)),
    };
    names.into_iter().map(by_name).collect()
}

/// The error for a name that no topic has.
pub fn why_missing(name: &str) -> ErrorCode {
    check_topic_name(name).map_or_else(|refusal| refusal.code, |()| ErrorCode::UnknownTopicOrPartition)
}

/// What cannot be created is reported as unknown, as in Kafka. So is what does not fit in one request to
/// the controller: the client asks again. Returns those that the client may describe, and may not create.
async fn create_missing(cx: &Context, mut names: IndexSet<TopicName>) -> IndexSet<TopicName> {
    let image = cx.image();
    names.retain(|name| image.topic(name).is_none() && cx.rights.may(Operation::Describe, On::Topic(name)));
    let may_create =
        |name: &TopicName| cx.rights.require_of_cluster_or_topic(Operation::Create, name).is_ok();
    let (names, uncreatable): (IndexSet<_>, _) = names.into_iter().partition(may_create);
    let missing = || names.iter().map(|name| name.as_str());
    for topic in [&cx.config.groups.topic, &cx.config.transactions.topic] {
        if missing().any(|name| name == topic.name) {
            _ = cx.create_internal_topic(topic).await;
        }
    }
    let ordinary = missing().filter(|name| !is_internal_topic(name) && check_topic_name(name).is_ok());
    let at_once = MAX_PARTITIONS_PER_REQUEST / cx.config.num_partitions as usize;
    let topics = ordinary.take(at_once).map(NewTopic::named).collect();
    for refusal in
        cx.controller.briefly().create_topics(topics, Mode::Commit).await.into_iter().filter_map(Result::err)
    {
        tracing::debug!("a topic was not auto-created: {refusal}");
    }
    uncreatable
}

fn failure(error: ErrorCode) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_error_code(error.code())
}

fn describe(version: i16, roster: &Roster, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions_with_ids().map(|(id, partition)| {
        let (leader, offline) = (roster.serving(partition.leader), roster.offline(&partition.replicas));
        let error = match leader {
            Err(ErrorCode::ListenerNotFound) if version < 6 => Some(ErrorCode::LeaderNotAvailable),
            Ok(_) if version == 0 && !offline.is_empty() => Some(ErrorCode::ReplicaNotAvailable),
            _ => leader.err(),
        };
        // A client of v0 looks up the address of each.
        let is_shown = |id: &&BrokerId| version > 0 || roster.is_serving(**id);
        MetadataResponsePartition::default()
            .with_error_code(error.map_or(0, |error| error.code()))
            .with_partition_index(id.index)
            .with_leader_id(broker_id(leader.ok()))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(partition.replicas.iter().filter(is_shown)))
            .with_isr_nodes(broker_ids(partition.isr_brokers().filter(is_shown)))
            .with_offline_replicas(offline)
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
