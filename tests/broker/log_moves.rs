//! AlterReplicaLogDirs: a log moves to another data directory while it serves.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use shardlog_harness::messages::AlterReplicaLogDirsRequest;
use shardlog_harness::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use shardlog_harness::raw::Transactor;
use shardlog_harness::{Batch, Broker, ResponseError, error, text, wait_until};

use crate::configs::{ALL_BROKERS, alter};

/// Returns the directory that holds `t-0`, and the other.
fn start() -> (Broker, PathBuf, PathBuf) {
    let mut broker = Broker::stopped();
    let [a, b] = ["a", "b"].map(|name| broker.dir().join(name));
    broker.set("log.dirs", format!("{},{}", a.display(), b.display())).launch();
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 1, &[]);
    connection.append(&topic, 0, &Batch::of(["first"]));
    if a.join("t-0").exists() { (broker, a, b) } else { (broker, b, a) }
}

fn ask(broker: &Broker, to: &Path) -> Option<ResponseError> {
    let topic = AlterReplicaLogDirTopic::default().with_name(text("t")).with_partitions(vec![0]);
    let dir = AlterReplicaLogDir::default().with_path(text(to.to_str().unwrap())).with_topics(vec![topic]);
    let reply = broker.connect().call(&AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]));
    error(reply.results[0].partitions[0].error_code)
}

fn committed(broker: &Broker) -> usize {
    let mut connection = broker.connect();
    let topic = connection.topic("t");
    connection.read_committed(&topic, 0).len()
}

#[test]
fn a_log_moves_there_and_back_under_transactions_and_is_whole_after_a_kill() {
    let (mut broker, home, away) = start();
    let (mut producer, mut count) = (Transactor::start(&broker.address(), "id", "t"), 1);
    for (from, to) in [(&home, &away), (&away, &home)] {
        assert_eq!(ask(&broker, to), None);
        wait_until("the move", || {
            producer.write(&[0]);
            producer.abort();
            producer.write(&[1]);
            producer.commit();
            count += 1;
            to.join("t-0").exists()
        });
        producer.write(&[1]);
        producer.commit();
        count += 1;
        assert!(!from.join("t-0").exists());
        assert_eq!(committed(&broker), count);
    }
    broker.kill_and_restart();
    assert_eq!(committed(&broker), count);
}

#[test]
fn a_move_that_cannot_be_made_leaves_the_log_where_it_is() {
    let (broker, home, away) = start();
    assert_eq!(ask(&broker, broker.dir()), Some(ResponseError::LogDirNotFound));
    fs::create_dir_all(away.join("t-0/stray")).unwrap();
    assert_eq!(ask(&broker, &away), None);
    wait_until("the complaint", || broker.output().contains("is in the way"));
    assert!(home.join("t-0").exists());
    assert_eq!(committed(&broker), 1);
}

#[test]
fn a_throttled_move_holds_up_neither_writes_nor_a_stop_and_ends_once_the_throttle_is_lifted() {
    let (mut broker, home, away) = start();
    let throttle = |broker: &Broker, rate| {
        let setting = ("replica.alter.log.dirs.io.max.bytes.per.second", rate);
        assert_eq!(alter(&mut broker.connect(), ALL_BROKERS, &[setting]), None);
    };
    let write_while_it_moves = |broker: &Broker| {
        let mut connection = broker.connect();
        let topic = connection.topic("t");
        connection.append(&topic, 0, &Batch::of([vec![7; 100_000]]));
        assert_eq!(ask(broker, &away), None);
        wait_until("the copy to begin", || away.join("shardlog.future/t-0").exists());
        std::thread::sleep(Duration::from_secs(2));
        connection.append(&topic, 0, &Batch::of(["meanwhile"]));
        assert!(home.join("t-0").exists());
    };
    throttle(&broker, Some("1"));
    write_while_it_moves(&broker);
    broker.restart();
    write_while_it_moves(&broker);
    throttle(&broker, None);
    wait_until("the move", || away.join("t-0").exists());
    assert_eq!(committed(&broker), 5);
}
