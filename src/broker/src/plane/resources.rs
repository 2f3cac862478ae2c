//! What the shards share: helper threads, and the split of descriptors and memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use shardlog_cluster::ControllerHandle;
use shardlog_log::{LocalDisk, Storage, StorageLimits};
use shardlog_shards::host::Urgency;
use shardlog_shards::{Budget, Pool, ShardId, direct, host};

use super::pools::{COMMON, Pools};
use super::{Disks, Lease, PlaneError, Relocations, Throttle};
use crate::config::Config;
use crate::security::{Buckets, Gate};

/// Jobs that may hold a file, beyond those cached, until their shard takes it.
const OPENING_FILES: usize = 32;
/// For those, the pools' threads, the HTTP listener's connections, the store and the listeners.
const SPARE_DESCRIPTORS: usize = 160;
/// Its rings, its wake-up descriptors, and the files of its ring's operations.
const DESCRIPTORS_PER_SHARD: usize = 10;
const FEWEST_SHARED_DESCRIPTORS: usize = 64;
/// Where descriptors are scarce, ranges beyond this are worth less than open segment files.
const USUAL_RANGES_PER_SHARD: usize = 256;
/// At two mappings each, well below the kernel's default of 65,530.
const MAPPED_INDEXES: usize = 8192;
const PRODUCERS: usize = 1_000_000;
const FETCH_SESSION_PARTITIONS: usize = 1_000_000;
const LARGE_REPLY_BYTES: usize = 256 << 20;
const PEER_FRAMES_BYTES: usize = 64 << 20;
const REQUEST_BYTES_PER_SHARD: usize = 32 << 20;

pub(crate) struct Resources {
    pub config: Arc<Config>,
    pub controller: ControllerHandle,
    pub storage: Arc<Storage>,
    pub disks: Disks,
    pub pools: Pools,
    /// Written for a move, and read by those who must meet each partition once.
    pub stillness: tokio::sync::RwLock<()>,

    // Apart, so that no kind of slow work holds up another.
    /// What producers wait for: opening, rolling and syncing.
    pub file_pool: Pool,
    /// What consumers wait for: cold reads and lookups by time.
    pub read_pool: Pool,
    /// Checkpoints and deletions.
    pub background_pool: Pool,
    /// Batches too costly to check on a shard. One thread, as each may take much memory.
    pub batch_pool: Pool,
    pub cleaner_pool: Pool,
    /// Looks up other brokers' addresses, and computes the handshakes and logins with them.
    pub name_pool: Pool,
    /// The cryptography of handshakes and logins. However many come, connected clients go first.
    pub login_pool: Pool,
    /// The same, for a listener that is kept for brokers.
    pub broker_login_pool: Pool,

    pub gate: Gate,
    pub buckets: Buckets,
    pub connections: Budget,
    pub connections_on: Box<[AtomicUsize]>,
    pub opening_files: Budget,
    /// The file ranges that one shard may have on their way to readers, each holding its file open.
    pub ranges_per_shard: usize,
    /// What one shard may hold of frames that are arriving, and again of batches that await their
    /// writes.
    pub request_bytes_per_shard: usize,
    /// For frames too large for a shard's own budget.
    pub huge_frames: Budget,
    /// For large Fetch and Envelope frames.
    pub peer_frames: Budget,
    pub large_replies: Budget,
    pub fetch_sessions: Budget,
    pub fetch_session_partitions: Budget,
    /// Followers have their own, so that consumers cannot leave them without sessions.
    pub follower_session_partitions: Budget,
    /// One pass at a time, so one table of keys.
    pub cleaner: Budget,
    /// One at a time, as a follower that dies stalls in all its partitions at once.
    pub stall_checks: Budget,
    pub group_memory: shardlog_coordinator::Budget,

    /// One shard's dirty page cache at which write-behind starts. At twice this, producers wait.
    pub write_behind_bytes: u64,
    /// How many shards have that much. They share the disk, so then all producers wait.
    pub congested_shards: AtomicUsize,
    /// How many have an eighth of the first amount, and so count as writing much.
    pub writing_shards: AtomicUsize,
    pub stopping: AtomicBool,

    pub relocations: Relocations,
    pub lease: Lease,
    pub leader_throttle: Throttle,
    pub follower_throttle: Throttle,
}

