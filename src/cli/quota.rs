//! `shardlog quota`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use shardlog_client::admin::{QuotaEntity, QuotaName};

use super::args::{Connection, pair};
use super::output::Format;

const EXAMPLES: &str = "\
Examples:
  shardlog quota set --user alice producer_byte_rate=1048576 consumer_byte_rate=4194304
  shardlog quota set --user-defaults request_percentage=50      # each user that has none of its own
  shardlog quota set --user alice --client-id backfill consumer_byte_rate=1e6
  shardlog quota list --user alice
  shardlog quota delete --user alice producer_byte_rate         # with no key, all of them";

/// As Kafka's tools show it.
const DEFAULT: &str = "<default>";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Quota {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Limit a user, a client id, or both together, on each broker
    #[command(after_help = EXAMPLES)]
    Set {
        #[command(flatten)]
        whose: Whose,
        /// producer_byte_rate or consumer_byte_rate, in bytes a second; request_percentage, of one core
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = limit)]
        limits: Vec<(String, f64)>,
    },
    /// List the quotas, or those that name a user or client id
    #[command(after_help = EXAMPLES)]
    List(Whose),
    /// Remove quotas
    #[command(after_help = EXAMPLES)]
    Delete {
        #[command(flatten)]
        whose: Whose,
        /// The limits to remove [default: all]
        #[arg(value_name = "KEY")]
        keys: Vec<String>,
    },
}

#[derive(Args)]
struct Whose {
    /// A user's name, without User:
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    user_defaults: bool,
    /// A client.id
    #[arg(long, visible_alias = "client", value_name = "ID")]
    client_id: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    client_defaults: bool,
}

fn limit(text: &str) -> Result<(String, f64), &'static str> {
    let (key, value) = pair(text)?;
    let value = value.trim().parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0);
    Ok((key, value.ok_or("expected a number above 0 after the =")?))
}

impl Whose {
    fn entity(self) -> QuotaEntity {
        let name = |name: Option<String>, is_default: bool| {
            name.map(QuotaName::Named).or(is_default.then_some(QuotaName::Default))
        };
        let mut entity = QuotaEntity::default();
        entity.user = name(self.user, self.user_defaults);
        entity.client_id = name(self.client_id, self.client_defaults);
        entity
    }

    fn required(self) -> Result<QuotaEntity> {
        let entity = self.entity();
        ensure!(
            entity != QuotaEntity::default(),
            "say whose quota it is, with --user, --user-defaults, --client-id or --client-defaults"
        );
        Ok(entity)
    }
}

impl Quota {
    pub fn run(self) -> Result<()> {
        let format = self.format;
        match self.action {
            Action::Set { whose, limits } => {
                let entity = whose.required()?;
                let changes = Vec::from_iter(limits.iter().map(|(key, value)| (key.as_str(), Some(*value))));
                self.connection.admin()?.alter_quotas(&entity, &changes)?;
                let rows = limits.iter().map(|(key, value)| row(&entity, key, *value));
                Ok(format.done(format_args!("Set the quotas of {entity}."), &rows.collect())?)
            }
            Action::List(whose) => {
                let wanted = whose.entity();
                let fits = |wanted: &Option<QuotaName>, found: &Option<QuotaName>| {
                    wanted.is_none() || wanted == found
                };
                let mut rows = Vec::new();
                for quota in self.connection.admin()?.list_quotas()? {
                    if fits(&wanted.user, &quota.entity.user)
                        && fits(&wanted.client_id, &quota.entity.client_id)
                    {
                        rows.extend(quota.values.iter().map(|(key, value)| row(&quota.entity, key, *value)));
                    }
                }
                let mut columns = vec!["user", "client_id", "ip", "key", "value"];
                columns.retain(|&column| column != "ip" || rows.iter().any(|row| !row["ip"].is_null()));
                Ok(format.list(&columns, &rows)?)
            }
            Action::Delete { whose, keys } => {
                let (entity, admin) = (whose.required()?, self.connection.admin()?);
                let held = admin.list_quotas()?.into_iter().find(|quota| quota.entity == entity);
                let mut held = held.map(|quota| quota.values).unwrap_or_default();
                ensure!(!held.is_empty(), "{entity} has no quotas; `shardlog quota list` shows who has");
                for key in &keys {
                    ensure!(held.contains_key(key), "{entity} has no quota {key:?}");
                }
                held.retain(|key, _| keys.is_empty() || keys.contains(key));
                admin.alter_quotas(&entity, &Vec::from_iter(held.keys().map(|key| (key.as_str(), None))))?;
                let rows = held.iter().map(|(key, value)| row(&entity, key, *value));
                Ok(format
                    .done(format_args!("Deleted {} quota(s) of {entity}.", held.len()), &rows.collect())?)
            }
        }
    }
}

fn row(entity: &QuotaEntity, key: &str, value: f64) -> Value {
    let name = |name: &Option<QuotaName>| match name {
        None => Value::Null,
        Some(QuotaName::Default) => DEFAULT.into(),
        Some(QuotaName::Named(name)) => name.as_str().into(),
    };
    let value = if value as i64 as f64 == value { json!(value as i64) } else { json!(value) };
    json!({"user": name(&entity.user), "client_id": name(&entity.client_id), "ip": name(&entity.ip), "key": key, "value": value})
}
