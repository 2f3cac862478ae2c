//! Groups, their offsets and transactions, as state machines with no I/O, clock or `await`.
//!
//! One [`Coordinator`] serves one partition of `__consumer_offsets`, on the shard that owns that partition. A
//! [`Loader`] builds it from the partition's log. It then takes [`Event`]s and returns [`Effect`]s. The coordinator
//! in [`transactions`] does the same for a partition of `__transaction_state`.
//!
//! They guarantee that:
//! - a reply which depends on a write follows that write's commit;
//! - offsets change only when their records commit, through the code that replays the log, so a failed write
//!   changes nothing and a reload finds what clients were told;
//! - their memory stays inside a [`Budget`], whatever clients send.

mod budget;
mod classic;
mod cleanup;
mod commits;
mod config;
mod consumer;
mod coordinator;
mod event;
mod groups;
mod load;
mod markers;
mod membership;
mod offsets;
mod record;
mod topics;
pub mod transactions;
mod view;
mod writes;

#[cfg(test)]
mod tests;

pub use budget::Budget;
pub use config::{Config, Timing, partition_for};
pub use consumer::{Assignor, Beat, Beaten, ConsumerDescription, ConsumerMember, Partition, Pattern};
pub use coordinator::Coordinator;
pub use event::{
    Answer, Caller, Commit, Effect, Event, Generation, Join, Joined, JoinedMember, Name, Now,
    PartitionCommit, Protocol, Reply, Request, RequestId, SyncGroup, Synced,
};
pub use load::Loader;
pub use markers::MarkerCount;
pub use offsets::CommittedOffset;
pub use topics::Topics;
pub use view::{Description, GroupKind, GroupState, Listing, MemberDescription};
