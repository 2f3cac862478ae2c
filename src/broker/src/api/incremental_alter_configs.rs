//! IncrementalAlterConfigs: changes the keys named, and leaves the others.

use shardlog_cluster::{Edit, Refusal};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::incremental_alter_configs_request::AlterableConfig;
use shardlog_wire::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use shardlog_wire::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::alter_configs::{alter, alteration, required};
use super::config_entries::resource_type::BROKER_LOGGER;
use super::reply::status;
use super::{Context, broker_loggers};

pub async fn handle(
    cx: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let checked = request.resources.iter().filter(|it| it.resource_type != BROKER_LOGGER).map(|it| {
        alteration(
            cx,
            it.resource_type,
            &it.resource_name,
            it.configs.iter().map(|config| (&config.name, edit(config))),
        )
    });
    let mut stored = alter(cx, checked.collect(), request.validate_only).await.into_iter();
    let outcomes = Vec::from_iter(request.resources.iter().filter_map(|it| match it.resource_type {
        BROKER_LOGGER => Some(broker_loggers::alter(cx, it, request.validate_only)),
        _ => stored.next(),
    }));
    let responses = outcomes.iter().map(status).zip(request.resources).map(|((code, message), resource)| {
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn edit(config: &AlterableConfig) -> Result<Edit, Refusal> {
    let value = || required(&config.name, &config.value);
    match config.config_operation {
        0 => value().map(Edit::Set),
        1 => Ok(Edit::Delete),
        2 => value().map(Edit::Append),
        3 => value().map(Edit::Subtract),
        other => Err(Refusal::new(
            ErrorCode::InvalidRequest,
            format!("Unknown operation {other} on {}", config.name),
        )),
    }
}
