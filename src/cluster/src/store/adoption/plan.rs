//! The metadata that the brokers' reports call for. No I/O.
//!
//! Nothing in it permits a broker to delete or cut a log. It names no leader: every replica is a holder from an earlier
//! life, so the controller waits for them all and elects the longest, as after a power cut.

use std::collections::BTreeMap;
use std::sync::Arc;

use shardlog_wire::{BrokerId, LeaderEpoch, TopicId};

use super::copies::{Replica, sort_out};
use super::{HELD, Report};
use crate::config::topic_key;
use crate::record::{Key, TopicRecord};
use crate::store::Op;
use crate::{
    Generation, Holder, Image, Issued, Partition, PartitionEpoch, PartitionId, Settings, Topic,
    is_internal_topic,
};

/// For what was issued in the moments before a power cut, or seen only by a broker that is gone.
const EPOCH_MARGIN: i32 = 1000;
const PRODUCER_ID_MARGIN: i64 = 1 << 32;

#[derive(Debug)]
pub struct Adopted {
    pub cluster_id: String,
    /// Sorted by name.
    pub topics: Vec<AdoptedTopic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// etcd had the topic, and its settings.
    Store,
    Disks,
}

#[derive(Debug)]
pub struct AdoptedTopic {
    pub name: Arc<str>,
    pub origin: Origin,
    pub partitions: usize,
    /// The settings that were changed so that no record is deleted, with the values that they had.
    pub held: Settings,
    /// The partitions of which no copy was found.
    pub missing: Vec<i32>,
    /// The copies that differ from the one that will lead. Their brokers will set them aside.
    pub diverged: Vec<(i32, BrokerId)>,
}

/// All that is known of one topic id.
#[derive(Default)]
struct Candidate<'a> {
    stored: Option<&'a Topic>,
    copies: BTreeMap<i32, Vec<Replica<'a>>>,
    /// How late a broker still had it.
    seen: Option<i64>,
}

struct Planner<'a> {
    image: &'a Image,
    reports: &'a BTreeMap<BrokerId, Report>,
    held_before: &'a BTreeMap<String, Settings>,
    epoch: LeaderEpoch,
    ops: Vec<Op>,
}

/// The writes, in an order that leaves the store readable after each. No key is among them twice.
pub(super) fn plan(
    image: &Image,
    reports: &BTreeMap<BrokerId, Report>,
    held_before: &BTreeMap<String, Settings>,
) -> (Vec<Op>, Adopted) {
    let mut by_name = BTreeMap::<&Arc<str>, BTreeMap<TopicId, Candidate>>::new();
    for topic in image.topics() {
        by_name.entry(&topic.name).or_default().entry(topic.id).or_default().stored = Some(topic);
    }
    for (&broker, report) in reports {
        for log in report.logs.iter().filter(|log| !image.deletions.contains_key(&log.id.topic)) {
            let candidate = by_name.entry(&log.name).or_default().entry(log.id.topic).or_default();
            candidate.copies.entry(log.id.index).or_default().push((broker, log));
            candidate.seen = candidate.seen.max(Some(report.seen));
        }
    }
    let issued = reports.values().map(|report| report.issued).fold(image.issued, Issued::max);
    let epoch = LeaderEpoch(issued.leader_epoch.0.saturating_add(EPOCH_MARGIN));
    let mut planner = Planner { image, reports, held_before, epoch, ops: Vec::new() };
    let mut topics = Vec::new();
    for (name, candidates) in by_name {
        // A topic that was deleted and made again has left logs of two ids, if a broker was away meanwhile.
        let latest = candidates.iter().max_by_key(|(_, it)| (it.seen, it.stored.is_none()));
        let (&id, candidate) = latest.expect("a name comes with an id");
        if let Some(replaced) = image.topic(name).filter(|stored| stored.id != id) {
            // With no record of a deletion, so that its logs are kept.
            let key = Key::Topic(replaced.id).to_string();
            planner.ops.extend([Op::Delete(key), Op::DeletePrefix(Key::partitions_of(replaced.id))]);
        }
        topics.push(planner.adopt(name, id, candidate));
    }
    let reported = reports.values().find_map(|report| report.cluster_id.clone());
    let cluster_id = reported.unwrap_or_else(|| image.cluster_id.to_string());
    let mut ops = planner.ops;
    ops.push(Op::put(Key::ProducerIds, &issued.producer_ids.saturating_add(PRODUCER_ID_MARGIN), None));
    ops.extend((!cluster_id.is_empty()).then(|| Op::put(Key::Cluster, &cluster_id, None)));
    (ops, Adopted { cluster_id, topics })
}

