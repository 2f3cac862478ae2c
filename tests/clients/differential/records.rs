//! Steps that write, read, find and delete records.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use shardlog_harness::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use shardlog_harness::messages::describe_log_dirs_request::DescribableLogDirTopic;
use shardlog_harness::messages::fetch_request::ForgottenTopic;
use shardlog_harness::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use shardlog_harness::messages::*;
use shardlog_harness::request::{self, TIMEOUT_MS};
use shardlog_harness::{Batch, Codec, Record, Topic, text};

use super::side::{OFFSETS_TOPIC, Side};

/// Records are stamped a little after this.
pub const PAST_MS: i64 = 1_700_000_000_000;
const YEAR_2100_MS: i64 = 4_102_444_800_000;

#[derive(Default)]
pub struct State {
    /// Each producer's latest batch, by topic, partition and producer id.
    last_batches: BTreeMap<(String, i32, i64), Batch>,
    /// The fetch session's id, its next epoch, and the version that opened it.
    pub session: Option<(i32, i32, i16)>,
    /// The partitions that DeleteRecords has cut. Kafka goes on counting and searching what it hid.
    cut: BTreeSet<(String, i32)>,
}

fn record(side: &mut Side) -> Record {
    let bytes = |side: &mut Side, null_one_in| {
        (!side.one_in(null_one_in))
            .then(|| Bytes::from(side.pick(&["a", "b"]).repeat(side.pick(&[0, 1, 5, 40]))))
    };
    let time = PAST_MS + side.rng.i64(0..30);
    Record {
        offset: 0,
        timestamp: if side.one_in(25) { side.pick(&[-1, 0, YEAR_2100_MS]) } else { time },
        key: bytes(side, 8),
        value: bytes(side, 8),
        headers: if side.one_in(5) { vec![("header".into(), bytes(side, 2))] } else { Vec::new() },
    }
}

/// The producer's next batch, or a retry, or one with a wrong sequence or epoch.
fn sequenced(side: &mut Side, topic: &Topic, partition: i32, batch: Batch) -> Batch {
    let key = (topic.name.clone(), partition, side.rng.i64(1_000_000..1_000_002));
    let last = side.records.last_batches.get(&key).cloned();
    let (epoch, next) =
        last.as_ref().map_or((0, 0), |last| (last.producer_epoch, last.base_sequence + last.record_count));
    let (epoch, sequence) = match (side.rng.u8(..12), last) {
        (0 | 1, Some(last)) => return last,
        (2, _) => (epoch + 1, side.pick(&[0, 0, next])),
        (3, _) if epoch > 0 => (epoch - 1, next),
        (4, _) => (epoch, next + 1),
        _ => (epoch, next),
    };
    // Unlike Kafka 4.4, shardlog refuses a later sequence in a log that never held a record (KAFKA-15591).
    let is_empty = side.connection.list_offset(topic, partition, request::LATEST).offset <= 0;
    let batch = batch.idempotent(key.2, epoch, if is_empty { 0 } else { sequence });
    side.records.last_batches.insert(key, batch.clone());
    batch
}

