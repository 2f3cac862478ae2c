//! From a survey and a goal to the moves that reach it. No I/O, clock or randomness.
//!
//! A partition that is being reassigned counts as being where it is going. So a plan that was started and
//! left is found again by the next, which adds nothing to it.

mod evening;
mod layout;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use evening::{Duty, Scope, even_out};
use layout::Layout;
use shardlog_client::admin::Reassignment;
use shardlog_client::{BrokerId, TopicPartition};

use crate::{Error, Partition, Result, Selection, Survey};

#[derive(Clone, Debug)]
pub enum Goal {
    /// Each partition over as many racks as can be; within that, even replicas and then even preferred leaders.
    Rebalance,
    /// Nothing left on these brokers, running or not. Only their replicas move.
    Decommission(BTreeSet<BrokerId>),
    /// This many replicas. None moves: they are only added or dropped.
    ReplicationFactor(Selection, usize),
    Replicas(Selection, Vec<BrokerId>),
}

impl Goal {
    /// Whether it has a say about this partition.
    pub(crate) fn concerns(&self, name: &TopicPartition, partition: &Partition) -> bool {
        match self {
            Self::Rebalance => true,
            Self::Decommission(leaving) => partition.holders().any(|broker| leaving.contains(broker)),
            Self::ReplicationFactor(selection, _) | Self::Replicas(selection, _) => selection.covers(name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: Vec<BrokerId>,
    pub to: Vec<BrokerId>,
    /// It need only be waited for.
    pub is_under_way: bool,
}

impl Move {
    pub fn reassignment(&self) -> Reassignment {
        Reassignment::between(&self.from, &self.to)
    }
}

pub type Moves = BTreeMap<TopicPartition, Move>;

/// The moves that stand between the cluster and the goal, with those that are under way.
pub fn plan(survey: &Survey, goal: &Goal) -> Result<Moves> {
    let mut moves = Moves::new();
    for ((name, partition), to) in survey.partitions.iter().zip(targets(survey, goal)?) {
        let is_under_way = to == partition.replicas;
        if is_under_way && !(partition.reassignment.is_some() && goal.concerns(name, partition)) {
            continue;
        }
        let from = partition.origin();
        if partition.leader.is_none() {
            return Err(Error::NoLeader { partition: name.clone(), replicas: from });
        }
        moves.insert(name.clone(), Move { from, to, is_under_way });
    }
    Ok(moves)
}

/// The replicas of each of the survey's partitions, in its order.
fn targets(survey: &Survey, goal: &Goal) -> Result<Vec<Vec<BrokerId>>> {
    let (mut layout, scope) = match goal {
        Goal::Rebalance => {
            let mut holders = survey.partitions.values().flat_map(|partition| &partition.replicas);
            if let Some(&down) = holders.find(|&&id| survey.broker(id).is_ok_and(|broker| !broker.is_up)) {
                return Err(Error::BrokerDown(down));
            }
            let mut layout = Layout::of(survey, &BTreeSet::new());
            (0..survey.partitions.len()).for_each(|index| layout.spread_over_racks(index));
            (layout, Scope::All)
        }
        Goal::Decommission(leaving) => {
            leaving.iter().try_for_each(|&id| survey.broker(id).map(drop))?;
            if !survey.brokers.iter().any(|(id, broker)| broker.is_up && !leaving.contains(id)) {
                return Err(Error::LastBroker);
            }
            (refitted(survey, leaving, |_, partition| partition.replicas.len())?, Scope::Changed)
        }
        Goal::ReplicationFactor(_, 0) => return Err(Error::BadReplicas),
        Goal::ReplicationFactor(selection, factor) => {
            selection.check(survey)?;
            let factor =
                |name: &_, it: &Partition| if selection.covers(name) { *factor } else { it.replicas.len() };
            (refitted(survey, &BTreeSet::new(), factor)?, Scope::Changed)
        }
        Goal::Replicas(selection, replicas) => return as_given(survey, selection, replicas),
    };
    even_out(&mut layout, Duty::Replica, scope);
    even_out(&mut layout, Duty::Leader, scope);
    Ok(layout.into_targets())
}

fn refitted(
    survey: &Survey,
    leaving: &BTreeSet<BrokerId>,
    factor: impl Fn(&TopicPartition, &Partition) -> usize,
) -> Result<Layout> {
    let mut layout = Layout::of(survey, leaving);
    for (index, (name, partition)) in survey.partitions.iter().enumerate() {
        let factor = factor(name, partition);
        let too_few = |brokers| Error::TooFewBrokers { topic: name.topic.to_string(), factor, brokers };
        layout.resize(index, factor).map_err(too_few)?;
    }
    Ok(layout)
}

fn as_given(survey: &Survey, selection: &Selection, replicas: &[BrokerId]) -> Result<Vec<Vec<BrokerId>>> {
    selection.check(survey)?;
    if replicas.is_empty() || BTreeSet::from_iter(replicas).len() < replicas.len() {
        return Err(Error::BadReplicas);
    }
    let target = |(name, partition): (_, &Partition)| {
        if !selection.covers(name) {
            return Ok(partition.replicas.clone());
        }
        for &id in replicas {
            if !survey.broker(id)?.is_up && !partition.replicas.contains(&id) {
                return Err(Error::BrokerDown(id));
            }
        }
        Ok(replicas.to_vec())
    };
    survey.partitions.iter().map(target).collect()
}
