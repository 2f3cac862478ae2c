//! Carries out a round of faults, and undoes each when its time is up.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use fastrand::Rng;

use crate::cluster::{Cluster, HTTP_PORT, KAFKA_PORT, addresses};
use crate::history::Partition;
use crate::node::Node;
use crate::schedule::{Fault, Step, Who};
use crate::{Setup, admin, clients, disk, network};

#[derive(Default)]
struct Undo {
    revive: Option<Who>,
    cuts: Vec<String>,
}

pub struct Nemesis {
    journal: Arc<Mutex<Journal>>,
    partitions: Vec<Partition>,
    /// Kept up by a thread of its own, so that no fault waits for an answer.
    controller: Arc<Mutex<usize>>,
    requests: Vec<JoinHandle<()>>,
    cuts_made: usize,
    pub bytes_dropped: u64,
    /// Over all kills and power cuts.
    pub padded_segments: usize,
}

struct Journal {
    file: File,
    counts: BTreeMap<String, usize>,
}

impl Journal {
    /// With the time of day in UTC, as the brokers' logs have it.
    fn note(&mut self, text: &str) {
        let ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let (hours, minutes, seconds) = (ms / 3_600_000 % 24, ms / 60_000 % 60, ms / 1000 % 60);
        writeln!(self.file, "{hours:02}:{minutes:02}:{seconds:02}.{:03} {text}", ms % 1000).unwrap();
    }

