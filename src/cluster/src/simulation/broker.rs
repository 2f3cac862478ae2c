//! A model of a broker's life: its disk, starting, registering, following the store, and stopping.

use std::collections::{BTreeMap, BTreeSet};

use shardlog_wire::{BrokerId, Offset};

use super::Plant;
use super::faults::Fault;
use super::log::Log;
use super::office::Office;
use super::replica::Plane;
use super::world::{Env, LEASE_TTL, Message, Millis, STORE, TICK};
use crate::partition::History;
use crate::record::Key;
use crate::view::View;
use crate::{Generation, PartitionId, Registration, Revision, Standing};

const STOP_PATIENCE: Millis = 1500;

#[derive(Default)]
pub struct Disk {
    id: u64,
    pub logs: BTreeMap<PartitionId, Log>,
    clean_stop: Option<Generation>,
}

struct Process {
    registration: Registration,
    /// Of its last registration, which may have expired.
    epoch: Option<Revision>,
    view: View,
    watch_stalled_until: Millis,
    paused_until: Millis,
    /// When it stops, even if it has not handed over.
    stop_deadline: Option<Millis>,
    plane: Plane,
    office: Option<Office>,
}

pub struct Broker {
    pub id: BrokerId,
    pub disk: Disk,
    process: Option<Process>,
    down_until: Millis,
    /// All that it has had.
    generations: Vec<Generation>,
    /// The logs that have lost records, with each generation that came before the loss.
    pub harmed: BTreeSet<(PartitionId, u64)>,
}

impl Broker {
    pub fn new(id: BrokerId, env: &mut Env) -> Broker {
        let first_tick = env.rng.u64(..TICK);
        env.schedule(first_tick, id, Message::Tick);
        let disk = Disk { id: env.unique(), ..Disk::default() };
        Broker { id, disk, process: None, down_until: 0, generations: Vec::new(), harmed: BTreeSet::new() }
    }

    pub fn receive(&mut self, message: Message, env: &mut Env) {
        let Some(process) = &mut self.process else {
            if matches!(message, Message::Tick) {
                env.schedule(env.now + TICK, self.id, Message::Tick);
                self.start(env);
            }
            return;
        };
        if process.paused_until > env.now {
            return env.schedule(process.paused_until, self.id, message);
        }
        match message {
            Message::Tick => self.tick(env),
            Message::Fetch(request) => process.plane.serve(request, &mut self.disk, env),
            Message::Fetched(reply) => process.plane.take(reply, &mut self.disk, env),
            message => {
                process.watch(self.id, env);
                if let Some(office) = &mut process.office {
                    office.receive(message, env);
                    office.work(&process.view, env);
                }
            }
        }
    }

    fn start(&mut self, env: &mut Env) {
        if env.now < self.down_until || !env.reaches(self.id, STORE) {
            return;
        }
        let view = env.store.read();
        let is_missing = |(id, partition): (_, &crate::Partition)| {
            partition.holders().any(|holder| holder.broker == self.id) && !self.disk.logs.contains_key(&id)
        };
        let found_logs_lost =
            view.image.topics().flat_map(|topic| topic.partitions_with_ids()).any(is_missing);
        let kept = match env.is_planted(Plant::IgnoreGenerations) {
            true => self.generations.last().copied(),
            false => self.disk.clean_stop.take().filter(|_| !found_logs_lost),
        };
        let generation = kept.unwrap_or_else(|| Generation::new(self.disk.id, env.unique()));
        env.tell(format_args!("broker {} starts with {generation:?}", self.id));
        self.generations.push(generation);
        let rack = Some((self.id.0 % 3).to_string());
        self.process = Some(Process {
            registration: Registration {
                incarnation: env.unique(),
                generation,
                rack,
                ..Registration::default()
            },
            epoch: None,
            view,
            watch_stalled_until: 0,
            paused_until: 0,
            stop_deadline: None,
            plane: Plane::new(self.id),
            office: None,
        });
    }

