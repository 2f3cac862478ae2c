//! Kafka Streams, Kafka Connect and a sink that commits as Flink's does, on brokers that are killed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use shardlog_harness::drivers::{Client, application};
use shardlog_harness::{Cluster, Process, Record, Topic, run, wait_for_eq, wait_to_see, wait_until};
use shardlog_kafka::Port;

use crate::common::{OFFSETS_TOPIC, kill_all};

const TRANSACTIONS_TOPIC: &str = "__transaction_state";
const PARTITIONS: i32 = 3;

fn start_cluster() -> Cluster {
    Cluster::start_with(&[
        ("min.insync.replicas", "2"),
        ("group.min.session.timeout.ms", "1000"),
        ("transaction.state.log.num.partitions", "3"),
        ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "200"),
    ])
}

fn read_committed(cluster: &Cluster, topic: &Topic) -> Vec<Record> {
    (0..PARTITIONS).flat_map(|partition| cluster.read_committed(topic, partition)).collect()
}

fn values(records: Vec<Record>) -> Vec<String> {
    records.iter().map(Record::value_text).collect()
}

/// Starts a Java program whose first argument is a file, in `dir`, of these settings.
fn launch(main: &str, dir: &Path, settings: &[&str], args: &[&str]) -> Process {
    let file = dir.join("application.properties");
    fs::write(&file, settings.join("\n")).unwrap();
    // RocksDB unpacks itself there, and a killed job does not clear up.
    let temporary = format!("-Djava.io.tmpdir={}", dir.display());
    Process::spawn(application(main).env("JDK_JAVA_OPTIONS", temporary).arg(file).args(args), "").named(main)
}

fn launch_job(cluster: &Cluster, dir: &Path) -> Process {
    let settings = [
        &format!("bootstrap.servers={}", cluster.bootstrap()),
        &format!("state.dir={}", dir.display()),
        "application.id=tally",
        "processing.guarantee=exactly_once_v2",
        "replication.factor=3",
        // Without a cache, each input has an output of its own.
        "statestore.cache.max.bytes=0",
        "commit.interval.ms=100",
        "repartition.purge.interval.ms=1000",
        "transaction.timeout.ms=5000",
        "session.timeout.ms=3000",
        "heartbeat.interval.ms=200",
        "retry.backoff.max.ms=200",
        "reconnect.backoff.max.ms=200",
    ];
    launch("StreamsCount", dir, &settings, &["numbers", "counts"])
}

