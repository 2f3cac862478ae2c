//! Members of both protocols in one group, from a seed, with lost replies, a failing log and crashes. No partition
//! may ever have two owners; once the faults end all must be owned, and once the members have gone, all memory
//! must come back.

use std::collections::BTreeSet;

use fastrand::Rng;
use shardlog_wire::primitives::Reader;

use super::consumer_groups::joining;
use super::*;

#[derive(Clone, Debug, Default)]
struct Client {
    is_classic: bool,
    id: Option<Name>,
    epoch: i32,
    owned: BTreeSet<Partition>,
    /// What it has been told to have, and has yet to act on.
    told: Option<BTreeSet<Partition>>,
    awaited: Option<RequestId>,
    must_sync: Option<Joined>,
    must_join: bool,
}

struct World {
    s: Scenario,
    random: Rng,
    has_faults: bool,
    clients: Vec<Client>,
}

fn numbered(topic: TopicId, indexes: impl Iterator<Item = i32>) -> BTreeSet<Partition> {
    indexes.map(|index| (topic, index)).collect()
}

impl World {
    fn topic(&self) -> TopicId {
        self.s.topics.ids["orders"]
    }

    fn share_of(indexes: &[i32]) -> Bytes {
        let mut bytes = b"\0\x01\0\0\0\x01\0\x06orders".to_vec();
        bytes.put_i32(indexes.len() as i32);
        indexes.iter().for_each(|&index| bytes.put_i32(index));
        bytes.put_i32(-1);
        bytes.into()
    }

    fn read_share(&self, bytes: &[u8]) -> BTreeSet<Partition> {
        let mut reader = Reader::new(&bytes[bytes.len().min(2)..]);
        let topics: Result<Vec<Vec<_>>, _> = reader.each(|it| it.text().and_then(|_| it.each(Reader::i32)));
        numbered(self.topic(), topics.unwrap_or_default().into_iter().flatten())
    }

    /// Classic members are eager: they let go of everything before they join.
    fn next_request(&mut self, index: usize) -> Request {
        let (client, partitions) = (&mut self.clients[index], self.s.topics.more_partitions + 1);
        if !client.is_classic {
            let id = client.id.get_or_insert_with(|| self.random.u32(..).to_string().into());
            return Request::Beat(Beat {
                epoch: client.epoch,
                owned: Some(client.owned.clone()),
                ..joining(id)
            });
        }
        let caller = Caller {
            member_id: client.id.clone(),
            instance_id: None,
            generation: Some(Generation(client.epoch)),
        };
        if let Some(Joined { members, .. }) = client.must_sync.take() {
            let share = |place| Self::share_of(&Vec::from_iter((place..partitions).step_by(members.len())));
            let assignments =
                members.iter().zip(0..).map(|(it, place)| (it.member_id.clone(), share(place))).collect();
            return Request::Sync(SyncGroup { caller, protocol_type: None, protocol: None, assignments });
        }
        if client.must_join || client.id.is_none() {
            client.owned.clear();
            let protocols = vec![Protocol {
                name: "range".into(),
                metadata: [b"\0\0", &subscription(&["orders"])[2..]].concat().into(),
            }];
            return Request::Join(Join {
                member_id: client.id.clone(),
                can_retry_with_id: true,
                protocols,
                ..consumer()
            });
        }
        Request::Heartbeat(caller)
    }

    fn hear(&mut self, index: usize, reply: Reply) {
        let share = if let Ok(Answer::Synced(it)) = &reply {
            self.read_share(&it.assignment)
        } else {
            BTreeSet::new()
        };
        let client = &mut self.clients[index];
        match reply {
            Ok(Answer::Beaten(Beaten { epoch, assignment, .. })) => {
                (client.epoch, client.told) = (epoch, assignment.map(BTreeSet::from_iter));
                client.owned.extend(client.told.iter().flatten());
            }
            Ok(Answer::MemberIdRequired(id)) => (client.id, client.must_join) = (Some(id), true),
            Ok(Answer::Joined(joined)) => {
                (client.epoch, client.must_sync) = (joined.generation.0, Some(joined))
            }
            Ok(Answer::Synced(_)) => (client.owned, client.must_join) = (share, false),
            Ok(_)
            | Err(
                ErrorCode::NotCoordinator
                | ErrorCode::CoordinatorNotAvailable
                | ErrorCode::CoordinatorLoadInProgress,
            ) => {}
            Err(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration) => client.must_join = true,
            Err(_) => *client = Client { is_classic: client.is_classic, ..Client::default() },
        }
    }

