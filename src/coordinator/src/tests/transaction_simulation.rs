//! Producers, both coordinators and real logs, from a seed, over a network that delays, reorders and loses
//! messages. Coordinators and leaders crash and lose their uncommitted tails, and zombies keep sending.
//!
//! No reader may ever see a record of a transaction that was not asked to commit. Once the faults end, every
//! transaction is wholly visible or not at all, those that were acknowledged are visible, and no last stable offset
//! stays behind.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use shardlog_log::{Directory, Limits, LocalDisk, Log, Records, Storage, StorageLimits, Wait};
use shardlog_wire::batch::{BatchBuilder, Marker, Producer, Rules, batches, validate};
use shardlog_wire::{Compression, LeaderEpoch};

use super::transactions::{Desk, TIMEOUT_MS};
use super::*;
use crate::transactions::{self as txn, Admissions, Identity, Offered, Question};

const CLIENTS: usize = 3;
/// The last is that of the group coordinator.
const PARTITIONS: usize = 4;
const OFFSETS: usize = PARTITIONS - 1;

/// A client's request, by the client and a count of its requests.
type Call = (usize, u64);

#[derive(Clone, Debug)]
struct Write {
    call: Call,
    producer: Identity,
    transaction: usize,
    sequence: i32,
}

/// Who waits for an outcome.
#[derive(Clone, Debug)]
enum Asker {
    Client(Call),
    Leader(usize, Question),
    Committer(Write, MarkerCount),
    /// A coordinator, by its epoch.
    Marking(Name, Marker, bool, usize),
    GroupCoordinator,
}

#[derive(Clone, Debug)]
enum Message {
    Coordinate(usize, txn::Request, Asker),
    Write(usize, Write),
    Mark(Asker),
    Outcome(Asker, Result<Option<Identity>, ErrorCode>),
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Add(usize),
    Write(usize),
    End(bool),
}

#[derive(Default)]
struct Client {
    calls: u64,
    is_waiting: bool,
    producer: Option<Identity>,
    sequences: [i32; PARTITIONS],
    transaction: usize,
    /// The last comes first.
    steps: Vec<Step>,
}

#[derive(Default)]
struct Transaction {
    partitions: BTreeSet<usize>,
    may_commit: bool,
    is_acknowledged: bool,
}

struct Leader {
    log: Log,
    admissions: Admissions<Write>,
    waiting: Vec<(Offset, Asker)>,
}

struct World {
    random: Rng,
    /// KIP-890's protocol. The older one does not survive a repeated message, in Kafka either.
    bumps_epoch: bool,
    has_faults: bool,
    desk: Desk,
    epoch: i32,
    groups: Scenario,
    leaders: Vec<Leader>,
    clients: [Client; CLIENTS],
    ledger: Vec<Transaction>,
    network: Vec<Message>,
    askers: BTreeMap<RequestId, Asker>,
    group_askers: BTreeMap<RequestId, Asker>,
    requests: u64,
    unmarked: BTreeMap<Name, BTreeSet<usize>>,
    _dir: tempfile::TempDir,
}

fn id_of_client(client: usize) -> Name {
    client.to_string().into()
}

impl World {
    fn new(seed: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let limits =
            StorageLimits { open_files: 16, mapped_indexes: 16, producers: 1000, direct_read_bytes: None };
        let storage = Storage::new(LocalDisk, limits);
        let leader = |index| {
            let directory = Directory::new(storage.clone(), dir.path(), "orders", index as i32);
            directory.create(TopicId::random()).unwrap();
            let log = Log::open(directory, Arc::default(), 0).unwrap().0;
            Leader { log, admissions: Admissions::new(0), waiting: Vec::new() }
        };
        let (clients, ledger, network, askers, group_askers, unmarked) = Default::default();
        Self {
            random: Rng::with_seed(seed),
            bumps_epoch: seed.is_multiple_of(2),
            has_faults: true,
            desk: Desk::new(usize::MAX),
            epoch: 0,
            groups: Scenario { log_is_stalled: true, ..Scenario::new() },
            leaders: (0..PARTITIONS).map(leader).collect(),
            clients,
            ledger,
            network,
            askers,
            group_askers,
            requests: 0,
            unmarked,
            _dir: dir,
        }
    }

