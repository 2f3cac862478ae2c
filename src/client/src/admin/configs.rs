//! The settings of topics and brokers.

use std::fmt;
use std::sync::Arc;

use shardlog_wire::StrBytes;
use shardlog_wire::messages::describe_configs_request::DescribeConfigsResource;
use shardlog_wire::messages::describe_configs_response::DescribeConfigsResourceResult;
use shardlog_wire::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use shardlog_wire::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::Admin;
use super::topics::check_topic;
use crate::cluster::Lane;
use crate::config::require;
use crate::connection::Connection;
use crate::error::{check, omitted};
use crate::{BrokerId, Error, Result, text};

const TOPICS_PER_REQUEST: usize = 500;

/// Something that has settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigResource {
    Topic(String),
    Broker(BrokerId),
    /// What every broker uses unless it has a value of its own.
    BrokerDefaults,
}

impl fmt::Display for ConfigResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::BrokerDefaults => f.write_str("the brokers' defaults"),
        }
    }
}

impl ConfigResource {
    fn wire(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, text(name)),
            Self::Broker(id) => (4, id.to_string().into()),
            Self::BrokerDefaults => (4, StrBytes::new()),
        }
    }

    fn to_describe(&self, keys: Option<&[&str]>) -> DescribeConfigsResource {
        let (kind, name) = self.wire();
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(keys.map(|keys| keys.iter().copied().map(text).collect()))
    }

    fn to_alter(&self, changes: &[ConfigChange]) -> AlterConfigsResource {
        let configs = changes.iter().map(|change| {
            let (key, operation, value) = match change {
                ConfigChange::Set(key, value) => (key, 0, Some(text(value))),
                ConfigChange::Delete(key) => (key, 1, None),
                ConfigChange::Append(key, item) => (key, 2, Some(text(item))),
                ConfigChange::Subtract(key, item) => (key, 3, Some(text(item))),
            };
            AlterableConfig::default().with_name(text(key)).with_config_operation(operation).with_value(value)
        });
        let (kind, name) = self.wire();
        AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(configs.collect())
    }

    fn check(&self, code: i16, message: Option<&StrBytes>) -> Result<()> {
        match self {
            Self::Topic(name) => check_topic(code, message, name),
            _ => check(code, message, self),
        }
    }
}

/// One setting, with the value in force.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    pub key: String,
    /// `None` if it is unset or secret.
    pub value: Option<String>,
    pub source: ConfigSource,
    pub read_only: bool,
}

/// Where a value comes from. Each overrides those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigSource {
    Topic,
    Broker,
    BrokerDefaults,
    /// The broker's properties file or command line.
    Static,
    Default,
    Unknown,
}

/// A change to one setting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigChange {
    /// A key and its new value.
    Set(String, String),
    /// A key that is to inherit its value again.
    Delete(String),
    /// A key that is a list, and items to add to it.
    Append(String, String),
    /// A key that is a list, and items to take from it.
    Subtract(String, String),
}

impl Admin {
    /// Every setting of `resource`, by key.
    pub async fn describe_configs(&self, resource: &ConfigResource) -> Result<Vec<ConfigEntry>> {
        let request = DescribeConfigsRequest::default().with_resources(vec![resource.to_describe(None)]);
        let attempt = || async {
            let mut response = self.keeper(resource).await?.call(&request, 4).await?;
            let answer = response.results.pop().ok_or_else(|| omitted(resource))?;
            resource.check(answer.error_code, answer.error_message.as_ref()).map(|()| answer.configs)
        };
        Ok(entries(self.cluster.retry("describing settings", attempt).await?))
    }

    /// Makes all of `changes` or none, and leaves other settings as they are.
    pub async fn alter_configs(&self, resource: &ConfigResource, changes: &[ConfigChange]) -> Result<()> {
        let request =
            IncrementalAlterConfigsRequest::default().with_resources(vec![resource.to_alter(changes)]);
        let attempt = || async {
            let mut response = self.keeper(resource).await?.call(&request, 1).await?;
            let answer = response.responses.pop().ok_or_else(|| omitted(resource))?;
            resource.check(answer.error_code, answer.error_message.as_ref())
        };
        self.cluster.retry("changing settings", attempt).await
    }

    /// These settings of each of the topics that still exist.
    pub(super) async fn describe_topic_configs(
        &self,
        names: &[Arc<str>],
        keys: &[&str],
    ) -> Result<Vec<(String, Vec<ConfigEntry>)>> {
        let mut found = Vec::new();
        for names in names.chunks(TOPICS_PER_REQUEST) {
            let resources =
                names.iter().map(|name| ConfigResource::Topic(name.to_string()).to_describe(Some(keys)));
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            let asked = self.ask_controller("describing settings", &request, 4, |response| {
                for answer in &response.results {
                    check_unless_gone(answer.error_code, &answer.error_message, &answer.resource_name)?;
                }
                Ok(response.results)
            });
            let answers = asked.await?.into_iter();
            found.extend(answers.map(|answer| (answer.resource_name.to_string(), entries(answer.configs))));
        }
        Ok(found)
    }

    /// Changes each of the topics that still exist.
    pub(super) async fn alter_topic_configs(&self, topics: &[(String, Vec<ConfigChange>)]) -> Result<()> {
        for topics in topics.chunks(TOPICS_PER_REQUEST) {
            let altered =
                topics.iter().map(|(name, changes)| ConfigResource::Topic(name.clone()).to_alter(changes));
            let request = IncrementalAlterConfigsRequest::default().with_resources(altered.collect());
            self.ask_controller("changing settings", &request, 1, |response| {
                let mut answers = response.responses.iter();
                answers
                    .try_for_each(|it| check_unless_gone(it.error_code, &it.error_message, &it.resource_name))
            })
            .await?;
        }
        Ok(())
    }

    /// Only a broker itself knows, and can check, its own settings.
    async fn keeper(&self, resource: &ConfigResource) -> Result<Connection> {
        let controller = self.controller().await?;
        let ConfigResource::Broker(id) = resource else { return Ok(controller) };
        let brokers = self.cluster.brokers();
        let running: Vec<_> = brokers.iter().map(ToString::to_string).collect();
        require(
            brokers.contains(id),
            format_args!("broker {id} is not running; these are: {}", running.join(", ")),
        )?;
        self.cluster.broker(*id, Lane::Prompt).await
    }
}

fn check_unless_gone(code: i16, message: &Option<StrBytes>, topic: &str) -> Result<()> {
    match check_topic(code, message.as_ref(), topic) {
        Err(Error::UnknownTopic(_)) => Ok(()),
        outcome => outcome,
    }
}

/// Sorted by key.
fn entries(described: Vec<DescribeConfigsResourceResult>) -> Vec<ConfigEntry> {
    let entries = described.into_iter().map(|entry| ConfigEntry {
        key: entry.name.to_string(),
        value: entry.value.map(|value| value.to_string()),
        source: match entry.config_source {
            1 => ConfigSource::Topic,
            2 => ConfigSource::Broker,
            3 => ConfigSource::BrokerDefaults,
            4 => ConfigSource::Static,
            5 => ConfigSource::Default,
            _ => ConfigSource::Unknown,
        },
        read_only: entry.read_only,
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by(|one, other| one.key.cmp(&other.key));
    entries
}
