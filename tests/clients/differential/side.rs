//! One broker's side of the comparison: its connection, its random numbers, and the ids that it made up.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeInclusive;

use fastrand::Rng;
use shardlog_harness::messages::{ApiKey, MetadataRequest};
use shardlog_harness::protocol::Request;
use shardlog_harness::{Connection, Pending, Topic};
use uuid::Uuid;

use super::tree::Tree;
use super::{allowed, configs, consumers, groups, records, transactions};

/// The topics that steps work on. The last two collide in metric names, so only one may exist.
const TOPICS: [&str; 5] = ["alpha", "beta", "gamma", "a.b", "a_b"];
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// Belongs to [`configs::wait_for_metadata`].
pub const MARKER_TOPIC: &str = "marker";

pub struct Exchange {
    pub api: ApiKey,
    pub version: i16,
    pub request: String,
    pub reply: Tree,
}

pub struct Side {
    pub rng: Rng,
    pub connection: Connection,
    pub groups: groups::Groups,
    pub records: records::State,
    pub transactions: transactions::State,
    /// The topics that exist, with their ids and partition counts.
    pub topics: BTreeMap<String, (Uuid, i32)>,
    address: String,
    is_kafka: bool,
    /// What both brokers advertise.
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    /// Ids that this broker made up, in order of appearance. The position stands in for the id.
    aliases: Vec<String>,
    exchanges: Vec<Exchange>,
    seed: u64,
    last_request: String,
}

impl Side {
    pub fn pair(kafka: &str, shardlog: &str) -> [Self; 2] {
        let [theirs, mut versions] =
            [kafka, shardlog].map(|address| Connection::open(address).advertised().clone());
        for (api, ours) in &mut versions {
            *ours = *ours.start().max(theirs[api].start())..=*ours.end().min(theirs[api].end());
        }
        [kafka, shardlog].map(|address| {
            let mut side = Self {
                rng: Rng::new(),
                connection: Connection::open(address),
                groups: groups::Groups::default(),
                records: records::State::default(),
                transactions: transactions::State::default(),
                topics: BTreeMap::new(),
                address: address.into(),
                is_kafka: address == kafka,
                versions: versions.clone(),
                aliases: Vec::new(),
                exchanges: Vec::new(),
                seed: 0,
                last_request: String::new(),
            };
            side.connection.create_topic(MARKER_TOPIC, 1, &[]);
            groups::wait_for_coordinators(&mut side);
            side
        })
    }

    /// Undoes the last sequence, and leaves two empty topics.
    pub fn reset(&mut self, seed: u64) {
        self.seed = seed;
        transactions::abort_all(self);
        consumers::delete_all(self);
        groups::delete_all(self);
        configs::reset_groups(self);
        configs::reset_broker(self);
        self.settle();
        for name in std::mem::take(&mut self.topics).into_keys() {
            if ![OFFSETS_TOPIC, TRANSACTIONS_TOPIC, MARKER_TOPIC].contains(&&*name) {
                self.connection.delete_topic(&name);
            }
        }
        self.connection.create_topic(TOPICS[0], 2, &[]);
        self.connection.create_topic(TOPICS[1], 1, &[]);
        (self.rng, self.records, self.aliases) =
            (Rng::with_seed(seed), records::State::default(), Vec::new());
        self.settle();
    }

