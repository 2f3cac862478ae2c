//! The APIs that the broker serves, a file for each.
//!
//! A handler runs on the connection's shard, and turns a request into a response; bad input gets an
//! error code. It asks [`Context::rights`] before anything else. A request's strings and bytes hold its frame in
//! memory, so a handler that waits long drops the request first. Produce and Fetch carry records, and go their own
//! ways: `connection::pipeline` and [`fetch`].

mod acl_fields;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alter_user_scram_credentials;
mod api_versions;
mod broker_loggers;
pub(crate) mod config_entries;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod context;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod envelope;
pub(crate) mod fetch;
mod find_coordinator;
mod group_fields;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
pub(crate) mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_fields;
mod offset_for_leader_epoch;
mod older;
mod partition_changes;
mod quota_fields;
mod reply;
mod roster;
pub(crate) mod sasl;
mod sync_group;
mod transaction_fields;
mod txn_offset_commit;
mod unregister_broker;
mod update_features;
mod write_txn_markers;

use std::ops::RangeInclusive;

use bytes::Bytes;
pub(crate) use context::Context;
pub(crate) use reply::topic_name;
use shardlog_cluster::access::Operation;
use shardlog_wire::frame::ResponseHead;
use shardlog_wire::{ApiKey, Malformed, guard};

use crate::security::On;

const API_VERSIONS: RangeInclusive<i16> = 0..=4;
const WRITE_TXN_MARKERS: RangeInclusive<i16> = 1..=1;

macro_rules! apis {
    ($($api:ident $versions:expr => $module:ident,)*) => {
        /// What ApiVersions offers.
        pub(crate) const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
            // Versions 0 to 2 are refused, as by Kafka 4; but unless they are offered, librdkafka
            // before 2.11.1 does not compress.
            (ApiKey::Produce, 0..=13),
            (ApiKey::Fetch, fetch::VERSIONS),
            (ApiKey::ApiVersions, API_VERSIONS),
            (ApiKey::SaslHandshake, sasl::HANDSHAKE_VERSIONS),
            (ApiKey::SaslAuthenticate, sasl::AUTHENTICATE_VERSIONS),
            (ApiKey::WriteTxnMarkers, WRITE_TXN_MARKERS),
            $((ApiKey::$api, $versions),)*
        ];

        /// Appends the response to a request. An error closes the connection.
        pub(crate) async fn dispatch(cx: &Context, head: ResponseHead, message: Bytes, out: &mut Vec<u8>) -> Result<(), Malformed> {
            match head.api {
                $(ApiKey::$api if $versions.contains(&head.version) => {
                    let mut response = $module::handle(cx, guard::decode(message, head.version)?).await;
                    response.throttle_time_ms = throttle_time_ms(cx, head);
                    head.put_response(out, &response)
                })*
                _ => {
                    // These do not tell a throttle time.
                    dispatch_plain(cx, head, message, out).await.map(|()| _ = throttle_time_ms(cx, head))
                }
            }
        }
    };
}

