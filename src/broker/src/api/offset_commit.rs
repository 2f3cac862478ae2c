//! OffsetCommit. v2 to v4 may name their own retention, v6 adds leader epochs, v7 static members, and v9 an error
//! of its own for a group that does not exist.
//!
//! `kafka-protocol` starts at v2, as Kafka 4 does. Old releases of librdkafka and sarama send v1 whatever the broker
//! offers, so that is coded here.

use anyhow::Context as _;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use shardlog_cluster::access::Operation;
use shardlog_coordinator::{Commit, PartitionCommit, Request};
use shardlog_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use shardlog_wire::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use shardlog_wire::messages::{OffsetCommitRequest, OffsetCommitResponse};
use shardlog_wire::{Decodable, Encodable, ErrorCode, StrBytes};

use super::Context;
use super::group_fields::{caller, each, name};
use super::offset_fields::{ask_about_partitions, partition_commit, topic_outcomes};
use super::older::WithOlder;
use crate::groups;
use crate::security::On;

pub async fn handle(
    cx: &Context,
    WithOlder(request): WithOlder<OffsetCommitRequest>,
) -> WithOlder<OffsetCommitResponse> {
    let allowed = cx.rights.demand(Operation::Read, On::Group(&request.group_id));
    let topics = request.topics.iter().map(|topic| (topic.name.as_str(), &topic.partitions));
    let item = partition_commit!(OffsetCommitRequestPartition);
    let ask = async |partitions| commit(cx, &request, partitions).await;
    let mut outcomes = ask_about_partitions(cx, allowed, topics, item, ask).await;

    let topics = topic_outcomes!(request, outcomes, OffsetCommitResponseTopic, OffsetCommitResponsePartition);
    WithOlder(OffsetCommitResponse::default().with_topics(topics))
}

async fn commit(
    cx: &Context,
    request: &OffsetCommitRequest,
    partitions: Vec<PartitionCommit>,
) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let commit = Commit {
        caller: caller(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch),
        retention_ms: Some(request.retention_time_ms).filter(|&ms| ms != -1),
        partitions,
    };
    match each(groups::submit(&cx.shard, name(&request.group_id), Request::Commit(commit)).await) {
        Err(ErrorCode::GroupIdNotFound) if cx.version < 9 => Err(ErrorCode::IllegalGeneration),
        outcomes => outcomes,
    }
}

impl Encodable for WithOlder<OffsetCommitResponse> {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> anyhow::Result<()> {
        self.0.encode(out, version.max(2))
    }

    fn compute_size(&self, version: i16) -> anyhow::Result<usize> {
        self.0.compute_size(version.max(2))
    }
}

impl Decodable for WithOlder<OffsetCommitRequest> {
    fn decode<B: ByteBuf>(buf: &mut B, version: i16) -> anyhow::Result<Self> {
        if version > 1 {
            return OffsetCommitRequest::decode(buf, version).map(Self);
        }
        let partition = |buf: &mut B| {
            let (index, offset, _timestamp) = (buf.try_get_i32()?, buf.try_get_i64()?, buf.try_get_i64()?);
            Ok(OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
                .with_committed_metadata(nullable_string(buf)?))
        };
        let topic = |buf: &mut B| {
            Ok(OffsetCommitRequestTopic::default()
                .with_name(string(buf)?.into())
                .with_partitions(array(buf, partition)?))
        };
        let request = OffsetCommitRequest::default()
            .with_group_id(string(buf)?.into())
            .with_generation_id_or_member_epoch(buf.try_get_i32()?)
            .with_member_id(string(buf)?)
            .with_topics(array(buf, topic)?);
        Ok(Self(request))
    }
}

fn array<B: ByteBuf, T>(
    buf: &mut B,
    element: impl Fn(&mut B) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    (0..buf.try_get_i32()?).map(|_| element(buf)).collect()
}

fn nullable_string(buf: &mut impl ByteBuf) -> anyhow::Result<Option<StrBytes>> {
    let Ok(len) = buf.try_get_i16()?.try_into() else { return Ok(None) };
    Ok(Some(StrBytes::from_utf8(buf.try_get_bytes(len)?)?))
}

fn string(buf: &mut impl ByteBuf) -> anyhow::Result<StrBytes> {
    nullable_string(buf)?.context("a required string is null")
}
