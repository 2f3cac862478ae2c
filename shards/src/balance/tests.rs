use fastrand::Rng;

use super::*;

/// One pool, and a member for each `(shard, cost)`.
fn loads(shards: usize, members: &[(usize, f64)]) -> Loads {
    let member = |&(shard, cost)| Member { shard: ShardId::new(shard % shards), cost, pool: Some(0) };
    let pools = vec![(0..shards).map(ShardId::new).collect()];
    Loads { shards, pools, members: members.iter().map(member).collect(), connections: Vec::new() }
}

fn connect(loads: &mut Loads, shard: usize, cost: f64, tie: Tie) {
    loads.connections.push(Connection { shard: ShardId::new(shard), cost, pool: Some(0), tie });
}

fn carry_out(loads: &mut Loads, plan: &Plan) {
    for step in &plan.steps {
        match step.mover {
            Mover::Connection(index) => loads.connections[index].shard = step.to,
            Mover::Member(index) => {
                loads.members[index].shard = step.to;
                let follows = |it: &&mut Connection| it.tie == Tie::Member(index) && it.shard == step.from;
                loads.connections.iter_mut().filter(follows).for_each(|it| it.shard = step.to);
            }
        }
    }
}

/// Each shard's load once there is nothing more to plan.
fn settle(loads: &mut Loads) -> Vec<f64> {
    for _ in 0..50 {
        let plan = plan(loads);
        if plan.steps.is_empty() {
            return plan.before;
        }
        carry_out(loads, &plan);
    }
    panic!("it does not settle: {loads:?}");
}

fn peak(loads: &[f64]) -> f64 {
    loads.iter().copied().fold(0.0, f64::max)
}

#[test]
fn of_two_hot_members_the_free_one_leaves_with_its_connections() {
    let mut loads = loads(2, &[(0, 0.1), (0, 0.1)]);
    loads.members[0].pool = None;
    (0..8).for_each(|number| connect(&mut loads, 0, 0.1, Tie::Member(number % 2)));
    let plan = plan(&loads);
    assert_eq!(Vec::from_iter(plan.steps.iter().map(|step| step.mover)), [Mover::Member(1)]);
    assert!(plan.after.iter().all(|load| (load - 0.5).abs() < 1e-9));
}

#[test]
fn an_odd_member_out_does_not_go_back_and_forth() {
    assert_eq!(plan(&loads(2, &[(0, 0.3), (0, 0.3), (1, 0.25)])).steps, []);
}

#[test]
fn a_light_load_is_left_alone() {
    assert_eq!(plan(&loads(2, &[(0, 0.04), (0, 0.04)])).steps, []);
}

#[test]
fn members_are_swapped_where_no_one_move_helps() {
    assert!(peak(&settle(&mut loads(2, &[(0, 0.4), (0, 0.4), (1, 0.2), (1, 0.2)]))) < 0.61);
}

#[test]
fn connections_leave_their_member_only_while_its_shard_is_saturated() {
    let mut loads = loads(2, &[(0, 0.2)]);
    (0..8).for_each(|_| connect(&mut loads, 0, 0.1, Tie::Member(0)));
    assert!(peak(&settle(&mut loads)) < 0.91);

    loads.connections.iter_mut().for_each(|connection| connection.cost = 0.05);
    settle(&mut loads);
    assert!(loads.connections.iter().all(|connection| connection.shard == loads.members[0].shard));
}

/// Two pools, with pins and every kind of connection.
fn any_loads(rng: &mut Rng) -> Loads {
    let shards = rng.usize(2..8);
    let pool = |shard: ShardId| Some(shard.index() % 2);
    let pools = [0, 1].map(|first| (first..shards).step_by(2).map(ShardId::new).collect()).into();
    let mut loads = Loads { shards, pools, ..Loads::default() };
    for _ in 0..rng.usize(1..30) {
        let shard = ShardId::new(rng.usize(..shards));
        loads.members.push(Member { shard, cost: rng.f64() * 0.3, pool: pool(shard).filter(|_| rng.bool()) });
    }
    for _ in 0..rng.usize(..20) {
        let (anywhere, member) = (ShardId::new(rng.usize(..shards)), rng.usize(..loads.members.len()));
        let (shard, tie) = match rng.u8(..4) {
            0 => (anywhere, Tie::None),
            1 => (anywhere, Tie::Shard(anywhere)),
            _ => (loads.members[member].shard, Tie::Member(member)),
        };
        loads.connections.push(Connection { shard, cost: rng.f64() * 0.2, pool: pool(shard), tie });
    }
    loads
}

fn for_many_seeds(property: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..2000 {
        assert!(std::panic::catch_unwind(|| property(&mut Rng::with_seed(seed))).is_ok(), "with seed {seed}");
    }
}

#[test]
fn a_plan_keeps_to_pins_and_pools_and_does_what_it_says() {
    for_many_seeds(|rng| {
        let mut loads = any_loads(rng);
        let planned = plan(&loads);
        for (number, step) in planned.steps.iter().enumerate() {
            let pool = match step.mover {
                Mover::Member(index) => loads.members[index].pool,
                Mover::Connection(index) => loads.connections[index].pool,
            };
            assert!(pool.is_some_and(|pool| loads.pools[pool].contains(&step.to)));
            assert!(planned.steps[..number].iter().all(|earlier| earlier.mover != step.mover));
        }
        assert!(peak(&planned.after) <= peak(&planned.before) + 1e-9);
        carry_out(&mut loads, &planned);
        assert!(plan(&loads).before.iter().zip(planned.after).all(|(found, due)| (found - due).abs() < 1e-9));
    });
}

#[test]
fn a_steady_load_settles() {
    for_many_seeds(|rng| _ = settle(&mut any_loads(rng)));
}

#[test]
fn noise_on_an_even_load_moves_nothing() {
    for_many_seeds(|rng| {
        let (shards, each) = (rng.usize(2..9), rng.usize(1..8));
        let members: Vec<_> = (0..shards * each).map(|index| (index, 0.094 + rng.f64() * 0.012)).collect();
        assert_eq!(plan(&loads(shards, &members)).steps, []);
    });
}

#[test]
fn any_skew_ends_within_a_fifth_of_the_mean() {
    for_many_seeds(|rng| {
        let (shards, count) = (rng.usize(2..6), rng.usize(60..120));
        let members: Vec<_> = (0..count).map(|_| (rng.usize(..2), 0.005 + rng.f64() * 0.015)).collect();
        let settled = settle(&mut loads(shards, &members));
        assert!(peak(&settled) <= 1.2 * settled.iter().sum::<f64>() / shards as f64);
    });
}
