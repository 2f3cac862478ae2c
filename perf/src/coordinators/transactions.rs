//! Transactions of one record each, in the protocol of KIP-890: a Produce and an EndTxn, and no more.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shardlog_bench::Meter;
use shardlog_client::session::Reply;
use shardlog_wire::batch::{self, BatchBuilder, batches};
use shardlog_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use shardlog_wire::messages::{
    EndTxnRequest, EndTxnResponse, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest,
    ProduceResponse, TransactionalId,
};
use shardlog_wire::{ApiKey, Compression, ErrorCode, ProducerId};

use super::links::{Links, decode};
use crate::Setup;
use crate::admin::{TIMEOUT, TIMEOUT_MS, check, name, retry};
use crate::brokers::in_turn;
use crate::server::Server;
use crate::table::{Better, Table};

const TOPIC: &str = "transactions";
const PARTITIONS: i32 = 16;
const PRODUCERS: usize = 64;
const VALUE: [u8; 100] = [b'x'; 100];
const ROUND_SECONDS: f64 = 3.0;
const WARM_UP_SECONDS: [f64; 2] = [2.0, 60.0];
/// The first that adds its partition to the transaction.
const PRODUCE_VERSION: i16 = 12;
/// The first that answers with the next epoch.
const END_TXN_VERSION: i16 = 5;
const BUSY_LIMIT: f64 = 0.9;

pub fn compare(setup: &Setup, servers: &[Server], table: &mut Table) -> Result<()> {
    let length = Duration::from_secs_f64(setup.seconds(ROUND_SECONDS));
    let mut commits = vec![0; servers.len()];
    let mut run = |column: usize, server: &Server| {
        let round = Round::run(server, length).with_context(|| server.blame("a round of transactions"))?;
        commits[column] += round.commits;
        anyhow::Ok(round)
    };
    in_turn(servers, |_, server| server.create(TOPIC, PARTITIONS, &[]))?;
    super::warm_up(setup, servers, WARM_UP_SECONDS, |column, server| run(column, server).map(drop))?;
    for _ in 0..setup.rounds(5) {
        in_turn(servers, |column, server| {
            server.settle(setup)?;
            run(column, server).map(|round| round.record(table, column))
        })?;
    }
    in_turn(servers, |column, server| {
        audit(server, commits[column]).with_context(|| server.blame("the check of the log"))?;
        server.delete(TOPIC)
    })?;
    table.note(
        "The logs were read back: they held one record and one commit marker for each commit.".to_owned(),
    );
    Ok(())
}

#[derive(Default)]
struct Round {
    commits: u64,
    /// Requests that met CONCURRENT_TRANSACTIONS.
    retries: u64,
    took: Duration,
    broker_cpu: Duration,
    load_cpu: Duration,
}

impl Round {
    /// Begins transactions for `length`, and sees each through.
    fn run(server: &Server, length: Duration) -> Result<Round> {
        let producers = (0..PRODUCERS).map(|index| Producer::start(server, index));
        let mut producers = producers.collect::<Result<Vec<_>>>()?;
        let (mut links, mut round) = (Links::open(server, PRODUCERS)?, Round::default());
        let load = Meter { pid: std::process::id() };
        let (broker_cpu, load_cpu, began) = (server.meter.cpu()?, load.cpu()?, Instant::now());
        producers.iter().try_for_each(|producer| producer.write(&mut links))?;
        while links.in_flight() > 0 {
            let (replies, elapsed) = (links.receive(TIMEOUT)?, began.elapsed());
            ensure!(elapsed < length + TIMEOUT, "{} transactions do not end", links.in_flight());
            for (index, reply) in replies {
                round.advance(&mut producers[index], reply, &mut links, elapsed < length)?;
            }
        }
        round.took = began.elapsed();
        Ok(Round { broker_cpu: server.meter.cpu()? - broker_cpu, load_cpu: load.cpu()? - load_cpu, ..round })
    }

    fn advance(
        &mut self,
        producer: &mut Producer,
        reply: Reply,
        links: &mut Links,
        goes_on: bool,
    ) -> Result<()> {
        if reply.api == ApiKey::Produce {
            let response: ProduceResponse = decode(reply)?;
            let answer = response.responses.iter().flat_map(|topic| &topic.partition_responses).next();
            let code = answer.context("the reply names no partition")?.error_code;
            return if self.must_retry(code).context("Produce")? {
                producer.write(links)
            } else {
                producer.commit(links)
            };
        }
        let response: EndTxnResponse = decode(reply)?;
        if self.must_retry(response.error_code).context("EndTxn")? {
            return producer.commit(links);
        }
        self.commits += 1;
        (producer.id, producer.epoch) = (ProducerId(response.producer_id.0), response.producer_epoch);
        if goes_on { producer.write(links) } else { Ok(()) }
    }