/// Where Kafka would fail the whole request for this batch's sake, the batch must be `alone` in it.
fn batch(side: &mut Side, topic: &Topic, partition: i32, version: i16, alone: bool) -> Bytes {
    let records: Vec<_> = (0..side.rng.u8(1..4)).map(|_| record(side)).collect();
    let mut batch =
        Batch::new(records).compressed(if side.rng.bool() { Codec::None } else { side.pick(&Codec::ALL) });
    if batch.codec == Codec::Zstd && version < 7 && !alone {
        batch.codec = Codec::Lz4;
    }
    if side.one_in(3) {
        batch = sequenced(side, topic, partition, batch);
    }
    let mut bytes = batch.encode().to_vec();
    match side.rng.u8(..60) {
        0 => *bytes.last_mut().unwrap() ^= 1,
        1 if alone => bytes.truncate(side.pick(&[0, 5, 16, 30, bytes.len() - 1])),
        2 if alone => bytes.extend(batch.encode()),
        3 => bytes[7] = 9,
        4 if alone => return Batch { magic: side.pick(&[1, 3]), ..batch }.encode(),
        5 => return Batch { flags: Batch::CONTROL, ..batch }.encode(),
        6 => return Batch { record_count: batch.record_count + side.pick(&[-1, 1]), ..batch }.encode(),
        7 => return Batch { last_offset_delta: side.pick(&[-1, 7]), ..batch }.encode(),
        8 => return Batch { max_timestamp: side.pick(&[-1, PAST_MS + 99]), ..batch }.encode(),
        9 => return Batch { leader_epoch: 5, ..batch }.encode(),
        10 => return batch.idempotent(1_000_000, 0, -1).encode(),
        _ => {}
    }
    bytes.into()
}

pub fn produce(side: &mut Side) {
    let version = side.version::<ProduceRequest>();
    let mut request = ProduceRequest::default().with_timeout_ms(TIMEOUT_MS);
    request.acks = side.pick(&[1, -1]);
    request.acks = side.usually(request.acks, &[0, 0, 2, -2]);
    let mut targets = side.partitions();
    // Before v7 a zstd batch would be a second fault, and the brokers name different ones.
    if side.one_in(40) && version >= 7 {
        targets.push((Topic { name: OFFSETS_TOPIC.into(), id: side.topics[OFFSETS_TOPIC].0 }, vec![0]));
    }
    let exists = |topic: &Topic, partition| {
        side.topics.get(&topic.name).is_some_and(|(_, count)| (0..*count).contains(partition))
    };
    let alone = request.acks.abs() <= 1
        && matches!(&targets[..], [(topic, partitions)] if partitions.len() == 1 && exists(topic, &partitions[0]));
    for (topic, partitions) in targets {
        let batches = partitions
            .into_iter()
            .map(|partition| (partition, batch(side, &topic, partition, version, alone)));
        request.topic_data.extend(request::produce(&topic, batches).topic_data);
    }
    if request.acks == 0 {
        // The reply to the next request shows whether the connection was closed.
        let _unanswered = side.connection.send_at(version, &request);
        let probe = side.connection.send_at(0, &ApiVersionsRequest::default());
        let is_open = side.receive(probe).is_some();
        side.note(version, &request, &is_open);
    } else {
        side.compare_as(version, &request, |_, mut reply| {
            let results = reply.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
            results.for_each(|result| result.log_append_time_ms = append_time(result.log_append_time_ms));
            reply
        });
    }
    // With LogAppendTime, no two requests may share a millisecond on one broker only.
    std::thread::sleep(Duration::from_millis(1));
}

/// One value for any time that came from a broker's clock.
pub fn blur_clock(time: i64) -> i64 {
    if (PAST_MS + 1_000..YEAR_2100_MS).contains(&time) { PAST_MS + 1_000 } else { time }
}

/// Kafka answers a retry with the batch's timestamp, even where that is the producer's own.
pub fn append_time(time: i64) -> i64 {
    if blur_clock(time) == time { -1 } else { blur_clock(time) }
}

fn offset(side: &mut Side) -> i64 {
    let usual = side.pick(&[0, 0, 0, 1, 2, 3, 5, 8]);
    side.usually(usual, &[-1, -2, 1_000])
}

fn leader_epoch(side: &mut Side) -> i32 {
    let usual = side.pick(&[-1, 0]);
    side.usually(usual, &[1, -2])
}

fn fetch_request(side: &mut Side) -> FetchRequest {
    let mut request = FetchRequest::default().with_max_bytes(side.usually(1 << 20, &[0, 1]));
    request.isolation_level = side.rng.i8(0..2);
    for (topic, partitions) in side.partitions() {
        let positions = partitions.into_iter().map(|partition| (partition, offset(side)));
        request.topics.extend(request::fetch(&topic, positions).topics);
    }
    for partition in request.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.current_leader_epoch = leader_epoch(side);
        partition.partition_max_bytes = side.usually(1 << 20, &[0, 1]);
    }
    request
}

