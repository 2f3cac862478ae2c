//! The producer's two tasks: one moves batches to brokers, the other keeps its metadata and id fresh.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use shardlog_wire::batch::Producer;
use shardlog_wire::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use shardlog_wire::{ApiKey, ProducerId, guard};
use tokio::time::{Instant, sleep, timeout};

use super::partition::Batch;
use super::{Acks, Shared};
use crate::cluster::{Cluster, Lane, pause};
use crate::config::wire_millis;
use crate::connection::{Connection, Encoded, Pending, sleep_until_some};
use crate::error::{check, omitted};
use crate::session::{MAX_PRODUCE_VERSION, ProduceBody, throttle_of};
use crate::{BrokerId, Error, ErrorCode, Offset, Result, lock};

/// The way to one broker.
#[derive(Default)]
struct Link {
    state: State,
    in_flight: VecDeque<InFlight>,
    failures: u32,
}

#[derive(Default)]
enum State {
    #[default]
    Down,
    Connecting(BoxFuture<'static, Result<(Connection, i16)>>),
    /// With the version of Produce to use.
    Up(Connection, i16),
}

struct InFlight {
    reply: Pending,
    version: i16,
    batches: Vec<Batch>,
}

pub(super) struct Sender {
    shared: Arc<Shared>,
    links: BTreeMap<BrokerId, Link>,
}

impl Sender {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, links: BTreeMap::new() }
    }

    pub async fn run(mut self) {
        let shared = Arc::clone(&self.shared);
        loop {
            let wake_at = self.send_what_is_due();
            tokio::select! {
                biased;
                () = poll_fn(|context| self.poll_links(context)) => {}
                () = shared.work.notified() => {}
                () = sleep_until_some(wake_at) => {}
            }
        }
    }

    /// Returns when to look again.
    fn send_what_is_due(&mut self) -> Option<Instant> {
        loop {
            let (shared, links) = (&self.shared, &mut self.links);
            let accepts = |broker| links.entry(broker).or_default().accepts(broker, shared);
            let plan = lock(&shared.buffer).drain(Instant::now(), accepts);
            if plan.needs_upkeep {
                shared.stale.notify_one();
            }
            for (batch, error) in plan.expired {
                shared.resolve(batch, Err(error));
            }
            if plan.requests.is_empty() {
                return plan.wake_at;
            }
            for (broker, (_, batches)) in plan.requests {
                links.entry(broker).or_default().send(batches, shared);
            }
        }
    }

    /// Ready once any connection or reply has come.
    fn poll_links(&mut self, context: &mut Context) -> Poll<()> {
        let (shared, mut progress) = (&self.shared, Poll::Pending);
        for (&broker, link) in &mut self.links {
            if let State::Connecting(attempt) = &mut link.state
                && let Poll::Ready(outcome) = attempt.poll_unpin(context)
            {
                progress = Poll::Ready(());
                link.state = match outcome {
                    Ok((connection, version)) => State::Up(connection, version),
                    Err(error) => {
                        let lost = lock(&shared.buffer).blame(broker, &error);
                        lost.into_iter().for_each(|batch| shared.resolve(batch, Err(error.clone())));
                        link.fail(shared)
                    }
                };
            }
            while let Some(Poll::Ready(reply)) =
                link.in_flight.front_mut().map(|sent| sent.reply.poll_unpin(context))
            {
                progress = Poll::Ready(());
                if reply.is_ok() {
                    link.failures = 0;
                }
                if let Some(sent) = link.in_flight.pop_front() {
                    settle(shared, sent, reply);
                }
            }
        }
        progress
    }
}

/// However the task ends, no record goes unreported.
impl Drop for Sender {
    fn drop(&mut self) {
        let in_flight = std::mem::take(&mut self.links).into_values().flat_map(|link| link.in_flight);
        let queued = lock(&self.shared.buffer).close();
        for batch in in_flight.flat_map(|sent| sent.batches).chain(queued) {
            self.shared.resolve(batch, Err(Error::Closed));
        }
    }
}

impl Link {
    /// Whether a request can go now. If there is no connection, starts one.
    fn accepts(&mut self, broker: BrokerId, shared: &Shared) -> bool {
        match &self.state {
            State::Up(connection, _) if !connection.is_closed() => {
                return self.in_flight.len() < shared.config.max_in_flight;
            }
            // The old connection's requests fail first, so that none is overtaken.
            State::Up(..) if self.in_flight.is_empty() => self.state = self.fail(shared),
            State::Up(..) | State::Connecting(_) => return false,
            State::Down => {}
        }
        let cluster = Arc::clone(&shared.cluster);
        // A connection that worked and was closed, for being idle perhaps, is made again at once.
        let backoff = cluster.config.backoff(self.failures.saturating_sub(1));
        self.state = State::Connecting(Box::pin(async move {
            pause(backoff).await;
            let connection = cluster.broker(broker, Lane::Records).await?;
            let version = connection.versions().highest::<ProduceRequest>(MAX_PRODUCE_VERSION)?;
            Ok((connection, version))
        }));
        false
    }

