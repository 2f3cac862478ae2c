//! The consumer. The [`fetcher`] reads the assigned partitions, the [`member`] gets them from a group,
//! and [`Consumer`] joins the two and commits.

mod assignor;
mod config;
mod cursor;
mod epochs;
mod fetch;
mod fetcher;
mod isolation;
mod member;
mod records;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use crate::cluster::Cluster;
use crate::config::{after, require};
use crate::coordinator::{Coordinator, Generation};
use crate::{Error, ErrorCode, Offset, Offsets, Place, Result, TopicPartition};
pub use assignor::Assignor;
pub(crate) use assignor::decode_assignment;
pub use config::ConsumerConfig;
use fetcher::Fetcher;
pub use isolation::IsolationLevel;
use member::{Event, Hold, Membership};
pub use records::ConsumerRecord;

/// Reads records: from partitions that it is [assigned](Self::assign), or from its share of the topics
/// that its group [subscribes](Self::subscribe) to. Partitions change hands only inside a poll.
///
/// # At least once
/// Process, then commit. After a crash, what was not committed is read again. Automatic commits give
/// the same, provided that each poll's records are processed before the next poll.
///
/// ```no_run
/// # use shardlog_client::{Consumer, ConsumerConfig};
/// # async fn example() -> shardlog_client::Result<()> {
/// let mut config = ConsumerConfig::new("127.0.0.1:9092");
/// config.group_id = Some("billing".into());
/// config.auto_commit = false;
/// let mut consumer = Consumer::connect(config).await?;
/// consumer.subscribe(["orders"]).await?;
/// loop {
///     for record in consumer.poll(std::time::Duration::from_secs(1)).await? {
///         println!("{:?}", record.value);
///     }
///     match consumer.commit().await {
///         Err(error) if !error.is_rebalance() => return Err(error),
///         _ => {}
///     }
/// }
/// # }
/// ```
///
/// # At most once
/// Commit, then process. After a crash, what was not processed is skipped.
///
/// ```no_run
/// # async fn example(mut consumer: shardlog_client::Consumer) -> shardlog_client::Result<()> {
/// loop {
///     let records = consumer.poll(std::time::Duration::from_secs(1)).await?;
///     match consumer.commit().await {
///         Ok(()) => records.iter().for_each(|record| println!("{:?}", record.value)),
///         // The records' next owner will read them.
///         Err(error) if error.is_rebalance() => {}
///         Err(error) => return Err(error),
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Consumer {
    config: Arc<ConsumerConfig>,
    cluster: Arc<Cluster>,
    coordinator: Option<Arc<Coordinator>>,
    fetcher: Fetcher,
    membership: Option<Membership>,
    /// `None` outside a group, and between a revocation and the next assignment.
    generation: Option<Generation>,
    /// Set when a commit finds that the group has moved on, so that no more records are handed out.
    superseded: bool,
    /// The last automatic commit. Each commit waits for it, so that none overtakes a newer one.
    committing: Option<JoinHandle<()>>,
    last_auto_commit: Instant,
}

impl Consumer {
    /// Fails without retrying if no bootstrap server can be reached.
    pub async fn connect(config: ConsumerConfig) -> Result<Self> {
        config.validate()?;
        let cluster = Cluster::connect(config.client.clone()).await?;
        let coordinator = config.group_id.as_ref().map(|group| Arc::new(Coordinator::new(&cluster, group)));
        let config = Arc::new(config);
        Ok(Self {
            fetcher: Fetcher::new(Arc::clone(&config), Arc::clone(&cluster), None, []),
            config,
            cluster,
            coordinator,
            membership: None,
            generation: None,
            superseded: false,
            committing: None,
            last_auto_commit: Instant::now(),
        })
    }

