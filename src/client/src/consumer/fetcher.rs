//! The assigned partitions: their positions, their leaders, and the fetches that run ahead of the polls.
//!
//! Requests run as tasks, whose results are applied in one step, so waiting for them can be cancelled.
//! Results are applied only when no records are buffered. That bounds memory at two fetches from each
//! broker, one being read and one ahead.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use shardlog_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use shardlog_wire::messages::fetch_response::PartitionData;
use shardlog_wire::messages::{FetchRequest, FetchResponse};
use tokio::task::JoinSet;

use super::records::Chunk;
use super::{ConsumerConfig, ConsumerRecord};
use crate::cluster::{Cluster, Lane, Metadata, pause};
use crate::config::wire_millis;
use crate::coordinator::Coordinator;
use crate::error::check;
use crate::metadata::{Route, by_topic};
use crate::{
    BrokerId, Error, ErrorCode, LeaderEpoch, Offset, Offsets, Place, Result, TopicPartition, offsets,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Position {
    /// Wherever the group has committed.
    Committed,
    Wanted(Place),
    /// There is none, and none may be chosen.
    Missing,
    /// `next` is the next record to hand out, and `fetch` the next to ask for.
    At {
        next: Offset,
        fetch: Offset,
    },
}

impl Position {
    fn of(place: Option<Place>) -> Self {
        match place {
            Some(Place::Offset(offset)) => Self::At { next: offset, fetch: offset },
            Some(place) => Self::Wanted(place),
            None => Self::Missing,
        }
    }
}

#[derive(Debug)]
struct Cursor {
    position: Position,
    route: Route,
    /// When it last brought records, in fetches. A full fetch leaves out those that are asked for last.
    served: u64,
}

enum Done {
    Fetched(BrokerId, Offsets, Result<FetchResponse>),
    Located(Result<Metadata>),
    Committed(Vec<TopicPartition>, Result<Offsets>),
    Listed(BTreeMap<TopicPartition, Place>, Result<BTreeMap<TopicPartition, Result<Offset>>>),
}

/// A kind of request of which one runs at a time, with a growing pause while they do not help.
#[derive(Debug, Default)]
struct Errand {
    running: bool,
    failures: u32,
}

impl Errand {
    fn finish(&mut self, helped: bool) {
        *self = Self { running: false, failures: if helped { 0 } else { self.failures.saturating_add(1) } };
    }
}

#[derive(Debug)]
pub(super) struct Fetcher {
    config: Arc<ConsumerConfig>,
    cluster: Arc<Cluster>,
    coordinator: Option<Arc<Coordinator>>,
    cursors: BTreeMap<TopicPartition, Cursor>,
    buffered: VecDeque<Chunk>,
    tasks: JoinSet<Done>,
    fetching: BTreeSet<BrokerId>,
    fetches: u64,
    locating: Errand,
    recalling: Errand,
    listing: Errand,
    /// Whether [`start_requests`](Self::start_requests) may find something to do.
    dirty: bool,
    /// The last error that is being retried.
    pub trouble: Option<Error>,
}

impl Fetcher {
    /// Starts each partition at the group's commit, if there is one.
    pub fn new(
        config: Arc<ConsumerConfig>,
        cluster: Arc<Cluster>,
        coordinator: Option<Arc<Coordinator>>,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Self {
        let position =
            if coordinator.is_some() { Position::Committed } else { Position::of(config.auto_offset_reset) };
        let cursor = |partition| (partition, Cursor { position, route: Route::default(), served: 0 });
        Self {
            cursors: partitions.into_iter().map(cursor).collect(),
            config,
            cluster,
            coordinator,
            buffered: VecDeque::new(),
            tasks: JoinSet::new(),
            fetching: BTreeSet::new(),
            fetches: 0,
            locating: Errand::default(),
            recalling: Errand::default(),
            listing: Errand::default(),
            dirty: true,
            trouble: None,
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.cursors.keys()
    }

    /// The positions that are known.
    pub fn positions(&self) -> Offsets {
        let known = self.cursors.iter().filter_map(|(partition, cursor)| match cursor.position {
            Position::At { next, .. } => Some((partition.clone(), next)),
            _ => None,
        });
        known.collect()
    }

    /// `None` while it is being looked up.
    pub fn position(&mut self, partition: &TopicPartition) -> Result<Option<Offset>> {
        match self.cursor(partition)?.position {
            Position::At { next, .. } => Ok(Some(next)),
            Position::Missing => Err(Error::NoPosition(partition.clone())),
            Position::Committed | Position::Wanted(_) => Ok(None),
        }
    }

    pub fn seek(&mut self, partition: &TopicPartition, place: Place) -> Result<()> {
        self.cursor(partition)?.position = Position::of(Some(place));
        self.buffered.retain(|chunk| chunk.partition != *partition);
        self.dirty = true;
        Ok(())
    }

    fn cursor(&mut self, partition: &TopicPartition) -> Result<&mut Cursor> {
        let cursor = self.cursors.get_mut(partition);
        cursor.ok_or_else(|| Error::Invalid(format!("{partition} is not assigned to this consumer")))
    }

    /// Up to `limit` buffered records. If there are none, nothing is buffered any more.
    pub fn take(&mut self, limit: usize) -> Result<Vec<ConsumerRecord>> {
        let mut records = Vec::new();
        while let Some(chunk) = self.buffered.front_mut() {
            let outcome = chunk.take(&mut records, limit);
            if let Some(Cursor { position: Position::At { next, .. }, .. }) =
                self.cursors.get_mut(&chunk.partition)
            {
                *next = chunk.position();
            }
            match outcome {
                Ok(true) => drop(self.buffered.pop_front()),
                Err(error) if records.is_empty() => return Err(error),
                // An error will come again, after the records before it.
                Ok(false) | Err(_) => break,
            }
        }
        if records.is_empty()
            && let Some((partition, _)) =
                self.cursors.iter().find(|(_, cursor)| cursor.position == Position::Missing)
        {
            return Err(Error::NoPosition(partition.clone()));
        }
        Ok(records)
    }

    /// Forgets the buffered records, to fetch them again later.
    pub fn unbuffer(&mut self) {
        for chunk in std::mem::take(&mut self.buffered) {
            if let Some(Cursor { position: Position::At { next, fetch }, .. }) =
                self.cursors.get_mut(&chunk.partition)
            {
                *fetch = *next;
            }
        }
        self.dirty = true;
    }

    /// Waits for a request to finish, applies its result and starts those that follow from it.
    /// Nothing may be buffered. Never finishes if there is nothing to ask for.
    pub async fn advance(&mut self) -> Result<()> {
        self.start_requests();
        let Some(done) = self.tasks.join_next().await else { return std::future::pending().await };
        self.dirty = true;
        let outcome = match done.map_err(|_| Error::Closed)? {
            Done::Fetched(broker, asked, response) => self.fetched(broker, &asked, response),
            Done::Located(metadata) => self.located(metadata),
            Done::Committed(asked, found) => self.recalled(&asked, found),
            Done::Listed(asked, found) => self.listed(&asked, found),
        };
        self.start_requests();
        outcome
    }

    /// Keeps an error that time may mend, and returns any other.
    fn tolerate(&mut self, error: Error) -> Result<()> {
        if !error.may_pass() {
            return Err(error);
        }
        self.trouble = Some(error);
        Ok(())
    }

    fn start_requests(&mut self) {
        if !std::mem::take(&mut self.dirty) {
            return;
        }
        let (mut leaderless, mut uncommitted, mut wanted) = (BTreeSet::new(), Vec::new(), BTreeMap::new());
        let mut fetchable: BTreeMap<BrokerId, Vec<_>> = BTreeMap::new();
        for (partition, cursor) in &self.cursors {
            match (cursor.position, cursor.route.leader) {
                (Position::Committed, _) => uncommitted.push(partition.clone()),
                (Position::Wanted(place), _) => drop(wanted.insert(partition.clone(), place)),
                (Position::At { fetch, .. }, Some(leader)) if !self.fetching.contains(&leader) => {
                    fetchable.entry(leader).or_default().push((
                        cursor.served,
                        partition,
                        cursor.route.epoch,
                        fetch,
                    ));
                }
                _ => {}
            }
            if cursor.route.leader.is_none() {
                leaderless.insert(Arc::clone(&partition.topic));
            }
        }
        for (broker, mut partitions) in fetchable {
            partitions.sort();
            let asked =
                partitions.iter().map(|&(_, partition, _, offset)| (partition.clone(), offset)).collect();
            let request = fetch_request(
                &self.config,
                partitions.into_iter().map(|(_, partition, epoch, offset)| (partition, epoch, offset)),
            );
            let (cluster, parked) = (Arc::clone(&self.cluster), self.config.fetch_max_wait);
            self.fetching.insert(broker);
            self.tasks.spawn(async move {
                // Later versions name topics by id.
                let call = async {
                    cluster.broker(broker, Lane::Records).await?.call_parked(&request, 12, parked).await
                };
                Done::Fetched(broker, asked, call.await)
            });
        }
        if !leaderless.is_empty() {
            let (cluster, topics) = (Arc::clone(&self.cluster), Vec::from_iter(leaderless));
            self.start(
                |this| &mut this.locating,
                async move { Done::Located(cluster.metadata(&topics).await) },
            );
        }
        if let Some(coordinator) = self.coordinator.clone().filter(|_| !uncommitted.is_empty()) {
            self.start(|this| &mut this.recalling, async move {
                let found = coordinator.try_committed(Some(&uncommitted)).await;
                Done::Committed(uncommitted, found)
            });
        }
        if !wanted.is_empty() {
            let cluster = Arc::clone(&self.cluster);
            self.start(|this| &mut this.listing, async move {
                let found = offsets::look_up(&cluster, &wanted).await;
                Done::Listed(wanted, found)
            });
        }
    }

    fn start(
        &mut self,
        errand: fn(&mut Self) -> &mut Errand,
        request: impl Future<Output = Done> + Send + 'static,
    ) {
        let errand = errand(self);
        if !std::mem::replace(&mut errand.running, true) {
            let failures = errand.failures;
            let backoff = self.config.client.backoff(failures);
            self.tasks.spawn(async move {
                pause(backoff).await;
                request.await
            });
        }
    }

    fn located(&mut self, metadata: Result<Metadata>) -> Result<()> {
        // Only a fetch that works shows that it helped.
        self.locating.finish(false);
        let metadata = match metadata {
            Ok(metadata) => metadata,
            Err(error) => return self.tolerate(error),
        };
        let mut problems = Vec::new();
        for (partition, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.route.leader.is_none())
        {
            match metadata.topics.get(&*partition.topic) {
                // This broker may not have heard of a new partition yet.
                Some(Ok(topic)) => cursor.route.update(topic.route(partition.partition).unwrap_or_default()),
                Some(Err(error)) => problems.push(error.clone()),
                None => {}
            }
        }
        problems.into_iter().try_for_each(|error| self.tolerate(error))
    }

    fn recalled(&mut self, asked: &[TopicPartition], found: Result<Offsets>) -> Result<()> {
        self.recalling.finish(found.is_ok());
        let found = match found {
            Ok(found) => found,
            Err(error) => return self.tolerate(error),
        };
        for partition in asked {
            let place = found.get(partition).copied().map(Place::Offset).or(self.config.auto_offset_reset);
            self.replace(partition, Position::Committed, Position::of(place));
        }
        Ok(())
    }

    fn listed(
        &mut self,
        asked: &BTreeMap<TopicPartition, Place>,
        found: Result<BTreeMap<TopicPartition, Result<Offset>>>,
    ) -> Result<()> {
        let mut problems = Vec::from_iter(found.as_ref().err().cloned());
        for (partition, offset) in found.into_iter().flatten() {
            match (asked.get(&partition), offset) {
                (Some(&place), Ok(offset)) => {
                    self.replace(
                        &partition,
                        Position::Wanted(place),
                        Position::At { next: offset, fetch: offset },
                    );
                }
                (_, outcome) => problems.extend(outcome.err()),
            }
        }
        self.listing.finish(problems.is_empty());
        problems.into_iter().try_for_each(|error| self.tolerate(error))
    }

    /// Does nothing if a seek has come in between.
    fn replace(&mut self, partition: &TopicPartition, old: Position, new: Position) {
        if let Some(cursor) = self.cursors.get_mut(partition).filter(|cursor| cursor.position == old) {
            cursor.position = new;
        }
    }

    fn fetched(&mut self, broker: BrokerId, asked: &Offsets, response: Result<FetchResponse>) -> Result<()> {
        self.fetching.remove(&broker);
        self.fetches += 1;
        let mut problems = Vec::new();
        match response
            .and_then(|response| check(response.error_code, None, "a fetch").map(|()| response.responses))
        {
            Ok(topics) => {
                for topic in topics {
                    let name = Arc::<str>::from(topic.topic.as_str());
                    for data in topic.partitions {
                        let partition = TopicPartition::new(Arc::clone(&name), data.partition_index);
                        let Some(&from) = asked.get(&partition) else { continue };
                        problems.extend(self.accept(partition, from, data).err());
                    }
                }
            }
            Err(error) => {
                let led = self.cursors.values_mut().filter(|cursor| cursor.route.leader == Some(broker));
                led.for_each(|cursor| cursor.route.leader = None);
                problems.push(error);
            }
        }
        if problems.is_empty() && self.cursors.values().all(|cursor| cursor.route.leader.is_some()) {
            self.locating.failures = 0;
        }
        problems.into_iter().try_for_each(|error| self.tolerate(error))
    }

    fn accept(&mut self, partition: TopicPartition, from: Offset, data: PartitionData) -> Result<()> {
        let Some(cursor) = self.cursors.get_mut(&partition) else { return Ok(()) };
        let Position::At { fetch, .. } = &mut cursor.position else { return Ok(()) };
        if *fetch != from {
            // A seek came in between.
            return Ok(());
        }
        if data.error_code == ErrorCode::OffsetOutOfRange.code() {
            cursor.position = Position::of(self.config.auto_offset_reset);
            return Ok(());
        }
        check(data.error_code, None, &partition).inspect_err(|_| cursor.route.leader = None)?;
        if let Some(bytes) = data.records.filter(|bytes| !bytes.is_empty()) {
            let chunk = Chunk::new(partition, from, bytes);
            *fetch = chunk.end();
            cursor.served = self.fetches;
            self.buffered.push_back(chunk);
        }
        Ok(())
    }
}

fn fetch_request<'a>(
    config: &ConsumerConfig,
    partitions: impl Iterator<Item = (&'a TopicPartition, Option<LeaderEpoch>, Offset)>,
) -> FetchRequest {
    let entries = partitions.map(|(partition, epoch, offset)| {
        let entry = FetchPartition::default()
            .with_partition(partition.partition)
            .with_current_leader_epoch(LeaderEpoch::to_wire(epoch))
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(config.max_partition_fetch_bytes as i32);
        (partition, entry)
    });
    let topics = by_topic(entries)
        .map(|(name, entries)| FetchTopic::default().with_topic(name).with_partitions(entries));
    FetchRequest::default()
        .with_max_wait_ms(wire_millis(config.fetch_max_wait))
        .with_min_bytes(config.fetch_min_bytes as i32)
        .with_max_bytes(config.fetch_max_bytes as i32)
        .with_topics(topics.collect())
}
