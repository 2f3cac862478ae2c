//! The keys that make a broker one of a cluster.

use std::time::Duration;

use shardlog_cluster::config::InvalidConfig;

use super::listeners::Address;
use super::source::Source;

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// Each as `http://host:port`. Empty on a single node.
    pub etcd_endpoints: Vec<String>,
    pub etcd_prefix: String,
    pub etcd_compaction_interval: Option<Duration>,
    pub controlled_shutdown: bool,
    /// `None` if preferred leaders are not restored.
    pub leader_imbalance_check_interval: Option<Duration>,
}

pub(super) fn read(source: &Source) -> Result<ClusterConfig, InvalidConfig> {
    let (compaction, prefix) = ("etcd.compaction.interval.ms", "etcd.prefix");
    let imbalance_check = source.span("leader.imbalance.check.interval.seconds", Duration::from_secs(1));
    Ok(ClusterConfig {
        etcd_endpoints: endpoints(source)?,
        etcd_prefix: (source.text(prefix).map(str::to_owned))
            .ok_or_else(|| source.invalid(prefix, "give the cluster's keys a place, such as /shardlog"))?,
        etcd_compaction_interval: source.positive(compaction).map(|_| source.millis(compaction)),
        controlled_shutdown: source.flag("controlled.shutdown.enable"),
        leader_imbalance_check_interval: source
            .flag("auto.leader.rebalance.enable")
            .then_some(imbalance_check),
    })
}

fn endpoints(source: &Source) -> Result<Vec<String>, InvalidConfig> {
    const KEY: &str = "etcd.endpoints";
    let url = |given: &String| {
        if given.contains('@') {
            // The value is left out, since it holds a password.
            return Err(InvalidConfig(format!("{KEY} has a login, which shardlog cannot use; remove it")));
        } else if given.starts_with("https://") {
            return Err(source.invalid(KEY, "shardlog has no TLS; use http:// on a trusted network"));
        }
        let address = Address::parse(given.strip_prefix("http://").unwrap_or(given).trim_end_matches('/'));
        match address.filter(|address| !address.host.is_empty() && address.port != 0) {
            Some(address) => Ok(format!("http://{address}")),
            None => {
                Err(source.invalid(KEY, "write a list of http://host:port, such as http://127.0.0.1:2379"))
            }
        }
    };
    source.list(KEY).iter().map(url).collect()
}
