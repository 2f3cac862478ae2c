//! Committed offsets under faults. Each commit is a new group's only one, so none can hide the loss of another.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, ensure};
use shardlog_harness::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use shardlog_harness::messages::{OffsetCommitRequest, OffsetFetchRequest};
use shardlog_harness::text;

use crate::admin::{ask, coordinator, succeeded};
use crate::clients::SYNCED_TOPIC;
use crate::cluster::Cluster;

pub struct Marks {
    stop: mpsc::Sender<()>,
    acknowledged: JoinHandle<Vec<i64>>,
}

impl Marks {
    pub fn start(brokers: Vec<String>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let goes_on =
            move |_: &i64| stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout);
        let commit_all =
            move || (0..).take_while(goes_on).filter(|&mark| commit(&brokers, mark).is_ok()).collect();
        Self { stop, acknowledged: std::thread::spawn(commit_all) }
    }

    /// Requires that every acknowledged commit stands, and gives their number.
    pub fn audit(self, cluster: &mut Cluster) -> Result<usize> {
        drop(self.stop);
        let (marks, brokers) = (self.acknowledged.join().unwrap(), cluster.addresses());
        for &mark in &marks {
            let found = cluster.until("a committed offset", |_| committed(&brokers, mark))?;
            ensure!(found == Some(mark), "lost: group mark-{mark} committed {mark}, and has {found:?}");
        }
        Ok(marks.len())
    }
}

fn locate(brokers: &[String], mark: i64) -> Result<(String, &str)> {
    let group = format!("mark-{mark}");
    let id = coordinator(&brokers[mark as usize % brokers.len()], 0, &group)?;
    Ok((group, &brokers[id]))
}

fn commit(brokers: &[String], mark: i64) -> Result<()> {
    let (group, address) = locate(brokers, mark)?;
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(mark);
    let topic =
        OffsetCommitRequestTopic::default().with_name(text(SYNCED_TOPIC)).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(text(&group)).with_topics(vec![topic]);
    succeeded(ask(address, 8, &request)?.topics[0].partitions[0].error_code)
}

fn committed(brokers: &[String], mark: i64) -> Result<Option<i64>> {
    let (group, address) = locate(brokers, mark)?;
    let reply =
        ask(address, 7, &OffsetFetchRequest::default().with_group_id(text(&group)).with_topics(None))?;
    succeeded(reply.error_code)?;
    Ok(reply.topics.first().map(|topic| topic.partitions[0].committed_offset))
}
