//! Carries out a plan. The controller does the moving, and a job keeps no state of its own, so it can be
//! dropped at any point: another with the same goal takes up what is left.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use shardlog_client::admin::{Election, FactorChange};
use shardlog_client::blocking::Admin;
use shardlog_client::{BrokerId, ErrorCode, TopicPartition};

use crate::error::require_success;
use crate::progress::Gauge;
use crate::selection::{failed_with, remove_idle_throttle};
use crate::{Error, Goal, Moves, Progress, Result, Survey, plan};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Topics that are created during a drain may land on the broker, and call for another.
const MAX_DRAINS: usize = 5;
/// For Kafka, whose brokers show the end of a reassignment later than its controller does.
const METADATA_LAG: Duration = Duration::from_secs(2);

pub struct Job<'a> {
    admin: &'a Admin,
    goal: Goal,
    /// In bytes a second.
    throttle: Option<u64>,
    survey: Survey,
    moves: Moves,
    gauge: Gauge,
}

/// What a job did.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub partitions: usize,
    pub bytes: u64,
    pub elections: usize,
    /// The throttle was left in force, for reassignments that are not this job's.
    pub kept_throttle: bool,
}

impl<'a> Job<'a> {
    /// Makes the plan, and changes nothing.
    pub fn prepare(admin: &'a Admin, goal: Goal, throttle: Option<u64>) -> Result<Self> {
        let survey = Survey::take(admin)?;
        let (moves, mut gauge) = (plan(&survey, &goal)?, Gauge::default());
        gauge.measure(admin, &moves, |_| true)?;
        Ok(Job { admin, goal, throttle, survey, moves, gauge })
    }

    pub fn moves(&self) -> &Moves {
        &self.moves
    }

    /// What the move of this partition copies in all.
    pub fn bytes_to_copy(&self, partition: &TopicPartition) -> u64 {
        let copies = self.moves.get(partition).map_or(0, |change| change.reassignment().adding.len());
        self.gauge.size(partition) * copies as u64
    }

    /// Sets the throttle, and hands the moves to the controller.
    pub fn start(&self) -> Result<()> {
        if let Some(rate) = self.throttle.filter(|_| !self.moves.is_empty()) {
            // A topic's lists are replaced whole, so they must go on naming its other moves.
            let topics: BTreeSet<_> = self.moves.keys().map(|name| &name.topic).collect();
            let others = self.survey.partitions.iter().filter(|(name, _)| topics.contains(&name.topic));
            let others = others.filter_map(|(name, it)| Some((name.clone(), it.reassignment.clone()?)));
            let own = self.moves.iter().map(|(name, change)| (name.clone(), change.reassignment()));
            self.admin.throttle_reassignments(&others.chain(own).collect(), rate)?;
        }
        let started = self.reassign();
        if started.is_err() && self.throttle.is_some() {
            _ = remove_idle_throttle(self.admin);
        }
        started
    }

    fn reassign(&self) -> Result<()> {
        let new = self.moves.iter().filter(|(_, change)| !change.is_under_way);
        let targets: BTreeMap<_, _> = new.map(|(name, change)| (name.clone(), change.to.clone())).collect();
        // Should the cluster have changed since the survey, a plan must not undo a new factor.
        let keeps_factors = matches!(self.goal, Goal::Rebalance | Goal::Decommission(_));
        let factor = if keeps_factors { FactorChange::Refuse } else { FactorChange::Allow };
        let outcomes = match self.admin.reassign_partitions(&targets, factor) {
            Err(shardlog_client::Error::Unsupported(_)) => {
                self.admin.reassign_partitions(&targets, FactorChange::Allow)
            }
            outcomes => outcomes,
        };
        let mut outcomes = outcomes?;
        outcomes.retain(|_, outcome| !failed_with(outcome, ErrorCode::UnknownTopicOrPartition));
        require_success(outcomes.into_values())
    }

    /// After [`start`](Self::start): waits for the moves, removes the throttle, elects the preferred leaders,
    /// and unregisters the brokers that are being decommissioned.
    pub fn finish(mut self, mut show: impl FnMut(&Progress)) -> Result<Report> {
        let mut report = self.see_through(&mut show)?;
        let Goal::Decommission(leaving) = self.goal.clone() else { return Ok(report) };
        for _ in 0..MAX_DRAINS {
            let again = Job::prepare(self.admin, self.goal.clone(), self.throttle);
            self = match again {
                // Kafka lists a broker that is down only for as long as it holds something.
                Err(Error::UnknownBroker { .. }) => return self.unregister(&leaving).map(|()| report),
                again => again?,
            };
            if self.moves.is_empty() {
                return self.unregister(&leaving).map(|()| report);
            }
            self.start()?;
            let more = self.see_through(&mut show)?;
            report.partitions += more.partitions;
            report.bytes += more.bytes;
            report.elections += more.elections;
        }
        Err(Error::Refilled(leaving.into_iter().collect()))
    }

    fn see_through(&mut self, show: &mut impl FnMut(&Progress)) -> Result<Report> {
        let progress = self.wait(show)?;
        // Moves that were found under way may have been throttled by a job that is gone.
        let owns_throttle = self.throttle.is_some() || self.moves.values().any(|change| change.is_under_way);
        let kept_throttle =
            owns_throttle && !remove_idle_throttle(self.admin)? && self.admin.throttle()?.is_some();
        let survey = self.confirm()?;
        let misled = survey.partitions.iter().filter(|(name, partition)| {
            (self.moves.contains_key(name) || self.goal.concerns(name, partition))
                && partition.leader != partition.replicas.first().copied()
        });
        let misled: Vec<_> = misled.map(|(name, _)| name.clone()).collect();
        // A preferred leader that is out of sync is no failure of the moves; the controller elects it later.
        let elections = self.admin.elect_leaders(Election::Preferred, &misled)?.values().flatten().count();
        Ok(Report { partitions: progress.partitions, bytes: progress.bytes, elections, kept_throttle })
    }

    fn wait(&mut self, show: &mut impl FnMut(&Progress)) -> Result<Progress> {
        loop {
            let began = Instant::now();
            let pending = self.admin.list_reassignments()?;
            let progress = self.gauge.measure(self.admin, &self.moves, |name| pending.contains_key(name))?;
            show(&progress);
            if progress.partitions_done == progress.partitions {
                return Ok(progress);
            }
            // In a large cluster the questions are costly, and so are asked less often.
            thread::sleep(SHORTEST_PAUSE.max(began.elapsed() * 3));
        }
    }

    /// A survey that shows each partition where it was sent, unless it has been deleted.
    fn confirm(&self) -> Result<Survey> {
        let began = Instant::now();
        loop {
            let survey = Survey::take(self.admin)?;
            let is_astray = |name, to| survey.partitions.get(name).is_some_and(|now| now.replicas != to);
            match self.moves.iter().find(|&(name, change)| is_astray(name, &change.to[..])) {
                None => return Ok(survey),
                Some((name, _)) if began.elapsed() > METADATA_LAG => {
                    return Err(Error::Overruled(name.clone()));
                }
                Some(_) => thread::sleep(SHORTEST_PAUSE),
            }
        }
    }

    fn unregister(&self, brokers: &BTreeSet<BrokerId>) -> Result<()> {
        let outcomes = brokers.iter().map(|&id| self.admin.unregister_broker(id));
        Ok(outcomes
            .filter(|outcome| !failed_with(outcome, ErrorCode::BrokerIdNotRegistered))
            .collect::<Result<(), _>>()?)
    }
}
