//! AlterClientQuotas, of users and client ids. The reply comes once they are in force on this broker.

use std::collections::BTreeMap;

use shardlog_cluster::access::{Entity, Measure, Operation, Rate, Whom};
use shardlog_cluster::{AccessChange, Refusal};
use shardlog_wire::ErrorCode::InvalidRequest;
use shardlog_wire::messages::alter_client_quotas_request::{self as request, OpData};
use shardlog_wire::messages::alter_client_quotas_response::{EntityData, EntryData};
use shardlog_wire::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};

use super::Context;
use super::quota_fields::{CLIENT, USER};
use super::reply::{ask_about_valid, mode, status};
use crate::security::On;

const MAX_NAME_BYTES: usize = 1024;

pub async fn handle(cx: &Context, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let allowed = cx.rights.require(Operation::AlterConfigs, On::Cluster);
    let checked = request.entries.iter().map(|entry| {
        allowed.clone()?;
        let (entity, mut edits) = (entity(&entry.entity)?, BTreeMap::new());
        for (measure, rate) in
            entry.ops.iter().map(edit).collect::<Result<Vec<_>, _>>()?.into_iter().flatten()
        {
            if edits.insert(measure, rate).is_some() {
                return Err(Refusal::new(InvalidRequest, format!("Duplicate quota key {}", measure.name())));
            }
        }
        Ok(AccessChange::Quota(entity, edits))
    });
    let alter = async |valid| cx.controller.alter_access(valid, mode(request.validate_only)).await;
    let outcomes = ask_about_valid(checked.collect(), alter).await;
    let entries = request.entries.into_iter().zip(outcomes).map(|(entry, outcome)| {
        let (code, message) = status(&outcome);
        let entity = (entry.entity.into_iter()).map(|it| {
            EntityData::default().with_entity_type(it.entity_type).with_entity_name(it.entity_name)
        });
        EntryData::default().with_error_code(code).with_error_message(message).with_entity(entity.collect())
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn entity(parts: &[request::EntityData]) -> Result<Entity, Refusal> {
    let (mut entity, invalid) = (Entity::default(), |why: &str| Err(Refusal::new(InvalidRequest, why)));
    for part in parts {
        let place = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT => &mut entity.client,
            _ => return invalid("Quotas are for the entity types user and client-id only."),
        };
        let whom = match part.entity_name.as_deref() {
            Some(name) if name.is_empty() || name.len() > MAX_NAME_BYTES => {
                return invalid(&format!("An entity's name has 1 to {MAX_NAME_BYTES} bytes."));
            }
            name => name.map_or(Whom::Default, |name| Whom::Named(name.into())),
        };
        if place.replace(whom).is_some() {
            return invalid("Invalid client quota entity: a type appears twice");
        }
    }
    if parts.is_empty() { invalid("Invalid empty client quota entity") } else { Ok(entity) }
}

/// `None` for the removal of a key that nobody can have.
fn edit(op: &OpData) -> Result<Option<(Measure, Option<Rate>)>, Refusal> {
    let key = op.key.as_str();
    let known = Measure::ALL.into_iter().find(|measure| measure.name() == key);
    if op.remove {
        return Ok(known.map(|measure| (measure, None)));
    }
    let measure = known.ok_or_else(|| {
        let served = Measure::ALL.map(Measure::name).join(", ");
        Refusal::new(
            InvalidRequest,
            format!("Invalid configuration key {key:.100}. There are only {served}."),
        )
    })?;
    match op.value {
        rate if !(rate > 0.0 && rate.is_finite()) => {
            Err(Refusal::new(InvalidRequest, format!("Quota {key} must be greater than 0")))
        }
        rate if measure != Measure::Time && rate.fract() != 0.0 => {
            Err(Refusal::new(InvalidRequest, format!("Configuration {key} must be a Long value")))
        }
        rate => Ok(Some((measure, Some(rate)))),
    }
}
