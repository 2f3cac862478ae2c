//! Apache Kafka's own command-line tools, unchanged, against shardlog.

use serde_json::{Value, json};
use shardlog_harness::{Batch, Broker, Codec, Finished, Record, now_ms, run, wait_for_eq, wait_until};

use shardlog_harness::drivers::Client;

use crate::{consumer_protocol, transactions};

/// Runs a class of `org.apache.kafka.tools`. `args` is split at spaces.
pub fn try_tool(class: &str, args: &str, input: &str) -> Finished {
    run(
        shardlog_kafka::tool(&format!("org.apache.kafka.tools.{class}")).unwrap().args(args.split(' ')),
        input,
    )
}

#[track_caller]
fn tool(broker: &Broker, class: &str, args: &str) -> String {
    try_tool(class, &format!("--bootstrap-server {} {args}", broker.address()), "").success()
}

/// Requires a line that holds these words in a row, however they are padded.
#[track_caller]
pub fn assert_row(output: &str, row: &str) {
    let squeezed = |line: &str| format!(" {} ", line.split_whitespace().collect::<Vec<_>>().join(" "));
    assert!(output.lines().any(|line| squeezed(line).contains(&squeezed(row))), "no {row:?} in:\n{output}");
}

fn start_for_groups() -> Broker {
    Broker::start_with(&[("group.initial.rebalance.delay.ms", "0")])
}

#[test]
fn producer_performance_sends_and_consumer_performance_reads() {
    let broker = start_for_groups();
    let mut connection = broker.connect();
    let topic = connection.create_topic("load", 4, &[]);
    let sent = tool(
        &broker,
        "ProducerPerformance",
        "--topic load --num-records 50000 --record-size 100 --throughput -1",
    );
    assert_row(&sent, "50000 records sent,");
    assert_eq!((0..4).map(|partition| connection.end_offset(&topic, partition)).sum::<i64>(), 50_000);

    let read = tool(&broker, "ConsumerPerformance", "--topic load --num-records 50000 --timeout 60000");
    assert_eq!(read.lines().last().unwrap().split(", ").nth(4), Some("50000"), "{read}");
}

#[test]
fn dump_log_segments_reads_and_verifies_segments_and_indexes() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("segment.bytes", "1048576")]);
    let (id, start) = (connection.producer_id(), now_ms() - 10_000);
    let mut rng = fastrand::Rng::with_seed(1);
    for i in 0..600 {
        let mut record = |at| Record::new((0..2_000).map(|_| rng.u8(..)).collect::<Vec<_>>()).at(at);
        let batch = Batch::new([1, 0].map(|late| record(start + i64::from(i) + late)));
        connection.append(&topic, 0, &batch.compressed(Codec::ALL[i as usize % 5]).idempotent(id, 0, i * 2));
        if i == 300 {
            broker.kill_and_restart();
            connection = broker.connect();
        }
    }
    let dump = |broker: &Broker, extensions: &[&str], flag: &str| {
        let files = extensions.iter().flat_map(|extension| broker.partition_files("events", 0, extension));
        let files: Vec<_> = files.map(|file| file.display().to_string()).collect();
        assert_eq!(files.len(), 3 * extensions.len());
        let dumped = try_tool("DumpLogSegments", &format!("{flag} --files {}", files.join(",")), "");
        // It reports mismatches on standard error, and exits with 0 all the same.
        // It also takes the start of any segment but the first for a gap after offset -1.
        let is_false_alarm =
            |line: &&str| line.starts_with("Non-consecutive") || line.starts_with("  -1 is followed");
        assert_eq!(dumped.stderr.lines().find(|line| !is_false_alarm(line)), None);
        dumped.success()
    };

    let dump_logs = |broker: &Broker| {
        let logs = dump(broker, &["log"], "--deep-iteration");
        assert_eq!(logs.matches("isvalid: true").count(), 600);
        assert_eq!(logs.lines().filter(|line| line.starts_with("| offset: ")).count(), 1_200);
        logs
    };
    // The log is still busy, and so ends in padding wherever that pays.
    let sizes = broker.partition_files("events", 0, "log").into_iter().map(|it| it.metadata().unwrap().len());
    let is_padded = sizes.sum::<u64>() > broker.log_bytes("events", 0).len() as u64;
    assert_eq!(dump_logs(&broker).contains("invalid bytes"), is_padded);

    broker.stop();
    assert!(!dump_logs(&broker).contains("invalid bytes"), "a segment has a tail that is no batch");
    let indexes = dump(&broker, &["index", "timeindex"], "--deep-iteration");
    for entry in ["offset: ", "timestamp: "] {
        assert!(indexes.lines().filter(|line| line.starts_with(entry)).count() > 200, "{indexes}");
    }
    let sanity = dump(&broker, &["index"], "--index-sanity-check");
    assert_eq!(sanity.matches("passed sanity check").count(), 3, "{sanity}");
}

