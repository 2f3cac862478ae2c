//! Replicas that ask to be counted on no longer, since their logs are damaged or offline.

use super::Controller;
use super::draft::{Draft, retain};
use super::isr::is_current;
use crate::{Resignation, Standing};

impl Controller<'_> {
    /// Accepts it if another replica with every committed record can lead. That always ends the leader
    /// epoch, which voids the replica's fetches and the proposals that rest on them.
    pub fn accept_resignation(&mut self, from: Standing, resignation: Resignation) {
        if is_current(&self.view.image, from) {
            // One about a partition that is gone, or that has just been changed, is of no more use.
            _ = self.edit(resignation.partition, |_, draft| {
                resign(draft, from, resignation);
                Ok(())
            });
        }
    }
}

fn resign(draft: &mut Draft, from: Standing, resignation: Resignation) {
    let Some(leader) = draft.old.leader.filter(|_| draft.old.leader_epoch == resignation.leader_epoch) else {
        return;
    };
    retain(&mut draft.new.isr, |holder| holder.broker != from.broker);
    retain(&mut draft.new.eligible, |holder| holder.broker != from.broker);
    // An eligible replica lacks what was written with `acks=1` since it left, which a damaged leader still serves.
    let heir = match resignation.is_offline && leader == from.broker {
        true => draft.successor(),
        false => draft.first_electable(&draft.new.replicas, &draft.new.isr),
    };
    match heir {
        Some(heir) if leader == from.broker => draft.elect(heir),
        Some(_) => draft.new_term = true,
        None => draft.new = draft.old.clone(),
    }
}
