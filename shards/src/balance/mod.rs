//! Plans the moves that even out the shards' loads. Pure; start at [`plan`].
//!
//! A cost is a share of one shard's time. Each step must pay for itself by a margin, so that noise in the
//! measurements moves nothing, and no plan undoes the one before it.

#[cfg(test)]
mod tests;

use crate::ShardId;

/// A shard sheds load if it is this far above the mean, until it is only this far.
const START_ABOVE: f64 = 1.15;
const STOP_ABOVE: f64 = 1.05;
/// A shard with less load than this holds nobody up.
const LEAST_LOAD: f64 = 0.1;
/// What a step must close of the gap between its two shards.
const LEAST_STEP: f64 = 0.002;
/// A swap, or a step that makes the other shard the busier one, must bring the peak down to this share.
const OVERSHOOT_PEAK: f64 = 0.88;
/// Crossing shards costs CPU, so only above this is a connection parted from its work.
const SATURATED: f64 = 0.85;
/// It returns if that leaves the shard below this.
const HAS_ROOM: f64 = 0.7;
const MAX_STEPS: usize = 32;
/// How many of each shard's costliest units may be swapped.
const SWAP_CANDIDATES: usize = 32;

/// Something that one shard owns.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub shard: ShardId,
    pub cost: f64,
    /// Which of the pools it may move in. `None` keeps it where it is.
    pub pool: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub shard: ShardId,
    pub cost: f64,
    pub pool: Option<usize>,
    pub tie: Tie,
}

/// Where most of a connection's work goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    None,
    Shard(ShardId),
    /// If the connection is beside this member, it follows it unasked.
    Member(usize),
}

#[derive(Clone, Debug, Default)]
pub struct Loads {
    pub shards: usize,
    /// The sets of shards that share load among themselves.
    pub pools: Vec<Vec<ShardId>>,
    pub members: Vec<Member>,
    pub connections: Vec<Connection>,
}

/// By its place in [`Loads`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mover {
    Member(usize),
    Connection(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub mover: Mover,
    pub from: ShardId,
    pub to: ShardId,
    /// A member's includes that of the connections that follow it.
    pub cost: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Nothing moves twice.
    pub steps: Vec<Step>,
    /// Each shard's load.
    pub before: Vec<f64>,
    pub after: Vec<f64>,
}

/// What moves as one.
#[derive(Clone, Copy)]
struct Unit {
    mover: Mover,
    shard: ShardId,
    cost: f64,
    /// `None` once it may no longer move.
    pool: Option<usize>,
    /// A connection that is beside its work.
    is_tied: bool,
    /// The unit whose cost includes this one's.
    within: Option<usize>,
}

struct Planner<'a> {
    loads: &'a Loads,
    /// The members, and then the connections.
    units: Vec<Unit>,
    /// The units that began on each shard, costliest first.
    on: Vec<Vec<usize>>,
    plan: Plan,
}

pub fn plan(loads: &Loads) -> Plan {
    let mut planner = Planner::new(loads);
    planner.reunite();
    (0..loads.pools.len()).for_each(|pool| planner.even_out(pool));
    planner.plan
}

impl Loads {
    fn home(&self, connection: &Connection) -> Option<ShardId> {
        match connection.tie {
            Tie::None => None,
            Tie::Shard(shard) => Some(shard),
            Tie::Member(member) => Some(self.members[member].shard),
        }
    }
}

impl<'a> Planner<'a> {
    fn new(loads: &'a Loads) -> Self {
        let (mut before, mut units) = (vec![0.0; loads.shards], Vec::new());
        for (index, &Member { shard, cost, pool }) in loads.members.iter().enumerate() {
            before[shard.index()] += cost;
            units.push(Unit { mover: Mover::Member(index), shard, cost, pool, is_tied: false, within: None });
        }
        let mut has_company = vec![false; units.len()];
        for (index, connection) in loads.connections.iter().enumerate() {
            let Connection { shard, cost, mut pool, tie } = *connection;
            let (is_tied, mut within) = (loads.home(connection) == Some(shard), None);
            before[shard.index()] += cost;
            if let (true, Tie::Member(member)) = (is_tied, tie) {
                units[member].cost += cost;
                within = Some(member);
                // A member's first connection stays with it, whatever the load.
                pool = pool.filter(|_| has_company[member]);
                has_company[member] = true;
            }
            units.push(Unit { mover: Mover::Connection(index), shard, cost, pool, is_tied, within });
        }
        let mut on = vec![Vec::new(); loads.shards];
        (0..units.len()).for_each(|unit| on[units[unit].shard.index()].push(unit));
        on.iter_mut().for_each(|on| on.sort_by(|&a, &b| units[b].cost.total_cmp(&units[a].cost)));
        Self { loads, units, on, plan: Plan { steps: Vec::new(), after: before.clone(), before } }
    }

