//! CreateTopics. The reply comes once every shard serves the topics, whatever the request's timeout.
//!
//! v5 adds the topic's numbers and configs to the reply, and v7 its id.

use std::collections::HashSet;

use shardlog_cluster::access::Operation;
use shardlog_cluster::{Created, Mode, NewTopic, Refusal, Resource};
use shardlog_wire::messages::create_topics_request::CreatableTopic;
use shardlog_wire::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use shardlog_wire::messages::{CreateTopicsRequest, CreateTopicsResponse};
use shardlog_wire::{ErrorCode, StrBytes};

use super::Context;
use super::alter_configs::{idle_keys_warning, warn_of_stored};
use super::config_entries::initial_topic_entries;
use super::reply::{ask_about_valid, from_wire_ids, mode, status, text};
use crate::config::InternalTopic;
use crate::security::On;

pub async fn handle(cx: &Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let (mode, topics): (_, Vec<_>) =
        (mode(request.validate_only), request.topics.iter().map(new_topic).collect());
    let warning =
        |topic: &NewTopic| idle_keys_warning(&Resource::Topic(topic.name.clone()), topic.settings.keys());
    let warnings = topics.iter().map(warning).collect();
    let check =
        |it: NewTopic| cx.rights.require_of_cluster_or_topic(Operation::Create, &it.name).map(|()| it);
    let create = async |allowed| cx.controller.create_topics(allowed, mode).await;
    let outcomes = ask_about_valid(topics.into_iter().map(check).collect(), create).await;
    warn_of_stored(mode, warnings, &outcomes);
    let mut answered = HashSet::new();
    let results = request.topics.iter().zip(outcomes).filter(|(topic, _)| answered.insert(&topic.name));
    let results = results.map(|(topic, outcome)| {
        let (code, message) = status(&outcome);
        let result = outcome
            .map_or_else(|_| CreatableTopicResult::default(), |created| describe(cx, &topic.name, &created));
        result.with_name(topic.name.clone()).with_error_code(code).with_error_message(message)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn new_topic(topic: &CreatableTopic) -> NewTopic {
    let given = |number: i32| (number != -1).then_some(number);
    let setting = |name: &str, value: Option<&str>| (name.to_owned(), value.map(str::to_owned));
    NewTopic {
        partitions: given(topic.num_partitions),
        replication_factor: given(topic.replication_factor.into()),
        assignments: topic
            .assignments
            .iter()
            .map(|it| (it.partition_index, from_wire_ids(&it.broker_ids)))
            .collect(),
        settings: topic.configs.iter().map(|it| setting(&it.name, it.value.as_deref())).collect(),
        ..NewTopic::named(topic.name.as_str())
    }
}

fn describe(cx: &Context, name: &str, created: &Created) -> CreatableTopicResult {
    if cx.version < 5 {
        return CreatableTopicResult::default();
    }
    if !cx.rights.may(Operation::DescribeConfigs, On::Topic(name)) {
        let result = CreatableTopicResult::default().with_topic_id(created.id.0);
        return result.with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.code());
    }
    let image = cx.image();
    let configs = initial_topic_entries(&created.settings, cx.config.layers(&image)).map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(entry.name))
            .with_value(Some(text(entry.value)))
            .with_config_source(entry.source as i8)
    });
    CreatableTopicResult::default()
        .with_topic_id(created.id.0)
        .with_num_partitions(created.partitions as i32)
        .with_replication_factor(created.replication_factor as i16)
        .with_configs(Some(configs.collect()))
}

impl Context {
    /// Creates a coordinator's topic unless it exists. On success every shard serves it.
    pub async fn create_internal_topic(&self, topic: &InternalTopic) -> Result<(), Refusal> {
        let image = self.image();
        if image.topic(topic.name).is_some() {
            return Ok(());
        }
        // The controller adds the other replicas as brokers come.
        let staying =
            image.brokers.values().filter(|broker| !broker.stopping && !image.is_leaving(broker.id));
        let brokers = staying.count().max(1);
        let topic = NewTopic {
            partitions: Some(topic.partitions),
            replication_factor: Some(topic.replication_factor.min(brokers as i32)),
            settings: topic.settings().into_iter().map(|(key, value)| (key, Some(value))).collect(),
            ..NewTopic::named(topic.name)
        };
        match self.controller.briefly().create_topics(vec![topic], Mode::Commit).await.pop() {
            Some(Err(refusal)) if refusal.code != ErrorCode::TopicAlreadyExists => Err(refusal),
            _ => Ok(()),
        }
    }
}
