//! Fits a machine to the broker, and the broker to a workload.
//!
//! [`check()`] reads a [`Host`] and gives a [`Row`] for each thing that matters, with the [`Change`]s
//! that would mend it. [`apply`] makes those, and [`revert`] takes them back. All three see the machine
//! only through a [`Root`], so they work on a made-up tree as well. [`sweep`] measures scratch brokers.

mod changes;
mod check;
pub mod sweep;

pub use changes::{Change, ChangeError, Outcome, apply, revert, saved};
pub use check::{Host, HostError, Row, Status, check};
pub use shardlog_shards::topology::{CpuChoice, Root, cpu_list};
