//! Each listener's TLS and logins, and the authorizer. Reading these opens their files, and may fetch keys.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use shardlog_cluster::Settings;
use shardlog_cluster::access::User;
use shardlog_cluster::config::{InvalidConfig, LISTENER_KEYS, broker_key, is_security_key};
use shardlog_security::sasl::Logins;
use shardlog_security::scram::{self, Credential, Hash};
use shardlog_security::tls::ServerTls;
use shardlog_security::{ClientSecurity, Mechanism, Protocol, SecurityError};

use super::Listener;
use super::source::Source;

const PREFIX: &str = "listener.name.";
const MAX_CONNECTIONS: &str = "max.connections";
const AUTHORIZERS: [&str; 2] =
    ["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];

#[derive(Debug)]
pub struct Security {
    /// In the order of `Config::listeners`.
    pub doors: Vec<Door>,
    pub authorizer: Option<Authorizer>,
    pub first_user: Option<User>,
    pub failed_login_delay: Duration,
    pub quota_window: Duration,
    /// The keys that are set, and that nothing here uses.
    pub(super) idle_keys: BTreeSet<String>,
}

/// What a connection to one listener must pass.
pub struct Door {
    pub tls: Option<ServerTls>,
    pub logins: Option<Arc<Logins>>,
    pub longest_session: Option<Duration>,
    pub max_login_frame_bytes: usize,
    pub max_connections: usize,
}

#[derive(Debug)]
pub struct Authorizer {
    pub super_users: BTreeSet<String>,
    /// `allow.everyone.if.no.acl.found`.
    pub allows_unguarded: bool,
}

impl Security {
    pub(super) fn read(source: &Source, listeners: &[Listener]) -> Result<Security, InvalidConfig> {
        let idle_keys = check_keys(source, listeners)?;
        Ok(Security {
            doors: listeners.iter().map(|it| Door::read(source.0, it)).collect::<Result<_, _>>()?,
            authorizer: authorizer(source)?,
            first_user: first_user(source)?,
            failed_login_delay: source.millis("connection.failed.authentication.delay.ms"),
            quota_window: source.span("quota.window.size.seconds", Duration::from_secs(1)),
            idle_keys,
        })
    }
}

impl Door {
    fn read(all: &Settings, listener: &Listener) -> Result<Door, InvalidConfig> {
        let (settings, protocol) = (settings_of(all, listener), listener.protocol);
        let (source, blame) = (Source(&settings), blame(listener));
        let reauth = "connections.max.reauth.ms";
        Ok(Door {
            tls: protocol.has_tls().then(|| ServerTls::load(&settings)).transpose().map_err(&blame)?,
            logins: (protocol.has_sasl().then(|| Logins::load(&settings).map(Arc::new)))
                .transpose()
                .map_err(&blame)?,
            longest_session: source.positive(reauth).map(|_| source.millis(reauth)),
            max_login_frame_bytes: source.number("sasl.server.max.receive.size"),
            max_connections: source.number(MAX_CONNECTIONS),
        })
    }
}

impl fmt::Debug for Door {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Door").finish_non_exhaustive()
    }
}

/// How this broker connects to the others: with the settings of the listener that they use for it.
pub(super) fn between_brokers(source: &Source, listener: &Listener) -> Result<ClientSecurity, InvalidConfig> {
    const KEY: &str = "sasl.mechanism.inter.broker.protocol";
    let mut settings = settings_of(source.0, listener);
    if listener.protocol.has_sasl() {
        let name = source.text(KEY).unwrap_or_default();
        if !Source(&settings).list("sasl.enabled.mechanisms").iter().any(|enabled| enabled == name) {
            return Err(
                source.invalid(KEY, "choose one of the inter-broker listener's sasl.enabled.mechanisms")
            );
        }
        let own = Vec::from_iter(with_prefix(&settings, &format!("{}.", name.to_ascii_lowercase())));
        settings.extend(own);
        settings.insert("sasl.mechanism".into(), name.into());
    }
    settings.insert("security.protocol".into(), listener.protocol.name().into());
    ClientSecurity::load(&settings).map_err(|error| {
        InvalidConfig(format!(
            "this broker cannot connect to the others' listener {}: {error}",
            listener.name
        ))
    })
}

fn blame(listener: &Listener) -> impl Fn(SecurityError) -> InvalidConfig {
    |error| InvalidConfig(format!("listener {}: {error}", listener.name))
}

fn prefix_of(listener: &str) -> String {
    format!("{PREFIX}{}.", listener.to_ascii_lowercase())
}

fn with_prefix(settings: &Settings, prefix: &str) -> impl Iterator<Item = (String, String)> {
    settings
        .iter()
        .filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), value.clone())))
}

