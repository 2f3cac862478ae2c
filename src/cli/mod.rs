//! The command line: arguments in, text out. Each subcommand has a file.

mod acl;
mod args;
mod bench;
mod check;
mod cluster;
mod command_config;
mod config;
mod consume;
mod group;
mod http;
mod log;
mod man;
mod monitor;
mod output;
mod password;
mod produce;
mod quota;
mod serve;
mod shards;
mod top;
mod topic;
mod tune;
mod txn;
mod user;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::anyhow;
use clap::{CommandFactory, Parser, Subcommand};

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(shardlog completions bash)
  shardlog completions zsh > ~/.zfunc/_shardlog
  shardlog completions fish > ~/.config/fish/completions/shardlog.fish";

#[derive(Parser)]
#[command(name = "shardlog", version, about)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Serve(serve::Serve),
    /// Create, list, describe, alter and delete topics
    Topic(topic::Topic),
    /// Send the lines of the standard input to a topic
    Produce(produce::Produce),
    /// Print a topic's records
    Consume(consume::Consume),
    /// List, describe, reset and delete consumer groups
    Group(group::Group),
    /// List and describe transactions, and abort hanging ones
    Txn(txn::Txn),
    /// Show and change the settings of topics and brokers, and check a broker's file
    Config(config::Config),
    /// Create, list and delete the users that log in with SCRAM
    User(user::User),
    /// Say who may do what
    Acl(acl::Acls),
    /// Limit the traffic of users and clients
    Quota(quota::Quota),
    /// Show a cluster, move replicas between its brokers, or try one out
    Cluster(cluster::Cluster),
    /// Look into a partition's files
    Log(log::Log),
    /// Load any Kafka broker, and measure it
    Bench(bench::Bench),
    /// Show a broker's shards, and move partitions between them
    Shards(shards::Shards),
    /// Watch a broker's shards and hottest partitions
    Top(top::Top),
    /// Show a broker's heaviest clients and slow requests, and change what it logs
    Monitor(monitor::Monitor),
    /// Check and tune this machine, and find the best settings for a workload
    Tune(tune::Tune),
    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Man(man::ManPages),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<()> {
        let outcome = match self.command {
            Command::Serve(serve) => serve.run(),
            Command::Topic(topic) => topic.run(),
            Command::Produce(produce) => produce.run(),
            Command::Consume(consume) => consume.run(),
            Command::Group(group) => group.run(),
            Command::Txn(txn) => txn.run(),
            Command::Config(config) => config.run(),
            Command::User(user) => user.run(),
            Command::Acl(acl) => acl.run(),
            Command::Quota(quota) => quota.run(),
            Command::Cluster(cluster) => cluster.run(),
            Command::Log(log) => log.run(),
            Command::Bench(bench) => bench.run(),
            Command::Shards(shards) => shards.run(),
            Command::Top(top) => top.run(),
            Command::Monitor(monitor) => monitor.run(),
            Command::Tune(tune) => tune.run(),
            Command::Completions { shell } => print_completions(shell),
            Command::Man(pages) => pages.run(Cli::command()),
        };
        match outcome {
            Err(error) if is_closed_pipe(&error) => Ok(()),
            // An error can quote a broker, a file or an argument.
            outcome => {
                outcome.map_err(|error| anyhow!("{}", output::printable(format!("{error:#}").as_bytes())))
            }
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics on a failed write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "shardlog", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// A flag that the first of these signals raises, for a stop in good order. A second ends the process at once.
fn interruption(signals: &[i32]) -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for &signal in signals {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    Ok(interrupted)
}

/// Whether the reader of the output has had enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    // Under any context it would be about something else, such as a socket.
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
