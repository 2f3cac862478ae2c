//! One connection's fetches from one leader, for some of a shard's followers.
//!
//! They are in a fetch session, so each request names only the partitions whose positions changed, and each
//! reply only those with news. One fetch is out at a time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use futures_lite::future;
use shardlog_cluster::{Backoff, PartitionId};
use shardlog_shards::{Signal, task};
use shardlog_wire::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic, ReplicaState};
use shardlog_wire::messages::fetch_response::PartitionData;
use shardlog_wire::messages::{FetchRequest, FetchResponse};
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, TopicId};

use super::{Answer, Lane, Position, Readiness};
use crate::shard::peer::{Broken, Peer};
use crate::shard::{Replica, Shard};

const RECONNECT_PAUSES: Backoff = Backoff::from_millis(5, 250);
/// A leader that is dead is replaced well within this, and is not worth a warning.
const QUIET_FAILURE: Duration = Duration::from_secs(5);
/// How long a fetch is held back for partitions that are being synced or rolled, before it leaves without them.
const WRITE_PATIENCE: Duration = Duration::from_millis(20);
/// How much is checked and written before the shard's other work gets a turn.
const TURN_BYTES: usize = 1 << 20;
/// No fetch leaves while more than this of what has been fetched awaits its write.
const UNWRITTEN_BYTES: usize = 8 << 20;

pub(super) struct Fetcher {
    shard: Rc<Shard>,
    lane: Lane,
    partitions: RefCell<HashSet<PartitionId>>,
    /// Those whose positions may not be what the leader knows.
    to_review: RefCell<HashSet<PartitionId>>,
    /// The records that may not be written yet: where they end, and their size.
    unwritten: RefCell<Vec<(PartitionId, Offset, usize)>>,
    changed: Signal,
    retired: Signal,
}

/// What the leader remembers of this connection.
#[derive(Default)]
struct Session {
    id: i32,
    epoch: i32,
    positions: HashMap<PartitionId, Position>,
}

/// How the next request differs from the last.
#[derive(Default)]
struct Changes {
    moved: BTreeMap<TopicId, Vec<FetchPartition>>,
    forgotten: BTreeMap<TopicId, Vec<i32>>,
    /// When the first pause ends.
    review_at: Option<Instant>,
}

impl Fetcher {
    pub fn start(shard: Rc<Shard>, lane: Lane) -> Rc<Self> {
        let (partitions, to_review, unwritten, changed, retired) = Default::default();
        let fetcher = Rc::new(Self { shard, lane, partitions, to_review, unwritten, changed, retired });
        let this = fetcher.clone();
        task::spawn(async move { future::or(this.retired.wait(), this.keep_fetching()).await });
        fetcher
    }

    pub fn add(&self, id: PartitionId) {
        self.partitions.borrow_mut().insert(id);
        self.review(id);
    }

    pub fn remove(&self, id: PartitionId) {
        self.partitions.borrow_mut().remove(&id);
        self.review(id);
    }

    /// Interrupts a fetch that is waiting at the leader.
    pub fn review(&self, id: PartitionId) {
        self.to_review.borrow_mut().insert(id);
        self.changed.raise();
    }

    pub fn retire_if_empty(&self) -> bool {
        self.partitions.borrow().is_empty().then(|| self.retired.raise()).is_some()
    }