    fn must_retry(&mut self, code: i16) -> Result<bool> {
        if code == ErrorCode::ConcurrentTransactions.code() {
            self.retries += 1;
            return Ok(true);
        }
        check(code).map(|()| false)
    }

    fn record(&self, table: &mut Table, column: usize) {
        let commits = self.commits as f64;
        for (row, better, figure) in [
            ("transactions commits/s", Better::Higher, commits / self.took.as_secs_f64()),
            ("transactions cpu-us/commit", Better::Lower, self.broker_cpu.as_secs_f64() * 1e6 / commits),
            ("transactions retries/commit", Better::Neither, self.retries as f64 / commits),
        ] {
            table.record(row, better, column, figure);
        }
        if self.load_cpu.div_duration_f64(self.took) > BUSY_LIMIT {
            table.note_limit("transactions", column);
        }
    }
}

struct Producer {
    index: usize,
    name: TransactionalId,
    id: ProducerId,
    epoch: i16,
}

impl Producer {
    fn start(server: &Server, index: usize) -> Result<Producer> {
        const TRANSACTION: i8 = 1;
        let name = TransactionalId(format!("perf-{index}").into());
        let find = FindCoordinatorRequest::default().with_key(name.0.clone()).with_key_type(TRANSACTION);
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(name.clone()))
            .with_transaction_timeout_ms(TIMEOUT_MS);
        let granted = retry(Duration::from_millis(20), TIMEOUT, || {
            check(server.call(&find, 3)?.error_code)?;
            let granted = server.call(&init, 5)?;
            check(granted.error_code).map(|()| granted)
        })?;
        Ok(Producer { index, name, id: ProducerId(granted.producer_id.0), epoch: granted.producer_epoch })
    }

    fn write(&self, links: &mut Links) -> Result<()> {
        let mut builder = BatchBuilder::in_buffer(Vec::with_capacity(2 * VALUE.len()));
        builder.push(shardlog_wire::now_ms(), None, Some(&VALUE), &[]);
        builder.set_transactional(false);
        // Each transaction has an epoch of its own, and so starts its sequence anew.
        let producer = batch::Producer { id: self.id, epoch: self.epoch, base_sequence: 0 };
        let data = PartitionProduceData::default()
            .with_index(self.index as i32 % PARTITIONS)
            .with_records(Some(builder.finish(Compression::None, Some(producer)).into()));
        let data = TopicProduceData::default().with_name(name(TOPIC)).with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_transactional_id(Some(self.name.clone()))
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![data]);
        links.send(self.index, &request, PRODUCE_VERSION)
    }

    fn commit(&self, links: &mut Links) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.0.into())
            .with_producer_epoch(self.epoch)
            .with_committed(true);
        links.send(self.index, &request, END_TXN_VERSION)
    }
}

/// Requires that the topic holds a record and a commit marker for each commit, and nothing else.
fn audit(server: &Server, commits: u64) -> Result<()> {
    // A commit is acknowledged before its marker is written.
    let topic = retry(Duration::from_millis(20), TIMEOUT, || {
        let topic = server.create(TOPIC, PARTITIONS, &[])?;
        ensure!(topic.records() >= 2 * commits, "{commits} commits took only {} offsets", topic.records());
        Ok(topic)
    })?;
    let (mut records, mut markers) = (0, 0);
    for (partition, offsets) in topic.partitions() {
        let mut next = offsets.start;
        while next < offsets.end {
            let (from, bytes) = (next, server.read_partition(TOPIC, *partition, next, 16 << 20)?);
            for batch in batches(&bytes) {
                let batch = batch?;
                let is_sound = batch.crc_is_right() && batch.header.is_transactional();
                ensure!(is_sound, "offset {next} of partition {partition} is damaged, or in no transaction");
                match batch.marker() {
                    Some(marker) => {
                        ensure!(
                            marker.commits,
                            "offset {next} of partition {partition} aborts a transaction"
                        );
                        markers += 1;
                    }
                    None => records += batch.header.record_count as u64,
                }
                next = batch.header.end_offset();
            }
            ensure!(next > from, "a fetch at offset {from} of partition {partition} returned nothing");
        }
    }
    ensure!(
        records == commits && markers == commits,
        "{commits} commits left {records} records and {markers} markers"
    );
    Ok(())
}
