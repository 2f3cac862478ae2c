//! The functions that every record passes through: `cargo bench -p shardlog-perf`.

mod log;

use std::hint::black_box;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use shardlog_wire::batch::{BatchBuilder, Rules, checksum, validate};
use shardlog_wire::compression::MAX_DECOMPRESSED_BYTES;
use shardlog_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use shardlog_wire::messages::{self, TopicName};
use shardlog_wire::produce::ProduceRequest;
use shardlog_wire::{Compression, Decodable, Encodable};

const NOW_MS: i64 = 1_700_000_000_000;
/// Records of 100 bytes in a request of its own, and in a batch of 16 KiB.
const BATCH_RECORDS: [usize; 2] = [1, 148];

fn batch(records: usize, codec: Compression) -> Bytes {
    let (mut random, mut builder) = (fastrand::Rng::with_seed(1), BatchBuilder::default());
    for _ in 0..records {
        let value: [u8; 100] = std::array::from_fn(|_| random.u8(b'A'..=b'Z'));
        builder.push(NOW_MS, None, Some(&value), &[]);
    }
    builder.finish(codec, None).into()
}

fn crc(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("crc");
    for size in [150, 16 << 10, 1 << 20] {
        let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
        assert_eq!(checksum(&bytes), crc32c::crc32c(&bytes));
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(BenchmarkId::new("crc-fast", size), |b| b.iter(|| checksum(black_box(&bytes))));
        group.bench_function(BenchmarkId::new("crc32c", size), |b| {
            b.iter(|| crc32c::crc32c(black_box(&bytes)))
        });
    }
}

fn validation(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validate");
    let (rules, mut scratch) = (Rules::default(), Vec::new());
    for records in BATCH_RECORDS {
        group.throughput(Throughput::Elements(records as u64));
        for codec in Compression::ALL {
            let batch = batch(records, codec);
            group.bench_function(BenchmarkId::new(codec.name(), records), |b| {
                b.iter(|| {
                    validate(black_box(&batch), &rules, NOW_MS, &mut scratch, MAX_DECOMPRESSED_BYTES).unwrap()
                })
            });
        }
    }
}

/// The broker's own decoder, beside the general one that it replaces.
fn produce_decoding(criterion: &mut Criterion) {
    const VERSION: i16 = 12;
    let mut group = criterion.benchmark_group("decode-produce");
    for partitions in [1, 16] {
        let data = PartitionProduceData::default().with_records(Some(batch(1, Compression::None)));
        let topic = TopicProduceData::default()
            .with_name(TopicName("orders".into()))
            .with_partition_data((0..partitions).map(|index| data.clone().with_index(index)).collect());
        let mut message = Vec::new();
        messages::ProduceRequest::default()
            .with_topic_data(vec![topic])
            .encode(&mut message, VERSION)
            .unwrap();
        let (message, mut request) = (Bytes::from(message), ProduceRequest::default());
        group.bench_function(BenchmarkId::new("shardlog", partitions), |b| {
            b.iter(|| black_box(&mut request).decode(black_box(&message), VERSION).unwrap())
        });
        group.bench_function(BenchmarkId::new("kafka-protocol", partitions), |b| {
            b.iter(|| messages::ProduceRequest::decode(&mut black_box(&message).clone(), VERSION).unwrap())
        });
    }
}

criterion_group!(benches, crc, validation, produce_decoding, log::append, log::lookup);
criterion_main!(benches);
