//! Several brokers on one etcd. This file starts them; the others look at the cluster and change it.

mod admin;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

pub use view::Placement;

use crate::{Broker, Connection, Etcd, Relay, wait_for_eq};

/// What a test's own settings are added to.
const SETTINGS: [(&str, &str); 4] = [
    // The default lease can run out on a loaded machine. A dead process is noticed at once all the same.
    ("broker.session.timeout.ms", "60000"),
    ("group.initial.rebalance.delay.ms", "0"),
    // Each replica compacts by itself, after which they no longer hold the same bytes.
    ("log.cleaner.backoff.ms", "3600000"),
    ("offsets.topic.num.partitions", "3"),
];

/// Brokers numbered from 1, reached as `cluster[id]`. The first three have 2, 3 and 1 shards.
///
/// The methods that ask the cluster something ask its *live* brokers: those that run, and are neither frozen nor
/// [overlooked](Self::overlook).
pub struct Cluster {
    /// First, so that they end before etcd does.
    brokers: BTreeMap<i32, Broker>,
    relays: BTreeMap<i32, Relay>,
    overlooked: BTreeSet<i32>,
    pub etcd: Etcd,
    settings: Vec<(String, String)>,
}

impl Cluster {
    /// Three running brokers, of which 1 is the controller.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    #[track_caller]
    pub fn start_with(settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self::stopped(3, settings);
        cluster.launch();
        cluster
    }

    /// A running etcd, and brokers to configure one by one and then [`launch`](Self::launch).
    #[track_caller]
    pub fn stopped(size: usize, settings: &[(&str, &str)]) -> Self {
        Self::stopped_on(Etcd::start(), size, settings)
    }

    pub fn stopped_on(etcd: Etcd, size: usize, settings: &[(&str, &str)]) -> Self {
        let settings = SETTINGS.iter().chain(settings).map(|&(key, value)| (key.into(), value.into()));
        let mut cluster = Self {
            brokers: BTreeMap::new(),
            relays: BTreeMap::new(),
            overlooked: BTreeSet::new(),
            etcd,
            settings: settings.collect(),
        };
        for _ in 0..size {
            cluster.add_broker();
        }
        cluster
    }

    /// Adds a broker that is not running yet, and returns its id.
    pub fn add_broker(&mut self) -> i32 {
        let id = self.brokers.keys().last().map_or(1, |last| last + 1);
        let mut broker = Broker::stopped();
        broker.set("node.id", id).set("etcd.endpoints", self.etcd.endpoints()).set("shard.count", id % 3 + 1);
        for (key, value) in &self.settings {
            broker.set(key, value);
        }
        self.brokers.insert(id, broker);
        id
    }

    /// Takes a broker out of the test's view of the cluster. The cluster itself is not told.
    #[track_caller]
    pub fn remove_broker(&mut self, id: i32) -> Broker {
        self.brokers.remove(&id).expect("the cluster has this broker")
    }

    /// Launches the brokers that are not running, in order, and waits until the live ones know each other.
    #[track_caller]
    pub fn launch(&mut self) {
        self.brokers.values_mut().filter(|broker| !broker.is_running()).for_each(Broker::launch);
        let live = self.live();
        for &id in &live {
            let missing = || {
                let known = self.brokers_known_to(id);
                live.iter().filter(|other| !known.contains(other)).count()
            };
            wait_for_eq(&format!("the number of brokers that {id} does not know"), missing, 0);
        }
    }

    /// From its next launch on, the broker reaches etcd's first member over a link that can be cut.
    pub fn route_through_relay(&mut self, id: i32) {
        let relay = Relay::to(&self.etcd.members[0].address());
        self[id].set("etcd.endpoints", relay.address());
        self.relays.insert(id, relay);
    }

    /// Cuts the link of [`route_through_relay`](Self::route_through_relay). Clients and brokers still reach the broker.
    #[track_caller]
    pub fn cut_from_etcd(&mut self, id: i32) {
        self.relays.get(&id).expect("the broker has a relay").cut();
        self.overlook(id);
    }

    /// Until [`heal`](Self::heal), the broker does not count as live.
    pub fn overlook(&mut self, id: i32) {
        self.overlooked.insert(id);
    }

    /// Mends every cut, thaws what is frozen, and launches what is down.
    #[track_caller]
    pub fn heal(&mut self) {
        self.relays.values().for_each(Relay::heal);
        self.overlooked.clear();
        self.brokers.values_mut().filter(|broker| broker.is_frozen()).for_each(Broker::thaw);
        self.etcd.launch();
        self.launch();
    }

    pub fn ids(&self) -> Vec<i32> {
        self.brokers.keys().copied().collect()
    }

    pub fn live(&self) -> Vec<i32> {
        let is_live =
            |&id: &i32| self[id].is_running() && !self[id].is_frozen() && !self.overlooked.contains(&id);
        self.ids().into_iter().filter(is_live).collect()
    }

    /// The addresses of all brokers, for `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        self.brokers.values().map(Broker::address).collect::<Vec<_>>().join(",")
    }

    /// A connection to the last live broker, which is seldom the controller.
    #[track_caller]
    pub fn connect(&self) -> Connection {
        self[*self.live().last().expect("a broker is live")].connect()
    }
}

impl Index<i32> for Cluster {
    type Output = Broker;

    #[track_caller]
    fn index(&self, id: i32) -> &Broker {
        self.brokers.get(&id).expect("the cluster has this broker")
    }
}

impl IndexMut<i32> for Cluster {
    #[track_caller]
    fn index_mut(&mut self, id: i32) -> &mut Broker {
        self.brokers.get_mut(&id).expect("the cluster has this broker")
    }
}
