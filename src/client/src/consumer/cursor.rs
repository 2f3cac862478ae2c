//! Where the consumer is in one partition, which broker it reads it from, and what a fetch changes of that.

use std::time::Duration;

use bytes::Bytes;
use shardlog_wire::batch;
use shardlog_wire::messages::fetch_response::PartitionData;
use tokio::time::Instant;

use super::epochs::Epochs;
use super::fetch::Asked;
use super::isolation::Aborted;
use super::records::Chunk;
use crate::coordinator::Commit;
use crate::error::check;
use crate::metadata::Route;
use crate::{BrokerId, Error, ErrorCode, LeaderEpoch, Offset, Place, ProducerId, Result, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    /// Wherever the group has committed.
    Committed,
    Wanted(Place),
    /// There is none, and none may be chosen.
    Missing,
    /// The same, because what was read from this offset on is no longer in the log.
    Truncated(Offset),
    /// `next` is the next record to hand out, and `fetch` the next to ask for.
    At {
        next: Offset,
        fetch: Offset,
    },
}

impl Position {
    pub fn of(place: Option<Place>) -> Self {
        match place {
            Some(Place::Offset(offset)) => Self::At { next: offset, fetch: offset },
            Some(place) => Self::Wanted(place),
            None => Self::Missing,
        }
    }

    /// `None` while it is being looked up.
    pub fn offset(self, partition: &TopicPartition) -> Result<Option<Offset>> {
        match self {
            Self::At { next, .. } => Ok(Some(next)),
            Self::Missing => Err(Error::NoPosition(partition.clone())),
            Self::Truncated(offset) => Err(Error::Truncated { partition: partition.clone(), offset }),
            Self::Committed | Self::Wanted(_) => Ok(None),
        }
    }
}

/// What a fetch brought for a partition, short of an error.
#[derive(Debug)]
pub(super) enum Gain {
    Records(Chunk),
    Nothing,
    /// The name of another broker to ask.
    Referral,
}

#[derive(Debug)]
pub(super) struct Cursor {
    pub position: Position,
    /// When it last brought records, in fetches. A full fetch leaves out those that are asked for last.
    pub served: u64,
    route: Route,
    /// The replica that the leader named for this client's rack (KIP-392), and when.
    follower: Option<(BrokerId, Instant)>,
    epochs: Epochs,
}

impl Cursor {
    pub fn new(position: Position) -> Self {
        Self { position, served: 0, route: Route::default(), follower: None, epochs: Epochs::default() }
    }

    /// The broker to fetch from. `None` until the leader has been looked up.
    pub fn source(&self) -> Option<BrokerId> {
        self.follower.map(|(follower, _)| follower).or(self.route.leader)
    }

    pub fn forget_source(&mut self) {
        (self.route.leader, self.follower) = (None, None);
    }

    /// The leader may know of a better follower by now, or that this one has fallen behind.
    pub fn leave_follower_after(&mut self, age: Duration) {
        self.follower.take_if(|(_, since)| since.elapsed() > age);
    }

    pub fn locate(&mut self, news: Route) {
        if self.route.topic_id.is_some_and(|old| news.topic_id.is_some_and(|new| new != old)) {
            self.epochs = Epochs::default();
        }
        self.route.update(news);
    }

    pub fn move_to(&mut self, place: Option<Place>) {
        (self.position, self.epochs) = (Position::of(place), Epochs::default());
    }

    pub fn resume(&mut self, commit: Commit) {
        self.move_to(Some(Place::Offset(commit.offset)));
        if let Some(epoch) = commit.epoch.filter(|_| commit.offset > Offset(0)) {
            self.epochs.note(epoch, commit.offset + -1);
        }
    }

    pub fn commit_at(&self, offset: Offset) -> Commit {
        let was_read = matches!(self.position, Position::At { fetch, .. } if offset <= fetch);
        Commit { offset, epoch: self.epochs.before(offset).filter(|_| was_read) }
    }

    pub fn ask(&self, partition: &TopicPartition, offset: Offset) -> Asked {
        // A leader of an older epoch than the last record's would call the offset out of range.
        let last_epoch = self.epochs.before(offset).filter(|&last| Some(last) <= self.route.epoch);
        Asked { partition: partition.clone(), route: self.route, offset, last_epoch }
    }