    fn tick(&mut self, env: &mut Env) {
        let next = env.now + env.rng.u64(TICK / 2..TICK * 3 / 2);
        env.schedule(next, self.id, Message::Tick);
        let Some(process) = &mut self.process else { return };
        if env.reaches(self.id, STORE) {
            process.keep_lease(self.id, env);
        }
        process.watch(self.id, env);
        if let Some(office) = &mut process.office {
            office.work(&process.view, env);
        }
        let image = &process.view.image;
        // The shards may be behind the control thread, and may skip images.
        if image.revision > process.plane.image.revision && env.chance(70) {
            let registered = image.brokers.get(&self.id).filter(|it| Some(it.epoch) == process.epoch);
            let me =
                registered.map(|it| Standing { broker: it.id, epoch: it.epoch, generation: it.generation });
            process.plane.apply(image.clone(), me, &mut self.disk, env);
        }
        process.plane.tick(&mut self.disk, env);
        let has_handed_over = || !process.plane.image.can_hand_over(self.id);
        if process.stop_deadline.is_some_and(|deadline| deadline <= env.now || has_handed_over()) {
            env.tell(format_args!("broker {} has stopped", self.id));
            self.disk.logs.values_mut().for_each(Log::checkpoint);
            self.disk.clean_stop = Some(process.registration.generation);
            self.end_process(env);
        }
    }

    fn end_process(&mut self, env: &mut Env) {
        self.disk.logs.values_mut().for_each(Log::close);
        // Sometimes its lease is revoked at once, by itself or by a broker that finds it gone.
        if self.process.take().is_some() && env.chance(60) {
            env.revoke(self.id);
        }
    }

    pub fn suffer(&mut self, fault: Fault, until: Millis, env: &mut Env) {
        match (fault, &mut self.process) {
            (Fault::Pause, Some(process)) => process.paused_until = until,
            (Fault::StallWatch, Some(process)) => process.watch_stalled_until = until,
            (Fault::Stop, Some(process)) => {
                process.stop_deadline.get_or_insert(env.now + STOP_PATIENCE);
                self.down_until = until;
            }
            (Fault::Kill | Fault::PowerCut | Fault::Wipe, _) => {
                self.end_process(env);
                self.down_until = until;
                self.damage_disk(fault, env);
            }
            _ => {}
        }
    }

    fn damage_disk(&mut self, fault: Fault, env: &mut Env) {
        for (&id, log) in &mut self.disk.logs {
            let left = match fault {
                Fault::PowerCut => Offset(env.rng.i64(log.synced.0..=log.end().0)),
                Fault::Wipe => Offset(0),
                _ => log.end(),
            };
            if left < log.end() {
                env.tell(format_args!("broker {} keeps {left} of {} records of {id:?}", self.id, log.end()));
                log.truncate(left);
                self.harmed.extend(self.generations.iter().map(|generation| (id, generation.0)));
                env.touched.insert(id);
            }
        }
        if fault == Fault::Wipe {
            self.disk = Disk { id: env.unique(), ..Disk::default() };
        }
    }
}

impl Process {
    /// Renews the lease or registers again, and takes the controller's office if it is vacant.
    fn keep_lease(&mut self, me: BrokerId, env: &mut Env) {
        let stopping = self.stop_deadline.is_some();
        match env.store.view.image.brokers.get(&me).map(|it| (it.epoch, it.stopping)) {
            Some((epoch, is_marked)) if Some(epoch) == self.epoch => {
                if stopping != is_marked {
                    env.store.put(Key::Broker(me), &Registration { stopping, ..self.registration.clone() });
                }
            }
            // Its last process is still registered.
            Some(_) if env.chance(80) => return,
            _ => {
                env.revoke(me);
                env.tell(format_args!("broker {me} registers"));
                self.epoch = Some(
                    env.store.put(Key::Broker(me), &Registration { stopping, ..self.registration.clone() }),
                );
            }
        }
        env.leases.insert(me, env.now + LEASE_TTL);
        if env.store.view.image.controller.is_none() {
            env.tell(format_args!("broker {me} takes office"));
            self.office = Some(Office::new(me, env.store.put(Key::Controller, &me), env));
        }
    }

    /// Follows the store some of the way.
    fn watch(&mut self, me: BrokerId, env: &mut Env) {
        let (next, all) = (self.view.image.revision.0 as usize, env.store.history.len());
        if next < all && self.watch_stalled_until <= env.now && env.reaches(STORE, me) {
            let end = if env.chance(80) { all } else { env.rng.usize(next..all) };
            for changes in &env.store.history[next..end] {
                self.view.apply(changes.clone()).unwrap();
            }
        }
    }
}
