//! The console's files and its JSON API. `tests/console` looks at the pages.

use std::path::Path;

use bytes::Bytes;
use serde_json::{Value, json};
use shardlog_harness::pki::Authority;
use shardlog_harness::raw::Transactor;
use shardlog_harness::{Batch, Broker, Codec, Record, wait_for, wait_to_see};

/// A broker that is slow for a moment gives a 503 or a gap.
#[track_caller]
fn get(broker: &Broker, path: &str) -> Value {
    wait_for(path, || {
        let reply = broker.http_get(path);
        assert!(matches!(reply.status, 200 | 503), "{path}: {reply:?}");
        let answer: Value = serde_json::from_str(&reply.body).unwrap();
        (reply.status == 200 && answer["problems"][0].is_null()).then_some(answer)
    })
}

fn offsets(answer: &Value) -> Vec<i64> {
    answer["records"].as_array().unwrap().iter().map(|it| it["offset"].as_i64().unwrap()).collect()
}

#[test]
fn every_file_of_the_console_is_served_under_a_strict_policy() {
    let broker = Broker::start();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/broker/console");
    let files = ["assets", "assets/pages"].map(|dir| root.join(dir).read_dir().unwrap());
    for file in files.into_iter().flatten().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        let reply = broker.http_get(&format!("/{}", file.strip_prefix(&root).unwrap().display()));
        assert!(reply.body == std::fs::read_to_string(&file).unwrap(), "{} is not served", file.display());
    }
    for (path, status) in
        [("/", 200), ("/api/cluster", 200), ("/assets/../index.html", 404), ("/api/topics/%3Cb%3E", 404)]
    {
        let reply = broker.http_get(path);
        assert_eq!(reply.status, status, "{path}");
        assert!(
            reply.head.contains("default-src 'none'; script-src 'self';") && reply.head.contains("nosniff")
        );
    }
}

#[test]
fn a_foreign_host_gets_only_health_and_metrics_and_a_stranger_no_records() {
    let mut broker = Broker::start();
    broker.connect().create_topic("records", 1, &[]);
    let statuses = |broker: &Broker, headers: &[&str]| {
        [
            "/metrics",
            "/health/ready",
            "/",
            "/api/shards",
            "/api/topics/records",
            "/api/topics/records/records?partition=0",
        ]
        .map(|path| broker.http_get_with(path, headers).status)
    };
    assert_eq!(statuses(&broker, &["Host: example.org:9644"]), [200, 200, 403, 403, 403, 403]);
    assert_eq!(statuses(&broker, &["Host: localhost:9644"]), [200; 6]);

    let everywhere = broker.http_address().replace("127.0.0.1", "0.0.0.0");
    broker.set("http.listener", everywhere).set("http.token", "s3cret").restart();
    get(&broker, "/api/cluster");
    assert_eq!(statuses(&broker, &["Host: example.org:9644"]), [200, 200, 200, 200, 200, 401]);
    assert_eq!(statuses(&broker, &["Authorization: Bearer s3cret"]), [200; 6]);
    for disguised in ["records/%72ecords", "records/records/", "records//records", "records%2Frecords"] {
        assert_eq!(
            broker.http_get(&format!("/api/topics/{disguised}?partition=0")).status,
            404,
            "{disguised}"
        );
    }
}

#[test]
fn looking_creates_nothing_and_bad_questions_are_explained() {
    let broker = Broker::start();
    broker.connect().create_topic("t", 2, &[]);
    for (path, status, why) in [
        ("topics/new", 404, "no topic"),
        ("topics/new/partitions", 404, "no topic"),
        ("topics/new/records?partition=0", 404, "no topic"),
        ("topics/%ff", 400, "UTF-8"),
        ("group?id=new", 404, "no group"),
        ("group", 400, "id"),
        ("topics?limit=1001", 400, "limit must be from 1 to 1000"),
        ("topics?sort=colour", 400, "size"),
        ("topics?skip=-1", 400, "skip"),
        ("topics/t/records", 400, "partition"),
        ("topics/t/records?partition=-1", 404, "0 to 1"),
        ("topics/t/records?partition=0&offset=-1", 400, "0 or more"),
        ("topics/t/records?partition=0&offset=1&timestamp=1", 400, "not both"),
        ("topics/t/records?partition=0&max_bytes=9999999", 400, "max_bytes"),
    ] {
        let reply = broker.http_get(&format!("/api/{path}"));
        let error = serde_json::from_str::<Value>(&reply.body).unwrap()["error"].to_string();
        assert!(reply.status == status && error.contains(why), "{path}: {reply:?}");
    }
    assert_eq!(get(&broker, "/api/groups")["total"], 0);
    assert_eq!(get(&broker, &format!("/api/topics/t/partitions?skip={}", u64::MAX))["partitions"], json!([]));
    assert_eq!(get(&broker, "/api/topics?internal=true")["total"], 1);
    assert_eq!(broker.http_post("/api/shards/move", &[], &" ".repeat(17 << 10)).status, 413);
}

