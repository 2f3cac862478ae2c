//! DescribeConfigs, of topics, groups and this broker. v1 adds sources and synonyms, and v3 types and
//! documentation.

mod v0;

use std::collections::HashSet;

use shardlog_cluster::access::Operation;
use shardlog_cluster::{Image, Refusal, check_topic_name};
use shardlog_wire::messages::describe_configs_request::DescribeConfigsResource;
use shardlog_wire::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use shardlog_wire::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use shardlog_wire::{ErrorCode, StrBytes};

use super::config_entries::{
    Entry, broker_entries, default_broker_entries, group_entries, guarded_by, named_broker, resource_type,
    topic_entries, unsupported_type,
};
use super::older::WithOlder;
use super::reply::{status, text};
use super::{Context, broker_loggers};

/// A resource may be asked for again, with other keys. But each answer is large, so not without limit.
const MAX_REPEATS: usize = 100;
/// Other connections get a turn after this many resources.
const RESOURCES_PER_TURN: usize = 16;

pub async fn handle(
    cx: &Context,
    WithOlder(request): WithOlder<DescribeConfigsRequest>,
) -> WithOlder<DescribeConfigsResponse> {
    let image = cx.image();
    let (mut seen, mut repeats) = (HashSet::new(), 0);
    let mut results = Vec::new();
    for resource in &request.resources {
        // One broker's id has any number of spellings, so only another's first mention is free.
        let is_free = ![resource_type::BROKER, resource_type::BROKER_LOGGER]
            .contains(&resource.resource_type)
            && seen.insert((resource.resource_type, &resource.resource_name));
        repeats += usize::from(!is_free);
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let keys: HashSet<&str> = keys.iter().map(StrBytes::as_str).collect();
        let is_wanted = |name: &str| keys.is_empty() || keys.contains(name);
        let outcome: Result<Vec<_>, _> = if !is_free && repeats > MAX_REPEATS {
            Err(Refusal::new(ErrorCode::InvalidRequest, "Too many repeated resources."))
        } else if resource.resource_type == resource_type::BROKER_LOGGER {
            let all = broker_loggers::describe(cx, &resource.resource_name);
            all.map(|all| all.into_iter().filter(|it| is_wanted(&it.name)).collect())
        } else {
            entries(cx, &image, resource).map(|all| {
                all.into_iter().filter(|it| is_wanted(it.name)).map(|it| describe(it, &request)).collect()
            })
        };
        let (code, message) = status(&outcome);
        results.push(
            DescribeConfigsResult::default()
                .with_error_code(code)
                .with_error_message(Some(message.unwrap_or_default()))
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_configs(outcome.unwrap_or_default()),
        );
        if results.len() % RESOURCES_PER_TURN == 0 {
            futures_lite::future::yield_now().await;
        }
    }
    WithOlder(DescribeConfigsResponse::default().with_results(results))
}

fn entries<'a>(
    cx: &'a Context,
    image: &'a Image,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Entry<'a>>, Refusal> {
    let (name, me, layers) = (resource.resource_name.as_str(), cx.config.node_id, cx.config.layers(image));
    cx.rights.require(Operation::DescribeConfigs, guarded_by(resource.resource_type, name))?;
    Ok(match resource.resource_type {
        resource_type::TOPIC => {
            check_topic_name(name)?;
            // With no message, clients show their own for the code.
            let topic =
                image.topic(name).ok_or_else(|| Refusal::new(ErrorCode::UnknownTopicOrPartition, ""))?;
            topic_entries(&topic.settings, layers).collect()
        }
        resource_type::BROKER => match named_broker(name, me)? {
            Some(_) => broker_entries(me, layers).collect(),
            None => default_broker_entries(image.dynamic_settings(None)).collect(),
        },
        resource_type::GROUP if name.is_empty() => {
            return Err(Refusal::new(ErrorCode::InvalidRequest, "Group name must not be empty"));
        }
        resource_type::GROUP => group_entries(image.group_settings(name), layers).collect(),
        other => return Err(unsupported_type(other)),
    })
}

fn describe(entry: Entry, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms = entry.synonyms.iter().filter(|_| request.include_synonyms).map(|setting| {
        DescribeConfigsSynonym::default()
            .with_name(text(setting.name))
            .with_value((!entry.is_secret()).then(|| text(&setting.value)))
            .with_source(setting.source as i8)
    });
    let documented = entry.key.filter(|_| request.include_documentation);
    DescribeConfigsResourceResult::default()
        .with_name(entry.key.map_or_else(|| text(entry.name), |key| StrBytes::from_static_str(key.name)))
        .with_read_only(entry.read_only)
        .with_config_source(entry.source() as i8)
        .with_is_sensitive(entry.is_secret())
        .with_synonyms(synonyms.collect())
        .with_config_type(entry.key.map_or(0, |key| key.kind as i8))
        .with_documentation(documented.map(|key| StrBytes::from_static_str(key.doc)))
        .with_value(entry.value.map(StrBytes::from_string))
}