    async fn keep_fetching(&self) {
        let (mut pause, mut failing_since) = (None, None);
        loop {
            let mut has_worked = false;
            let Err(why) = self.converse(&mut has_worked).await;
            if has_worked {
                (pause, failing_since) = (None, None);
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed() > QUIET_FAILURE {
                failing_since = None;
                tracing::warn!("cannot replicate from broker {}: {why}", self.lane.leader);
            }
            task::until(Instant::now() + RECONNECT_PAUSES.advance(&mut pause), self.changed.wait()).await;
        }
    }

    async fn converse(&self, has_worked: &mut bool) -> Result<Infallible, Broken> {
        let mut peer = Peer::connect(&self.shard, self.lane.leader, "fetcher").await?;
        let mut session = Session::default();
        loop {
            while self.shard.is_congested() || self.unwritten_bytes() > UNWRITTEN_BYTES {
                task::sleep(Duration::from_millis(1)).await;
            }
            if session.id == 0 {
                session = Session::default();
                self.to_review.borrow_mut().extend(self.partitions.borrow().iter());
            }
            let changes = self.changes(&mut session).await;
            if session.positions.is_empty() {
                session.id = 0;
                let far = Instant::now() + Duration::from_secs(1);
                task::until(changes.review_at.unwrap_or(far), self.changed.wait()).await;
                continue;
            }
            let response = peer.fetch(&self.request(&session, changes), &self.changed).await?;
            if let Some(code) = ErrorCode::try_from_code(response.error_code) {
                return Err(Broken::Refused(code));
            }
            *has_worked = true;
            (session.id, session.epoch) = (response.session_id, session.epoch.checked_add(1).unwrap_or(1));
            self.take(&session, response).await;
        }
    }

    fn unwritten_bytes(&self) -> usize {
        let mut unwritten = self.unwritten.borrow_mut();
        unwritten.retain(|&(id, end, _)| {
            let is_queued = |it: &mut Replica| it.log.written().offset < end.min(it.log.assigned());
            self.shard.with_replica(id, is_queued) == Ok(true)
        });
        unwritten.iter().map(|(.., bytes)| bytes).sum()
    }

    /// Brings the session up to date, as it will be once the leader has the next request.
    async fn changes(&self, session: &mut Session) -> Changes {
        let patience = Instant::now() + WRITE_PATIENCE;
        let (mut changes, mut paused) = (Changes::default(), Vec::new());
        // A partition may come up again in a later round, and must then be named only once.
        let mut reviewed = HashMap::default();
        let mut writing = HashSet::default();
        loop {
            self.changed.lower();
            let now = Instant::now();
            for id in self.to_review.borrow_mut().drain() {
                let readiness = self.shard.with_replica(id, |it| self.shard.readiness(it, self.lane, now));
                writing.remove(&id);
                let position = match readiness.unwrap_or(Readiness::Away) {
                    Readiness::At(position) => Some(position),
                    Readiness::Writing => {
                        writing.insert(id);
                        None
                    }
                    Readiness::PausedUntil(until) => {
                        changes.review_at = Some(changes.review_at.map_or(until, |first| first.min(until)));
                        paused.push(id);
                        None
                    }
                    Readiness::Away => None,
                };
                reviewed.insert(id, position);
            }
            if writing.is_empty() || task::until(patience, self.changed.wait()).await.is_none() {
                break;
            }
        }
        self.to_review.borrow_mut().extend(paused);

        let max_bytes = self.shard.resources.config.replication.fetch_max_bytes;
        for (id, position) in reviewed {
            match position {
                Some(position) if session.positions.insert(id, position) != Some(position) => {
                    let wanted = FetchPartition::default()
                        .with_partition(id.index)
                        .with_current_leader_epoch(position.epoch.0)
                        .with_fetch_offset(position.end.0)
                        .with_last_fetched_epoch(LeaderEpoch::to_wire(position.last_epoch))
                        .with_log_start_offset(position.start.0)
                        .with_partition_max_bytes(max_bytes);
                    changes.moved.entry(id.topic).or_default().push(wanted);
                }
                None if session.positions.remove(&id).is_some() => {
                    changes.forgotten.entry(id.topic).or_default().push(id.index);
                }
                _ => {}
            }
        }
        changes
    }

    fn request(&self, session: &Session, Changes { moved, forgotten, review_at }: Changes) -> FetchRequest {
        let (config, me) = (&self.shard.resources.config, self.shard.view().me);
        let until_review = review_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        // The leader must hear from a follower that is well, before it would drop it or doubt itself.
        let wait = (config.replication.fetch_wait.min(until_review))
            .min(config.replication.max_lag / 2)
            .min(config.session_timeout / 4);
        let state = ReplicaState::default()
            .with_replica_id(config.node_id.0.into())
            .with_replica_epoch(me.map_or(-1, |me| me.epoch.0));
        let moved =
            moved.into_iter().map(|(id, it)| FetchTopic::default().with_topic_id(id.0).with_partitions(it));
        let forgotten = forgotten
            .into_iter()
            .map(|(id, it)| ForgottenTopic::default().with_topic_id(id.0).with_partitions(it));
        FetchRequest::default()
            .with_replica_state(state)
            .with_max_wait_ms(wait.as_micros().div_ceil(1000) as i32)
            .with_min_bytes(1)
            .with_max_bytes(config.replication.fetch_response_max_bytes)
            .with_session_id(session.id)
            .with_session_epoch(session.epoch)
            .with_topics(moved.collect())
            .with_forgotten_topics_data(forgotten.collect())
    }

    async fn take(&self, session: &Session, response: FetchResponse) {
        let mut this_turn = 0;
        for topic in response.responses {
            for data in topic.partitions {
                let id = PartitionId { topic: TopicId(topic.topic_id), index: data.partition_index };
                let Some(&asked) = session.positions.get(&id) else { continue };
                let bytes = data.records.as_ref().map_or(0, |records| records.len());
                this_turn += 256 + bytes;
                _ = self.shard.with_replica(id, |replica| {
                    self.shard.take_answer(replica, asked, answer(data));
                    self.unwritten
                        .borrow_mut()
                        .extend((bytes > 0).then(|| (id, replica.log.assigned(), bytes)));
                });
                self.to_review.borrow_mut().insert(id);
                if this_turn >= TURN_BYTES {
                    this_turn = 0;
                    self.shard.write_queued();
                    task::next_turn().await;
                }
            }
        }
        self.shard.write_queued();
    }
}

fn answer(data: PartitionData) -> Result<Answer, ErrorCode> {
    ErrorCode::try_from_code(data.error_code).map_or(Ok(()), Err)?;
    let diverging = &data.diverging_epoch;
    Ok(Answer {
        start: Offset(data.log_start_offset),
        high_watermark: Offset(data.high_watermark),
        diverged: LeaderEpoch::from_wire(diverging.epoch).zip(Offset::from_wire(diverging.end_offset)),
        batches: data.records.unwrap_or_default(),
    })
}
