//! A placement that is being worked on, with brokers, racks and topics as indexes, and the changes that one
//! partition calls for by itself.

use std::collections::{BTreeMap, BTreeSet};

use shardlog_client::BrokerId;

use crate::Survey;

pub(super) struct Node {
    id: BrokerId,
    /// A broker with no rack is one of its own.
    rack: usize,
    /// It is running and staying, and so may be given more.
    pub is_open: bool,
    replicas: usize,
}

pub(super) struct Placed {
    pub topic: usize,
    pub before: Vec<usize>,
    /// The preferred leader first.
    pub now: Vec<usize>,
}

pub(super) struct Layout {
    pub nodes: Vec<Node>,
    pub partitions: Vec<Placed>,
}

impl Layout {
    /// The survey's placement, less the replicas on the brokers that are `leaving`.
    pub fn of(survey: &Survey, leaving: &BTreeSet<BrokerId>) -> Layout {
        let (mut racks, mut topics, mut places) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut nodes = Vec::new();
        for (place, (&id, broker)) in survey.brokers.iter().enumerate() {
            let rack = broker.rack.as_ref().map_or(place, |name| *racks.entry(name).or_insert(place));
            nodes.push(Node { id, rack, is_open: broker.is_up && !leaving.contains(&id), replicas: 0 });
            places.insert(id, place);
        }
        let mut partitions = Vec::new();
        for (name, partition) in &survey.partitions {
            let before: Vec<_> = partition.replicas.iter().filter_map(|id| places.get(id).copied()).collect();
            let now: Vec<_> =
                before.iter().copied().filter(|&node| !leaving.contains(&nodes[node].id)).collect();
            now.iter().for_each(|&node| nodes[node].replicas += 1);
            let next = topics.len();
            partitions.push(Placed { topic: *topics.entry(&name.topic).or_insert(next), before, now });
        }
        Layout { nodes, partitions }
    }

    pub fn into_targets(self) -> Vec<Vec<BrokerId>> {
        let ids = |placed: &Placed| placed.now.iter().map(|&node| self.nodes[node].id).collect();
        self.partitions.iter().map(ids).collect()
    }

    /// How many of a partition's replicas, other than `except`, are in the rack of `node`.
    pub fn crowd(&self, index: usize, node: usize, except: usize) -> usize {
        let others = self.partitions[index].now.iter().filter(|&&other| other != except);
        others.filter(|&&other| self.nodes[other].rack == self.nodes[node].rack).count()
    }

    /// Adds or drops replicas until there are `factor`. If brokers run out, returns how many it got.
    pub fn resize(&mut self, index: usize, factor: usize) -> Result<(), usize> {
        while self.partitions[index].now.len() > factor
            && let Some(node) = self.most_dispensable(index)
        {
            self.partitions[index].now.retain(|&other| other != node);
            self.nodes[node].replicas -= 1;
        }
        while self.partitions[index].now.len() < factor {
            let node = self.best_addition(index).ok_or(self.partitions[index].now.len())?;
            self.partitions[index].now.push(node);
            self.nodes[node].replicas += 1;
        }
        Ok(())
    }

    /// Moves replicas out of a partition's fullest rack for as long as another has fewer and a broker to spare.
    pub fn spread_over_racks(&mut self, index: usize) {
        while let Some((from, to)) = self.most_dispensable(index).zip(self.best_addition(index))
            && self.crowd(index, to, from) < self.crowd(index, from, from)
        {
            self.replace(index, from, to);
        }
    }

    pub fn replace(&mut self, index: usize, from: usize, to: usize) {
        self.partitions[index].now.iter_mut().filter(|node| **node == from).for_each(|node| *node = to);
        self.nodes[from].replicas -= 1;
        self.nodes[to].replicas += 1;
    }

    fn most_dispensable(&self, index: usize) -> Option<usize> {
        let now = &self.partitions[index].now;
        now.iter().copied().max_by_key(|&node| {
            (
                !self.nodes[node].is_open,
                self.crowd(index, node, node),
                node != now[0],
                self.nodes[node].replicas,
            )
        })
    }

    fn best_addition(&self, index: usize) -> Option<usize> {
        let is_free = |node: &usize| self.nodes[*node].is_open && !self.partitions[index].now.contains(node);
        let free = (0..self.nodes.len()).filter(is_free);
        free.min_by_key(|&node| (self.crowd(index, node, node), self.nodes[node].replicas))
    }
}
