//! `shardlog config`.

use anyhow::{Result, anyhow};
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde_json::json;
use shardlog_client::BrokerId;
use shardlog_client::admin::{ConfigChange, ConfigResource, ConfigSource};

use super::args::{Connection, Pair, pair};
use super::output::Format;

const EXAMPLES: &str = "\
Examples:
  shardlog config describe --topic orders --all
  shardlog config alter --topic orders --add-config 'segment.ms=60000,cleanup.policy=[compact,delete]'
  shardlog config alter --broker-defaults --add-config log.retention.ms=86400000
  shardlog config alter --entity-type brokers --entity-name 1 --delete-config message.max.bytes
  shardlog config check server.properties";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Config {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Show the settings that do not have their default value
    #[command(after_help = EXAMPLES)]
    Describe {
        #[command(flatten)]
        entity: Entity,
        /// Show the defaults too
        #[arg(long)]
        all: bool,
    },
    /// Change settings, with no restart: all of them or none
    #[command(after_help = EXAMPLES, group(ArgGroup::new("change").required(true).multiple(true)))]
    Alter {
        #[command(flatten)]
        entity: Entity,
        /// Settings to change, separated by commas; a list goes in brackets (repeatable)
        #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = pairs)]
        add_config: Vec<Pairs>,
        /// Settings to return to the value that they inherit (repeatable)
        #[arg(long, group = "change", value_name = "KEY", value_delimiter = ',')]
        delete_config: Vec<String>,
    },
    /// Check a broker's file as a start would, without binding a port or opening its data
    Check(super::check::Check),
}

#[derive(Args)]
#[command(group(ArgGroup::new("entity").required(true)), group(ArgGroup::new("which")))]
struct Entity {
    /// A topic
    #[arg(long, group = "entity", value_name = "TOPIC")]
    topic: Option<String>,
    /// One broker
    #[arg(long, group = "entity", value_name = "ID")]
    broker: Option<i32>,
    /// Every broker that has no value of its own
    #[arg(long, group = "entity")]
    broker_defaults: bool,
    /// The same in the way of kafka-configs, with --entity-name or --entity-default
    #[arg(long, group = "entity", value_name = "TYPE", requires = "which")]
    entity_type: Option<EntityType>,
    /// The topic's name or the broker's id
    #[arg(long, group = "which", value_name = "NAME", conflicts_with_all = ["topic", "broker", "broker_defaults"])]
    entity_name: Option<String>,
    /// The brokers' defaults
    #[arg(long, group = "which", conflicts_with_all = ["topic", "broker", "broker_defaults"])]
    entity_default: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum EntityType {
    Topics,
    Brokers,
}

impl Entity {
    fn resource(self) -> Result<ConfigResource> {
        Ok(match (self.entity_type, self.entity_name.or(self.topic), self.broker) {
            (Some(EntityType::Brokers), Some(id), _) => ConfigResource::Broker(BrokerId(
                id.parse().map_err(|_| anyhow!("{id:?} is not a broker's id"))?,
            )),
            (Some(EntityType::Topics), None, _) => {
                anyhow::bail!("topics inherit from the brokers; use --broker-defaults")
            }
            (_, Some(topic), _) => ConfigResource::Topic(topic),
            (_, None, Some(id)) => ConfigResource::Broker(BrokerId(id)),
            (_, None, None) => ConfigResource::BrokerDefaults,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Pairs(Vec<Pair>);

/// Splits at the commas that are outside brackets.
fn pairs(text: &str) -> Result<Pairs, &'static str> {
    let mut in_list = false;
    let entries = text.split(|c| {
        in_list = (in_list || c == '[') && c != ']';
        c == ',' && !in_list
    });
    let entry = |entry| {
        let (key, value) =
            pair(entry).map_err(|_| "expected KEY=VALUE, with a list in brackets: key=[a,b]")?;
        let list = value.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        Ok((key, list.unwrap_or(&value).to_owned()))
    };
    entries.map(entry).collect::<Result<_, _>>().map(Pairs)
}

impl Config {
    pub fn run(self) -> Result<()> {
        match self.action {
            Action::Check(check) => check.run(self.format),
            Action::Describe { entity, all } => {
                let resource = entity.resource()?;
                let entries = self.connection.admin()?.describe_configs(&resource)?;
                let shown = entries.iter().filter(|entry| all || entry.source != ConfigSource::Default);
                let rows = shown.map(|entry| {
                    json!({"key": entry.key, "value": entry.value, "source": name(entry.source), "read_only": entry.read_only})
                });
                Ok(self.format.list(&["key", "source", "value"], &rows.collect::<Vec<_>>())?)
            }
            Action::Alter { entity, add_config, delete_config } => {
                let resource = entity.resource()?;
                let set: Vec<Pair> = add_config.into_iter().flat_map(|pairs| pairs.0).collect();
                let facts =
                    json!({"set": Vec::from_iter(set.iter().map(|(key, _)| key)), "deleted": delete_config});
                let set = set.into_iter().map(|(key, value)| ConfigChange::Set(key, value));
                let changes: Vec<_> =
                    set.chain(delete_config.into_iter().map(ConfigChange::Delete)).collect();
                self.connection.admin()?.alter_configs(&resource, &changes)?;
                Ok(self.format.done(format!("Altered {resource}."), &facts)?)
            }
        }
    }
}

fn name(source: ConfigSource) -> &'static str {
    match source {
        ConfigSource::Topic => "topic",
        ConfigSource::Broker => "broker",
        ConfigSource::BrokerDefaults => "broker-defaults",
        ConfigSource::Static => "static",
        ConfigSource::Default => "default",
        _ => "unknown",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_in_brackets_is_one_value() {
        let expected =
            [("a", "1"), ("b", "x,y"), ("c", "")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        assert_eq!(pairs("a=1, b=[x,y],c="), Ok(Pairs(expected.to_vec())));
        assert!(pairs("b=x,y").unwrap_err().contains("brackets"));
    }
}
