//! The buffer's decisions, with the test in the roles of sender and broker.

use std::time::Duration;

use shardlog_wire::ProducerId;

use super::*;
use crate::{BrokerId, ErrorCode, PartitionInfo, TopicInfo};

struct Scenario {
    buffer: Accumulator,
    now: Instant,
}

impl Scenario {
    /// A topic "t" whose partitions have these leaders. Batches hold one record and do not linger.
    fn new(leaders: &[Option<i32>], settings: &[(&str, &str)]) -> Self {
        let mut config = ProducerConfig::new("unused:1");
        for (key, value) in [("batch.num.messages", "1"), ("linger.ms", "0")].iter().chain(settings) {
            config.set(key, value).unwrap();
        }
        let identity = batch::Producer { id: ProducerId(7), epoch: 0, base_sequence: 0 };
        let mut scenario =
            Self { buffer: Accumulator::new(Arc::new(config), Some(identity)), now: Instant::now() };
        scenario.elect(leaders);
        scenario
    }

    /// One partition, whose first batch (sequence 0) has been acknowledged, with `waiting` more queued.
    fn under_way(waiting: usize) -> Self {
        let mut scenario = Self::new(&[Some(1)], &[]);
        scenario.append(1 + waiting);
        let [first] = scenario.send();
        scenario.succeed(first);
        scenario
    }

    fn elect(&mut self, leaders: &[Option<i32>]) {
        let partitions = leaders.iter().zip(0..).map(|(leader, partition)| PartitionInfo {
            partition,
            leader: leader.map(BrokerId),
            leader_epoch: None,
            replicas: Vec::new(),
            isr: Vec::new(),
        });
        self.buffer.learn(&TopicInfo {
            name: "t".into(),
            id: None,
            is_internal: false,
            partitions: partitions.collect(),
        });
    }

    fn append(&mut self, records: usize) {
        for _ in 0..records {
            self.buffer.append(&Record::to("t").value(&[0; 100]), 0).unwrap();
        }
    }

    /// All that may be sent once lingering and back-offs are over.
    fn drain(&mut self) -> Vec<Batch> {
        self.now = self.now.max(Instant::now()) + Duration::from_secs(2);
        let plans = std::iter::repeat_with(|| self.buffer.drain(self.now, |_| true).requests);
        plans
            .take_while(|requests| !requests.is_empty())
            .flatten()
            .flat_map(|(_, (_, batches))| batches)
            .collect()
    }

    #[track_caller]
    fn send<const N: usize>(&mut self) -> [Batch; N] {
        let mut batches = self.drain();
        batches.iter_mut().for_each(|batch| drop(batch.seal(Compression::None)));
        assert_eq!(batches.len(), N, "batches sent");
        batches.try_into().unwrap()
    }

    fn succeed(&mut self, batch: Batch) {
        self.buffer.succeeded(&batch);
        self.buffer.release(batch, None);
    }

    /// Returns whether the batch will be retried.
    fn fail(&mut self, batch: Batch, code: ErrorCode) -> bool {
        self.buffer.failed(batch, &Error::refused(code, "t"), self.now).is_none()
    }
}

/// Epoch and sequence, as a broker would read them.
fn stamp(batch: &mut Batch) -> (i16, i32) {
    let bytes = batch.seal(Compression::None);
    let sealed = batch::Batch::parse(&bytes).unwrap().unwrap();
    assert!(sealed.crc_is_right());
    sealed.header.producer().map(|producer| (producer.epoch, producer.base_sequence)).unwrap()
}

#[test]
fn batches_overlap_only_after_the_first_is_acknowledged() {
    let mut pipelined = Scenario::under_way(3).send::<3>();
    assert_eq!(pipelined.each_mut().map(stamp), [(0, 1), (0, 2), (0, 3)]);
}

#[test]
fn retries_keep_their_sequence_and_go_one_at_a_time() {
    let mut scenario = Scenario::under_way(2);
    let [second, third] = scenario.send();
    scenario.append(2);
    assert!(scenario.fail(second, ErrorCode::NotEnoughReplicas));
    let [] = scenario.send();
    assert!(scenario.fail(third, ErrorCode::OutOfOrderSequenceNumber));

    for sequence in [1, 2] {
        let [mut retry] = scenario.send();
        assert_eq!(stamp(&mut retry), (0, sequence));
        scenario.succeed(retry);
    }
    assert_eq!(scenario.send().each_mut().map(stamp), [(0, 3), (0, 4)]);
}

#[test]
fn the_gap_of_a_lost_batch_is_closed_by_a_new_epoch() {
    let mut scenario = Scenario::under_way(3);
    let [second, third, fourth] = scenario.send();
    assert!(!scenario.fail(second, ErrorCode::MessageTooLarge));
    assert!(scenario.fail(third, ErrorCode::OutOfOrderSequenceNumber));
    assert!(scenario.fail(fourth, ErrorCode::OutOfOrderSequenceNumber));

    for sequence in [0, 1] {
        let [mut retry] = scenario.send();
        assert_eq!(stamp(&mut retry), (1, sequence));
        scenario.succeed(retry);
    }
}

