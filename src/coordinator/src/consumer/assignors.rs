//! The ways to share partitions among members.

use std::collections::{BTreeMap, BTreeSet};

use shardlog_wire::TopicId;

use super::Partition;

/// Evening out settles in one round if all subscribe alike, and otherwise in a few.
const MOST_ROUNDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// As even as the subscriptions allow, moving little.
    Uniform,
    /// Each topic in stretches, so that a member has the same partitions of topics that are alike.
    Range,
}

/// One member.
pub(super) struct Seat<'a> {
    /// An index into the subscriptions.
    pub subscription: usize,
    pub had: &'a BTreeSet<Partition>,
}

/// Each is some topics with their numbers of partitions, in order.
type Subscriptions<'a> = [&'a [(TopicId, i32)]];

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|assignor| assignor.name() == name)
    }

    /// What each seat gets.
    pub(super) fn assign(self, subscriptions: &Subscriptions, seats: &[Seat]) -> Vec<Vec<Partition>> {
        let mut table = Table::new(subscriptions, seats);
        match self {
            Self::Range => table.deal_stretches(),
            Self::Uniform => {
                table.keep_and_deal();
                for _ in (0..MOST_ROUNDS).take_while(|_| table.even_out()) {}
            }
        }
        table.shares
    }
}

struct Topic {
    partitions: i32,
    subscriptions: Vec<usize>,
}

struct Table<'a> {
    seats: &'a [Seat<'a>],
    topics: BTreeMap<TopicId, Topic>,
    shares: Vec<Vec<Partition>>,
    /// The seats with each subscription, by the sizes of their shares.
    loads: Vec<BTreeSet<(usize, usize)>>,
}

