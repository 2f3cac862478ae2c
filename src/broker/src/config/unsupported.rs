//! Settings that shardlog cannot honour. Where running on would do harm (a lone broker that was meant to be one of
//! a cluster), they are errors; the rest get a warning. `security` judges its own.

use shardlog_cluster::Settings;
use shardlog_cluster::config::{InvalidConfig, MAINTENANCE_KEY, broker_key, is_security_key, split_list};

use super::Security;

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
            _ => continue,
        };
        return Err(InvalidConfig(format!("{name} {why}")));
    }
    Ok(())
}

/// Whether a key that is set changes nothing.
pub(super) fn is_ignored(name: &str, security: &Security) -> bool {
    match is_security_key(name) {
        true => security.idle_keys.contains(name),
        false => name == MAINTENANCE_KEY || !broker_key(name).is_some_and(|it| it.key.has_effect()),
    }
}
