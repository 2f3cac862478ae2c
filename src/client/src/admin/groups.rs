//! Groups and their commits.

use shardlog_wire::messages::describe_groups_response::DescribedGroupMember;
use shardlog_wire::messages::{DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest};

use super::Admin;
use crate::cluster::Lane;
use crate::consumer::decode_assignment;
use crate::coordinator::Coordinator;
use crate::error::{check, omitted};
use crate::{Error, ErrorCode, Offsets, Result, TopicPartition};

/// A group, as a list of them shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    pub id: String,
    /// `Empty`, `PreparingRebalance`, `CompletingRebalance` or `Stable`.
    pub state: String,
    /// `consumer` for consumers; empty for a group that has only stored offsets.
    pub protocol_type: String,
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    pub id: String,
    pub state: String,
    /// Empty unless the group is stable.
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
}

impl Admin {
    /// The groups of all brokers, by id.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let attempt = || async {
            self.cluster.describe(Some([].into()), false).await?;
            let mut groups = Vec::new();
            for broker in self.cluster.brokers() {
                let response = self
                    .cluster
                    .broker(broker, Lane::Prompt)
                    .await?
                    .call(&ListGroupsRequest::default(), 4)
                    .await?;
                check(response.error_code, None, format_args!("the groups of broker {broker}"))?;
                groups.extend(response.groups.into_iter().map(|group| GroupListing {
                    id: group.group_id.to_string(),
                    state: group.group_state.to_string(),
                    protocol_type: group.protocol_type.to_string(),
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
        let request = DescribeGroupsRequest::default().with_groups(vec![coordinator.group.clone()]);
        let attempt = || async {
            let group =
                coordinator.call(&request, 5).await?.groups.pop().ok_or_else(|| omitted(&coordinator))?;
            coordinator.check(group.error_code).map(|()| group)
        };
        let group = self.cluster.retry("describing a group", attempt).await?;
        if group.group_state.as_str() == "Dead" {
            return Err(Error::refused(ErrorCode::GroupIdNotFound, coordinator));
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
        };
        let mut members: Vec<_> = group.members.iter().map(member).collect();
        members.sort_by(|one, other| one.member_id.cmp(&other.member_id));
        Ok(GroupInfo {
            id: id.to_owned(),
            state: group.group_state.to_string(),
            assignor: group.protocol_data.to_string(),
            members,
        })
    }

    /// All of a group's commits.
    pub async fn group_offsets(&self, id: &str) -> Result<Offsets> {
        Coordinator::new(&self.cluster, id).committed(None).await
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
        let request = DeleteGroupsRequest::default().with_groups_names(vec![coordinator.group.clone()]);
        let attempt = || async {
            coordinator.check(
                coordinator
                    .call(&request, 2)
                    .await?
                    .results
                    .pop()
                    .ok_or_else(|| omitted(&coordinator))?
                    .error_code,
            )
        };
        self.cluster.retry("deleting a group", attempt).await
    }
}
