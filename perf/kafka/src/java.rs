//! Command lines for Java programs on Kafka's class path.

use std::process::Command;

use anyhow::Result;

use crate::{classpath, pinned_command};

/// A set of JVM flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Jvm {
    /// Starts fast on little CPU, and never reaches full speed. For tests.
    #[default]
    QuickStart,
    /// The flags of Kafka's own start script. For measurements.
    Production,
    /// The same with a heap that grows on demand, to 512 MiB. For measuring a client's memory.
    Client,
}

impl Jvm {
    pub fn flags(self) -> &'static [&'static str] {
        match self {
            Jvm::QuickStart => &["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"],
            Jvm::Production => &[
                "-Xms1g",
                "-Xmx1g",
                "-server",
                "-XX:+UseG1GC",
                "-XX:MaxGCPauseMillis=20",
                "-XX:InitiatingHeapOccupancyPercent=35",
                "-XX:+ExplicitGCInvokesConcurrent",
                "-XX:MaxInlineLevel=15",
            ],
            Jvm::Client => &[
                "-Xmx512m",
                "-server",
                "-XX:+UseG1GC",
                "-XX:MaxGCPauseMillis=20",
                "-XX:InitiatingHeapOccupancyPercent=35",
                "-XX:+ExplicitGCInvokesConcurrent",
                "-XX:MaxInlineLevel=15",
            ],
        }
    }

    /// A command that runs `main`, a class or a `.java` source file, on `cpus` (all, if empty).
    /// It logs warnings to standard error, and dies with its parent as a [`command`](crate::command) does.
    pub fn command(self, main: &str, cpus: &[usize]) -> Result<Command> {
        let mut java = pinned_command("java", cpus);
        java.args(self.flags())
            .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", main])
            // Not an argument, so that a command line stays short enough to print.
            .env("CLASSPATH", classpath()?);
        Ok(java)
    }
}

/// A command that runs one of Kafka's tools, such as `org.apache.kafka.tools.TopicCommand`, or a
/// `.java` source file that uses Kafka's clients.
pub fn tool(main: &str) -> Result<Command> {
    Jvm::QuickStart.command(main, &[])
}
