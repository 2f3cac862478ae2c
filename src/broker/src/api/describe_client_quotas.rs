//! DescribeClientQuotas, from this broker's image.

use shardlog_cluster::access::{Operation, Quota};
use shardlog_cluster::{Refusal, repeated};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::describe_client_quotas_request::ComponentData;
use shardlog_wire::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use shardlog_wire::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::Context;
use super::quota_fields::{CLIENT, IP, USER, parts};
use super::reply::status;
use crate::security::On;

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
/// Any name, or the default.
const SPECIFIED: i8 = 2;

pub async fn handle(cx: &Context, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let checked =
        cx.rights.require(Operation::DescribeConfigs, On::Cluster).and_then(|()| check(&request.components));
    let (code, message) = status(&checked);
    let response = DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message);
    if checked.is_err() {
        return response.with_entries(None);
    }
    let image = cx.image();
    let find = move || image.quotas.all().filter(|quota| is_wanted(&request, quota)).map(entry).collect();
    response.with_entries(Some(cx.shard.resources.read_pool.run(find).await))
}

fn check(components: &[ComponentData]) -> Result<(), Refusal> {
    let invalid = |why| Err(Refusal::new(ErrorCode::InvalidRequest, why));
    for component in components {
        match (component.entity_type.as_str(), component.match_type, &component._match) {
            ("", ..) => return invalid("Unexpected empty filter component entity type"),
            (USER | CLIENT | IP, EXACT, Some(_)) | (USER | CLIENT | IP, DEFAULT | SPECIFIED, None) => {}
            (USER | CLIENT | IP, ..) => {
                return invalid("A name goes with an exact match, and with no other.");
            }
            _ => {
                return Err(Refusal::new(
                    ErrorCode::UnsupportedVersion,
                    "Custom entity types are not supported.",
                ));
            }
        }
    }
    match repeated(components.iter().map(|it| &it.entity_type)).is_empty() {
        true => Ok(()),
        false => invalid("An entity type may appear once in a filter."),
    }
}

fn is_wanted(request: &DescribeClientQuotasRequest, quota: &Quota) -> bool {
    let parts = Vec::from_iter(parts(&quota.entity));
    let matches = |wanted: &ComponentData| {
        let mut of_type = parts.iter().filter(|(kind, _)| *kind == wanted.entity_type);
        of_type.any(|(_, name)| wanted.match_type == SPECIFIED || *name == wanted._match)
    };
    request.components.iter().all(matches) && (!request.strict || parts.len() == request.components.len())
}

fn entry(quota: &Quota) -> EntryData {
    let entity = parts(&quota.entity)
        .map(|(kind, name)| EntityData::default().with_entity_type(kind).with_entity_name(name));
    let values = quota
        .rates
        .iter()
        .map(|(it, &rate)| ValueData::default().with_key(it.name().into()).with_value(rate));
    EntryData::default().with_entity(entity.collect()).with_values(values.collect())
}
