//! Why an operation was refused, or did not finish.

use std::fmt::Display;

use shardlog_client::{BrokerId, TopicPartition};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Client(#[from] shardlog_client::Error),
    #[error("the cluster has no broker {broker}; it has {}", listed(known))]
    UnknownBroker { broker: BrokerId, known: Vec<BrokerId> },
    #[error("topic {topic:?} has partitions 0 to {last}, not {partition}")]
    UnknownPartition { topic: String, partition: i32, last: i32 },
    #[error("a partition's replicas must be one or more brokers, each named once")]
    BadReplicas,
    #[error("broker {0} is down; start it or decommission it first")]
    BrokerDown(BrokerId),
    #[error(
        "topic {topic:?} needs {factor} replica(s), but only {brokers} broker(s) can hold one; add a broker, \
         or choose a lower replication factor for it"
    )]
    TooFewBrokers { topic: String, factor: usize, brokers: usize },
    #[error(
        "{partition} has no leader to copy its records from; start one of its brokers ({}), hold an unclean \
         election, or delete the topic",
        listed(replicas)
    )]
    NoLeader { partition: TopicPartition, replicas: Vec<BrokerId> },
    #[error("no running broker would be left; add one first")]
    LastBroker,
    #[error("{refused} of {asked} partition(s) were refused, such as {first}")]
    Refused { refused: usize, asked: usize, first: shardlog_client::Error },
    #[error("the reassignment of {0} was cancelled or replaced by somebody else")]
    Overruled(TopicPartition),
    #[error("new partitions keep being placed on broker(s) {}; run this again when fewer topics are being created", listed(.0))]
    Refilled(Vec<BrokerId>),
    #[error(
        "broker {broker} is in maintenance but still leads {partition}; check the controller's log, and run this again"
    )]
    NotDrained { broker: BrokerId, partition: TopicPartition },
    #[error("the cluster has no controller to hand partitions over; check etcd, and ask again")]
    NoController,
    #[error(
        "the controller is Apache Kafka's or an older shardlog's, and has no maintenance mode; go on without it, \
         since a broker also hands its partitions over as it stops"
    )]
    NoMaintenance,
}

fn listed(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// Fails if any of these outcomes is a refusal.
pub(crate) fn require_success(
    outcomes: impl ExactSizeIterator<Item = shardlog_client::Result<()>>,
) -> Result<()> {
    let asked = outcomes.len();
    let mut refusals = outcomes.filter_map(Result::err);
    refusals
        .next()
        .map_or(Ok(()), |first| Err(Error::Refused { refused: 1 + refusals.count(), asked, first }))
}
