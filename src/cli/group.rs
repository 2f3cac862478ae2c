//! `shardlog group`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};
use shardlog_client::blocking::Admin;
use shardlog_client::{Offset, Offsets, Place, TopicPartition};

use super::args::{Connection, time};
use super::output::{Format, Table, write_fields};

const EXAMPLES: &str = "\
Examples:
  shardlog group list
  shardlog group describe billing
  shardlog group reset billing --topic orders --to-earliest            # shows the plan
  shardlog group reset billing --all-topics --by-duration 2h --execute
  shardlog group reset billing --topic orders:0,1 --shift-by -10 --execute
  shardlog group delete billing";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// List the groups
    #[command(after_help = EXAMPLES)]
    List,
    /// Show a group's commits, its lag, and who reads each partition
    #[command(after_help = EXAMPLES)]
    Describe {
        #[command(flatten)]
        group: GroupName,
        /// List the members instead of the partitions
        #[arg(long)]
        members: bool,
    },
    /// Move the commits of a group that has no members
    #[command(after_help = EXAMPLES, alias = "reset-offsets")]
    Reset(Reset),
    /// Delete a group that has no members, and its commits
    #[command(after_help = EXAMPLES)]
    Delete(GroupName),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct GroupName {
    /// The group's id
    #[arg(value_name = "GROUP")]
    id: Option<String>,
    /// The same, as a flag
    #[arg(long, value_name = "GROUP")]
    group: Option<String>,
}

impl GroupName {
    fn get(&self) -> &str {
        self.id.as_ref().or(self.group.as_ref()).map_or("", String::as_str)
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("scope").required(true)), group(ArgGroup::new("target").required(true)))]
struct Reset {
    #[command(flatten)]
    group: GroupName,
    /// A topic, or some of its partitions (repeatable)
    #[arg(long, group = "scope", value_name = "TOPIC[:0,1]", value_parser = selection)]
    topic: Vec<Selection>,
    /// Every partition that the group has a commit for
    #[arg(long, group = "scope")]
    all_topics: bool,
    /// To the first record that is kept
    #[arg(long, group = "target")]
    to_earliest: bool,
    /// To the end
    #[arg(long, group = "target")]
    to_latest: bool,
    /// To this offset, or the nearest in the log
    #[arg(long, group = "target", value_name = "OFFSET")]
    to_offset: Option<i64>,
    /// To the first record from this date or age on: 2026-03-01T12:00:00Z, 15m, PT2H
    #[arg(long, visible_alias = "by-duration", group = "target", value_name = "TIME", value_parser = time)]
    to_datetime: Option<i64>,
    /// Forward by this many records, or back if negative
    #[arg(long, group = "target", value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// Make the change
    #[arg(long)]
    execute: bool,
    /// Only show the change (the default)
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
}

#[derive(Clone)]
struct Selection {
    topic: String,
    partitions: Option<Vec<i32>>,
}

fn selection(text: &str) -> Result<Selection, &'static str> {
    let Some((topic, list)) = text.split_once(':') else {
        return Ok(Selection { topic: text.to_owned(), partitions: None });
    };
    let partitions = list.split(',').map(|number| number.trim().parse()).collect::<Result<_, _>>();
    Ok(Selection {
        topic: topic.to_owned(),
        partitions: Some(partitions.map_err(|_| "expected TOPIC or TOPIC:0,1,2")?),
    })
}

impl Group {
    pub fn run(self) -> Result<()> {
        let (admin, format) = (self.connection.admin()?, self.format);
        match self.action {
            Action::List => {
                let groups = admin.list_groups()?.into_iter();
                let rows = groups.map(|group| {
                    json!({
                        "group": group.id,
                        "state": group.state,
                        "type": known(&group.protocol_type),
                        "group_type": group.group_type,
                    })
                });
                Ok(format.list(&["group", "state", "type", "group_type"], &rows.collect::<Vec<_>>())?)
            }
            Action::Describe { group, members } => describe(&admin, group.get(), members, format),
            Action::Reset(reset) => reset.run(&admin, format),
            Action::Delete(group) => {
                let id = group.get();
                admin.delete_group(id)?;
                Ok(format.done(format!("Deleted group {id}."), &json!({"group": id, "deleted": true}))?)
            }
        }
    }
}

fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn names(partitions: &[TopicPartition]) -> Vec<String> {
    partitions.iter().map(ToString::to_string).collect()
}

/// The partitions that exist and have a leader. A group can outlive its topics.
fn readable(admin: &Admin) -> Result<BTreeSet<TopicPartition>> {
    let mut readable = BTreeSet::new();
    for topic in admin.list_topics()? {
        let led = topic.topic_partitions().zip(&topic.partitions).filter(|(_, info)| info.leader.is_some());
        readable.extend(led.map(|(partition, _)| partition));
    }
    Ok(readable)
}

