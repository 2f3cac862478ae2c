//! Each client writes records with each of its codecs, and reads them back.

use std::process::Command;

use bytes::Bytes;
use shardlog_harness::{Batch, Broker, Codec, Record, Topic, now_ms, records_in, run};

use shardlog_harness::drivers::{Client, Consumed, parse_records};

const BEFORE_ZSTD: &[Codec] = &[Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4];

/// Nulls, empty strings, headers, timestamps out of order, and a value that spans several codec blocks.
fn awkward_records() -> Vec<Record> {
    let header = |name: &str, value: Option<&'static str>| (name.to_owned(), value.map(Bytes::from));
    let mut records = vec![
        Record::new("no-key"),
        Record::keyed("no-value", None),
        Record::keyed("", Some("")),
        Record {
            headers: vec![header("trace", Some("abc")), header("empty", Some(""))],
            ..Record::new("headers")
        },
        Record::keyed("large", Some(&"0123456789".repeat(20_000))),
    ];
    records
        .extend((0..200).map(|i| Record::keyed(&format!("key-{i}"), Some(&format!("value-{i}").repeat(10)))));
    let start = now_ms() - 10_000;
    records
        .into_iter()
        .zip(0..)
        .map(|(record, i)| Record { offset: i, ..record.at(start + i * 37 % 100) })
        .collect()
}

/// kafka-python and KafkaJS refuse to send one.
fn with_null_header(mut records: Vec<Record>) -> Vec<Record> {
    records[3].headers.push(("null".into(), None));
    records
}

fn in_each_partition(partitions: usize, records: &[Record]) -> Vec<Consumed> {
    (0..partitions as i32).flat_map(|partition| records.iter().map(move |r| (partition, r.clone()))).collect()
}

/// Produces through `client`, and checks what the broker stored.
fn produce(client: Client, codecs: &[Codec], records: &[Record]) -> (Broker, Topic) {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", codecs.len() as i32, &[]);
    client.produce(&broker.address(), &topic.name, codecs, records);

    for (partition, codec) in (0..).zip(codecs) {
        let batches = connection.read_batches(&topic, partition);
        assert!(records_in(&batches) == records, "the records sent with {codec:?} differ");
        // A client may leave a batch plain if it does not shrink, but not the one with the large value.
        assert_eq!(batches.iter().find(|batch| batch.end_offset() > 4).unwrap().codec, *codec);
    }
    (broker, topic)
}

fn round_trip(client: Client, codecs: &[Codec], records: Vec<Record>) {
    let (broker, topic) = produce(client, codecs, &records);
    let expected = in_each_partition(codecs.len(), &records);
    assert!(client.read(&broker.address(), &topic.name, codecs.len(), expected.len()) == expected);
}

#[test]
fn java_reads_what_it_wrote() {
    round_trip(Client::Java, &Codec::ALL, with_null_header(awkward_records()));
}

#[test]
fn java_of_kafka_1_0_reads_what_it_wrote() {
    round_trip(Client::OldJava, BEFORE_ZSTD, with_null_header(awkward_records()));
}

#[test]
fn librdkafka_reads_what_it_wrote() {
    round_trip(Client::Librdkafka, &Codec::ALL, with_null_header(awkward_records()));
}

#[test]
fn franz_go_reads_what_it_wrote() {
    round_trip(Client::FranzGo, &Codec::ALL, with_null_header(awkward_records()));
}

#[test]
fn kafka_python_reads_what_it_wrote() {
    round_trip(Client::KafkaPython, &Codec::ALL, awkward_records());
}

#[test]
fn kafka_python_2_0_reads_what_it_wrote() {
    round_trip(Client::OldKafkaPython, BEFORE_ZSTD, awkward_records());
}

#[test]
fn sarama_writes_with_every_codec() {
    produce(Client::Sarama, &Codec::ALL, &with_null_header(awkward_records()));
}

#[test]
fn kafkajs_writes_plain_and_gzip() {
    produce(Client::KafkaJs, &[Codec::None, Codec::Gzip], &awkward_records());
}

/// Debian's kcat has a librdkafka old enough to compress only if Produce is advertised from version 0.
#[test]
fn kcat_reads_what_it_wrote() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", Codec::ALL.len() as i32, &[]);
    let kcat = |args: &[&str], input: &str| {
        run(Command::new("kcat").args(["-b", &broker.address(), "-t", &topic.name]).args(args), input)
            .success()
    };
    let large = "0123456789".repeat(1_000);
    let mut stored = Vec::new();
    for (partition, codec) in (0..).zip(Codec::ALL) {
        // With -Z, an empty key or value is null.
        let args = ["-P", "-p", &partition.to_string(), "-z", codec.name(), "-K:", "-Z", "-H", "trace=abc"];
        kcat(&args, &format!("large:{large}\n:no-key\nno-value:\n"));

        let batches: Vec<Batch> = connection.read_batches(&topic, partition);
        assert_eq!(batches[0].codec, codec);
        let records = records_in(&batches);
        let sent =
            [Record::keyed("large", Some(&large)), Record::new("no-key"), Record::keyed("no-value", None)];
        assert!(records.iter().map(|r| (&r.key, &r.value)).eq(sent.iter().map(|r| (&r.key, &r.value))));
        assert!(records.iter().all(|record| record.headers == [("trace".into(), Some("abc".into()))]));
        stored.extend(records.into_iter().map(|record| (partition, record)));
    }

    let format = "record %p %o %T %k %s %h\n";
    let printed = kcat(&["-C", "-e", "-Z", "-X", "check.crcs=true", "-f", format], "");
    assert_eq!(parse_records(&printed.replace("NULL", "-")), stored);
}