    fn tell(&mut self, asker: Asker, outcome: Result<(), ErrorCode>) {
        self.network.push(Message::Outcome(asker, outcome.map(|()| None)));
    }

    fn add(&mut self, client: usize, producer: Identity, partition: usize, only_verify: bool, asker: Asker) {
        let request = txn::Request::Add {
            producer,
            partitions: vec![("orders".into(), partition as i32)],
            only_verify,
        };
        self.network.push(Message::Coordinate(client, request, asker));
    }

    /// Has a client that is not waiting send its next request.
    fn prod(&mut self, index: usize) {
        let (client, bumps_epoch) = (&mut self.clients[index], self.bumps_epoch);
        if std::mem::replace(&mut client.is_waiting, true) {
            return;
        }
        client.calls += 1;
        let (call, fresh) = ((index, client.calls), self.desk.fresh());
        let Some(producer) = client.producer else {
            let request = txn::Request::Init { timeout_ms: TIMEOUT_MS, held: None, fresh };
            return self.network.push(Message::Coordinate(index, request, Asker::Client(call)));
        };
        if client.steps.is_empty() {
            let partitions: BTreeSet<_> = (0..3).map(|_| self.random.usize(..PARTITIONS)).collect();
            let each = |&it| [Step::Write(it), Step::Add(it)].into_iter().take(2 - usize::from(bumps_epoch));
            client.steps = [Step::End(self.random.u8(..4) > 0)]
                .into_iter()
                .chain(partitions.iter().flat_map(each))
                .collect();
            client.transaction = self.ledger.len();
            self.ledger.push(Transaction { partitions, ..Transaction::default() });
        }
        let transaction = client.transaction;
        match client.steps[client.steps.len() - 1] {
            Step::Add(partition) => self.add(index, producer, partition, false, Asker::Client(call)),
            Step::Write(partition) => {
                let sequence = client.sequences[partition];
                self.network.push(Message::Write(partition, Write { call, producer, transaction, sequence }));
            }
            Step::End(commits) => {
                self.ledger[transaction].may_commit = commits;
                let request = txn::Request::End { producer, commits, bumps_epoch, fresh };
                self.network.push(Message::Coordinate(index, request, Asker::Client(call)));
            }
        }
    }

    fn hear(&mut self, (index, calls): Call, outcome: Result<Option<Identity>, ErrorCode>) {
        let client = &mut self.clients[index];
        if calls != client.calls || !std::mem::take(&mut client.is_waiting) {
            return;
        }
        let Ok(producer) = outcome else { return self.give_up(index) };
        match client.steps.pop() {
            Some(Step::Write(partition)) => client.sequences[partition] += 1,
            Some(Step::End(commits)) => self.ledger[client.transaction].is_acknowledged = commits,
            _ => {}
        }
        if producer.is_some() && producer != client.producer {
            (client.producer, client.sequences) = (producer, Default::default());
        }
    }

    /// It tries again or aborts where its protocol makes that safe, and otherwise starts afresh.
    fn give_up(&mut self, index: usize) {
        let client = &mut self.clients[index];
        client.is_waiting = false;
        match (self.random.u8(..4), client.steps.last()) {
            (0 | 1, _) if self.bumps_epoch => {}
            (2, Some(Step::Write(_))) if self.bumps_epoch => client.steps = vec![Step::End(false)],
            _ => *client = Client { calls: client.calls, ..Client::default() },
        }
    }

    fn offer(&mut self, partition: usize, write: Write) {
        let (leader, client, producer) = (&mut self.leaders[partition], write.call.0, write.producer);
        let write = match leader.admissions.offer(producer, write) {
            Offered::Passed(write) => write,
            Offered::Held(None) => return,
            Offered::Held(Some(question)) => {
                return self.add(
                    client,
                    producer,
                    partition,
                    !self.bumps_epoch,
                    Asker::Leader(partition, question),
                );
            }
        };
        let mut batch = BatchBuilder::default();
        batch.push(0, None, Some(&write.transaction.to_be_bytes()), &[]);
        batch.set_transactional(false);
        let from = Producer { id: producer.id, epoch: producer.epoch, base_sequence: write.sequence };
        let batch = accepted(&batch.finish(Compression::None, Some(from)).into());
        let appended = leader.log.append(batch, LeaderEpoch(0), 0);
        self.await_commit(partition, appended, Asker::Client(write.call));
    }

