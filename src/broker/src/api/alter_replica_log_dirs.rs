//! AlterReplicaLogDirs. The reply comes at once; DescribeLogDirs shows a future replica until the move is done.

use shardlog_cluster::access::Operation;
use shardlog_wire::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use shardlog_wire::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use shardlog_wire::{ErrorCode, code_of};

use super::Context;
use crate::security::On;

pub async fn handle(cx: &Context, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    let (view, mut results) = (cx.shard.view(), indexmap::IndexMap::<_, Vec<_>>::new());
    let allowed = cx.rights.demand(Operation::Alter, On::Cluster);
    for dir in &request.dirs {
        let is_meant =
            |known: &&std::path::PathBuf| std::path::absolute(known).is_ok_and(|it| it == *dir.path.as_str());
        let data_dir = allowed.and(cx.config.log_dirs.iter().find(is_meant).ok_or(ErrorCode::LogDirNotFound));
        for topic in &dir.topics {
            let moves = topic.partitions.iter().map(|&index| {
                let outcome = data_dir.and_then(|data_dir| {
                    let route = view.route(&topic.name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
                    let (id, _) = route.locate(index)?;
                    let is_here = route
                        .topic
                        .partition(index)
                        .is_some_and(|it| it.replicas.contains(&cx.config.node_id));
                    if !is_here {
                        return Err(ErrorCode::ReplicaNotAvailable);
                    }
                    cx.shard.resources.relocations.ask(id, data_dir.clone());
                    Ok(())
                });
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(code_of(&outcome))
            });
            results.entry(topic.name.clone()).or_default().extend(moves);
        }
    }
    let topics = results.into_iter().map(|(name, partitions)| {
        AlterReplicaLogDirTopicResult::default().with_topic_name(name).with_partitions(partitions)
    });
    AlterReplicaLogDirsResponse::default().with_results(topics.collect())
}
