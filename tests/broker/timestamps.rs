//! CreateTime and LogAppendTime, the limits on timestamps, and finding offsets by time.

use shardlog_harness::request::MAX_TIMESTAMP;
use shardlog_harness::{Batch, Broker, Codec, Connection, Record, ResponseError, Topic, error, now_ms};

const HOUR_MS: i64 = 3_600_000;

fn stamped(times: impl IntoIterator<Item = i64>) -> Batch {
    Batch::new(times.into_iter().map(|time| Record::new("x").at(time)))
}

/// The offset and the timestamp found.
fn search(connection: &mut Connection, topic: &Topic, time: i64) -> (i64, i64) {
    let found = connection.list_offset(topic, 0, time);
    assert_eq!(error(found.error_code), None);
    (found.offset, found.timestamp)
}

#[test]
fn log_append_time_replaces_the_producers_time() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("message.timestamp.type", "LogAppendTime")]);
    for codec in Codec::ALL {
        let before = now_ms();
        let reply = connection.produce(&topic, 0, &stamped([1, before + 99 * HOUR_MS]).compressed(codec));
        assert!((before..=now_ms()).contains(&reply.log_append_time_ms), "{reply:?}");

        let stored = connection.read_batches(&topic, 0).pop().unwrap();
        assert_eq!((stored.flags, stored.codec), (Batch::LOG_APPEND_TIME, codec));
        assert_eq!(stored.max_timestamp, reply.log_append_time_ms);
    }
    assert_eq!(search(&mut connection, &topic, 2).0, 0);
    assert_eq!(search(&mut connection, &topic, now_ms() + HOUR_MS), (-1, -1));
}

#[test]
fn the_max_timestamp_comes_from_the_records_not_the_header() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    for codec in Codec::ALL {
        let topic = connection.create_topic(codec.name(), 1, &[]);
        for claimed in [-1, 9_000] {
            connection.append(
                &topic,
                0,
                &Batch { max_timestamp: claimed, ..stamped([10, 30, 20]).compressed(codec) },
            );
        }
        assert!(
            connection.read_batches(&topic, 0).iter().all(|batch| batch.max_timestamp == 30),
            "{codec:?}"
        );
        assert_eq!(search(&mut connection, &topic, MAX_TIMESTAMP), (1, 30));
    }
}

#[test]
fn a_timestamp_outside_the_limits_fails_its_batch() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let default = connection.create_topic("default", 1, &[]);
    let limits =
        [("message.timestamp.before.max.ms", "3600000"), ("message.timestamp.after.max.ms", "36000000")];
    let limited = connection.create_topic("limited", 1, &limits);
    let (now, invalid) = (now_ms(), Some(ResponseError::InvalidTimestamp));
    for (topic, time, expected) in [
        (&default, 0, None),
        (&default, now + HOUR_MS / 2, None),
        (&default, now + 2 * HOUR_MS, invalid),
        (&default, i64::MAX, invalid),
        (&limited, now - 2 * HOUR_MS, invalid),
        (&limited, now + 2 * HOUR_MS, None),
        (&limited, now + 11 * HOUR_MS, invalid),
        (&limited, -1, None),
    ] {
        for codec in [Codec::None, Codec::Lz4] {
            let reply = connection.produce(topic, 0, &stamped([now, time]).compressed(codec));
            assert_eq!(error(reply.error_code), expected, "{time} in {} at {now}", topic.name);
        }
    }
    assert_eq!([&default, &limited].map(|topic| connection.end_offset(topic, 0)), [8, 8]);
}

#[test]
fn an_empty_log_has_no_offset_for_any_time() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    assert_eq!((connection.start_offset(&topic, 0), connection.end_offset(&topic, 0)), (0, 0));
    assert_eq!(search(&mut connection, &topic, 0), (-1, -1));
    assert_eq!(search(&mut connection, &topic, MAX_TIMESTAMP), (-1, -1));
}

#[test]
fn a_search_finds_the_first_record_at_or_after_a_time_in_any_segment() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("segment.bytes", "1048576")]);
    let mut rng = fastrand::Rng::with_seed(1);
    let start = now_ms() - HOUR_MS;
    // Rising, but far from sorted.
    let times: Vec<i64> = (0..3_000).map(|i| start + i + rng.i64(0..400)).collect();
    for times in times.chunks(3) {
        let mut value = || std::iter::repeat_with(|| rng.u8(..)).take(1_000).collect::<Vec<_>>();
        let batch = Batch::new(times.iter().map(|time| Record::new(value()).at(*time)));
        connection.append(&topic, 0, &batch.compressed(rng.choice(Codec::ALL).unwrap()));
    }
    assert!(broker.partition_files("events", 0, "log").len() >= 3);

    let first_from = |time| (0..).zip(times.clone()).find(|(_, found)| *found >= time).unwrap_or((-1, -1));
    for step in [|_: &mut Broker| (), Broker::kill_and_restart, Broker::restart] {
        step(&mut broker);
        let mut connection = broker.connect();
        for time in (start - 20..start + 3_420).step_by(13) {
            assert_eq!(search(&mut connection, &topic, time), first_from(time), "searching for {time}");
        }
        assert_eq!(search(&mut connection, &topic, MAX_TIMESTAMP), first_from(*times.iter().max().unwrap()));
    }
}
