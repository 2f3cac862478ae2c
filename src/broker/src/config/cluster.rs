//! The keys that make a broker one of a cluster.

use std::time::Duration;

use shardlog_cluster::config::InvalidConfig;
use shardlog_cluster::store::{EtcdAccess, EtcdStore};
use shardlog_security::Properties;

use super::listeners::Address;
use super::source::Source;

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// Each as `http://host:port` or `https://host:port`. Empty on a single node.
    pub etcd_endpoints: Vec<String>,
    pub etcd_prefix: String,
    pub etcd_access: EtcdAccess,
    pub etcd_compaction_interval: Option<Duration>,
    pub controlled_shutdown: bool,
    /// `None` if preferred leaders are not restored.
    pub leader_imbalance_check_interval: Option<Duration>,
}

impl ClusterConfig {
    /// There must be endpoints. It connects on first use.
    pub(crate) fn etcd(&self) -> EtcdStore {
        EtcdStore::new(self.etcd_endpoints.clone(), &self.etcd_prefix, self.etcd_access.clone())
    }
}

pub(super) fn read(source: &Source) -> Result<ClusterConfig, InvalidConfig> {
    let (compaction, prefix) = ("etcd.compaction.interval.ms", "etcd.prefix");
    let imbalance_check = source.span("leader.imbalance.check.interval.seconds", Duration::from_secs(1));
    let etcd_endpoints = endpoints(source)?;
    Ok(ClusterConfig {
        etcd_access: access(source, &etcd_endpoints)?,
        etcd_endpoints,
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
            return Err(InvalidConfig(format!(
                "{KEY} has a login; move it to etcd.username and etcd.password"
            )));
        }
        let (scheme, address) = match given.strip_prefix("https://") {
            Some(address) => ("https", address),
            None => ("http", given.strip_prefix("http://").unwrap_or(given)),
        };
        let address = Address::parse(address.trim_end_matches('/'));
        match address.filter(|address| !address.host.is_empty() && address.port != 0) {
            Some(address) => Ok(format!("{scheme}://{address}")),
            None => Err(source.invalid(
                KEY,
                "write a list of http://host:port or https://host:port, such as http://127.0.0.1:2379",
            )),
        }
    };
    source.list(KEY).iter().map(url).collect()
}

fn access(source: &Source, endpoints: &[String]) -> Result<EtcdAccess, InvalidConfig> {
    let access = match (source.text("etcd.username"), source.text("etcd.password")) {
        (Some(user), Some(password)) => EtcdAccess::default().with_login(user, password),
        (None, None) => EtcdAccess::default(),
        _ => return Err(InvalidConfig("etcd.username and etcd.password go together; set both".into())),
    };
    let tls: Properties = (EtcdAccess::TLS_KEYS.iter())
        .filter_map(|&key| Some((key.to_owned(), source.text(&format!("etcd.{key}"))?.to_owned())))
        .collect();
    let is_encrypted = |endpoint: &String| endpoint.starts_with("https://");
    if let Some(key) = tls.keys().next()
        && let Some(plain) = endpoints.iter().find(|endpoint| !is_encrypted(endpoint))
    {
        return Err(InvalidConfig(format!(
            "etcd.{key} is set, but {plain} in etcd.endpoints is not encrypted; write it with https://"
        )));
    }
    if !endpoints.iter().any(is_encrypted) {
        return Ok(access);
    }
    access.with_tls(&tls).map_err(|error| InvalidConfig(error.0))
}