    /// Applies what `broker` answered. `reset` is `auto.offset.reset`.
    pub fn accept(
        &mut self,
        broker: BrokerId,
        asked: &Asked,
        data: PartitionData,
        reset: Option<Place>,
    ) -> Result<Gain> {
        if !matches!(self.position, Position::At { fetch, .. } if fetch == asked.offset) {
            // A seek came in between.
            return Ok(Gain::Nothing);
        }
        let diverging = LeaderEpoch::from_wire(data.diverging_epoch.epoch)
            .zip(Offset::from_wire(data.diverging_epoch.end_offset));
        if data.error_code == ErrorCode::OffsetOutOfRange.code() || diverging.is_some() {
            match diverging {
                // Only the leader's log counts.
                _ if asked.route.leader != Some(broker) => {
                    self.forget_source();
                    return Err(Error::refused(ErrorCode::ReplicaNotAvailable, &asked.partition));
                }
                Some((epoch, end)) => self.go_back(asked.offset, epoch, end, reset),
                None => self.move_to(reset),
            }
            return Ok(Gain::Nothing);
        }
        if let Err(error) = check(data.error_code, None, &asked.partition) {
            self.forget_source();
            let hint = data.current_leader;
            let referred = error.is_retriable() && self.route.follow(hint.leader_id.0, hint.leader_epoch);
            return if referred { Ok(Gain::Referral) } else { Err(error) };
        }
        if let Some(follower) = BrokerId::from_wire(data.preferred_read_replica.0).filter(|&id| id != broker)
        {
            self.follower = Some((follower, Instant::now()));
            return Ok(Gain::Referral);
        }
        let aborted = data.aborted_transactions.iter().flatten();
        let aborted = Aborted::new(aborted.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0))));
        Ok(data
            .records
            .filter(|bytes| !bytes.is_empty())
            .map_or(Gain::Nothing, |bytes| self.read(asked, bytes, aborted)))
    }

    fn go_back(&mut self, from: Offset, epoch: LeaderEpoch, end: Offset, reset: Option<Place>) {
        let shared = self.epochs.cut(from, epoch, end);
        if shared < from {
            let resumed = Position::At { next: shared, fetch: shared };
            self.position = if reset.is_some() { resumed } else { Position::Truncated(shared) };
        }
    }

    fn read(&mut self, asked: &Asked, bytes: Bytes, aborted: Aborted) -> Gain {
        for header in batch::batches(&bytes).flatten().map(|batch| batch.header) {
            if let Some(epoch) = header.leader_epoch() {
                self.epochs.note(epoch, header.base_offset);
            }
        }
        let chunk = Chunk::new(asked.partition.clone(), asked.offset, bytes, aborted);
        if let Position::At { fetch, .. } = &mut self.position {
            *fetch = chunk.end();
        }
        Gain::Records(chunk)
    }
}

#[cfg(test)]
mod tests {
    use shardlog_wire::messages::fetch_response::{EpochEndOffset, LeaderIdAndEpoch};

    use super::*;
    use crate::TopicId;

    const LEADER: BrokerId = BrokerId(1);
    const FOLLOWER: BrokerId = BrokerId(2);

    fn route() -> Route {
        Route { topic_id: Some(TopicId::random()), leader: Some(LEADER), epoch: Some(LeaderEpoch(5)) }
    }

    /// At offset 10, after a record of this epoch.
    fn cursor(epoch: i32) -> Cursor {
        let mut cursor = Cursor::new(Position::Committed);
        cursor.locate(route());
        cursor.resume(Commit { offset: Offset(10), epoch: Some(LeaderEpoch(epoch)) });
        cursor
    }

    fn asked(cursor: &Cursor) -> Asked {
        cursor.ask(&TopicPartition::new("t", 0), Offset(10))
    }

    fn answer(cursor: &mut Cursor, data: PartitionData, reset: Option<Place>) -> Result<Gain> {
        cursor.accept(cursor.source().unwrap(), &asked(cursor), data, reset)
    }

    fn failure(code: ErrorCode) -> PartitionData {
        PartitionData::default().with_error_code(code.code())
    }

    fn diverging() -> PartitionData {
        PartitionData::default()
            .with_diverging_epoch(EpochEndOffset::default().with_epoch(4).with_end_offset(7))
    }

    #[test]
    fn a_cut_log_is_read_on_from_the_cut_unless_resets_are_off() {
        let resumed = Position::At { next: Offset(7), fetch: Offset(7) };
        for (reset, position) in [(Some(Place::Latest), resumed), (None, Position::Truncated(Offset(7)))] {
            let mut cursor = cursor(4);
            answer(&mut cursor, diverging(), reset).unwrap();
            assert_eq!(cursor.position, position);
        }
    }

    #[test]
    fn a_follower_that_lacks_the_position_moves_nothing() {
        for data in [diverging(), failure(ErrorCode::OffsetOutOfRange)] {
            let mut cursor = cursor(4);
            let referral = PartitionData::default().with_preferred_read_replica(FOLLOWER.0.into());
            answer(&mut cursor, referral, None).unwrap();
            assert_eq!(cursor.source(), Some(FOLLOWER));

            assert!(answer(&mut cursor, data, Some(Place::Latest)).unwrap_err().is_retriable());
            assert_eq!(cursor.position, Position::At { next: Offset(10), fetch: Offset(10) });
            assert_eq!(cursor.source(), None);
        }
    }

    #[test]
    fn a_hint_is_followed_only_to_a_later_epoch() {
        for (epoch, source) in [(6, Some(FOLLOWER)), (5, None)] {
            let hint = LeaderIdAndEpoch::default().with_leader_id(FOLLOWER.0.into()).with_leader_epoch(epoch);
            let mut cursor = cursor(4);
            _ = answer(&mut cursor, failure(ErrorCode::NotLeaderOrFollower).with_current_leader(hint), None);
            assert_eq!(cursor.source(), source);
        }
    }

    #[test]
    fn no_epoch_is_claimed_before_an_older_leader_or_in_a_new_topic() {
        assert_eq!(asked(&cursor(6)).last_epoch, None);
        let mut cursor = cursor(4);
        assert_eq!(asked(&cursor).last_epoch, Some(LeaderEpoch(4)));
        cursor.locate(route());
        assert_eq!(asked(&cursor).last_epoch, None);
    }
}
