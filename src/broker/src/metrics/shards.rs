//! One series for each shard.

use prometheus_client::registry::Registry;

use super::sheet::{Sheet, labels};
use crate::plane::Overview;
use crate::shard::ShardStats;

/// A metric's name, its help, and its value.
type ShardMetric = (&'static str, &'static str, fn(&ShardStats) -> u64);

const SHARD_GAUGES: &[ShardMetric] = &[
    ("numa_node", "The NUMA node of its CPU and memory", |it| it.numa_node),
    ("partitions", "Partitions served", |it| it.partitions),
    ("offline_partitions", "Partitions whose logs cannot be used", |it| it.offline_partitions),
    ("damaged_partitions", "Partitions that serve from a damaged log", |it| it.damaged_partitions),
    ("led_partitions", "Partitions led", |it| it.led_partitions),
    ("under_replicated_partitions", "Partitions led whose ISRs lack a replica", |it| {
        it.under_replicated_partitions
    }),
    ("under_min_isr_partitions", "Partitions led that refuse acks=all", |it| it.under_min_isr_partitions),
    ("connections", "Open client connections", |it| it.connections),
    ("dirty_bytes", "Bytes written and not yet handed to the disk", |it| it.dirty_bytes),
    ("queued_append_bytes", "Bytes of batches received and not yet written", |it| it.queued_append_bytes),
    ("waiting_fetches", "Fetches that wait for records", |it| it.waiting_fetches),
];

const SHARD_COUNTERS: &[ShardMetric] = &[
    ("requests", "Requests received", |it| it.requests),
    ("crossed_requests", "Requests that needed another shard", |it| it.crossed_requests),
    ("partitions_moved", "Partitions that left for another shard", |it| it.partitions_moved),
    ("received_bytes", "Bytes read from clients", |it| it.received_bytes),
    ("sent_bytes", "Bytes sent to clients", |it| it.sent_bytes),
    ("connections_moved", "Connections that left for another shard", |it| it.connections_moved),
    ("cross_shard_messages", "Messages sent to other shards", |it| it.cross_shard_messages),
    ("appended_records", "Records appended", |it| it.appended_records),
    ("written_bytes", "Bytes written to logs", |it| it.written_bytes),
    ("writes", "Writes to logs, each of one or more batches", |it| it.writes),
    ("syncs", "Syncs of logs, apart from checkpoints", |it| it.syncs),
    ("cold_reads", "Fetches that waited for the disk", |it| it.cold_reads),
    ("replicated_bytes", "Bytes of records fetched from leaders", |it| it.replicated_bytes),
    ("truncations", "Logs cut to match their leaders'", |it| it.truncations),
    ("isr_proposals", "Changes of ISRs proposed", |it| it.isr_proposals),
    ("checkpoints", "Checkpoints of logs", |it| it.checkpoints),
    ("compactions", "Compaction passes finished", |it| it.compactions),
    ("recovery_scanned_bytes", "Bytes scanned to recover logs", |it| it.recovery_scanned_bytes),
    ("storage_errors", "Failed operations on logs", |it| it.storage_errors),
    ("logins", "SASL logins, renewals included", |it| it.logins),
    ("failed_logins", "Failed TLS handshakes and SASL logins", |it| it.failed_logins),
    ("denials", "Operations that the ACLs denied", |it| it.denials),
    ("refused_connections", "Connections refused by a limit on their number", |it| it.refused_connections),
];

type Figure<T> = (&'static str, &'static str, fn(&T) -> f64);

const SHARD_TIMES: &[Figure<ShardStats>] = &[
    ("busy_seconds", "Time with work to do, without spinning", |it| it.busy_time.as_secs_f64()),
    ("cpu_seconds", "CPU time, with spinning", |it| it.cpu_time.as_secs_f64()),
    ("throttle_seconds", "The pauses that quotas called for", |it| it.throttle_time.as_secs_f64()),
];

const SHARD_FIGURES: &[Figure<Overview>] = &[
    ("cpu", "The CPU that it is pinned to", |it| it.cpu as f64),
    ("mailbox_batches", "Batches of messages that it has yet to take", |it| it.mailbox as f64),
    ("longest_stall_seconds", "The longest run of one task in the last minute", |it| {
        it.rates.longest_stall_ms / 1e3
    }),
    ("hottest_partition_load", "The share of its time that its costliest partition takes", |it| {
        it.hottest.first().map_or(0.0, |hot| hot.rates.load)
    }),
];

pub(super) fn add(sheet: &mut Registry, shards: &[&ShardStats], overviews: &[Overview]) {
    let ids = || (0..shards.len()).map(|shard| labels([("shard", &shard)]));
    for &(name, help, value) in SHARD_FIGURES {
        sheet.gauges(name, help, ids().zip(overviews.iter().map(value)));
    }
    for &(name, help, value) in SHARD_TIMES {
        sheet.counters(name, help, ids().zip(shards.iter().copied().map(value)));
    }
    for &(name, help, value) in SHARD_GAUGES {
        sheet.gauges(name, help, ids().zip(shards.iter().copied().map(value)));
    }
    for &(name, help, value) in SHARD_COUNTERS {
        sheet.counters(name, help, ids().zip(shards.iter().copied().map(value)));
    }
}
