use std::time::{Duration, Instant};

use shardlog_wire::{BrokerId, LeaderEpoch, Offset, TopicId};

use super::*;
use crate::{Generation, IsrProposal, PartitionId, Revision};

const A: BrokerId = BrokerId(1);
const B: BrokerId = BrokerId(2);
const C: BrokerId = BrokerId(3);
const MAX_LAG: Duration = Duration::from_secs(30);

/// A leads, with B and C as the other replicas.
struct Scenario {
    partition: Partition,
    role: Role,
    limits: Limits,
    end: Offset,
    now: Instant,
}

fn holders(brokers: &[BrokerId]) -> std::sync::Arc<[Holder]> {
    brokers.iter().map(|&broker| Holder { broker, generation: Generation(7) }).collect()
}

impl Scenario {
    /// The log holds `end` records from an earlier epoch, none of them known to be committed.
    fn new(isr: &[BrokerId], min_isr: usize, end: i64) -> Self {
        let mut scenario = Self {
            partition: Partition { leader: Some(A), replicas: [A, B, C].into(), ..Partition::default() },
            role: Role::Idle(LeaderEpoch(0)),
            limits: Limits { min_isr, max_lag: MAX_LAG, max_lag_records: None },
            end: Offset(end),
            now: Instant::now(),
        };
        scenario.record(isr, &[]);
        scenario
    }

    fn ends(&self) -> Ends {
        Ends { assigned: self.end, written: self.end, durable: self.end, committed: Offset(0) }
    }

    fn follow(&mut self, generation: u64) -> bool {
        let me = Standing { broker: A, epoch: Revision(1), generation: Generation(generation) };
        self.role.follow(&self.partition, Some(me), self.limits, self.ends(), self.now)
    }

    fn record(&mut self, isr: &[BrokerId], eligible: &[BrokerId]) {
        (self.partition.isr, self.partition.eligible) = (holders(isr), holders(eligible));
        self.partition.partition_epoch.0 += 1;
        self.follow(7);
        self.produce(0);
    }

    fn leader(&mut self) -> &mut Leader {
        let Role::Leader(leader) = &mut self.role else { panic!("A does not lead") };
        leader
    }

    fn produce(&mut self, records: i64) {
        self.end = self.end + records;
        let ends = self.ends();
        _ = self.leader().wrote(ends);
    }

    fn fetch_as(&mut self, broker: BrokerId, broker_epoch: i64, end: i64) {
        let (broker_epoch, now) = (Revision(broker_epoch), self.now);
        let fetch = Fetch { broker, broker_epoch, may_join: true, log_start: Offset(0), end: Offset(end) };
        _ = self.leader().step(Event::Fetched(fetch), now);
    }

    fn fetch(&mut self, broker: BrokerId, end: i64) {
        self.fetch_as(broker, 5, end);
    }

    fn wait(&mut self, span: Duration) {
        self.now += span;
        let now = self.now;
        _ = self.leader().step(Event::Tick, now);
    }

    fn committed(&mut self) -> i64 {
        self.leader().high_watermark().0
    }

    fn proposal(&mut self) -> Option<IsrProposal> {
        self.leader().proposal(PartitionId { topic: TopicId::random(), index: 0 })
    }
}

#[test]
fn a_commit_waits_until_the_shrink_is_recorded() {
    let mut it = Scenario::new(&[A, B, C], 2, 0);
    it.fetch(C, 0);
    it.produce(10);
    it.fetch(B, 10);
    it.wait(MAX_LAG * 2);
    assert_eq!(it.proposal().unwrap().drop, [C], "B has it all, however long ago it fetched");
    assert_eq!(it.committed(), 0, "C can still be elected");

    it.record(&[A, B], &[]);
    assert_eq!((it.committed(), it.proposal()), (10, None));
}

#[test]
fn a_commit_waits_for_a_follower_from_the_moment_it_is_proposed() {
    let mut it = Scenario::new(&[A], 1, 10);
    it.fetch(B, 10);
    assert_eq!(it.proposal().unwrap().add, [(B, Revision(5))]);
    it.produce(10);
    it.wait(MAX_LAG * 2);
    assert_eq!(it.committed(), 10, "the controller may have added B");

    it.record(&[A], &[]);
    assert_eq!(it.committed(), 20);
}

#[test]
fn a_follower_joins_only_with_all_that_an_earlier_leader_may_have_committed() {
    let mut it = Scenario::new(&[A, B], 1, 10);
    it.fetch(C, 9);
    assert_eq!((it.committed(), it.proposal()), (0, None));
    it.fetch(C, 10);
    assert!(it.proposal().is_some());
}

#[test]
fn a_proposal_never_names_a_later_life_of_the_follower_that_caught_up() {
    let mut it = Scenario::new(&[A], 1, 10);
    it.fetch(B, 10);
    it.fetch_as(B, 6, 0);
    assert_eq!(it.proposal().unwrap().add, [(B, Revision(5))]);
}

