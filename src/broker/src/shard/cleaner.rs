//! Drives the compaction of a shard's logs. The work is on the cleaner's thread, which keeps
//! offering its CPU to the shard that it shares it with.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use shardlog_cluster::PartitionId;
use shardlog_log::{Cleaned, Compaction, Error};
use shardlog_shards::{Pace, task};
use shardlog_wire::now_ms;

use super::{Replica, Shard};

const RETRY_AFTER_MS: i64 = 60_000;

impl Shard {
    pub(super) async fn keep_compacting(self: Rc<Self>) {
        loop {
            // In steps, as the setting may change meanwhile.
            let began = Instant::now();
            let backoff = || self.view().config.log_cleaner_backoff.max(Duration::from_millis(10));
            while let Some(left) = backoff().checked_sub(began.elapsed()) {
                task::sleep(left.min(Duration::from_secs(1))).await;
            }
            let is_due = |replica: &mut Replica| {
                let (now_ms, log) = (now_ms(), &replica.log);
                now_ms >= replica.no_compaction_until_ms
                    && (log.needs_compaction(replica.high_watermark(), now_ms)
                        || log.has_overdue_active(now_ms))
            };
            for id in self.survey(|replica| is_due(replica).then_some(replica.id)).await {
                match self.compact(id).await {
                    Ok(()) | Err(Error::Retired) => {}
                    Err(error) => {
                        self.storage_error(&error);
                        _ = self.with_replica(id, |replica| {
                            replica.no_compaction_until_ms = now_ms() + RETRY_AFTER_MS
                        });
                    }
                }
            }
        }
    }

    /// [`Error::Retired`] means that the log was closed, moved or trimmed under the pass.
    async fn compact(self: &Rc<Self>, id: PartitionId) -> Result<(), Error> {
        let closed = |_| Error::Retired;
        let turn = self.maintenance_turn(id).await.map_err(closed)?;
        if self.with_replica(id, |replica| replica.log.roll_for_compaction(now_ms())).map_err(closed)? {
            self.roll(id).await.map_err(closed)?;
        }
        drop(turn);
        loop {
            let _only_pass = self.resources.cleaner.take(1).await;
            let plan = |replica: &mut Replica| replica.log.compaction(replica.high_watermark(), now_ms());
            let Some(mut pass) = self.with_replica(id, plan).map_err(closed)? else { return Ok(()) };
            if self.view().image.partition(id).is_none_or(|it| it.isr.len() < it.replicas.len()) {
                pass.keep_markers();
            }
            let (pass, outcome) = self.run_pass(id, pass).await;
            let unfinished =
                outcome.is_ok() && self.with_replica(id, |replica| replica.log.compacted(&pass)) == Ok(true);
            // Its table of keys may be large.
            self.resources.cleaner_pool.run(move || drop(pass)).await;
            self.counters.borrow_mut().compactions += u64::from(outcome.is_ok());
            if !unfinished {
                return outcome;
            }
        }
    }

    async fn run_pass(
        self: &Rc<Self>,
        id: PartitionId,
        mut pass: Compaction,
    ) -> (Compaction, Result<(), Error>) {
        loop {
            let (resources, memory_bytes) =
                (self.resources.clone(), self.view().config.log_cleaner_dedupe_buffer_bytes);
            let step = move || {
                let mut pace = Pace::default();
                let next = pass.next(memory_bytes, &mut || {
                    pace.step();
                    !resources.stopping.load(Ordering::Relaxed)
                });
                (pass, next)
            };
            let next;
            (pass, next) = self.resources.cleaner_pool.run(step).await;
            let swapped = match next {
                Ok(Some(cleaned)) => self.swap(id, cleaned).await,
                Ok(None) => return (pass, Ok(())),
                Err(error) => Err(error),
            };
            if swapped.is_err() {
                return (pass, swapped);
            }
        }
    }

    async fn swap(self: &Rc<Self>, id: PartitionId, cleaned: Cleaned) -> Result<(), Error> {
        let _turn = self.maintenance_turn(id).await;
        let mut cleaned = Some(cleaned);
        match self.with_replica(id, |replica| replica.log.swap(&mut cleaned)) {
            Ok(Some(job)) => self.run_checkpoint(id, job).await,
            _ => {
                // Dropping it removes its file.
                self.resources.cleaner_pool.run(move || drop(cleaned)).await;
                Err(Error::Retired)
            }
        }
    }
}
