//! `listeners`, `advertised.listeners` and `http.listener`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use shardlog_cluster::config::{InvalidConfig, split_list};
use shardlog_security::Protocol;

use super::source::Source;

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Without brackets. Empty means every interface or, when advertised, the machine's name.
    pub host: String,
    /// 0 lets the kernel choose or, when advertised, stands for the port that was bound.
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub protocol: Protocol,
    pub address: Address,
    pub advertised: Address,
}

impl Address {
    pub(super) fn parse(text: &str) -> Option<Address> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_host =
            host.len() < 256 && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c));
        is_host.then_some(Address { host: host.to_owned(), port: port.parse().ok()? })
    }

    fn is_wildcard(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Address { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub(super) fn http(source: &Source) -> Result<Option<Address>, InvalidConfig> {
    match source.text("http.listener").unwrap_or_default() {
        off if off.eq_ignore_ascii_case("off") => Ok(None),
        text => Address::parse(text).map(Some).ok_or_else(|| {
            source.invalid("http.listener", "write host:port, such as 127.0.0.1:9644, or off")
        }),
    }
}

/// The listeners for clients. Those of a KRaft controller, which Kafka's stock file has, are left out.
pub(super) fn for_clients(source: &Source) -> Result<Vec<Listener>, InvalidConfig> {
    let bound = named_addresses(source, "listeners")?;
    if bound.is_empty() {
        return Err(source.invalid("listeners", "add a listener for clients, such as PLAINTEXT://:9092"));
    }
    let mut advertised: BTreeMap<_, _> =
        named_addresses(source, "advertised.listeners")?.into_iter().collect();
    let mut listeners = Vec::new();
    for (name, address) in bound {
        let protocol = protocol_of(source, &name)?;
        let advertised = match advertised.remove(&name) {
            Some(given) if given.is_wildcard() => {
                let why = "clients cannot connect to a wildcard address; give this machine's name or address";
                return Err(source.invalid("advertised.listeners", why));
            }
            Some(given) => given,
            None if address.is_wildcard() => Address { host: String::new(), ..address },
            None => address.clone(),
        };
        listeners.push(Listener { name, protocol, address, advertised });
    }
    match advertised.into_keys().next() {
        Some(name) => {
            Err(source.invalid("advertised.listeners", &format!("{name} is not in listeners; add it there")))
        }
        None => Ok(listeners),
    }
}

/// The listener that other brokers connect to.
pub(super) fn between_brokers<'a>(
    source: &Source,
    listeners: &'a [Listener],
) -> Result<&'a Listener, InvalidConfig> {
    const KEYS: [&str; 2] = ["inter.broker.listener.name", "security.inter.broker.protocol"];
    let named = |name: &str| listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let Some(key) = KEYS.into_iter().find(|key| source.is_set(key)) else {
        return Ok(named("PLAINTEXT").unwrap_or(&listeners[0]));
    };
    let name = source.text(key).unwrap_or_default();
    // Kafka's default may be spelt out beside a listener of any name.
    let by_protocol = || listeners.iter().find(|it| key == KEYS[1] && it.protocol.name() == name);
    let chosen = named(name).or_else(by_protocol);
    let chosen = chosen.ok_or_else(|| source.invalid(key, "give the name of one of listeners"))?;
    if key == KEYS[0] && source.is_set(KEYS[1]) && source.text(KEYS[1]) != Some(chosen.protocol.name()) {
        return Err(
            source.invalid(KEYS[1], &format!("{key} names a listener with another; set only one of the two"))
        );
    }
    Ok(chosen)
}

fn named_addresses(source: &Source, key: &str) -> Result<Vec<(String, Address)>, InvalidConfig> {
    let of_controller = source.list("controller.listener.names");
    let mut found: Vec<(String, Address)> = Vec::new();
    for entry in source.list(key) {
        let (name, address) = entry
            .split_once("://")
            .filter(|(name, _)| !name.is_empty())
            .and_then(|(name, address)| Some((name.to_ascii_uppercase(), Address::parse(address)?)))
            .ok_or_else(|| {
                source.invalid(key, "write NAME://host:port, such as PLAINTEXT://127.0.0.1:9092")
            })?;
        if found.iter().any(|(other, _)| *other == name) {
            return Err(
                source.invalid(key, &format!("{name} appears twice; give each listener its own name"))
            );
        }
        if !of_controller.iter().any(|other| other.eq_ignore_ascii_case(&name)) {
            found.push((name, address));
        }
    }
    Ok(found)
}

fn protocol_of(source: &Source, listener: &str) -> Result<Protocol, InvalidConfig> {
    const KEY: &str = "listener.security.protocol.map";
    let found = split_list(source.text(KEY).unwrap_or_default())
        .filter_map(|entry| entry.split_once(':'))
        .find_map(|(name, protocol)| name.trim().eq_ignore_ascii_case(listener).then_some(protocol.trim()));
    let name = found.ok_or_else(|| {
        source.invalid("listeners", &format!("{listener} has no protocol; add {listener}:PLAINTEXT to {KEY}"))
    })?;
    Protocol::parse(&name.to_ascii_uppercase())
        .ok_or_else(|| source.invalid(KEY, "a protocol is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"))
}
