//! The producer. What it wrote is read back by the harness, which shares no code with it.

use std::sync::{Arc, Mutex};

use shardlog_client::admin::NewTopic;
use shardlog_client::{Compression, Error, ErrorCode, Offset, Producer, Record, TopicPartition};
use shardlog_harness::{Batch, Connection, now_ms, records_in, wait_until};

use super::{admin, consumer, create, producer, producer_config, take};

fn stored(address: &str, topic: &str, partition: i32) -> Vec<Batch> {
    let mut connection = Connection::open(address);
    let topic = connection.topic(topic);
    connection.read_batches(&topic, partition)
}

fn stored_values(address: &str, topic: &str, partition: i32) -> Vec<String> {
    records_in(&stored(address, topic, partition)).iter().map(|record| record.value_text()).collect()
}

pub fn every_codec_carries_keys_headers_and_nulls(address: &str) {
    create(address, "codecs", 5);
    let (time, large) = (now_ms() - 1000, "x".repeat(100_000));
    let headers = [(&b"trace"[..], Some(&b"7"[..])), (b"none", None)];
    for (codec, partition) in Compression::ALL.into_iter().zip(0..) {
        let producer = producer(address, &[("compression.type", codec.name())]);
        let record = Record::to("codecs").partition(partition).timestamp(time);
        let records =
            [record.key("k").value(&large).headers(&headers), record.key("tombstone"), record.value("")];
        for (delivery, offset) in records.map(|record| producer.send(record).unwrap()).into_iter().zip(0..) {
            let delivered = delivery.wait().unwrap();
            assert_eq!((delivered.partition, delivered.offset), (partition, Some(Offset(offset))));
        }

        let batches = stored(address, "codecs", partition);
        assert!(batches.iter().all(|batch| batch.codec.name() == codec.name() && batch.producer_id >= 0));
        let mut consumer = consumer(address, &[]);
        consumer.assign([TopicPartition::new("codecs", partition)]).unwrap();
        let (kept, read) = (records_in(&batches), take(&mut consumer, 3));
        assert_eq!(kept[0].headers, [("trace".into(), Some("7".into())), ("none".into(), None)]);
        for (place, sent) in records.iter().enumerate() {
            let (kept, read) = (&kept[place], &read[place]);
            assert_eq!(
                (kept.key.as_deref(), kept.value.as_deref(), kept.timestamp),
                (sent.key, sent.value, time)
            );
            assert_eq!((&read.key, &read.value, &read.headers), (&kept.key, &kept.value, &kept.headers));
            assert_eq!((read.offset.0, read.timestamp), (kept.offset, Some(time)));
        }
    }
}

pub fn each_partitioner_places_records_as_promised(address: &str) {
    create(address, "placed", 7);
    let partitions = |partitioner, records: &[Record]| -> Vec<i32> {
        let settings = [("partitioner", partitioner), ("batch.num.messages", "3"), ("linger.ms", "100000")];
        let producer = producer(address, &settings);
        let deliveries: Vec<_> = records.iter().map(|&record| producer.send(record).unwrap()).collect();
        producer.close().unwrap();
        deliveries.iter().map(|delivery| delivery.wait().unwrap().partition).collect()
    };
    let steps = |partitions: Vec<i32>| {
        Vec::from_iter(partitions.windows(2).map(|pair| (pair[1] - pair[0]).rem_euclid(7)))
    };
    let (plain, keyed) = (Record::to("placed").value("v"), Record::to("placed").key("k").value("v"));

    // Java's murmur2 of each key.
    let hashes = [("21", -973932308), ("foobar", -790332482), ("abc", 479470107)];
    let found = partitions("key", &hashes.map(|(key, _)| plain.key(key)));
    assert_eq!(found, hashes.map(|(_, hash): (_, i32)| (hash & i32::MAX) % 7));
    assert_eq!(partitions("key", &[keyed.partition(6), keyed.partition(0)]), [6, 0]);
    assert_eq!(steps(partitions("round-robin", &[keyed; 9])), [1; 8]);
    assert_eq!(steps(partitions("sticky", &[keyed; 9])), [0, 0, 1, 0, 0, 1, 0, 0]);
    assert_eq!(steps(partitions("key", &[plain; 9])), [0, 0, 1, 0, 0, 1, 0, 0]);
}

