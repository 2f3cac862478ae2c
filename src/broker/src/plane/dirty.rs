//! Sets the shards' counts of dirty page cache against the machine's.
//!
//! The kernel writes old data by itself, and anyone may sync. A log's own pages do not show that once it has been
//! written again within the same folio, so with many logs write-behind would start long before it is needed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use shardlog_shards::host;

use super::DataPlane;

const RECOUNT_TIME: Duration = Duration::from_millis(500);

/// The counts, lowered in proportion if they add up to more than `most`.
fn lowered(counts: &[u64], most: u64) -> impl Iterator<Item = u64> {
    let total = counts.iter().sum::<u64>().max(most).max(1);
    counts.iter().map(move |&count| (u128::from(count) * u128::from(most) / u128::from(total)) as u64)
}

impl DataPlane {
    /// Wakes no shard while none writes much.
    pub async fn keep_recounting_dirty(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RECOUNT_TIME).await;
            if self.resources.writing_shards.load(Ordering::Relaxed) == 0 {
                continue;
            }
            // These first, so that what is written meanwhile can only raise the machine's count.
            let counts = self.on_every_shard(|shard| async move { shard.dirty_count() }).await;
            let Some(machines) = self.resources.file_pool.run(host::dirty_bytes).await else { continue };
            let both: Arc<[_]> = counts.iter().copied().zip(lowered(&counts, machines)).collect();
            self.on_every_shard(move |shard| {
                let (counted, most) = both[shard.id().index()];
                shard.correct_dirty_count(counted, most)
            })
            .await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_together_pass_the_machines_are_lowered_in_proportion() {
        for (counts, most, expected) in [
            ([60, 40, 0], 70, [42, 28, 0]),
            ([60, 40, 0], 500, [60, 40, 0]),
            ([0, 0, 0], 0, [0, 0, 0]),
            ([1 << 40, 1 << 40, 0], 1 << 40, [1 << 39, 1 << 39, 0]),
        ] {
            assert_eq!(lowered(&counts, most).collect::<Vec<_>>(), expected);
        }
    }
}
