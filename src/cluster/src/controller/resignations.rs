//! Replicas that ask to be counted on no longer, since their logs are damaged or offline.

use std::collections::BTreeSet;

use shardlog_wire::BrokerId;

use super::Controller;
use super::draft::{Draft, retain};
use super::isr::is_current;
use crate::{Resignation, Standing};

impl Controller<'_> {
    /// Accepts each if another replica with every committed record can lead. That always ends the leader
    /// epoch, which voids the replica's fetches and the proposals that rest on them. Give it all that are still open.
    pub fn accept_resignations(&mut self, all: &[(Standing, Resignation)]) {
        let current = Vec::from_iter(all.iter().filter(|&&(from, _)| is_current(&self.view.image, from)));
        let unsound = BTreeSet::from_iter(current.iter().map(|(from, it)| (it.partition, from.broker)));
        for &(from, resignation) in current {
            // One about a partition that is gone, or that has just been changed, is of no more use.
            _ = self.edit(resignation.partition, |_, draft| {
                resign(draft, from, resignation, |broker| unsound.contains(&(resignation.partition, broker)));
                Ok(())
            });
        }
    }
}

fn resign(
    draft: &mut Draft,
    from: Standing,
    resignation: Resignation,
    is_unsound: impl Fn(BrokerId) -> bool,
) {
    let Some(leader) = draft.old.leader.filter(|_| draft.old.leader_epoch == resignation.leader_epoch) else {
        return;
    };
    retain(&mut draft.new.isr, |holder| holder.broker != from.broker);
    retain(&mut draft.new.eligible, |holder| holder.broker != from.broker);
    // A copy of another damaged log would never get past that one's damage.
    let fit = draft.new.replicas.iter().copied().filter(|&it| resignation.is_offline || !is_unsound(it));
    // An eligible replica lacks what was written with `acks=1` since it left, which a damaged leader still serves.
    let heir = match resignation.is_offline && leader == from.broker {
        true => draft.successor(),
        false => draft.first_electable(&Vec::from_iter(fit), &draft.new.isr),
    };
    match heir {
        Some(heir) if leader == from.broker => draft.elect(heir),
        Some(_) => draft.new_term = true,
        None => draft.new = draft.old.clone(),
    }
}