impl Planner<'_> {
    fn adopt(&mut self, name: &Arc<str>, topic: TopicId, candidate: &Candidate) -> AdoptedTopic {
        let Candidate { stored, copies, .. } = candidate;
        let on_disks = copies.keys().last().map_or(0, |&last| last as usize + 1);
        let partitions = on_disks.max(stored.map_or(0, |stored| stored.partitions.len()));
        let (mut missing, mut diverged) = (Vec::new(), Vec::new());
        for index in (0..).take(partitions) {
            let old = stored.and_then(|stored| stored.partition(index));
            let replicas = match (copies.get(&index), old) {
                (Some(found), _) => {
                    let (kept, apart) = sort_out(found);
                    diverged.extend(apart.iter().map(|&(broker, _)| (index, broker)));
                    self.replicas(index, old, &kept, found)
                }
                (None, Some(old)) => old.replicas.to_vec(),
                (None, None) => copies.values().take(1).flatten().map(|&(broker, _)| broker).collect(),
            };
            missing.extend((!copies.contains_key(&index)).then_some(index));
            let partition = Partition {
                leader_epoch: self.epoch,
                partition_epoch: PartitionEpoch(old.map_or(0, |old| old.partition_epoch.0 + 1)),
                eligible: replicas
                    .iter()
                    .map(|&broker| Holder { broker, generation: Generation(0) })
                    .collect(),
                replicas: replicas.into(),
                ..Partition::default()
            };
            self.ops.push(Op::put(Key::Partition(PartitionId { topic, index }), &partition, None));
        }
        let (settings, held) = self.settings(name, *stored);
        self.ops.push(Op::put(format!("{HELD}{name}"), &held, None));
        let record = TopicRecord { name: name.clone(), partitions, settings };
        self.ops.push(Op::put(Key::Topic(topic), &record, None));
        let origin = if stored.is_some() { Origin::Store } else { Origin::Disks };
        AdoptedTopic { name: name.clone(), origin, partitions, held, missing, diverged }
    }

    fn replicas(
        &self,
        index: i32,
        old: Option<&Partition>,
        kept: &[Replica],
        found: &[Replica],
    ) -> Vec<BrokerId> {
        let mut replicas = Vec::from_iter(kept.iter().map(|&(broker, _)| broker));
        // Spreads the preferred leaders of the partitions that have none on record.
        replicas.rotate_left(index as usize % kept.len());
        let recorded = old.map_or(&[][..], Partition::target);
        // Where copies are lacking, it is a disk that was replaced rather than a replica that moved.
        let is_bare = |broker: &&BrokerId| {
            self.reports.contains_key(broker) && found.iter().all(|(other, _)| other != *broker)
        };
        replicas.extend(recorded.iter().filter(is_bare).take(recorded.len().saturating_sub(found.len())));
        replicas.sort_by_key(|broker| recorded.iter().position(|it| it == broker).unwrap_or(usize::MAX));
        replicas
    }

    /// The topic's settings, and what those that are held were.
    fn settings(&self, name: &str, stored: Option<&Topic>) -> (Settings, Settings) {
        let usual = || self.reports.values().find_map(|report| report.internal_settings.get(name));
        let mut settings = stored.map(|stored| &stored.settings).or_else(usual).cloned().unwrap_or_default();
        let is_trusted = stored.is_some() && self.reports.values().all(|report| report.terms.trusts_settings);
        // An unclean election would take the first broker that starts, and cut the others' logs to match.
        let mut holds = vec![("unclean.leader.election.enable", "false")];
        holds.extend((!is_trusted && !is_internal_topic(name)).then_some(("cleanup.policy", "")));
        let mut held = self.held_before.get(name).cloned().unwrap_or_default();
        for (key, safe) in holds {
            let in_force = |(&broker, report): (&BrokerId, &Report)| {
                let layers = self.image.setting_layers(broker, &report.defaults);
                Some(topic_key(key)?.resolve(&settings, &layers)?.to_string())
            };
            if let Some(value) = self.reports.iter().filter_map(in_force).find(|value| value != safe) {
                // Shown the brokers' default, an operator would have a compacted topic's records deleted.
                let is_guess = stored.is_none() && key == "cleanup.policy";
                held.insert(key.into(), if is_guess { "unknown".into() } else { value });
                settings.insert(key.into(), safe.into());
            }
        }
        (settings, held)
    }
}
