//! How a group's leader shares out partitions, and the messages in which members of any client
//! library tell each other their subscriptions and assignments.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use shardlog_wire::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
};
use shardlog_wire::{Decodable, Encodable, Malformed, guard};

use crate::metadata::by_topic;
use crate::{Result, TopicPartition, text};

/// A way to share a group's partitions. A group uses one that all its members offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Each topic is cut into runs, so one member gets the same partitions of topics of equal size.
    Range,
    /// The partitions of all topics are dealt out one at a time.
    RoundRobin,
}

impl Assignor {
    /// Its name in the protocol.
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
        }
    }

    /// The partitions of each of `members`, given the topics that each wants and each topic's size.
    pub(super) fn assign(
        self,
        members: &[BTreeSet<String>],
        sizes: &BTreeMap<String, usize>,
    ) -> Vec<Vec<TopicPartition>> {
        let mut shares = vec![Vec::new(); members.len()];
        let mut next_member = 0;
        for (topic, &size) in sizes {
            let takers: Vec<usize> =
                (0..members.len()).filter(|&member| members[member].contains(topic)).collect();
            let owners: Vec<usize> = match self {
                Self::Range => {
                    let run = |place| size / takers.len() + usize::from(place < size % takers.len());
                    takers
                        .iter()
                        .enumerate()
                        .flat_map(|(place, &member)| std::iter::repeat_n(member, run(place)))
                        .collect()
                }
                Self::RoundRobin => {
                    let first = takers.partition_point(|&member| member < next_member);
                    takers.iter().copied().cycle().skip(first).take(size).collect()
                }
            };
            next_member = owners.last().map_or(next_member, |last| last + 1);
            for (owner, partition) in owners.into_iter().zip(0..) {
                shares[owner].push(TopicPartition::new(topic.as_str(), partition));
            }
        }
        shares
    }
}

/// Later versions only add fields at the end, for assignors other than ours. So version 0 is all that
/// we write, and all that we read of any.
const VERSION: i16 = 0;

fn encode(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    message.encode(&mut bytes, VERSION).map_err(|error| Malformed::new(error.to_string()))?;
    Ok(bytes.into())
}

/// No bytes stand for an empty message.
fn decode<T: Decodable + Default>(bytes: &Bytes) -> Result<T> {
    Ok(if bytes.len() < 2 { T::default() } else { guard::decode(bytes.slice(2..), VERSION)? })
}

pub(super) fn encode_subscription(topics: &BTreeSet<String>) -> Result<Bytes> {
    encode(
        &ConsumerProtocolSubscription::default()
            .with_topics(topics.iter().map(|topic| text(topic)).collect()),
    )
}

pub(super) fn decode_subscription(bytes: &Bytes) -> Result<BTreeSet<String>> {
    Ok(decode::<ConsumerProtocolSubscription>(bytes)?.topics.iter().map(ToString::to_string).collect())
}

pub(super) fn encode_assignment(partitions: &[TopicPartition]) -> Result<Bytes> {
    let topics = by_topic(partitions.iter().map(|one| (one, one.partition))).map(|(name, indexes)| {
        consumer_protocol_assignment::TopicPartition::default().with_topic(name).with_partitions(indexes)
    });
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
}

pub(crate) fn decode_assignment(bytes: &Bytes) -> Result<Vec<TopicPartition>> {
    let mut partitions = Vec::new();
    for entry in decode::<ConsumerProtocolAssignment>(bytes)?.assigned_partitions {
        let topic = std::sync::Arc::<str>::from(entry.topic.as_str());
        partitions
            .extend(entry.partitions.into_iter().map(|index| TopicPartition::new(topic.clone(), index)));
    }
    partitions.sort();
    Ok(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each member is the letters of its topics.
    fn shares(assignor: Assignor, members: &[&str], sizes: &[(&str, usize)]) -> Vec<String> {
        let members: Vec<_> =
            members.iter().map(|topics| topics.chars().map(String::from).collect()).collect();
        let sizes = sizes.iter().map(|&(topic, size)| (topic.to_owned(), size)).collect();
        let list =
            |share: Vec<TopicPartition>| share.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        assignor.assign(&members, &sizes).into_iter().map(list).collect()
    }

    #[test]
    fn range_gives_the_first_members_the_longer_runs() {
        let found = shares(Assignor::Range, &["ab", "ab"], &[("a", 3), ("b", 3), ("unwanted", 2)]);
        assert_eq!(found, ["a-0 a-1 b-0 b-1", "a-2 b-2"]);
        assert_eq!(shares(Assignor::Range, &["a", "a"], &[("a", 1)]), ["a-0", ""]);
    }

    #[test]
    fn round_robin_deals_across_topics_to_those_who_want_them() {
        assert_eq!(
            shares(Assignor::RoundRobin, &["ab", "ab"], &[("a", 3), ("b", 3)]),
            ["a-0 a-2 b-1", "a-1 b-0 b-2"]
        );
        let found =
            shares(Assignor::RoundRobin, &["a", "ab", "abc"], &[("a", 1), ("b", 2), ("c", 3), ("d", 1)]);
        assert_eq!(found, ["a-0", "b-0", "b-1 c-0 c-1 c-2"]);
    }

    #[test]
    fn a_newer_subscription_is_read_for_its_topics() {
        let mut bytes = vec![0, 3];
        let subscription = ConsumerProtocolSubscription::default().with_topics(vec![text("t")]);
        subscription.with_rack_id(Some(text("rack"))).encode(&mut bytes, 3).unwrap();
        assert_eq!(decode_subscription(&bytes.into()).unwrap(), ["t".to_owned()].into());
    }
}
