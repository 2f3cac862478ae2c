//! All that the controller does unasked. It goes by the view alone, never by what has just changed, so a new
//! controller carries on wherever the last one stopped.

use shardlog_wire::BrokerId;

use super::draft::{Draft, retain};
use super::members::is_known;
use super::{Controller, LogEnds};
use crate::record::Key;
use crate::{Holder, OFFSETS_TOPIC, Partition, TRANSACTIONS_TOPIC};

/// What the controller goes by besides the view.
pub(crate) struct Circumstances<'a> {
    /// Brokers that are not registered keep their places for now: it may be the store that failed, not they.
    pub spare_absent: bool,
    pub log_ends: &'a LogEnds,
    /// The periodic check of preferred leaders is due.
    pub restore_preferred: bool,
}

/// Counts the partitions that one thing befell, for one notice about them all.
#[derive(Default)]
struct Tally(Option<(String, usize)>);

impl Tally {
    fn add(&mut self, example: impl FnOnce() -> String) {
        self.0.get_or_insert_with(|| (example(), 0)).1 += 1;
    }

    fn notice(self, what: &str) -> Option<String> {
        self.0.map(|(example, count)| format!("{count} partition(s) {what}, such as {example}"))
    }
}

#[derive(Default)]
struct Tallies {
    offline: Tally,
    recovered: Tally,
}

impl Controller<'_> {
    /// Does all that the view calls for. One change may call for another: repeat until it writes nothing.
    pub fn reconcile(&mut self, now: &Circumstances) {
        let image = &self.view.image;
        self.view.staged.keys().for_each(|&id| self.plan.delete(Key::Partition(id)));
        let restarted = self.restarted();
        let needs_nothing = |partition: &Partition| {
            partition
                .leader
                .is_some_and(|leader| !restarted.contains(&leader) && !image.is_in_maintenance(leader))
                && partition.reassignment.is_none()
                && partition.isr.iter().all(|member| image.is_electable(member))
                && partition.former.iter().all(|&broker| is_known(image, broker))
                && (!now.restore_preferred || partition.leader == partition.replicas.first().copied())
        };
        let mut tallies = Tallies::default();
        for topic in image.topics() {
            let rules = self.rules(topic);
            let factor = match &*topic.name {
                OFFSETS_TOPIC => self.policy.offsets_replication_factor,
                TRANSACTIONS_TOPIC => self.policy.transactions_replication_factor,
                _ => 0,
            };
            let factor = (factor.max(0) as usize).min(image.brokers.len());
            for (id, old) in topic.partitions_with_ids() {
                if needs_nothing(old) && old.replicas.len() >= factor {
                    continue;
                }
                let mut draft = Draft::new(&rules, id, old);
                retain(&mut draft.new.former, |&broker| is_known(image, broker));
                self.settle_leader(&mut draft, now, &restarted, &mut tallies);
                draft.try_completing();
                self.widen(&mut draft, factor);
                self.adopt(draft);
            }
        }
        self.notices.extend(tallies.offline.notice("have no leader"));
        self.notices.extend(tallies.recovered.notice(
            "had no replica known to be whole, after unclean stops or an adoption, and are now led by the one with the most records",
        ));
        self.make_first_user();
        // Last, since this is what ends `restarted`.
        self.record_members(now.spare_absent);
    }

    fn settle_leader(
        &mut self,
        draft: &mut Draft,
        now: &Circumstances,
        restarted: &[BrokerId],
        tallies: &mut Tallies,
    ) {
        let image = draft.rules.image;
        let is_spared = |member: &Holder| now.spare_absent && !image.brokers.contains_key(&member.broker);
        // A leader that is stopping carries on for as long as nobody else can.
        let last_resort = draft.new.leader.filter(|_| draft.successor().is_none());
        let carries_on = |member: &Holder| {
            last_resort == Some(member.broker)
                && image.brokers.contains_key(&member.broker)
                && !image.is_stale(member)
        };
        draft
            .drop_from_isr(|member| !image.is_electable(member) && !is_spared(member) && !carries_on(member));

        if let Some(leader) = draft.new.leader {
            draft.new_term |= restarted.contains(&leader);
            if now.restore_preferred
                && draft.new.reassignment.is_none()
                && let Some(preferred) = draft.preferred().filter(|preferred| preferred.broker != leader)
            {
                draft.elect(preferred);
            } else if let Some(relief) = draft.relief() {
                draft.elect(relief);
            }
        } else if let Some(successor) = draft.successor() {
            draft.elect(successor);
        } else if let Some(survivor) = draft.survivor(now.log_ends) {
            draft.elect_by_log(survivor, now.log_ends);
            if draft.new.replicas.len() > 1 {
                tallies.recovered.add(|| format!("{draft} by broker {}", survivor.broker));
            }
        } else if !now.spare_absent
            && draft.rules.allows_unclean()
            && draft.has_heard_the_living(now.log_ends)
        {
            self.elect_uncleanly(draft, now.log_ends);
        }
        if draft.new.leader.is_none() && draft.old.leader.is_some() {
            let awaited = || Vec::from_iter(draft.new.holders().map(|holder| holder.broker.0));
            tallies.offline.add(|| format!("{draft}, which waits for brokers {:?}", awaited()));
        }
    }
}
