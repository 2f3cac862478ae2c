//! The thread-per-core runtime. It knows nothing of Kafka.
//!
//! A shard is a thread pinned to one CPU that runs one executor and owns one state value. Shards
//! share nothing and talk by mailbox; start at [`Shards`]. Nothing may block a shard: slow system
//! calls go to its [`ring`], or to a [`Pool`] of ordinary threads.
//!
//! This is the only crate that names `glommio` or `io-uring`, and the only one with `unsafe`.
#![allow(unsafe_code)]

mod affinity;
pub mod balance;
mod budget;
mod buffer;
mod cache_lines;
pub mod clock;
pub mod direct;
pub mod fs;
pub mod host;
mod mailbox;
pub mod meter;
pub mod numa;
mod outbound;
mod placement;
mod pool;
mod portion;
pub mod precedence;
mod reactor;
pub mod ring;
mod runtime;
mod signal;
mod socket;
pub mod task;
pub mod topology;

pub use affinity::{Affinity, Leaning};
pub use budget::{Budget, Permit};
pub use buffer::Buffer;
pub use cache_lines::prefetch;
pub use mailbox::{Peers, Shards};
pub use outbound::{Chunks, FileRange, MemoryRange, Outbound};
pub use placement::{Placement, ShardId};
pub use pool::{Pace, Pool};
pub use portion::Manner;
pub use runtime::{MEMLOCK_BYTES, StartError, probe_io_uring};
pub use signal::Signal;
pub use socket::Socket;
