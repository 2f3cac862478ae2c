//! `listeners`, `advertised.listeners` and `http.listener`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use shardlog_cluster::config::{InvalidConfig, split_list};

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
        require_plaintext(source, &name)?;
        let advertised = match advertised.remove(&name) {
            Some(given) if given.is_wildcard() => {
                let why = "clients cannot connect to a wildcard address; give this machine's name or address";
                return Err(source.invalid("advertised.listeners", why));
            }
            Some(given) => given,
            None if address.is_wildcard() => Address { host: String::new(), ..address },
            None => address.clone(),
        };
        listeners.push(Listener { name, address, advertised });
    }
    match advertised.into_keys().next() {
        Some(name) => {
            Err(source.invalid("advertised.listeners", &format!("{name} is not in listeners; add it there")))
        }
        None => Ok(listeners),
    }
}

/// The name of the listener that other brokers connect to.
pub(super) fn between_brokers(source: &Source, listeners: &[Listener]) -> Result<String, InvalidConfig> {
    const KEY: &str = "inter.broker.listener.name";
    let named = |name: &str| listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let chosen = match source.text(KEY) {
        Some(name) => named(name).ok_or_else(|| source.invalid(KEY, "give the name of one of listeners"))?,
        None => named("PLAINTEXT").unwrap_or(&listeners[0]),
    };
    Ok(chosen.name.clone())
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

fn require_plaintext(source: &Source, listener: &str) -> Result<(), InvalidConfig> {
    let map = source.text("listener.security.protocol.map").unwrap_or_default();
    let protocol = split_list(map)
        .filter_map(|entry| entry.split_once(':'))
        .find_map(|(name, protocol)| name.trim().eq_ignore_ascii_case(listener).then_some(protocol.trim()));
    let why = match protocol {
        Some(protocol) if protocol.eq_ignore_ascii_case("PLAINTEXT") => return Ok(()),
        Some(protocol) => format!(
            "{listener} uses {protocol}, but shardlog has no TLS or SASL; use PLAINTEXT on a trusted network"
        ),
        None => {
            format!("{listener} has no protocol; add {listener}:PLAINTEXT to listener.security.protocol.map")
        }
    };
    Err(source.invalid("listeners", &why))
}