    /// Joins the group for these topics, in place of whatever it read before. A topic need not exist yet.
    pub async fn subscribe(&mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Result<()> {
        let topics: BTreeSet<String> = topics.into_iter().map(Into::into).collect();
        require(!topics.is_empty(), "a subscription needs a topic")?;
        let coordinator = Arc::clone(self.coordinator()?);
        self.unsubscribe().await?;
        self.membership = Some(Membership::start(Arc::clone(&self.config), coordinator, topics));
        Ok(())
    }

    /// Reads these partitions in place of whatever it read before, without joining a group. With a
    /// group id it still starts from the group's commits, and can commit while the group has no members.
    pub async fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<()> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        self.unsubscribe().await?;
        self.read(None, partitions);
        Ok(())
    }

    /// Gives up all partitions and leaves the group, after a last automatic commit. It does so even if
    /// that commit fails.
    pub async fn unsubscribe(&mut self) -> Result<()> {
        let committed = if self.commits_automatically() { self.commit().await } else { Ok(()) };
        self.read(None, Vec::new());
        if let Some(membership) = self.membership.take() {
            membership.leave().await;
        }
        committed.or_else(|error| if error.is_rebalance() { Ok(()) } else { Err(error) })
    }

    /// [Unsubscribes](Self::unsubscribe) and disconnects. A consumer that is only dropped commits nothing.
    pub async fn close(mut self) -> Result<()> {
        self.unsubscribe().await
    }

