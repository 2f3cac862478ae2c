//! The assigned partitions: their positions, their leaders, and the fetches that run ahead of the polls.
//!
//! Requests run as tasks, whose results are applied in one step, so waiting for them can be cancelled.
//! Results are applied only when no records are buffered. That bounds memory at two fetches from each
//! broker, one being read and one ahead.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use shardlog_wire::messages::fetch_response::PartitionData;
use tokio::task::JoinSet;

use super::cursor::{Cursor, Gain, Position};
use super::fetch::{Asked, fetch};
use super::records::Chunk;
use super::{ConsumerConfig, ConsumerRecord};
use crate::cluster::{Cluster, Metadata, pause};
use crate::coordinator::{Commit, Commits, Coordinator};
use crate::{BrokerId, Error, Offset, Offsets, Place, Result, TopicPartition, offsets};

enum Done {
    Fetched(BrokerId, Result<Vec<(Asked, PartitionData)>>),
    Located(Result<Metadata>),
    Committed(Vec<TopicPartition>, Result<Commits>),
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
        let cursor = |partition| (partition, Cursor::new(position));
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

    /// These offsets, each with the epoch of the record before it, if that was read.
    pub fn commits(&self, offsets: &Offsets) -> Commits {
        let commit = |partition, offset| {
            self.cursors.get(partition).map_or(Commit::from(offset), |cursor| cursor.commit_at(offset))
        };
        offsets.iter().map(|(partition, &offset)| (partition.clone(), commit(partition, offset))).collect()
    }

    /// `None` while it is being looked up.
    pub fn position(&mut self, partition: &TopicPartition) -> Result<Option<Offset>> {
        self.cursor(partition)?.position.offset(partition)
    }

    pub fn seek(&mut self, partition: &TopicPartition, place: Place) -> Result<()> {
        self.cursor(partition)?.move_to(Some(place));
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
        if records.is_empty() {
            self.cursors
                .iter()
                .try_for_each(|(partition, cursor)| cursor.position.offset(partition).map(drop))?;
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
            Done::Fetched(broker, answers) => self.fetched(broker, answers),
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
        for (partition, cursor) in &mut self.cursors {
            cursor.leave_follower_after(self.config.client.metadata_max_age);
            match (cursor.position, cursor.source()) {
                (Position::Committed, _) => uncommitted.push(partition.clone()),
                (Position::Wanted(place), _) => drop(wanted.insert(partition.clone(), place)),
                (Position::At { fetch, .. }, Some(source)) if !self.fetching.contains(&source) => {
                    fetchable.entry(source).or_default().push((cursor.served, cursor.ask(partition, fetch)));
                }
                _ => {}
            }
            if cursor.source().is_none() {
                leaderless.insert(Arc::clone(&partition.topic));
            }
        }
        for (broker, mut partitions) in fetchable {
            partitions.sort_by_key(|&(served, _)| served);
            let asked = partitions.into_iter().map(|(_, asked)| asked).collect();
            let (cluster, config) = (Arc::clone(&self.cluster), Arc::clone(&self.config));
            self.fetching.insert(broker);
            self.tasks
                .spawn(async move { Done::Fetched(broker, fetch(&cluster, &config, broker, asked).await) });
        }
        if !leaderless.is_empty() {
            let (cluster, topics) = (Arc::clone(&self.cluster), Vec::from_iter(leaderless));
            self.start(
                |this| &mut this.locating,
                async move { Done::Located(cluster.metadata(&topics).await) },
            );
        }
        let isolation = self.config.isolation_level;
        if let Some(coordinator) = self.coordinator.clone().filter(|_| !uncommitted.is_empty()) {
            self.start(|this| &mut this.recalling, async move {
                let found = coordinator.try_committed(Some(&uncommitted), isolation).await;
                Done::Committed(uncommitted, found)
            });
        }
        if !wanted.is_empty() {
            let cluster = Arc::clone(&self.cluster);
            self.start(|this| &mut this.listing, async move {
                let found = offsets::look_up(&cluster, &wanted, isolation).await;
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
        for (partition, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.source().is_none()) {
            match metadata.topics.get(&*partition.topic) {
                // This broker may not have heard of a new partition yet.
                Some(Ok(topic)) => cursor.locate(topic.route(partition.partition).unwrap_or_default()),
                Some(Err(error)) => problems.push(error.clone()),
                None => {}
            }
        }
        problems.into_iter().try_for_each(|error| self.tolerate(error))
    }

    fn recalled(&mut self, asked: &[TopicPartition], found: Result<Commits>) -> Result<()> {
        self.recalling.finish(found.is_ok());
        let found = match found {
            Ok(found) => found,
            Err(error) => return self.tolerate(error),
        };
        for partition in asked {
            let reset = self.config.auto_offset_reset;
            match (self.cursor_still_at(partition, Position::Committed), found.get(partition)) {
                (Some(cursor), Some(&commit)) => cursor.resume(commit),
                (Some(cursor), None) => cursor.move_to(reset),
                (None, _) => {}
            }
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
                    if let Some(cursor) = self.cursor_still_at(&partition, Position::Wanted(place)) {
                        cursor.move_to(Some(Place::Offset(offset)));
                    }
                }
                (_, outcome) => problems.extend(outcome.err()),
            }
        }
        self.listing.finish(problems.is_empty());
        problems.into_iter().try_for_each(|error| self.tolerate(error))
    }

    /// `None` if a seek has come in between.
    fn cursor_still_at(&mut self, partition: &TopicPartition, position: Position) -> Option<&mut Cursor> {
        self.cursors.get_mut(partition).filter(|cursor| cursor.position == position)
    }

    fn fetched(&mut self, broker: BrokerId, answers: Result<Vec<(Asked, PartitionData)>>) -> Result<()> {
        self.fetching.remove(&broker);
        self.fetches += 1;
        let answers = match answers {
            Ok(answers) => answers,
            Err(error) => {
                let reading = self.cursors.values_mut().filter(|cursor| cursor.source() == Some(broker));
                reading.for_each(Cursor::forget_source);
                return self.tolerate(error);
            }
        };
        let (mut problems, mut referred) = (Vec::new(), false);
        for (asked, data) in answers {
            let Some(cursor) = self.cursors.get_mut(&asked.partition) else { continue };
            match cursor.accept(broker, &asked, data, self.config.auto_offset_reset) {
                Ok(Gain::Records(chunk)) => {
                    cursor.served = self.fetches;
                    self.buffered.push_back(chunk);
                }
                Ok(Gain::Nothing) => {}
                Ok(Gain::Referral) => referred = true,
                Err(error) => problems.push(error),
            }
        }
        // A referral proves nothing: it may be to a broker that cannot be reached, again and again.
        if !referred && self.cursors.values().all(|cursor| cursor.source().is_some()) {
            self.locating.failures = 0;
        }
        problems.into_iter().try_for_each(|error| self.tolerate(error))
    }
}
