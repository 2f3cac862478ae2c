//! Starting and stopping: what is printed, and each reason to refuse a start.

use std::fs;
use std::net::TcpListener;

use nix::sys::signal::Signal;
use shardlog_harness::messages::DescribeClusterRequest;
use shardlog_harness::{Batch, Broker, Connection, Process, run, wait_for};

/// Requires the start to fail with one line that holds all of `parts`.
#[track_caller]
fn assert_refused(broker: &Broker, parts: &[&str]) {
    let finished = run(&broker.command(), "");
    assert_eq!((finished.status.code(), finished.stderr.lines().count()), (Some(1), 1), "{finished:?}");
    assert!(parts.iter().all(|part| finished.stderr.contains(part)), "{parts:?} are not all in {finished:?}");
}

#[test]
fn port_0_gets_a_port_that_is_printed_and_advertised_and_sigint_stops_cleanly() {
    let mut broker = Broker::stopped();
    broker.set("listeners", "PLAINTEXT://127.0.0.1:0").set("http.listener", "off").unset("log.dirs");
    let mut process = Process::spawn(&broker.command(), "");
    let banner = wait_for("the banner", || Some(process.stdout()).filter(|text| text.ends_with("data\n")));
    let address = banner.lines().find_map(|line| line.strip_prefix("  listener  PLAINTEXT://")).unwrap();

    let cluster = Connection::open(address).call(&DescribeClusterRequest::default());
    assert_eq!(format!("{}:{}", cluster.brokers[0].host, cluster.brokers[0].port), address);
    assert!(banner.contains(&format!("broker 1 of cluster {}", cluster.cluster_id)), "{banner}");
    assert!(banner.contains(&format!("shards    {},", broker.shard_count())), "{banner}");
    assert!(broker.data_dir().join("shardlog.properties").exists());

    process.signal(Signal::SIGINT);
    process.wait().success();
}

#[test]
fn an_untidy_file_is_read_and_overrides_beat_it_and_idle_keys_get_one_warning() {
    let mut broker = Broker::stopped();
    broker
        .set_file("\u{feff}node.id : 7  \r\nbroker.rack=file\r\nnum.io.threads=8\r\nlog.retension.ms=1\r\n");
    broker.set("broker.rack", "flag").launch();
    let me = broker.connect().call(&DescribeClusterRequest::default()).brokers.remove(0);
    assert_eq!((me.broker_id.0, me.rack.as_deref()), (7, Some("flag")));

    let output = broker.output();
    let warnings: Vec<_> = output.lines().filter(|line| line.contains("WARN")).collect();
    assert!(
        matches!(warnings[..], [line] if line.ends_with(": log.retension.ms, num.io.threads")),
        "{output}"
    );
}

#[test]
fn a_bad_setting_is_named_and_nothing_is_created() {
    for (key, value, remedy) in [
        ("log.retention.hours", "a\nweek", "Not a number"),
        ("ssl.provider", "BC", "cannot honour"),
        ("sasl.enabled.mechanisms", "PLAIN", "remove it"),
        ("controller.quorum.voters", "1@a:1,2@b:1", "remove it"),
    ] {
        let mut broker = Broker::stopped();
        assert_refused(broker.set(key, value), &[key, remedy]);
        assert!(!broker.data_dir().exists());
    }
    assert_refused(Broker::stopped().set("shard.cpus", 1000), &["1000", "shard.cpus"]);
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let mut broker = Broker::stopped();
    assert_refused(broker.set_file("a=1\nlog.dirs=C:\\users"), &["server.properties, line 2"]);
    fs::remove_file(broker.dir().join("server.properties")).unwrap();
    assert_refused(&broker, &["cannot read", "server.properties"]);
}

#[test]
fn a_taken_port_is_named_with_its_key() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (key, value) in [("listeners", format!("PLAINTEXT://{address}")), ("http.listener", address.clone())]
    {
        assert_refused(Broker::stopped().set(key, value), &[&address, &format!("choose another in {key}")]);
    }
}

#[test]
fn a_directory_in_use_is_refused_and_its_broker_is_unharmed() {
    let first = Broker::start();
    assert_refused(Broker::stopped().set("log.dirs", first.data_dir().display()), &["locked", "log.dirs"]);
    first.connect().create_topic("t", 1, &[]);
}

#[test]
fn a_foreign_directory_is_refused_and_left_as_it_was() {
    for (file, contents, complaint) in [
        ("data/meta.properties", "version=1", "written by Apache Kafka"),
        ("data/photos\n-0/cat.jpg", "", "is not shardlog's: it holds photos"),
        ("data/shardlog.properties", "format.version=2", "run a newer shardlog"),
        ("data/shardlog.properties", "format.version=1\ncluster.id=c\nnode.id=5", "set node.id=5"),
        ("data/shardlog.properties", "", "damaged"),
    ] {
        let broker = Broker::stopped();
        let file = broker.dir().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, contents).unwrap();
        assert_refused(&broker, &[complaint]);
        assert_eq!(fs::read_dir(broker.data_dir()).unwrap().count(), 1);
    }
    let broker = Broker::stopped();
    fs::write(broker.data_dir(), "").unwrap();
    assert_refused(&broker, &["cannot be used", "log.dirs"]);
}

#[test]
fn a_lost_or_damaged_store_costs_no_log() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic("t", 1, &[]);
    broker.connect().append(&topic, 0, &Batch::of(["kept"]));
    broker.stop();
    let store = broker.data_dir().join("metadata.redb");
    let backup = fs::read(&store).unwrap();

    fs::remove_file(&store).unwrap();
    assert_refused(&broker, &["metadata.redb", "restore"]);
    let mut scribbled = backup.clone();
    scribbled[4096..].iter_mut().step_by(7).for_each(|byte| *byte ^= 0x55);
    for damaged in [&[][..], &[0xab; 8192], &backup[..backup.len() / 2], &scribbled] {
        fs::write(&store, damaged).unwrap();
        assert_refused(&broker, &["metadata.redb", "restore"]);
    }

    fs::write(&store, backup).unwrap();
    broker.launch();
    assert_eq!(broker.connect().read_values(&topic, 0), ["kept"]);
}