#[test]
fn records_are_found_by_offset_and_time_with_their_markers() {
    // As behind NAT, where the broker cannot reach the port that it advertises.
    let (mut broker, elsewhere) = (Broker::start(), shardlog_kafka::Port::reserve().unwrap());
    let topic = broker.connect().create_topic("t", 1, &[("retention.ms", "-1")]);
    let numbered = (0..10).map(|n| Record::new(format!("{n}é")).at(1000 * n));
    broker.connect().append(&topic, 0, &Batch::new(numbered).compressed(Codec::Lz4));
    let mut producer = Transactor::start(&broker.address(), "id", "t");
    producer.write(&[10]);
    producer.abort();
    wait_for("the marker", || (broker.connect().end_offset(&topic, 0) == 12).then_some(()));
    broker.set("advertised.listeners", format!("PLAINTEXT://{elsewhere}")).restart();

    let read = |query: &str| get(&broker, &format!("/api/topics/t/records?partition=0&{query}"));
    assert_eq!(offsets(&read("offset=3&limit=2")), [3, 4]);
    assert_eq!(offsets(&read("timestamp=6500&limit=1")), [7]);
    assert_eq!(read(&format!("offset={}", i64::MAX))["next_offset"], 12);
    assert_eq!(read(&format!("timestamp={}", i64::MAX))["next_offset"], 12);
    let last = read("limit=2");
    assert_eq!(
        [&last["records"][0]["transactional"], &last["records"][1]["marker"]],
        [&json!(true), &json!("abort")]
    );
    let cut = read("offset=5&limit=1&max_bytes=2");
    assert_eq!(cut["records"][0]["value"], json!({ "size": 3, "truncated": true, "text": "5" }));
}

#[test]
fn what_is_read_of_huge_records_is_bounded() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 1, &[("max.message.bytes", "8000000")]);
    let mut headed = Record::new([0xff]);
    headed.headers = vec![("name".into(), Some(Bytes::from(vec![b'h'; 100]))); 5000];
    for batch in [
        Batch::of([vec![0; 20 << 20]]).compressed(Codec::Zstd),
        Batch::new([headed]),
        Batch::of(vec![vec![b'v'; 1_200_000]; 4]),
    ] {
        connection.append(&topic, 0, &batch);
    }
    let read = |query: &str| get(&broker, &format!("/api/topics/t/records?partition=0&{query}"));

    let bomb = read("offset=0");
    assert!(bomb["records"][0]["unread"].as_str().unwrap().contains("decompress to more than"));
    assert_eq!(bomb["next_offset"], 1);
    let rest = read("offset=1");
    let (headed, large) = (&rest["records"][0], &rest["records"][1]["value"]);
    assert_eq!(offsets(&rest), [1, 2, 3, 4, 5]);
    assert_eq!((headed["headers"].as_array().unwrap().len(), &headed["header_count"]), (64, &json!(5000)));
    assert_eq!(headed["value"]["base64"], "/w==");
    assert_eq!(*large, json!({ "size": 1_200_000, "truncated": true, "text": "v".repeat(4096) }));
    let most = read("offset=2&limit=500&max_bytes=1048576");
    assert_eq!((offsets(&most), &most["next_offset"]), (vec![2], &json!(3)));
}

#[test]
fn behind_tls_a_login_and_an_authorizer_the_broker_reads_as_itself_for_the_tokens_holder() {
    let (authority, mut broker) = (Authority::new("ca"), Broker::start());
    let topic = broker.connect().create_topic("t", 1, &[]);
    broker.connect().append(&topic, 0, &Batch::of(["guarded"]));
    let listener = format!("SASL_SSL://{}", broker.address());
    let jaas = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
        username="broker" password="pw" user_broker="pw";"#;
    for (key, value) in [
        ("listeners", &*listener),
        ("ssl.keystore.location", &authority.issue("broker").keystore),
        ("ssl.truststore.location", &authority.truststore()),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("listener.name.sasl_ssl.plain.sasl.jaas.config", jaas),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", "User:broker"),
        ("http.token", "s3cret"),
    ] {
        broker.set(key, value);
    }
    let path = "/api/topics/t/records?partition=0";
    let read = |broker: &Broker| broker.http_get_with(path, &["Authorization: Bearer s3cret"]).body;
    broker.restart();
    assert!(read(&broker).contains("set sasl.mechanism.inter.broker.protocol"));

    broker.set("sasl.mechanism.inter.broker.protocol", "PLAIN").restart();
    wait_to_see("the record", || read(&broker), |body| body.contains("guarded"));
    let statuses =
        ["/", "/metrics", "/api/shards", "/api/clients", path].map(|path| broker.http_get(path).status);
    assert_eq!(statuses, [200, 200, 401, 401, 401]);
}
