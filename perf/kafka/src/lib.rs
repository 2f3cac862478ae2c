//! Apache Kafka as a reference: installs it from Maven Central, and runs its broker and tools.
//!
//! The tests use it as an oracle and the benchmarks as a yardstick. Start with [`Kafka`]. It needs
//! Java 17 or later, `mvn`, and `setpriv` and `taskset` from util-linux.
//!
//! ```no_run
//! use shardlog_kafka::{Kafka, tool};
//!
//! let kafka = Kafka::builder().property("num.partitions", 3).start()?;
//! let topics = tool("org.apache.kafka.tools.TopicCommand")?
//!     .args(["--bootstrap-server", &kafka.address(), "--list"])
//!     .output()?;
//! # anyhow::Ok(())
//! ```

mod install;
mod java;
mod node;
mod port;
mod process;

pub use install::{VERSION, cache_dir, classpath};
pub use java::{Jvm, tool};
pub use node::{Builder, Kafka};
pub use port::Port;
pub use process::{Process, command, pinned_command};