#[test]
fn topics_creates_grows_describes_and_deletes() {
    let broker = Broker::start_with(&[("node.id", "1")]);
    let topics = |args| tool(&broker, "TopicCommand", args);
    assert_row(
        &topics("--create --topic orders --partitions 2 --config retention.ms=5000"),
        "Created topic orders.",
    );
    topics("--alter --topic orders --partitions 3");
    let described = topics("--describe");
    assert_row(&described, "PartitionCount: 3 ReplicationFactor: 1");
    assert_row(&described, "Topic: orders Partition: 2 Leader: 1 Replicas: 1 Isr: 1");
    assert!(described.contains("retention.ms=5000"), "{described}");

    let shrink = format!("--bootstrap-server {} --alter --topic orders --partitions 1", broker.address());
    let refused = try_tool("TopicCommand", &shrink, "");
    assert!(
        !refused.status.success() && refused.stderr.contains("InvalidPartitionsException"),
        "{refused:?}"
    );

    broker.connect().create_topic("kept", 1, &[]);
    topics("--delete --topic orders");
    assert_eq!(topics("--list --exclude-internal"), "kept\n");
}

#[test]
fn configs_alters_and_describes_topics_and_brokers() {
    let broker = Broker::start_with(&[("node.id", "1")]);
    broker.connect().create_topic("orders", 1, &[("segment.ms", "60000")]);
    let configs = |args| tool(&broker, "ConfigCommand", args);
    configs(
        "--topic orders --alter --add-config retention.ms=5000,cleanup.policy=[compact,delete] --delete-config segment.ms",
    );
    configs("--entity-type brokers --entity-default --alter --add-config message.max.bytes=2000");

    let own = configs("--entity-type topics --describe");
    assert_row(&own, "retention.ms=5000 sensitive=false");
    assert_row(&own, "cleanup.policy=compact,delete sensitive=false");
    assert!(!own.contains("segment.ms=60000"), "{own}");
    assert_row(&configs("--topic orders --describe --all"), "max.message.bytes=2000 sensitive=false");
    assert_row(&configs("--broker 1 --describe --all"), "message.max.bytes=2000 sensitive=false");
    configs("--broker-logger 1 --alter --add-config storage=DEBUG");
    assert!(broker.http_get("/api/log-levels").body.contains(r#""storage":"debug""#));
}

#[test]
fn consumer_groups_lists_describes_resets_and_deletes() {
    let broker = start_for_groups();
    let mut connection = broker.connect();
    let topic = connection.create_topic("jobs", 1, &[]);
    connection.append(&topic, 0, &Batch::of(["a", "b", "c"]));
    let groups = |args| tool(&broker, "consumer.group.ConsumerGroupCommand", args);

    let mut member = Client::FranzGo.join(&broker.address(), "jobs", "workers", "range");
    member.wait_for_records(3);
    assert_row(&groups("--list --state"), "workers Stable");
    assert_row(&groups("--describe --group workers --members"), "/127.0.0.1 kgo 1");
    member.leave();

    connection.append(&topic, 0, &Batch::of(["d", "e"]));
    assert_row(&groups("--describe --group workers"), "workers jobs 0 3 5 2");
    assert_row(
        &groups("--reset-offsets --group workers --topic jobs --shift-by -2 --execute"),
        "workers jobs 0 1",
    );
    assert_row(&groups("--describe --group workers"), "workers jobs 0 1 5 4");
    assert_row(&groups("--delete-offsets --group workers --topic jobs"), "jobs 0 Successful");
    assert_row(&groups("--delete --group workers"), "('workers') was successful.");
    assert!(!groups("--list").contains("workers"));
}

#[test]
fn delete_records_moves_the_start_that_get_offsets_shows() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 2, &[]);
    let start = now_ms() - 1_000;
    connection.append(&topic, 1, &Batch::new((0..10).map(|i| Record::new("x").at(start + i))));
    let plan = broker.dir().join("delete.json");
    std::fs::write(&plan, r#"{"version":1,"partitions":[{"topic":"events","partition":1,"offset":4}]}"#)
        .unwrap();

    let deleted = tool(&broker, "DeleteRecordsCommand", &format!("--offset-json-file {}", plan.display()));
    assert_row(&deleted, "partition: events-1 low_watermark: 4");
    let offsets = |time: &str| tool(&broker, "GetOffsetShell", &format!("--topic events --time {time}"));
    assert_eq!(offsets("earliest"), "events:0:0\nevents:1:4\n");
    assert_eq!(offsets("latest"), "events:0:0\nevents:1:10\n");
    assert_eq!(offsets(&(start + 7).to_string()), "events:1:7\n");
}

#[test]
fn log_dirs_shows_each_partitions_size() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let batch = Batch::of(["x"]);
    connection.append(&topic, 0, &batch);

    let output = tool(&broker, "LogDirsCommand", "--describe --topic-list events");
    let report: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let dir = &report["brokers"][0]["logDirs"][0];
    assert_eq!(dir["partitions"][0]["partition"], "events-0");
    assert_eq!(dir["partitions"][0]["size"], batch.encode().len());
    assert_eq!(dir["logDir"], broker.data_dir().to_str().unwrap());
}

