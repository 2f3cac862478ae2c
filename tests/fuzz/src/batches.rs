//! An input is a batch: as a producer's, and as one in the logs of the coordinators.
#![no_main]

use std::time::Instant;

use bytes::Bytes;
use shardlog_coordinator::{Budget, Loader, Now, transactions};
use shardlog_wire::Compression;
use shardlog_wire::batch::{Batch, BatchHeader, HEADER_BYTES, Rules, validate};

const MAX_PLAIN_BYTES: usize = 1 << 20;

/// With the length and the checksum made right, which no fuzzer would find.
fn sealed(input: &[u8]) -> Option<Vec<u8>> {
    let (header, body) = input.split_first_chunk::<HEADER_BYTES>()?;
    let mut header = BatchHeader::parse(header).ok()?;
    header.seal(body);
    Some([&header.encode(), body].concat())
}

/// What is accepted must read back, whole and in order.
fn produce(bytes: &Bytes, compression: Option<Compression>) {
    let rules = Rules { compression, ..Rules::default() };
    let Ok(accepted) = validate(bytes, &rules, 0, &mut Vec::new(), MAX_PLAIN_BYTES) else { return };
    let stored = [&accepted.header.encode(), &*accepted.body].concat();
    let batch = Batch::parse(&stored).unwrap().unwrap();
    assert!(batch.crc_is_right() && batch.bytes.len() == stored.len());
    let mut scratch = Vec::new();
    let offsets = batch.records(&mut scratch).unwrap().map(|record| {
        let record = record.unwrap();
        record.headers.for_each(drop);
        record.offset.0
    });
    assert!(offsets.eq(0..i64::from(batch.header.record_count)));
}

fn replay(bytes: &[u8]) {
    let Ok(Some(batch)) = Batch::parse(bytes) else { return };
    let (now, budget) = (Now { instant: Instant::now(), unix_ms: 0 }, Budget::new(1 << 20));
    _ = Loader::new(Default::default(), budget.clone(), 0, now).replay(&batch);
    let mut loader = transactions::Loader::new(Default::default(), budget, now);
    if loader.replay(&batch).is_ok() {
        loader.finish(now).next_deadline();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    produce(&Bytes::copy_from_slice(input), None);
    if let Some(bytes) = sealed(input).map(Bytes::from) {
        produce(&bytes, None);
        produce(&bytes, Some(Compression::Snappy));
        replay(&bytes);
    }
});
