//! The log's levels as a config resource (KIP-412). They are this broker's alone, and are not stored.

use shardlog_cluster::Refusal;
use shardlog_cluster::access::Operation;
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::describe_configs_response::DescribeConfigsResourceResult;
use shardlog_wire::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};

use super::Context;
use super::alter_configs::required;
use super::config_entries::named_broker;
use super::reply::text;
use crate::logging::{self, Change};
use crate::security::On;

/// The protocol's number for where such a value was set.
const SOURCE: i8 = 6;

fn check(cx: &Context, operation: Operation, broker: &str) -> Result<(), Refusal> {
    cx.rights.require(operation, On::Cluster)?;
    let unnamed = || Refusal::new(ErrorCode::InvalidRequest, "Broker id must not be empty");
    named_broker(broker, cx.config.node_id)?.map(drop).ok_or_else(unnamed)
}

pub fn describe(cx: &Context, broker: &str) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    check(cx, Operation::DescribeConfigs, broker)?;
    let entry = |(logger, level): (&str, &str)| {
        DescribeConfigsResourceResult::default()
            .with_name(text(logger))
            .with_value(Some(text(level.to_uppercase())))
            .with_config_source(SOURCE)
            .with_documentation(None)
    };
    Ok(logging::levels().map(entry).collect())
}

/// Makes all the changes, or none.
pub fn alter(cx: &Context, resource: &AlterConfigsResource, validate_only: bool) -> Result<(), Refusal> {
    check(cx, Operation::AlterConfigs, &resource.resource_name)?;
    let changes = resource.configs.iter().map(change).collect::<Result<Vec<_>, _>>()?;
    if !validate_only {
        logging::change(&changes);
    }
    Ok(())
}

fn change(config: &AlterableConfig) -> Result<Change, Refusal> {
    let level = match config.config_operation {
        0 => Some(required(&config.name, &config.value)?),
        1 if config.name.as_str() != "root" => None,
        _ => {
            let why = "A logger's level can be set, or deleted unless it is the root's.";
            return Err(Refusal::new(ErrorCode::InvalidRequest, why));
        }
    };
    Change::new(&config.name, level.as_deref())
        .map_err(|why| Refusal::new(ErrorCode::InvalidConfig, why.to_string()))
}