#[test]
fn the_console_consumer_prints_what_the_console_producer_read() {
    let broker = start_for_groups();
    let lines = "trace:1\tfirst\tone\ntrace:2\tsecond\ttwo\n";
    let parse = "--reader-property parse.key=true --reader-property parse.headers=true";
    try_tool(
        "ConsoleProducer",
        &format!("--bootstrap-server {} --topic created {parse}", broker.address()),
        lines,
    )
    .success();

    let print = "--formatter-property print.key=true --formatter-property print.headers=true";
    let args = format!("--topic created --from-beginning --max-messages 2 {print}");
    assert!(tool(&broker, "consumer.ConsoleConsumer", &args).ends_with(lines));
}

/// DumpLogSegments on the one file of partition 0 that has this extension.
#[track_caller]
fn dump_file(broker: &Broker, topic: &str, extension: &str, flag: &str) -> String {
    let [file] = &broker.partition_files(topic, 0, extension)[..] else {
        panic!("{topic} has not one .{extension}")
    };
    let dumped = try_tool("DumpLogSegments", &format!("{flag} --files {}", file.display()), "");
    assert_eq!(dumped.stderr, "");
    dumped.success()
}

/// The key and the value of each record that one of DumpLogSegments' decoders printed. A tombstone's is null.
#[track_caller]
fn decoded(dump: &str) -> Vec<(Value, Value)> {
    let parse = |line: &str| {
        let (key, value) = line.split_once(" key: ")?.1.split_once(" payload: ")?;
        let value = if value == "<DELETE>" { "null" } else { value };
        Some((serde_json::from_str(key).ok()?, serde_json::from_str(value).ok()?))
    };
    let records = dump.lines().filter(|line| line.starts_with("| offset: "));
    records.map(|line| parse(line).unwrap_or_else(|| panic!("not decoded: {line}"))).collect()
}

#[test]
fn transactions_shows_an_open_transaction_and_dump_log_segments_reads_what_is_stored() {
    let mut broker = transactions::start_broker();
    let mut connection = broker.connect();
    let topic = connection.create_topic("ledger", 1, &[]);
    let steps = "begin 0=a commit  begin 0=b 0=c abort  begin 0=d pause commit";
    let producer = Client::FranzGo.transact(&broker.address(), "ledger", "teller", steps).paused();
    let open = connection.read_batches(&topic, 0).pop().unwrap();
    let (id, epoch) = (open.producer_id, open.producer_epoch);
    assert_eq!(epoch, 2, "under KIP-890 each transaction has an epoch of its own");
    let node = connection.placements("ledger")[0].leader.unwrap();

    let transactions = |args| tool(&broker, "TransactionsCommand", args);
    assert_row(&transactions("list"), &format!("teller {node} {id} Ongoing"));
    let described = transactions("describe --transactional-id teller");
    assert_row(&described, &format!("{node} teller {id} {epoch} Ongoing 600000"));
    assert_row(&described, "ledger-0");
    let producers = transactions("describe-producers --topic ledger --partition 0");
    assert_row(&producers, &format!("{id} {epoch}"));
    assert_row(&producers, &format!("0 {} 5", open.max_timestamp));

    let log = connection.topic("__transaction_state");
    let stored = connection.end_offset(&log, 0);
    producer.resume().finish();
    wait_for_eq("the end of the log of states", || connection.end_offset(&log, 0), stored + 2);
    broker.stop();
    let index = dump_file(&broker, "ledger", "txnindex", "--deep-iteration");
    assert_row(&index, &format!("producerId: {id} firstOffset: 2 lastOffset: 4 lastStableOffset: 5"));
    assert_eq!(index.matches("producerId").count(), 1, "{index}");

    let records = decoded(&dump_file(&broker, "__transaction_state", "log", "--transaction-log-decoder"));
    for (key, value) in &records {
        assert_eq!(
            (&key["data"]["transactionalId"], &value["data"]["producerId"]),
            (&json!("teller"), &json!(id))
        );
    }
    let state = |(_, value): &(_, Value)| value["data"]["transactionStatus"].as_str().unwrap().to_owned();
    let mut states: Vec<_> = records.iter().map(state).collect();
    assert_eq!(states.last().unwrap(), "CompleteCommit");
    // A transaction's completion has no record of its own if the next one is already waiting to begin.
    states.retain(|state| !state.starts_with("Complete"));
    assert_eq!(states.join(" "), "Empty Ongoing PrepareCommit Ongoing PrepareAbort Ongoing PrepareCommit");
    let partitions = &records[1].1["data"]["transactionPartitions"];
    assert_eq!(*partitions, json!([{"topic": "ledger", "partitionIds": [0]}]));
}