pub fn a_batch_leaves_when_it_has_its_bytes_or_its_records(address: &str) {
    create(address, "batched", 2);
    for (limit, partition) in [("batch.size", "500"), ("batch.num.messages", "4")].into_iter().zip(0..) {
        let producer =
            producer(address, &[limit, ("linger.ms", "600000"), ("delivery.timeout.ms", "900000")]);
        let record = Record::to("batched").partition(partition).value(&[b'x'; 100]);
        let deliveries = [record; 10].map(|record| producer.send(record).unwrap());
        wait_until("the full batches to leave", || deliveries[7].outcome().is_some());
        assert!(deliveries[8].outcome().is_none(), "the last batch lingers");
        producer.flush().unwrap();
        let counts: Vec<_> =
            stored(address, "batched", partition).iter().map(|batch| batch.record_count).collect();
        assert_eq!(counts, [4, 4, 2]);
    }
}

pub fn every_level_of_acks_delivers(address: &str) {
    create(address, "acks", 1);
    for (acks, offset) in [("all", Some(Offset(0))), ("1", Some(Offset(1))), ("0", None)] {
        let producer = producer(address, &[("acks", acks)]);
        assert_eq!(producer.send(Record::to("acks").value(acks)).unwrap().wait().unwrap().offset, offset);
    }
    wait_until("the record without an ack", || stored_values(address, "acks", 0) == ["all", "1", "0"]);
}

pub fn a_refused_batch_is_reported_and_later_ones_arrive(address: &str) {
    admin(address)
        .create_topic(&NewTopic::new("picky").partitions(1).config("max.message.bytes", "1000"))
        .unwrap();
    let mut config = producer_config(address, &[("batch.num.messages", "1")]);
    let lost = Arc::new(Mutex::new(Vec::new()));
    config.on_undelivered({
        let lost = Arc::clone(&lost);
        move |record, error| lost.lock().unwrap().push((record.key.unwrap().to_vec(), error.code()))
    });
    let producer = shardlog_client::blocking::Producer::connect(config).unwrap();
    let large = "x".repeat(2000);
    let values = [&*large, "a", "b", &large, "c", "d", "e"];
    let deliveries =
        values.map(|value| producer.send(Record::to("picky").key(&value[..1]).value(value)).unwrap());

    let error = producer.flush().unwrap_err();
    assert!(matches!(error, Error::Undelivered { records: 2, .. }), "{error}");
    assert!(error.to_string().contains("picky-0"), "{error}");
    assert_eq!(*lost.lock().unwrap(), vec![(b"x".to_vec(), Some(ErrorCode::MessageTooLarge)); 2]);
    let offsets =
        deliveries.map(|delivery| delivery.wait().ok().map(|delivered| delivered.offset.unwrap().0));
    assert_eq!(offsets, [None, Some(0), Some(1), None, Some(2), Some(3), Some(4)]);
    assert_eq!(stored_values(address, "picky", 0), ["a", "b", "c", "d", "e"]);
    producer.close().expect("a loss is reported once");
}

pub fn a_bad_record_is_refused_by_its_send(address: &str) {
    let producer = producer(address, &[("max.request.size", "1000")]);
    let good = Record::to("made-by-a-send").value("v");
    for (record, complaint) in [
        (Record::to("no/such name").value("v"), "not valid"),
        (good.partition(1), "has partitions 0 to 0, not 1"),
        (good.partition(-1), "not -1"),
        (good.timestamp(-5), "negative"),
        (good.value(&[0; 1000]), "max.request.size"),
    ] {
        let error = producer.send(record).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    assert_eq!(producer.send(good).unwrap().wait().unwrap().offset, Some(Offset(0)));
    producer.close().unwrap();
}

pub fn tasks_share_a_producer_within_a_small_buffer(address: &str) {
    const RECORDS: usize = 5000;
    create(address, "shared", 3);
    let config = producer_config(address, &[("buffer.memory", "10000"), ("batch.size", "2000")]);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let producer = Arc::new(Producer::connect(config).await.unwrap());
        let mut tasks = tokio::task::JoinSet::new();
        for partition in 0..3 {
            let producer = Arc::clone(&producer);
            tasks.spawn(async move {
                let record = Record::to("shared").partition(partition);
                for number in 0..RECORDS - 1 {
                    producer.send(record.value(&number.to_string())).await.unwrap();
                    assert!(producer.buffered_bytes() <= 10_000);
                }
                producer.send(record.value(&(RECORDS - 1).to_string())).await.unwrap().await.unwrap().offset
            });
        }
        assert_eq!(tasks.join_all().await, [Some(Offset(RECORDS as i64 - 1)); 3]);
        producer.flush().await.unwrap();
        assert_eq!(producer.buffered_bytes(), 0);
    });
    let expected: Vec<_> = (0..RECORDS).map(|number| number.to_string()).collect();
    (0..3).for_each(|partition| assert_eq!(stored_values(address, "shared", partition), expected));
}
