//! The coordinator's settings and fixed limits, and which partition holds a group.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::Assignor;

/// The longest text that the stored formats can hold.
pub(crate) const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// Bounds one group's members with their subscriptions and assignments, and so its record in the log. Kafka's
/// bound, by default, is a record of 1 MiB.
pub(crate) const MAX_GROUP_BYTES: usize = 32 << 20;

/// Bounds the ids that a group has handed out and that nobody has joined with yet.
pub(crate) const MAX_PENDING_MEMBERS: usize = 10_000;

/// Bounds the protocols that one member offers, as each change to the member goes through them. Clients offer a few.
pub(crate) const MAX_PROTOCOLS: usize = 100;

/// Bounds the records of one commit. Each repeats the group id, so they can far outgrow the request.
pub(crate) const MAX_COMMIT_BYTES: usize = 8 << 20;

/// The start of a group's id. One step may print it for each of thousands of members.
pub(crate) fn for_log(group: &str) -> &str {
    &group[..group.floor_char_boundary(255)]
}

/// How often the members of a KIP-848 group heartbeat, and how long they may fail to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
}

/// The broker's `group.*` and `offsets.*` settings. The default is Kafka's.
#[derive(Clone, Debug)]
pub struct Config {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    /// How long an empty group waits for more members before its first assignment.
    pub initial_rebalance_delay: Duration,
    pub max_group_size: usize,
    /// In UTF-16 units, as Kafka counts it.
    pub max_offset_metadata: usize,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,

    // For KIP-848 groups.
    pub consumer_timing: Timing,
    pub max_consumer_group_size: usize,
    /// Never empty. The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group with members may become such a group, and one become classic again.
    pub may_upgrade: bool,
    pub may_downgrade: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            min_session_timeout: Duration::from_secs(6),
            max_session_timeout: Duration::from_mins(30),
            initial_rebalance_delay: Duration::from_secs(3),
            max_group_size: usize::MAX,
            max_offset_metadata: 4096,
            offsets_retention: Duration::from_hours(7 * 24),
            retention_check_interval: Duration::from_mins(10),
            consumer_timing: Timing {
                heartbeat_interval: Duration::from_secs(5),
                session_timeout: Duration::from_secs(45),
            },
            max_consumer_group_size: usize::MAX,
            assignors: Assignor::ALL.into(),
            may_upgrade: true,
            may_downgrade: true,
        }
    }
}

/// The partition of an internal topic that holds a group or a transactional id: Kafka's `abs(hashCode) % partitions`, on which
/// tools that read the topic rely.
pub fn partition_for(group: &str, partitions: NonZeroU32) -> u32 {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0).unsigned_abs() % partitions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_land_on_the_partition_that_kafka_picks() {
        let of = |group| partition_for(group, NonZeroU32::new(50).unwrap());
        assert_eq!(of("hello"), 22, "hashCode 99162322");
        assert_eq!(of("my-group"), 12, "hashCode -1906497762");
        assert_eq!(of("\u{1F600}"), 49, "two UTF-16 units, hashCode 1772899");
        assert_eq!(of("polygenelubricants"), 0, "hashCode is the one number without an absolute value");
        assert_eq!(of(""), 0);
    }
}
