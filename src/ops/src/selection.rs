//! Some partitions of a cluster, and the operations on them that need no plan.

use shardlog_client::admin::Election;
use shardlog_client::blocking::Admin;
use shardlog_client::{ErrorCode, TopicPartition};

use crate::error::require_success;
use crate::{Error, Partition, Result, Survey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    All,
    Topic(String),
    Partition(TopicPartition),
}

impl Selection {
    pub(crate) fn covers(&self, name: &TopicPartition) -> bool {
        match self {
            Self::All => true,
            Self::Topic(topic) => **topic == *name.topic,
            Self::Partition(chosen) => chosen == name,
        }
    }

    /// Fails if it names something that the cluster does not have.
    pub(crate) fn check(&self, survey: &Survey) -> Result<()> {
        let (topic, partition) = match self {
            Self::All => return Ok(()),
            Self::Topic(topic) => (topic.clone(), 0),
            Self::Partition(chosen) => (chosen.topic.to_string(), chosen.partition),
        };
        match survey.partitions.keys().rfind(|name| *name.topic == *topic).map(|name| name.partition) {
            None => Err(shardlog_client::Error::UnknownTopic(topic).into()),
            Some(last) if (0..=last).contains(&partition) => Ok(()),
            Some(last) => Err(Error::UnknownPartition { topic, partition, last }),
        }
    }

    fn those(&self, admin: &Admin, wanted: impl Fn(&Partition) -> bool) -> Result<Vec<TopicPartition>> {
        let survey = Survey::take(admin)?;
        self.check(&survey)?;
        let chosen =
            survey.partitions.into_iter().filter(|(name, partition)| self.covers(name) && wanted(partition));
        Ok(chosen.map(|(name, _)| name).collect())
    }
}

/// Cancels the reassignments of these partitions, and returns those that had one. If that leaves none in the
/// cluster, it removes the throttle too.
pub fn cancel(admin: &Admin, selection: &Selection) -> Result<Vec<TopicPartition>> {
    let moving = selection.those(admin, |partition| partition.reassignment.is_some())?;
    let mut outcomes = admin.cancel_reassignments(&moving)?;
    outcomes.retain(|_, outcome| !failed_with(outcome, ErrorCode::NoReassignmentInProgress));
    require_success(outcomes.values().cloned())?;
    remove_idle_throttle(admin)?;
    Ok(outcomes.into_keys().collect())
}

/// Holds an election in those of these partitions that need one, and returns them.
pub fn elect(admin: &Admin, selection: &Selection, election: Election) -> Result<Vec<TopicPartition>> {
    let needs_one = |partition: &Partition| match election {
        Election::Unclean => partition.leader.is_none(),
        _ => partition.leader != partition.replicas.first().copied(),
    };
    let mut outcomes = admin.elect_leaders(election, &selection.those(admin, needs_one)?)?;
    outcomes.retain(|_, outcome| !failed_with(outcome, ErrorCode::ElectionNotNeeded));
    require_success(outcomes.values().cloned())?;
    Ok(outcomes.into_keys().collect())
}

/// Returns whether it was idle: a reassignment that is still under way may be counting on it.
pub(crate) fn remove_idle_throttle(admin: &Admin) -> Result<bool> {
    let is_idle = admin.list_reassignments()?.is_empty();
    if is_idle {
        admin.remove_throttles()?;
    }
    Ok(is_idle)
}

pub(crate) fn failed_with(outcome: &shardlog_client::Result<()>, code: ErrorCode) -> bool {
    outcome.as_ref().is_err_and(|error| error.code() == Some(code))
}
