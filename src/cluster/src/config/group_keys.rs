//! The settings that one KIP-848 group may have, in place of the broker's.

use super::{InvalidConfig, Key, Kind, Settings, broker_key};

pub struct GroupKey {
    pub key: &'static Key,
    /// The broker's keys for its default, and for the least and the most that it may be.
    pub default: &'static str,
    bounds: [&'static str; 2],
}

pub static GROUP_KEYS: [GroupKey; 2] = [
    GroupKey {
        key: &Key::new(
            "consumer.heartbeat.interval.ms",
            Kind::Int,
            "5000",
            "How often the members heartbeat.",
        )
        .at_least(1),
        default: "group.consumer.heartbeat.interval.ms",
        bounds: ["group.consumer.min.heartbeat.interval.ms", "group.consumer.max.heartbeat.interval.ms"],
    },
    GroupKey {
        key: &Key::new("consumer.session.timeout.ms", Kind::Int, "45000", "How long a member may be silent.")
            .at_least(1),
        default: "group.consumer.session.timeout.ms",
        bounds: ["group.consumer.min.session.timeout.ms", "group.consumer.max.session.timeout.ms"],
    },
];

pub fn group_key(name: &str) -> Option<&'static GroupKey> {
    GROUP_KEYS.iter().find(|known| known.key.name == name)
}

/// Checks a group's settings over a broker's, and returns them in their normal form.
pub fn check_group_settings(group: &Settings, broker: &Settings) -> Result<Settings, InvalidConfig> {
    let normal = |(name, text): (&String, &String)| {
        let known =
            group_key(name).ok_or_else(|| InvalidConfig(format!("Unknown group config name: {name}")))?;
        Ok((name.clone(), known.key.parse(text)?.to_string()))
    };
    let group = group.iter().map(normal).collect::<Result<_, _>>()?;
    check_group_timing(&group, broker).map(|()| group)
}

/// The values must have been checked one by one.
pub fn check_group_timing(group: &Settings, broker: &Settings) -> Result<(), InvalidConfig> {
    let of_broker = |name: &str| {
        let key = broker_key(name)?.key;
        key.parse(broker.get(name).map(String::as_str).or(key.default)?).ok()?.integer()
    };
    let [heartbeat, session] = GROUP_KEYS.each_ref().map(|known| {
        let (name, value) = match group.get(known.key.name) {
            Some(text) => (known.key.name, text.parse().ok()),
            None => (known.default, of_broker(known.default)),
        };
        match known.bounds {
            [least, _] if value < of_broker(least) => {
                Err(InvalidConfig(format!("{name} must be at least {least}")))
            }
            [_, most] if value > of_broker(most) => {
                Err(InvalidConfig(format!("{name} must be no more than {most}")))
            }
            _ => Ok((name, value)),
        }
    });
    let (heartbeat, session) = (heartbeat?, session?);
    if session.1 <= heartbeat.1 {
        return Err(InvalidConfig(format!("{} must be greater than {}", session.0, heartbeat.0)));
    }
    Ok(())
}
