//! The blocking twins of the async clients.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::runtime::Runtime;
use crate::admin::{
    Abort, Acl, AclFilter, ClusterInfo, ConfigChange, ConfigEntry, ConfigResource, Election, FactorChange,
    GroupInfo, GroupListing, NewTopic, Outcomes, ProducerInfo, Quota, QuotaEntity, Reassignment,
    ScramCredential, ScramHash, TransactionFilter, TransactionInfo, TransactionListing,
};
use crate::{
    BrokerId, ClientConfig, ConsumerConfig, ConsumerRecord, Delivery, IsolationLevel, Offset, Offsets, Place,
    ProducerConfig, Record, Result, TopicInfo, TopicPartition,
};

/// Declares the twin of a client, with twins of these async methods. `$this` is their `self`.
macro_rules! blocking {
    ($client:ident($config:ty) { $(fn $method:ident([$($receiver:tt)*] $this:ident $(, $arg:ident: $kind:ty)*) -> $output:ty;)* }) => {
        #[doc = concat!("A [`", stringify!($client), "`](crate::", stringify!($client), ") whose calls block.")]
        #[derive(Debug)]
        pub struct $client {
            inner: crate::$client,
            runtime: Runtime,
        }

        impl $client {
            /// Fails without retrying if no bootstrap server can be reached.
            pub fn connect(config: $config) -> Result<Self> {
                let runtime = Runtime::start()?;
                Ok(Self { inner: runtime.block_on(crate::$client::connect(config))?, runtime })
            }

            $(
                #[doc = concat!("See [`crate::", stringify!($client), "::", stringify!($method), "`].")]
                pub fn $method($($receiver)* $this $(, $arg: $kind)*) -> Result<$output> {
                    $this.runtime.block_on($this.inner.$method($($arg),*))
                }
            )*
        }
    };
}

blocking!(Producer(ProducerConfig) {
    fn flush([&] self) -> ();
    fn close([] self) -> ();
});

impl Producer {
    /// See [`crate::Producer::send`]. [`Delivery::wait`] blocks for the outcome.
    #[inline]
    pub fn send(&self, record: Record<'_>) -> Result<Delivery> {
        self.inner.send_at_once(&record).map_or_else(|| self.runtime.block_on(self.inner.send(record)), Ok)
    }

    /// See [`crate::Producer::buffered_bytes`].
    pub fn buffered_bytes(&self) -> usize {
        self.inner.buffered_bytes()
    }
}

blocking!(Consumer(ConsumerConfig) {
    fn subscribe([&mut] self, topics: impl IntoIterator<Item = impl Into<String>>) -> ();
    fn assign([&mut] self, partitions: impl IntoIterator<Item = TopicPartition>) -> ();
    fn unsubscribe([&mut] self) -> ();
    fn poll([&mut] self, wait: Duration) -> Vec<ConsumerRecord>;
    fn poll_at_most([&mut] self, limit: usize, wait: Duration) -> Vec<ConsumerRecord>;
    fn position([&mut] self, partition: &TopicPartition) -> Offset;
    fn commit([&mut] self) -> ();
    fn commit_offsets([&mut] self, offsets: &Offsets) -> ();
    fn committed([&] self) -> Offsets;
    fn close([] self) -> ();
});

impl Consumer {
    /// See [`crate::Consumer::assignment`].
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.inner.assignment()
    }

    /// See [`crate::Consumer::is_joining`].
    pub fn is_joining(&self) -> bool {
        self.inner.is_joining()
    }

    /// See [`crate::Consumer::seek`].
    pub fn seek(&mut self, partition: &TopicPartition, place: Place) -> Result<()> {
        self.inner.seek(partition, place)
    }
}

blocking!(Admin(ClientConfig) {
    fn create_topic([&] self, topic: &NewTopic) -> TopicInfo;
    fn create_partitions([&] self, name: &str, total: i32) -> TopicInfo;
    fn validate_partitions([&] self, name: &str, total: i32) -> ();
    fn delete_topic([&] self, name: &str) -> ();
    fn list_topics([&] self) -> Vec<TopicInfo>;
    fn describe_topic([&] self, name: &str) -> TopicInfo;
    fn list_offsets([&] self, partitions: &[TopicPartition], place: Place) -> Offsets;
    fn list_offsets_with([&] self, partitions: &[TopicPartition], place: Place, isolation: IsolationLevel) -> Offsets;
    fn describe_configs([&] self, resource: &ConfigResource) -> Vec<ConfigEntry>;
    fn alter_configs([&] self, resource: &ConfigResource, changes: &[ConfigChange]) -> ();
    fn list_groups([&] self) -> Vec<GroupListing>;
    fn describe_group([&] self, id: &str) -> GroupInfo;
    fn group_offsets([&] self, id: &str) -> Offsets;
    fn set_group_offsets([&] self, id: &str, offsets: &Offsets) -> ();
    fn delete_group([&] self, id: &str) -> ();
    fn list_transactions([&] self, filter: &TransactionFilter) -> Vec<TransactionListing>;
    fn describe_transaction([&] self, id: &str) -> TransactionInfo;
    fn describe_producers([&] self, partition: &TopicPartition) -> Vec<ProducerInfo>;
    fn abort_transaction([&] self, partition: &TopicPartition, start: Offset, abort: Abort) -> ProducerInfo;
    fn describe_cluster([&] self) -> ClusterInfo;
    fn replica_sizes([&] self, broker: BrokerId) -> BTreeMap<TopicPartition, u64>;
    fn begin_maintenance([&] self, broker: BrokerId) -> ();
    fn end_maintenance([&] self, broker: BrokerId) -> ();
    fn brokers_in_maintenance([&] self) -> BTreeSet<BrokerId>;
    fn min_insync_replicas([&] self, topics: &[Arc<str>]) -> BTreeMap<String, usize>;
    fn unregister_broker([&] self, broker: BrokerId) -> ();
    fn reassign_partitions([&] self, targets: &BTreeMap<TopicPartition, Vec<BrokerId>>, factor: FactorChange) -> Outcomes;
    fn cancel_reassignments([&] self, partitions: &[TopicPartition]) -> Outcomes;
    fn list_reassignments([&] self) -> BTreeMap<TopicPartition, Reassignment>;
    fn elect_leaders([&] self, election: Election, partitions: &[TopicPartition]) -> Outcomes;
    fn throttle_reassignments([&] self, reassignments: &BTreeMap<TopicPartition, Reassignment>, bytes_per_second: u64) -> ();
    fn throttle([&] self) -> Option<u64>;
    fn remove_throttles([&] self) -> ();
    fn create_acls([&] self, acls: &[Acl]) -> ();
    fn describe_acls([&] self, filter: &AclFilter) -> Vec<Acl>;
    fn delete_acls([&] self, filters: &[AclFilter]) -> Vec<Acl>;
    fn list_scram_credentials([&] self) -> Vec<ScramCredential>;
    fn set_scram_credential([&] self, credential: &ScramCredential, password: &str) -> ();
    fn delete_scram_credential([&] self, user: &str, hash: ScramHash) -> ();
    fn list_quotas([&] self) -> Vec<Quota>;
    fn alter_quotas([&] self, entity: &QuotaEntity, changes: &[(&str, Option<f64>)]) -> ();
});
