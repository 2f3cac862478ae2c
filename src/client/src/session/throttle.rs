//! How long a reply asks its client to keep quiet (KIP-219).

use std::time::Duration;

use shardlog_wire::ApiKey;

use super::Reply;

impl Reply {
    /// How long the broker will take no further request, because of a quota. Produce has the time at the end of its
    /// response, so there, and for requests that this crate never sends, this is `None`.
    pub fn throttle(&self) -> Option<Duration> {
        first_version(self.api).filter(|&first| self.version >= first)?;
        throttle_of(i32::from_be_bytes(*self.message.first_chunk()?))
    }
}

pub(crate) fn throttle_of(throttle_time_ms: i32) -> Option<Duration> {
    (throttle_time_ms > 0).then(|| Duration::from_millis(throttle_time_ms as u64))
}

/// From this version on the response starts with the time, and the broker has not waited it out already.
fn first_version(api: ApiKey) -> Option<i16> {
    use ApiKey::*;
    Some(match api {
        Fetch => 8,
        Metadata => 6,
        OffsetCommit | OffsetFetch => 4,
        ListOffsets | JoinGroup | CreateTopics => 3,
        FindCoordinator | Heartbeat | LeaveGroup | SyncGroup | DescribeGroups | ListGroups | DeleteTopics
        | OffsetForLeaderEpoch | DescribeConfigs => 2,
        InitProducerId | CreatePartitions | DeleteGroups | DescribeLogDirs | CreateAcls | DescribeAcls
        | DeleteAcls => 1,
        ElectLeaders
        | IncrementalAlterConfigs
        | AlterPartitionReassignments
        | ListPartitionReassignments
        | DescribeClientQuotas
        | AlterClientQuotas
        | DescribeUserScramCredentials
        | AlterUserScramCredentials
        | DescribeCluster
        | DescribeProducers
        | DescribeTransactions
        | ListTransactions
        | UnregisterBroker
        | ConsumerGroupDescribe => 0,
        _ => return None,
    })
}
