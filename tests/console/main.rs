//! The console in a real browser. Each test sets a scene, and a script of the same name in this directory walks it
//! in Debian's Chromium. Screenshots are left in `target/tmp/console`.

use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use shardlog_harness::drivers::installed;
use shardlog_harness::{Batch, Broker, Cluster, Codec, Process, Record, shardlog, wait_until};

/// As in `browser.js`.
const MARKUP: &str = r#"<img src=x onerror="window.injected=1"></td><b id="injected">&amp;'"#;

struct Walk(Process);

impl Walk {
    fn start(script: &str, broker: &Broker) -> Self {
        let mut node = Command::new("node");
        node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/console/{script}.js")));
        node.arg(format!("http://{}/", broker.http_address()));
        node.arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("console"));
        node.env("NODE_PATH", installed("console/node_modules"));
        Self(Process::spawn(&node, "").named("the browser"))
    }

    /// Waits until the script asks for something to happen.
    #[track_caller]
    fn until(&mut self, cue: &str) {
        wait_until(cue, || {
            let has_ended = self.0.exit_status().is_some();
            let has_asked = self.0.stdout().lines().any(|line| line == cue);
            assert!(has_asked || !has_ended, "the script ended before {cue:?}");
            has_asked
        });
    }

    #[track_caller]
    fn finish(mut self) {
        self.0.wait().success();
    }
}

fn background(cluster: &Cluster, words: &str, more: &[&str]) -> Process {
    Process::spawn(shardlog().args(words.split(' ')).args(more).args(["-b", &cluster.bootstrap()]), "")
}

#[test]
fn every_page_shows_a_cluster_under_load_and_then_in_trouble() {
    let mut cluster = Cluster::stopped(3, &[]);
    cluster[1].set("request.slow.ms", 0);
    cluster.launch();
    cluster.create_topic("load", 6, 3, &[]);
    let _load = background(
        &cluster,
        "bench end-to-end --topic load --rate 500 --linger-ms 20 --sleep --duration 300",
        &[],
    );

    // Broker 1 serves the console, and has none of these.
    let orders = cluster.create_assigned("orders", &[&[2, 3], &[3, 2]], &[("retention.ms", "86400000")]);
    cluster.append(&orders, 0, &Batch::of((0..120).map(|n| format!(r#"{{"n":{n},"id":9007199254740993}}"#))));
    let mut marked_up = Record::keyed(MARKUP, Some(MARKUP));
    marked_up.headers.push((MARKUP.into(), Some(Bytes::from(MARKUP))));
    let odd = [
        marked_up,
        Record::new([0, 0xff, b'A']),
        Record::keyed("gone", None),
        Record::new("x".repeat(100_000) + "end"),
    ];
    cluster.append(&orders, 1, &Batch::new(odd).compressed(Codec::Zstd));
    cluster.commit("idle", "orders", 0, 83);
    let client_id = format!("client.id={MARKUP}");
    let _member = background(
        &cluster,
        "consume orders --from-beginning",
        &["--group", MARKUP, "--command-property", &client_id],
    );

    // The first megabyte gets through a throttle, and the rest never does.
    let archive =
        cluster.create_assigned("archive", &[&[2]], &[("leader.replication.throttled.replicas", "*")]);
    (0..4).for_each(|_| _ = cluster.append(&archive, 0, &Batch::of([vec![b'a'; 1_000_000]])));
    cluster.configure_broker(Some(2), &[("leader.replication.throttled.rate", "1")]);
    cluster.create_assigned("lonely", &[&[3]], &[]);

    let mut walk = Walk::start("cluster", &cluster[1]);
    walk.until("append");
    cluster.append(&orders, 1, &Batch::of(["fresh from the tail"]));
    walk.until("reassign");
    cluster.reassign("archive", 0, &[1]);
    walk.until("lift the throttle");
    cluster.configure_broker(Some(2), &[("leader.replication.throttled.rate", "")]);
    walk.until("kill broker 3");
    cluster[3].kill();
    walk.finish();
}

#[test]
fn a_new_broker_says_what_to_do_and_a_stopped_one_is_missed() {
    let mut broker = Broker::start_with(&[("http.token", "s3cret"), ("shard.count", "2")]);
    let mut walk = Walk::start("alone", &broker);
    walk.until("create a topic");
    broker.connect().create_topic("first", 1, &[]);
    walk.until("stop");
    broker.stop();
    walk.until("start with an authorizer");
    broker.set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
    broker.set("super.users", "User:ANONYMOUS").launch();
    walk.finish();
}

#[test]
fn ten_thousand_partitions_are_shown_a_page_at_a_time() {
    let broker = Broker::start_with(&[("shard.count", "2"), ("log.io.mode", "buffered")]);
    let mut connection = broker.connect();
    let wide = connection.create_topic("wide", 9940, &[]);
    (0..60).for_each(|n| _ = connection.create_topic(&format!("narrow-{n:02}"), 1, &[]));
    connection.append(&wide, 9939, &Batch::of(["in the last partition"]));
    Walk::start("large", &broker).finish();
}
