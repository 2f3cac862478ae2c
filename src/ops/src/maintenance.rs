//! Taking a broker out of service and back: its leaderships, and whether the cluster can do without it.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use shardlog_client::admin::Election;
use shardlog_client::blocking::Admin;
use shardlog_client::{BrokerId, ErrorCode, TopicPartition};

use crate::{Error, Partition, Result, Selection, Survey};

/// The controller needs one round of writes, so this is long even for 100,000 partitions.
const DRAIN_LIMIT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

/// What became of a broker's leaderships.
#[derive(Clone, Debug, Default)]
pub struct Handover {
    pub moved: usize,
    /// Those that wait for a replica to be in sync. The controller moves them later.
    pub left: Vec<TopicPartition>,
}

/// Puts a broker into maintenance, and waits until it leads only what no other can.
pub fn begin_maintenance(admin: &Admin, broker: BrokerId) -> Result<Handover> {
    let before = Survey::take(admin)?;
    before.broker(broker)?;
    admin.begin_maintenance(broker).map_err(explain)?;
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        let (survey, resting) = (Survey::take(admin)?, admin.brokers_in_maintenance()?);
        let led = || survey.partitions.iter().filter(|(_, partition)| partition.leader == Some(broker));
        let can_lead = |id: &BrokerId| *id != broker && !resting.contains(id) && survey.is_up(*id);
        match led().find(|(_, partition)| partition.isr.iter().any(can_lead)) {
            None => {
                let left = Vec::from_iter(led().map(|(name, _)| name.clone()));
                return Ok(Handover {
                    moved: before.loads()[&broker].leaders.saturating_sub(left.len()),
                    left,
                });
            }
            Some((name, _)) if began.elapsed() > DRAIN_LIMIT => {
                return Err(Error::NotDrained { broker, partition: name.clone() });
            }
            Some(_) => thread::sleep(PAUSE.max(asked.elapsed())),
        }
    }
}

/// Ends a broker's maintenance, and gives it back the partitions that prefer it.
pub fn end_maintenance(admin: &Admin, broker: BrokerId) -> Result<Handover> {
    let survey = Survey::take(admin)?;
    // The list is a setting, so somebody may have put any id there.
    if !admin.brokers_in_maintenance()?.contains(&broker) {
        survey.broker(broker)?;
    }
    admin.end_maintenance(broker).map_err(explain)?;
    let is_owed = |it: &Partition| it.replicas.first() == Some(&broker) && it.leader != Some(broker);
    let owed = survey.partitions.iter().filter(|(_, it)| is_owed(it)).map(|(name, _)| name.clone());
    let outcomes = admin.elect_leaders(Election::Preferred, &Vec::from_iter(owed))?;
    let mut handover = Handover::default();
    for (name, outcome) in outcomes {
        match outcome.as_ref().map_err(shardlog_client::Error::code) {
            Ok(()) | Err(Some(ErrorCode::ElectionNotNeeded)) => handover.moved += 1,
            Err(Some(ErrorCode::PreferredLeaderNotAvailable)) => handover.left.push(name),
            Err(Some(ErrorCode::UnknownTopicOrPartition)) => {}
            Err(_) => outcome?,
        }
    }
    Ok(handover)
}

/// An older shardlog refuses with the first code, and Kafka with the second.
fn explain(error: shardlog_client::Error) -> Error {
    match error.code() {
        Some(ErrorCode::InvalidConfig | ErrorCode::UnknownServerError) => Error::NoMaintenance,
        _ => error.into(),
    }
}

/// A partition that cannot do without some brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Harm {
    pub partition: TopicPartition,
    pub isr: Vec<BrokerId>,
    /// What would be left of the ISR. With none the partition is offline.
    pub remaining: Vec<BrokerId>,
    /// `min.insync.replicas`, or the number of replicas if that is less.
    pub needed: usize,
}