/// Spells out the whole batches, since two compressors need not agree on bytes.
pub fn readable(side: &Side, mut reply: FetchResponse) -> FetchResponse {
    for partition in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let aborted = partition.aborted_transactions.get_or_insert_default();
        partition.records = partition.records.take().map(|bytes| {
            let mut batches = Batch::decode_all(&bytes);
            // Kafka also lists transactions that begin after these batches.
            aborted.retain(|it| batches.last().is_some_and(|last| it.first_offset < last.end_offset()));
            for batch in &mut batches {
                batch.producer_id = side.transactions.stand_in(batch.producer_id);
                let times = batch.records.iter_mut().map(|record| &mut record.timestamp);
                let times = times.chain([&mut batch.base_timestamp, &mut batch.max_timestamp]);
                times.for_each(|time| *time = blur_clock(*time));
            }
            format!("{batches:?}").into()
        });
    }
    // A topic may come in one piece or in several.
    let pieces = reply.responses.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| topic.clone().with_partitions(vec![partition.clone()]))
    });
    reply.responses = pieces.collect();
    reply.session_id = i32::from(reply.session_id != 0);
    reply
}

pub fn fetch(side: &mut Side) {
    let version = side.version::<FetchRequest>();
    let mut request = fetch_request(side);
    if version >= 12 && side.one_in(6) {
        for partition in request.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.last_fetched_epoch = side.rng.i32(0..2);
        }
    }
    side.compare_as(version, &request, |side, reply| readable(side, reply));
}

pub fn fetch_in_session(side: &mut Side) {
    let fresh = (0, 0, side.version::<FetchRequest>().max(7));
    let (id, epoch, version) = side.records.session.filter(|_| !side.one_in(10)).unwrap_or(fresh);
    let mut request =
        fetch_request(side).with_session_id(id).with_session_epoch(side.usually(epoch, &[-1, 0, 77]));
    // shardlog keeps no name in a session that is too long to be a topic's.
    request.topics.retain(|topic| topic.topic.len() < 250);
    // Which partition a tight limit favours depends on the broker's order of rotation.
    request.max_bytes = 1 << 20;
    request
        .topics
        .iter_mut()
        .flat_map(|topic| &mut topic.partitions)
        .for_each(|p| p.partition_max_bytes = 1 << 20);
    if request.session_epoch == 0 && request.topics.iter().all(|topic| topic.partitions.is_empty()) {
        // Kafka would open a session without partitions. shardlog declines, as a broker always may.
        return;
    }
    let topic = side.topic();
    if side.rng.bool() && request.topics.iter().all(|fetched| fetched.topic_id != topic.id) {
        let forgotten = ForgottenTopic::default().with_topic(text(&topic.name)).with_topic_id(topic.id);
        request.forgotten_topics_data.push(forgotten.with_partitions(vec![side.partition(&topic)]));
    }
    side.compare_as(version, &request, |side, reply| {
        if reply.session_id != 0 {
            side.records.session = Some((reply.session_id, request.session_epoch + 1, version));
        }
        readable(side, reply)
    });
}

