//! `shardlog cluster status` and `reassignments`.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};
use shardlog_client::TopicPartition;
use shardlog_client::admin::Reassignment;
use shardlog_client::blocking::Admin;
use shardlog_ops::{Partition, Risk, Survey};

use crate::cli::output::{Format, Table, items, write_fields};

const PARTITION_COLUMNS: &[&str] = &["topic", "partition", "leader", "replicas", "isr"];
const REASSIGNMENT_COLUMNS: &[&str] = &["topic", "partition", "replicas", "adding", "removing"];
/// One dead broker can put thousands of partitions in a list.
pub const MAX_ROWS: usize = 20;

pub fn show(admin: &Admin, format: Format) -> Result<()> {
    let survey = Survey::take(admin)?;
    let loads = survey.loads();
    let brokers = survey.brokers.iter().map(|(id, broker)| {
        json!({
            "broker": id,
            "address": broker.address,
            "rack": broker.rack,
            "state": if broker.is_up { "up" } else { "down" },
            "replicas": loads[id].replicas,
            "leaders": loads[id].leaders,
            "preferred": loads[id].preferred,
        })
    });
    let partitions = |wanted: fn(&Partition) -> bool| -> Value {
        let rows = survey.partitions.iter().filter(|(_, partition)| wanted(partition)).map(|(name, it)| {
            json!({
                "topic": *name.topic,
                "partition": name.partition,
                "leader": it.leader,
                "replicas": Vec::from_iter(it.holders()),
                "isr": it.isr,
            })
        });
        rows.collect()
    };
    let moving = survey
        .partitions
        .iter()
        .filter_map(|(name, it)| Some(reassignment((name, it.reassignment.as_ref()?))));
    let at_risk = survey.risks().into_iter().map(|((topic, risk), partitions)| {
        let reason = match risk {
            Risk::OneReplica => "one replica",
            Risk::OneInSync => "one replica in sync",
            Risk::OneRack => "one rack in sync",
        };
        json!({"topic": topic, "partition_count": partitions.len(), "partitions": partitions, "reason": reason})
    });
    let facts = json!({
        "cluster": survey.cluster_id,
        "controller": survey.controller,
        "partitions": survey.partitions.len(),
        "throttle": admin.throttle()?,
        "maintenance": admin.brokers_in_maintenance()?,
        "brokers": Value::from_iter(brokers),
        "offline": partitions(|it| it.leader.is_none()),
        "under_replicated": partitions(|it| it.leader.is_some() && it.is_under_replicated()),
        "reassignments": Value::from_iter(moving),
        "at_risk": Value::from_iter(at_risk),
    });
    Ok(format.print(&facts, |out| write_status(out, &facts))?)
}

fn write_status(out: &mut Vec<u8>, facts: &Value) -> io::Result<()> {
    let rows = |key: &str| items(&facts[key]);
    let mut fields = vec!["cluster", "controller", "partitions", "throttle"];
    fields.extend((!rows("maintenance").is_empty()).then_some("maintenance"));
    write_fields(out, &fields, facts)?;
    writeln!(out)?;
    Table::new(&["broker", "address", "rack", "state", "replicas", "leaders", "preferred"])
        .write(out, rows("brokers"))?;
    let sections = [
        ("offline", "Offline partitions", PARTITION_COLUMNS, MAX_ROWS),
        ("under_replicated", "Under-replicated partitions", PARTITION_COLUMNS, MAX_ROWS),
        ("reassignments", "Reassignments", REASSIGNMENT_COLUMNS, MAX_ROWS),
        (
            "at_risk",
            "Topics that one failure could lose",
            &["topic", "partition_count", "reason"][..],
            usize::MAX,
        ),
    ];
    let mut follows_table = true;
    for (key, title, columns, most) in sections {
        let rows = rows(key);
        let gap = if follows_table || !rows.is_empty() { "\n" } else { "" };
        follows_table = !rows.is_empty();
        if rows.is_empty() {
            writeln!(out, "{gap}{title}: none")?;
            continue;
        }
        writeln!(out, "{gap}{title}:")?;
        write_at_most(out, columns, rows, most)?;
    }
    Ok(())
}

pub fn write_at_most(out: &mut Vec<u8>, columns: &[&str], rows: &[Value], most: usize) -> io::Result<()> {
    Table::new(columns).write(out, &rows[..rows.len().min(most)])?;
    if rows.len() > most {
        writeln!(out, "and {} more, which --json lists", rows.len() - most)?;
    }
    Ok(())
}

pub fn list_reassignments(admin: &Admin, format: Format) -> Result<()> {
    let rows: Vec<_> = admin.list_reassignments()?.iter().map(reassignment).collect();
    Ok(format.list(REASSIGNMENT_COLUMNS, &rows)?)
}

fn reassignment((name, change): (&TopicPartition, &Reassignment)) -> Value {
    json!({
        "topic": *name.topic,
        "partition": name.partition,
        "replicas": change.target,
        "adding": change.adding,
        "removing": change.removing,
    })
}
