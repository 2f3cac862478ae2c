//! The cluster at one moment, and what is wrong with it.

use std::collections::{BTreeMap, BTreeSet};

use shardlog_client::admin::Reassignment;
use shardlog_client::blocking::Admin;
use shardlog_client::{BrokerId, TopicPartition};

use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub cluster_id: String,
    pub controller: Option<BrokerId>,
    /// All that the cluster lists, and all that hold a replica.
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub partitions: BTreeMap<TopicPartition, Partition>,
}

#[derive(Clone, Debug, Default)]
pub struct Broker {
    pub address: Option<String>,
    pub rack: Option<String>,
    pub is_up: bool,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub leader: Option<BrokerId>,
    /// Where it will be once any reassignment is over, the preferred leader first.
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    pub reassignment: Option<Reassignment>,
}

impl Partition {
    /// Where it was before any reassignment began.
    pub fn origin(&self) -> Vec<BrokerId> {
        self.reassignment.as_ref().map_or_else(|| self.replicas.clone(), Reassignment::origin)
    }

    /// Every broker that has a log of it now.
    pub fn holders(&self) -> impl Iterator<Item = &BrokerId> {
        self.replicas.iter().chain(self.reassignment.iter().flat_map(|change| &change.removing))
    }

    /// A replica that is still being added does not count as missing.
    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() < self.origin().len()
    }
}

/// What a broker holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub replicas: usize,
    pub leaders: usize,
    /// The partitions that it should lead.
    pub preferred: usize,
}

/// Why one failure could take every complete copy of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    OneReplica,
    OneInSync,
    /// Those in sync share a rack, in a cluster that has several.
    OneRack,
}

impl Survey {
    pub fn take(admin: &Admin) -> Result<Survey> {
        // Metadata lists old and new replicas alike while a partition moves, so a move that begins or ends
        // around that answer must be known of.
        let mut reassignments = admin.list_reassignments()?;
        let topics = admin.list_topics()?;
        reassignments.extend(admin.list_reassignments()?);
        let cluster = admin.describe_cluster()?;

        let mut survey =
            Survey { cluster_id: cluster.id, controller: cluster.controller, ..Survey::default() };
        for info in cluster.brokers {
            let broker = Broker { address: Some(info.address), rack: info.rack, is_up: !info.is_fenced };
            survey.brokers.insert(info.id, broker);
        }
        for (name, info) in topics.iter().flat_map(|topic| topic.topic_partitions().zip(&topic.partitions)) {
            let reassignment = reassignments.remove(&name);
            let replicas = reassignment.as_ref().map_or(&info.replicas, |change| &change.target).clone();
            let partition = Partition { leader: info.leader, replicas, isr: info.isr.clone(), reassignment };
            partition.holders().for_each(|&id| _ = survey.brokers.entry(id).or_default());
            survey.partitions.insert(name, partition);
        }
        Ok(survey)
    }

    pub(crate) fn broker(&self, broker: BrokerId) -> Result<&Broker> {
        let unknown = || Error::UnknownBroker { broker, known: self.brokers.keys().copied().collect() };
        self.brokers.get(&broker).ok_or_else(unknown)
    }

    pub fn loads(&self) -> BTreeMap<BrokerId, Load> {
        let mut loads: BTreeMap<_, _> = self.brokers.keys().map(|&id| (id, Load::default())).collect();
        for partition in self.partitions.values() {
            partition.holders().for_each(|&id| loads.entry(id).or_default().replicas += 1);
            partition.leader.into_iter().for_each(|id| loads.entry(id).or_default().leaders += 1);
            partition.replicas.iter().take(1).for_each(|&id| loads.entry(id).or_default().preferred += 1);
        }
        loads
    }

    /// The partitions that one failure could lose, by topic and reason.
    pub fn risks(&self) -> BTreeMap<(&str, Risk), Vec<i32>> {
        let racks: BTreeSet<_> = self.brokers.values().filter_map(|broker| broker.rack.as_ref()).collect();
        let rack_of = |id| self.brokers.get(id).and_then(|broker| broker.rack.as_ref());
        let mut risks = BTreeMap::<_, Vec<_>>::new();
        for (name, partition) in &self.partitions {
            let shares = |rack| partition.isr.iter().all(|id| rack_of(id) == Some(rack));
            let risk = match &partition.isr[..] {
                [] | [_] if partition.origin().len() == 1 => Risk::OneReplica,
                [] | [_] => Risk::OneInSync,
                [first, ..] if racks.len() > 1 && rack_of(first).is_some_and(shares) => Risk::OneRack,
                _ => continue,
            };
            risks.entry((&*name.topic, risk)).or_default().push(name.partition);
        }
        risks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn risk(racks: [&str; 3], replicas: &[i32], isr: &[i32]) -> Option<Risk> {
        let ids = |ids: &[i32]| Vec::from_iter(ids.iter().copied().map(BrokerId));
        let broker = |rack: &str| Broker {
            rack: Some(rack.to_owned()).filter(|it| !it.is_empty()),
            ..Broker::default()
        };
        let partition =
            Partition { leader: None, replicas: ids(replicas), isr: ids(isr), reassignment: None };
        let survey = Survey {
            brokers: (1..).map(BrokerId).zip(racks.map(broker)).collect(),
            partitions: [(TopicPartition::new("t", 0), partition)].into(),
            ..Survey::default()
        };
        survey.risks().into_keys().next().map(|(_, risk)| risk)
    }

    #[test]
    fn a_partition_is_at_risk_while_one_broker_or_rack_has_all_its_complete_copies() {
        assert_eq!(risk(["", "", ""], &[1], &[1]), Some(Risk::OneReplica));
        assert_eq!(risk(["", "", ""], &[1, 2, 3], &[2]), Some(Risk::OneInSync));
        assert_eq!(risk(["a", "a", "b"], &[1, 2, 3], &[1, 2]), Some(Risk::OneRack));
        for racks in [["", "", ""], ["a", "a", "a"], ["a", "b", "b"], ["", "a", "b"]] {
            assert_eq!(risk(racks, &[1, 2, 3], &[1, 2]), None, "{racks:?}");
        }
    }
}