impl<'a> Table<'a> {
    fn new(subscriptions: &Subscriptions, seats: &'a [Seat<'a>]) -> Self {
        let mut topics = BTreeMap::new();
        for (index, subscription) in subscriptions.iter().enumerate() {
            for &(id, partitions) in *subscription {
                topics
                    .entry(id)
                    .or_insert(Topic { partitions, subscriptions: Vec::new() })
                    .subscriptions
                    .push(index);
            }
        }
        let (shares, loads) = (vec![Vec::new(); seats.len()], vec![BTreeSet::new(); subscriptions.len()]);
        Self { seats, topics, shares, loads }
    }

    fn deal_stretches(&mut self) {
        for (&id, topic) in &self.topics {
            let is_reader =
                |seat: &usize| topic.subscriptions.binary_search(&self.seats[*seat].subscription).is_ok();
            let readers: Vec<_> = (0..self.seats.len()).filter(is_reader).collect();
            let (mut left, count) = (0..topic.partitions, topic.partitions as usize);
            for (place, &seat) in readers.iter().enumerate() {
                let share = count / readers.len() + usize::from(place < count % readers.len());
                self.shares[seat].extend(left.by_ref().take(share).map(|index| (id, index)));
            }
        }
    }

    /// Leaves each seat what it had and may still have, and deals out the rest.
    fn keep_and_deal(&mut self) {
        let mut taken: BTreeMap<_, _> =
            self.topics.iter().map(|(&id, topic)| (id, vec![false; topic.partitions as usize])).collect();
        for (index, seat) in self.seats.iter().enumerate() {
            let mut stays = |&(id, partition): &Partition| {
                self.topics
                    .get(&id)
                    .is_some_and(|it| it.subscriptions.binary_search(&seat.subscription).is_ok())
                    && (taken.get_mut(&id).and_then(|it| it.get_mut(partition as usize)))
                        .is_some_and(|is_taken| !std::mem::replace(is_taken, true))
            };
            self.shares[index].extend(seat.had.iter().copied().filter(&mut stays));
            self.loads[seat.subscription].insert((self.shares[index].len(), index));
        }
        // The topics that few can take go first.
        let mut order = Vec::from_iter(taken);
        order.sort_by_key(|(id, _)| {
            self.topics[id].subscriptions.iter().map(|&it| self.loads[it].len()).sum::<usize>()
        });
        for (id, taken) in order {
            for (partition, _) in (0..).zip(taken).filter(|(_, is_taken)| !is_taken) {
                let (_, seat) = self.lightest(id);
                self.change(seat, |share| share.push((id, partition)));
            }
        }
    }

    /// The smallest share among a topic's readers, and its seat.
    fn lightest(&self, topic: TopicId) -> (usize, usize) {
        let firsts = self.topics[&topic].subscriptions.iter().filter_map(|&it| self.loads[it].first());
        *firsts.min().expect("a topic is listed for having a reader")
    }

    fn change<R>(&mut self, seat: usize, change: impl FnOnce(&mut Vec<Partition>) -> R) -> R {
        let (loads, share) = (&mut self.loads[self.seats[seat].subscription], &mut self.shares[seat]);
        loads.remove(&(share.len(), seat));
        let result = change(share);
        loads.insert((share.len(), seat));
        result
    }

    /// Has the largest shares give to those that are smaller by two or more. Returns whether any did.
    fn even_out(&mut self) -> bool {
        let (mut givers, mut moved) = (BTreeSet::from_iter(self.loads.iter().flatten().copied()), false);
        let least = givers.first().map_or(0, |&(load, _)| load);
        while let Some((_, giver)) = givers.pop_last().filter(|&(load, _)| load >= least + 2) {
            let (share, mut tried) = (&self.shares[giver], None);
            let wanted = share.iter().enumerate().rev().find_map(|(place, &(topic, _))| {
                let (load, taker) = (tried.replace(topic) != Some(topic)).then(|| self.lightest(topic))?;
                (load + 2 <= share.len()).then_some((place, taker))
            });
            if let Some((place, taker)) = wanted {
                let partition = self.change(giver, |share| share.swap_remove(place));
                self.change(taker, |share| share.push(partition));
                givers.insert((self.shares[giver].len(), giver));
                moved = true;
            }
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn topic(number: u128, partitions: i32) -> (TopicId, i32) {
        (TopicId(Uuid::from_u128(number)), partitions)
    }

    fn assign(
        how: Assignor,
        all: &Subscriptions,
        seats: &[(usize, BTreeSet<Partition>)],
    ) -> Vec<BTreeSet<Partition>> {
        let seats: Vec<_> =
            seats.iter().map(|(subscription, had)| Seat { subscription: *subscription, had }).collect();
        how.assign(all, &seats).into_iter().map(BTreeSet::from_iter).collect()
    }

    #[test]
    fn range_gives_a_member_the_same_partitions_of_like_topics() {
        let shares = assign(Assignor::Range, &[&[topic(1, 5), topic(2, 5)]], &vec![Default::default(); 2]);
        let indexes = |share: &BTreeSet<Partition>| Vec::from_iter(share.iter().map(|it| it.1));
        assert_eq!((indexes(&shares[0]), indexes(&shares[1])), (vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]));
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_needs() {
        let (topics, mut shares) = ([topic(1, 40), topic(2, 7), topic(3, 53)], Vec::<BTreeSet<_>>::new());
        for count in 1..=30 {
            let seats = Vec::from_iter(shares.iter().cloned().chain([BTreeSet::new()]).map(|had| (0, had)));
            shares = assign(Assignor::Uniform, &[&topics], &seats);
            assert!(shares.iter().zip(&seats).take(count - 1).all(|(now, (_, had))| now.is_subset(had)));
            assert!(
                shares.iter().all(|share| (100 / count..=100_usize.div_ceil(count)).contains(&share.len()))
            );
        }
    }

    #[test]
    fn uniform_gives_each_partition_to_one_reader_and_leaves_no_move_that_would_help() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let topics: Vec<_> = (0..6).map(|number| topic(number, rng.i32(1..20))).collect();
            let all: Vec<Vec<_>> =
                (0..4).map(|_| topics.iter().copied().filter(|_| rng.bool()).collect()).collect();
            let had = |rng: &mut fastrand::Rng| {
                (0..rng.u8(..30)).map(|_| topic(rng.u128(..7), rng.i32(0..22))).collect()
            };
            let seats: Vec<_> = (0..rng.usize(4..12)).map(|seat| (seat % 4, had(&mut rng))).collect();
            let shares = assign(Assignor::Uniform, &Vec::from_iter(all.iter().map(Vec::as_slice)), &seats);

            let each = |&(id, count): &(TopicId, i32)| (0..count).map(move |index| (id, index));
            let mut given: Vec<_> = shares.iter().flatten().copied().collect();
            given.sort();
            assert_eq!(given, Vec::from_iter(BTreeSet::from_iter(all.iter().flatten().flat_map(each))));
            let reads = |seat: usize, id| all[seat % 4].iter().any(|it| it.0 == id);
            for (seat, share) in shares.iter().enumerate() {
                assert!(share.iter().all(|&(id, _)| reads(seat, id)), "seed {seed}");
                let mut lighter = (0..seats.len()).filter(|&other| shares[other].len() + 2 <= share.len());
                assert!(lighter.all(|other| share.iter().all(|&(id, _)| !reads(other, id))), "seed {seed}");
            }
        }
    }
}
