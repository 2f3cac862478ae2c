//! Settings as the config APIs show them: each with its value, its source, and the values beneath it.

use std::collections::BTreeSet;

use shardlog_cluster::config::{GROUP_KEYS, Key, Kind, TOPIC_KEYS, TopicKey, broker_key, broker_keys};
use shardlog_cluster::{Refusal, Settings};
use shardlog_wire::{BrokerId, ErrorCode};

use crate::security::On;

/// The protocol's numbers for the kinds of thing that have settings.
pub mod resource_type {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
    pub const BROKER_LOGGER: i8 = 8;
    pub const CLIENT_METRICS: i8 = 16;
    pub const GROUP: i8 = 32;
}

/// Where a value was set, in the protocol's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicDefault = 3,
    Static = 4,
    Default = 5,
    Group = 8,
}

/// A broker's settings, as `Config::layers` gives them.
pub type Layers<'a> = [&'a Settings; 3];
const LAYER_SOURCES: [Source; 3] = [Source::DynamicBroker, Source::DynamicDefault, Source::Static];

/// One place where a key has a value.
pub struct Setting<'a> {
    pub name: &'a str,
    pub value: String,
    pub source: Source,
}

pub struct Entry<'a> {
    pub name: &'a str,
    /// `None` for a key that shardlog does not know. Its values may be secrets, and must not be shown.
    pub key: Option<&'static Key>,
    pub value: Option<String>,
    pub read_only: bool,
    /// Strongest first.
    pub synonyms: Vec<Setting<'a>>,
}

impl Entry<'_> {
    pub fn is_secret(&self) -> bool {
        self.key.is_none_or(|key| key.kind == Kind::Password)
    }

    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |setting| setting.source)
    }
}

/// The broker that a resource names, which must be this one; `None` for the defaults of all.
pub fn named_broker(name: &str, me: BrokerId) -> Result<Option<BrokerId>, Refusal> {
    match name.parse() {
        _ if name.is_empty() => Ok(None),
        Ok(id) if BrokerId(id) == me => Ok(Some(me)),
        _ => Err(Refusal::new(
            ErrorCode::InvalidRequest,
            format!("Unexpected broker id, expected {me} or empty string, but received {name}"),
        )),
    }
}

/// What a client needs rights on, to see or change a resource's settings.
pub fn guarded_by(resource_type: i8, name: &str) -> On<'_> {
    match resource_type {
        resource_type::TOPIC => On::Topic(name),
        resource_type::GROUP => On::Group(name),
        _ => On::Cluster,
    }
}

pub fn unsupported_type(resource_type: i8) -> Refusal {
    let why =
        format!("Unsupported resource type {resource_type}: only topics, groups and brokers have configs.");
    Refusal::new(ErrorCode::InvalidRequest, why)
}

pub fn topic_entries<'a>(topic: &'a Settings, layers: Layers<'a>) -> impl Iterator<Item = Entry<'a>> {
    resolved(topic, layers).map(move |(known, value)| {
        let name = known.key.name;
        let own =
            topic.contains_key(name).then(|| Setting { name, value: value.clone(), source: Source::Topic });
        let inherited = known.synonyms.first().map(|synonym| broker_synonyms(synonym.name, layers));
        let synonyms = own.into_iter().chain(inherited.unwrap_or_default()).collect();
        Entry { name, key: Some(&known.key), value: Some(value), read_only: false, synonyms }
    })
}

pub fn group_entries<'a>(group: Option<&'a Settings>, layers: Layers<'a>) -> impl Iterator<Item = Entry<'a>> {
    GROUP_KEYS.iter().map(move |known| {
        let name = known.key.name;
        let own = group.and_then(|it| it.get(name)).map(|value| Setting {
            name,
            value: value.clone(),
            source: Source::Group,
        });
        let synonyms: Vec<_> = own.into_iter().chain(broker_synonyms(known.default, layers)).collect();
        Entry {
            name,
            key: Some(known.key),
            value: synonyms.first().map(|it| it.value.clone()),
            read_only: false,
            synonyms,
        }
    })
}

/// For the reply to a creation, where Kafka gives a topic's own values as they were typed.
pub fn initial_topic_entries(topic: &Settings, layers: Layers) -> impl Iterator<Item = Setting<'static>> {
    resolved(topic, layers).map(move |(known, value)| {
        let name = known.key.name;
        let inherited_from = known.synonyms.iter().find_map(|synonym| {
            layers.iter().position(|layer| layer.contains_key(synonym.name)).map(|index| LAYER_SOURCES[index])
        });
        match topic.get(name) {
            Some(typed) => Setting { name, value: typed.clone(), source: Source::Topic },
            None => Setting { name, value, source: inherited_from.unwrap_or(Source::Default) },
        }
    })
}

/// The one key without a default is for tests, and is shown only where it is set.
fn resolved(topic: &Settings, layers: Layers) -> impl Iterator<Item = (&'static TopicKey, String)> {
    TOPIC_KEYS.iter().filter_map(move |known| Some((known, known.resolve(topic, &layers)?.to_string())))
}

/// Every key that shardlog knows, and every other that is set.
pub fn broker_entries<'a>(me: BrokerId, layers: Layers<'a>) -> impl Iterator<Item = Entry<'a>> {
    let set = layers.into_iter().flat_map(|layer| layer.keys().map(String::as_str));
    let names: BTreeSet<&str> = set.chain(broker_keys().map(|known| known.key.name)).collect();
    names.into_iter().map(move |name| match broker_entry(name, layers) {
        entry if matches!(name, "node.id" | "broker.id") => Entry { value: Some(me.to_string()), ..entry },
        entry => entry,
    })
}

/// Only what is set as a dynamic default.
pub fn default_broker_entries(defaults: &Settings) -> impl Iterator<Item = Entry<'_>> {
    static NONE: Settings = Settings::new();
    defaults.keys().map(|name| {
        let mut entry = broker_entry(name, [&NONE, defaults, &NONE]);
        entry.synonyms.retain(|setting| setting.source == Source::DynamicDefault);
        entry
    })
}

fn broker_entry<'a>(name: &'a str, layers: Layers<'a>) -> Entry<'a> {
    let (known, synonyms) = (broker_key(name), broker_synonyms(name, layers));
    let parsed = known.zip(synonyms.first()).and_then(|(known, first)| known.key.parse(&first.value).ok());
    Entry {
        name,
        key: known.map(|known| &known.key),
        value: parsed
            .filter(|_| known.is_some_and(|it| it.key.kind != Kind::Password))
            .map(|it| it.to_string()),
        read_only: !known.is_some_and(|known| known.dynamic),
        synonyms,
    }
}

/// The values of a broker key and of those that give the same thing in other units, layer by layer. As in
/// Kafka the list starts at the key's own first value, and so is empty if it has none.
fn broker_synonyms<'a>(name: &'a str, layers: Layers<'a>) -> Vec<Setting<'a>> {
    let family =
        TOPIC_KEYS.iter().map(|topic| topic.synonyms).find(|family| family.iter().any(|it| it.name == name));
    let names =
        family.map_or_else(|| vec![name], |family| family.iter().map(|synonym| synonym.name).collect());
    let set = layers.into_iter().zip(LAYER_SOURCES).flat_map(|(layer, source)| {
        names.iter().filter_map(move |&name| Some(Setting { name, value: layer.get(name)?.clone(), source }))
    });
    let defaults = names.iter().filter_map(|&name| {
        Some(Setting { name, value: broker_key(name)?.key.default?.to_owned(), source: Source::Default })
    });
    set.chain(defaults).skip_while(|setting| setting.name != name).collect()
}
