//! What a cluster's live brokers say of it, once they agree, and what their disks hold.

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, FindCoordinatorRequest};

use crate::{Cluster, Connection, request, text, wait_to_see};

/// A partition, as Metadata describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    /// The preferred leader first.
    pub replicas: Vec<i32>,
    /// Sorted.
    pub isr: Vec<i32>,
}

impl Placement {
    fn of(partition: &MetadataResponsePartition) -> Self {
        let ids = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
        let mut isr = ids(&partition.isr_nodes);
        isr.sort();
        let leader = Some(partition.leader_id.0).filter(|id| *id >= 0);
        Self { leader, leader_epoch: partition.leader_epoch, replicas: ids(&partition.replica_nodes), isr }
    }

    /// Whether it has a leader, and every replica is in the ISR.
    pub fn is_in_sync(&self) -> bool {
        self.leader.is_some() && self.replicas.iter().all(|id| self.isr.contains(id))
    }
}

impl Connection {
    /// A topic's partitions in order, as this broker sees them now. None, if it does not know the topic.
    #[track_caller]
    pub fn placements(&mut self, topic: &str) -> Vec<Placement> {
        let mut partitions = self.metadata(topic).partitions;
        partitions.sort_by_key(|partition| partition.partition_index);
        partitions.iter().map(Placement::of).collect()
    }
}

impl Cluster {
    /// Waits until every live broker gives `ask` the same answer, and that is `wanted`.
    #[track_caller]
    pub fn agree<T: std::fmt::Debug + PartialEq>(
        &self,
        what: &str,
        ask: impl Fn(&mut Connection) -> T,
        wanted: impl Fn(&T) -> bool,
    ) -> T {
        let mut connections: Vec<_> = self.live().into_iter().map(|id| self[id].connect()).collect();
        let look = || connections.iter_mut().map(&ask).collect::<Vec<_>>();
        wait_to_see(what, look, |all| all.iter().all(|one| *one == all[0]) && wanted(&all[0])).remove(0)
    }

    /// The ids in one broker's Metadata, sorted.
    #[track_caller]
    pub fn brokers_known_to(&self, id: i32) -> Vec<i32> {
        let brokers = self[id].connect().call(&request::metadata(&[])).brokers;
        let mut ids: Vec<_> = brokers.iter().map(|broker| broker.node_id.0).collect();
        ids.sort();
        ids
    }

    /// Waits until a live broker is the controller.
    #[track_caller]
    pub fn controller(&self) -> i32 {
        let ask =
            |connection: &mut Connection| connection.call(&DescribeClusterRequest::default()).controller_id.0;
        self.agree("a live controller", ask, |id| self.live().contains(id))
    }

    /// Waits until a live broker is the group's coordinator. It may still be loading.
    #[track_caller]
    pub fn coordinator(&self, group: &str) -> i32 {
        let find = FindCoordinatorRequest::default().with_key(text(group));
        let ask = |connection: &mut Connection| connection.call_at(3, &find).node_id.0;
        self.agree("a live coordinator", ask, |id| self.live().contains(id))
    }

    /// Waits until the topic exists, and its partitions are as `wanted`.
    #[track_caller]
    pub fn wait_for_topic(
        &self,
        topic: &str,
        what: &str,
        wanted: impl Fn(&[Placement]) -> bool,
    ) -> Vec<Placement> {
        let what = format!("{what}, in topic {topic}");
        self.agree(&what, |connection| connection.placements(topic), |all| !all.is_empty() && wanted(all))
    }

    #[track_caller]
    pub fn wait_for_partition(
        &self,
        topic: &str,
        partition: i32,
        what: &str,
        wanted: impl Fn(&Placement) -> bool,
    ) -> Placement {
        let ask =
            |connection: &mut Connection| connection.placements(topic).into_iter().nth(partition as usize);
        let what = format!("{what}, in {topic}-{partition}");
        self.agree(&what, ask, |placement| placement.as_ref().is_some_and(&wanted)).unwrap()
    }

    #[track_caller]
    pub fn placements(&self, topic: &str) -> Vec<Placement> {
        self.wait_for_topic(topic, "agreement", |_| true)
    }

    #[track_caller]
    pub fn placement(&self, topic: &str, partition: i32) -> Placement {
        self.wait_for_partition(topic, partition, "agreement", |_| true)
    }

    /// Waits until a live broker leads the partition.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: i32) -> i32 {
        let is_led = |placement: &Placement| placement.leader.is_some_and(|id| self.live().contains(&id));
        self.wait_for_partition(topic, partition, "a live leader", is_led).leader.unwrap()
    }

    /// `isr` is sorted.
    #[track_caller]
    pub fn wait_for_isr(&self, topic: &str, partition: i32, isr: &[i32]) -> Placement {
        self.wait_for_partition(topic, partition, &format!("the ISR {isr:?}"), |found| found.isr == isr)
    }

    /// Waits until every partition has a leader, and all of its replicas in the ISR.
    #[track_caller]
    pub fn wait_until_in_sync(&self, topic: &str) -> Vec<Placement> {
        self.wait_for_topic(topic, "full ISRs", |all| all.iter().all(Placement::is_in_sync))
    }

    /// Waits until the topic is in sync, and the segments of each partition's replicas hold the same bytes.
    #[track_caller]
    pub fn wait_until_identical(&self, topic: &str) {
        for (partition, placement) in (0..).zip(self.wait_until_in_sync(topic)) {
            let look = || {
                let logs: Vec<_> =
                    placement.replicas.iter().map(|&id| self[id].log_bytes(topic, partition)).collect();
                (logs.iter().map(Vec::len).collect::<Vec<_>>(), logs.iter().all(|log| *log == logs[0]))
            };
            let what =
                format!("equal logs of {topic}-{partition} on {:?} (sizes, equal)", placement.replicas);
            wait_to_see(&what, look, |(_, equal)| *equal);
        }
    }
}
