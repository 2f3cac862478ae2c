//! Committing, fetching and deleting offsets.

use std::collections::BTreeSet;

use shardlog_wire::ErrorCode;

use crate::config::{MAX_COMMIT_BYTES, MAX_TEXT_BYTES};
use crate::groups::empty_group_bytes;
use crate::offsets::Offsets;
use crate::record::Record;
use crate::transactions::Identity;
use crate::writes::{BATCH_BYTES, Framing, Then, Write};
use crate::{Answer, Caller, Commit, CommittedOffset, Coordinator, GroupState, Name, RequestId, Topics};

impl Coordinator {
    /// Gives a group's last acknowledged offset in a topic's partition. One of a deleted topic is hidden at once,
    /// ahead of its tombstone.
    ///
    /// The group is looked up once, as its id may be long and the partitions asked for very many.
    pub fn offset_finder<'a>(
        &'a self,
        group: &str,
        topics: &'a dyn Topics,
    ) -> impl Fn(&str, i32) -> Option<&'a CommittedOffset> + use<'a> {
        let group = self.groups.get(group);
        move |topic, partition| {
            let offset = group?.offsets.get(topic, partition)?;
            (topics.id_of(topic) == Some(offset.topic_id)).then_some(offset)
        }
    }

    /// Tells whether a transaction that has not ended has an offset of the group's in a topic's partition.
    pub fn pending_finder<'a>(&'a self, group: &str) -> impl Fn(&str, i32) -> bool + use<'a> {
        let group = self.groups.get(group);
        move |topic, partition| group.is_some_and(|group| group.offsets.is_pending(topic, partition))
    }

    /// Whether a member of a KIP-848 group that says who it is may fetch offsets.
    pub fn admit_fetch(&self, group: &str, caller: &Caller) -> Result<(), ErrorCode> {
        let group = self.groups.get(group).and_then(|group| group.membership.as_consumer());
        group.map_or(Ok(()), |group| group.admit_fetch(caller))
    }

    /// All that [`Self::offset_finder`] can find, in order of topic and partition.
    pub fn offsets(
        &self,
        group: &str,
        topics: &dyn Topics,
    ) -> impl Iterator<Item = (&Name, i32, &CommittedOffset)> {
        let by_topic = self.groups.get(group).into_iter().flat_map(|group| group.offsets.topics());
        by_topic.flat_map(move |(topic, partitions)| {
            let id = topics.id_of(topic);
            let current = partitions.iter().filter(move |(_, offset)| Some(offset.topic_id) == id);
            current.map(move |(&partition, offset)| (topic, partition, offset))
        })
    }

    pub(crate) fn commit(
        &mut self,
        request: RequestId,
        id: &Name,
        commit: Commit,
        transaction: Option<Identity>,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        let Self { groups, cx, .. } = self;
        match groups
            .update(id, |group| group.membership.admit_commit(&commit, transaction.is_some(), cx, topics))
        {
            Some(admitted) => admitted?,
            None if commit.caller.generation.is_some() => return Err(ErrorCode::GroupIdNotFound),
            None => {}
        }

        let committed_ms = cx.now.unix_ms;
        let expires_ms = commit.retention_ms.map(|retention| committed_ms.saturating_add(retention));
        let max_metadata = cx.config.max_offset_metadata;
        let (mut outcomes, mut records) = (Vec::new(), Vec::new());
        for new in commit.partitions {
            // Looked up here, since another shard's view may be ahead of the one that a sweep goes by.
            let Some(topic_id) = topics.id_of(&new.topic) else {
                outcomes.push(Err(ErrorCode::UnknownTopicOrPartition));
                continue;
            };
            if new.metadata.len() > MAX_TEXT_BYTES || new.metadata.encode_utf16().count() > max_metadata {
                outcomes.push(Err(ErrorCode::OffsetMetadataTooLarge));
                continue;
            }
            let value = Some(CommittedOffset {
                offset: new.offset,
                // No stored version holds both, and no request sends both.
                leader_epoch: new.leader_epoch.filter(|_| expires_ms.is_none()),
                metadata: new.metadata,
                committed_ms,
                expires_ms,
                topic_id,
            });
            outcomes.push(Ok(()));
            records.push(Record::Offset {
                group: id.clone(),
                topic: new.topic,
                partition: new.partition,
                value,
            });
        }

        let growth = match groups.get(id) {
            Some(group) if transaction.is_none() => group.offsets.growth(&records),
            _ => empty_group_bytes(id) + Offsets::default().growth(&records),
        };
        if records.iter().map(Record::bytes).sum::<usize>() > MAX_COMMIT_BYTES || !cx.budget.has_room(growth)
        {
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        let _room = (growth > 0).then(|| cx.budget.charge(growth));
        let framing = transaction.filter(|_| !records.is_empty()).map_or(Framing::Plain, Framing::Within);
        let then = Then::Reply { request, answer: Answer::Each(outcomes), _room };
        cx.writes.push_write(Write::new(records, then).framed(framing));
        Ok(())
    }

    pub(crate) fn delete_offsets(
        &mut self,
        request: RequestId,
        id: &Name,
        partitions: &[(Name, i32)],
    ) -> Result<(), ErrorCode> {
        let group = self.groups.get(id).ok_or(ErrorCode::GroupIdNotFound)?;
        let membership = &group.membership;
        if membership.state() != GroupState::Empty && !membership.is_of_consumers() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let free = membership.unsubscribed(partitions.iter().map(|(topic, _)| topic));
        let outcome =
            |topic: &str| if free.contains(topic) { Ok(()) } else { Err(ErrorCode::GroupSubscribedToTopic) };
        let answer = Answer::Each(partitions.iter().map(|(topic, _)| outcome(topic)).collect());

        let doomed: BTreeSet<_> = partitions
            .iter()
            .filter(|(topic, partition)| {
                let offsets = &group.offsets;
                outcome(topic).is_ok()
                    && (offsets.get(topic, *partition).is_some() || offsets.is_pending(topic, *partition))
            })
            .collect();
        let (mut records, mut bytes) = (Vec::new(), 0);
        for (topic, partition) in doomed {
            if bytes >= BATCH_BYTES {
                self.cx.writes.push(std::mem::take(&mut records), Then::Nothing);
                bytes = 0;
            }
            let tombstone = Record::offset_tombstone(id, topic, *partition);
            bytes += tombstone.bytes();
            records.push(tombstone);
        }
        self.cx.writes.push(records, Then::Reply { request, answer, _room: None });
        Ok(())
    }
}