#[test]
fn a_streams_job_counts_exactly_while_it_and_the_brokers_are_killed() {
    let mut cluster = start_cluster();
    cluster.create_topic("numbers", PARTITIONS, 3, &[]);
    let counts = cluster.create_topic("counts", PARTITIONS, 3, &[]);
    let disks = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut job = launch_job(&cluster, disks[0].path());
    let impatient = Client::Librdkafka.impatient_settings();
    let mut numbers =
        Client::Librdkafka.count(&cluster.bootstrap(), "numbers", PARTITIONS as usize, &impatient);

    let wait_for_outputs = |cluster: &Cluster, job: &mut Process, wanted: usize| {
        let look = || {
            assert_eq!(job.exit_status(), None, "the job exited");
            read_committed(cluster, &counts).len()
        };
        wait_to_see(&format!("{wanted} committed outputs"), look, |outputs| *outputs >= wanted);
    };
    // Input keeps coming, so each fault strikes a job that is at work.
    let mut catch_up = |cluster: &Cluster, job: &mut Process| {
        wait_for_outputs(cluster, job, numbers.wait_for_new_acks() * PARTITIONS as usize);
    };
    catch_up(&cluster, &mut job);
    let internal = ["tally-digits-repartition", "tally-totals-changelog", OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

    // One of them is the controller, one the group's coordinator and one the transactions'.
    for id in cluster.ids() {
        for topic in ["numbers", "counts"].iter().chain(&internal) {
            assert_eq!(cluster.wait_until_in_sync(topic)[0].replicas.len(), 3, "{topic}");
        }
        cluster[id].kill();
        catch_up(&cluster, &mut job);
        cluster.heal();
    }
    // On its old disk the job has its old transactional id, and fences itself. On a new one it has another,
    // and the open transaction must time out. Both times it restores its store from the changelog.
    for disk in &disks {
        drop(job);
        job = launch_job(&cluster, disk.path());
        catch_up(&cluster, &mut job);
    }

    let sent = numbers.finish();
    wait_for_outputs(&cluster, &mut job, sent * PARTITIONS as usize);
    let mut by_digit = BTreeMap::<usize, Vec<usize>>::new();
    for record in read_committed(&cluster, &counts) {
        let digit = str::from_utf8(record.key.as_ref().unwrap()).unwrap().parse().unwrap();
        by_digit.entry(digit).or_default().push(record.value_text().parse().unwrap());
    }
    for digit in 0..10 {
        let total = (digit..sent).step_by(10).count() * PARTITIONS as usize;
        assert_eq!(by_digit[&digit], (1..=total).collect::<Vec<_>>(), "the counts of digit {digit}");
    }
}

fn launch_worker(cluster: &Cluster, dir: &Path, port: &Port) -> Process {
    let settings = [
        &format!("bootstrap.servers={}", cluster.bootstrap()),
        &format!("listeners=http://{port}"),
        "group.id=workers",
        "config.storage.topic=connect-configs",
        "offset.storage.topic=connect-offsets",
        "offset.storage.partitions=2",
        "status.storage.topic=connect-status",
        "status.storage.partitions=2",
        "key.converter=org.apache.kafka.connect.storage.StringConverter",
        "value.converter=org.apache.kafka.connect.storage.StringConverter",
        "exactly.once.source.support=enabled",
        "plugin.discovery=service_load",
        "offset.flush.interval.ms=200",
        "scheduled.rebalance.max.delay.ms=0",
        "session.timeout.ms=3000",
        "heartbeat.interval.ms=200",
        "consumer.session.timeout.ms=3000",
        "consumer.heartbeat.interval.ms=200",
        "consumer.isolation.level=read_committed",
    ];
    launch("org.apache.kafka.connect.cli.ConnectDistributed", dir, &settings, &[])
}

/// Repeats the request while the worker starts or rebalances.
fn put_connector(worker: &mut Process, port: &Port, name: &str, config: &Value) {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let attempt = || {
        assert_eq!(worker.exit_status(), None, "the worker exited");
        let request = agent.put(format!("http://{port}/connectors/{name}/config"));
        request.content_type("application/json").send(config.to_string()).map(drop)
    };
    wait_to_see(&format!("the worker to accept the {name}"), attempt, Result::is_ok).unwrap();
}

#[test]
fn connect_runs_a_source_and_a_sink_and_resumes_both_after_a_restart() {
    let mut cluster = start_cluster();
    let topic = cluster.create_topic("lines", 1, 3, &[]);
    let (dir, port) = (tempfile::tempdir().unwrap(), Port::reserve().unwrap());
    let (input, output) = (dir.path().join("input"), dir.path().join("output"));
    let mut file = File::create(&input).unwrap();
    let lines: Vec<_> = (0..200).map(|number| format!("line-{number}")).collect();
    let wait_for_copy = |worker: &mut Process, lines: &[String]| {
        let look = || {
            assert_eq!(worker.exit_status(), None, "the worker exited");
            fs::read_to_string(&output).unwrap_or_default()
        };
        let whole = lines.join("\n") + "\n";
        assert_eq!(wait_to_see("the sink's copy", look, |copy| copy.len() >= whole.len()), whole);
    };

    writeln!(file, "{}", lines[..100].join("\n")).unwrap();
    let mut worker = launch_worker(&cluster, dir.path(), &port);
    let source = json!({"connector.class": "LineSource", "file": input, "topic": "lines"});
    let sink = json!({"connector.class": "LineSink", "file": output, "topics": "lines"});
    put_connector(&mut worker, &port, "source", &source);
    put_connector(&mut worker, &port, "sink", &sink);
    wait_for_copy(&mut worker, &lines[..100]);
    // A sink repeats what it has not committed.
    let last = cluster.read_committed(&topic, 0).pop().unwrap().offset;
    wait_until("the sink to commit", || cluster.committed("connect-sink", "lines", 0) > last);

    drop(worker);
    kill_all(&mut cluster);
    cluster.heal();
    writeln!(file, "{}", lines[100..].join("\n")).unwrap();
    // It has nothing but the brokers to learn of its connectors and their positions from.
    let mut worker = launch_worker(&cluster, dir.path(), &port);
    wait_for_copy(&mut worker, &lines);
    assert_eq!(values(cluster.read_committed(&topic, 0)), lines);
}

#[test]
fn a_new_process_commits_an_open_transaction_by_its_saved_producer_id_and_epoch() {
    let mut cluster = start_cluster();
    let topic = cluster.create_topic("results", PARTITIONS, 3, &[]);
    let bootstrap = cluster.bootstrap();
    let sink = |command: &str, args: &str| {
        let mut sink = application("TwoPhaseSink");
        run(sink.args([command, &bootstrap, "checkpoint-1"]).args(args.split_whitespace()), "").success()
    };
    let saved = sink("prepare", "results a b c");

    kill_all(&mut cluster);
    cluster.heal();
    assert_eq!(read_committed(&cluster, &topic), [], "the transaction is still open");
    sink("commit", &saved);
    wait_for_eq("the committed values", || values(read_committed(&cluster, &topic)), ["a", "b", "c"]);

    // A job that recovers from the same checkpoint again commits again, here at another coordinator.
    cluster.wait_until_in_sync("results");
    let states = cluster.wait_until_in_sync(TRANSACTIONS_TOPIC);
    let log = cluster.connect().topic(TRANSACTIONS_TOPIC);
    let used = (0..3).find(|&partition| !cluster.read_committed(&log, partition).is_empty()).unwrap();
    cluster[states[used as usize].leader.unwrap()].kill();
    sink("commit", &saved);
    assert_eq!(values(read_committed(&cluster, &topic)), ["a", "b", "c"]);
}
