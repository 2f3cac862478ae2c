//! Choosing leaders.
//!
//! A holder that is not stale has every committed record, so any such may lead. When all holders are stale, the
//! logs themselves are compared: the winner has every committed record if any one holder still has.

use serde::{Deserialize, Serialize};
use shardlog_wire::ErrorCode::{ElectionNotNeeded, EligibleLeadersNotAvailable, PreferredLeaderNotAvailable};
use shardlog_wire::{BrokerId, LeaderEpoch, Offset};

use super::draft::{Draft, retain};
use super::{Controller, LogEnds, Refusal};
use crate::{Holder, LogEnd, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// The first replica leads, if it is in sync.
    Preferred,
    /// A partition that has no leader gets one, even if records are lost by it.
    Unclean,
}

type Report<'a> = (BrokerId, &'a LogEnd);

/// The last epochs of two logs, if they differ. A log that retention has emptied may not know its own.
fn differing_epochs(one: &LogEnd, other: &LogEnd) -> Option<(LeaderEpoch, LeaderEpoch)> {
    one.last_epoch.zip(other.last_epoch).filter(|(one, other)| one != other)
}

fn is_ahead(one: &LogEnd, other: &LogEnd) -> bool {
    differing_epochs(one, other).map_or(one.end > other.end, |(one, other)| one > other)
}

/// Of equals, the first.
fn furthest<'a>(reports: impl Iterator<Item = Report<'a>>) -> Option<Report<'a>> {
    reports.reduce(|best, next| if is_ahead(next.1, best.1) { next } else { best })
}

/// Whether a replica that is no holder surely has all the committed records that a holder has, and more records.
///
/// A later epoch alone does not show it: a still later leader may have committed older records in the place of
/// that epoch's. Only the last leader's epoch is beyond that.
fn surpasses(outsider: &LogEnd, holder: &LogEnd) -> bool {
    let is_last = |epoch: LeaderEpoch| epoch.0 >= outsider.leader_epoch.0 - 1;
    is_ahead(outsider, holder) && differing_epochs(outsider, holder).is_none_or(|(epoch, _)| is_last(epoch))
}

impl Draft<'_> {
    fn is_holder(&self, broker: BrokerId) -> bool {
        self.new.holders().any(|holder| holder.broker == broker)
    }

    /// The next in line of those that are known to have every committed record.
    pub fn successor(&self) -> Option<Holder> {
        let new = &self.new;
        self.first_electable(&new.replicas, &new.isr)
            .or_else(|| self.first_electable(&new.replicas, &new.eligible))
    }

    /// The preferred leader, if it could lead now.
    pub fn preferred(&self) -> Option<Holder> {
        self.first_electable(self.new.replicas.get(..1)?, &self.new.isr)
            .filter(|preferred| !self.rules.image.is_in_maintenance(preferred.broker))
    }

    fn best_reported<'a>(
        &self,
        log_ends: &'a LogEnds,
        among: impl Fn(BrokerId) -> bool,
    ) -> Option<Report<'a>> {
        let reports = || {
            let brokers = self.new.replicas.iter().copied().filter(|&broker| among(broker));
            brokers.filter_map(|broker| Some((broker, log_ends.of(self.rules.image, self.id, broker)?)))
        };
        let Some(holder) = furthest(reports().filter(|(broker, _)| self.is_holder(*broker))) else {
            return furthest(reports());
        };
        furthest(reports().filter(|(_, end)| surpasses(end, holder.1))).or(Some(holder))
    }

    /// The replica with the best log, once every holder is stale and all that could matter have reported.
    pub fn survivor(&self, log_ends: &LogEnds) -> Option<Holder> {
        let (image, replicas) = (self.rules.image, &*self.new.replicas);
        if let [only] = replicas {
            return image.active(*only);
        }
        if !self.new.holders().all(|holder| image.is_stale(holder)) {
            return None;
        }
        // Holders on new, empty disks say nothing of what the partition held, so then every replica is awaited.
        let is_wiped = |holder: &Holder| {
            !image.brokers[&holder.broker].generation.shares_disk_with(holder.generation)
                && log_ends.of(image, self.id, holder.broker).is_some_and(|log| log.end == Offset(0))
        };
        let all_wiped = self.new.holders().all(is_wiped);
        let mut awaited = replicas.iter().filter(|broker| all_wiped || image.brokers.contains_key(broker));
        if awaited.any(|&broker| log_ends.of(image, self.id, broker).is_none()) {
            return None;
        }
        image.active(self.best_reported(log_ends, |_| true)?.0)
    }

    /// Elects a replica for its log. A store that was restored from a backup may be epochs behind the logs.
    pub fn elect_by_log(&mut self, holder: Holder, log_ends: &LogEnds) {
        let reports =
            self.new.replicas.iter().filter_map(|&broker| log_ends.of(self.rules.image, self.id, broker));
        self.new.leader_epoch =
            reports.filter_map(|log| log.last_epoch).fold(self.new.leader_epoch, Ord::max);
        self.elect(holder);
    }

    /// Whether an unclean election would know all that it can, or has no choice.
    pub fn has_heard_the_living(&self, log_ends: &LogEnds) -> bool {
        let image = self.rules.image;
        let living = || self.new.replicas.iter().filter(|&&broker| image.active(broker).is_some());
        living().count() == 1 || living().all(|&broker| log_ends.of(image, self.id, broker).is_some())
    }
}