/// A listener's own settings, laid over those of all.
fn settings_of(all: &Settings, listener: &Listener) -> Settings {
    let is_common = |name: &str| match name {
        // As in Kafka: a login already says who the client is.
        "ssl.client.auth" => listener.protocol == Protocol::Ssl,
        _ => LISTENER_KEYS.iter().any(|key| key.name == name),
    };
    let common =
        all.iter().filter(|(name, _)| is_common(name)).map(|(name, value)| (name.clone(), value.clone()));
    common.chain(with_prefix(all, &prefix_of(&listener.name))).collect()
}

/// Refuses the security keys that cannot be honoured, and returns those that have nothing to act on.
fn check_keys(source: &Source, listeners: &[Listener]) -> Result<BTreeSet<String>, InvalidConfig> {
    let of_controller = source.list("controller.listener.names");
    let any = |has: fn(Protocol) -> bool| listeners.iter().any(|listener| has(listener.protocol));
    let mut idle = BTreeSet::new();
    for (name, text) in source.0.iter().filter(|(name, _)| is_security_key(name)) {
        // The value is left out, since it may be a password.
        let refuse = |why: &str| Err(InvalidConfig(format!("{name} {why}")));
        let own = listeners.iter().find_map(|it| Some((it, name.strip_prefix(&prefix_of(&it.name))?)));
        let key = own.map_or(&name[..], |(_, rest)| without_mechanism(rest));
        let may_be_own = key == MAX_CONNECTIONS || LISTENER_KEYS.iter().any(|known| known.name == key);
        let has = |has: fn(Protocol) -> bool| own.map_or_else(|| any(has), |(it, _)| has(it.protocol));
        let is_used = match broker_key(key).filter(|_| own.is_none() || may_be_own) {
            Some(known) => {
                known.key.parse(text)?;
                let is_used = match key {
                    "ssl.client.auth" if own.is_none() => any(|protocol| protocol == Protocol::Ssl),
                    "super.users" | "allow.everyone.if.no.acl.found" => {
                        source.is_set("authorizer.class.name")
                    }
                    "sasl.scram.first.user" | "sasl.scram.first.password" => true,
                    _ if key.starts_with("ssl.") => has(Protocol::has_tls),
                    _ if key.starts_with("sasl.") => has(Protocol::has_sasl),
                    _ => true,
                };
                if !is_used && !text.is_empty() && !any(|protocol| protocol != Protocol::Plaintext) {
                    return refuse(
                        "would protect nothing, as every listener is PLAINTEXT; add a secure one, or remove it",
                    );
                }
                is_used
            }
            None if text.is_empty() || of_controller.iter().any(|it| name.starts_with(&prefix_of(it))) => {
                false
            }
            None if own.is_none() && name.starts_with(PREFIX) => {
                return refuse("is for none of listeners; write the listener's name there, in lower case");
            }
            // Such as the threads or buffers of one listener.
            None if !is_security_key(key) && broker_key(key).is_some() => false,
            None => return refuse("is a security setting that shardlog cannot honour; see docs/security.md"),
        };
        idle.extend((!is_used).then(|| name.clone()));
    }
    Ok(idle)
}

fn without_mechanism(key: &str) -> &str {
    let is_mechanism = |name: &str| Mechanism::parse(&name.to_ascii_uppercase()).is_some();
    let split = key.split_once('.').filter(|(first, rest)| is_mechanism(first) && rest.starts_with("sasl."));
    split.map_or(key, |(_, rest)| rest)
}

fn authorizer(source: &Source) -> Result<Option<Authorizer>, InvalidConfig> {
    let Some(class) = source.text("authorizer.class.name") else { return Ok(None) };
    if !AUTHORIZERS.contains(&class) {
        let why = format!("shardlog runs no Java classes; it has only {}", AUTHORIZERS[0]);
        return Err(source.invalid("authorizer.class.name", &why));
    }
    let listed = source.text("super.users").unwrap_or_default().split(';').map(str::trim);
    let super_users: BTreeSet<_> = listed.filter(|it| !it.is_empty()).map(str::to_owned).collect();
    if !super_users.iter().all(|principal| principal.contains(':')) {
        return Err(source.invalid("super.users", "write principals such as User:ann;User:bob"));
    }
    Ok(Some(Authorizer { super_users, allows_unguarded: source.flag("allow.everyone.if.no.acl.found") }))
}

fn first_user(source: &Source) -> Result<Option<User>, InvalidConfig> {
    match (source.text("sasl.scram.first.user"), source.text("sasl.scram.first.password")) {
        (None, None) => Ok(None),
        (Some(name), Some(password)) => {
            let credential =
                |hash| (hash, Credential::from_password(hash, password, *scram::ITERATIONS.start()));
            Ok(Some(User {
                name: name.into(),
                credentials: [Hash::Sha256, Hash::Sha512].map(credential).into(),
            }))
        }
        _ => Err(InvalidConfig(
            "set both sasl.scram.first.user and sasl.scram.first.password, or neither".into(),
        )),
    }
}
