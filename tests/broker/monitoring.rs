//! What explains a broker's load: request and topic metrics, slow requests and the heaviest clients.

use std::time::{Duration, Instant};

use serde_json::Value;
use shardlog_harness::{Batch, Broker, ResponseError, error, request, run, shardlog, wait_for, wait_for_eq};

pub fn json(broker: &Broker, path: &str) -> Value {
    let reply = broker.http_get(path);
    assert_eq!(reply.status, 200, "{}", reply.body);
    serde_json::from_str(&reply.body).unwrap()
}

pub fn monitor(broker: &Broker, line: &str) -> shardlog_harness::Finished {
    run(shardlog().arg("monitor").args(line.split(' ')).args(["--http", &broker.http_address()]), "")
}

fn slow_request(broker: &Broker, api: &str) -> Value {
    let find = || json(broker, "/api/slow-requests").as_array()?.iter().find(|it| it["api"] == api).cloned();
    wait_for("the request to be logged", find)
}

#[test]
fn requests_records_and_errors_are_counted() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let (topic, batch) = (connection.create_topic("t", 4, &[]), Batch::of(["a", "b", "c"]).encode());
    let produce = |index| request::produce(&topic, [(index, batch.clone())]);
    _ = connection.send(&produce(0).with_acks(0));
    let (frames, replies): (Vec<_>, Vec<_>) = (0..50).map(|n| connection.frame(9, &produce(n % 5))).unzip();
    connection.send_bytes(&frames.concat());
    replies.into_iter().for_each(|pending| _ = connection.receive(pending));
    connection.call(&request::fetch(&topic, [(0, 0), (1, 0)]));
    assert_eq!(error(connection.fetch(&topic, 2, 999).error_code), Some(ResponseError::OffsetOutOfRange));

    // A request is counted once its reply has left.
    wait_for_eq("both fetches", || broker.metrics().sum("shardlog_requests_total", &[("api", "Fetch")]), 2.0);
    let (metrics, bytes) = (broker.metrics(), batch.len() as f64);
    for (name, labels, expected) in [
        ("shardlog_requests_total", &[("api", "Produce")][..], 51.0),
        ("shardlog_requests_total", &[("api", "CreateTopics")], 1.0),
        ("shardlog_request_duration_seconds_bucket", &[("api", "Produce"), ("le", "+Inf")], 51.0),
        ("shardlog_request_stage_duration_seconds_count", &[("api", "Produce"), ("stage", "disk")], 51.0),
        ("shardlog_request_errors_total", &[("api", "Produce"), ("error", "UnknownTopicOrPartition")], 10.0),
        ("shardlog_request_errors_total", &[("api", "Fetch"), ("error", "OffsetOutOfRange")], 1.0),
        ("shardlog_produced_records_total", &[], 41.0 * 3.0),
        ("shardlog_consumed_records_total", &[], 21.0 * 3.0),
        ("shardlog_topic_produced_bytes_total", &[("topic", "t")], 41.0 * bytes),
        ("shardlog_topic_consumed_bytes_total", &[("topic", "t")], 21.0 * bytes),
        ("shardlog_topic_size_bytes", &[("topic", "t")], 41.0 * bytes),
        ("shardlog_log_dir_size_bytes", &[], 41.0 * bytes),
    ] {
        assert_eq!(metrics.sum(name, labels), expected, "{name} {labels:?}");
    }
    for api in ["Produce", "Fetch"] {
        let [whole, stages] =
            ["shardlog_request_duration_seconds_sum", "shardlog_request_stage_duration_seconds_sum"]
                .map(|name| metrics.sum(name, &[("api", api)]));
        assert!(
            whole > 0.0 && (whole - stages).abs() < 1e-7,
            "{api}: {whole} in all, and {stages} in stages"
        );
    }
    let space = ["available", "capacity"].map(|it| metrics.sum(&format!("shardlog_log_dir_{it}_bytes"), &[]));
    assert!(0.0 < space[0] && space[0] < space[1], "{space:?}");
    assert_eq!(json(&broker, "/api/totals")["produced_records"], 123);

    let clients = json(&broker, "/api/clients");
    assert_eq!(
        ["client_id", "principal", "host"].map(|key| clients[0][key].as_str()),
        ["harness", "User:ANONYMOUS", "127.0.0.1"].map(Some)
    );
    assert!(monitor(&broker, "clients").success().contains("harness"));
    assert_eq!(broker.http_get("/api/clients?limit=many").status, 400);
}

