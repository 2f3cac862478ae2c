//! The size of every log in the cluster, which all pages share for a few seconds, and `/api/cluster/disks`.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use foldhash::HashMap;
use serde::Serialize;
use serde_json::json;
use shardlog_cluster::{Image, Partition, PartitionId, Topic};
use shardlog_wire::BrokerId;
use shardlog_wire::messages::DescribeLogDirsRequest;
use shardlog_wire::messages::describe_log_dirs_response::DescribeLogDirsResult;

use super::brokers::{Problems, check, refresh_interval};
use super::{Answer, Console};

pub(super) struct Sizes {
    logs: HashMap<(PartitionId, BrokerId), u64>,
    disks: Vec<Disk>,
    pub problems: Problems,
    fresh_until: Instant,
}

#[derive(Serialize)]
struct Disk {
    broker: BrokerId,
    path: String,
    log_bytes: u64,
    total_bytes: Option<u64>,
    usable_bytes: Option<u64>,
}

impl Sizes {
    pub fn of_replica(&self, id: PartitionId, broker: BrokerId) -> Option<u64> {
        self.logs.get(&(id, broker)).copied()
    }

    /// Its largest replica's.
    pub fn of_partition(&self, id: PartitionId, partition: &Partition) -> Option<u64> {
        partition.replicas.iter().filter_map(|&broker| self.of_replica(id, broker)).max()
    }

    /// One copy of each partition whose size is known.
    pub fn of_topic(&self, topic: &Topic) -> Option<u64> {
        let sizes =
            topic.partitions_with_ids().filter_map(|(id, partition)| self.of_partition(id, partition));
        sizes.reduce(u64::saturating_add)
    }

    fn add(&mut self, image: &Image, broker: BrokerId, directory: DescribeLogDirsResult) {
        let mut log_bytes = 0u64;
        for topic in &directory.topics {
            let Some(known) = image.topic(&topic.name) else { continue };
            for log in topic.partitions.iter().filter(|log| !log.is_future_key) {
                let size = log.partition_size.try_into().unwrap_or(0);
                self.logs.insert((PartitionId { topic: known.id, index: log.partition_index }, broker), size);
                log_bytes = log_bytes.saturating_add(size);
            }
        }
        self.disks.push(Disk {
            broker,
            path: directory.log_dir.to_string(),
            log_bytes,
            total_bytes: directory.total_bytes.try_into().ok(),
            usable_bytes: directory.usable_bytes.try_into().ok(),
        });
    }
}

impl Console {
    pub(super) async fn sizes(&self, image: &Image) -> Arc<Sizes> {
        let mut kept = self.sizes.lock().await;
        if let Some(sizes) = kept.as_ref().filter(|it| Instant::now() < it.fresh_until) {
            return sizes.clone();
        }
        let answers = self.ask_all(image, &DescribeLogDirsRequest::default().with_topics(None), 4).await;
        let fresh_until = Instant::now() + refresh_interval(image.partition_count());
        let mut sizes =
            Sizes { logs: HashMap::default(), disks: Vec::new(), problems: Problems::default(), fresh_until };
        for (broker, answer) in answers {
            let answer = answer.and_then(|it| check(broker, it.error_code).map(|()| it.results));
            for directory in sizes.problems.note(answer).unwrap_or_default() {
                sizes.add(image, broker, directory);
            }
        }
        kept.insert(Arc::new(sizes)).clone()
    }
}

pub(super) async fn disks(State(console): State<Arc<Console>>) -> Answer {
    let sizes = console.sizes(&*console.image()?).await;
    Ok(Json(json!({ "disks": sizes.disks, "problems": sizes.problems })))
}