    fn turn(&mut self, index: usize) {
        let client = &mut self.clients[index];
        match (client.awaited, client.told.take_if(|_| self.random.bool())) {
            (_, Some(told)) => client.owned = told,
            (Some(request), _) if self.s.is_parked(request) => {}
            (Some(request), _) => {
                client.awaited = None;
                if !self.has_faults || self.random.u8(..10) > 0 {
                    self.hear(index, self.s.reply(request));
                }
            }
            (None, _) => {
                let request = self.next_request(index);
                self.clients[index].awaited = Some(self.s.send(request));
            }
        }
    }

    fn leave(&mut self, index: usize) {
        let Client { is_classic, id, .. } = self.clients.swap_remove(index);
        let Some(id) = id.filter(|_| self.random.u8(..4) > 0) else { return };
        self.s.send(match is_classic {
            true => Request::Leave(vec![Caller { member_id: Some(id), ..outsider() }]),
            false => Request::Beat(Beat { member_id: id, epoch: -1, ..Beat::default() }),
        });
    }

    /// As a real member's own timeout would, this ends the ownership of those that the group has dropped.
    fn stop_the_dropped(&mut self) {
        let classic =
            self.s.coordinator.describe(GROUP).into_iter().flat_map(|it| it.members).map(|it| it.member_id);
        let others = self
            .s
            .coordinator
            .describe_consumers(GROUP)
            .into_iter()
            .flat_map(|it| it.members)
            .map(|it| it.id);
        let members: BTreeSet<_> = classic.chain(others).collect();
        for client in
            self.clients.iter_mut().filter(|it| it.id.as_ref().is_none_or(|id| !members.contains(id)))
        {
            let is_granted = |it: &RequestId| {
                matches!(self.s.replies.get(it), Some(Ok(Answer::Beaten(_) | Answer::Synced(_))))
            };
            client.awaited.take_if(|it| is_granted(it));
            (client.owned, client.told) = Default::default();
        }
    }

    fn act(&mut self) {
        let someone = self.random.choice(0..self.clients.len());
        match (self.random.u16(..1000), someone) {
            (0..650, Some(index)) => self.turn(index),
            (650..900, _) if self.s.appending.is_some() => self.s.commit_append(),
            (900..950, _) => self.s.advance(MILLI * self.random.u32(..1500)),
            _ if !self.has_faults => {}
            (950..970, _) if self.clients.len() < 6 => {
                self.clients.push(Client { is_classic: self.random.bool(), ..Client::default() })
            }
            (970..980, Some(index)) => self.leave(index),
            (980..990, _) if self.s.appending.is_some() => self.s.reject_append(),
            (990..992, _) => self.s.topics.more_partitions += 1,
            (992..995, _) => {
                self.s.log.extend(self.s.appending.take().filter(|_| self.random.bool()));
                self.s.crash();
                self.clients.iter_mut().for_each(|client| client.awaited = None);
            }
            _ => {}
        }
        self.stop_the_dropped();
    }

    fn owned(&self) -> Vec<Partition> {
        let mut all: Vec<_> = self.clients.iter().flat_map(|client| client.owned.iter().copied()).collect();
        all.sort();
        all
    }
}

fn run(seed: u64) {
    let s = Scenario::with(Config { initial_rebalance_delay: SECOND, ..Config::default() }, usize::MAX);
    let s = Scenario { log_is_stalled: true, ..s };
    let mut world = World { s, random: Rng::with_seed(seed), has_faults: true, clients: Vec::new() };
    world.s.topics.more_partitions = 5;
    for step in 0..8000 {
        if step == 4000 {
            world.has_faults = false;
            world.clients.push(Client::default());
        }
        world.act();
        assert!(
            world.owned().is_sorted_by(|one, next| one < next),
            "seed {seed}, step {step}: {:#?}",
            world.clients
        );
    }
    let all = numbered(world.topic(), 0..=world.s.topics.more_partitions);
    assert_eq!(world.owned(), Vec::from_iter(all), "seed {seed}: {:#?}", world.clients);

    let s = &mut world.s;
    s.unstall_log();
    assert_eq!(s.replayed(Budget::new(0)).describe_consumers(GROUP), s.coordinator.describe_consumers(GROUP));
    s.advance(SECOND * 2000);
    assert_eq!((s.budget.used_bytes(), s.replayed(Budget::new(0)).list().count()), (0, 0), "seed {seed}");
}

#[test]
fn no_partition_has_two_owners_and_in_the_end_each_has_one() {
    (0..seeds(40)).for_each(run);
}