    fn count(&mut self, fault: Fault) {
        let kind = format!("{fault:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        *self.counts.entry(kind).or_default() += 1;
    }
}

impl Nemesis {
    pub fn new(setup: &Setup, cluster: &Cluster, partitions: Vec<Partition>) -> Result<Self> {
        let journal = Journal { file: File::create(setup.dir.join("faults.log"))?, counts: BTreeMap::new() };
        let controller = Arc::new(Mutex::new(0));
        let (known, brokers) = (Arc::downgrade(&controller), cluster.addresses());
        std::thread::spawn(move || {
            for address in brokers.iter().cycle() {
                let Some(known) = known.upgrade() else { break };
                if let Ok(id) = admin::controller(address) {
                    *known.lock().unwrap() = id;
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        let journal = Arc::new(Mutex::new(journal));
        Ok(Self {
            journal,
            partitions,
            controller,
            requests: Vec::new(),
            cuts_made: 0,
            bytes_dropped: 0,
            padded_segments: 0,
        })
    }

    /// How often each kind was applied. A request that the cluster refused does not count.
    pub fn counts(&self) -> BTreeMap<String, usize> {
        self.journal.lock().unwrap().counts.clone()
    }

    /// All is undone on return.
    pub fn carry_out(&mut self, cluster: &mut Cluster, round: &[Step]) -> Result<()> {
        let started = Instant::now();
        let mut events: Vec<_> =
            round.iter().enumerate().flat_map(|(n, it)| [(it.at, n), (it.at + it.lasts, n)]).collect();
        events.sort();
        let mut active = BTreeMap::<usize, Undo>::new();
        for (at, n) in events {
            cluster.sleep_until(started + at)?;
            if let Some(undo) = active.remove(&n) {
                self.note(&format!("end of {:?}", round[n].fault));
                undo.cuts.iter().try_for_each(|selector| network::mend(selector))?;
                if let Some(who) = undo.revive {
                    nodes(cluster, who).into_iter().try_for_each(Node::revive)?;
                }
            } else {
                active.insert(n, self.apply(cluster, round[n].fault)?);
            }
        }
        self.requests.drain(..).for_each(|request| request.join().unwrap());
        self.note("healed");
        Ok(())
    }

    fn apply(&mut self, cluster: &mut Cluster, fault: Fault) -> Result<Undo> {
        let controller = *self.controller.lock().unwrap();
        self.note(&format!("{fault:?}, with broker {controller} as the controller"));
        let named = |who| if who == Who::Controller { Who::Broker(controller) } else { who };
        let mut undo = Undo::default();
        match fault {
            Fault::Kill(who) => {
                let who = *undo.revive.insert(named(who));
                nodes(cluster, who).into_iter().for_each(Node::kill);
                for (id, broker) in cluster.brokers.iter().enumerate() {
                    if who == Who::Broker(id) || who == Who::AllBrokers {
                        self.padded_segments += disk::count_padded(&broker.data);
                    }
                }
            }
            Fault::Stop(who) => {
                nodes(cluster, *undo.revive.insert(named(who))).into_iter().try_for_each(Node::stop)?;
            }
            Fault::Pause(who) => {
                nodes(cluster, *undo.revive.insert(named(who))).into_iter().try_for_each(Node::pause)?;
            }
            Fault::PowerCut(id, seed) => {
                let address = &cluster.brokers[id].host.address;
                undo = self.cut([format!("from {address}")])?;
                undo.revive = Some(Who::Broker(id));
                cluster.brokers[id].node.kill();
                self.padded_segments += disk::count_padded(&cluster.brokers[id].data);
                self.bytes_dropped +=
                    disk::drop_unsynced(&cluster.brokers[id].data, &mut Rng::with_seed(seed))?;
            }
            Fault::Wipe(id) => {
                undo.revive = Some(Who::Broker(id));
                cluster.brokers[id].node.kill();
                disk::wipe(&cluster.brokers[id].data)?;
            }
            Fault::Cut(a, b) => {
                let (a, b) = (hosts(cluster, named(a)), hosts(cluster, named(b)));
                undo = self.cut([between(&a, &b), between(&b, &a)].concat())?;
            }
            Fault::Drop(a, b) => {
                undo = self.cut(between(&hosts(cluster, named(a)), &hosts(cluster, named(b))))?
            }
            Fault::Block(a, b) => {
                let pairs = between(&hosts(cluster, named(a)), &hosts(cluster, named(b)));
                undo = self.cut(pairs.iter().map(|pair| format!("{pair} ipproto 6 dport {KAFKA_PORT}")))?;
            }
            Fault::Split(bits) => {
                let mut sides = [Vec::new(), Vec::new()];
                for (n, host) in
                    [Who::AllEtcd, Who::AllBrokers].iter().flat_map(|&all| hosts(cluster, all)).enumerate()
                {
                    sides[usize::from(bits >> n & 1)].push(host);
                }
                undo = self.cut([between(&sides[0], &sides[1]), between(&sides[1], &sides[0])].concat())?;
            }
            Fault::Reassign(seed) => {
                let mut random = Rng::with_seed(seed);
                let partition = self.partitions[random.usize(..self.partitions.len())].clone();
                let mut order: Vec<_> = (0..cluster.brokers.len()).collect();
                random.shuffle(&mut order);
                let address = cluster.addresses().swap_remove(random.usize(..order.len()));
                self.request(fault, move || admin::reassign(&address, &partition, &order[..3]));
                return Ok(undo);
            }
            Fault::MoveShards(id) => {
                let address = addresses(&cluster.brokers, HTTP_PORT).swap_remove(id);
                self.request(fault, move || admin::rotate_shards(&address));
                return Ok(undo);
            }
        }
        self.journal.lock().unwrap().count(fault);
        Ok(undo)
    }

    fn cut(&mut self, selectors: impl IntoIterator<Item = String>) -> Result<Undo> {
        // Under a priority of their own, since two faults may cut the same link.
        self.cuts_made += 1;
        let priority = 1 + self.cuts_made % 1000;
        let cuts: Vec<_> = selectors.into_iter().map(|it| format!("priority {priority} {it}")).collect();
        cuts.iter().try_for_each(|selector| network::cut(selector))?;
        Ok(Undo { revive: None, cuts })
    }

    /// Tries in the background, for a while, since the other faults may be in its way.
    fn request(&mut self, fault: Fault, attempt: impl Fn() -> Result<()> + Send + 'static) {
        let (journal, started) = (self.journal.clone(), Instant::now());
        self.requests.push(std::thread::spawn(move || {
            let mut outcome = attempt();
            while outcome.is_err() && started.elapsed() < Duration::from_secs(5) {
                std::thread::sleep(Duration::from_millis(200));
                outcome = attempt();
            }
            let mut journal = journal.lock().unwrap();
            match outcome {
                Ok(()) => journal.count(fault),
                Err(error) => journal.note(&format!("{fault:?} was given up: {error:#}")),
            }
        }));
    }

    fn note(&self, text: &str) {
        self.journal.lock().unwrap().note(text);
    }
}

fn nodes(cluster: &mut Cluster, who: Who) -> Vec<&mut Node> {
    match who {
        Who::Broker(id) => vec![&mut cluster.brokers[id].node],
        Who::Etcd(id) => vec![&mut cluster.etcd[id].node],
        Who::AllBrokers => cluster.brokers.iter_mut().map(|server| &mut server.node).collect(),
        Who::AllEtcd => cluster.etcd.iter_mut().map(|server| &mut server.node).collect(),
        Who::Transactor(n) => {
            cluster.clients.iter_mut().filter(|it| it.name == clients::TRANSACTORS[n]).collect()
        }
        Who::Controller | Who::Clients => unreachable!("{who:?} is no process"),
    }
}

fn hosts(cluster: &Cluster, who: Who) -> Vec<String> {
    let servers = match who {
        Who::Broker(id) => &cluster.brokers[id..=id],
        Who::Etcd(id) => &cluster.etcd[id..=id],
        Who::AllBrokers => &cluster.brokers[..],
        Who::AllEtcd => &cluster.etcd[..],
        Who::Clients | Who::Transactor(_) => return vec![cluster.client_host.address.clone()],
        Who::Controller => unreachable!("it has been named by now"),
    };
    servers.iter().map(|server| server.host.address.clone()).collect()
}

fn between(sources: &[String], targets: &[String]) -> Vec<String> {
    let pairs = sources.iter().flat_map(|from| targets.iter().map(move |to| (from, to)));
    pairs.filter(|(from, to)| from != to).map(|(from, to)| format!("from {from} to {to}")).collect()
}
