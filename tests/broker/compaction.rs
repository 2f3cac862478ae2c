//! Keeping the last record of each key.

use std::collections::BTreeMap;

use shardlog_harness::{Batch, Broker, Codec, Connection, Record, Topic, wait_until};

/// Compacts all that is more than a moment old, the active segment included.
const PROMPT: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "20")];

fn eager_broker(more: &[(&str, &str)]) -> Broker {
    Broker::start_with(
        &[&[("log.cleaner.backoff.ms", "20"), ("log.segment.delete.delay.ms", "0")], more].concat(),
    )
}

fn offsets(connection: &mut Connection, topic: &Topic) -> Vec<i64> {
    connection.read_records(topic, 0).iter().map(|record| record.offset).collect()
}

#[test]
fn the_last_record_of_each_key_stays_as_it_was_in_every_codec() {
    let mut broker = eager_broker(&[]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("table", 1, &PROMPT);
    let mut latest = BTreeMap::new();
    for (round, codec) in (0..).zip(Codec::ALL) {
        let record = |key: i64| Record {
            headers: vec![("round".into(), Some(round.to_string().into()))],
            ..Record::keyed(&key.to_string(), Some("value")).at(1000 + round * 10 + key)
        };
        let batch = Batch::new((2 * round..2 * round + 10).map(record)).compressed(codec);
        let base = connection.append(&topic, 0, &batch);
        latest.extend(
            batch
                .records
                .into_iter()
                .map(|record| (record.key.clone(), Record { offset: base + record.offset, ..record })),
        );
    }
    let mut expected: Vec<_> = latest.into_values().collect();
    expected.sort_by_key(|record| record.offset);
    wait_until("it is compacted", || connection.read_records(&topic, 0) == expected);

    broker.kill_and_restart();
    let mut connection = broker.connect();
    assert_eq!(connection.read_records(&topic, 0), expected);
    assert_eq!(
        connection.read_batches(&topic, 0).iter().map(|batch| batch.codec).collect::<Vec<_>>(),
        Codec::ALL
    );
    assert_eq!((connection.start_offset(&topic, 0), connection.end_offset(&topic, 0)), (0, 50));
}

#[test]
fn a_tombstone_goes_only_after_its_retention() {
    let broker = eager_broker(&[]);
    let mut connection = broker.connect();
    let lasting = connection.create_topic("lasting", 1, &PROMPT);
    let brief = connection.create_topic("brief", 1, &[PROMPT[0], PROMPT[1], ("delete.retention.ms", "50")]);
    let records =
        [Record::keyed("a", Some("old")), Record::keyed("b", Some("kept")), Record::keyed("a", None)];
    for topic in [&lasting, &brief] {
        connection.append(topic, 0, &Batch::new(records.clone()));
    }
    wait_until("the brief tombstone is gone", || offsets(&mut connection, &brief) == [1]);
    wait_until("the other is left", || offsets(&mut connection, &lasting) == [1, 2]);
}

#[test]
fn compact_and_delete_both_apply() {
    let broker =
        eager_broker(&[("log.initial.task.delay.ms", "0"), ("log.retention.check.interval.ms", "20")]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("both", 1, &[("cleanup.policy", "compact,delete"), PROMPT[1]]);
    connection.append(&topic, 0, &Batch::new([Record::keyed("ancient", Some("x")).at(1)]));
    wait_until("the old record has expired", || connection.start_offset(&topic, 0) == 1);
    connection.append(&topic, 0, &Batch::new(["1", "2"].map(|value| Record::keyed("key", Some(value)))));
    wait_until("the new ones are compacted", || offsets(&mut connection, &topic) == [2]);
}

#[test]
fn a_table_stays_right_while_the_broker_is_killed_in_mid_compaction() {
    let mut broker = eager_broker(&[]);
    let topic = broker.connect().create_topic("busy", 1, &PROMPT);
    let (mut rng, mut table) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    let read_table = |connection: &mut Connection| -> BTreeMap<_, _> {
        connection.read_records(&topic, 0).into_iter().map(|record| (record.key, record.value)).collect()
    };
    for _ in 0..8 {
        let mut connection = broker.connect();
        for _ in 0..rng.usize(20..60) {
            let batch = Batch::new(
                (0..50).map(|_| Record::keyed(&rng.u16(..500).to_string(), Some(&rng.u64(..).to_string()))),
            );
            connection.append(&topic, 0, &batch);
            table.extend(batch.records.into_iter().map(|record| (record.key, record.value)));
        }
        assert!(read_table(&mut connection) == table, "while it runs");
        broker.kill_and_restart();
        assert!(read_table(&mut broker.connect()) == table, "after the crash");
    }
    let mut connection = broker.connect();
    wait_until("each key is there once", || offsets(&mut connection, &topic).len() == table.len());
    assert!(read_table(&mut connection) == table);
}
