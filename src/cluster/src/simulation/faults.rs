//! What befalls the cluster, operators included.

use shardlog_wire::BrokerId;

use super::office::Job;
use super::world::{Message, Millis, STORE, World};
use crate::config::MAINTENANCE_KEY;
use crate::{Alteration, Edit, Election, Move, NewTopic, PartitionId, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process dies, and the page cache lives.
    Kill,
    KillAll,
    /// Logs lose some of what was not synced.
    PowerCut,
    PowerCutAll,
    Wipe,
    Stop,
    StopAll,
    Pause,
    /// From brokers and the store alike.
    Isolate,
    /// In one direction, or both.
    CutLink,
    CutFromStore,
    StoreOutage,
    /// A broker that is well loses its lease.
    Evict,
    /// A broker's image falls behind.
    StallWatch,
    Reassign,
    Elect,
    Unregister,
    CreateTopic,
    /// Begins or ends it.
    Maintenance,
}

impl Fault {
    pub const ALL: [Fault; 19] = {
        use Fault::*;
        [
            Kill,
            KillAll,
            PowerCut,
            PowerCutAll,
            Wipe,
            Stop,
            StopAll,
            Pause,
            Isolate,
            CutLink,
            CutFromStore,
            StoreOutage,
            Evict,
            StallWatch,
            Reassign,
            Elect,
            Unregister,
            CreateTopic,
            Maintenance,
        ]
    };
}

impl World {
    pub fn strike(&mut self) {
        let Some(&fault) = self.env.rng.choice(&self.env.setup.faults) else { return };
        let image = self.env.store.view.image.clone();
        let partitions = Vec::from_iter(image.topics().flat_map(|topic| topic.partitions_with_ids()));
        let (id, partition) = partitions[self.env.rng.usize(..partitions.len())];
        let mut all = Vec::from_iter(self.brokers.iter().map(|broker| broker.id));
        self.env.rng.shuffle(&mut all);
        let target =
            [partition.leader, partition.leader, image.controller, None, None][self.env.rng.usize(..5)];
        let victim = target.unwrap_or(all[0]);
        self.env.tell(format_args!("{fault:?}, broker {victim}"));
        let until = self.soon();
        match fault {
            Fault::KillAll => all.iter().for_each(|&each| self.befall(each, Fault::Kill)),
            Fault::PowerCutAll => all.iter().for_each(|&each| self.befall(each, Fault::PowerCut)),
            Fault::StopAll => all.iter().for_each(|&each| self.befall(each, Fault::Stop)),
            Fault::Isolate => all.iter().chain([&STORE]).for_each(|&other| self.cut(victim, other, until)),
            Fault::CutLink if self.env.rng.bool() => self.cut(victim, all[1], until),
            Fault::CutLink => _ = self.env.cuts.insert((victim, all[1]), until),
            Fault::CutFromStore => self.cut(victim, STORE, until),
            Fault::StoreOutage => all.iter().for_each(|&each| self.cut(each, STORE, until)),
            Fault::Evict => self.env.revoke(victim),
            Fault::Reassign => {
                let factor =
                    if self.env.chance(70) { partition.target().len() } else { self.env.rng.usize(1..=3) };
                let cancels = partition.reassignment.is_some() && self.env.rng.bool();
                self.ask(Job::Reassign(Move {
                    partition: id,
                    to: (!cancels).then(|| all[..factor].to_vec()),
                }));
            }
            Fault::Elect => self.elect(id),
            Fault::Unregister => self.ask(Job::Unregister(victim)),
            Fault::Maintenance => {
                let edit = if image.is_in_maintenance(victim) { Edit::Subtract } else { Edit::Append };
                let edits = [(MAINTENANCE_KEY.to_owned(), edit(victim.to_string()))].into();
                self.ask(Job::Alter(Alteration { resource: Resource::Broker(None), replace: false, edits }));
            }
            Fault::CreateTopic => (0..2).for_each(|_| self.create_topic("second", 1)),
            _ => self.befall(victim, fault),
        }
    }

    fn soon(&mut self) -> Millis {
        let longest = if self.env.rng.bool() { 600 } else { 5000 };
        self.env.now + self.env.rng.u64(..longest)
    }

    fn befall(&mut self, victim: BrokerId, fault: Fault) {
        let until = self.soon();
        self.brokers[victim.0 as usize].suffer(fault, until, &mut self.env);
    }

    fn cut(&mut self, one: BrokerId, other: BrokerId, until: Millis) {
        if one != other {
            self.env.cuts.extend([((one, other), until), ((other, one), until)]);
        }
    }

    fn elect(&mut self, id: PartitionId) {
        let is_unclean = self.env.setup.unclean && self.env.rng.bool();
        self.ask(Job::Elect(if is_unclean { Election::Unclean } else { Election::Preferred }, id));
    }

    /// With a new id each time, as when a client tries again.
    pub fn create_topic(&mut self, name: &str, partitions: i32) {
        let (id, setup) = (format!("{:021}A", self.env.unique()).parse().unwrap(), &self.env.setup);
        let settings = [
            ("min.insync.replicas".into(), Some(setup.min_isr.to_string())),
            ("unclean.leader.election.enable".into(), Some(setup.unclean.to_string())),
        ];
        self.ask(Job::Create(NewTopic {
            name: name.into(),
            id,
            partitions: Some(partitions),
            replication_factor: Some(setup.factor),
            assignments: Vec::new(),
            settings: settings.into(),
        }));
    }

    fn ask(&mut self, job: Job) {
        if let Some(controller) = self.env.store.view.image.controller {
            self.env.schedule(self.env.now, controller, Message::Job(job));
        }
    }

    pub fn heal(&mut self) {
        self.env.tell(format_args!("all heals"));
        self.env.setup.mischief = 0;
        self.env.cuts.clear();
    }
}
