//! What a shard counts.

use std::sync::atomic::Ordering;
use std::time::Duration;

use shardlog_shards::meter;

use super::Shard;

/// The first few are levels; the rest only grow.
#[derive(Clone, Debug, Default)]
pub struct ShardStats {
    pub numa_node: u64,
    pub partitions: u64,
    pub offline_partitions: u64,
    pub damaged_partitions: u64,
    pub led_partitions: u64,
    /// Those led here whose ISRs lack a replica.
    pub under_replicated_partitions: u64,
    /// Those led here that refuse `acks=all`.
    pub under_min_isr_partitions: u64,
    pub connections: u64,
    /// In the page cache, and not yet handed to the disk.
    pub dirty_bytes: u64,
    /// Of this shard's connections' batches that have not been written yet.
    pub queued_append_bytes: u64,
    pub waiting_fetches: u64,

    pub busy_time: Duration,
    pub cpu_time: Duration,
    pub requests: u64,
    /// Those that needed another shard.
    pub crossed_requests: u64,
    /// Partitions that left for another shard.
    pub partitions_moved: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    /// Connections that left for the shard that owns their traffic.
    pub connections_moved: u64,
    pub cross_shard_messages: u64,
    pub appended_records: u64,
    pub written_bytes: u64,
    /// Writes to logs, each of one or more batches.
    pub writes: u64,
    /// Those that `flush.messages`, `flush.ms` or write-behind asked for.
    pub syncs: u64,
    /// Fetches that had to wait for a file to be opened or read.
    pub cold_reads: u64,
    pub replicated_bytes: u64,
    pub truncations: u64,
    pub isr_proposals: u64,
    pub checkpoints: u64,
    /// Passes that ran to their end.
    pub compactions: u64,
    pub recovery_scanned_bytes: u64,
    pub storage_errors: u64,
    /// With SASL, renewals too.
    pub logins: u64,
    /// TLS handshakes too.
    pub failed_logins: u64,
    pub denials: u64,
    /// By the limits on connections.
    pub refused_connections: u64,
    /// The pauses that quotas called for.
    pub throttle_time: Duration,
}

impl Shard {
    /// Without the figures that take a look at each replica.
    pub(super) fn counts(&self) -> ShardStats {
        ShardStats {
            numa_node: shardlog_shards::numa::current_node() as u64,
            partitions: self.replicas.borrow().len() as u64,
            offline_partitions: self.offline.borrow().len() as u64,
            connections: self.resources.connections_on[self.id().index()].load(Ordering::Relaxed) as u64,
            dirty_bytes: self.dirty_count(),
            cross_shard_messages: self.peers.posted(),
            queued_append_bytes: self.appends.in_flight_bytes.get() as u64,
            waiting_fetches: self.reads.waiting() as u64,
            busy_time: meter::busy_time(),
            cpu_time: meter::cpu_time(),
            ..self.counters.borrow().clone()
        }
    }

    pub fn stats(&self) -> ShardStats {
        let mut stats = self.counts();
        stats.damaged_partitions = self.of_damaged(|_| Some(())).len() as u64;
        for replica in self.replicas.borrow().values() {
            let (Ok(leader), partition) = (replica.role.leader(), replica.partition()) else { continue };
            stats.led_partitions += 1;
            // Replicas that are being added do not count.
            stats.under_replicated_partitions +=
                u64::from(partition.isr.len() < partition.min_isr(usize::MAX));
            stats.under_min_isr_partitions += u64::from(!leader.has_enough_replicas());
        }
        stats
    }
}
