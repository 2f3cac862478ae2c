//! Damage in old data is found and named, and a disk that fails takes only its own logs with it.

use std::fs;
use std::path::{Path, PathBuf};

use shardlog_harness::ResponseError::KafkaStorageError;
use shardlog_harness::messages::DescribeLogDirsRequest;
use shardlog_harness::{
    Batch, Broker, FailingFile, Finished, Record, error, flip_bit, run, shardlog, wait_for_eq, wait_until,
};

fn verify(path: &Path, flags: &[&str]) -> Finished {
    run(shardlog().args(["log", "verify"]).arg(path).args(flags), "")
}

/// A stopped broker with `events`, in three segments of three batches. Also returns those, and a batch's size.
fn filled() -> (Broker, Vec<PathBuf>, u64) {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("segment.bytes", "1048576")]);
    let batch = Batch::new([Record::new(vec![b'x'; 300_000])]);
    (0..9).for_each(|_| _ = connection.append(&topic, 0, &batch));
    broker.stop();
    let segments = broker.partition_files("events", 0, "log");
    (broker, segments, batch.encode().len() as u64)
}

#[test]
fn verify_names_the_file_and_position_of_each_kind_of_damage_and_changes_nothing() {
    let (broker, segments, size) = filled();
    let sound = format!("no damage in 1 log(s): 3 segment(s), {} bytes\n", 9 * size);
    assert_eq!(verify(&broker.data_dir(), &[]).success(), sound);

    let checkpoint = broker.partition_dir("events", 0).join("shardlog.checkpoint");
    let cut = |file: &Path, len| fs::File::options().write(true).open(file).unwrap().set_len(len).unwrap();
    type Harm<'a> = &'a dyn Fn(&Path);
    let cases: [(&Path, Harm, u64); 7] = [
        (&segments[0], &|file| flip_bit(file, size + 100), size),
        // The offset of the last batch, which no CRC covers.
        (&segments[1], &|file| flip_bit(file, 2 * size + 5), 2 * size),
        (&segments[2], &|file| flip_bit(file, 8), 0),
        (&segments[1], &|file| cut(file, size), size),
        (&segments[0], &|file| cut(file, 4 * size), 3 * size),
        (&segments[1], &|file| fs::remove_file(file).unwrap(), 0),
        (&checkpoint, &|file| flip_bit(file, 9), 0),
    ];
    for (file, harm, position) in cases {
        let before = fs::read(file).unwrap();
        harm(file);
        let (harmed, found) = (fs::read(file).ok(), verify(&broker.partition_dir("events", 0), &["--json"]));
        assert_eq!(found.status.code(), Some(1));
        let row: serde_json::Value = serde_json::from_str(&found.stdout).unwrap();
        assert_eq!(
            (row["kind"].as_str(), row["file"].as_str(), row["position"].as_u64()),
            (Some("damaged"), file.to_str(), Some(position))
        );
        assert!(fs::read(file).ok() == harmed);
        fs::write(file, before).unwrap();
    }

    cut(&segments[2], 3 * size + 10);
    let torn = verify(&broker.data_dir(), &[]).success();
    assert!(torn.contains(&format!("is torn at byte {}", 3 * size)) && torn.ends_with(&sound), "{torn}");
    assert!(verify(broker.dir(), &[]).stderr.contains("neither one of log.dirs"));
}

#[test]
fn a_sole_replica_reports_its_damage_and_serves_on_until_the_file_is_restored() {
    let (mut broker, segments, size) = filled();
    flip_bit(&segments[1], size + 100);
    let damaged = |broker: &Broker| broker.metrics().sum("shardlog_shard_damaged_partitions", &[]);
    let marker = broker.partition_dir("events", 0).join("shardlog.damaged");
    broker.set("log.scrub.interval.ms", 1).launch();
    let report = format!("{} is damaged at byte {size}", segments[1].display());
    wait_until("the scrub to find it", || broker.output().contains(&report) && marker.exists());
    let mut connection = broker.connect();
    let topic = connection.topic("events");
    assert_eq!(connection.append(&topic, 0, &Batch::of(["more"])), 9);
    assert_eq!(error(connection.fetch(&topic, 0, 6).error_code), None);

    broker.set("log.scrub.interval.ms", 0).restart();
    wait_for_eq("the damage to be known again", || damaged(&broker), 1.0);
    broker.stop();
    flip_bit(&segments[1], size + 100);
    broker.launch();
    wait_until("the marker to go", || !marker.exists());
    assert_eq!((damaged(&broker), broker.connect().read_records(&topic, 0).len()), (0.0, 10));
}

#[test]
fn a_failed_sync_takes_one_directory_offline_and_the_stores_stops_the_broker() {
    let mut broker = Broker::stopped();
    let dirs = ["first", "second"].map(|name| broker.dir().join(name));
    broker.set("log.dirs", format!("{},{}", dirs[0].display(), dirs[1].display()));
    broker.set("log.flush.offset.checkpoint.interval.ms", 50).launch();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 2, &[("flush.messages", "2")]);
    let doomed = connection.create_topic("doomed", 2, &[]);
    let segment = |index: usize| dirs[index].join(format!("events-{index}/00000000000000000000.log"));
    (0..2).for_each(|partition| _ = connection.append(&topic, partition, &Batch::of(["a", "b"])));

    let failing = FailingFile::new(&segment(1));
    assert_eq!(connection.append(&topic, 1, &Batch::of(["c"])), 2);
    wait_for_eq("its logs to close", || broker.metrics().sum("shardlog_shard_offline_partitions", &[]), 2.0);
    // Syncs would succeed again now, and must not be believed.
    drop(failing);
    assert_eq!(error(connection.produce(&topic, 1, &Batch::of(["d"])).error_code), Some(KafkaStorageError));
    assert_eq!(error(connection.fetch(&topic, 1, 0).error_code), Some(KafkaStorageError));
    let described = connection.call(&DescribeLogDirsRequest::default()).results;
    assert_eq!(
        Vec::from_iter(described.iter().map(|it| error(it.error_code))),
        [None, Some(KafkaStorageError)]
    );
    assert_eq!(broker.metrics().sum("shardlog_log_dir_offline", &[]), 1.0);

    assert_eq!(connection.append(&topic, 0, &Batch::of(["c"])), 2);
    connection.delete_topic(&doomed.name);
    let later = connection.create_topic("later", 4, &[]);
    (0..4).for_each(|partition| _ = connection.append(&later, partition, &Batch::of(["a"])));
    assert_eq!(broker.process().terminate().status.code(), Some(1));
    broker.wait_for_exit();
    assert!(dirs.iter().all(|dir| !dir.join("shardlog.stopped").exists()), "it must count as a crash");

    broker.launch();
    let mut connection = broker.connect();
    (0..2).for_each(|partition| assert_eq!(connection.read_values(&topic, partition), ["a", "b", "c"]));
    let _failing = FailingFile::new(&segment(0));
    _ = connection.send(&shardlog_harness::request::produce(&topic, [(0, Batch::of(["d"]).encode())]));
    let ended = broker.wait_for_exit();
    assert!(ended.status.code() == Some(1) && ended.stderr.contains("cannot sync"), "{}", ended.stderr);
}
