//! The broker under tight limits of the operating system.

use shardlog_harness::{Batch, Broker, Process, Record, ResponseError, error, request, wait_until};

#[test]
fn the_soft_descriptor_limit_is_raised() {
    let broker = Broker::stopped();
    let serve = broker.command();
    let mut limited = std::process::Command::new("prlimit");
    limited.arg("--nofile=256:4096").arg(serve.get_program()).args(serve.get_args());
    let process = Process::spawn(&limited, "");
    wait_until("the limit to be raised", || {
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", process.id())).unwrap();
        limits
            .lines()
            .any(|line| line.split_whitespace().eq(["Max", "open", "files", "4096", "4096", "files"]))
    });
}

#[test]
fn ten_thousand_partitions_work_with_1024_descriptors() {
    const PARTITIONS: i32 = 10_000;
    let mut broker = Broker::stopped();
    broker.limit("nofile", 1_024).launch();
    let topic = broker.connect().create_topic("wide", PARTITIONS, &[]);
    let value = |partition, round| format!("{partition}-{round}");

    for round in 0..2 {
        let mut connection = broker.connect();
        let batches =
            (0..PARTITIONS).map(|partition| (partition, Batch::of([value(partition, round)]).encode()));
        let results =
            connection.call(&request::produce(&topic, batches)).responses.remove(0).partition_responses;
        assert_eq!(results.len(), PARTITIONS as usize);
        results
            .iter()
            .for_each(|result| assert_eq!((error(result.error_code), result.base_offset), (None, round)));
        if round == 0 {
            broker.kill_and_restart();
        }
    }

    // One reply need not hold every partition's records, but each must make progress.
    let mut connection = broker.connect();
    let mut unread: Vec<_> = (0..PARTITIONS).collect();
    while !unread.is_empty() {
        let asked = unread.len();
        let request = request::fetch(&topic, unread.drain(..).map(|partition| (partition, 0)));
        for fetched in connection.call(&request).responses.remove(0).partitions {
            assert_eq!((error(fetched.error_code), fetched.high_watermark), (None, 2));
            let batches = Batch::decode_all(&fetched.records.unwrap());
            let values: Vec<_> = batches.iter().map(|batch| batch.records[0].value_text()).collect();
            if values.is_empty() {
                unread.push(fetched.partition_index);
            } else {
                assert_eq!(values, [0, 1].map(|round| value(fetched.partition_index, round)));
            }
        }
        assert!(unread.len() < asked);
    }
}

#[test]
fn more_segments_than_descriptors_can_be_read() {
    let mut broker = Broker::stopped();
    broker.limit("nofile", 1_024).launch();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("segment.ms", "1"), ("retention.ms", "-1")]);
    for i in 0..1_200 {
        connection.append(&topic, 0, &Batch::new([Record::new("x").at(i * 10)]));
    }
    assert_eq!(broker.partition_files("events", 0, "log").len(), 1_200);
    assert_eq!(connection.read_records(&topic, 0).len(), 1_200);
    broker.restart();
    assert_eq!(broker.connect().read_records(&topic, 0).len(), 1_200);
}

#[test]
fn a_write_that_fails_is_not_acknowledged_and_loses_nothing_that_was() {
    let mut broker = Broker::stopped();
    broker.limit("fsize", 16_000_000).launch();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let batch = |i: i64| Batch::of([format!("{i:010}").repeat(90_000)]);
    (0..17).for_each(|i| assert_eq!(connection.append(&topic, 0, &batch(i)), i));

    // Only a part of this one fits.
    let refused = connection.produce(&topic, 0, &batch(17));
    assert_eq!(
        (error(refused.error_code), refused.base_offset),
        (Some(ResponseError::KafkaStorageError), -1)
    );

    broker.lift_limits().kill_and_restart();
    let mut connection = broker.connect();
    assert_eq!(connection.append(&topic, 0, &batch(17)), 17);
    assert!(
        connection.read_values(&topic, 0).into_iter().eq((0..18).map(|i| batch(i).records[0].value_text()))
    );
}
