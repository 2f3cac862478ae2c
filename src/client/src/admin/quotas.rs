//! Client quotas.

use std::collections::BTreeMap;
use std::fmt;

use shardlog_wire::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use shardlog_wire::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::Admin;
use crate::config::require;
use crate::error::{check, omitted};
use crate::{Result, text};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

/// One user, client id or address; or each that has no quota of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaName {
    Default,
    Named(String),
}

/// Whom a quota is for: a user, a client id, both together, or an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct QuotaEntity {
    /// Without `User:`.
    pub user: Option<QuotaName>,
    pub client_id: Option<QuotaName>,
    pub ip: Option<QuotaName>,
}

impl QuotaEntity {
    pub fn user(name: impl Into<String>) -> Self {
        Self { user: Some(QuotaName::Named(name.into())), ..Self::default() }
    }

    pub fn client_id(name: impl Into<String>) -> Self {
        Self { client_id: Some(QuotaName::Named(name.into())), ..Self::default() }
    }

    /// Each with its name, unless it is the default.
    fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        let parts = [(USER, &self.user), (CLIENT_ID, &self.client_id), (IP, &self.ip)];
        parts.into_iter().filter_map(|(kind, name)| match name.as_ref()? {
            QuotaName::Default => Some((kind, None)),
            QuotaName::Named(name) => Some((kind, Some(name.as_str()))),
        })
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| match name {
            Some(name) => format!("{kind} {name:?}"),
            None => format!("the default {kind}"),
        });
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

/// An entity's limits, on each broker.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    pub entity: QuotaEntity,
    /// By keys such as `producer_byte_rate`, `consumer_byte_rate` and `request_percentage`.
    pub values: BTreeMap<String, f64>,
}

impl Admin {
    /// All quotas, in the order of their entities.
    pub async fn list_quotas(&self) -> Result<Vec<Quota>> {
        let request = DescribeClientQuotasRequest::default();
        let asked = self.ask_controller("listing quotas", &request, 1, |response| {
            check(response.error_code, response.error_message.as_ref(), "the quotas").map(|()| response)
        });
        let entries = asked.await?.entries.unwrap_or_default();
        let quotas = entries.iter().map(|entry| {
            let part = |kind: &str| {
                let name = &entry.entity.iter().find(|part| part.entity_type.as_str() == kind)?.entity_name;
                Some(name.as_ref().map_or(QuotaName::Default, |name| QuotaName::Named(name.to_string())))
            };
            let entity = QuotaEntity { user: part(USER), client_id: part(CLIENT_ID), ip: part(IP) };
            Quota { entity, values: entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect() }
        });
        let mut quotas = Vec::from_iter(quotas);
        quotas.sort_by(|one, other| one.entity.cmp(&other.entity));
        Ok(quotas)
    }

    /// Sets each key to its value, or removes it if it has none.
    pub async fn alter_quotas(&self, entity: &QuotaEntity, changes: &[(&str, Option<f64>)]) -> Result<()> {
        require(entity.parts().next().is_some(), "a quota needs a user, a client id or an address")?;
        let parts = entity.parts().map(|(kind, name)| {
            EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
        });
        let changes = changes.iter().map(|&(key, value)| {
            OpData::default()
                .with_key(text(key))
                .with_value(value.unwrap_or(0.0))
                .with_remove(value.is_none())
        });
        let entry = EntryData::default().with_entity(parts.collect()).with_ops(changes.collect());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        self.ask_controller("changing quotas", &request, 1, |response| {
            let result = response.entries.first().ok_or_else(|| omitted(entity))?;
            check(result.error_code, result.error_message.as_ref(), format_args!("the quotas of {entity}"))
        })
        .await
    }
}
