//! Pins, reserved shards and the file that keeps moves; `shardlog shards`, and who may use it.

use std::fs;

use serde_json::{Value, json};
use shardlog_harness::messages::DescribeConfigsRequest;
use shardlog_harness::messages::describe_configs_request::DescribeConfigsResource;
use shardlog_harness::{Batch, Broker, Finished, request, run, shardlog, text, wait_until};

fn start(more: &[(&str, &str)]) -> Broker {
    Broker::start_with(&[&[("shard.count", "3"), ("shard.balance", "off")], more].concat())
}

pub fn cli(broker: &Broker, line: &str) -> Finished {
    run(shardlog().args(line.split(' ')).args(["--http", &broker.http_address()]), "")
}

#[track_caller]
fn refusal(finished: Finished) -> String {
    assert_eq!((finished.status.code(), finished.stderr.lines().count()), (Some(1), 1), "{finished:?}");
    finished.stderr
}

fn pinned(broker: &Broker) -> Vec<i64> {
    let rows: Vec<Value> =
        serde_json::from_str(&cli(broker, "shards list --partitions --json").success()).unwrap();
    rows.iter().filter(|row| row["pinned"] == true).map(|row| row["partition"].as_i64().unwrap()).collect()
}

#[test]
fn moves_and_pins_outlast_a_crash_and_a_spell_with_fewer_shards() {
    let mut broker = start(&[]);
    let topic = broker.connect().create_topic("events", 3, &[]);
    broker.connect().append(&topic, 0, &Batch::of(["x"]));
    for line in ["0 1 --pin", "0 2", "1 2", "2 2 --pin"] {
        cli(&broker, &format!("shards move events {line}")).success();
    }
    cli(&broker, "shards unpin events 2").success();
    broker.kill_and_restart();
    assert_eq!((broker.homes("events"), pinned(&broker)), (vec![2; 3], vec![0]));

    broker.set("shard.count", 2).restart();
    assert_eq!((broker.homes("events")[0], pinned(&broker)), (0, vec![0]));
    assert_eq!(broker.connect().read_values(&topic, 0), ["x"]);
    broker.set("shard.count", 3).restart();
    assert_eq!(broker.homes("events"), [2; 3]);
}

#[test]
fn the_file_forgets_deleted_topics_and_its_loss_costs_only_placement() {
    let mut broker = start(&[]);
    let file = broker.data_dir().join("shardlog.placement");
    let [kept, _] = ["kept", "gone"].map(|name| broker.connect().create_topic(name, 1, &[]));
    broker.connect().append(&kept, 0, &Batch::of(["x"]));
    let dealt = broker.homes("kept");
    ["kept", "gone"].into_iter().for_each(|name| broker.rotate(name));
    let topics = || {
        let contents: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        contents["topics"].as_object().unwrap().len()
    };
    assert_eq!(topics(), 2);
    broker.connect().delete_topic("gone");
    wait_until("the topic to leave the file", || topics() == 1);

    for (contents, why) in [("{\"version\":", "EOF"), ("{\"version\":2}", "it has version 2")] {
        broker.stop();
        fs::write(&file, contents).unwrap();
        broker.launch();
        assert!(
            broker.output().contains(&format!("moves and pins are forgotten: {why}")),
            "{}",
            broker.output()
        );
        assert_eq!(
            (broker.homes("kept"), broker.connect().read_values(&kept, 0)),
            (dealt.clone(), vec!["x".into()])
        );
    }
    fs::create_dir(broker.data_dir().join("shardlog.placement.tmp")).unwrap();
    assert!(refusal(cli(&broker, "shards move kept 0 0 --pin")).contains("will not outlast a restart"));
}

#[test]
fn reserved_shards_have_only_their_topics_and_its_connections() {
    let mut broker = start(&[("shard.count", "4")]);
    let bulk = broker.connect().create_topic("bulk", 8, &[]);
    cli(&broker, "shards move bulk 0 1 --pin").success();
    broker.set("shard.reserved", "quotes:0-1").restart();
    let mut connection = broker.connect();
    let quotes = connection.create_topic("quotes", 4, &[]);
    assert!(broker.homes("bulk").iter().all(|&shard| shard >= 2));
    assert_eq!(broker.homes("quotes").iter().sum::<usize>(), 2, "two on each of its shards");
    assert!(refusal(cli(&broker, "shards move bulk 1 0")).contains("its shards are: 2, 3"));
    assert!(refusal(cli(&broker, "shards move quotes 1 3")).contains("its shards are: 0, 1"));
    assert!(cli(&broker, "shards list").success().lines().nth(1).unwrap().ends_with("quotes"));

    let on_reserved =
        || broker.shards()[..2].iter().map(|it| it["connections"].as_u64().unwrap()).sum::<u64>();
    let _idle = [(); 4].map(|()| broker.connect());
    assert_eq!(on_reserved(), 0);
    for (topic, partitions, wanted) in [(&quotes, 1, 1), (&bulk, 8, 0)] {
        let write = request::produce(topic, (0..partitions).map(|index| (index, Batch::of(["x"]).encode())));
        wait_until("the connection to move", || {
            (0..20).for_each(|_| _ = connection.call(&write));
            on_reserved() == wanted
        });
    }
}

