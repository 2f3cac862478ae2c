//! `shardlog topic`.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand, value_parser};
use serde_json::{Map, Value, json};
use shardlog_client::admin::{ConfigChange, ConfigResource, ConfigSource, NewTopic};
use shardlog_client::blocking::Admin;
use shardlog_client::{BrokerId, ErrorCode, Place, TopicInfo};

use super::args::{Connection, Pair, TopicName, pair};
use super::output::{Format, Table, write_fields};

const EXAMPLES: &str = "\
Examples:
  shardlog topic create orders --partitions 6 --config retention.ms=86400000
  shardlog topic list
  shardlog topic describe orders --json
  shardlog topic alter orders --partitions 12 --delete-config retention.ms
  shardlog topic delete orders";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Topic {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Create a topic
    #[command(after_help = EXAMPLES)]
    Create(Create),
    /// List the topics
    #[command(after_help = EXAMPLES)]
    List {
        /// Leave out the broker's own topics
        #[arg(long)]
        exclude_internal: bool,
    },
    /// Show a topic's settings, and its partitions with their offsets
    #[command(after_help = EXAMPLES)]
    Describe(TopicName),
    /// Add partitions, or change settings
    #[command(after_help = EXAMPLES)]
    Alter(Alter),
    /// Delete a topic and all its records
    #[command(after_help = EXAMPLES)]
    Delete {
        #[command(flatten)]
        topic: TopicName,
        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Args)]
struct Create {
    #[command(flatten)]
    topic: TopicName,
    /// How many partitions [default: the broker's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many copies of each [default: the broker's default.replication.factor]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Each partition's brokers, such as 1:2,2:3
    #[arg(
        long,
        value_name = "IDS",
        value_delimiter = ',',
        value_parser = replicas,
        conflicts_with_all = ["partitions", "replication_factor"]
    )]
    replica_assignment: Vec<Replicas>,
    /// A setting of the topic (repeatable)
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    config: Vec<Pair>,
    /// Succeed if the topic exists already
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(Clone)]
struct Replicas(Vec<BrokerId>);

fn replicas(text: &str) -> Result<Replicas, &'static str> {
    let ids = text.split(':').map(|id| id.trim().parse().map(BrokerId));
    ids.collect::<Result<_, _>>().map(Replicas).map_err(|_| "expected broker ids, such as 1:2,2:3")
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
struct Alter {
    #[command(flatten)]
    topic: TopicName,
    /// The new number of partitions. Keys then map to other partitions than before
    #[arg(short, long, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A setting to change (repeatable)
    #[arg(short, long, group = "change", value_name = "KEY=VALUE", value_parser = pair)]
    config: Vec<Pair>,
    /// A setting to return to the broker's value (repeatable)
    #[arg(long, group = "change", value_name = "KEY", value_delimiter = ',')]
    delete_config: Vec<String>,
}

impl Topic {
    pub fn run(self) -> Result<()> {
        let (admin, format) = (self.connection.admin()?, self.format);
        match self.action {
            Action::Create(create) => create.run(&admin, format),
            Action::List { exclude_internal } => {
                let topics = admin.list_topics()?;
                let rows: Vec<_> = topics
                    .iter()
                    .filter(|topic| !(exclude_internal && topic.is_internal))
                    .map(summary)
                    .collect();
                Ok(format.list(&["topic", "partition_count", "replication_factor"], &rows)?)
            }
            Action::Describe(topic) => describe(&admin, topic.get(), format),
            Action::Alter(alter) => alter.run(&admin, format),
            Action::Delete { topic, if_exists } => {
                let name = topic.get();
                let (deleted, sentence) = match admin.delete_topic(name) {
                    Err(shardlog_client::Error::UnknownTopic(_)) if if_exists => {
                        (false, format!("Topic {name} does not exist."))
                    }
                    outcome => outcome.map(|()| (true, format!("Deleted topic {name}.")))?,
                };
                Ok(format.done(sentence, &json!({"topic": name, "deleted": deleted}))?)
            }
        }
    }
}

