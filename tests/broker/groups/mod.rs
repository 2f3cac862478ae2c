//! Consumer groups and their offsets, over the raw protocol. This file holds the requests that the tests share.

mod admin;
mod lag;
mod membership;
mod moves;
mod offsets;
mod restarts;

use bytes::Bytes;
use shardlog_harness::messages::join_group_request::JoinGroupRequestProtocol;
use shardlog_harness::messages::leave_group_request::MemberIdentity;
use shardlog_harness::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use shardlog_harness::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use shardlog_harness::messages::offset_fetch_request::OffsetFetchRequestTopic;
use shardlog_harness::messages::sync_group_request::SyncGroupRequestAssignment;
use shardlog_harness::messages::*;
use shardlog_harness::protocol::StrBytes;
use shardlog_harness::{Broker, Connection, ResponseError, error, text, wait_for, wait_until};

/// A consumer's metadata, of version 0, that subscribes to `orders`.
const SUBSCRIPTION: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x06orders\xff\xff\xff\xff");
/// Longer than any test.
const TIMEOUT_MS: i32 = 600_000;

/// A broker with two partitions of `orders`, whose groups form at once.
fn start_with(settings: &[(&str, &str)]) -> Broker {
    let common = [("group.initial.rebalance.delay.ms", "0"), ("offsets.topic.num.partitions", "4")];
    let broker = Broker::start_with(&[&common, settings].concat());
    broker.connect().create_topic("orders", 2, &[]);
    broker
}

fn start() -> Broker {
    start_with(&[])
}

/// A connection to a group's coordinator. It speaks for a member once it has joined, and until then for an outsider.
struct Client {
    connection: Connection,
    group: GroupId,
    member_id: StrBytes,
    instance_id: Option<StrBytes>,
    generation: i32,
}

impl Client {
    fn of(broker: &Broker, group: &str) -> Self {
        let (connection, group) = (broker.connect(), text(group));
        let mut client = Self { connection, group, member_id: text(""), instance_id: None, generation: -1 };
        client.reconnect(broker);
        client
    }

    /// Waits until the coordinator has loaded every group.
    fn reconnect(&mut self, broker: &Broker) {
        self.connection = broker.connect();
        let find = FindCoordinatorRequest::default().with_key(self.group.0.clone());
        wait_until("a coordinator", || self.connection.call_at(3, &find).error_code == 0);
        wait_until("the groups to load", || {
            self.connection.call(&ListGroupsRequest::default()).error_code == 0
        });
    }

    fn with_instance(self, id: &str) -> Self {
        Self { instance_id: Some(text(id)), ..self }
    }

    fn join_request(&self) -> JoinGroupRequest {
        let protocol =
            JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION);
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_session_timeout_ms(TIMEOUT_MS)
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol])
    }

    /// Asks for a member id, as a dynamic member must from version 4 on.
    fn obtain_id(&mut self) {
        let reply = self.connection.call(&self.join_request());
        assert_eq!(error(reply.error_code), Some(ResponseError::MemberIdRequired));
        self.member_id = reply.member_id;
    }

    #[track_caller]
    fn adopt(&mut self, reply: &JoinGroupResponse) {
        assert_eq!(error(reply.error_code), None);
        (self.member_id, self.generation) = (reply.member_id.clone(), reply.generation_id);
    }

    /// For a join that need not wait for others.
    #[track_caller]
    fn join(&mut self) -> JoinGroupResponse {
        if self.member_id.is_empty() && self.instance_id.is_none() {
            self.obtain_id();
        }
        let reply = self.connection.call(&self.join_request());
        self.adopt(&reply);
        reply
    }

    fn sync_request(&self, shares: &[(&StrBytes, &'static str)]) -> SyncGroupRequest {
        let shares = shares.iter().map(|&(member, share)| {
            SyncGroupRequestAssignment::default().with_member_id(member.clone()).with_assignment(share.into())
        });
        SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text("consumer")))
            .with_protocol_name(Some(text("range")))
            .with_assignments(shares.collect())
    }

    /// Forms a stable group of one, whose assignment is `all`.
    fn alone(mut self) -> Self {
        self.join();
        assert_eq!(self.connection.call(&self.sync_request(&[(&self.member_id, "all")])).assignment, "all");
        self
    }

    fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.generation)
    }

    fn heartbeat(&mut self) -> Option<ResponseError> {
        error(self.connection.call(&self.heartbeat_request()).error_code)
    }

    fn leave_at(&mut self, version: i16) -> Option<ResponseError> {
        let request = LeaveGroupRequest::default().with_group_id(self.group.clone());
        if version < 3 {
            return error(
                self.connection.call_at(version, &request.with_member_id(self.member_id.clone())).error_code,
            );
        }
        let me = MemberIdentity::default().with_member_id(self.member_id.clone());
        let reply = self.connection.call_at(version, &request.with_members(vec![me]));
        assert_eq!((reply.error_code, &reply.members[0].member_id), (0, &self.member_id));
        error(reply.members[0].error_code)
    }

    #[track_caller]
    fn leave(&mut self) {
        assert_eq!(self.leave_at(5), None);
    }

    /// From `(partition, offset)` pairs.
    fn commit_request(
        &self,
        topic: &str,
        offsets: impl IntoIterator<Item = (i32, i64)>,
    ) -> OffsetCommitRequest {
        let partitions = offsets.into_iter().map(|(partition, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
        });
        let topic =
            OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions.collect());
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic])
    }

    /// Commits partition 0.
    fn commit(&mut self, topic: &str, offset: i64) -> Option<ResponseError> {
        error(
            self.connection.call(&self.commit_request(topic, [(0, offset)])).topics[0].partitions[0]
                .error_code,
        )
    }

    /// For versions below 8.
    fn fetch_request(&self, topic: &str, partitions: Vec<i32>) -> OffsetFetchRequest {
        let topic =
            OffsetFetchRequestTopic::default().with_name(text(topic)).with_partition_indexes(partitions);
        OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(Some(vec![topic]))
    }

    /// Of partition 0.
    #[track_caller]
    fn offset(&mut self, topic: &str) -> i64 {
        let reply = self.connection.call_at(7, &self.fetch_request(topic, vec![0]));
        assert_eq!((reply.error_code, reply.topics[0].partitions[0].error_code), (0, 0));
        reply.topics[0].partitions[0].committed_offset
    }

    /// Of partition 0. Gives the group's error, or else the partition's.
    fn delete_offset(&mut self, topic: &str) -> Option<ResponseError> {
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(text(topic))
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request =
            OffsetDeleteRequest::default().with_group_id(self.group.clone()).with_topics(vec![topic]);
        let reply = self.connection.call(&request);
        error(reply.error_code).or_else(|| error(reply.topics[0].partitions[0].error_code))
    }

    fn delete_group(&mut self) -> Option<ResponseError> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.group.clone()]);
        error(self.connection.call(&request).results[0].error_code)
    }

    fn describe_at(&mut self, version: i16) -> describe_groups_response::DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.group.clone()]);
        self.connection.call_at(version, &request).groups.remove(0)
    }

    fn state(&mut self) -> String {
        self.describe_at(5).group_state.to_string()
    }

    /// The ids of all groups that pass the filters, sorted.
    fn list(&mut self, states: &[&str], types: &[&str]) -> Vec<String> {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|state| text(state)).collect())
            .with_types_filter(types.iter().map(|kind| text(kind)).collect());
        let reply = self.connection.call(&request);
        assert_eq!(error(reply.error_code), None);
        let mut ids: Vec<_> = reply.groups.iter().map(|group| group.group_id.to_string()).collect();
        ids.sort();
        ids
    }
}