fn describe(admin: &Admin, id: &str, list_members: bool, format: Format) -> Result<()> {
    let (group, commits) = (admin.describe_group(id)?, admin.group_offsets(id)?);
    let owners: BTreeMap<_, _> = group
        .members
        .iter()
        .flat_map(|member| member.assignment.iter().map(move |partition| (partition, member)))
        .collect();
    let partitions: BTreeSet<_> = commits.keys().chain(owners.keys().copied()).cloned().collect();
    let ends = admin.list_offsets(&Vec::from_iter(&partitions & &readable(admin)?), Place::Latest)?;
    let lag = |partition| Some((*ends.get(partition)? - *commits.get(partition)?).max(0));
    let offsets = partitions.iter().map(|partition| {
        let owner = owners.get(partition);
        json!({
            "topic": *partition.topic,
            "partition": partition.partition,
            "current_offset": commits.get(partition),
            "log_end_offset": ends.get(partition),
            "lag": lag(partition),
            "client_id": owner.map(|member| &member.client_id),
            "host": owner.map(|member| &member.host),
            "member_id": owner.map(|member| &member.member_id),
        })
    });
    let members = group.members.iter().map(|member| {
        json!({
            "member_id": member.member_id,
            "instance_id": member.instance_id,
            "client_id": member.client_id,
            "host": member.host,
            "assignment": names(&member.assignment),
            "epoch": member.epoch,
            "target_assignment": member.target_assignment.as_deref().map(names),
        })
    });
    let (offsets, members): (Vec<Value>, Vec<Value>) = (offsets.collect(), members.collect());
    let facts = json!({
        "group": id,
        "state": group.state,
        "group_type": group.group_type,
        "epoch": group.epoch,
        "assignor": known(&group.assignor),
        "lag": partitions.iter().filter_map(lag).fold(0, i64::saturating_add),
        "members": members,
        "offsets": offsets,
    });
    Ok(format.print(&facts, |out| {
        write_fields(out, &["group", "group_type", "state", "assignor", "lag"], &facts)?;
        writeln!(out)?;
        if list_members {
            let mut columns = vec!["member_id", "instance_id", "client_id", "host", "assignment"];
            if group.epoch.is_some() {
                columns.extend(["target_assignment", "epoch"]);
            }
            Table::new(&columns).write(out, &members)
        } else {
            Table::new(&[
                "topic",
                "partition",
                "current_offset",
                "log_end_offset",
                "lag",
                "client_id",
                "host",
            ])
            .write(out, &offsets)
        }
    })?)
}

impl Reset {
    fn run(self, admin: &Admin, format: Format) -> Result<()> {
        let id = self.group.get();
        let commits = admin.group_offsets(id)?;
        let plan = self.plan(admin, &self.partitions(admin, &commits)?, &commits)?;
        if self.execute {
            admin.set_group_offsets(id, &plan)?;
        }
        let rows = plan.iter().map(|(partition, offset)| {
            json!({
                "topic": *partition.topic,
                "partition": partition.partition,
                "old_offset": commits.get(partition),
                "new_offset": offset,
            })
        });
        format.list(&["topic", "partition", "old_offset", "new_offset"], &rows.collect::<Vec<_>>())?;
        if !self.execute && !self.dry_run {
            writeln!(std::io::stderr(), "Nothing was changed; add --execute to do so.")?;
        }
        Ok(())
    }

    fn partitions(&self, admin: &Admin, commits: &Offsets) -> Result<Vec<TopicPartition>> {
        let mut partitions = Vec::new();
        if self.all_topics {
            let topics: BTreeSet<_> = admin.list_topics()?.into_iter().map(|topic| topic.name).collect();
            partitions.extend(commits.keys().filter(|partition| topics.contains(&partition.topic)).cloned());
            ensure!(!partitions.is_empty(), "group {:?} has no commits; name a --topic", self.group.get());
        }
        for Selection { topic, partitions: chosen } in &self.topic {
            match chosen {
                Some(chosen) => {
                    partitions.extend(chosen.iter().map(|&index| TopicPartition::new(&**topic, index)))
                }
                None => partitions.extend(admin.describe_topic(topic)?.topic_partitions()),
            }
        }
        Ok(partitions)
    }

    fn plan(&self, admin: &Admin, partitions: &[TopicPartition], commits: &Offsets) -> Result<Offsets> {
        if let Some(time) = self.to_datetime {
            return Ok(admin.list_offsets(partitions, Place::Time(time))?);
        }
        let starts = admin.list_offsets(partitions, Place::Earliest)?;
        let mut plan = admin.list_offsets(partitions, Place::Latest)?;
        for ((partition, offset), &start) in plan.iter_mut().zip(starts.values()) {
            let wanted = match (self.shift_by, commits.get(partition)) {
                (Some(shift), Some(commit)) => commit.0.saturating_add(shift),
                (Some(_), None) => anyhow::bail!("{partition} has no commit to shift"),
                (None, _) => self.to_offset.unwrap_or(if self.to_earliest { 0 } else { i64::MAX }),
            };
            *offset = Offset(wanted).max(start).min(*offset);
        }
        Ok(plan)
    }
}