pub fn list_offsets(side: &mut Side) {
    let version = side.version::<ListOffsetsRequest>();
    let mut request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_timeout_ms(TIMEOUT_MS);
    request.isolation_level = i8::from(version >= 2 && side.rng.bool());
    for (topic, mut partitions) in side.partitions() {
        if side.one_in(15) {
            partitions.extend(partitions.first().copied());
        }
        let queries = partitions.into_iter().map(|partition| {
            let time = PAST_MS + side.rng.i64(0..32);
            let wanted = side.pick(&[time, time, time, time, 0, -1, -1, -2, -2, -3, -3, -4, -5, -9]);
            let is_cut = side.records.cut.contains(&(topic.name.clone(), partition));
            (partition, if is_cut && (wanted >= 0 || wanted == -3) { -2 } else { wanted })
        });
        request.topics.extend(request::list_offsets(&topic, queries).topics);
    }
    for partition in request.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.current_leader_epoch = leader_epoch(side);
    }
    side.compare_as(version, &request, |_, mut reply| {
        // Kafka answers once for a partition that is named twice.
        reply.topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|found| found.partition_index));
        reply.topics.iter_mut().for_each(|topic| topic.partitions.dedup());
        let found = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        found.for_each(|found| found.timestamp = blur_clock(found.timestamp));
        reply
    });
}

pub fn init_producer_id(side: &mut Side) {
    let version = side.version::<InitProducerIdRequest>();
    let (id, epoch) =
        if version >= 3 { side.pick(&[(-1, -1), (-1, -1), (5, 0), (5, -1), (-1, 0)]) } else { (-1, -1) };
    // Kafka has no id to give until its controller has sent it a block.
    side.connection.producer_id();
    let request = InitProducerIdRequest::default()
        .with_transactional_id(side.one_in(8).then(|| text("")))
        .with_transaction_timeout_ms(side.pick(&[0, -1, 60_000]))
        .with_producer_id(ProducerId(id))
        .with_producer_epoch(epoch);
    side.compare_as(version, &request, |_, reply| {
        let blurred = ProducerId(reply.producer_id.0.min(0));
        reply.with_producer_id(blurred)
    });
}

pub fn offset_for_leader_epoch(side: &mut Side) {
    let version = side.version::<OffsetForLeaderEpochRequest>();
    let mut request = OffsetForLeaderEpochRequest::default().with_replica_id(BrokerId(-1));
    for (topic, partitions) in side.partitions() {
        let queries = partitions.into_iter().map(|partition| {
            let query = OffsetForLeaderPartition::default().with_partition(partition);
            query.with_current_leader_epoch(leader_epoch(side)).with_leader_epoch(side.pick(&[0, 0, 1, -1]))
        });
        request.topics.push(
            OffsetForLeaderTopic::default().with_topic(text(&topic.name)).with_partitions(queries.collect()),
        );
    }
    side.compare(version, &request);
}

pub fn delete_records(side: &mut Side) {
    let version = side.version::<DeleteRecordsRequest>();
    let mut request = DeleteRecordsRequest::default().with_timeout_ms(TIMEOUT_MS);
    for (topic, partitions) in side.partitions() {
        let cuts = partitions.into_iter().map(|index| {
            DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset(side))
        });
        request
            .topics
            .push(DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(cuts.collect()));
    }
    side.compare_as(version, &request, |side, reply| {
        for topic in &reply.topics {
            let cut = topic.partitions.iter().filter(|it| it.low_watermark > 0);
            side.records.cut.extend(cut.map(|it| (topic.name.to_string(), it.partition_index)));
        }
        reply
    });
}

pub fn describe_log_dirs(side: &mut Side) {
    let version = side.version::<DescribeLogDirsRequest>();
    let topics = side.partitions().into_iter().map(|(topic, partitions)| {
        DescribableLogDirTopic::default().with_topic(text(&topic.name)).with_partitions(partitions)
    });
    let request = DescribeLogDirsRequest::default().with_topics((!side.one_in(3)).then(|| topics.collect()));
    side.compare_as(version, &request, |side, mut reply| {
        // A size depends on the compressor, and on the ids in the groups' records.
        for topic in reply.results.iter_mut().flat_map(|dir| &mut dir.topics) {
            for partition in &mut topic.partitions {
                let is_cut = side.records.cut.contains(&(topic.name.to_string(), partition.partition_index));
                partition.partition_size = partition.partition_size.min(i64::from(!is_cut));
            }
        }
        reply
    });
}