impl Controller<'_> {
    pub fn elect_leaders(
        &mut self,
        kind: Election,
        which: &[PartitionId],
        log_ends: &LogEnds,
    ) -> Vec<Result<(), Refusal>> {
        let elect = |controller: &mut Self, draft: &mut Draft| {
            let leader = draft.new.leader;
            let (code, why) = match kind {
                Election::Preferred if leader != draft.new.replicas.first().copied() => {
                    if let Some(preferred) = draft.preferred() {
                        draft.elect(preferred);
                        return Ok(());
                    }
                    match draft.new.replicas.first() {
                        Some(&first) if draft.rules.image.is_in_maintenance(first) => {
                            (PreferredLeaderNotAvailable, "The preferred leader is in maintenance.")
                        }
                        _ => (PreferredLeaderNotAvailable, "The preferred leader was not available."),
                    }
                }
                Election::Unclean if leader.is_none() => {
                    match draft.successor().or_else(|| draft.survivor(log_ends)) {
                        Some(holder) => draft.elect_by_log(holder, log_ends),
                        None => controller.elect_uncleanly(draft, log_ends),
                    }
                    if draft.new.leader.is_some() {
                        return Ok(());
                    }
                    (EligibleLeadersNotAvailable, "Eligible topic partition leaders are not available.")
                }
                _ => (ElectionNotNeeded, "Leader election not needed for topic partition."),
            };
            Err(Refusal::new(code, why))
        };
        which.iter().map(|&id| self.edit(id, elect)).collect()
    }

    /// Elects the best of the living replicas, if there are any. From here on its log is the truth.
    pub(super) fn elect_uncleanly(&mut self, draft: &mut Draft, log_ends: &LogEnds) {
        let image = draft.rules.image;
        let best = draft.best_reported(log_ends, |broker| image.active(broker).is_some());
        let mut in_order = best.iter().map(|(broker, _)| broker).chain(&*draft.new.replicas);
        let Some(winner) = in_order.find_map(|&broker| image.active(broker)) else { return };
        let others = draft.new.holders().map(|holder| holder.broker.0).filter(|&id| id != winner.broker.0);
        self.unclean_elections += 1;
        self.notices.push(format!(
            "UNCLEAN ELECTION: broker {} now leads {draft}; acknowledged records that only brokers {:?} hold are lost",
            winner.broker,
            Vec::from_iter(others),
        ));
        retain(&mut draft.new.isr, |_| false);
        retain(&mut draft.new.eligible, |_| false);
        draft.elect_by_log(winner, log_ends);
    }
}
