//! Consumer groups and their offsets, as a state machine with no I/O, clock or `await`.
//!
//! One [`Coordinator`] serves one partition of `__consumer_offsets`, on the shard that owns that partition. A
//! [`Loader`] builds it from the partition's log. It then takes [`Event`]s and returns [`Effect`]s.
//!
//! It guarantees that:
//! - a reply which depends on a write follows that write's commit;
//! - offsets change only when their records commit, through the code that replays the log, so a failed write
//!   changes nothing and a reload finds what clients were told;
//! - its memory stays inside a [`Budget`], whatever clients send.

mod budget;
mod classic;
mod cleanup;
mod commits;
mod config;
mod coordinator;
mod event;
mod groups;
mod load;
mod offsets;
mod record;
mod view;
mod writes;

#[cfg(test)]
mod tests;

pub use budget::Budget;
pub use config::{Config, partition_for};
pub use coordinator::{Coordinator, Topics};
pub use event::{
    Answer, Caller, Commit, Effect, Event, Generation, Join, Joined, JoinedMember, Name, Now,
    PartitionCommit, Protocol, Reply, Request, RequestId, SyncGroup, Synced,
};
pub use load::Loader;
pub use offsets::CommittedOffset;
pub use view::{Description, GroupState, Listing, MemberDescription};
