//! Changing the settings of topics and groups, the dynamic ones of brokers, and the levels of features.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use shardlog_wire::BrokerId;
use shardlog_wire::ErrorCode::{InvalidConfig, InvalidRequest, PolicyViolation, UnknownTopicOrPartition};

use super::{Controller, Refusal, check_topic_name, repeated};
use crate::config::{
    self, Kind, broker_key, check_dynamic_broker_settings, check_group_settings, check_topic_settings,
    group_key, settings_bytes, split_list, topic_key,
};
use crate::record::{Digest, GroupRecord, Key, TopicRecord};
use crate::{Image, Settings};

/// The longest string in the older versions of the protocol.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
/// JSON may take six bytes for one, and the record must still fit in a transaction.
const MAX_BYTES_PER_RESOURCE: usize = 128 << 10;
const MAX_KEYS_PER_RESOURCE: usize = 1000;
const MAX_BYTES_IN_ALL_TOPICS: usize = 64 << 20;
const MAX_GROUPS: usize = 10_000;
const MAX_GROUP_ID_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    /// `None` is the defaults of all brokers.
    Broker(Option<BrokerId>),
    Group(String),
    /// The levels of the cluster's features, which the caller has checked.
    Features,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds the items that a list lacks.
    Append(String),
    Subtract(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alteration {
    pub resource: Resource,
    /// Whether the keys that are not edited go back to their defaults.
    pub replace: bool,
    pub edits: BTreeMap<String, Edit>,
}

/// The bytes that topics' settings may still take up.
pub(super) struct Room(usize);

impl Room {
    pub fn in_topics_of(image: &Image) -> Room {
        Room(MAX_BYTES_IN_ALL_TOPICS.saturating_sub(image.topic_settings_bytes()))
    }

    pub fn replace(&mut self, old: &Settings, new: &Settings) -> Result<(), Refusal> {
        self.0 = (self.0 + settings_bytes(old)).checked_sub(settings_bytes(new)).ok_or_else(|| {
            Refusal::new(
                PolicyViolation,
                format!("Topic configs would exceed {MAX_BYTES_IN_ALL_TOPICS} bytes in all."),
            )
        })?;
        Ok(())
    }
}

fn check_size(settings: &Settings) -> Result<(), Refusal> {
    let why = match settings.iter().find(|(key, value)| key.len().max(value.len()) > MAX_VALUE_BYTES) {
        Some((key, _)) => {
            format!("The config {key:.100} exceeds the maximum size of {MAX_VALUE_BYTES} bytes.")
        }
        None if settings.len() > MAX_KEYS_PER_RESOURCE
            || settings_bytes(settings) > MAX_BYTES_PER_RESOURCE =>
        {
            format!(
                "A resource may have {MAX_KEYS_PER_RESOURCE} configs, of {MAX_BYTES_PER_RESOURCE} bytes in all."
            )
        }
        None => return Ok(()),
    };
    Err(Refusal::new(InvalidConfig, why))
}

impl Alteration {
    fn applied_to(
        &self,
        old: &Settings,
        key_of: fn(&str) -> Option<config::Key>,
    ) -> Result<Settings, Refusal> {
        let mut new = if self.replace { Settings::new() } else { old.clone() };
        for (name, edit) in &self.edits {
            let list = |verb| match key_of(name).filter(|key| key.kind == Kind::List) {
                Some(key) => {
                    Ok(split_list(old.get(name).map(String::as_str).or(key.default).unwrap_or_default()))
                }
                None => Err(Refusal::new(
                    InvalidConfig,
                    format!("Can't {verb} to key {name} because its type is not LIST."),
                )),
            };
            let joined = |items: IndexSet<&str>| Vec::from_iter(items).join(",");
            match edit {
                Edit::Set(value) => new.insert(name.clone(), value.clone()),
                Edit::Delete => new.remove(name),
                Edit::Append(more) => new.insert(
                    name.clone(),
                    joined(list("APPEND")?.chain(more.split(',').map(str::trim)).collect()),
                ),
                Edit::Subtract(gone) => {
                    let items: IndexSet<&str> = list("SUBTRACT")?.collect();
                    // As in Kafka, an item with spaces around it matches nothing.
                    new.insert(name.clone(), joined(&items - &gone.split(',').collect::<IndexSet<_>>()))
                }
            };
        }
        Ok(new)
    }
}

impl Controller<'_> {
    /// Each alteration happens wholly or not at all.
    pub fn alter_settings(&mut self, alterations: &[Alteration]) -> Vec<Result<(), Refusal>> {
        let repeats = repeated(alterations.iter().map(|alteration| &alteration.resource));
        let mut room = Room::in_topics_of(&self.view.image);
        let mut groups = self.view.image.groups.size();
        let alter = |alteration: &Alteration| match &alteration.resource {
            resource if repeats.contains(resource) => {
                Err(Refusal::new(InvalidRequest, "Each resource must appear at most once."))
            }
            Resource::Topic(name) => self.alter_topic(name, alteration, &mut room),
            Resource::Broker(broker) => self.alter_broker(*broker, alteration),
            Resource::Group(group) => self.alter_group(group, alteration, &mut groups),
            Resource::Features => {
                let levels = alteration.applied_to(&self.view.image.features, |_| None)?;
                self.plan.put(Key::Features, &levels);
                Ok(())
            }
        };
        alterations.iter().map(alter).collect()
    }

    fn alter_topic(&mut self, name: &str, alteration: &Alteration, room: &mut Room) -> Result<(), Refusal> {
        if name.is_empty() {
            return Err(Refusal::new(InvalidRequest, "Default topic resources are not allowed."));
        }
        let (topic, none) = (self.view.image.topic(name), Settings::new());
        let old = topic.map_or(&none, |topic| &topic.settings);
        let settings = alteration.applied_to(old, |name| Some(topic_key(name)?.key))?;
        check_topic_name(name)?;
        self.check_topic(&settings)?;
        let topic = topic.ok_or_else(|| {
            Refusal::new(UnknownTopicOrPartition, format!("The topic '{name}' does not exist."))
        })?;
        if settings != *old {
            room.replace(old, &settings)?;
            self.plan.put(Key::Topic(topic.id), &TopicRecord { settings, ..TopicRecord::of(topic) });
        }
        Ok(())
    }

    fn alter_broker(&mut self, broker: Option<BrokerId>, alteration: &Alteration) -> Result<(), Refusal> {
        let image = &self.view.image;
        let old = image.dynamic_settings(broker);
        let mut settings = alteration.applied_to(old, |name| Some(broker_key(name)?.key))?;
        super::maintenance::tidy(broker, &mut settings)?;
        check_size(&settings)?;
        let weaker = [image.dynamic_settings(None), &self.policy.settings];
        check_dynamic_broker_settings(&settings, &weaker[usize::from(broker.is_none())..])
            .map_err(|error| Refusal::new(InvalidRequest, error.0))?;
        if settings != *old {
            self.plan.put(Key::BrokerSettings(broker), &settings);
        }
        Ok(())
    }

    /// `count` is that of the groups with settings.
    fn alter_group(
        &mut self,
        group: &str,
        alteration: &Alteration,
        count: &mut usize,
    ) -> Result<(), Refusal> {
        if group.is_empty() {
            return Err(Refusal::new(InvalidRequest, "Default group resources are not allowed."));
        }
        let (old, key) = (self.view.image.group_settings(group), Key::GroupSettings(Digest::of(group)));
        let settings =
            alteration.applied_to(old.unwrap_or(&Settings::new()), |name| Some(*group_key(name)?.key))?;
        let settings = check_group_settings(&settings, &self.policy.settings)
            .map_err(|it| Refusal::new(InvalidConfig, it.0))?;
        *count += usize::from(old.is_none() && !settings.is_empty());
        match old {
            Some(_) if settings.is_empty() => self.plan.delete(key),
            None if settings.is_empty() => {}
            None if *count > MAX_GROUPS || group.len() > MAX_GROUP_ID_BYTES => {
                let why = format!(
                    "{MAX_GROUPS} groups may have configs, with ids of up to {MAX_GROUP_ID_BYTES} bytes."
                );
                return Err(Refusal::new(PolicyViolation, why));
            }
            _ => self.plan.put(key, &GroupRecord { group: group.to_owned(), settings }),
        }
        Ok(())
    }

    pub(super) fn initial_settings(
        &self,
        given: &BTreeMap<String, Option<String>>,
    ) -> Result<Settings, Refusal> {
        let nulls: Vec<&str> =
            given.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| &**key).collect();
        if !nulls.is_empty() {
            let why = format!("Null value not supported for topic configs: {}", nulls.join(","));
            return Err(Refusal::new(InvalidConfig, why));
        }
        let settings = given.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect();
        self.check_topic(&settings).map(|()| settings)
    }

    fn check_topic(&self, settings: &Settings) -> Result<(), Refusal> {
        check_size(settings)?;
        let layers = self.view.image.setting_layers(self.policy.node_id, &self.policy.settings);
        check_topic_settings(settings, &layers).map_err(|error| Refusal::new(InvalidConfig, error.0))
    }
}