#[test]
fn only_so_many_topics_have_series_and_a_deleted_one_has_none() {
    let broker = Broker::start_with(&[("metrics.max.topics", "2")]);
    let mut connection = broker.connect();
    for name in ["c", "a", "b"] {
        let topic = connection.create_topic(name, 1, &[]);
        connection.append(&topic, 0, &Batch::of(["x"]));
    }
    let shown = || {
        let body = broker.http_get("/metrics").body;
        let lines = body.lines().filter_map(|line| line.strip_prefix("shardlog_topic_"));
        Vec::from_iter(lines.filter(|it| it.contains("records") || it.contains("omitted")).map(str::to_owned))
    };
    let series = |topic| format!("produced_records_total{{topic=\"{topic}\"}} 1");
    assert_eq!(shown(), ["omitted 1".to_owned(), series("a"), series("b")]);
    connection.delete_topic("a");
    assert_eq!(shown(), ["omitted 0".to_owned(), series("b"), series("c")]);
    assert_eq!(broker.metrics().sum("shardlog_produced_records_total", &[]), 3.0);
}

#[test]
fn a_long_poll_is_waiting_and_not_latency() {
    let broker = Broker::start_with(&[("request.slow.ms", "0")]);
    let mut connection = broker.connect();
    let (topic, began) = (connection.create_topic("t", 3, &[]), Instant::now());
    connection.call(&request::fetch(&topic, [(0, 0), (1, 0)]).with_min_bytes(1).with_max_wait_ms(300));
    let logged = slow_request(&broker, "Fetch");
    let [waited, total] = ["waited_ms", "total_ms"].map(|key| logged[key].as_f64().unwrap());
    assert!(waited > 0.0 && waited + total >= 300.0, "{logged}");
    assert!(waited + total <= began.elapsed().as_secs_f64() * 1e3, "{logged}");
}

#[test]
fn a_request_held_up_by_another_shard_says_so() {
    const HOLD: Duration = Duration::from_millis(500);
    let settings = [("shard.count", "2"), ("shard.balance", "off"), ("request.slow.ms", "200")];
    let mut broker = Broker::start_with(&settings);
    // The first connection starts on the first shard, and one request does not move it.
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 2, &[]);
    let far = broker.homes("t").iter().position(|&shard| shard == 1).unwrap() as i32;
    let backlog = |broker: &Broker| broker.shards()[1]["mailbox"].as_u64().unwrap();

    let hung = broker.process().hang_thread("shard-1");
    let pending = connection.send(&request::produce(&topic, [(far, Batch::of(["x"]).encode())]));
    wait_for("the append to wait", || (backlog(&broker) > 0).then_some(()));
    std::thread::sleep(HOLD);
    drop(hung);
    connection.receive(pending);

    let logged = slow_request(&broker, "Produce");
    assert!(logged["other_shard_ms"].as_f64().unwrap() >= 200.0, "{logged}");
    assert_eq!((&logged["topic"], &logged["partition"]), (&"t".into(), &far.into()), "{logged}");
    assert!(monitor(&broker, "slow").success().contains(&format!("t-{far}")));
    wait_for("the log's line", || broker.output().contains("slow request api=Produce").then_some(()));
    assert_eq!(broker.metrics().sum("shardlog_slow_requests_total", &[("api", "Produce")]), 1.0);
}
