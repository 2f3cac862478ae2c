//! Random clients, a slow and failing log, and crashes, from a seed. Throughout, the live state must be what a
//! replay of the log gives; once the faults end, every request must be answered and all memory given back.

use fastrand::Rng;

use super::*;

const GROUPS: [&str; 3] = ["a", "b", "c"];
const TOPICS: [&str; 2] = ["orders", "refunds"];

struct Simulation {
    s: Scenario,
    random: Rng,
    seed: u64,
    /// Requests before this one were lost in a crash.
    first_owed: u64,
    stable_groups_compared: usize,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let config = Config {
            initial_rebalance_delay: SECOND * random.u32(0..2),
            max_group_size: random.usize(2..6),
            offsets_retention: SECOND * random.u32(20..200),
            retention_check_interval: SECOND * random.u32(3..30),
            ..Config::default()
        };
        let mut s = Scenario::with(config, if random.bool() { 20_000 } else { usize::MAX });
        s.log_is_stalled = true;
        Self { s, random, seed, first_owed: 1, stable_groups_compared: 0 }
    }

    fn pick(&mut self, from: &[&'static str]) -> &'static str {
        from[self.random.usize(..from.len())]
    }

    /// The group's members, as they would present themselves.
    fn members(&self) -> Vec<Caller> {
        let Some(group) = self.s.coordinator.groups.get(&self.s.group) else { return Vec::new() };
        let stored = group.membership.as_classic().unwrap().stored();
        let generation = Some(stored.generation);
        let members = stored.members.into_iter();
        members.map(|m| Caller { member_id: Some(m.id), instance_id: m.instance_id, generation }).collect()
    }

    fn someone(&mut self) -> Caller {
        let mut caller = self.random.choice(self.members()).unwrap_or_default();
        if self.random.u8(..10) == 0 {
            caller.generation = self.random.choice([None, Some(Generation(1))]).flatten();
        }
        caller
    }

    fn newcomer(&mut self) -> Join {
        let protocols = self.random.choice([&["range"][..], &["sticky", "range"], &["sticky"]]).unwrap();
        let handed_out = self.s.replies.values().rev().take(5).find_map(|reply| match reply {
            Ok(Answer::MemberIdRequired(id)) => Some(id.clone()),
            _ => None,
        });
        Join {
            member_id: handed_out,
            instance_id: self.random.bool().then(|| self.pick(&["x", "y"]).into()),
            can_retry_with_id: self.random.bool(),
            rebalance_timeout: SECOND * self.random.u32(0..20),
            ..speaking(protocols)
        }
    }

    fn act(&mut self) {
        self.s.group = self.pick(&GROUPS).into();
        let (someone, topic) = (self.someone(), self.pick(&TOPICS));
        let request = match self.random.u8(..100) {
            0..8 => Request::Join(self.newcomer()),
            8..10 => Request::Join(again(&someone)),
            10..25 => return self.play_along(),
            25..30 => Request::Heartbeat(someone),
            30..36 => Request::Leave(vec![someone]),
            36..50 => Request::Commit(self.s.commit_of(
                &someone,
                topic,
                0..self.random.i32(0..3),
                self.random.i64(..),
            )),
            50..53 => Request::DeleteOffsets(vec![(topic.into(), self.random.i32(0..2))]),
            53..57 => Request::DeleteGroup,
            57..68 => return self.s.advance(MILLI * self.random.u32(0..8000)),
            68..70 => return self.change_topic(topic),
            70 => return self.crash(),
            _ if self.s.appending.is_none() => return,
            71..76 => return self.s.reject_append(),
            _ => return self.s.commit_append(),
        };
        self.s.send(request);
    }

    /// The members do what a real client would do next.
    fn play_along(&mut self) {
        let members = self.members();
        let share = self.random.u32(..).to_string();
        for member in &members {
            match self.s.state() {
                Some(GroupState::PreparingRebalance) => self.s.join(again(member)),
                _ => self.s.sync(member, &[(&members[0], &share)]),
            };
        }
    }

    fn change_topic(&mut self, topic: &str) {
        self.s.topics.ids.remove(topic);
        if self.random.u8(..4) > 0 {
            self.s.topics.create(topic);
        }
        self.s.step(Event::TopicsDeleted);
    }

    fn crash(&mut self) {
        self.s.log.extend(self.s.appending.take().filter(|_| self.random.bool()));
        self.s.crash();
        self.first_owed = self.s.requests + 1;
    }

    fn compare_with_replay(&mut self) {
        let (replayed, seed) = (self.s.replayed(Budget::new(0)), self.seed);
        for id in GROUPS {
            let [live, replayed] = [&self.s.coordinator, &replayed].map(|each| each.groups.get(id));
            let [live_offsets, replayed_offsets] =
                [live, replayed].map(|group| group.map(|group| group.offsets.clone()).unwrap_or_default());
            assert_eq!(live_offsets, replayed_offsets, "seed {seed}, group {id}");

            // Only settled states are stored.
            if self.s.appending.is_none()
                && live.is_none_or(|live| live.membership.as_classic().unwrap().is_stored())
            {
                let [live, replayed] = [live, replayed]
                    .map(|group| group.map(|group| group.membership.as_classic().unwrap().stored()));
                assert_eq!(live, replayed, "seed {seed}, group {id}");
                self.stable_groups_compared += usize::from(live.is_some_and(|live| !live.members.is_empty()));
            }
        }
    }

    fn heal(&mut self) {
        let seed = self.seed;
        self.s.unstall_log();
        self.s.advance(SECOND * 1000);
        self.compare_with_replay();
        let unanswered = (self.first_owed..=self.s.requests).find(|&id| self.s.is_parked(RequestId(id)));
        assert_eq!(unanswered, None, "seed {seed}");
        assert_eq!(
            (self.s.budget.used_bytes(), self.s.coordinator.next_deadline()),
            (0, None),
            "seed {seed}"
        );
    }
}

#[test]
fn live_state_equals_replay_and_every_request_is_answered() {
    let seeds = seeds(60);
    let mut stable_groups_compared = 0;
    for seed in 0..seeds {
        let mut simulation = Simulation::new(seed);
        for _ in 0..400 {
            simulation.act();
            simulation.compare_with_replay();
        }
        simulation.heal();
        stable_groups_compared += simulation.stable_groups_compared;
    }
    assert!(stable_groups_compared > 10 * seeds as usize, "only {stable_groups_compared} stable groups");
}
