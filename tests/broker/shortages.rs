//! The control thread outlasts a shortage of disk or descriptors, and needs no restart after it.

use std::net::TcpStream;
use std::process::Command;

use shardlog_harness::ResponseError::{KafkaStorageError, UnknownTopicOrPartition};
use shardlog_harness::request::{creatable_topic, create_topics};
use shardlog_harness::{Batch, Broker, error, run, wait_until};

/// Changes a soft limit of the running broker.
fn set_limit(broker: &mut Broker, resource: &str, value: &str) {
    let pid = broker.process().id();
    run(Command::new("prlimit").args([format!("--pid={pid}"), format!("--{resource}={value}:")]), "")
        .success();
}

#[test]
fn while_the_store_cannot_be_written_changes_are_refused_and_records_are_served() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let old = connection.create_topic("old", 1, &[]);
    connection.append(&old, 0, &Batch::of(["a"]));

    set_limit(&mut broker, "fsize", "1");
    for _ in 0..2 {
        let reply = connection.call(&create_topics(vec![creatable_topic("refused", 1, &[])]));
        assert_eq!(error(reply.topics[0].error_code), Some(KafkaStorageError));
    }
    assert_eq!(connection.read_values(&old, 0), ["a"]);

    set_limit(&mut broker, "fsize", "unlimited");
    connection.create_topic("new", 1, &[]);
    assert_eq!(connection.append(&old, 0, &Batch::of(["b"])), 1);
    broker.kill_and_restart();
    let outcomes = ["old", "refused", "new"].map(|name| error(broker.connect().metadata(name).error_code));
    assert_eq!(outcomes, [None, Some(UnknownTopicOrPartition), None]);
}

#[test]
fn accepting_resumes_once_there_are_descriptors_again() {
    let mut broker = Broker::start();
    set_limit(&mut broker, "nofile", "3");
    let _waiting = TcpStream::connect(broker.address()).unwrap();
    wait_until("a warning", || broker.output().contains("ulimit -n"));
    set_limit(&mut broker, "nofile", "1024");
    broker.connect().create_topic("t", 1, &[]);
}

#[test]
fn a_log_that_could_not_be_created_is_tried_again_unasked() {
    let broker = Broker::start();
    let (mut connection, obstacle) = (broker.connect(), broker.partition_dir("t", 0));
    std::fs::write(&obstacle, "").unwrap();
    let topic = connection.create_topic("t", 1, &[]);
    let mut outcome = || error(connection.produce(&topic, 0, &Batch::of(["a"])).error_code);
    assert_eq!(outcome(), Some(KafkaStorageError));
    std::fs::remove_file(obstacle).unwrap();
    wait_until("a write succeeds", || outcome().is_none());
}

#[test]
fn with_no_descriptor_to_be_had_writes_fail_and_the_broker_lives() {
    let mut broker = Broker::start_with(&[("log.flush.offset.checkpoint.interval.ms", "10")]);
    let mut connection = broker.connect();
    let configs = [("internal.segment.bytes", "100"), ("flush.messages", "1")];
    let [rolling, steady] = [("rolling", &configs[..]), ("steady", &[])].map(|(name, configs)| {
        let topic = connection.create_topic(name, 1, configs);
        connection.append(&topic, 0, &Batch::of(["a"]));
        topic
    });

    set_limit(&mut broker, "nofile", "3");
    assert_eq!(error(connection.produce(&rolling, 0, &Batch::of(["b"])).error_code), Some(KafkaStorageError));
    assert_eq!(connection.append(&steady, 0, &Batch::of(["b"])), 1);
    let new = connection.create_topic("new", 1, &[]);
    wait_until("a checkpoint to fail", || {
        broker.output().lines().any(|line| line.contains("steady-0") && line.contains("Too many open files"))
    });

    set_limit(&mut broker, "nofile", "1024");
    for topic in [&rolling, &new] {
        wait_until("a write", || connection.produce(topic, 0, &Batch::of(["c"])).error_code == 0);
    }
    broker.restart();
    let values = [rolling, steady, new].map(|topic| broker.connect().read_values(&topic, 0).concat());
    assert_eq!(values, ["ac", "ab", "c"]);
}
