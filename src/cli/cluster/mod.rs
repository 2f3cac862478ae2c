//! `shardlog cluster`.

mod adopt;
mod local;
mod maintenance;
mod migrate;
mod moves;
mod status;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand, value_parser};
use serde_json::{Value, json};
use shardlog_client::admin::Election;
use shardlog_client::{BrokerId, TopicPartition};
use shardlog_ops::{Goal, Selection};

use super::args::Connection;
use super::output::Format;

const EXAMPLES: &str = "\
Examples:
  shardlog cluster local
  shardlog cluster status
  shardlog cluster rebalance --dry-run
  shardlog cluster rebalance --throttle 50MiB
  shardlog cluster decommission 4
  shardlog cluster reassign orders --replication-factor 3
  shardlog cluster reassign orders --partition 0 --replicas 2,3,1
  shardlog cluster cancel orders
  shardlog cluster elect --all
  shardlog cluster safe-to-stop 2
  shardlog cluster maintenance on 2";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Show the brokers, the partitions in trouble, and the topics that one failure could lose
    #[command(after_help = EXAMPLES)]
    Status(Connection),
    /// Even out replicas and leaders among the brokers, keeping racks apart
    #[command(after_help = EXAMPLES)]
    Rebalance(moves::Moving),
    /// Move all replicas off brokers, running or not, and unregister them
    #[command(after_help = EXAMPLES)]
    Decommission {
        /// The brokers' ids
        #[arg(required = true, value_name = "BROKER", value_delimiter = ',', value_parser = broker_id)]
        brokers: Vec<BrokerId>,
        #[command(flatten)]
        moving: moves::Moving,
    },
    /// Change a topic's replication factor, or put it on chosen brokers
    #[command(after_help = EXAMPLES, group(ArgGroup::new("change").required(true)))]
    Reassign {
        /// The topic's name
        topic: String,
        /// Only this partition
        #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
        partition: Option<i32>,
        /// How many replicas each partition is to have
        #[arg(short, long, group = "change", value_name = "N", value_parser = value_parser!(u16).range(1..))]
        replication_factor: Option<u16>,
        /// The brokers that are to hold it, the preferred leader first
        #[arg(long, group = "change", value_name = "IDS", value_delimiter = ',', value_parser = broker_id)]
        replicas: Vec<BrokerId>,
        #[command(flatten)]
        moving: moves::Moving,
    },
    /// List the reassignments that are under way
    #[command(after_help = EXAMPLES)]
    Reassignments(Connection),
    /// Cancel reassignments, and remove the throttle once there are none
    #[command(after_help = EXAMPLES)]
    Cancel(Chosen),
    /// Hand partitions to their preferred leaders
    #[command(after_help = EXAMPLES)]
    Elect {
        /// Instead, give partitions that have no leader any running replica. This can lose acknowledged records
        #[arg(long)]
        unclean: bool,
        #[command(flatten)]
        chosen: Chosen,
    },
    /// Drain a broker of its leaderships, or give them back
    Maintenance(maintenance::Maintenance),
    /// Exit with 0 only if every partition can do without these brokers
    SafeToStop(maintenance::SafeToStop),
    /// Run etcd and three brokers on this machine, until Ctrl-C
    Local(local::Local),
    /// Move a stopped single node's metadata into etcd, so that other brokers can join it
    Migrate(migrate::Migrate),
    /// After etcd was emptied or restored, bring it in line with a stopped broker's logs
    Adopt(adopt::Adopt),
    #[command(hide = true)]
    Tether(local::Tether),
}

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("which").required(true)))]
struct Chosen {
    /// The topic's name
    #[arg(group = "which")]
    topic: Option<String>,
    /// Only this partition
    #[arg(short, long, conflicts_with = "all", value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Every topic
    #[arg(long, group = "which")]
    all: bool,
    #[command(flatten)]
    connection: Connection,
}

fn broker_id(text: &str) -> Result<BrokerId, &'static str> {
    text.trim().parse().ok().and_then(BrokerId::from_wire).ok_or("expected a broker's id, such as 3")
}

fn selection(topic: Option<String>, partition: Option<i32>) -> Selection {
    match (topic, partition) {
        (None, _) => Selection::All,
        (Some(topic), None) => Selection::Topic(topic),
        (Some(topic), Some(partition)) => Selection::Partition(TopicPartition::new(topic, partition)),
    }
}

fn listed<'a>(brokers: impl IntoIterator<Item = &'a BrokerId>) -> String {
    brokers.into_iter().map(BrokerId::to_string).collect::<Vec<_>>().join(", ")
}

fn names(partitions: &[TopicPartition]) -> Value {
    partitions.iter().map(|name| json!({"topic": *name.topic, "partition": name.partition})).collect()
}

impl Cluster {
    pub fn run(self) -> Result<()> {
        let format = self.format;
        match self.action {
            Action::Status(connection) => status::show(&connection.admin()?, format),
            Action::Rebalance(moving) => moving.run(Goal::Rebalance, format),
            Action::Decommission { brokers, moving } => {
                moving.run(Goal::Decommission(brokers.into_iter().collect()), format)
            }
            Action::Reassign { topic, partition, replication_factor, replicas, moving } => {
                let selection = selection(Some(topic), partition);
                let goal = match replication_factor {
                    Some(factor) => Goal::ReplicationFactor(selection, factor.into()),
                    None => Goal::Replicas(selection, replicas),
                };
                moving.run(goal, format)
            }
            Action::Reassignments(connection) => status::list_reassignments(&connection.admin()?, format),
            Action::Cancel(Chosen { topic, partition, connection, .. }) => {
                let cancelled = shardlog_ops::cancel(&connection.admin()?, &selection(topic, partition))?;
                let sentence = format!("Cancelled {} reassignment(s).", cancelled.len());
                Ok(format.done(sentence, &json!({"cancelled": names(&cancelled)}))?)
            }
            Action::Elect { unclean, chosen: Chosen { topic, partition, connection, .. } } => {
                let election = if unclean { Election::Unclean } else { Election::Preferred };
                let elected =
                    shardlog_ops::elect(&connection.admin()?, &selection(topic, partition), election)?;
                let sentence = format!("Elected a leader for {} partition(s).", elected.len());
                Ok(format.done(sentence, &json!({"elected": names(&elected)}))?)
            }
            Action::Maintenance(maintenance) => maintenance.run(format),
            Action::SafeToStop(question) => question.run(format),
            Action::Local(local) => local.run(format),
            Action::Migrate(migrate) => migrate.run(format),
            Action::Adopt(adopt) => adopt.run(format),
            Action::Tether(tether) => tether.run(),
        }
    }
}