#[test]
fn only_the_registered_life_of_a_follower_is_heard_after_a_later_one() {
    let mut it = Scenario::new(&[A, B], 1, 10);
    for (broker_epoch, end) in [(i64::MAX, 0), (4, 10)] {
        let (broker_epoch, end, now) = (Revision(broker_epoch), Offset(end), it.now);
        let fetch = Fetch { broker: B, broker_epoch, may_join: false, log_start: Offset(0), end };
        _ = it.leader().step(Event::Fetched(fetch), now);
    }
    assert_eq!(it.committed(), 0);
    it.fetch(B, 10);
    assert_eq!(it.committed(), 10);
}

#[test]
fn a_follower_that_keeps_up_joins_although_writes_never_pause() {
    let mut it = Scenario::new(&[A], 1, 10);
    for end in [0, 10, 20] {
        assert_eq!(it.proposal(), None);
        it.fetch(B, end);
        it.produce(10);
    }
    assert!(it.proposal().is_some());
}

#[test]
fn a_follower_that_falls_silent_before_it_joins_is_not_waited_for_long() {
    let mut it = Scenario::new(&[A], 1, 10);
    for end in [0, 10] {
        it.fetch(B, end);
        it.produce(10);
    }
    assert_eq!(it.committed(), 20);
    it.wait(Duration::from_secs(1));
    assert_eq!(it.committed(), 30);
}

#[test]
fn nothing_is_committed_below_the_minimum_or_beside_an_eligible_replica() {
    assert_eq!(Scenario::new(&[A], 2, 10).committed(), 0);

    let mut it = Scenario::new(&[A], 1, 0);
    it.record(&[A], &[B]);
    it.produce(10);
    it.wait(Duration::from_secs(1));
    assert_eq!((it.committed(), it.proposal().unwrap().min_isr), (0, 1));
    it.record(&[A], &[]);
    assert_eq!(it.committed(), 10);
}

#[test]
fn a_lag_in_records_counts_once_it_has_lasted_a_tick() {
    let mut it = Scenario::new(&[A, B], 1, 0);
    it.limits.max_lag_records = Some(100);
    it.follow(7);
    it.fetch(B, 0);
    it.produce(101);
    it.wait(Duration::ZERO);
    assert_eq!(it.proposal(), None);
    it.wait(Duration::ZERO);
    assert_eq!(it.proposal().unwrap().drop, [B]);
}

#[test]
fn a_leader_is_confirmed_while_its_whole_isr_fetches() {
    let (mut it, span) = (Scenario::new(&[A, B, C], 2, 0), Duration::from_secs(2));
    let (ended, early, late) = (it.now, it.now + span / 2, it.now + span);
    [B, B, C].into_iter().for_each(|follower| it.fetch(follower, 0));
    assert!(!it.leader().is_confirmed(span, ended, early));
    it.fetch(C, 0);
    assert_eq!([early, late].map(|now| it.leader().is_confirmed(span, ended, now)), [true, false]);
    let paused_until = it.now + span * 3 / 4;
    assert!(!it.leader().is_confirmed(span, paused_until, paused_until), "its lease ran out in the pause");

    it.now = late;
    [B, C].into_iter().for_each(|follower| it.fetch(follower, 0));
    assert!(!it.leader().is_confirmed(span, ended, late), "these may have been sent before it was replaced");
}

#[test]
fn a_broker_that_may_have_lost_records_does_not_lead_on_its_old_entry() {
    let mut it = Scenario::new(&[A, B], 1, 0);
    assert!(!it.follow(7));
    assert!(it.follow(8) && matches!(it.role, Role::Idle(_)));
}

/// The epoch of each record, from the log's start.
struct Model(i64, Vec<i32>);

impl History for Model {
    fn start(&self) -> Offset {
        Offset(self.0)
    }

    fn end(&self) -> Offset {
        Offset(self.0 + self.1.len() as i64)
    }

    fn end_of_epoch(&self, LeaderEpoch(wanted): LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let upto = self.1.partition_point(|&epoch| epoch <= wanted);
        let epoch = upto.checked_sub(1).map_or(wanted, |last| self.1[last]);
        (upto < self.1.len() || epoch == wanted).then_some((LeaderEpoch(epoch), self.start() + upto as i64))
    }
}

#[test]
fn a_follower_cuts_back_epoch_by_epoch_to_what_it_shares() {
    let (leader, mut follower) = (Model(0, vec![0, 0, 2, 2, 2, 4]), Model(0, vec![0, 0, 0, 1, 3]));
    let mut cuts = Vec::new();
    while let Comparison::Diverged(epoch, end) =
        compare(&leader, follower.end(), follower.1.last().copied().map(LeaderEpoch))
    {
        let Some(Repair::Truncate(end)) = repair(&follower, leader.start(), Some((epoch, end))) else {
            panic!()
        };
        follower.1.truncate(end.0 as usize);
        cuts.push(end.0);
    }
    assert_eq!(cuts, [4, 2]);
}

#[test]
fn a_follower_that_shares_nothing_starts_where_its_leader_does() {
    let restart = Some(Repair::RestartAt(Offset(5)));
    assert_eq!(repair(&Model(0, vec![0]), Offset(5), None), restart);
    assert_eq!(repair(&Model(9, vec![1]), Offset(5), Some((LeaderEpoch(0), Offset(7)))), restart);
}
