//! Where new replicas go.
//!
//! Each goes to the best broker by these, in order: it is up; its rack has the fewest of the partition; it has the
//! fewest of the topic; it has the fewest of all. So each topic is spread evenly, and what is left over evens out
//! the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shardlog_wire::{BrokerId, ErrorCode};

use super::{Controller, Refusal};
use crate::{Image, Partition};

pub(super) type Replicas = Arc<[BrokerId]>;

#[derive(Clone, Copy, Default)]
struct Load {
    replicas: usize,
    /// As the preferred leader.
    leads: usize,
}

struct Candidate {
    id: BrokerId,
    is_down: bool,
    /// The same number for the same rack.
    rack: usize,
    in_all: Load,
    in_topic: Load,
}

pub(super) struct Placer {
    /// By id. The rest of this type names brokers by their place here.
    candidates: Vec<Candidate>,
    /// For a leader and another broker, how many partitions would fail over from the one to the other.
    heirs: BTreeMap<(usize, usize), usize>,
}

impl Controller<'_> {
    pub(super) fn placer(&mut self) -> &mut Placer {
        self.placer.get_or_insert_with(|| Placer::new(&self.view.image))
    }
}

fn scramble(number: usize) -> u64 {
    let mixed = (number as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

impl Placer {
    fn new(image: &Image) -> Placer {
        let recorded = image.members.iter().map(|(&id, member)| (id, &member.rack));
        let racks: BTreeMap<_, _> =
            recorded.chain(image.brokers.values().map(|it| (it.id, &it.rack))).collect();
        let names = Vec::from_iter(BTreeSet::from_iter(racks.values()));
        let candidate = |(&id, rack)| Candidate {
            id,
            is_down: image.active(id).is_none(),
            rack: names.partition_point(|&name| name < rack),
            in_all: Load::default(),
            in_topic: Load::default(),
        };
        let candidates = racks.iter().filter(|(id, _)| !image.is_leaving(**id)).map(candidate).collect();
        let mut placer = Placer { candidates, heirs: BTreeMap::new() };
        if placer.candidates.len() > 1 {
            for partition in image.topics().flat_map(|topic| &topic.partitions) {
                placer.count(partition, |candidate| &mut candidate.in_all);
                if let [leader, heir, ..] = *partition.target()
                    && let Some(pair) = placer.find(leader).zip(placer.find(heir))
                {
                    *placer.heirs.entry(pair).or_default() += 1;
                }
            }
        }
        placer
    }

    fn find(&self, broker: BrokerId) -> Option<usize> {
        self.candidates.binary_search_by_key(&broker, |candidate| candidate.id).ok()
    }

    fn count(&mut self, partition: &Partition, load: fn(&mut Candidate) -> &mut Load) {
        for (rank, &broker) in partition.target().iter().enumerate() {
            if let Some(at) = self.find(broker) {
                let load = load(&mut self.candidates[at]);
                load.replicas += 1;
                load.leads += usize::from(rank == 0);
            }
        }
    }

    fn inherited(&self, leader: usize, heir: usize) -> usize {
        self.heirs.get(&(leader, heir)).copied().unwrap_or(0)
    }

    fn take(&mut self, at: usize, leads: bool) -> usize {
        let Candidate { in_all, in_topic, .. } = &mut self.candidates[at];
        for load in [in_all, in_topic] {
            load.replicas += 1;
            load.leads += usize::from(leads);
        }
        at
    }

    fn take_leader(&mut self) -> Option<usize> {
        // With ties always broken alike, small topics would pair the same brokers again and again.
        let placed: usize = self.candidates.iter().map(|candidate| candidate.in_all.replicas).sum();
        let rank = |&at: &usize| {
            let Candidate { is_down, in_all, in_topic, .. } = self.candidates[at];
            (is_down, in_topic.leads, in_all.leads, in_all.replicas, scramble(placed * 1024 + at + 1))
        };
        (0..self.candidates.len()).min_by_key(rank).map(|at| self.take(at, true))
    }

    fn take_follower(&mut self, chosen: &[usize], allowed: impl Fn(&BrokerId) -> bool) -> Option<usize> {
        let rank = |&at: &usize| {
            let Candidate { is_down, rack, in_all, in_topic, .. } = self.candidates[at];
            let in_rack = chosen.iter().filter(|&&other| self.candidates[other].rack == rack).count();
            let inherited = chosen.first().map(|&leader| self.inherited(leader, at));
            (is_down, in_rack, in_topic.replicas, in_all.replicas, inherited)
        };
        let free =
            (0..self.candidates.len()).filter(|at| !chosen.contains(at) && allowed(&self.candidates[*at].id));
        free.min_by_key(rank).map(|at| self.take(at, false))
    }

    /// The replicas of `count` more partitions of a topic that has the `existing` ones.
    pub fn place(
        &mut self,
        existing: &[Partition],
        count: usize,
        factor: usize,
    ) -> Result<Vec<Replicas>, Refusal> {
        let refuse = |why: &str| {
            let message = format!("Unable to replicate the partition {factor} time(s): {why}.");
            Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message))
        };
        if self.candidates.iter().all(|candidate| candidate.is_down) {
            return refuse("All brokers are currently fenced");
        }
        if factor > self.candidates.len() {
            return refuse(&format!(
                "The target replication factor of {factor} cannot be reached because only {} broker(s) are registered",
                self.candidates.len()
            ));
        }
        self.candidates.iter_mut().for_each(|candidate| candidate.in_topic = Load::default());
        existing.iter().for_each(|partition| self.count(partition, |candidate| &mut candidate.in_topic));
        // All the leaders first, so that the followers can fill the gaps that they leave.
        let leaders: Vec<usize> = (0..count).filter_map(|_| self.take_leader()).collect();
        Ok(leaders.into_iter().map(|leader| self.with_followers(leader, factor)).collect())
    }

    fn with_followers(&mut self, leader: usize, factor: usize) -> Replicas {
        let mut chosen = vec![leader];
        while chosen.len() < factor
            && let Some(follower) = self.take_follower(&chosen, |_| true)
        {
            chosen.push(follower);
        }
        // The second replica takes over, and a dead broker's partitions should not all fall on one other.
        chosen[1..].sort_by_key(|&at| self.inherited(leader, at));
        if let Some(&heir) = chosen.get(1) {
            *self.heirs.entry((leader, heir)).or_default() += 1;
        }
        chosen.into_iter().map(|at| self.candidates[at].id).collect()
    }

    /// `replicas`, and then as many of the `allowed` brokers as make `factor`.
    pub fn widen(
        &mut self,
        replicas: &[BrokerId],
        factor: usize,
        allowed: impl Fn(&BrokerId) -> bool,
    ) -> Vec<BrokerId> {
        let mut chosen: Vec<usize> = replicas.iter().filter_map(|&broker| self.find(broker)).collect();
        let mut widened = replicas.to_vec();
        while widened.len() < factor
            && let Some(follower) = self.take_follower(&chosen, &allowed)
        {
            chosen.push(follower);
            widened.push(self.candidates[follower].id);
        }
        widened
    }
}
