//! Kafka's own formatters read what the group coordinator stores.

use serde_json::{Value, json};
use shardlog_harness::messages::DeleteGroupsRequest;
use shardlog_harness::{Batch, Broker, run, text};

/// A console consumer in `group` that reads `count` records from the start of a topic.
fn consume(broker: &Broker, group: &str, topic: &str, count: i64, more: &[&str]) -> String {
    let mut consumer = shardlog_kafka::tool("org.apache.kafka.tools.consumer.ConsoleConsumer").unwrap();
    consumer.args(["--bootstrap-server", &broker.address(), "--group", group, "--topic", topic]);
    run(consumer.args(["--from-beginning", "--max-messages", &count.to_string()]).args(more), "").success()
}

#[test]
fn kafkas_formatters_read_a_groups_offsets_members_and_tombstones() {
    let broker = Broker::start_with(&[
        ("group.initial.rebalance.delay.ms", "0"),
        ("offsets.topic.num.partitions", "1"),
    ]);
    let mut connection = broker.connect();
    let orders = connection.create_topic("orders", 1, &[]);
    connection.append(&orders, 0, &Batch::of(["a", "b", "c"]));
    consume(&broker, "billing", "orders", 3, &[]);
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text("billing")]);
    assert_eq!(connection.call(&delete).results[0].error_code, 0);

    let log = connection.topic("__consumer_offsets");
    let stored = connection.end_offset(&log, 0);
    let formatted = |formatter: &str| -> Vec<Value> {
        let class = format!("org.apache.kafka.tools.consumer.{formatter}");
        let output = consume(&broker, formatter, &log.name, stored, &["--formatter", &class]);
        let from_the_first_record = &output[output.find('{').expect("no record was printed")..];
        serde_json::Deserializer::from_str(from_the_first_record).into_iter().map_while(Result::ok).collect()
    };

    let offsets = formatted("OffsetsMessageFormatter");
    let [.., commit, tombstone] = &offsets[..] else { panic!("{offsets:?}") };
    assert_eq!(commit["key"]["data"], json!({"group": "billing", "topic": "orders", "partition": 0}));
    assert_eq!([&commit["value"]["version"], &commit["value"]["data"]["offset"]], [3, 3]);
    assert_eq!((&tombstone["key"], &tombstone["value"]), (&commit["key"], &Value::Null));

    let groups = formatted("GroupMetadataMessageFormatter");
    let [_created, stable, emptied, tombstone] = &groups[..] else { panic!("{groups:?}") };
    let (stable, member) = (&stable["value"]["data"], &stable["value"]["data"]["members"][0]);
    assert_eq!([&stable["protocolType"], &stable["protocol"]], ["consumer", "range"]);
    assert_eq!([&member["clientId"], &member["clientHost"]], ["console-consumer", "/127.0.0.1"]);
    assert_eq!((&member["memberId"], &member["sessionTimeout"]), (&stable["leader"], &json!(45_000)));
    assert_eq!(emptied["value"]["data"]["members"], json!([]));
    assert_eq!(
        (&tombstone["key"]["data"], &tombstone["value"]),
        (&json!({"group": "billing"}), &Value::Null)
    );
}