#[test]
fn what_does_not_exist_is_refused_with_what_does() {
    let mut broker = start(&[]);
    broker.connect().create_topic("events", 2, &[]);
    let before = broker.homes("events");
    for (line, said) in [
        ("move events 0 77", "no shard 77; the shards are 0 to 2"),
        ("move events 0 -1", "no shard -1"),
        ("move events 55 0", "no partition 55; its partitions are 0 to 1"),
        ("move events 4294967296 0", "no partition 4294967296"),
        ("move a/../\x1b 0 0", "no topic \"a/../\\u{1b}\"; the topics are: events"),
        ("unpin nothing 0", "no topic \"nothing\""),
    ] {
        let error = refusal(cli(&broker, &format!("shards {line}")));
        assert!(error.contains(said), "{error}");
    }
    for (body, status) in [("", 400), ("{\"topic\":\"events\"}", 422), (&*" ".repeat(17 << 10), 413)] {
        assert_eq!(broker.http_post("/api/shards/move", &[], body).status, status);
    }
    assert_eq!((broker.http_get("/api/shards/move").status, broker.homes("events")), (405, before));

    broker.stop();
    assert!(refusal(cli(&broker, "top")).contains(&format!("no answer from {}", broker.http_address())));
    for (key, value, said) in [
        ("shard.reserved", "quotes:3", "names shard 3, but the shards are 0 to 2"),
        ("shard.reserved", "quotes:0-2", "leaves no shard"),
        ("shard.reserved", "quotes", "such as quotes:0-1"),
        ("shard.balance", "on", "one of: auto, off"),
        ("http.token", "two words", "only ASCII letters"),
    ] {
        let error = refusal(run(&broker.set(key, value).command(), ""));
        assert!(error.contains(said), "{error}");
        broker.unset(key);
    }
}

#[test]
fn changes_need_the_same_origin_and_off_loopback_a_token() {
    let mut broker = start(&[]);
    broker.connect().create_topic("events", 1, &[]);
    let statuses = |broker: &Broker, headers: &[&str]| {
        let (unpin, pin) =
            (json!({"topic": "events", "partition": 0}), r#"{"topic":"events","partition":0,"shard":0}"#);
        let all = [("unpin", &*unpin.to_string()), ("move", pin), ("rebalance", "")]
            .map(|(path, body)| broker.http_post(&format!("/api/shards/{path}"), headers, body).status);
        assert_eq!(all, [all[0]; 3]);
        all[0]
    };
    let own = format!("Origin: http://{}", broker.http_address());
    assert_eq!([statuses(&broker, &[]), statuses(&broker, &[&own])], [200; 2]);
    for headers in [
        &["Origin: http://example.org"][..],
        &["Origin: null"],
        &["Origin: http://127.0.0.1:1"],
        &["Origin: http://example.org:9644", "Host: example.org:9644"],
    ] {
        assert_eq!(statuses(&broker, headers), 403, "{headers:?}");
    }

    let bearer = "Authorization: Bearer s3cret";
    broker.set("http.token", "s3cret").restart();
    let tried =
        [&[][..], &["Authorization: Bearer s3cre"], &[bearer], &[bearer, "Origin: http://example.org"]];
    assert_eq!(tried.map(|headers| statuses(&broker, headers)), [401, 401, 200, 403]);
    assert!(refusal(cli(&broker, "shards rebalance")).contains("SHARDLOG_HTTP_TOKEN"));
    cli(&broker, "shards rebalance --dry-run").success();
    let rebalance = ["shards", "rebalance", "--http", &broker.http_address()];
    run(shardlog().args(rebalance).env("SHARDLOG_HTTP_TOKEN", "s3cret"), "").success();
    let me = DescribeConfigsResource::default().with_resource_type(4).with_resource_name(text("1"));
    let all = DescribeConfigsRequest::default().with_resources(vec![me.with_configuration_keys(None)]);
    let shown = format!("{:?}", broker.connect().call(&all.with_include_synonyms(true)));
    assert!(shown.contains("http.token") && !(shown + &broker.output()).contains("s3cret"));

    let everywhere = broker.http_address().replace("127.0.0.1", "0.0.0.0");
    broker.unset("http.token").set("http.listener", everywhere).restart();
    assert_eq!(statuses(&broker, &[]), 403);
    wait_until("the figures", || broker.http_get("/api/shards").status == 200);
}