    /// The partitions that it reads now, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.fetcher.partitions().cloned().collect()
    }

    /// Whether it has subscribed and still waits for its share, which may turn out to be empty.
    pub fn is_joining(&self) -> bool {
        self.membership.is_some() && self.generation.is_none()
    }

    /// The next records, in order within each partition. Returns none after `wait`, and also as soon as
    /// the group assigns partitions, which is the moment to seek in them.
    ///
    /// Brokers that are down or not the leader are retried, not reported. Cancelling loses no record.
    pub async fn poll(&mut self, wait: Duration) -> Result<Vec<ConsumerRecord>> {
        self.poll_at_most(self.config.max_poll_records, wait).await
    }

    /// [`poll`](Self::poll) with a limit in place of `max.poll.records`.
    pub async fn poll_at_most(&mut self, limit: usize, wait: Duration) -> Result<Vec<ConsumerRecord>> {
        require(limit > 0, "a poll's limit must be at least 1")?;
        // Buffered records need no waiting, but the member and the next fetch need their turns.
        tokio::task::yield_now().await;
        let deadline = after(Instant::now(), wait);
        loop {
            let now = Instant::now();
            let mut event = self.membership.as_mut().and_then(|membership| {
                membership.note_poll(now);
                membership.events.try_recv().ok()
            });
            if event.is_none() {
                self.commit_if_due(now);
                let records = if self.superseded { Vec::new() } else { self.fetcher.take(limit)? };
                if !records.is_empty() {
                    return Ok(records);
                }
                // A long wait still counts as polling, and still commits.
                let wake =
                    deadline.min(after(now, (self.config.max_poll_interval / 4).min(Duration::from_secs(1))));
                tokio::select! {
                    biased;
                    next = next_event(&mut self.membership) => event = Some(next?),
                    outcome = self.fetcher.advance(), if !self.superseded => outcome?,
                    () = sleep_until(wake) => if wake == deadline { return Ok(Vec::new()) },
                }
                if event.is_none() && now > deadline {
                    return if self.superseded { Ok(Vec::new()) } else { self.fetcher.take(limit) };
                }
            }
            match event {
                Some(Event::Assigned(generation, partitions)) => {
                    self.read(Some(generation), partitions);
                    return Ok(Vec::new());
                }
                Some(Event::Revoked(hold)) => {
                    self.commit_in_background(Some(hold));
                    self.read(None, Vec::new());
                }
                Some(Event::Failed(error, _hold)) => return Err(error),
                None => {}
            }
        }
    }

    /// Makes the next poll read an assigned partition from `place`.
    pub fn seek(&mut self, partition: &TopicPartition, place: Place) -> Result<()> {
        require(!matches!(place, Place::Offset(Offset(..0))), "an offset cannot be negative")?;
        self.fetcher.seek(partition, place)
    }

    /// The offset of the next record that a poll will return from an assigned partition.
    pub async fn position(&mut self, partition: &TopicPartition) -> Result<Offset> {
        let (fetcher, limit) = (&mut self.fetcher, self.config.client.api_timeout);
        let found = timeout(limit, async {
            loop {
                if let Some(offset) = fetcher.position(partition)? {
                    return Ok(offset);
                }
                fetcher.unbuffer();
                fetcher.advance().await?;
            }
        });
        found.await.unwrap_or_else(|_| {
            Err(Error::timed_out("finding a position", limit, self.fetcher.trouble.clone()))
        })
    }

    /// Commits the position of each assigned partition: everything that polls have returned.
    pub async fn commit(&mut self) -> Result<()> {
        self.commit_offsets(&self.fetcher.positions()).await
    }

    /// Commits, for each partition, the offset of the next record to read.
    /// See [`Error::is_rebalance`] for a failure that is routine in a group.
    pub async fn commit_offsets(&mut self, offsets: &Offsets) -> Result<()> {
        let coordinator = Arc::clone(self.coordinator()?);
        if let Some(earlier) = &mut self.committing {
            _ = earlier.await;
            self.committing = None;
        }
        if self.is_joining() && !offsets.is_empty() {
            return Err(Error::refused(ErrorCode::RebalanceInProgress, coordinator));
        }
        let outcome = coordinator.commit(self.generation.as_ref(), &self.fetcher.commits(offsets)).await;
        match (outcome, &self.membership) {
            (Err(error), Some(membership)) if error.is_rebalance() => {
                self.superseded = true;
                membership.rejoin();
                Err(error)
            }
            (Err(error), None) if error.is_rebalance() => {
                Err(Error::Invalid(format!("{coordinator} has members, so only they can commit")))
            }
            (outcome, _) => outcome,
        }
    }

    /// The group's commits for the assigned partitions. Those with none are left out.
    pub async fn committed(&self) -> Result<Offsets> {
        let (coordinator, partitions) = (self.coordinator()?, self.assignment());
        coordinator.committed(Some(&partitions), self.config.isolation_level).await
    }

    fn coordinator(&self) -> Result<&Arc<Coordinator>> {
        self.coordinator
            .as_ref()
            .ok_or_else(|| Error::Invalid("subscribing and committing need a group.id".into()))
    }

    fn read(&mut self, generation: Option<Generation>, partitions: Vec<TopicPartition>) {
        let (config, cluster) = (Arc::clone(&self.config), Arc::clone(&self.cluster));
        self.fetcher = Fetcher::new(config, cluster, self.coordinator.clone(), partitions);
        self.generation = generation;
        self.superseded = false;
    }

    fn commits_automatically(&self) -> bool {
        self.config.auto_commit && self.coordinator.is_some()
    }

    fn commit_if_due(&mut self, now: Instant) {
        let due = now >= after(self.last_auto_commit, self.config.auto_commit_interval);
        if due && self.committing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.last_auto_commit = now;
            self.commit_in_background(None);
        }
    }

    /// A failure only means that some records may be read twice. The member rejoins once `hold` is dropped.
    fn commit_in_background(&mut self, hold: Option<Hold>) {
        let Some(coordinator) = self.coordinator.clone().filter(|_| self.config.auto_commit) else { return };
        let (earlier, generation, positions) = (
            self.committing.take(),
            self.generation.clone(),
            self.fetcher.commits(&self.fetcher.positions()),
        );
        self.committing = Some(tokio::spawn(async move {
            if let Some(earlier) = earlier {
                _ = earlier.await;
            }
            _ = coordinator.commit(generation.as_ref(), &positions).await;
            drop(hold);
        }));
    }
}

async fn next_event(membership: &mut Option<Membership>) -> Result<Event> {
    match membership {
        Some(membership) => membership.events.recv().await.ok_or(Error::Closed),
        None => std::future::pending().await,
    }
}