fn summary(topic: &TopicInfo) -> Value {
    json!({
        "topic": *topic.name,
        "id": topic.id.map(|id| id.to_string()),
        "internal": topic.is_internal,
        "partition_count": topic.partitions.len(),
        "replication_factor": topic.partitions.first().map(|partition| partition.replicas.len()),
    })
}

impl Create {
    fn run(self, admin: &Admin, format: Format) -> Result<()> {
        let name = self.topic.get();
        let mut topic = NewTopic::new(name);
        topic = self.partitions.into_iter().fold(topic, NewTopic::partitions);
        topic = self.replication_factor.into_iter().fold(topic, NewTopic::replication_factor);
        topic = self.replica_assignment.iter().fold(topic, |topic, replicas| topic.partition_on(&replicas.0));
        topic = self.config.iter().fold(topic, |topic, (key, value)| topic.config(key, value));
        let (info, created) = match admin.create_topic(&topic) {
            Err(error) if self.if_not_exists && error.code() == Some(ErrorCode::TopicAlreadyExists) => {
                (admin.describe_topic(name)?, false)
            }
            outcome => (outcome?, true),
        };
        let mut facts = summary(&info);
        facts["created"] = created.into();
        let start =
            if created { format!("Created topic {name}") } else { format!("Topic {name} exists already,") };
        Ok(format.done(format!("{start} with {} partition(s).", info.partitions.len()), &facts)?)
    }
}

impl Alter {
    fn run(self, admin: &Admin, format: Format) -> Result<()> {
        let name = self.topic.get();
        let mut info = admin.describe_topic(name)?;
        // Checked first, so that a refusal leaves the settings unchanged too.
        let count = info.partitions.len() as i32;
        ensure!(
            self.partitions.is_none_or(|total| total > count),
            "topic {name:?} has {count} partition(s), and --partitions can only raise that"
        );
        let set = self.config.into_iter().map(|(key, value)| ConfigChange::Set(key, value));
        let changes: Vec<_> = set.chain(self.delete_config.into_iter().map(ConfigChange::Delete)).collect();
        if !changes.is_empty() {
            self.partitions.map_or(Ok(()), |total| admin.validate_partitions(name, total))?;
            admin.alter_configs(&ConfigResource::Topic(name.to_owned()), &changes)?;
        }
        if let Some(total) = self.partitions {
            info = admin.create_partitions(name, total)?;
        }
        Ok(format.done(format!("Altered topic {name}."), &summary(&info))?)
    }
}

fn describe(admin: &Admin, name: &str, format: Format) -> Result<()> {
    let topic = admin.describe_topic(name)?;
    let with_info = || topic.topic_partitions().zip(&topic.partitions);
    // A partition without a leader is what one most wants to see here, and it has no offsets to ask for.
    let led: Vec<_> =
        with_info().filter(|(_, info)| info.leader.is_some()).map(|(partition, _)| partition).collect();
    let (starts, ends) =
        (admin.list_offsets(&led, Place::Earliest)?, admin.list_offsets(&led, Place::Latest)?);
    let rows = with_info().map(|(partition, info)| {
        json!({
            "partition": info.partition,
            "leader": info.leader,
            "epoch": info.leader_epoch,
            "replicas": info.replicas,
            "isr": info.isr,
            "start_offset": starts.get(&partition),
            "end_offset": ends.get(&partition),
        })
    });
    let rows: Vec<_> = rows.collect();
    let configs = admin.describe_configs(&ConfigResource::Topic(name.to_owned()))?;
    let own = configs.into_iter().filter(|entry| entry.source == ConfigSource::Topic);
    let mut facts = summary(&topic);
    facts["configs"] = own.map(|entry| (entry.key, entry.value.into())).collect::<Map<_, _>>().into();
    facts["partitions"] = json!(rows);
    Ok(format.print(&facts, |out| {
        write_fields(out, &["topic", "id", "configs"], &facts)?;
        writeln!(out)?;
        Table::new(&["partition", "leader", "epoch", "replicas", "isr", "start_offset", "end_offset"])
            .write(out, &rows)
    })?)
}
