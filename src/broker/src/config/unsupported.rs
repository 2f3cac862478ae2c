//! Settings that shardlog cannot honour. Where running on would do harm (an open broker that was meant to
//! be closed, a lone broker that was meant to be one of a cluster), they are errors; the rest get a warning.

use shardlog_cluster::Settings;
use shardlog_cluster::config::{InvalidConfig, MAINTENANCE_KEY, broker_key, is_security_key, split_list};

pub(super) fn refuse_harmful(settings: &Settings) -> Result<(), InvalidConfig> {
    const ONE_NODE: &str = "describes a cluster, which shardlog forms through etcd; set etcd.endpoints, or remove it to run a single node";
    let is_alone = settings.get("etcd.endpoints").is_none_or(|list| list.is_empty());
    for (name, value) in settings.iter().filter(|(_, value)| !value.is_empty()) {
        let why = match name.as_str() {
            "zookeeper.connect" if is_alone => ONE_NODE,
            "controller.quorum.voters" | "controller.quorum.bootstrap.servers"
                if is_alone && split_list(value).count() > 1 =>
            {
                ONE_NODE
            }
            "process.roles" if !split_list(value).any(|role| role == "broker") => {
                "describes a KRaft controller, which shardlog does not need; use a broker's file"
            }
            _ if is_security_key(name)
                || (name == "security.inter.broker.protocol" && value != "PLAINTEXT") =>
            {
                "is a security setting that shardlog cannot honour; remove it to run without, on a trusted network"
            }
            _ => continue,
        };
        // The value is left out, since it may be a password.
        return Err(InvalidConfig(format!("{name} {why}")));
    }
    Ok(())
}

/// The keys that are set and change nothing.
pub(super) fn ignored(settings: &Settings) -> impl Iterator<Item = &str> {
    let is_read = |name| name != MAINTENANCE_KEY && broker_key(name).is_some_and(|it| it.key.has_effect());
    settings.keys().map(String::as_str).filter(move |name| !is_read(name))
}
