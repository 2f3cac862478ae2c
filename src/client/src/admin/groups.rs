//! Groups and their commits.

use shardlog_wire::messages::consumer_group_describe_response::Assignment;
use shardlog_wire::messages::describe_groups_response::DescribedGroupMember;
use shardlog_wire::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};

use super::Admin;
use crate::cluster::Lane;
use crate::consumer::decode_assignment;
use crate::coordinator::Coordinator;
use crate::error::{check, omitted};
use crate::{Error, ErrorCode, IsolationLevel, Offsets, Result, TopicPartition};

const CLASSIC: &str = "classic";
const CONSUMER: &str = "consumer";

/// A group, as a list of them shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    pub id: String,
    /// `Empty`, `PreparingRebalance`, `CompletingRebalance` or `Stable`. A group of type `consumer` has
    /// `Assigning` and `Reconciling` in place of the middle two.
    pub state: String,
    /// `consumer` for consumers; empty for a group that has only stored offsets.
    pub protocol_type: String,
    /// `classic`, or `consumer` for the protocol of KIP-848. Kafka has further types.
    pub group_type: String,
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    pub id: String,
    pub state: String,
    /// `classic`, or `consumer` for the protocol of KIP-848.
    pub group_type: String,
    /// `None` in a classic group.
    pub epoch: Option<i32>,
    /// Empty in a classic group that is not stable.
    pub assignor: String,
    pub members: Vec<MemberInfo>,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberInfo {
    pub member_id: String,
    /// A static member's `group.instance.id`.
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<TopicPartition>,
    /// `None` in a classic group.
    pub epoch: Option<i32>,
    /// What it will have once the group is stable. `None` in a classic group.
    pub target_assignment: Option<Vec<TopicPartition>>,
}

impl Admin {
    /// The groups of all brokers, by id.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let attempt = || async {
            self.cluster.describe(Some([].into()), false).await?;
            let mut groups = Vec::new();
            for broker in self.cluster.brokers() {
                let connection = self.cluster.broker(broker, Lane::Prompt).await?;
                let response = connection.call(&ListGroupsRequest::default(), 5).await?;
                check(response.error_code, None, format_args!("the groups of broker {broker}"))?;
                groups.extend(response.groups.into_iter().map(|group| GroupListing {
                    id: group.group_id.to_string(),
                    state: group.group_state.to_string(),
                    protocol_type: group.protocol_type.to_string(),
                    group_type: match group.group_type.as_str() {
                        "" => CLASSIC.to_owned(),
                        named => named.to_lowercase(),
                    },
                }));
            }
            Ok(groups)
        };
        let mut groups = self.cluster.retry("listing groups", attempt).await?;
        groups.sort_by(|one, other| one.id.cmp(&other.id));
        // A group whose coordinator moves can be listed by both.
        groups.dedup_by(|one, other| one.id == other.id);
        Ok(groups)
    }

    /// Fails with [`ErrorCode::GroupIdNotFound`] if there is no such group.
    pub async fn describe_group(&self, id: &str) -> Result<GroupInfo> {
        let coordinator = Coordinator::new(&self.cluster, id);
        let request = DescribeGroupsRequest::default().with_groups(vec![coordinator.group()]);
        let attempt = || async {
            let group =
                coordinator.call(&request, 5).await?.groups.pop().ok_or_else(|| omitted(&coordinator))?;
            coordinator.check(group.error_code).map(|()| group)
        };
        let group = self.cluster.retry("describing a group", attempt).await?;
        // DescribeGroups knows only classic groups.
        if group.group_state.as_str() == "Dead" {
            return self.cluster.retry("describing a group", || describe_consumer_group(&coordinator)).await;
        }
        // Other kinds of group, such as Kafka Connect's, assign other things than partitions.
        let consumes = group.protocol_type.as_str() == "consumer";
        let member = |member: &DescribedGroupMember| MemberInfo {
            member_id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_ref().map(ToString::to_string),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: consumes
                .then(|| decode_assignment(&member.member_assignment).ok())
                .flatten()
                .unwrap_or_default(),
            epoch: None,
            target_assignment: None,
        };
        let mut members: Vec<_> = group.members.iter().map(member).collect();
        members.sort_by(|one, other| one.member_id.cmp(&other.member_id));
        Ok(GroupInfo {
            id: id.to_owned(),
            state: group.group_state.to_string(),
            group_type: CLASSIC.to_owned(),
            epoch: None,
            assignor: group.protocol_data.to_string(),
            members,
        })
    }

    /// All of a group's commits.
    pub async fn group_offsets(&self, id: &str) -> Result<Offsets> {
        Coordinator::new(&self.cluster, id).committed(None, IsolationLevel::ReadUncommitted).await
    }

    /// Commits for a group. Fails with [`ErrorCode::NonEmptyGroup`] while it has members.
    pub async fn set_group_offsets(&self, id: &str, offsets: &Offsets) -> Result<()> {
        let coordinator = Coordinator::new(&self.cluster, id);
        let commits = offsets.iter().map(|(partition, &offset)| (partition.clone(), offset.into()));
        match coordinator.commit(None, &commits.collect()).await {
            Err(error) if error.is_rebalance() => Err(Error::refused(ErrorCode::NonEmptyGroup, coordinator)),
            outcome => outcome,
        }
    }

    /// Deletes a group that has no members, with its commits.
    pub async fn delete_group(&self, id: &str) -> Result<()> {
        let coordinator = Coordinator::new(&self.cluster, id);
        let request = DeleteGroupsRequest::default().with_groups_names(vec![coordinator.group()]);
        let attempt = || async {
            let answer = coordinator.call(&request, 2).await?.results.pop();
            coordinator.check(answer.ok_or_else(|| omitted(&coordinator))?.error_code)
        };
        self.cluster.retry("deleting a group", attempt).await
    }
}

async fn describe_consumer_group(coordinator: &Coordinator) -> Result<GroupInfo> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![coordinator.group()]);
    let group = match coordinator.call(&request, 1).await {
        Err(Error::Unsupported(_)) => None,
        outcome => Some(outcome?.groups.pop().ok_or_else(|| omitted(coordinator))?),
    };
    // A broker that lacks the protocol, or has it turned off, has no such groups.
    let group = group.filter(|group| group.error_code != ErrorCode::UnsupportedVersion.code());
    let group = group.ok_or_else(|| Error::refused(ErrorCode::GroupIdNotFound, coordinator))?;
    coordinator.check(group.error_code)?;
    let members = group.members.iter().map(|member| MemberInfo {
        member_id: member.member_id.to_string(),
        instance_id: member.instance_id.as_ref().map(ToString::to_string),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: partitions_of(&member.assignment),
        epoch: Some(member.member_epoch),
        target_assignment: Some(partitions_of(&member.target_assignment)),
    });
    let mut members: Vec<_> = members.collect();
    members.sort_by(|one, other| one.member_id.cmp(&other.member_id));
    Ok(GroupInfo {
        id: coordinator.key.to_string(),
        state: group.group_state.to_string(),
        group_type: CONSUMER.to_owned(),
        epoch: Some(group.group_epoch),
        assignor: group.assignor_name.to_string(),
        members,
    })
}

fn partitions_of(assignment: &Assignment) -> Vec<TopicPartition> {
    let partitions = assignment.topic_partitions.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| TopicPartition::new(topic.topic_name.as_str(), index))
    });
    let mut partitions: Vec<_> = partitions.collect();
    partitions.sort();
    partitions
}
