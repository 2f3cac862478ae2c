//! Runs the programs of `tests/drivers`, whose README gives their command line and line format.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use nix::sys::signal::Signal;

use crate::{Codec, Process, Record, run, wait_to_see, wait_until};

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

    /// The same under `read_committed`. Only Java, librdkafka and franz-go can.
    pub fn read_committed(
        self,
        bootstrap: &str,
        topic: &str,
        partitions: usize,
        count: usize,
    ) -> Vec<Consumed> {
        let numbers = [partitions, count].map(|number| number.to_string());
        parse_records(
            &run(self.command().args(["read-committed", bootstrap, topic]).args(numbers), "").success(),
        )
    }

    /// Under each file of settings, writes `records` to a topic and reads them back: `{prefix}0` for the first,
    /// and so on. Only Java, librdkafka and franz-go can.
    pub fn round_trips(
        self,
        bootstrap: &str,
        prefix: &str,
        files: &[String],
        records: &[Record],
    ) -> Vec<Consumed> {
        let input: String = records.iter().map(format_record).collect();
        parse_records(
            &run(self.command().args(["round-trip", bootstrap, prefix]).args(files), input).success(),
        )
    }

    /// Starts a producer with the transactional id `id`, which takes steps such as `begin 0=a pause commit`.
    pub fn transact(self, bootstrap: &str, topic: &str, id: &str, steps: &str) -> Transactor {
        let mut command = self.command();
        command.args(["transact", bootstrap, topic, id]).args(steps.split_whitespace());
        Transactor(Process::spawn(&command, "").named(format!("the {self:?} producer")))
    }

    /// Starts a member of `group`. `assignor` is `range`, `roundrobin` or `cooperative-sticky`, or for KIP-848
    /// `server-uniform` or `server-range`.
    pub fn join(self, bootstrap: &str, topic: &str, group: &str, assignor: &str) -> Member {
        self.join_with(bootstrap, topic, group, assignor, &[])
    }

    /// The same with `KEY=VALUE` settings, which only Java, librdkafka and franz-go take.
    pub fn join_with(
        self,
        bootstrap: &str,
        topic: &str,
        group: &str,
        assignor: &str,
        settings: &[&str],
    ) -> Member {
        let mut command = self.command();
        command.args(["join", bootstrap, topic, group, assignor]).args(settings);
        Member(Process::spawn(&command, "").named(format!("the {self:?} consumer")))
    }

    /// Starts a producer that counts up in each partition. Only Java and librdkafka have one.
    pub fn count(self, bootstrap: &str, topic: &str, partitions: usize, settings: &[&str]) -> Counter {
        let mut command = self.command();
        command.args(["count", bootstrap, topic, &partitions.to_string()]).args(settings);
        let process = Process::spawn(&command, "").named(format!("the {self:?} producer"));
        Counter { process, read_bytes: 0, acks: vec![Vec::new(); partitions], sent: 0 }
    }

    /// Settings with which Java or librdkafka notices a fault within 1.5 s, and a new leader within 0.1 s.
    pub fn impatient_settings(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::Librdkafka => &["socket.timeout.ms=1500", "topic.metadata.refresh.interval.ms=100"],
            _ => &["request.timeout.ms=1500", "metadata.max.age.ms=100"],
        };
        let common = [
            "retry.backoff.ms=20",
            "retry.backoff.max.ms=100",
            "reconnect.backoff.ms=20",
            "reconnect.backoff.max.ms=200",
            "socket.connection.setup.timeout.ms=1000",
        ];
        [own, &common].concat()
    }

    fn command(self) -> Command {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("drivers");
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

/// A place in what `tests/install` has installed.
pub fn installed(path: &str) -> PathBuf {
    let path = shardlog_kafka::cache_dir().unwrap().join("tests").join(path);
    assert!(path.exists(), "{} is missing: run tests/install", path.display());
    path
}

pub fn promtool() -> PathBuf {
    installed("promtool/promtool")
}

/// A command that runs a class of `tests/drivers/applications`, of Kafka Streams or of Kafka Connect.
pub fn application(main: &str) -> Command {
    let jars = std::fs::read_to_string(installed("applications/classpath.txt")).unwrap();
    let mut java = shardlog_kafka::tool(main).unwrap();
    java.env("CLASSPATH", format!("{}:{jars}", installed("applications").display()));
    java
}

/// A running transactional producer. Dropping it kills it, and leaves its transaction open.
pub struct Transactor(Process);

impl Transactor {
    /// Waits until it has come to its `pause`.
    #[track_caller]
    pub fn paused(mut self) -> Self {
        wait_until("the producer to pause", || {
            assert_eq!(self.0.exit_status(), None, "the producer exited");
            self.0.stdout().contains("paused")
        });
        self
    }

    /// Lets it go on after its `pause`.
    pub fn resume(mut self) -> Self {
        self.0.signal(Signal::SIGTERM);
        self
    }

    /// Requires that all of its steps succeed.
    #[track_caller]
    pub fn finish(mut self) {
        assert!(!self.0.wait().success().contains("fenced"), "the producer was fenced");
    }

    #[track_caller]
    pub fn expect_fenced(mut self) {
        assert!(self.0.wait().success().contains("fenced"), "the producer was not fenced");
    }
}

/// The partitions that a member held from a moment on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// Since 1970.
    pub from: Duration,
    pub partitions: Vec<i32>,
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

    /// How often it has been given partitions.
    pub fn assignments(&mut self) -> usize {
        self.output().lines().filter(|line| line.starts_with("assigned ")).count()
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

    /// The same, and also all that it ever held, in order. Not for KafkaJS.
    #[track_caller]
    pub fn leave_with_history(mut self) -> (Vec<Consumed>, Vec<Holding>) {
        let output = self.0.terminate().success();
        let after = |word| output.lines().filter_map(move |line| line.strip_prefix(word));
        let history = after("clock ").zip(after("assigned")).map(|(micros, held)| Holding {
            from: Duration::from_micros(micros.parse().unwrap()),
            partitions: held.split_whitespace().map(|partition| partition.parse().unwrap()).collect(),
        });
        (parse_records(&output), history.collect())
    }

    /// The lines that it has finished printing.
    fn output(&mut self) -> String {
        assert_eq!(self.0.exit_status(), None, "the member exited");
        let mut output = self.0.stdout();
        output.truncate(output.rfind('\n').unwrap_or(0));
        output
    }
}

/// An idempotent `acks=all` producer that sends 0, 1, 2 and so on to each partition, 100 numbers a second.
pub struct Counter {
    process: Process,
    read_bytes: usize,
    acks: Vec<Vec<Ack>>,
    sent: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub number: usize,
    /// librdkafka gives none for a batch that timed out, and that it takes as delivered because a later one was.
    pub offset: Option<usize>,
    /// On a clock of the producer's own.
    pub at: Duration,
}

impl Counter {
    /// By partition, in the order in which they came.
    #[track_caller]
    pub fn acks(&mut self) -> &[Vec<Ack>] {
        assert_eq!(self.process.exit_status(), None, "the producer exited");
        self.read();
        &self.acks
    }

    /// How many numbers it has sent to each partition.
    #[track_caller]
    pub fn sent(&mut self) -> usize {
        self.acks();
        self.sent
    }

    /// Waits until every partition has acknowledged a number that is sent after this call, and returns that.
    #[track_caller]
    pub fn wait_for_new_acks(&mut self) -> usize {
        let number = self.sent() + 1;
        let counts = || self.acks().iter().map(Vec::len).collect::<Vec<_>>();
        let what = format!("each partition to acknowledge number {number}");
        wait_to_see(&what, counts, |counts| counts.iter().all(|count| *count > number));
        number
    }

    /// Stops it, requires that each number was acknowledged once and at the offset of that number, and returns
    /// how many each partition got.
    #[track_caller]
    pub fn finish(&mut self) -> usize {
        self.process.terminate().success();
        self.read();
        for (partition, acks) in self.acks.iter_mut().enumerate() {
            assert_eq!(acks.len(), self.sent, "acknowledgements in partition {partition}");
            acks.sort_by_key(|ack| ack.number);
            for (number, ack) in acks.iter().enumerate() {
                assert_eq!(
                    (ack.number, ack.offset.unwrap_or(number)),
                    (number, number),
                    "partition {partition}"
                );
            }
        }
        self.sent
    }

    fn read(&mut self) {
        let lines = self.process.stdout_lines_from(self.read_bytes);
        self.read_bytes += lines.len();
        for line in lines.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["sent", number] => self.sent = number.parse::<usize>().unwrap() + 1,
                ["acked", partition, offset, number, micros] => {
                    self.acks[partition.parse::<usize>().unwrap()].push(Ack {
                        number: number.parse().unwrap(),
                        offset: offset.parse().ok(),
                        at: Duration::from_micros(micros.parse().unwrap()),
                    });
                }
                _ => panic!("the producer printed {line:?}"),
            }
        }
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
