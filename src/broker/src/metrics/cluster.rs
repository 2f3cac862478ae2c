//! The cluster as this broker's metadata shows it, and its own work as the controller.

use std::sync::Arc;

use prometheus_client::registry::Registry;
use shardlog_cluster::{Health, Image, Partition};
use shardlog_wire::BrokerId;

use super::sheet::Sheet;

/// What has happened from one image to the next. A broker that is slow skips images, and so may count too few.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Changes {
    leaders: u64,
    /// Replicas that left or joined the ISR of a partition that this broker leads.
    isr_shrinks: u64,
    isr_expands: u64,
}

impl Changes {
    pub fn count(&mut self, old: &Image, new: &Image, me: BrokerId) {
        let gone = |from: &Partition, to: &Partition| {
            from.isr_brokers().filter(|&id| !to.isr_brokers().any(|other| other == id)).count() as u64
        };
        for topic in new.topics() {
            let Some(before) = old.topic_by_id(topic.id).filter(|it| !Arc::ptr_eq(it, topic)) else {
                continue;
            };
            for (old, new) in before.partitions.iter().zip(&topic.partitions) {
                self.leaders += u64::from(new.leader.is_some() && new.leader != old.leader);
                if new.leader == Some(me) {
                    self.isr_shrinks += gone(old, new);
                    self.isr_expands += gone(new, old);
                }
            }
        }
    }
}

pub(crate) fn add(sheet: &mut Registry, image: &Image, health: Health, changes: Changes) {
    let count = |is_counted: fn(&Partition) -> bool| {
        image.topics().flat_map(|topic| &topic.partitions).filter(|partition| is_counted(partition)).count()
    };
    for (name, help, value) in [
        ("topics", "Topics in the cluster", image.topics().len()),
        ("partitions", "Partitions in the cluster", image.partition_count()),
        ("brokers", "Registered brokers", image.brokers.len()),
        ("registered", "1 while this broker is registered", health.is_registered.into()),
        ("controller", "1 while this broker is the controller", health.is_controller.into()),
        ("store_reachable", "1 while the metadata store answers", health.reaches_store.into()),
        (
            "leaderless_partitions",
            "Partitions in the cluster with no leader",
            count(|it| it.leader.is_none()),
        ),
        (
            "under_replicated_partitions",
            "Partitions in the cluster with fewer replicas in sync than they should have",
            count(|it| it.isr.len() < it.min_isr(usize::MAX)),
        ),
        (
            "reassigning_partitions",
            "Partitions in the cluster that are moving",
            count(|it| it.reassignment.is_some()),
        ),
        (
            "non_preferred_leader_partitions",
            "Partitions in the cluster whose leader is not their preferred one",
            count(|it| it.leader.is_some_and(|leader| it.replicas.first() != Some(&leader))),
        ),
    ] {
        sheet.gauge(name, help, value);
    }
    sheet.gauge("metadata_revision", "The store's revision that this broker serves", image.revision.0 as u64);
    sheet.counter("leases_lost", "Times that this broker lost its registration", health.leases_lost);
    sheet.counter("leader_changes", "Partitions in the cluster that got another leader", changes.leaders);
    sheet.counter("isr_shrinks", "Replicas that left the ISRs of partitions led here", changes.isr_shrinks);
    sheet.counter("isr_expands", "Replicas that joined them", changes.isr_expands);

    let (sheet, work) = (sheet.sub_registry_with_prefix("controller"), health.work);
    sheet.gauge("queued_requests", "Admin requests that wait for this controller", health.queued_requests);
    sheet.counter("commits", "Decisions that it wrote to the store", work.commits);
    sheet.counter("failed_commits", "Those that it could not write", work.failed_commits);
    sheet.counter("commit_seconds", "Time spent on both", work.commit_time.as_secs_f64());
    sheet.counter(
        "unclean_elections",
        "Leaders that it elected from outside the ISR",
        work.unclean_elections,
    );
}
