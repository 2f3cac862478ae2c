//! An idempotent producer's retries are stored once, also across restarts.

use shardlog_harness::ResponseError::{
    InvalidProducerEpoch, OutOfOrderSequenceNumber, UnknownTopicOrPartition,
};
use shardlog_harness::{Batch, Broker, Connection, ResponseError, Topic, error, request, wait_until};

struct Producer {
    connection: Connection,
    topic: Topic,
    id: i64,
}

impl Producer {
    fn on(broker: &Broker, configs: &[(&str, &str)]) -> Self {
        let mut connection = broker.connect();
        Self {
            topic: connection.create_topic("events", 1, configs),
            id: connection.producer_id(),
            connection,
        }
    }

    /// Sends a batch of two records, and returns its offset.
    fn send(&mut self, epoch: i16, sequence: i32) -> Result<i64, ResponseError> {
        let batch = Batch::of(["a", "b"]).idempotent(self.id, epoch, sequence);
        let reply = self.connection.produce(&self.topic, 0, &batch);
        error(reply.error_code).map_or(Ok(reply.base_offset), Err)
    }

    fn fill(&mut self, batches: i32) {
        for sequence in (0..batches * 2).step_by(2) {
            assert_eq!(self.send(0, sequence), Ok(sequence.into()));
        }
    }

    fn end_offset(&mut self) -> i64 {
        self.connection.end_offset(&self.topic, 0)
    }
}

#[test]
fn a_retry_of_one_of_the_last_five_batches_gets_its_first_offset() {
    let broker = Broker::start();
    let mut producer = Producer::on(&broker, &[]);
    producer.fill(6);
    for sequence in [10, 2, 6, 4, 8] {
        assert_eq!(producer.send(0, sequence), Ok(sequence.into()));
    }
    assert_eq!(producer.send(0, 0), Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.end_offset(), 12);
}

#[test]
fn a_gap_or_an_overlap_is_refused() {
    let broker = Broker::start();
    let mut producer = Producer::on(&broker, &[]);
    producer.fill(1);
    assert_eq!(producer.send(0, 3), Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.send(0, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.send(0, 2), Ok(2));
}

#[test]
fn a_batch_does_not_overtake_one_that_came_before_its_partition() {
    let broker = Broker::start_with(&[("shard.count", "2")]);
    let mut connection = broker.connect();
    let (id, early) = (connection.producer_id(), Topic { name: "events".into(), id: Default::default() });
    let send = |connection: &mut Connection, sequence| {
        let batch = Batch::of(["a"]).idempotent(id, 0, sequence).encode();
        let reply = connection.call_at(9, &request::produce(&early, [(0, batch)]));
        error(reply.responses[0].partition_responses[0].error_code)
    };
    assert_eq!(send(&mut connection, 0), Some(UnknownTopicOrPartition));
    let topic = broker.connect().create_topic("events", 1, &[]);
    broker.connect().append(&topic, 0, &Batch::of(["another's"]));

    let lure = broker.connect().create_topic("lure", 1, &[]);
    for shard in 0..2 {
        broker.move_partition("lure", 0, shard);
        wait_until("the connection to follow its partition", || {
            (0..200).for_each(|_| _ = connection.append(&lure, 0, &Batch::of(["b"])));
            broker.metrics().sum("shardlog_shard_connections", &[("shard", &shard.to_string())]) == 1.0
        });
    }
    assert_eq!([1, 0, 1].map(|it| send(&mut connection, it)), [Some(UnknownTopicOrPartition), None, None]);
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let broker = Broker::start();
    let mut producer = Producer::on(&broker, &[]);
    producer.fill(1);
    assert_eq!(producer.send(1, 2), Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.send(1, 0), Ok(2));
    assert_eq!(producer.send(0, 2), Err(InvalidProducerEpoch));
    assert_eq!(producer.send(0, 0), Err(InvalidProducerEpoch));
}

#[test]
fn an_unknown_producer_starts_anywhere_but_in_a_log_that_never_held_a_record() {
    let broker = Broker::start();
    let mut producer = Producer::on(&broker, &[]);
    assert_eq!(producer.send(0, 40), Err(OutOfOrderSequenceNumber), "its first batches were lost");
    producer.connection.append(&producer.topic, 0, &Batch::of(["other"]));
    assert_eq!(producer.send(0, 40), Ok(1));
}

#[test]
fn sequences_wrap_around() {
    let broker = Broker::start();
    let mut producer = Producer::on(&broker, &[]);
    producer.connection.append(&producer.topic, 0, &Batch::of(["other"]));
    assert_eq!(producer.send(0, i32::MAX - 2), Ok(1));
    assert_eq!(producer.send(0, i32::MAX), Ok(3));
    assert_eq!(producer.send(0, i32::MAX), Ok(3));
    assert_eq!(producer.send(0, 1), Ok(5));
}

#[test]
fn a_sequence_without_a_producer_id_means_nothing() {
    let broker = Broker::start();
    let mut producer = Producer { id: -1, ..Producer::on(&broker, &[]) };
    assert_eq!([producer.send(0, 0), producer.send(0, 0)], [Ok(0), Ok(2)]);
}

#[test]
fn a_retry_in_the_same_write_as_its_original_is_stored_once() {
    let broker = Broker::start();
    let Producer { mut connection, topic, id } = Producer::on(&broker, &[]);
    let (frames, pending): (Vec<_>, Vec<_>) = [0, 1, 0, 1, 2]
        .map(|sequence| {
            request::produce(&topic, [(0, Batch::of(["x"]).idempotent(id, 0, sequence).encode())])
        })
        .iter()
        .map(|request| connection.frame(9, request))
        .unzip();
    connection.send_bytes(&frames.concat());
    let offsets =
        pending.into_iter().map(|p| connection.receive(p).responses[0].partition_responses[0].base_offset);
    assert_eq!(offsets.collect::<Vec<_>>(), [0, 1, 0, 1, 2]);
}

#[test]
fn producers_are_remembered_across_clean_and_unclean_restarts() {
    let mut broker = Broker::start();
    let mut producer = Producer::on(&broker, &[("segment.bytes", "1048576")]);
    let mut ids = vec![producer.id];
    producer.fill(3);
    let mut next = 6;
    for restart in [Broker::kill_and_restart, Broker::restart, Broker::restart, Broker::kill_and_restart] {
        let last = producer.send(0, next).unwrap();
        // The producer's batches end up in a sealed segment.
        for _ in 0..2 {
            producer.connection.append(&producer.topic, 0, &Batch::of([vec![0; 600_000]]));
        }
        restart(&mut broker);
        producer.connection = broker.connect();

        assert_eq!(producer.send(0, next), Ok(last));
        assert_eq!(producer.send(0, next + 4), Err(OutOfOrderSequenceNumber));
        assert_eq!(producer.end_offset(), last + 4);
        next += 2;

        let id = producer.connection.producer_id();
        assert!(!ids.contains(&id), "producer id {id} was handed out before the restart");
        ids.push(id);
    }
}
