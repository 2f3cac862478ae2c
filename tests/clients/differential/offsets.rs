//! Steps that commit, fetch and delete a group's offsets.

use shardlog_harness::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use shardlog_harness::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use shardlog_harness::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use shardlog_harness::messages::{
    GroupId, ListGroupsRequest, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
};
use shardlog_harness::text;

use super::groups::{Sender, group_id, sender};
use super::side::Side;

pub fn offset_commit(side: &mut Side) {
    let version = side.version::<OffsetCommitRequest>();
    commit_as(side, version, sender);
}

pub fn commit_as(side: &mut Side, version: i16, sender: fn(&mut Side, bool) -> Sender) {
    let Sender { group, member, instance, generation } = sender(side, version >= 7);
    let mut request = OffsetCommitRequest::default()
        .with_group_id(group)
        .with_member_id(member)
        .with_group_instance_id(instance)
        .with_generation_id_or_member_epoch(generation)
        .with_retention_time_ms(side.usually(-1, &[86_400_000]));
    let (longest, too_long) = ("m".repeat(4_096), long_metadata(side, &request.group_id));
    for (topic, partitions) in side.partitions() {
        let commits = partitions.into_iter().map(|partition| {
            let metadata = side.usually(Some(""), &[None, Some("note"), Some(&longest), Some(&too_long)]);
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(side.rng.i64(-2..100))
                .with_committed_leader_epoch(side.pick(&[-1, 0, 7]))
                .with_committed_metadata(metadata.map(text))
        });
        let topic = OffsetCommitRequestTopic::default().with_name(text(&topic.name));
        request.topics.push(topic.with_partitions(commits.collect()));
    }
    side.compare(version, &request);
}

/// Too long, for a classic group that exists. Kafka would create a new group even if it refuses every offset, and in a
/// KIP-848 group it checks the length before the epoch.
pub fn long_metadata(side: &mut Side, group: &GroupId) -> String {
    let listed = side.connection.call(&ListGroupsRequest::default()).groups;
    "m".repeat(if listed.iter().any(|it| it.group_id == *group && it.group_type.as_str() == "classic") {
        4_097
    } else {
        4_096
    })
}

pub fn offset_fetch(side: &mut Side) {
    let version = side.version::<OffsetFetchRequest>();
    let mut request = OffsetFetchRequest::default().with_require_stable(version >= 7 && side.rng.bool());
    let wanted = |side: &mut Side| (version < 2 || side.rng.bool()).then(|| side.partitions().into_iter());
    if version >= 8 {
        for group in side.distinct(group_id) {
            let topic = OffsetFetchRequestTopics::default;
            let topics = wanted(side).map(|all| {
                all.map(|(t, indexes)| topic().with_name(text(&t.name)).with_partition_indexes(indexes))
            });
            let group = OffsetFetchRequestGroup::default().with_group_id(group);
            request.groups.push(group.with_topics(topics.map(Iterator::collect)));
        }
    } else {
        let topic = OffsetFetchRequestTopic::default;
        request.topics = wanted(side).map(|all| {
            all.map(|(t, indexes)| topic().with_name(text(&t.name)).with_partition_indexes(indexes)).collect()
        });
        request.group_id = group_id(side);
    }
    side.compare(version, &request);
}

pub fn offset_delete(side: &mut Side) {
    let version = side.version::<OffsetDeleteRequest>();
    let topics = side.partitions().into_iter().map(|(topic, partitions)| {
        let partitions =
            partitions.into_iter().map(|p| OffsetDeleteRequestPartition::default().with_partition_index(p));
        OffsetDeleteRequestTopic::default().with_name(text(&topic.name)).with_partitions(partitions.collect())
    });
    let request = OffsetDeleteRequest::default().with_group_id(group_id(side)).with_topics(topics.collect());
    side.compare(version, &request);
}
