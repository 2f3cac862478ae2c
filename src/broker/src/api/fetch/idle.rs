//! Spares a leader the look at every partition for a follower that has nothing to say or to fetch.

use std::time::{Duration, Instant};

use crate::shard::{Answer, Moment, Shard};

/// How long the partitions may go without word of a follower that is well.
const LONGEST: Duration = Duration::from_secs(2);

/// A follower's last fetch in its session found nothing.
pub(super) struct Idle {
    /// When the partitions last heard of it, and the view's serial number then.
    since: (Instant, u64),
    /// For each shard that was asked.
    moments: Vec<Moment>,
}

impl Idle {
    pub fn after(answers: &[Answer], since: (Instant, u64)) -> Option<Self> {
        let mut parts = answers.iter().flat_map(|answer| &answer.parts);
        let is_idle = parts.all(|part| part.available == 0 && !part.is_throttled);
        is_idle.then(|| Self { since, moments: answers.iter().map(|answer| answer.at).collect() })
    }

    /// For a fetch that changes nothing: since when it has been idle, and the answers that stand unless a shard
    /// has changed. Without its lease, a leader needs every word of its followers.
    pub fn resume(self, shard: &Shard, now: Instant) -> Option<((Instant, u64), Vec<Answer>)> {
        let (resources, (heard_at, serial)) = (&shard.resources, self.since);
        let is_recent = now - heard_at < LONGEST.min(resources.config.replication.max_lag / 8);
        (is_recent && serial == shard.view().serial && resources.lease.ended_by(now).is_none()).then(|| {
            (
                self.since,
                self.moments.into_iter().map(|at| Answer { parts: Vec::new(), at, disk_us: 0 }).collect(),
            )
        })
    }
}
