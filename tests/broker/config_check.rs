//! `shardlog config check`.

use std::fs;

use serde_json::{Value, json};
use shardlog_harness::{Broker, Finished, run, shardlog};

/// Also requires that nothing is written.
fn check(properties: &str, flags: &[&str]) -> Finished {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a.properties"), properties).unwrap();
    let finished =
        run(shardlog().current_dir(&dir).args(["config", "check", "a.properties"]).args(flags), "");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    finished
}

#[test]
fn the_file_of_a_running_broker_is_valid() {
    let broker = Broker::start();
    let file =
        format!("listeners=PLAINTEXT://{}\nlog.dirs={}", broker.address(), broker.data_dir().display());
    assert_eq!(check(&file, &["--strict"]).success(), "a.properties is valid.\n");
}

#[test]
fn what_would_stop_a_start_is_an_error() {
    for (file, complaint) in [
        ("log.retention.hours=soon", "log.retention.hours"),
        ("listeners=SSL://:1\nssl.keystore.location=absent.pem", "absent.pem"),
        ("shard.cpus=1023", "shard.cpus names CPU 1023"),
        ("shard.count=2\nshard.reserved=quotes:2", "shard.reserved names shard 2"),
        ("listeners=PLAINTEXT://:9644", "listener PLAINTEXT and http.listener both use port 9644"),
        ("log.dirs=a,./a/b", "./a/b overlaps a"),
        ("socket.congestion.control=no-such", "socket.congestion.control"),
    ] {
        let finished = check(file, &[]);
        assert_eq!((finished.status.code(), &*finished.stdout), (Some(1), ""), "{file}");
        assert!(finished.stderr.contains(complaint), "{finished:?}");
    }
    let facts: Value =
        serde_json::from_str(&check("", &["--json", "--override", "node.id=x"]).stdout).unwrap();
    assert_eq!((&facts["valid"], facts["errors"].as_array().unwrap().len()), (&json!(false), 1));
}

#[test]
fn ignored_keys_are_named_with_what_was_meant() {
    let file = "log.retension.hours=1\nmaintenance.brokers=1\nnum.io.threads=4\nretention.ms=5\nx\\u001b=secret\n\
        listeners=SASL_PLAINTEXT://:1\nsecurity.inter.broker.protocol=SASL_PLAINTEXT\nsasl.enabled.mechanisms=SCRAM-SHA-256\nsuper.users=User:a";
    let expected = "\
warning: log.retension.hours is not a broker key, and is ignored; did you mean log.retention.hours?
warning: maintenance.brokers has no effect in a file; use `shardlog cluster maintenance`
warning: num.io.threads has no effect in shardlog; it can be removed
warning: retention.ms is not a broker key, and is ignored; did you mean log.retention.ms?
warning: super.users has no effect, since no listener or authorizer that is set up here uses it
warning: x\\u{1b} is not a key of shardlog's, and is ignored
a.properties is valid.
";
    assert_eq!(check(file, &[]).success(), expected);
    assert_eq!(check(file, &["--strict"]).status.code(), Some(1));
}