    fn await_commit(
        &mut self,
        partition: usize,
        appended: Result<shardlog_log::Appended, ErrorCode>,
        asker: Asker,
    ) {
        let Leader { log, waiting, .. } = &mut self.leaders[partition];
        while let Some(job) = log.write(0, &mut Vec::new()).unwrap() {
            log.resume(job.run(), 0).unwrap();
        }
        match appended {
            Ok(appended) => waiting.push((appended.end, asker)),
            Err(_) if matches!(asker, Asker::GroupCoordinator) => self.groups.reject_append(),
            Err(error) => self.tell(asker, Err(error)),
        }
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Coordinate(client, request, asker) => {
                self.requests += 1;
                self.askers.insert(RequestId(self.requests), asker);
                self.desk.step(Event::Request {
                    id: RequestId(self.requests),
                    key: id_of_client(client),
                    request,
                });
            }
            Message::Write(OFFSETS, write) => {
                let (client, producer, count) =
                    (write.call.0, write.producer, self.groups.coordinator.marker_count());
                self.add(client, producer, OFFSETS, !self.bumps_epoch, Asker::Committer(write, count));
            }
            Message::Write(partition, write) => self.offer(partition, write),
            Message::Mark(asker) => match asker {
                Asker::Marking(_, marker, has_new_epoch, OFFSETS) => {
                    self.group_askers
                        .insert(self.groups.send(Request::Mark { marker, has_new_epoch }), asker);
                }
                Asker::Marking(_, marker, has_new_epoch, partition) => {
                    let Leader { log, admissions, .. } = &mut self.leaders[partition];
                    admissions.note_marker(marker.producer);
                    let appended = log.append_marker(marker, has_new_epoch, LeaderEpoch(0), 0);
                    self.await_commit(partition, appended, asker);
                }
                _ => unreachable!(),
            },
            Message::Outcome(Asker::Client(call), outcome) => self.hear(call, outcome),
            Message::Outcome(Asker::Leader(partition, question), outcome) => {
                for (write, outcome) in self.leaders[partition].admissions.answer(question, outcome.map(drop))
                {
                    match outcome {
                        Ok(()) => self.offer(partition, write),
                        Err(_) => self.tell(Asker::Client(write.call), outcome),
                    }
                }
            }
            Message::Outcome(Asker::Committer(write, count), Ok(_)) => {
                let commit = self.groups.commit_of(&outsider(), "orders", [write.transaction as i32], 1);
                let request = self.groups.send(Request::CommitWithin(write.producer, count, commit));
                self.group_askers.insert(request, Asker::Client(write.call));
            }
            Message::Outcome(Asker::Committer(write, _), Err(error)) => {
                self.tell(Asker::Client(write.call), Err(error))
            }
            Message::Outcome(Asker::Marking(_, marker, ..), _)
                if marker.coordinator_epoch.0 != self.epoch => {}
            Message::Outcome(
                Asker::Marking(id, marker, _, partition),
                Ok(_) | Err(ErrorCode::InvalidProducerEpoch),
            ) => {
                let is_current =
                    |it: &txn::State| it.producer == Identity { id: marker.producer, epoch: marker.epoch };
                let left = self
                    .unmarked
                    .get_mut(&id)
                    .filter(|_| self.desk.coordinator.describe(&id).is_some_and(is_current));
                if left.is_some_and(|left| left.remove(&partition) && left.is_empty()) {
                    self.desk.step(Event::Marked(id));
                }
            }
            Message::Outcome(asker, _) => self.network.push(Message::Mark(asker)),
        }
    }

    /// Carries out what the coordinators have asked for.
    fn serve(&mut self) {
        for (request, reply) in std::mem::take(&mut self.desk.replies) {
            let outcome = reply.and_then(|answer| match answer {
                txn::Answer::Producer(producer) => Ok(Some(producer)),
                txn::Answer::Each(outcomes) => outcomes[0].map(|()| None),
                txn::Answer::NeedsProducerId => unreachable!(),
            });
            self.network.push(Message::Outcome(self.askers.remove(&request).unwrap(), outcome));
        }
        for (id, ending) in std::mem::take(&mut self.desk.endings) {
            let (Identity { id: producer, epoch }, coordinator_epoch) =
                (ending.producer, LeaderEpoch(self.epoch));
            let marker = Marker { producer, epoch, commits: ending.commits, coordinator_epoch };
            let partitions: BTreeSet<_> =
                ending.partitions.by_topic().values().flatten().map(|&it| it as usize).collect();
            let each = |&it| Message::Mark(Asker::Marking(id.clone(), marker, ending.has_new_epoch, it));
            self.network.extend(partitions.iter().map(each));
            if partitions.is_empty() {
                self.desk.step(Event::Marked(id.clone()));
            }
            self.unmarked.insert(id, partitions);
        }
        while let Some(bytes) =
            self.groups.appending.clone().filter(|_| self.leaders[OFFSETS].waiting.is_empty())
        {
            let log = &mut self.leaders[OFFSETS].log;
            let appended = match Batch::parse(&bytes).unwrap().unwrap().marker() {
                Some(marker) => log.append_marker(marker, false, LeaderEpoch(0), 0),
                None => log.append_unchecked(accepted(&bytes), LeaderEpoch(0), 0),
            };
            self.await_commit(OFFSETS, appended, Asker::GroupCoordinator);
        }
        for (request, reply) in std::mem::take(&mut self.groups.replies) {
            let asker = self.group_askers.remove(&request).unwrap();
            self.tell(asker, reply.map(drop));
        }
    }

    fn replicate(&mut self, partition: usize) {
        let Leader { log, waiting, .. } = &mut self.leaders[partition];
        log.commit(log.written().offset);
        for (_, asker) in std::mem::take(waiting) {
            match asker {
                Asker::GroupCoordinator => self.groups.commit_append(),
                asker => self.tell(asker, Ok(())),
            }
        }
    }

    fn change_leader(&mut self, partition: usize) {
        let Leader { log, admissions, waiting } = &mut self.leaders[partition];
        let (written, end) =
            (log.written().offset, self.random.i64(log.committed().offset.0..=log.written().offset.0));
        let cut = log.truncate(Offset(end), 0).run();
        log.cut_done(cut).0.unwrap();
        log.commit(Offset(end));
        let mut failed: Vec<_> =
            admissions.clear().into_iter().map(|write| Asker::Client(write.call)).collect();
        failed.extend(waiting.drain(..).map(|(_, asker)| asker));
        if partition == OFFSETS {
            self.groups.log.extend(self.groups.appending.take().filter(|_| end == written.0));
            self.groups.requests += 1;
            self.groups.crash();
            failed = std::mem::take(&mut self.group_askers).into_values().collect();
        }
        failed.into_iter().for_each(|asker| self.tell(asker, Err(ErrorCode::NotLeaderOrFollower)));
    }

    fn change_coordinator(&mut self) {
        self.desk.log.extend(self.desk.appending.take().filter(|_| self.random.bool()));
        self.desk.crash();
        self.epoch += 1;
        self.unmarked.clear();
        for asker in std::mem::take(&mut self.askers).into_values() {
            self.tell(asker, Err(ErrorCode::NotCoordinator));
        }
    }

    /// Mostly one of the newest, so that a few stay for very long.
    fn carry(&mut self) {
        let (count, is_stray) = (self.network.len(), self.random.u8(..30) == 0 || !self.has_faults);
        let newest = if is_stray { count } else { count.min(3) };
        let Some(back) = self.random.choice(0..newest) else { return };
        let message = self.network.remove(count - 1 - back);
        let may_repeat = match &message {
            Message::Mark(asker) => matches!(asker, Asker::Marking(_, _, true, _)),
            message => self.bumps_epoch && !matches!(message, Message::Outcome(..)),
        };
        match (self.random.u8(..100), message) {
            (0, Message::Write(..) | Message::Outcome(Asker::Client(_), _)) if self.has_faults => {}
            (1..4, message) if self.has_faults => {
                self.network.insert(0, message.clone());
                if may_repeat {
                    self.deliver(message);
                }
            }
            (_, message) => self.deliver(message),
        }
    }

    fn act(&mut self) {
        let (client, partition) = (self.random.usize(..CLIENTS), self.random.usize(..PARTITIONS));
        match self.random.u16(..1000) {
            0..500 => self.carry(),
            500..680 => self.replicate(partition),
            680..800 => _ = self.desk.commit_append(),
            800..840 => self.desk.pass(MILLI * self.random.u32(..if self.has_faults { 500 } else { 5000 })),
            _ if !self.has_faults => {}
            840..843 => self.change_leader(partition),
            843..845 => self.change_coordinator(),
            845..848 if self.desk.appending.take().is_some() => {
                self.desk.step(Event::Rejected(ErrorCode::NotCoordinator))
            }
            848..860 => self.give_up(client),
            _ => self.prod(client),
        }
        self.serve();
    }

    /// The transactions that a `read_committed` consumer finds in a partition.
    fn visible(&self, partition: usize) -> Vec<usize> {
        if partition == OFFSETS {
            return self
                .groups
                .coordinator
                .offsets(GROUP, &self.groups.topics)
                .map(|it| it.1 as usize)
                .collect();
        }
        let (mut visible, mut offset) = (Vec::new(), Offset(0));
        while let Some(read) = self.leaders[partition].log.read_stable(offset) {
            let found = read
                .run(Limits { max_bytes: 1000, at_least_one: true, copy_below: usize::MAX }, Wait::Yes)
                .unwrap();
            let Records::Bytes(bytes) = found.records else { panic!("a range") };
            let (mut listed, mut aborting) = (found.aborted.into_iter().peekable(), BTreeSet::new());
            for batch in batches(&bytes).map(Result::unwrap) {
                offset = batch.header.end_offset();
                aborting.extend(std::iter::from_fn(|| listed.next_if(|it| it.1 < offset)).map(|it| it.0));
                let producer = batch.header.producer().unwrap().id;
                if batch.header.is_control() {
                    aborting.remove(&producer);
                } else if !aborting.contains(&producer) {
                    let mut scratch = Vec::new();
                    let record = batch.records(&mut scratch).unwrap().next().unwrap().unwrap();
                    visible.push(usize::from_be_bytes(record.value.unwrap().try_into().unwrap()));
                }
            }
        }
        visible
    }
}