/// The partitions that would be offline, or short of in-sync replicas, with all of `brokers` stopped.
pub fn harm_of_stopping(
    admin: &Admin,
    brokers: &BTreeSet<BrokerId>,
    ignored: &[String],
) -> Result<Vec<Harm>> {
    let mut survey = Survey::take(admin)?;
    brokers.iter().try_for_each(|&broker| survey.broker(broker).map(drop))?;
    ignored.iter().try_for_each(|topic| Selection::Topic(topic.clone()).check(&survey))?;
    if survey.controller.is_none() {
        return Err(Error::NoController);
    }
    survey.partitions.retain(|name, _| !ignored.iter().any(|topic| **topic == *name.topic));
    let mut topics = Vec::from_iter(survey.partitions.keys().map(|name| name.topic.clone()));
    topics.dedup();
    Ok(survey.harm(brokers, &admin.min_insync_replicas(&topics)?))
}

impl Survey {
    fn is_up(&self, broker: BrokerId) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| broker.is_up)
    }

    fn harm(&self, stopping: &BTreeSet<BrokerId>, min_isr: &BTreeMap<String, usize>) -> Vec<Harm> {
        let harm = |(name, partition): (&TopicPartition, &Partition)| {
            // A replica that is still catching up counts too: the partition may be waiting for it.
            partition.holders().find(|&&id| stopping.contains(&id) && self.is_up(id))?;
            let stays =
                |id: &BrokerId| partition.leader.is_some() && !stopping.contains(id) && self.is_up(*id);
            let remaining = Vec::from_iter(partition.isr.iter().copied().filter(stays));
            let needed = min_isr.get(&*name.topic).copied().unwrap_or(1).min(partition.origin().len()).max(1);
            (remaining.len() < needed).then(|| Harm {
                partition: name.clone(),
                isr: partition.isr.clone(),
                remaining,
                needed,
            })
        };
        self.partitions.iter().filter_map(harm).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Broker;

    /// What would be left in sync and what is needed, if that is too few. Broker 4 is down.
    fn harm(replicas: &[i32], isr: &[i32], min_isr: usize, stopping: &[i32]) -> Option<(usize, usize)> {
        let ids = |ids: &[i32]| Vec::from_iter(ids.iter().copied().map(BrokerId));
        let (replicas, isr) = (ids(replicas), ids(isr));
        let partition = Partition { leader: isr.first().copied(), replicas, isr, reassignment: None };
        let survey = Survey {
            brokers: (1..=4)
                .map(|id| (BrokerId(id), Broker { is_up: id != 4, ..Broker::default() }))
                .collect(),
            partitions: [(TopicPartition::new("t", 0), partition)].into(),
            ..Survey::default()
        };
        let found = survey.harm(&ids(stopping).into_iter().collect(), &[("t".to_owned(), min_isr)].into());
        found.first().map(|harm| (harm.remaining.len(), harm.needed))
    }

    #[test]
    fn a_stop_is_harmful_if_too_few_would_stay_in_sync() {
        assert_eq!(harm(&[1, 2, 3], &[1, 2, 3], 2, &[1]), None);
        assert_eq!(harm(&[1, 2, 3], &[1, 2, 3], 2, &[1, 2]), Some((1, 2)));
        assert_eq!(harm(&[1, 2, 3], &[1, 2], 2, &[2]), Some((1, 2)));
        assert_eq!(harm(&[1, 2, 3], &[1, 2], 2, &[3]), None);
        assert_eq!(harm(&[1], &[1], 2, &[1]), Some((0, 1)));
        assert_eq!(harm(&[1], &[1], 2, &[2]), None);
    }

    #[test]
    fn a_broker_that_is_down_neither_helps_nor_matters_and_one_that_is_awaited_does() {
        assert_eq!(harm(&[1, 2, 4], &[1, 2, 4], 2, &[1]), Some((1, 2)));
        assert_eq!(harm(&[1, 4], &[1], 2, &[4]), None);
        assert_eq!(harm(&[1, 2, 3], &[1], 2, &[2]), Some((1, 2)));
        assert_eq!(harm(&[1, 4], &[], 1, &[1]), Some((0, 1)));
    }
}
