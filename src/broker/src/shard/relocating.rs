//! A shard's part in moving a log to another data directory. The caller has the log's maintenance turn.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use shardlog_cluster::PartitionId;
use shardlog_log::Directory;
use shardlog_shards::task;
use shardlog_wire::ErrorCode;

use super::Shard;
use super::write::Writing;

impl Shard {
    pub async fn seal(self: Rc<Self>, id: PartitionId) -> Result<(), ErrorCode> {
        self.with_replica(id, |replica| replica.log.seal())?;
        self.roll(id).await
    }

    /// Returns once nothing writes to the log's files, until [`thaw`](Self::thaw).
    pub async fn freeze(self: Rc<Self>, id: PartitionId) -> Result<(), ErrorCode> {
        self.with_replica(id, |replica| replica.is_frozen = true)?;
        while self.with_replica(id, |replica| replica.writing == Writing::Preparing || replica.syncing)? {
            task::sleep(Duration::from_millis(1)).await;
        }
        self.with_replica(id, |replica| replica.syncing = true)
    }

    /// Has the log go on, in `copy` if there is one.
    pub fn thaw(self: &Rc<Self>, id: PartitionId, copy: Option<Arc<Directory>>) {
        _ = self.with_replica(id, |replica| {
            let old_files = copy.map(|copy| replica.log.relocate(copy));
            self.resources.file_pool.detach(|| drop(old_files));
            (replica.is_frozen, replica.syncing) = (false, false);
            self.queue_write(replica);
        });
    }
}
