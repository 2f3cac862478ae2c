//! Samples the shards, and carries out what the planner in `shardlog_shards::balance` makes of that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::Serialize;
use shardlog_cluster::PartitionId;
use shardlog_shards::ShardId;
use shardlog_shards::balance::{self, Connection, Loads, Member, Mover, Tie};

use super::pools::COMMON;
use super::{DataPlane, MoveError, Wish};
use crate::shard::Shard;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// So many samples in a row must call for moves. It also lets the costs catch up with the last ones.
const PATIENCE: u32 = 4;
/// The balancer leaves alone for this long what it has moved.
const REST: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Target {
    Partition(PartitionId),
    Connection(u64),
}

#[derive(Debug, Serialize)]
pub(crate) struct Plan {
    moves: Vec<Move>,
    /// Each shard's load.
    before: Vec<f64>,
    after: Vec<f64>,
}

#[derive(Debug, Serialize)]
struct Move {
    #[serde(skip)]
    target: Target,
    kind: &'static str,
    topic: Option<Arc<str>>,
    partition: Option<i32>,
    from: usize,
    to: usize,
    load: f64,
    /// Why it was not carried out.
    error: Option<String>,
}

impl DataPlane {
    /// Keeps the figures fresh, and with `shard.balance=auto` the load even.
    pub(crate) async fn keep_balancing(self: Arc<Self>) {
        let (mut streak, mut resting) = (0, HashMap::<Target, Instant>::default());
        let mut is_saved = true;
        loop {
            let samples = self.on_every_shard(Shard::sample).await;
            self.gauges().record(samples);
            if self.resources.config.balancing.is_automatic {
                resting.retain(|_, since| since.elapsed() < REST);
                let mut plan = self.plan(|target| resting.contains_key(&target));
                streak = if plan.moves.is_empty() { 0 } else { streak + 1 };
                // A move may wait for a checkpoint, and the samples must not.
                if streak >= PATIENCE
                    && let Ok(only_plan) = self.balancing.clone().try_lock_owned()
                {
                    streak = 0;
                    resting.extend(plan.moves.iter().map(|it| (it.target, Instant::now())));
                    let plane = self.clone();
                    tokio::spawn(async move {
                        plane.carry_out(&mut plan).await;
                        drop(only_plan);
                    });
                }
            }
            let saved = self.save_placements().await;
            if let (true, Err(MoveError::Unsaved { path, cause })) = (is_saved, &saved) {
                tracing::warn!("moves and pins will not outlast a restart: {}: {cause}", path.display());
            }
            is_saved = saved.is_ok();
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }

    /// Plans from the present loads, and unless this is a dry run, moves. Cancelling does not stop it.
    pub(crate) async fn rebalance(self: &Arc<Self>, is_dry_run: bool) -> Result<Plan, MoveError> {
        if is_dry_run {
            return Ok(self.plan(|_| false));
        }
        let plane = self.clone();
        let job = async move {
            let _only_plan = plane.balancing.lock().await;
            let mut plan = plane.plan(|_| false);
            plane.carry_out(&mut plan).await;
            plane.save_placements().await.map(|()| plan)
        };
        tokio::spawn(job).await.unwrap_or(Err(MoveError::Stopping))
    }

    fn plan(&self, is_resting: impl Fn(Target) -> bool) -> Plan {
        let (view, gauges, placements) = (self.view(), self.gauges(), self.placements());
        let pools = &self.resources.pools;
        let mut loads = Loads { shards: self.cpus.len(), pools: pools.all.clone(), ..Loads::default() };
        let (mut partitions, mut connections) = (indexmap::IndexMap::new(), Vec::new());
        for (&id, rates) in &gauges.partitions {
            let Some((route, shard)) = view.route_by_id(id.topic).zip(view.owner(id)) else { continue };
            let may_move = !placements.is_pinned(id) && !is_resting(Target::Partition(id));
            let pool = may_move.then(|| pools.index_of(&route.topic.name));
            loads.members.push(Member { shard, cost: rates.load, pool });
            partitions.insert(id, &route.topic.name);
        }
        // In a fixed order, so that plans agree on which connection stays with its partition.
        let mut by_id: Vec<_> = gauges.connections.iter().collect();
        by_id.sort_unstable_by_key(|(id, _)| **id);
        for (&id, it) in by_id {
            let member = it.leaning.member.and_then(|member| partitions.get_index_of(&member));
            let tie = member.map(Tie::Member).or(it.leaning.shard.map(Tie::Shard)).unwrap_or(Tie::None);
            let may_move = !pools.is_reserved(it.shard) && !is_resting(Target::Connection(id));
            let pool = may_move.then_some(COMMON);
            loads.connections.push(Connection { shard: it.shard, cost: it.load, pool, tie });
            connections.push(id);
        }

        let balance::Plan { steps, before, after } = balance::plan(&loads);
        let describe = |step: balance::Step| {
            let (target, kind, topic, partition) = match step.mover {
                Mover::Member(index) => {
                    let (&id, &topic) = partitions.get_index(index).expect("each member is listed");
                    (Target::Partition(id), "partition", Some(topic.clone()), Some(id.index))
                }
                Mover::Connection(index) => {
                    (Target::Connection(connections[index]), "connection", None, None)
                }
            };
            let (from, to) = (step.from.index(), step.to.index());
            Move { target, kind, topic, partition, from, to, load: step.cost, error: None }
        };
        Plan { moves: steps.into_iter().map(describe).collect(), before, after }
    }

    async fn carry_out(&self, plan: &mut Plan) {
        for step in &mut plan.moves {
            let (from, to) = (ShardId::new(step.from), ShardId::new(step.to));
            match step.target {
                Target::Partition(id) => {
                    step.error =
                        self.place_unsaved(id, Wish::Balance(to)).await.err().map(|why| why.to_string());
                    if let (None, Some(topic)) = (&step.error, &step.topic) {
                        tracing::info!(
                            "moved {topic}-{} from shard {from} to {to}, to balance them",
                            id.index
                        );
                    }
                }
                Target::Connection(id) => {
                    self.shards.post(from, move |shard| shard.send_connection(id, to));
                    // The next plan may come before the next sample.
                    self.gauges().connections.entry(id).and_modify(|it| it.shard = to);
                }
            }
        }
    }
}
