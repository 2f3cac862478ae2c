//! The built binary, tested with Rust alone. A module per behaviour; `shardlog_harness` starts the brokers.

mod bad_batches;
mod bad_frames;
mod bench;
mod compaction;
mod configs;
mod fetch;
mod fetch_sessions;
mod groups;
mod http;
mod idempotence;
mod long_polls;
mod manual;
mod metadata;
mod own_cli;
mod own_client;
mod pipelining;
mod produce;
mod recovery;
mod resource_limits;
mod retention;
mod segments;
mod shortages;
mod start_up;
mod timestamps;
mod topics;
mod versions;
