//! A coordinator: finding it again when it moves, and the offsets that a group's keeps.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use shardlog_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use shardlog_wire::messages::offset_fetch_request::OffsetFetchRequestTopic;
use shardlog_wire::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest};
use shardlog_wire::{Request, StrBytes};

use crate::cluster::{Cluster, Lane, address_of};
use crate::error::check;
use crate::metadata::by_topic;
use crate::{
    Error, ErrorCode, IsolationLevel, LeaderEpoch, Offset, Offsets, Result, TopicPartition, lock, text,
};

/// A member's standing between two rebalances.
#[derive(Clone, Debug)]
pub(crate) struct Generation {
    pub id: i32,
    pub member_id: StrBytes,
}

/// A group's place in a partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Commit {
    pub offset: Offset,
    /// That of the record before it, by which the next reader can tell if the log was cut.
    pub epoch: Option<LeaderEpoch>,
}

impl From<Offset> for Commit {
    fn from(offset: Offset) -> Self {
        Self { offset, epoch: None }
    }
}

pub(crate) type Commits = BTreeMap<TopicPartition, Commit>;

const FIRST_WITH_REQUIRE_STABLE: i16 = 7;

/// FindCoordinator's key types.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Group = 0,
    Transaction = 1,
}

#[derive(Debug)]
pub(crate) struct Coordinator {
    pub cluster: Arc<Cluster>,
    /// The id of the group, or the transactional id.
    pub key: StrBytes,
    kind: Kind,
    address: Mutex<Option<String>>,
}

impl fmt::Display for Coordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Group => write!(f, "group {:?}", self.key.as_str()),
            Kind::Transaction => write!(f, "transactional id {:?}", self.key.as_str()),
        }
    }
}

impl Coordinator {
    pub fn new(cluster: &Arc<Cluster>, group: &str) -> Self {
        Self { cluster: Arc::clone(cluster), key: text(group), kind: Kind::Group, address: Mutex::default() }
    }

    pub fn of_transaction(cluster: &Arc<Cluster>, transactional_id: &str) -> Self {
        Self { kind: Kind::Transaction, ..Self::new(cluster, transactional_id) }
    }

    pub fn group(&self) -> GroupId {
        self.key.clone().into()
    }

    async fn address(&self) -> Result<String> {
        if let Some(address) = lock(&self.address).clone() {
            return Ok(address);
        }
        let request =
            FindCoordinatorRequest::default().with_key(self.key.clone()).with_key_type(self.kind as i8);
        let found = self.cluster.any().await?.call(&request, 3).await?;
        check(found.error_code, found.error_message.as_ref(), self)?;
        Ok(lock(&self.address).insert(address_of(&found.host, found.port)).clone())
    }

    /// One attempt at a request that is answered promptly. Pass its error codes to [`check`](Self::check).
    pub async fn call<R: Request>(&self, request: &R, max_version: i16) -> Result<R::Response> {
        self.call_on(Lane::Prompt, request, max_version, Duration::ZERO).await
    }

    pub async fn call_on<R: Request>(
        &self,
        lane: Lane,
        request: &R,
        max_version: i16,
        parked: Duration,
    ) -> Result<R::Response> {
        let address = self.address().await?;
        let call = async {
            self.cluster.connection(&address, lane).await?.call_parked(request, max_version, parked).await
        };
        call.await.inspect_err(|_| *lock(&self.address) = None)
    }

    /// The version that [`call`](Self::call) would send.
    async fn version<R: Request>(&self, max_version: i16) -> Result<i16> {
        let connection = self.cluster.connection(&self.address().await?, Lane::Prompt).await;
        connection.inspect_err(|_| *lock(&self.address) = None)?.versions().highest::<R>(max_version)
    }

    pub fn check(&self, code: i16) -> Result<()> {
        check(code, None, self).inspect_err(|error| {
            if matches!(error.code(), Some(ErrorCode::NotCoordinator | ErrorCode::CoordinatorNotAvailable)) {
                *lock(&self.address) = None;
            }
        })
    }

    /// One attempt to commit. Without a generation, only a group with no members accepts it.
    pub async fn try_commit(&self, generation: Option<&Generation>, commits: &Commits) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let entries = commits.iter().map(|(partition, commit)| {
            let entry = OffsetCommitRequestPartition::default().with_partition_index(partition.partition);
            let entry = entry.with_committed_leader_epoch(LeaderEpoch::to_wire(commit.epoch));
            (partition, entry.with_committed_offset(commit.offset.0))
        });
        let topic =
            |(name, entries)| OffsetCommitRequestTopic::default().with_name(name).with_partitions(entries);
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group())
            .with_generation_id_or_member_epoch(generation.map_or(-1, |generation| generation.id))
            .with_member_id(generation.map(|generation| generation.member_id.clone()).unwrap_or_default())
            .with_topics(by_topic(entries).map(topic).collect());
        for topic in self.call(&request, 8).await?.topics {
            for answer in topic.partitions {
                if answer.error_code == ErrorCode::UnknownTopicOrPartition.code() {
                    return Err(Error::UnknownTopic(topic.name.to_string()));
                }
                self.check(answer.error_code)?;
            }
        }
        Ok(())
    }

    pub async fn commit(&self, generation: Option<&Generation>, commits: &Commits) -> Result<()> {
        self.cluster.retry("committing offsets", || self.try_commit(generation, commits)).await
    }

    /// The commits of these partitions, or of all. Those with none are left out. Under read_committed
    /// it waits for open transactions that hold a later commit (KIP-447).
    pub async fn committed(
        &self,
        partitions: Option<&[TopicPartition]>,
        isolation: IsolationLevel,
    ) -> Result<Offsets> {
        let commits =
            self.cluster.retry("reading commits", || self.try_committed(partitions, isolation)).await?;
        Ok(commits.into_iter().map(|(partition, commit)| (partition, commit.offset)).collect())
    }

    pub async fn try_committed(
        &self,
        partitions: Option<&[TopicPartition]>,
        isolation: IsolationLevel,
    ) -> Result<Commits> {
        let topic = |(name, indexes)| {
            OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes)
        };
        let topics =
            partitions.map(|all| by_topic(all.iter().map(|one| (one, one.partition))).map(topic).collect());
        let version = self.version::<OffsetFetchRequest>(FIRST_WITH_REQUIRE_STABLE).await?;
        let stable = isolation == IsolationLevel::ReadCommitted && version == FIRST_WITH_REQUIRE_STABLE;
        let request = OffsetFetchRequest::default()
            .with_require_stable(stable)
            .with_group_id(self.group())
            .with_topics(topics);
        let response = self.call(&request, version).await?;
        self.check(response.error_code)?;
        let mut commits = Commits::new();
        for topic in response.topics {
            for answer in topic.partitions {
                self.check(answer.error_code)?;
                let partition = TopicPartition::new(topic.name.as_str(), answer.partition_index);
                if let Some(offset) = Offset::from_wire(answer.committed_offset) {
                    let epoch = LeaderEpoch::from_wire(answer.committed_leader_epoch);
                    commits.insert(partition, Commit { offset, epoch });
                }
            }
        }
        Ok(commits)
    }
}
