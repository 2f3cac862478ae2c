//! Evens out a duty among the brokers, as far as racks allow.
//!
//! The fullest broker passes some of its load to the emptiest that it can reach: directly or, where no
//! partition can go that way, through brokers that each take one and pass on another. When no broker reaches
//! one that has two fewer, no placement is more even.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::layout::Layout;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Replica,
    /// Being the preferred leader, which passes among a partition's replicas and so copies nothing.
    Leader,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    All,
    /// Only what has had to find a new broker anyway.
    Changed,
}

struct Evening<'a> {
    layout: &'a mut Layout,
    duty: Duty,
    scope: Scope,
    /// The partitions for which each broker has the duty.
    held: Vec<BTreeSet<usize>>,
    /// How many of them it could pass to each other broker.
    ways: Vec<Vec<isize>>,
}

pub(super) fn even_out(layout: &mut Layout, duty: Duty, scope: Scope) {
    let (nodes, partitions) = (layout.nodes.len(), layout.partitions.len());
    let (held, ways) = (vec![BTreeSet::new(); nodes], vec![vec![0; nodes]; nodes]);
    let mut evening = Evening { layout, duty, scope, held, ways };
    (0..partitions).for_each(|index| evening.count(index, true));
    while let Some(path) = evening.next_path() {
        evening.pass_along(&path);
    }
}

impl Evening<'_> {
    fn load(&self, node: usize) -> usize {
        self.held[node].len()
    }

    fn may_pass(&self, index: usize, from: usize, to: usize) -> bool {
        let (layout, placed) = (&*self.layout, &self.layout.partitions[index]);
        let (has_changed, fits) = match self.duty {
            Duty::Replica => (
                !placed.before.contains(&from),
                !placed.now.contains(&to) && layout.crowd(index, to, from) <= layout.crowd(index, from, from),
            ),
            Duty::Leader => (
                placed.before.first().is_none_or(|old| !placed.now.contains(old)),
                placed.now[1..].contains(&to),
            ),
        };
        layout.nodes[to].is_open && fits && (has_changed || self.scope == Scope::All)
    }

    /// Enters a partition in `held` and `ways`, or takes it out.
    fn count(&mut self, index: usize, enter: bool) {
        let holders = self.layout.partitions[index].now.len();
        for place in 0..if self.duty == Duty::Leader { holders.min(1) } else { holders } {
            let from = self.layout.partitions[index].now[place];
            _ = if enter { self.held[from].insert(index) } else { self.held[from].remove(&index) };
            for to in 0..self.ways.len() {
                if self.may_pass(index, from, to) {
                    self.ways[from][to] += if enter { 1 } else { -1 };
                }
            }
        }
    }

    fn next_path(&self) -> Option<Vec<usize>> {
        let mut fullest_first = Vec::from_iter(0..self.held.len());
        fullest_first.sort_by_key(|&node| Reverse(self.load(node)));
        fullest_first.into_iter().find_map(|from| self.path_from(from))
    }

    /// A shortest one: then its steps hold together even if several are of one partition.
    fn path_from(&self, start: usize) -> Option<Vec<usize>> {
        let (mut reached, mut came_from, mut next) = (vec![start], vec![None; self.held.len()], 0);
        while let Some(&from) = reached.get(next) {
            for (to, came_from) in came_from.iter_mut().enumerate() {
                if self.ways[from][to] > 0 && to != start && came_from.is_none() {
                    *came_from = Some(from);
                    reached.push(to);
                }
            }
            next += 1;
        }
        let end = reached.into_iter().min_by_key(|&node| self.load(node))?;
        let mut path = Vec::from_iter(std::iter::successors(Some(end), |&node| came_from[node]));
        path.reverse();
        (self.load(end) + 2 <= self.load(start)).then_some(path)
    }

    fn pass_along(&mut self, path: &[usize]) {
        // So few that neither end can pass the level at which it will settle.
        let count = match *path {
            [from, to] => ((self.load(from) - self.load(to)) / self.held.len()).max(1),
            _ => 1,
        };
        let steps = path.windows(2).map(|pair| (pair[0], pair[1], self.choose(pair[0], pair[1], count)));
        for (from, to, chosen) in Vec::from_iter(steps) {
            for index in chosen {
                self.count(index, false);
                match self.duty {
                    Duty::Replica => self.layout.replace(index, from, to),
                    Duty::Leader => self.layout.partitions[index].now.sort_by_key(|&node| node != to),
                }
                self.count(index, true);
            }
        }
    }

    /// Up to `count` partitions to pass: those that add least to the plan, and among them those of the topics of
    /// which `to` is shortest. So a new broker gets a share of each topic, and not all of one.
    fn choose(&self, from: usize, to: usize, count: usize) -> Vec<usize> {
        let partitions = &self.layout.partitions;
        let mut shares = HashMap::<usize, [i64; 2]>::new();
        for (side, node) in [from, to].into_iter().enumerate() {
            self.held[node]
                .iter()
                .for_each(|&index| shares.entry(partitions[index].topic).or_default()[side] += 1);
        }
        let cost = |index: usize| {
            let (before, now) = (&partitions[index].before, &partitions[index].now);
            match self.duty {
                Duty::Replica => i8::from(before.contains(&from)) - i8::from(before.contains(&to)),
                Duty::Leader => i8::from(now == before) - i8::from(before.first() == Some(&to)),
            }
        };
        let able = self.held[from].iter().filter(|&&index| self.may_pass(index, from, to));
        let mut ranked: Vec<_> = able.map(|&index| (cost(index), Reverse(0), index)).collect();
        ranked.sort_unstable();
        for (_, need, index) in &mut ranked {
            // The topic's surplus as a fraction, taken halfway through the move.
            let [giver, taker] = shares.entry(partitions[*index].topic).or_default();
            *need = Reverse(((*giver - *taker - 1) << 20) / (*giver + *taker));
            (*giver, *taker) = (*giver - 1, *taker + 1);
        }
        ranked.sort_unstable();
        ranked.into_iter().take(count).map(|(.., index)| index).collect()
    }
}