impl Resources {
    pub fn new(
        config: Arc<Config>,
        controller: ControllerHandle,
        cpus: &[usize],
        shards: usize,
    ) -> Result<Self, PlaneError> {
        let (found, fixed) =
            (host::raise_descriptor_limit()?, SPARE_DESCRIPTORS + DESCRIPTORS_PER_SHARD * shards);
        let Some(shared) = found.checked_sub(fixed).filter(|&shared| shared >= FEWEST_SHARED_DESCRIPTORS)
        else {
            return Err(PlaneError::Descriptors { found, shards, needed: fixed + FEWEST_SHARED_DESCRIPTORS });
        };
        if let Some(dir) = config
            .log_dirs
            .iter()
            .find(|dir| config.direct_cache_bytes.is_some() && direct::is_refused_in(dir))
        {
            return Err(PlaneError::NoDirectIo(dir.clone()));
        }
        let ranges = (USUAL_RANGES_PER_SHARD * shards).clamp(shared / 16, shared / 8);
        let open_files = shared / 2 + shared / 8 - ranges;
        let sockets = shared - open_files - ranges;
        let connections = Budget::new(sockets);
        // A third of the kernel's own threshold, so that twice this is still short of it.
        let write_behind_bytes =
            host::dirty_background_bytes().map_or(256 << 20, |bytes| (bytes / 3).min(1 << 30));
        let request_bytes = config.queued_max_request_bytes.map(|bytes| bytes / 2 / shards);
        Ok(Self {
            storage: Storage::new(
                LocalDisk,
                StorageLimits {
                    open_files,
                    mapped_indexes: MAPPED_INDEXES,
                    producers: PRODUCERS,
                    direct_read_bytes: config.direct_cache_bytes,
                },
            ),
            disks: Disks::new(&config),
            pools: Pools::new(&config.balancing.reserved, shards)?,
            stillness: Default::default(),
            file_pool: Pool::start("files", 4 + shards.min(12), cpus, Urgency::Ordinary)?,
            read_pool: Pool::start("reads", 4 + shards.min(12), cpus, Urgency::Ordinary)?,
            background_pool: Pool::start("background", 4, cpus, Urgency::Background)?,
            batch_pool: Pool::start("batches", 1, cpus, Urgency::Ordinary)?,
            cleaner_pool: Pool::start("cleaner", 1, cpus, Urgency::Background)?,
            name_pool: Pool::start("names", 1, cpus, Urgency::Ordinary)?,
            login_pool: Pool::start("logins", shards.div_ceil(4), cpus, Urgency::Background)?,
            broker_login_pool: Pool::start("logins", 1, cpus, Urgency::Background)?,
            gate: Gate::new(connections.clone(), sockets),
            buckets: Buckets::new(config.security.quota_window),
            connections,
            connections_on: (0..shards).map(|_| AtomicUsize::new(0)).collect(),
            opening_files: Budget::new(OPENING_FILES),
            ranges_per_shard: ranges / shards,
            request_bytes_per_shard: request_bytes.unwrap_or(REQUEST_BYTES_PER_SHARD).max(1),
            huge_frames: Budget::new(config.socket_request_max_bytes),
            peer_frames: Budget::new(PEER_FRAMES_BYTES),
            large_replies: Budget::new(LARGE_REPLY_BYTES),
            fetch_sessions: Budget::new(config.fetch_session_slots),
            fetch_session_partitions: Budget::new(FETCH_SESSION_PARTITIONS),
            follower_session_partitions: Budget::new(FETCH_SESSION_PARTITIONS),
            cleaner: Budget::new(1),
            stall_checks: Budget::new(1),
            group_memory: shardlog_coordinator::Budget::new(config.groups.coordinator_max_bytes),
            write_behind_bytes: (write_behind_bytes / shards as u64).max(4 << 20),
            congested_shards: AtomicUsize::new(0),
            writing_shards: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
            relocations: Relocations::default(),
            lease: Lease::lapsed(),
            leader_throttle: Throttle::default(),
            follower_throttle: Throttle::default(),
            config,
            controller,
        })
    }

    /// The shard with the fewest connections, of those that are not reserved.
    pub fn emptiest_shard(&self) -> ShardId {
        let connections = |shard: &&ShardId| self.connections_on[shard.index()].load(Ordering::Relaxed);
        *self.pools.all[COMMON].iter().min_by_key(connections).expect("no pool is empty")
    }
}
