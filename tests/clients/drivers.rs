//! Runs the programs of `tests/drivers`, whose README gives their command line and line format.

use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use shardlog_harness::{Codec, Process, Record, run, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Java,
    /// The client of Kafka 1.0.
    OldJava,
    /// Through confluent-kafka.
    Librdkafka,
    KafkaPython,
    /// kafka-python 2.0, which guesses the broker's release and sends that release's versions.
    OldKafkaPython,
    FranzGo,
    Sarama,
    KafkaJs,
}

/// A record as a client saw it, with its partition.
pub type Consumed = (i32, Record);

impl Client {
    /// Sends `records` once per codec: the first codec's to partition 0, and so on.
    pub fn produce(self, bootstrap: &str, topic: &str, codecs: &[Codec], records: &[Record]) {
        let input: String = records.iter().map(format_record).collect();
        let codecs = codecs.iter().map(|codec| codec.name());
        run(self.command().args(["produce", bootstrap, topic]).args(codecs), input).success();
    }

    /// Reads `count` records without a group.
    pub fn read(self, bootstrap: &str, topic: &str, partitions: usize, count: usize) -> Vec<Consumed> {
        let numbers = [partitions, count].map(|number| number.to_string());
        parse_records(&run(self.command().args(["read", bootstrap, topic]).args(numbers), "").success())
    }

    /// Starts a member of `group`. `assignor` is `range`, `roundrobin` or `cooperative-sticky`.
    pub fn join(self, bootstrap: &str, topic: &str, group: &str, assignor: &str) -> Member {
        Member(Process::spawn(self.command().args(["join", bootstrap, topic, group, assignor]), ""))
    }

    fn command(self) -> Command {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/drivers");
        let installed = |path: &str| {
            let path = shardlog_kafka::cache_dir().unwrap().join("tests").join(path);
            assert!(path.exists(), "{} is missing: run tests/install", path.display());
            path
        };
        let java = |jars: String| {
            let mut java = shardlog_kafka::tool("Driver").unwrap();
            java.env("CLASSPATH", format!("{}:{jars}", installed("java").display()));
            java
        };
        let script = |interpreter: &Path, file: &str| {
            let mut command = Command::new(interpreter);
            command.arg(sources.join(file));
            command
        };
        let python = |file| script(&installed("python/venv/bin/python"), file);
        let with_env = |mut command: Command, key, path| {
            command.env(key, installed(path));
            command
        };
        match self {
            Self::Java => java(shardlog_kafka::classpath().unwrap()),
            Self::OldJava => java(std::fs::read_to_string(installed("java/classpath.txt")).unwrap()),
            Self::Librdkafka => python("python/librdkafka.py"),
            Self::KafkaPython => python("python/kafka_python.py"),
            Self::OldKafkaPython => with_env(python("python/kafka_python.py"), "PYTHONPATH", "python/old"),
            Self::FranzGo => Command::new(installed("go/franz")),
            Self::Sarama => Command::new(installed("go/sarama")),
            Self::KafkaJs => {
                with_env(script("node".as_ref(), "node/driver.js"), "NODE_PATH", "node/node_modules")
            }
        }
    }
}

/// A running group member. Dropping it kills it, without a commit or a goodbye.
pub struct Member(Process);

impl Member {
    /// The partitions that it holds now, in order.
    pub fn assigned(&mut self) -> Vec<i32> {
        let output = self.output();
        let last = output.lines().rev().find_map(|line| line.strip_prefix("assigned"));
        last.unwrap_or_default().split_whitespace().map(|partition| partition.parse().unwrap()).collect()
    }

    /// All that it has consumed so far.
    pub fn records(&mut self) -> Vec<Consumed> {
        parse_records(&self.output())
    }

    #[track_caller]
    pub fn wait_for_records(&mut self, count: usize) {
        wait_until(&format!("a member to consume {count} records"), || self.records().len() >= count);
    }

    /// Makes it commit and leave, and returns all that it consumed.
    #[track_caller]
    pub fn leave(mut self) -> Vec<Consumed> {
        parse_records(&self.0.terminate().success())
    }

    /// The lines that it has finished printing.
    fn output(&mut self) -> String {
        assert_eq!(self.0.exit_status(), None, "the member exited");
        let mut output = self.0.stdout();
        output.truncate(output.rfind('\n').unwrap_or(0));
        output
    }
}

fn format_record(record: &Record) -> String {
    let word =
        |data: &Option<Bytes>| data.as_deref().map_or("-", |data| str::from_utf8(data).unwrap()).to_owned();
    let headers: String =
        record.headers.iter().map(|(name, value)| format!(" {name}={}", word(value))).collect();
    format!("{} {} {}{headers}\n", record.timestamp, word(&record.key), word(&record.value))
}

/// The records of a driver's output, in order of partition and otherwise as printed.
pub fn parse_records(output: &str) -> Vec<Consumed> {
    let data = |word: &str| (word != "-").then(|| Bytes::from(word.to_owned()));
    let parse = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let headers = words[5..].iter().map(|header| header.split_once('=').unwrap());
        let record = Record {
            offset: words[1].parse().unwrap(),
            timestamp: words[2].parse().unwrap(),
            key: data(words[3]),
            value: data(words[4]),
            headers: headers.map(|(name, value)| (name.to_owned(), data(value))).collect(),
        };
        (words[0].parse().unwrap(), record)
    };
    let mut records: Vec<_> =
        output.lines().filter_map(|line| line.strip_prefix("record ")).map(parse).collect();
    records.sort_by_key(|(partition, _)| *partition);
    records
}
