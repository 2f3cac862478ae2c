//! The command line where it needs no broker, or finds none.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

use serde_json::{Value, json};
use shardlog_harness::{Batch, Broker, Codec, Finished, Record, run, shardlog};

const ONLINE_COMMANDS: [&str; 6] =
    ["topic list", "produce t", "consume t", "group list", "txn list", "config describe --broker 1"];

#[track_caller]
fn complaint(finished: Finished) -> String {
    assert_eq!(finished.status.code(), Some(1), "{finished:?}");
    assert_eq!(finished.stderr.lines().count(), 1, "{finished:?}");
    finished.stderr
}

fn ask(line: &str, address: &str) -> Finished {
    run(
        shardlog().args(line.split(' ')).args(["--broker-list", address, "--request-timeout-ms", "4000"]),
        "x\n",
    )
}

#[test]
fn a_broker_that_is_down_silent_or_something_else_is_named() {
    let down = Broker::stopped();
    for line in ONLINE_COMMANDS {
        let error = complaint(ask(line, &down.address()));
        assert!(
            error.contains(&format!("cannot reach a broker at {}: Connection refused", down.address())),
            "{error}"
        );
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::scope(|scope| {
        let web_server = scope.spawn(|| {
            listener
                .accept()
                .and_then(|(mut socket, _)| socket.write_all(b"HTTP/1.1 400\r\n").map(|()| socket))
        });
        assert!(complaint(ask("topic list", &address)).contains("does not answer as a plaintext broker"));
        web_server.join().unwrap().unwrap();
    });
    assert!(complaint(ask("topic list", &address)).contains("no reply came in time"));
    assert!(complaint(ask("topic list", "no-port")).contains("\"no-port\" is not host:port"));
}

#[test]
fn an_advertised_address_that_cannot_be_reached_is_named() {
    let nowhere = Broker::stopped();
    let broker =
        Broker::start_with(&[("advertised.listeners", &format!("PLAINTEXT://{}", nowhere.address()))]);
    broker.connect().create_topic("t", 1, &[]);
    let (address, advertised) = (&broker.address(), &nowhere.address());
    std::thread::scope(|scope| {
        for line in ["produce t", "consume t", "topic describe t", "group list"] {
            scope.spawn(move || {
                let error = complaint(ask(line, address));
                assert!(error.contains(advertised), "{error}");
            });
        }
    });
}

#[test]
fn a_bad_setting_is_named_before_anything_is_sent() {
    let address = Broker::stopped().address();
    for line in ONLINE_COMMANDS {
        assert!(
            complaint(ask(&format!("{line} --command-property no.such=1"), &address)).contains("\"no.such\"")
        );
    }
    let error = complaint(ask("produce t --acks 1 --command-property enable.idempotence=true", &address));
    assert!(error.contains("needs acks=all"), "{error}");
}

#[test]
fn partitions_that_the_broker_refuses_leave_the_settings_unchanged() {
    let broker = Broker::start();
    broker.connect().create_topic("t", 1, &[]);
    complaint(ask("topic alter t --partitions 2000000000 --config retention.ms=1", &broker.address()));
    assert!(ask("topic describe t", &broker.address()).success().contains("configs:  -\n"));
}

#[test]
fn every_command_has_examples_and_completions() {
    let script = run(shardlog().args(["completions", "bash"]), "").success();
    for command in [
        "topic",
        "produce",
        "consume",
        "group",
        "txn",
        "config",
        "user",
        "acl",
        "quota",
        "log",
        "tune",
        "completions",
    ] {
        assert!(run(shardlog().args([command, "--help"]), "").success().contains("Examples:"), "{command}");
        assert!(script.contains(&format!("shardlog,{command})")), "{command}");
    }
}

fn dump(path: &Path, flags: &[&str]) -> Finished {
    run(shardlog().args(["log", "dump"]).arg(path).args(flags), "")
}

fn rows(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_dump_shows_a_brokers_segments_and_indexes() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 1, &[("index.interval.bytes", "1"), ("retention.ms", "-1")]);
    let binary = Record { key: Some("\x1b[2J".into()), ..Record::new(b"\xff\n") };
    connection.append(&topic, 0, &Batch::new([Record::keyed("k", None).at(1000), binary.at(2000)]));
    connection.append(&topic, 0, &Batch::new([Record::new("last").at(3000)]).compressed(Codec::Zstd));
    broker.stop();

    let dir = broker.partition_dir("t", 0);
    let expected = r"OFFSET  TIMESTAMP  HEADERS  KEY      VALUE
0       1000       -        k        -
1       2000       -        \x1b[2J  \xff\n
2       3000       -        -        last
";
    assert_eq!(dump(&dir, &["--print-data-log"]).success(), expected);
    assert_eq!(rows(&dump(&dir, &["--records", "--json"]).success())[1]["value"], json!({"base64": "/wo="}));
    let batches = rows(&dump(&dir, &["--json"]).success());
    assert_eq!((&batches[1]["position"], &batches[1]["codec"]), (&batches[0]["size"], &json!("zstd")));

    let last_entry = |extension| {
        rows(&dump(&broker.partition_files("t", 0, extension)[0], &["--json"]).success()).pop().unwrap()
    };
    let (by_offset, by_time) = (last_entry("index"), last_entry("timeindex"));
    assert_eq!((&by_offset["offset"], &by_offset["position"]), (&json!(2), &batches[1]["position"]));
    assert_eq!((&by_time["offset"], &by_time["timestamp"]), (&json!(2), &json!(3000)));
}

#[test]
fn a_dump_prints_what_precedes_damage_and_fails() {
    let dir = tempfile::tempdir().unwrap();
    let good = Batch::of(["a"]).encode();
    let mut flipped = good.to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    for (name, bytes, printed, problem) in [
        ("0.log", [&good[..], &good[..65]].concat(), 1, "the last 65 bytes"),
        ("0.log", [&good[..], &[0; 100]].concat(), 1, "damaged at position 69"),
        ("0.log", [&flipped[..], &good].concat(), 2, "1 batch(es) have a wrong checksum"),
        (
            "0.index",
            [[0, 0, 0, 2, 0, 0, 0, 9], [0, 0, 0, 1, 0, 0, 0, 9]].concat(),
            2,
            "entry 1 is out of order",
        ),
        ("0.timeindex", vec![1; 13], 1, "entry 1 is cut short"),
        ("notes.txt", Vec::new(), 0, "expected a .log"),
    ] {
        std::fs::write(dir.path().join(name), bytes).unwrap();
        let finished = dump(&dir.path().join(name), &["--json"]);
        assert_eq!(rows(&finished.stdout).len(), printed, "{problem}");
        let error = complaint(finished);
        assert!(error.contains(name) && error.contains(problem), "{error}");
    }
    assert!(complaint(dump(&dir.path().join("missing.log"), &[])).contains("missing.log: No such file"));
}
