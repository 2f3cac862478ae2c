//! Producers and a consumer group at once, in the shape of the OpenMessaging Benchmark.
//!
//! The producers start once the group has settled, so that no latency includes a rebalance.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use shardlog_client::{Admin, Consumer, ConsumerRecord, Offset, Producer, TopicPartition};

use super::group::{POLL, Unread, new_group};
use super::produce::{self, Plan, STAMP_BYTES};
use crate::error::{Error, Result};
use crate::report::Report;
use crate::topic::Topic;
use crate::watch::{Board, Outcome, Progress};
use crate::workload::{Records, Target};

const WAIT_FOR_GROUP: Duration = Duration::from_millis(1);

enum Client {
    Producer(Producer),
    Member(Box<Consumer>),
}

struct Run<'a> {
    target: &'a Target,
    plan: Plan<'a>,
    partitions: usize,
    state: Mutex<State>,
}

struct State {
    /// How many partitions each member has.
    shares: Vec<usize>,
    /// When the group settled.
    began_ns: Option<u64>,
    producing: usize,
    unread: Unread,
}

pub fn end_to_end(
    target: &Target,
    records: &Records,
    members: usize,
    producer_properties: &[(String, String)],
    consumer_properties: &[(String, String)],
    progress: &mut dyn FnMut(Progress),
) -> Result<Report> {
    if records.bytes < STAMP_BYTES {
        return Err(Error::Settings(format!(
            "a record needs at least {STAMP_BYTES} bytes to carry the time it was sent"
        )));
    }
    let producer = produce::config(target, producer_properties)?;
    let (mut consumer, group) = new_group(target, consumer_properties)?;
    consumer.auto_commit = false;
    let topic = Topic::of(target, Some(&records.new_topic))?;
    let partitions = topic.partitions().count();
    if members > partitions {
        return Err(Error::Settings(format!("{members} members need as many partitions, not {partitions}")));
    }
    let ends =
        topic.partitions().map(|(index, held)| (TopicPartition::new(&*target.topic, *index), held.end));
    let runtime = super::runtime()?;
    let admin = runtime.block_on(Admin::connect(consumer.client.clone()))?;
    runtime.block_on(admin.set_group_offsets(&group, &ends.collect()))?;

    let unread = Unread::new(topic.partitions().map(|(index, held)| (*index, held.end..Offset(i64::MAX))));
    let state = State { shares: vec![0; members], began_ns: None, producing: target.connections, unread };
    let mut run = Run { target, plan: Plan::new(target, records, None), partitions, state: state.into() };
    run.plan.stamped = true;
    let measured = super::run(
        target,
        members + target.connections,
        progress,
        async |number| {
            Ok(if number < members as u64 {
                Client::Member(Consumer::connect(consumer.clone()).await?.into())
            } else {
                Client::Producer(Producer::connect(producer.clone()).await?)
            })
        },
        async |client, number, board| match client {
            Client::Member(consumer) => run.member(*consumer, number as usize, board).await,
            Client::Producer(producer) => run.producer(producer, number - members as u64, board).await,
        },
        |_, outcome| {
            (outcome.unsent, outcome.skipped) = (run.plan.unsent(outcome), run.state().unread.skipped);
            Ok(())
        },
    );
    // Over a new connection: the first has been idle for the whole run.
    let deleted =
        runtime.block_on(async { Admin::connect(consumer.client).await?.delete_group(&group).await });
    let report = Report::after_writing(measured?, &topic)?;
    Ok(deleted.map(|()| report)?)
}

impl Run<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn producer(&self, producer: Producer, number: u64, board: &Board) -> Result<Outcome> {
        while self.state().began_ns.is_none() && !board.has_failed() {
            tokio::time::sleep(WAIT_FOR_GROUP).await;
        }
        let began_ns = self.state().began_ns.unwrap_or(0);
        let outcome = self.plan.send(producer, number, began_ns, board).await?;
        let mut state = self.state();
        (state.producing, state.unread.advanced_ns) = (state.producing - 1, board.now_ns());
        Ok(Outcome { began_ns, ..outcome })
    }

    async fn member(&self, mut consumer: Consumer, number: usize, board: &Board) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        consumer.subscribe([&self.target.topic]).await?;
        while !board.has_failed() && !self.is_over(board)? {
            let records = consumer.poll(POLL).await?;
            let now_ns = board.now_ns();
            if records.is_empty() {
                self.note_share(number, consumer.assignment().len(), now_ns);
                continue;
            }
            for record in &records {
                outcome.consumed.latencies.record(now_ns - sent_ns(record, now_ns)?);
            }
            let mut counts = {
                let unread = &mut self.state().unread;
                unread.advanced_ns = now_ns;
                unread.count(&records)
            };
            match consumer.commit().await {
                Err(error) if error.is_rebalance() => {}
                committed => counts.requests = committed.map(|()| 1)?,
            }
            outcome.consumed.counts += counts;
            outcome.ended_ns = now_ns;
            board.totals().consumed += counts;
        }
        consumer.close().await?;
        Ok(outcome)
    }

    fn note_share(&self, member: usize, share: usize, now_ns: u64) {
        let mut state = self.state();
        state.shares[member] = share;
        if !state.shares.contains(&0) && state.shares.iter().sum::<usize>() == self.partitions {
            state.began_ns.get_or_insert(now_ns);
        }
    }

    fn is_over(&self, board: &Board) -> Result<bool> {
        let (state, timeout) = (self.state(), self.target.timeout);
        let overdue = Duration::from_nanos(board.now_ns().saturating_sub(state.unread.advanced_ns)) > timeout;
        if overdue && state.began_ns.is_none() {
            return Err(Error::Settings(format!(
                "the group did not settle in {timeout:?}; allow it more time"
            )));
        }
        let Progress { produced, consumed, .. } = *board.totals();
        let (written, found) = (produced.records, consumed.records);
        if overdue && state.producing == 0 && found < written {
            return Err(Error::Lost { written, found, step: "read by the group in time" });
        }
        Ok(state.producing == 0 && found >= written)
    }
}

/// When a record that was read at `now_ns` was meant to be sent.
fn sent_ns(record: &ConsumerRecord, now_ns: u64) -> Result<u64> {
    let stamp = record.value.as_deref().and_then(<[u8]>::first_chunk).copied().map(u64::from_be_bytes);
    stamp.filter(|&sent_ns| sent_ns <= now_ns).ok_or_else(|| {
        Error::Settings(format!(
            "the record at offset {} of partition {} is not one that this run wrote; does something else \
             write to the topic?",
            record.offset, record.partition
        ))
    })
}
