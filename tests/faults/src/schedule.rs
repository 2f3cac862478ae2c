//! Which faults come when. The seed alone decides it.
//!
//! A schedule is a series of rounds, between which the cluster is healed and every replica catches up. In a round
//! only one broker ever loses data, and `min.insync.replicas` is 2. So `docs/cluster.md` excuses no loss.

use std::time::Duration;

use fastrand::Rng;

use crate::cluster::ETCD_MEMBERS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Who {
    Broker(usize),
    /// Whichever broker that is at the time.
    Controller,
    AllBrokers,
    Etcd(usize),
    AllEtcd,
    /// The host of all clients.
    Clients,
    /// The transactional producer with this number.
    Transactor(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill(Who),
    Stop(Who),
    Pause(Who),
    /// The broker vanishes from the network and dies, and its logs lose part of what was not synced.
    PowerCut(usize, u64),
    Wipe(usize),
    /// No packet passes between the two.
    Cut(Who, Who),
    /// No packet passes from the first to the second.
    Drop(Who, Who),
    /// The first cannot use the second's port, while the second can use the first's.
    Block(Who, Who),
    /// The servers on each side reach only each other. A bit for each says which side it is on.
    Split(u8),
    Reassign(u64),
    MoveShards(usize),
}

#[derive(Debug, PartialEq)]
pub struct Step {
    /// From the start of the round.
    pub at: Duration,
    pub lasts: Duration,
    pub fault: Fault,
}

/// Every kind of fault once, in any order, with several at work at most times.
pub fn round(random: &mut Rng, brokers: usize) -> Vec<Step> {
    let mut faults = every_kind(random, brokers);
    random.shuffle(&mut faults);
    // In a slow round, the cluster gets further with its answer to one fault before the next.
    let pace = random.u64(500..2500);
    let mut at = Duration::ZERO;
    let step = |fault| {
        at += Duration::from_millis(random.u64(..pace));
        // Either side of the lease, and of the time that a follower may lag.
        let lasts = if random.bool() { random.u64(..1000) } else { random.u64(1000..4500) };
        Step { at, lasts: Duration::from_millis(lasts), fault }
    };
    faults.into_iter().map(step).collect()
}

fn every_kind(random: &mut Rng, brokers: usize) -> Vec<Fault> {
    let mut picker = random.fork();
    let mut broker =
        || if picker.u8(..4) == 0 { Who::Controller } else { Who::Broker(picker.usize(..brokers)) };
    let mut picker = random.fork();
    let mut other = || {
        let others = [Who::AllBrokers, Who::AllEtcd, Who::Clients, Who::Broker(picker.usize(..brokers))];
        others[picker.usize(..others.len())]
    };
    let fragile = random.usize(..brokers);
    let etcd = [Who::Etcd(random.usize(..ETCD_MEMBERS)), Who::AllEtcd][random.usize(..2)];
    vec![
        Fault::Kill(broker()),
        Fault::Kill(if random.u8(..3) == 0 { Who::AllBrokers } else { broker() }),
        Fault::Stop(broker()),
        Fault::Pause(broker()),
        Fault::PowerCut(fragile, random.u64(..)),
        Fault::Wipe(fragile),
        if random.bool() { Fault::Kill(etcd) } else { Fault::Pause(etcd) },
        Fault::Kill(Who::Transactor(random.usize(..2))),
        Fault::Pause(Who::Transactor(random.usize(..2))),
        Fault::Cut(broker(), other()),
        if random.bool() { Fault::Drop(broker(), other()) } else { Fault::Drop(other(), broker()) },
        Fault::Block(Who::AllBrokers, broker()),
        Fault::Split(random.u8(..)),
        Fault::Reassign(random.u64(..)),
        Fault::Reassign(random.u64(..)),
        Fault::MoveShards(random.usize(..brokers)),
        Fault::MoveShards(random.usize(..brokers)),
    ]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_seed_decides_the_schedule() {
        let of = |seed| round(&mut Rng::with_seed(seed), 5);
        assert_eq!(of(7), of(7));
        assert_ne!(of(7), of(8));
    }

    #[test]
    fn one_broker_alone_loses_data_in_a_round() {
        let loser = |step: Step| match step.fault {
            Fault::PowerCut(id, _) | Fault::Wipe(id) => Some(id),
            _ => None,
        };
        for seed in 0..200 {
            let losers: BTreeSet<_> =
                round(&mut Rng::with_seed(seed), 5).into_iter().filter_map(loser).collect();
            assert_eq!(losers.len(), 1);
        }
    }
}
