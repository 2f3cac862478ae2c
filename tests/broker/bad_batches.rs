//! A bad batch gets Kafka's error code and is not stored.

use bytes::Bytes;
use shardlog_harness::ResponseError::{CorruptMessage, InvalidRecord, InvalidTimestamp};
use shardlog_harness::{Batch, Broker, Codec, Connection, ResponseError, Topic, error, request};

fn good() -> Batch {
    Batch::of(["first", "second", "third"])
}

fn edited(bytes: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = bytes.to_vec();
    edit(&mut bytes);
    bytes.into()
}

fn outcome(connection: &mut Connection, topic: &Topic, batch: Bytes) -> Option<ResponseError> {
    let reply = connection.call(&request::produce(topic, [(0, batch)]));
    let reply = &reply.responses[0].partition_responses[0];
    assert_eq!(reply.base_offset == -1, reply.error_code != 0);
    error(reply.error_code)
}

#[test]
fn each_kind_of_bad_batch_gets_its_error() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let (bytes, records) = (good().encode(), good().encode_records());
    let cases = [
        ("a wrong CRC", edited(&bytes, |b| *b.last_mut().unwrap() ^= 1), CorruptMessage),
        ("a negative length", edited(&bytes, |b| b[8] = 0x80), CorruptMessage),
        ("a magic from the future", Batch { magic: 3, ..good() }.encode(), CorruptMessage),
        ("no bytes", Bytes::new(), InvalidRecord),
        ("a missing last byte", bytes.slice(..bytes.len() - 1), InvalidRecord),
        ("two batches", [&bytes[..], &bytes].concat().into(), InvalidRecord),
        ("an old magic", Batch { magic: 1, ..good() }.encode(), InvalidRecord),
        ("a base offset", edited(&bytes, |b| b[7] = 5), InvalidRecord),
        ("a control batch", Batch { flags: Batch::CONTROL, ..good() }.encode(), InvalidRecord),
        (
            "the broker's own flag",
            Batch { flags: Batch::LOG_APPEND_TIME, ..good() }.encode(),
            InvalidTimestamp,
        ),
        ("no records", Batch::new([]).encode(), InvalidRecord),
        ("a count beside the offset range", Batch { last_offset_delta: 7, ..good() }.encode(), InvalidRecord),
        (
            "too few records",
            Batch { record_count: 4, last_offset_delta: 3, ..good() }.encode(),
            InvalidRecord,
        ),
        (
            "too many records",
            Batch { record_count: 2, last_offset_delta: 1, ..good() }.encode(),
            InvalidRecord,
        ),
        (
            "an absurd count",
            Batch { record_count: i32::MAX, last_offset_delta: i32::MAX - 1, ..good() }.encode(),
            InvalidRecord,
        ),
        ("a cut record", good().encode_around(&records[..records.len() - 1]), InvalidRecord),
        ("a byte after the records", good().encode_around(&edited(&records, |r| r.push(0))), InvalidRecord),
        ("a producer without a sequence", good().idempotent(7, 0, -1).encode(), InvalidRecord),
    ];
    let wrong: Vec<_> = cases
        .into_iter()
        .map(|(case, batch, expected)| (case, outcome(&mut connection, &topic, batch), expected))
        .filter(|(_, found, expected)| *found != Some(*expected))
        .collect();
    assert_eq!(wrong, [], "(case, found, expected)");
    assert_eq!(connection.append(&topic, 0, &good()), 0);
}

#[test]
fn records_are_checked_inside_every_codec() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    for codec in Codec::ALL.into_iter().skip(1) {
        let batch = good().compressed(codec);
        let miscounted = Batch { record_count: 2, last_offset_delta: 1, ..batch.clone() };
        assert_eq!(outcome(&mut connection, &topic, miscounted.encode()), Some(InvalidRecord), "{codec:?}");

        let packed = codec.compress(&batch.encode_records());
        for payload in [&[][..], b"not compressed at all", &packed[..packed.len() / 2]] {
            let refusal = outcome(&mut connection, &topic, batch.encode_around(payload));
            assert!(refusal.is_some(), "{codec:?} took {payload:?}");
        }
    }
    assert_eq!(connection.end_offset(&topic, 0), 0);
}

#[test]
fn whatever_is_accepted_of_randomly_damaged_records_can_be_read() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..2_000 {
        let batch = good().compressed(rng.choice(Codec::ALL).unwrap());
        let damaged = edited(&batch.encode_records(), |records| {
            let at = rng.usize(..records.len());
            records[at] = rng.u8(..);
        });
        let sent = batch.encode_around(&batch.codec.compress(&damaged));
        accepted += i64::from(outcome(&mut connection, &topic, sent).is_none());
    }
    assert!((1..2_000).contains(&accepted), "damage to a value is harmless, to a length is not");
    assert!(connection.read_records(&topic, 0).iter().map(|record| record.offset).eq(0..accepted * 3));
}
