//! DescribeLogDirs: what each data directory holds. v4 adds the size of its file system.

use std::collections::{BTreeMap, HashSet};

use shardlog_wire::StrBytes;
use shardlog_wire::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use shardlog_wire::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::Context;
use crate::plane::significant;
use crate::shard::Replica;

pub async fn handle(cx: &Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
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
            replica.id.index,
            replica.log.directory().clone(),
            replica.log.size(),
        ))
    };
    let by_shard = cx.shard.ask_all(move |shard| async move { shard.survey(describe).await });
    let mut logs: Vec<_> = by_shard.await.into_iter().flatten().collect();
    logs.retain(|(name, index, ..)| wanted.as_ref().is_none_or(|wanted| wanted.contains(&(name, *index))));
    logs.sort_unstable_by_key(|&(_, index, ..)| index);

    let mut results = Vec::new();
    for data_dir in &cx.config.log_dirs {
        let mut topics = BTreeMap::<&str, Vec<_>>::new();
        for (name, index, _, size) in
            logs.iter().filter(|(_, _, directory, _)| directory.data_dir() == data_dir)
        {
            let partition = DescribeLogDirsPartition::default()
                .with_partition_index(*index)
                .with_partition_size(*size as i64);
            topics.entry(name).or_default().push(partition);
        }
        let topics = topics.into_iter().map(|(name, partitions)| {
            DescribeLogDirsTopic::default()
                .with_name(TopicName(name.to_owned().into()))
                .with_partitions(partitions)
        });
        let path = std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.clone());
        let name = StrBytes::from(path.display().to_string());
        let space = cx.shard.resources.read_pool.run(move || shardlog_shards::fs::space(&path)).await;
        let (total, usable) = space.map_or((-1, -1), |(total, usable)| (total as i64, usable as i64));
        let result = DescribeLogDirsResult::default().with_log_dir(name).with_topics(topics.collect());
        results.push(result.with_total_bytes(total).with_usable_bytes(usable));
    }
    DescribeLogDirsResponse::default().with_results(results)
}