fn accepted(batch: &Bytes) -> shardlog_wire::batch::Accepted {
    validate(batch, &Rules::default(), 0, &mut Vec::new(), 0).unwrap()
}

/// Returns how many transactions were acknowledged.
fn run(seed: u64) -> usize {
    let mut world = World::new(seed);
    for step in 1..=6000 {
        world.act();
        for transaction in (0..PARTITIONS).filter(|_| step % 200 == 0).flat_map(|it| world.visible(it)) {
            assert!(world.ledger[transaction].may_commit, "seed {seed}: an aborted read of {transaction}");
        }
    }
    world.has_faults = false;
    (0..5000).for_each(|_| world.act());

    let mut seen = vec![Vec::new(); world.ledger.len()];
    for (partition, Leader { log, .. }) in world.leaders.iter().enumerate() {
        assert_eq!(log.stable().offset, log.written().offset, "seed {seed}: partition {partition} is stuck");
        world.visible(partition).into_iter().for_each(|transaction| seen[transaction].push(partition));
    }
    for (number, (transaction, seen)) in world.ledger.iter().zip(seen).enumerate() {
        let is_whole = transaction.may_commit && transaction.partitions.iter().eq(&seen);
        assert!(
            is_whole || seen.is_empty() && !transaction.is_acknowledged,
            "seed {seed}: {number} is in {seen:?}"
        );
    }
    world.ledger.iter().filter(|transaction| transaction.is_acknowledged).count()
}

#[test]
fn transactions_are_atomic_and_none_hangs() {
    let seeds = seeds(40);
    let acknowledged: usize = (0..seeds).map(run).sum();
    assert!(acknowledged > 20 * seeds as usize, "only {acknowledged} transactions committed");
}
