//! TxnOffsetCommit. v3 names the consumer, so that one which has lost its partitions is fenced (KIP-447), and v5
//! adds the group's partition to the transaction (KIP-890).

use shardlog_cluster::OFFSETS_TOPIC;
use shardlog_cluster::access::Operation;
use shardlog_coordinator::{Commit, PartitionCommit, Request};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::txn_offset_commit_request::TxnOffsetCommitRequestPartition;
use shardlog_wire::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use shardlog_wire::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::Context;
use super::group_fields::{caller, each, name};
use super::offset_fields::{ask_about_partitions, partition_commit, topic_outcomes};
use super::transaction_fields::identity;
use crate::security::On;
use crate::transactions::{Claim, Joining, confirm};
use crate::{coordinators, groups};

/// How often a commit that a marker overtook is confirmed again.
const ATTEMPTS: usize = 3;

pub async fn handle(cx: &Context, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let allowed = (cx.rights.demand(Operation::Write, On::Transaction(&request.transactional_id)))
        .and_then(|()| cx.rights.demand(Operation::Read, On::Group(&request.group_id)));
    let topics = request.topics.iter().map(|topic| (topic.name.as_str(), &topic.partitions));
    let item = partition_commit!(TxnOffsetCommitRequestPartition);
    let ask = async |partitions| match commit(cx, &request, partitions).await {
        // Old Java producers take that error for fatal (KAFKA-7296).
        Err(ErrorCode::CoordinatorLoadInProgress) if cx.version < 2 => {
            Err(ErrorCode::CoordinatorNotAvailable)
        }
        outcomes => outcomes,
    };
    let mut outcomes = ask_about_partitions(cx, allowed, topics, item, ask).await;

    let topics =
        topic_outcomes!(request, outcomes, TxnOffsetCommitResponseTopic, TxnOffsetCommitResponsePartition);
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn commit(
    cx: &Context,
    request: &TxnOffsetCommitRequest,
    partitions: Vec<PartitionCommit>,
) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    if request.group_id.is_empty() {
        return Err(ErrorCode::InvalidGroupId);
    }
    let (group, producer) = (name(&request.group_id), identity(request.producer_id, request.producer_epoch));
    let joining = match cx.version {
        5.. => Joining::ByWriting,
        4 => Joining::BeforeOrAbort,
        _ => Joining::Before,
    };
    let claim = Claim { id: name(&request.transactional_id), joining };
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
    let commit = Commit { caller, retention_ms: None, partitions };
    let (id, _) =
        coordinators::locate(&cx.shard.view(), OFFSETS_TOPIC, &group).ok_or(ErrorCode::NotCoordinator)?;
    for _ in 0..ATTEMPTS {
        let count = groups::read(&cx.shard, [(group.clone(), ())], |it, _, _, ()| it.marker_count())
            .await
            .remove(0)?;
        match confirm(&cx.shard, &claim, producer, (OFFSETS_TOPIC.into(), id.index)).await {
            Err(ErrorCode::CoordinatorNotAvailable) => break,
            outcome => outcome?,
        }
        match each(
            groups::submit(&cx.shard, group.clone(), Request::CommitWithin(producer, count, commit.clone()))
                .await,
        ) {
            Err(ErrorCode::ConcurrentTransactions) => {}
            Err(ErrorCode::GroupIdNotFound | ErrorCode::StaleMemberEpoch) => {
                return Err(ErrorCode::IllegalGeneration);
            }
            outcomes => return outcomes,
        }
    }
    // The client tries again, and does not look for another coordinator.
    Err(ErrorCode::CoordinatorLoadInProgress)
}
