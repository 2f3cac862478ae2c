//! Writes records through shardlog's producer.

use std::time::{Duration, Instant};

use shardlog_client::{Producer, ProducerConfig, Record};
use tokio::task::JoinSet;

use crate::error::Result;
use crate::payload::letters;
use crate::report::Report;
use crate::schedule::Schedule;
use crate::tally::Counts;
use crate::topic::Topic;
use crate::watch::{Board, Outcome, Progress};
use crate::workload::{Records, Target};

/// Timing a record costs more than sending it, so only some are timed: in a closed loop, one of
/// this many. It is a prime, so that the timed ones fall on every place in a batch.
const CLOSED_LOOP_STRIDE: u64 = 251;
const TIMED_PER_SECOND: f64 = 5000.0;
/// How long a backlog may still be sent once the schedule has ended.
const GRACE: Duration = Duration::from_secs(1);
/// Values take turns, so that a batch is not one value over and over.
const DISTINCT_VALUES_BYTES: usize = 1 << 20;
pub(super) const STAMP_BYTES: usize = size_of::<u64>();

pub(super) struct Plan<'a> {
    topic: &'a str,
    values: Vec<u8>,
    record_bytes: usize,
    keys: Option<u64>,
    /// Whether a value starts with the time when it was meant to be sent.
    pub stamped: bool,
    schedule: Option<Schedule>,
    /// Producer `i` of `n` sends records `i`, `i + n`, and so on, below `total`.
    producers: u64,
    total: u64,
    stride: u64,
    stop: Duration,
}

pub fn produce(
    target: &Target,
    records: &Records,
    keys: Option<u64>,
    properties: &[(String, String)],
    progress: &mut dyn FnMut(Progress),
) -> Result<Report> {
    let config = config(target, properties)?;
    let topic = Topic::of(target, Some(&records.new_topic))?;
    let plan = Plan::new(target, records, keys);
    let measured = super::run(
        target,
        target.connections,
        progress,
        async |_| Ok(Producer::connect(config.clone()).await?),
        async |producer, number, board| plan.send(producer, number, 0, board).await,
        |_, outcome| {
            outcome.unsent = plan.unsent(outcome);
            Ok(())
        },
    )?;
    Report::after_writing(measured, &topic)
}

pub(super) fn config(target: &Target, properties: &[(String, String)]) -> Result<ProducerConfig> {
    let mut config = ProducerConfig::from(super::config(target));
    config.max_block = target.timeout;
    properties.iter().try_for_each(|(key, value)| config.set(key, value))?;
    Ok(config)
}

impl<'a> Plan<'a> {
    pub fn new(target: &'a Target, records: &Records, keys: Option<u64>) -> Plan<'a> {
        let schedule = records.rate.map(|rate| Schedule::new(rate, Duration::ZERO, 1));
        let stride = records.rate.map(|rate| (rate / TIMED_PER_SECOND).ceil() as u64 | 1);
        Plan {
            topic: &target.topic,
            values: letters(DISTINCT_VALUES_BYTES + records.bytes),
            record_bytes: records.bytes,
            keys,
            stamped: false,
            schedule,
            producers: target.connections as u64,
            total: records.batches(1, schedule, target.duration),
            // The deadline is looked at once in a stride, so no rate may stretch it without bound.
            stride: stride.unwrap_or(CLOSED_LOOP_STRIDE).min(CLOSED_LOOP_STRIDE),
            stop: target.duration.saturating_add(if schedule.is_some() { GRACE } else { Duration::ZERO }),
        }
    }

    pub fn unsent(&self, all: &Outcome) -> u64 {
        self.schedule.map_or(0, |_| self.total - all.produced.counts.records)
    }

    /// Sends the share of producer `first`, on a schedule that starts at `began_ns`.
    pub async fn send(
        &self,
        producer: Producer,
        first: u64,
        began_ns: u64,
        board: &Board,
    ) -> Result<Outcome> {
        let mut stamped_value = Vec::new();
        let (mut outcome, mut timed) = (Outcome::default(), JoinSet::new());
        let mut numbers = (first..self.total).step_by(self.producers as usize).peekable();
        let (mut key, mut value_at, mut now_ns) = ([0; 20], 0, board.now_ns());
        while numbers.peek().is_some()
            && Duration::from_nanos(now_ns - began_ns) < self.stop
            && !board.has_failed()
        {
            let mut counts = Counts::default();
            for number in numbers.by_ref().take(self.stride as usize) {
                let due_ns = self.schedule.map_or(now_ns, |schedule| began_ns + schedule.due_ns(number));
                if due_ns > now_ns {
                    tokio::time::sleep(Duration::from_nanos(due_ns.saturating_sub(board.now_ns()))).await;
                    now_ns = board.now_ns();
                }
                let mut value = &self.values[value_at..][..self.record_bytes];
                if self.stamped {
                    value.clone_into(&mut stamped_value);
                    stamped_value[..STAMP_BYTES].copy_from_slice(&due_ns.to_be_bytes());
                    value = &stamped_value;
                }
                let mut record = Record::to(self.topic).value(value);
                value_at = (value_at + self.record_bytes) % DISTINCT_VALUES_BYTES;
                record.key = self.keys.map(|keys| decimal(number % keys, &mut key));
                counts.bytes += (self.record_bytes + record.key.map_or(0, <[u8]>::len)) as u64;
                counts.records += 1;
                if counts.records > 1 {
                    producer.send(record).await?;
                    continue;
                }
                let (handed_over, late_ns) = (Instant::now(), board.now_ns().saturating_sub(due_ns));
                let delivery = producer.send(record).await?;
                timed.spawn(async move {
                    delivery.await.map(|_| late_ns + handed_over.elapsed().as_nanos() as u64)
                });
            }
            while let Some(Ok(latency_ns)) = timed.try_join_next() {
                outcome.produced.latencies.record(latency_ns?);
            }
            outcome.produced.counts += counts;
            board.totals().produced += counts;
            if self.stamped {
                // The group's members share this thread.
                tokio::task::yield_now().await;
            }
            now_ns = board.now_ns();
        }
        producer.close().await?;
        outcome.ended_ns = board.now_ns();
        for latency_ns in timed.join_all().await {
            outcome.produced.latencies.record(latency_ns?);
        }
        Ok(outcome)
    }
}

/// `number` as text, at the end of `buffer`.
fn decimal(mut number: u64, buffer: &mut [u8; 20]) -> &[u8] {
    let start = buffer.len() - 1 - number.checked_ilog10().unwrap_or(0) as usize;
    for digit in buffer[start..].iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    &buffer[start..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_decimal_numbers() {
        for number in [0, 9, 10, 1_234_567, u64::MAX] {
            assert_eq!(decimal(number, &mut [0; 20]), number.to_string().as_bytes());
        }
    }
}
