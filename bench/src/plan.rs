//! Turns a workload into connections, deals them to threads, and runs them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use shardlog_client::blocking::Connection;
use shardlog_wire::messages::{FetchRequest, ProduceRequest};
use shardlog_wire::{ApiKey, Offset, Request};

use crate::audit::Audit;
use crate::error::{Error, Fault, Result};
use crate::fetch::{self, AtEnd, Reader};
use crate::lane::{Lane, Role};
use crate::link::Outbox;
use crate::payload::{Payload, Stamp, capacity, letters};
use crate::produce::{self, Sender, Sending};
use crate::report::Report;
use crate::schedule::Schedule;
use crate::topic::Topic;
use crate::watch::{Board, Outcome, Progress, watch};
use crate::worker::{Orders, Worker};
use crate::workload::{Acks, Fetch, Pacing, Produce, Target};

const MAX_REQUEST_BYTES: u64 = 256 << 20;

/// Writes records and, with a `fetch`, has that many readers read them as they arrive.
pub fn produce(
    target: &Target,
    produce: &Produce,
    fetch: Option<(&Fetch, usize)>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report> {
    let (record_bytes, stamped) = (produce.records.bytes, fetch.is_some());
    if stamped && record_bytes < Stamp::BYTES {
        let least = Stamp::BYTES;
        return Err(Error::Settings(format!(
            "a record needs at least {least} bytes to carry the time it was sent"
        )));
    }
    let (key, batches_per_request) = (produce.key_bytes.map(letters), produce.batches_per_request);
    let capacity = capacity(key.as_deref(), record_bytes, produce.batch_bytes) as u64;
    // The batches of a request fill side by side.
    let rate = produce.records.rate.map(|rate| rate / batches_per_request as f64);
    let schedule = rate.map(|rate| Schedule::new(rate, produce.linger, capacity));
    let (records, gap_ns) = schedule.map_or((capacity, 0.0), |plan| (plan.records_per_batch, plan.gap_ns));
    let values: Arc<[u8]> = letters(records as usize * record_bytes).into();
    let each_value = (0..records as usize).map(|index| &values[index * record_bytes..][..record_bytes]);
    let payload = Payload::new(key.as_deref(), each_value, produce.compression, stamped);
    let records = records * batches_per_request as u64;
    if records.saturating_mul((record_bytes + produce.key_bytes.unwrap_or(0)) as u64) > MAX_REQUEST_BYTES {
        return Err(Error::Settings(
            "a request would be over 256 MiB; send fewer or smaller batches".to_owned(),
        ));
    }

    let topic = Topic::of(target, Some(&produce.records.new_topic))?;
    if let Some((address, led)) = topic.leaders.iter().find(|(_, led)| led.len() < batches_per_request) {
        return Err(Error::Settings(format!(
            "a request cannot have {batches_per_request} batches, since {address} leads only {} partitions",
            led.len()
        )));
    }
    let sending = Sending {
        topic: target.topic.clone(),
        acks: produce.acks,
        timeout_ms: target.timeout.as_millis().try_into().unwrap_or(i32::MAX),
        in_flight: produce.in_flight,
        batches_per_request,
        stamped,
        gap_ns,
    };
    let mut lanes = senders(target, &topic, &sending, &payload)?;
    let senders = lanes.len();
    let (fetch, copies) = (fetch.map(|(fetch, _)| fetch), fetch.map_or(0, |(_, readers)| readers as u64));
    if let Some(fetch) = fetch {
        let follow = AtEnd::Follow(Audit::new(values, record_bytes, senders, gap_ns));
        for _ in 0..copies {
            lanes.extend(readers(target, &topic, fetch, &follow, |held| Some(held.end..held.end))?);
        }
    }
    let batches = produce.records.batches(records, schedule, target.duration);
    let orders = Orders {
        schedule,
        pacing: produce.pacing,
        copies,
        senders,
        batches,
        ..orders(target, lanes.len(), fetch)
    };

    // A broker may drop the unanswered requests of a connection that has closed.
    let unanswered = if produce.acks == Acks::None { &lanes[..senders] } else { &[] };
    let _open_until_stored = unanswered.iter().map(Lane::hold_open).collect::<Result<Vec<_>>>()?;
    let settle = |board: &Board, outcome: &mut Outcome| {
        if produce.acks == Acks::None {
            topic.growth(outcome.produced.counts.records)?;
            outcome.ended_ns = board.now_ns();
        }
        if schedule.is_some() {
            outcome.unsent = batches.saturating_mul(records) - outcome.produced.counts.records;
        }
        Ok(())
    };
    let measured = watch(jobs(&orders, target, lanes, Some(payload))?, target.broker_pid, progress, settle)?;
    Report::after_writing(measured, &topic)
}

pub fn consume(
    target: &Target,
    fetch: &Fetch,
    repeat: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report> {
    let topic = Topic::open_filled(target)?;
    let at_end = if repeat { AtEnd::StartOver } else { AtEnd::Stop };
    let lanes =
        readers(target, &topic, fetch, &at_end, |held| Some(held.clone()).filter(|held| !held.is_empty()))?;
    let orders = orders(target, lanes.len(), Some(fetch));
    watch(jobs(&orders, target, lanes, None)?, target.broker_pid, progress, |_, _| Ok(())).map(Report::new)
}

/// Orders that send nothing.
fn orders(target: &Target, lanes: usize, fetch: Option<&Fetch>) -> Orders {
    Orders {
        duration: target.duration,
        timeout: target.timeout.saturating_add(fetch.map_or(Duration::ZERO, |fetch| fetch.max_wait)),
        schedule: None,
        pacing: Pacing::Sleep,
        copies: 0,
        senders: 0,
        batches: 0,
        claimed: AtomicU64::new(0),
        workers_sending: AtomicUsize::new(target.threads.min(lanes)),
    }
}

fn senders(target: &Target, topic: &Topic, sending: &Sending, payload: &Payload) -> Result<Vec<Lane>> {
    let mut lanes = Vec::new();
    for nth in 0..target.connections {
        for (address, led) in &topic.leaders {
            let mut partitions: Vec<_> = led.iter().map(|(index, held)| (*index, held.end)).collect();
            // So that the connections do not all write to one partition at a time.
            partitions.rotate_left(nth * led.len() / target.connections);
            let sender = Sender::new(lanes.len() as u32, sending.clone(), partitions);
            let connection = connect::<ProduceRequest>(topic, address, ApiKey::Produce, produce::VERSION)?;
            let outbox = Outbox::with_tail(payload.tail().clone());
            lanes.push(Lane::new(address, connection, outbox, Role::Send { sender, released: 0 }));
        }
    }
    Ok(lanes)
}

/// Shares each broker's partitions among its connections. `choose` says what to read of one, if anything.
fn readers(
    target: &Target,
    topic: &Topic,
    fetch: &Fetch,
    at_end: &AtEnd,
    choose: fn(&Range<Offset>) -> Option<Range<Offset>>,
) -> Result<Vec<Lane>> {
    let mut lanes = Vec::new();
    for (address, led) in &topic.leaders {
        let chosen: Vec<_> = led.iter().filter_map(|(index, held)| Some((*index, choose(held)?))).collect();
        for nth in 0..target.connections.min(chosen.len()) {
            let share = chosen[nth..].iter().step_by(target.connections).cloned().collect();
            let reader = Reader::new(topic.name.clone(), fetch.clone(), at_end.clone(), share);
            let connection = connect::<FetchRequest>(topic, address, ApiKey::Fetch, fetch::VERSION)?;
            lanes.push(Lane::new(address, connection, Outbox::default(), Role::Read(reader)));
        }
    }
    Ok(lanes)
}

/// A connection on which `version` of `R` may be sent.
fn connect<R: Request>(topic: &Topic, address: &str, api: ApiKey, version: i16) -> Result<Connection> {
    let mut connection = topic.connect(address)?;
    if connection.session().versions().highest::<R>(version).ok() != Some(version) {
        return Err(Error::Broker { address: address.to_owned(), fault: Fault::TooOld(api) });
    }
    Ok(connection)
}

fn jobs<'a>(
    orders: &'a Orders,
    target: &Target,
    lanes: Vec<Lane>,
    payload: Option<Payload>,
) -> Result<Vec<impl FnOnce(&Board) -> Result<Outcome> + Send + use<'a>>> {
    let threads = target.threads.min(lanes.len());
    let mut hands: Vec<Vec<Lane>> = (0..threads).map(|_| Vec::new()).collect();
    for (index, lane) in lanes.into_iter().enumerate() {
        hands[index % threads].push(lane);
    }
    let job =
        |hand| Worker::new(orders, hand, payload.clone()).map(|worker| |board: &Board| worker.run(board));
    hands.into_iter().map(job).collect()
}
