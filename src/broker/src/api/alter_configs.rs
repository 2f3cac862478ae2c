//! AlterConfigs, which replaces all the settings of a topic or all the dynamic ones of a broker, and what
//! IncrementalAlterConfigs shares with it. The reply comes once the change is in force on every shard.

use std::collections::BTreeMap;

use shardlog_cluster::access::Operation;
use shardlog_cluster::config::{broker_key, topic_key};
use shardlog_cluster::{Alteration, Edit, Mode, Refusal, Resource};
use shardlog_wire::messages::alter_configs_response::AlterConfigsResourceResponse;
use shardlog_wire::messages::{AlterConfigsRequest, AlterConfigsResponse};
use shardlog_wire::{ErrorCode, StrBytes};

use super::Context;
use super::config_entries::{guarded_by, named_broker, resource_type, unsupported_type};
use super::reply::{ask_about_valid, mode, status};

pub async fn handle(cx: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let checked = request.resources.iter().map(|it| {
        let edits = it
            .configs
            .iter()
            .map(|config| (&config.name, required(&config.name, &config.value).map(Edit::Set)));
        Ok(Alteration { replace: true, ..alteration(cx, it.resource_type, &it.resource_name, edits)? })
    });
    let outcomes = alter(cx, checked.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let (code, message) = status(&outcome);
        AlterConfigsResourceResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub fn required(key: &str, value: &Option<StrBytes>) -> Result<String, Refusal> {
    let missing = || Refusal::new(ErrorCode::InvalidRequest, format!("Null value not supported for : {key}"));
    value.as_ref().map(StrBytes::to_string).ok_or_else(missing)
}

/// Edits of one resource that leave its other keys alone.
pub fn alteration<'a>(
    cx: &Context,
    resource_type: i8,
    name: &str,
    given: impl Iterator<Item = (&'a StrBytes, Result<Edit, Refusal>)>,
) -> Result<Alteration, Refusal> {
    cx.rights.require(Operation::AlterConfigs, guarded_by(resource_type, name))?;
    let mut edits = BTreeMap::new();
    for (key, edit) in given {
        if edits.insert(key.to_string(), edit?).is_some() {
            return Err(Refusal::new(ErrorCode::InvalidRequest, "Error due to duplicate config keys"));
        }
    }
    let resource = match resource_type {
        resource_type::TOPIC => Resource::Topic(name.to_owned()),
        resource_type::BROKER => Resource::Broker(named_broker(name, cx.config.node_id)?),
        resource_type::GROUP => Resource::Group(name.to_owned()),
        other => return Err(unsupported_type(other)),
    };
    Ok(Alteration { resource, replace: false, edits })
}

pub async fn alter(
    cx: &Context,
    checked: Vec<Result<Alteration, Refusal>>,
    validate_only: bool,
) -> Vec<Result<(), Refusal>> {
    let warning = |checked: &Result<Alteration, Refusal>| {
        let Alteration { resource, edits, .. } = checked.as_ref().ok()?;
        let set = edits.iter().filter(|(_, edit)| !matches!(edit, Edit::Delete));
        idle_keys_warning(resource, set.map(|(key, _)| key))
    };
    let (mode, warnings): (_, Vec<_>) = (mode(validate_only), checked.iter().map(warning).collect());
    let outcomes =
        ask_about_valid(checked, async |valid| cx.controller.alter_settings(valid, mode).await).await;
    warn_of_stored(mode, warnings, &outcomes);
    outcomes
}

/// Names those of `keys` that have no effect, if there are any.
pub fn idle_keys_warning<'a>(resource: &Resource, keys: impl Iterator<Item = &'a String>) -> Option<String> {
    let is_idle = |key: &&String| match resource {
        Resource::Topic(_) => topic_key(key).is_some_and(|known| !known.key.has_effect()),
        Resource::Broker(_) => !broker_key(key).is_some_and(|known| known.key.has_effect()),
        Resource::Group(_) | Resource::Features => false,
    };
    let idle: Vec<_> = keys.filter(is_idle).map(|key| key.escape_debug().to_string()).collect();
    let whose = || match resource {
        Resource::Topic(name) => format!("settings of topic {name}"),
        _ => "dynamic settings".to_owned(),
    };
    (!idle.is_empty())
        .then(|| format!("these {} were stored, and have no effect: {:.1000}", whose(), idle.join(", ")))
}

/// Logs the warning of each change that was made. So a topic's name in one has been checked.
pub fn warn_of_stored<T>(mode: Mode, warnings: Vec<Option<String>>, outcomes: &[Result<T, Refusal>]) {
    let stored =
        warnings.into_iter().zip(outcomes).filter(|(_, outcome)| mode == Mode::Commit && outcome.is_ok());
    stored.filter_map(|(warning, _)| warning).for_each(|warning| tracing::warn!("{warning}"));
}
