//! `shard.balance` and `shard.reserved`.

use std::collections::BTreeMap;

use shardlog_cluster::config::InvalidConfig;

use super::Source;

#[derive(Clone, Debug)]
pub struct BalancingConfig {
    pub is_automatic: bool,
    /// The shards that each topic has to itself, or shares only with others named here.
    pub reserved: BTreeMap<String, Vec<usize>>,
}

impl BalancingConfig {
    pub(super) fn read(source: &Source) -> Result<Self, InvalidConfig> {
        let mut reserved = BTreeMap::<_, Vec<_>>::new();
        for item in source.list("shard.reserved") {
            let (topic, shards) = reservation(&item).ok_or_else(|| {
                source.invalid("shard.reserved", "write topics with their shards, such as quotes:0-1,ticks:2")
            })?;
            reserved.entry(topic.to_owned()).or_default().extend(shards);
        }
        Ok(Self { is_automatic: source.text("shard.balance") != Some("off"), reserved })
    }
}

fn reservation(item: &str) -> Option<(&str, impl Iterator<Item = usize>)> {
    let (topic, shards) = item.split_once(':')?;
    let (first, last) = shards.split_once('-').unwrap_or((shards, shards));
    let (topic, first, last) = (topic.trim(), first.trim().parse::<u16>().ok()?, last.trim().parse().ok()?);
    let is_name = !topic.is_empty() && topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    (is_name && first <= last).then(|| (topic, (first..=last).map(usize::from)))
}