    fn load(&self, shard: ShardId) -> f64 {
        self.plan.after[shard.index()]
    }

    /// Sends connections back to their work, where that costs no balance.
    fn reunite(&mut self) {
        for (index, connection) in self.loads.connections.iter().enumerate() {
            let unit = self.loads.members.len() + index;
            if let Some(home) = self.loads.home(connection).filter(|&home| home != connection.shard)
                && connection.pool.is_some()
                && self.load(home) + connection.cost <= HAS_ROOM.max(self.load(connection.shard))
                && self.plan.steps.len() < MAX_STEPS
            {
                self.take_step(unit, home);
                if let Tie::Member(member) = connection.tie {
                    self.units[member].pool = None;
                }
            }
        }
    }

    fn even_out(&mut self, pool: usize) {
        let shards = &self.loads.pools[pool];
        let mean = shards.iter().map(|&shard| self.load(shard)).sum::<f64>() / shards.len() as f64;
        let is_over = |shard: &ShardId| self.load(*shard) > LEAST_LOAD.max(mean * START_ABOVE);
        let mut over: Vec<_> = shards.iter().copied().filter(is_over).collect();
        let by_load = |this: &Self, a: &ShardId, b: &ShardId| this.load(*a).total_cmp(&this.load(*b));
        while self.plan.steps.len() < MAX_STEPS
            && let Some(from) = over.iter().copied().max_by(|a, b| by_load(self, a, b))
            && let Some(to) = shards.iter().copied().min_by(|a, b| by_load(self, a, b))
        {
            if self.load(from) <= mean * STOP_ABOVE || !self.shed(pool, from, to) {
                over.retain(|&shard| shard != from);
            }
        }
    }

    /// Takes the best step, or pair of steps, between two shards. Returns whether there was any.
    fn shed(&mut self, pool: usize, from: ShardId, to: ShardId) -> bool {
        let (high, low) = (self.load(from), self.load(to));
        let peak_after = |cost: f64| {
            let peak = (high - cost).max(low + cost);
            let pays = if cost <= (high - low) / 2.0 {
                cost > (high - low) * LEAST_STEP
            } else {
                peak <= high * OVERSHOOT_PEAK
            };
            pays.then_some(peak)
        };
        let best = |choices: &mut dyn Iterator<Item = (usize, Option<usize>)>| {
            let net = |(out, back): (usize, Option<usize>)| {
                self.units[out].cost - back.map_or(0.0, |back| self.units[back].cost)
            };
            let paying = choices.filter_map(|choice| Some((peak_after(net(choice))?, choice)));
            paying.min_by(|a, b| a.0.total_cmp(&b.0))
        };
        let single = best(&mut self.movable(pool, from, false).map(|out| (out, None)));
        let swap = || {
            let costliest = |shard| self.movable(pool, shard, false).take(SWAP_CANDIDATES);
            let mut pairs = costliest(from).flat_map(|out| costliest(to).map(move |back| (out, Some(back))));
            // Two moves, and the noise of two costs.
            best(&mut pairs).filter(|&(peak, _)| peak <= high * OVERSHOOT_PEAK)
        };
        let parting = || {
            let mut tied = self.movable(pool, from, true).map(|out| (out, None));
            best(&mut tied).filter(|_| high > SATURATED && low < HAS_ROOM)
        };
        let Some((_, (out, back))) = single.or_else(swap).or_else(parting) else { return false };
        self.take_step(out, to);
        back.into_iter().for_each(|back| self.take_step(back, from));
        true
    }

    fn movable(&self, pool: usize, shard: ShardId, is_tied: bool) -> impl Iterator<Item = usize> {
        self.on[shard.index()].iter().copied().filter(move |&unit| {
            let unit = &self.units[unit];
            let has_followed = unit.within.is_some_and(|member| self.units[member].shard != shard);
            unit.pool == Some(pool) && unit.is_tied == is_tied && !has_followed
        })
    }

    fn take_step(&mut self, unit: usize, to: ShardId) {
        let Unit { mover, shard: from, cost, within, .. } = self.units[unit];
        self.plan.steps.push(Step { mover, from, to, cost });
        self.plan.after[from.index()] -= cost;
        self.plan.after[to.index()] += cost;
        (self.units[unit].shard, self.units[unit].pool) = (to, None);
        within.into_iter().for_each(|member| self.units[member].pool = None);
    }
}