#[test]
fn features_describes_the_finalized_versions() {
    let features = tool(&Broker::start(), "FeatureCommand", "describe");
    for (feature, level) in [("transaction.version", 2), ("group.version", 1)] {
        let range = format!("SupportedMinVersion: 0 SupportedMaxVersion: {level}");
        assert_row(&features, &format!("Feature: {feature} {range} FinalizedVersionLevel: {level}"));
    }
    let release = features.lines().find(|line| line.contains("metadata.version"));
    assert!(release.is_some_and(|line| line.contains("FinalizedVersionLevel: 4.")), "{features}");
}

#[test]
fn consumer_groups_configs_and_dump_log_segments_understand_a_kip_848_group() {
    let mut broker = consumer_protocol::start_broker();
    let mut connection = broker.connect();
    let topic = connection.create_topic("jobs", 2, &[]);
    connection.append(&topic, 0, &Batch::of(["a", "b", "c"]));
    let settings = ["client.id=clerk", "group.instance.id=desk-1"];
    let mut member =
        Client::Librdkafka.join_with(&broker.address(), "^jo.*", "workers", "server-uniform", &settings);
    member.wait_for_records(3);
    wait_until("the member to hold both partitions", || member.assigned() == [0, 1]);

    let groups = |args| tool(&broker, "consumer.group.ConsumerGroupCommand", args);
    assert_row(&groups("--list --type --state"), "workers Consumer Stable");
    assert_row(&groups("--describe --group workers --state"), "uniform Stable 1");
    let members = groups("--describe --group workers --members --verbose");
    assert_row(&members, "desk-1 /127.0.0.1 clerk 2");
    assert_eq!(members.matches("jobs:0,1").count(), 2, "the current and the target assignment:\n{members}");
    member.leave();
    assert_row(&groups("--describe --group workers"), "workers jobs 0 3 3 0");

    let configs = |args| tool(&broker, "ConfigCommand", &format!("--group workers {args}"));
    configs("--alter --add-config consumer.session.timeout.ms=50000");
    let described = configs("--describe --all");
    assert_row(&described, "consumer.session.timeout.ms=50000 sensitive=false");
    assert_row(&described, "consumer.heartbeat.interval.ms=100 sensitive=false");

    broker.stop();
    let records = decoded(&dump_file(&broker, "__consumer_offsets", "log", "--offsets-decoder"));
    let last = |record_type: &str, field: &str| {
        let found = records.iter().rfind(|(key, value)| key["type"] == record_type && !value.is_null());
        found.unwrap_or_else(|| panic!("no record of type {record_type} in {records:?}")).1["data"][field]
            .clone()
    };
    // The group, a member, the target's epoch, a member's target, and what a member holds.
    assert!(last("3", "epoch").as_i64() > Some(0));
    assert_eq!([last("5", "clientId"), last("5", "instanceId")], ["clerk", "desk-1"]);
    assert_eq!(last("6", "assignmentEpoch"), last("3", "epoch"));
    assert_eq!(last("7", "topicPartitions")[0]["partitions"], json!([0, 1]));
    assert_eq!(last("8", "memberEpoch"), -2, "a static member that is away keeps its place");
}
