//! DeleteTopics. The reply comes once the deletion is recorded and no shard serves the topic.
//!
//! From v6 a topic is given by name or by id.

use std::collections::HashSet;

use shardlog_cluster::access::Operation;
use shardlog_cluster::{Image, Refusal, repeated};
use shardlog_wire::messages::delete_topics_response::DeletableTopicResult;
use shardlog_wire::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use shardlog_wire::{ErrorCode, TopicId};

use super::Context;
use super::reply::{ask_about_valid, status, topic_name};
use crate::security::On;

type Target = (Option<TopicName>, Option<TopicId>);

pub async fn handle(cx: &Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), None));
    let either = request.topics.into_iter().map(|topic| (topic.name, TopicId::from_wire(topic.topic_id)));
    let mut targets: Vec<Target> = by_name.chain(either).collect();
    let repeats = repeated(targets.iter().cloned());
    let mut seen = HashSet::new();
    // Kafka answers each malformed entry, and each of the others once.
    let is_malformed = |(name, id): &Target| name.is_some() == id.is_some();
    targets.retain(|target| seen.insert(target.clone()) || is_malformed(target));

    let image = cx.image();
    let may_delete = |name: &str| cx.rights.require_of_cluster_or_topic(Operation::Delete, name);
    let may_see = |name: &str| {
        cx.rights.may(Operation::Delete, On::Cluster) || cx.rights.may(Operation::Describe, On::Topic(name))
    };
    let check = |target: &Target| {
        let invalid = |why| Err(Refusal::new(ErrorCode::InvalidRequest, why));
        match target {
            _ if !cx.config.delete_topic_enable => Err(disabled(cx.version)),
            (None, None) => invalid("Neither topic name nor id were specified."),
            (Some(_), Some(_)) => invalid("You may not specify both topic name and topic id."),
            (Some(_), None) if repeats.contains(target) => invalid("Duplicate topic name."),
            (None, Some(_)) if repeats.contains(target) => invalid("Duplicate topic id."),
            (None, Some(id)) => match image.topic_by_id(*id) {
                // The controller may know it by now, and so nobody could tell whose it is.
                None if !cx.rights.may(Operation::Delete, On::Cluster) => {
                    Err(Refusal::new(ErrorCode::UnknownTopicId, "This server does not host this topic ID."))
                }
                Some(topic)
                    if may_see(&topic.name) && seen.contains(&(Some(topic_name(&topic.name)), None)) =>
                {
                    invalid(GIVEN_BOTH_WAYS)
                }
                Some(topic) => may_delete(&topic.name).map(|()| *id),
                None => Ok(*id),
            },
            (Some(name), None) => match image.topic(name) {
                _ if !may_see(name) => {
                    cx.rights.require(Operation::Describe, On::Topic(name)).and(Err(unknown_name()))
                }
                Some(topic) if seen.contains(&(None, Some(topic.id))) => invalid(GIVEN_BOTH_WAYS),
                Some(topic) => may_delete(name).map(|()| topic.id),
                None => Err(unknown_name()),
            },
        }
    };
    let checked = targets.iter().map(check).collect();
    let outcomes = ask_about_valid(checked, async |ids| cx.controller.delete_topics(ids).await).await;
    let mut answered = HashSet::new();
    let results = targets.into_iter().zip(outcomes).filter_map(|(target, outcome)| {
        let is_malformed = is_malformed(&target);
        let shown = Some(completed(&image, target.clone()))
            .filter(|(name, _)| !repeats.contains(&target) && name.as_ref().is_none_or(|name| may_see(name)))
            .unwrap_or_else(|| target.clone());
        let result = result(
            shown,
            outcome.map_err(|refusal| match (target, refusal.code) {
                // Somebody else deleted it first.
                ((Some(_), None), ErrorCode::UnknownTopicId) => unknown_name(),
                _ => refusal,
            }),
        );
        (is_malformed || answered.insert((result.name.clone(), result.topic_id, result.error_code)))
            .then_some(result)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

const GIVEN_BOTH_WAYS: &str = "The provided topic name maps to an ID that was already supplied.";

fn unknown_name() -> Refusal {
    Refusal::new(ErrorCode::UnknownTopicOrPartition, "This server does not host this topic-partition.")
}

fn disabled(version: i16) -> Refusal {
    let code = if version < 3 { ErrorCode::InvalidRequest } else { ErrorCode::TopicDeletionDisabled };
    Refusal::new(code, "Topic deletion is disabled.")
}

/// With both the name and the id, if `image` has the topic.
fn completed(image: &Image, (name, id): Target) -> Target {
    let id = id.or_else(|| Some(image.topic(name.as_ref()?)?.id));
    (name.or_else(|| Some(topic_name(&image.topic_by_id(id?)?.name))), id)
}

fn result((name, id): Target, outcome: Result<(), Refusal>) -> DeletableTopicResult {
    let (code, message) = status(&outcome);
    DeletableTopicResult::default()
        .with_name(name)
        .with_topic_id(id.map(|id| id.0).unwrap_or_default())
        .with_error_code(code)
        .with_error_message(message)
}