apis! {
    ListOffsets 1..=10 => list_offsets,
    Metadata 0..=13 => metadata,
    OffsetCommit 1..=9 => offset_commit,
    OffsetFetch 1..=9 => offset_fetch,
    FindCoordinator 0..=6 => find_coordinator,
    JoinGroup 0..=9 => join_group,
    Heartbeat 0..=4 => heartbeat,
    LeaveGroup 0..=5 => leave_group,
    SyncGroup 0..=5 => sync_group,
    DescribeGroups 0..=6 => describe_groups,
    ListGroups 0..=5 => list_groups,
    CreateTopics 2..=7 => create_topics,
    DeleteTopics 1..=6 => delete_topics,
    DeleteRecords 0..=2 => delete_records,
    InitProducerId 0..=5 => init_producer_id,
    OffsetForLeaderEpoch 2..=4 => offset_for_leader_epoch,
    AddPartitionsToTxn 0..=5 => add_partitions_to_txn,
    AddOffsetsToTxn 0..=4 => add_offsets_to_txn,
    EndTxn 0..=5 => end_txn,
    TxnOffsetCommit 0..=5 => txn_offset_commit,
    DescribeAcls 1..=3 => describe_acls,
    CreateAcls 1..=3 => create_acls,
    DeleteAcls 1..=3 => delete_acls,
    DescribeConfigs 0..=4 => describe_configs,
    AlterConfigs 0..=2 => alter_configs,
    AlterReplicaLogDirs 1..=2 => alter_replica_log_dirs,
    DescribeLogDirs 1..=4 => describe_log_dirs,
    CreatePartitions 0..=3 => create_partitions,
    DeleteGroups 0..=2 => delete_groups,
    ElectLeaders 0..=2 => elect_leaders,
    IncrementalAlterConfigs 0..=1 => incremental_alter_configs,
    AlterPartitionReassignments 0..=1 => alter_partition_reassignments,
    ListPartitionReassignments 0..=0 => list_partition_reassignments,
    OffsetDelete 0..=0 => offset_delete,
    DescribeClientQuotas 0..=1 => describe_client_quotas,
    AlterClientQuotas 0..=1 => alter_client_quotas,
    DescribeUserScramCredentials 0..=0 => describe_user_scram_credentials,
    AlterUserScramCredentials 0..=0 => alter_user_scram_credentials,
    UpdateFeatures 0..=2 => update_features,
    DescribeCluster 0..=2 => describe_cluster,
    DescribeProducers 0..=0 => describe_producers,
    UnregisterBroker 0..=0 => unregister_broker,
    DescribeTransactions 0..=0 => describe_transactions,
    ListTransactions 0..=2 => list_transactions,
    ConsumerGroupHeartbeat 0..=1 => consumer_group_heartbeat,
    ConsumerGroupDescribe 0..=1 => consumer_group_describe,
    ListConfigResources 0..=1 => list_config_resources,
    DescribeTopicPartitions 0..=0 => describe_topic_partitions,
}

pub(crate) fn unsupported(head: ResponseHead) -> Malformed {
    Malformed::new(format!("{:?} version {} is not served", head.api, head.version))
}

async fn dispatch_plain(
    cx: &Context,
    head: ResponseHead,
    message: Bytes,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    match head.api {
        ApiKey::ApiVersions => greet(cx, head, message, out).await,
        ApiKey::WriteTxnMarkers if WRITE_TXN_MARKERS.contains(&head.version) => head
            .put_response(out, &write_txn_markers::handle(cx, guard::decode(message, head.version)?).await),
        ApiKey::Envelope if head.version == 0 && !cx.config.cluster.etcd_endpoints.is_empty() => {
            head.put_response(out, &envelope::handle(cx, guard::decode(message, head.version)?).await)
        }
        _ if sasl::put_out_of_turn(head, out)? => Ok(()),
        _ => Err(unsupported(head)),
    }
}

/// Answers ApiVersions, which anybody may ask.
pub(crate) async fn greet(
    cx: &Context,
    head: ResponseHead,
    message: Bytes,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    if !API_VERSIONS.contains(&head.version) {
        return ResponseHead { version: 0, ..head }.put_response(out, &api_versions::too_new());
    }
    head.put_response(out, &api_versions::handle(cx, guard::decode(message, head.version)?).await)
}

fn throttle_time_ms(cx: &Context, head: ResponseHead) -> i32 {
    let brokers_send_it = matches!(
        (head.api, head.version),
        (ApiKey::ApiVersions | ApiKey::Envelope | ApiKey::WriteTxnMarkers, _)
            | (ApiKey::AddPartitionsToTxn, 4..)
    );
    if brokers_send_it && cx.rights.may(Operation::ClusterAction, On::Cluster) {
        return cx.allowance.waive();
    }
    cx.allowance.settle(&cx.shard, None, 0)
}
