//! DescribeLogDirs: what each data directory holds. v4 adds the size of its file system.

use std::collections::{BTreeMap, HashSet};

use shardlog_cluster::access::Operation;
use shardlog_wire::StrBytes;
use shardlog_wire::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use shardlog_wire::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::Context;
use crate::plane::Condition;
use crate::plane::significant;
use crate::security::On;
use crate::shard::Replica;

pub async fn handle(cx: &Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let Err(code) = cx.rights.demand(Operation::Describe, On::Cluster) {
        return DescribeLogDirsResponse::default().with_error_code(if cx.version >= 3 {
            code.code()
        } else {
            0
        });
    }
    // A null list means all.
    let wanted: Option<HashSet<_>> = request.topics.as_ref().map(|topics| {
        topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|&index| (significant(&topic.topic), index)))
            .collect()
    });
    let describe = |replica: &mut Replica| {
        Some((
            replica.route.topic.name.clone(),
            replica.id,
            replica.log.directory().clone(),
            replica.log.size(),
            replica.log.written().offset - replica.log.start(),
        ))
    };
    let by_shard = cx.shard.ask_all(move |shard| async move { shard.survey(describe).await });
    let mut logs: Vec<_> = by_shard.await.into_iter().flatten().collect();
    logs.retain(|(name, id, ..)| wanted.as_ref().is_none_or(|wanted| wanted.contains(&(name, id.index))));
    logs.sort_unstable_by_key(|&(_, id, ..)| id.index);

    let mut results = Vec::new();
    for data_dir in &cx.config.log_dirs {
        let mut topics = BTreeMap::<&str, Vec<_>>::new();
        for (name, id, directory, size, records) in &logs {
            let partition = DescribeLogDirsPartition::default().with_partition_index(id.index);
            let partition = if directory.data_dir() == data_dir {
                partition.with_partition_size(*size as i64)
            } else if cx.shard.resources.relocations.target_of(*id).as_ref() == Some(data_dir) {
                // A copy counts for nothing until it is whole.
                partition.with_is_future_key(true).with_offset_lag(*records)
            } else {
                continue;
            };
            topics.entry(name).or_default().push(partition);
        }
        let topics = topics.into_iter().map(|(name, partitions)| {
            DescribeLogDirsTopic::default()
                .with_name(TopicName(name.to_owned().into()))
                .with_partitions(partitions)
        });
        let path = std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.clone());
        let name = StrBytes::from(path.display().to_string());
        if cx.shard.resources.disks.condition(data_dir) == Condition::Failed {
            let code = shardlog_wire::ErrorCode::KafkaStorageError.code();
            results.push(DescribeLogDirsResult::default().with_log_dir(name).with_error_code(code));
            continue;
        }
        let space = cx.shard.resources.read_pool.run(move || shardlog_shards::fs::space(&path)).await;
        let (total, usable) = space.map_or((-1, -1), |(total, usable)| (total as i64, usable as i64));
        let result = DescribeLogDirsResult::default().with_log_dir(name).with_topics(topics.collect());
        results.push(result.with_total_bytes(total).with_usable_bytes(usable));
    }
    DescribeLogDirsResponse::default().with_results(results)
}