    /// The broker may have lost its partitions. Without acks, hanging up is its only way to say so.
    fn fail(&mut self, shared: &Shared) -> State {
        self.failures = self.failures.saturating_add(1);
        shared.stale.notify_one();
        State::Down
    }

    fn send(&mut self, mut batches: Vec<Batch>, shared: &Shared) {
        let (State::Up(connection, version), config) = (&self.state, &shared.config) else {
            unreachable!("only a link that is up accepts requests");
        };
        batches.sort_unstable_by(|one, other| one.partition.cmp(&other.partition));
        let entries: Vec<_> = batches
            .iter_mut()
            .map(|batch| {
                let bytes = batch.seal(config.compression);
                (&*batch.partition.topic, batch.partition.partition, bytes)
            })
            .collect();
        let parts = ProduceBody::encode(
            *version,
            config.acks as i16,
            wire_millis(config.client.request_timeout),
            &entries,
        );
        let request =
            Encoded { api: ApiKey::Produce, version: *version, parts, answered: config.acks != Acks::None };
        let reply = connection.submit(request, Duration::ZERO);
        self.in_flight.push_back(InFlight { reply, version: *version, batches });
    }
}

fn settle(shared: &Shared, sent: InFlight, reply: Result<Bytes>) {
    let outcomes = reply.and_then(|message| match shared.config.acks {
        Acks::None => Ok(vec![Some(Ok(None)); sent.batches.len()]),
        _ => {
            let response: ProduceResponse = guard::decode_response(message, sent.version)?;
            if let Some(time) = throttle_of(response.throttle_time_ms).filter(|_| sent.version >= 6) {
                // KIP-219. Before version 6 the broker has waited already.
                sent.reply.connection().throttle(time);
            }
            Ok(outcomes(shared, &response, &sent.batches))
        }
    });
    let mut outcomes =
        outcomes.unwrap_or_else(|error| vec![Some(Err(error)); sent.batches.len()]).into_iter();
    for batch in sent.batches {
        match outcomes.next().flatten().unwrap_or_else(|| Err(omitted(&batch.partition))) {
            Ok(offset) => {
                lock(&shared.buffer).succeeded(&batch);
                shared.resolve(batch, Ok(offset));
            }
            Err(error) => {
                if error.is_retriable() {
                    shared.stale.notify_one();
                }
                let lost = lock(&shared.buffer).failed(batch, &error, Instant::now());
                if let Some(batch) = lost {
                    shared.resolve(batch, Err(error));
                }
            }
        }
    }
}

/// What the response says of each of `batches`, which are sorted. Takes note of the new leaders that it names.
fn outcomes(
    shared: &Shared,
    response: &ProduceResponse,
    batches: &[Batch],
) -> Vec<Option<Result<Option<Offset>>>> {
    for node in &response.node_endpoints {
        shared.cluster.note_broker(BrokerId(node.node_id.0), &node.host, node.port);
    }
    let mut outcomes = vec![None; batches.len()];
    for topic in &response.responses {
        for answer in &topic.partition_responses {
            let key = (topic.name.as_str(), answer.index);
            let found = batches
                .binary_search_by(|batch| (&*batch.partition.topic, batch.partition.partition).cmp(&key));
            let Ok(index) = found else { continue };
            if answer.error_code != 0 {
                let hint = &answer.current_leader;
                lock(&shared.buffer).redirect(&batches[index], hint.leader_id.0, hint.leader_epoch);
            }
            let reason =
                answer.record_errors.first().and_then(|record| record.batch_index_error_message.as_ref());
            outcomes[index] = Some(if answer.error_code == ErrorCode::DuplicateSequenceNumber.code() {
                Ok(None)
            } else {
                check(answer.error_code, reason.or(answer.error_message.as_ref()), &batches[index].partition)
                    .map(|()| Offset::from_wire(answer.base_offset))
            });
        }
    }
    outcomes
}

pub(super) async fn new_identity(cluster: &Cluster) -> Result<Producer> {
    let request =
        InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX);
    let response = cluster.any().await?.call(&request, 4).await?;
    check(response.error_code, None, "a producer id")?;
    Ok(Producer { id: ProducerId(response.producer_id.0), epoch: response.producer_epoch, base_sequence: 0 })
}

/// Refreshes the metadata when it is old or in doubt. A failure needs no handling here: batches that
/// still cannot be sent ask again, and expire in the end.
pub(super) async fn upkeep(shared: Arc<Shared>) {
    let cluster = &shared.cluster;
    loop {
        _ = timeout(cluster.config.metadata_max_age, shared.stale.notified()).await;
        let names = lock(&shared.buffer).topic_names();
        if let Ok(metadata) = cluster.metadata(&names).await {
            let mut buffer = lock(&shared.buffer);
            for (name, topic) in &metadata.topics {
                match topic {
                    Ok(info) => buffer.learn(info),
                    Err(error) => buffer.forget(name, error),
                }
            }
        }
        if shared.config.is_idempotent() && lock(&shared.buffer).identity.is_none() {
            let identity = new_identity(cluster).await.ok();
            lock(&shared.buffer).identity = identity;
        }
        shared.work.notify_one();
        sleep(cluster.config.retry_backoff).await;
    }
}