#[test]
fn a_batch_that_may_have_been_written_is_never_renumbered() {
    let mut scenario = Scenario::under_way(2);
    for batch in scenario.send::<2>() {
        scenario.fail(batch, ErrorCode::RequestTimedOut);
    }
    scenario.buffer.take_oldest().unwrap();
    assert_eq!(scenario.send().each_mut().map(stamp), [(0, 2)]);
}

#[test]
fn a_partition_out_of_epochs_waits_for_a_new_producer_id() {
    let mut scenario = Scenario::new(&[Some(1)], &[]);
    scenario.buffer.identity.as_mut().unwrap().epoch = i16::MAX;
    scenario.append(1);
    let [batch] = scenario.send();
    scenario.fail(batch, ErrorCode::UnknownProducerId);
    let [] = scenario.send();
    assert_eq!(scenario.buffer.identity, None);

    scenario.buffer.identity = Some(batch::Producer { id: ProducerId(8), epoch: 0, base_sequence: 0 });
    assert_eq!(scenario.send().each_mut().map(stamp), [(0, 0)]);
}

#[test]
fn a_new_leader_gets_nothing_until_the_old_one_has_answered() {
    let mut scenario = Scenario::under_way(1);
    let [second] = scenario.send();
    scenario.elect(&[Some(2)]);
    scenario.append(1);
    let [] = scenario.send();

    scenario.fail(second, ErrorCode::NotLeaderOrFollower);
    let mut plan = scenario.buffer.drain(scenario.now, |_| true);
    assert_eq!(stamp(&mut plan.requests.get_mut(&BrokerId(2)).unwrap().1[0]), (0, 1));
}

#[test]
fn a_refusal_that_names_the_new_leader_is_retried_there_without_a_pause() {
    let mut scenario = Scenario::under_way(1);
    let [second] = scenario.send();
    scenario.buffer.redirect(&second, 2, 1);
    scenario.fail(second, ErrorCode::NotLeaderOrFollower);
    let plan = scenario.buffer.drain(scenario.now, |_| true);
    assert_eq!(Vec::from_iter(plan.requests.into_keys()), [BrokerId(2)]);
}

#[test]
fn retries_are_limited() {
    let mut scenario = Scenario::new(&[Some(1)], &[("retries", "1")]);
    scenario.append(1);
    for retried in [true, false] {
        let [batch] = scenario.send();
        assert_eq!(scenario.fail(batch, ErrorCode::NotLeaderOrFollower), retried);
    }
}

#[test]
fn a_batch_lingers_until_its_time_or_a_flush() {
    let mut scenario = Scenario::new(&[Some(1)], &[("linger.ms", "100000"), ("batch.num.messages", "10")]);
    scenario.append(3);
    let [] = scenario.send();
    scenario.buffer.hurry();
    assert_eq!(scenario.send().map(|batch| batch.records), [3]);
}

#[test]
fn sticky_fills_a_batch_for_each_partition_with_a_leader_in_turn() {
    let settings = [("batch.size", "1000"), ("batch.num.messages", "99"), ("enable.idempotence", "false")];
    let mut scenario = Scenario::new(&[Some(1), None, Some(2), Some(1)], &settings);
    scenario.append(3 * 8);
    let mut batches =
        scenario.send::<3>().map(|batch| (batch.partition.partition, batch.records, batch.size()));
    batches.sort();
    assert_eq!(batches, [(0, 8, 933), (2, 8, 933), (3, 8, 933)]);
}

#[test]
fn the_buffer_never_exceeds_its_memory_and_an_expired_batch_says_why() {
    let mut scenario =
        Scenario::new(&[Some(1)], &[("buffer.memory", "100000"), ("delivery.timeout.ms", "1000")]);
    while scenario.buffer.append(&Record::to("t").value(&[0; 20_000]), 0).is_ok() {}
    assert!((80_000..=100_000).contains(&scenario.buffer.used_bytes()));

    scenario.buffer.blame(BrokerId(1), &Error::Invalid("no route".into()));
    let expired = scenario.buffer.drain(Instant::now() + Duration::from_secs(2), |_| false).expired;
    assert_eq!(expired[0].1.to_string(), "gave up delivering after 1s: no route");
    expired.into_iter().for_each(|(batch, error)| scenario.buffer.release(batch, Some(error)));
    assert_eq!(scenario.buffer.used_bytes(), 0);
    assert_eq!(scenario.buffer.losses.unwrap().0, 4);
}

#[test]
fn nothing_is_dropped_for_a_record_that_still_would_not_fit() {
    let settings = [("buffer.memory", "100000"), ("buffer.full.policy", "drop-oldest")];
    let mut scenario = Scenario::new(&[Some(1)], &settings);
    scenario.append(3);
    let [_in_flight] = scenario.send();

    let mut refusal = |size| scenario.buffer.append(&Record::to("t").value(&vec![0; size]), 0).err();
    assert!(matches!(refusal(80_000), Some(Refusal::Full)));
    assert!(matches!(refusal(90_000), Some(Refusal::Never(error)) if matches!(*error, Error::BufferFull)));
}