    /// Call after a change to topics or configs.
    pub fn settle(&mut self) {
        // shardlog's reply means that the change is in force, so it gets no such grace.
        if self.is_kafka {
            configs::wait_for_metadata(&mut self.connection);
        }
        let all = self.connection.call(&MetadataRequest::default().with_topics(None)).topics;
        let entries =
            all.into_iter().map(|t| (t.name.unwrap().to_string(), (t.topic_id, t.partitions.len() as i32)));
        self.topics = entries.collect();
        for (id, _) in self.topics.clone().into_values() {
            self.alias(id);
        }
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.address)
    }

    /// Notes an id that the broker made up, and returns its rank among them.
    pub fn alias(&mut self, id: impl ToString) -> usize {
        let id = id.to_string();
        self.aliases.iter().position(|known| *known == id).unwrap_or_else(|| {
            self.aliases.push(id);
            self.aliases.len() - 1
        })
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// Mostly the first, now and then one of the others.
    pub fn usually<T: Clone>(&mut self, usual: T, odd: &[T]) -> T {
        if self.one_in(8) { self.pick(odd) } else { usual }
    }

    /// Mostly one or two things, now and then none or three.
    pub fn some<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.pick(&[0, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3])).map(|_| make(self)).collect()
    }

    /// Like [`some`](Self::some), without repeats.
    pub fn distinct<T: PartialEq>(&mut self, make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut things = Vec::new();
        for thing in self.some(make) {
            if !things.contains(&thing) {
                things.push(thing);
            }
        }
        things
    }

    /// A name for a topic, which may exist or not, or be illegal.
    pub fn topic_name(&mut self) -> String {
        let usual = self.pick(&TOPICS);
        self.usually(usual, &["", ".", "..", "../up", "with space", "naïve", &"x".repeat(250)]).into()
    }

    /// Mostly a topic that exists.
    pub fn topic(&mut self) -> Topic {
        let existing: Vec<_> = TOPICS.into_iter().filter(|name| self.topics.contains_key(*name)).collect();
        let name = if existing.is_empty() || self.one_in(8) {
            self.topic_name()
        } else {
            self.pick(&existing).into()
        };
        let made_up = name.bytes().fold(1_u128 << 100, |id, byte| id.rotate_left(7) ^ u128::from(byte));
        Topic { id: self.topics.get(&name).map_or(Uuid::from_u128(made_up), |(id, _)| *id), name }
    }

    /// Mostly a partition that exists.
    pub fn partition(&mut self, topic: &Topic) -> i32 {
        let count = self.topics.get(&topic.name).map_or(1, |(_, count)| *count);
        let usual = self.rng.i32(0..count);
        self.usually(usual, &[-1, count, i32::MAX])
    }

    /// Some topics, each with some partitions.
    pub fn partitions(&mut self) -> Vec<(Topic, Vec<i32>)> {
        let topics = self.distinct(Self::topic);
        topics
            .into_iter()
            .map(|topic| (topic.clone(), self.distinct(|side| side.partition(&topic))))
            .collect()
    }

    pub fn version<R: Request>(&mut self) -> i16 {
        let Some(both) = self.versions.get(&R::KEY) else {
            panic!("shardlog does not advertise API {}", R::KEY)
        };
        self.rng.i16(R::VERSIONS.min.max(*both.start())..=R::VERSIONS.max.min(*both.end()))
    }

    /// Sends a request whose reply is to be compared.
    pub fn compare<R: Request<Response: Debug> + Debug>(&mut self, version: i16, request: &R) {
        self.compare_as(version, request, |_, reply| reply);
    }

    /// Like [`compare`](Self::compare), for what `view` makes of the reply. It may also note ids.
    pub fn compare_as<R: Request + Debug, V: Debug>(
        &mut self,
        version: i16,
        request: &R,
        view: impl FnOnce(&mut Self, R::Response) -> V,
    ) {
        self.last_request = format!("v{version} {request:?}");
        let pending = self.connection.send_at(version, request);
        let reply = self.receive(pending).map(|reply| view(self, reply));
        self.note(version, request, &reply);
    }

    /// `None` if the broker hung up, which the other must then do too.
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> Option<R::Response> {
        let reply = self.connection.try_receive(pending);
        if reply.is_none() {
            self.connection = self.connect();
            // shardlog's fetch sessions end with their connection.
            self.records.session = None;
        }
        reply
    }

    /// Adds a reply to those that are compared.
    pub fn note<R: Request + Debug>(&mut self, version: i16, request: &R, reply: &impl Debug) {
        let api = ApiKey::try_from(R::KEY).unwrap();
        let [request, mut reply] = [Tree::of(request), Tree::of(reply)].map(|mut tree| {
            tree.edit(&mut |node| {
                if let ("producer_id", Ok(id)) = (&*node.field, node.value.parse()) {
                    node.value = self.transactions.stand_in(id).to_string();
                }
                for (rank, id) in self.aliases.iter().enumerate() {
                    if node.value.contains(id) {
                        node.value = node.value.replace(id, &format!("<id {rank}>"));
                    }
                }
            });
            tree
        });
        allowed::blur(api, &mut reply);
        self.exchanges.push(Exchange {
            api,
            version,
            request: format!("{api:?} v{version} {request}"),
            reply,
        });
    }

    pub fn take_exchanges(&mut self) -> Vec<Exchange> {
        std::mem::take(&mut self.exchanges)
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let name = if self.is_kafka { "Kafka" } else { "shardlog" };
            eprintln!("{name} was last sent, with seed {}: {:.2000}", self.seed, self.last_request);
        }
    }
}
