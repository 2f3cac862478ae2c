//! Topology, checks and changes, on made-up machines. Nothing here touches the real one.

mod candidates;
mod changes;
mod checks;
mod machine;
mod topology;
