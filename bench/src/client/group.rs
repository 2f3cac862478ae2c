//! Reads a topic through a new consumer group, which is deleted afterwards.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use shardlog_client::{Admin, Consumer, ConsumerConfig, ConsumerRecord, Offset, Place};

use crate::CLIENT_ID;
use crate::error::{Error, Result};
use crate::report::Report;
use crate::tally::Counts;
use crate::topic::Topic;
use crate::watch::{Board, Outcome, Progress};
use crate::workload::Target;

pub(super) const POLL: Duration = Duration::from_millis(50);

/// What the group as a whole has yet to read.
#[derive(Debug, Default)]
pub(super) struct Unread {
    /// Only partitions with something left.
    offsets: BTreeMap<i32, Range<Offset>>,
    pub skipped: u64,
    /// When a member was first assigned partitions.
    began_ns: Option<u64>,
    pub advanced_ns: u64,
}

impl Unread {
    pub fn new(offsets: impl Iterator<Item = (i32, Range<Offset>)>) -> Unread {
        Unread { offsets: offsets.filter(|(_, held)| !held.is_empty()).collect(), ..Unread::default() }
    }

    /// Notes that everything below `next` has been seen, and returns how many offsets were new.
    fn advance(&mut self, partition: i32, next: Offset) -> u64 {
        let Some(left) = self.offsets.get_mut(&partition) else { return 0 };
        let new = (next.min(left.end) - left.start).max(0);
        left.start = left.start + new;
        if left.is_empty() {
            self.offsets.remove(&partition);
        }
        new as u64
    }

    /// Counts each record once, though a rebalance may deliver it again.
    pub fn count(&mut self, records: &[ConsumerRecord]) -> Counts {
        let mut counts = Counts::default();
        for record in records {
            let Some(skipped) = self.advance(record.partition, record.offset + 1).checked_sub(1) else {
                continue;
            };
            self.skipped += skipped;
            counts.records += 1;
            counts.bytes +=
                record.key.iter().chain(&record.value).map(|bytes| bytes.len() as u64).sum::<u64>();
        }
        counts
    }
}

/// The settings of a group that does not exist yet, and its id.
pub(super) fn new_group(
    target: &Target,
    properties: &[(String, String)],
) -> Result<(ConsumerConfig, String)> {
    let mut config = ConsumerConfig::from(super::config(target));
    config.auto_offset_reset = Some(Place::Earliest);
    properties.iter().try_for_each(|(key, value)| config.set(key, value))?;
    let group = format!("{CLIENT_ID}-{:016x}", fastrand::u64(..));
    if config.group_id.replace(group.clone()).is_some() {
        return Err(Error::Settings(
            "group.id cannot be set: each run has a new group, and deletes it".to_owned(),
        ));
    }
    Ok((config, group))
}

pub fn consume(
    target: &Target,
    properties: &[(String, String)],
    progress: &mut dyn FnMut(Progress),
) -> Result<Report> {
    let (config, group) = new_group(target, properties)?;
    let topic = Topic::open_filled(target)?;
    let unread = Mutex::new(Unread::new(topic.partitions().cloned()));
    let reading = Reading { target, records: topic.records(), unread };

    let measured = super::run(
        target,
        target.connections,
        progress,
        async |_| Ok(Consumer::connect(config.clone()).await?),
        async |consumer, _, board| reading.member(consumer, board).await,
        |_, outcome| {
            outcome.skipped = reading.unread().skipped;
            Ok(())
        },
    )?;
    super::runtime()?.block_on(async { Admin::connect(config.client).await?.delete_group(&group).await })?;
    Ok(Report::new(measured))
}

struct Reading<'a> {
    target: &'a Target,
    records: u64,
    unread: Mutex<Unread>,
}

impl Reading<'_> {
    fn unread(&self) -> MutexGuard<'_, Unread> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn member(&self, mut consumer: Consumer, board: &Board) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        consumer.subscribe([&self.target.topic]).await?;
        while !board.has_failed() && !self.is_over(board)? {
            let records = consumer.poll(POLL).await?;
            let now_ns = board.now_ns();
            if records.is_empty() {
                // A log can end in offsets that hold no record, such as a transaction's marker.
                for partition in consumer.assignment() {
                    self.unread().began_ns.get_or_insert(now_ns);
                    let position = consumer.position(&partition).await?;
                    self.unread().advance(partition.partition, position);
                }
                continue;
            }
            let counts = {
                let mut unread = self.unread();
                unread.advanced_ns = now_ns;
                unread.count(&records)
            };
            outcome.consumed.counts += counts;
            board.totals().consumed += counts;
            outcome.ended_ns = board.now_ns();
            // Polls that find records ready never wait, and other members share this thread.
            tokio::task::yield_now().await;
        }
        outcome.began_ns = self.unread().began_ns.unwrap_or(0);
        consumer.close().await?;
        Ok(outcome)
    }

    fn is_over(&self, board: &Board) -> Result<bool> {
        let unread = self.unread();
        let since = |then_ns: u64| Duration::from_nanos(board.now_ns().saturating_sub(then_ns));
        if unread.offsets.is_empty()
            || unread.began_ns.is_some_and(|began| since(began) >= self.target.duration)
        {
            return Ok(true);
        }
        if since(unread.advanced_ns) > self.target.timeout {
            let found = board.totals().consumed.records;
            return Err(Error::Lost { written: self.records, found, step: "read by the group in time" });
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_new_once_and_only_within_what_the_topic_held() {
        let mut unread = Unread { offsets: [(3, Offset(10)..Offset(20))].into(), ..Unread::default() };
        let new = [11, 11, 14, 12, 25, 26].map(|next| unread.advance(3, Offset(next)));
        assert_eq!(new, [1, 0, 3, 0, 6, 0]);
        assert!(unread.offsets.is_empty());
    }
}
