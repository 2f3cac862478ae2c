//! Turns fetched bytes into records, a batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use shardlog_wire::Malformed;
use shardlog_wire::batch::{self, Batch, HEADER_BYTES, Records};
use shardlog_wire::compression::MAX_DECOMPRESSED_BYTES;

use super::isolation::Aborted;
use crate::{Compression, Error, Offset, Result, TopicPartition};

/// A record that was read. Its bytes are slices of the fetch, which stays in memory while any is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerRecord {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: Offset,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub key: Option<Bytes>,
    /// `None` in a tombstone.
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Bytes>)>,
}

/// What one fetch brought for one partition.
#[derive(Debug)]
pub(super) struct Chunk {
    pub partition: TopicPartition,
    bytes: Bytes,
    aborted: Aborted,
    decoded: VecDeque<ConsumerRecord>,
    /// The offset after the decoded records; at first, the one that was asked for.
    decoded_end: Offset,
}

impl Chunk {
    pub fn new(partition: TopicPartition, from: Offset, bytes: Bytes, aborted: Aborted) -> Self {
        Self { partition, bytes, aborted, decoded: VecDeque::new(), decoded_end: from }
    }

    /// Where the next fetch starts. Compaction can leave a batch's last offsets without records.
    pub fn end(&self) -> Offset {
        batch::batches(&self.bytes)
            .flatten()
            .map(|batch| batch.header.end_offset())
            .fold(self.decoded_end, Offset::max)
    }

    /// The offset of the next record to hand out.
    pub fn position(&self) -> Offset {
        self.decoded.front().map_or(self.decoded_end, |record| record.offset)
    }

    /// Moves records to `out` until it holds `limit`. Returns whether the chunk is used up.
    pub fn take(&mut self, out: &mut Vec<ConsumerRecord>, limit: usize) -> Result<bool> {
        while out.len() < limit {
            if self.decoded.is_empty() {
                let corrupt = |chunk: &Self, cause| Error::Corrupt {
                    partition: chunk.partition.clone(),
                    offset: chunk.decoded_end,
                    cause,
                };
                match self.decode_batch() {
                    Ok(true) => {}
                    Ok(false) => return Ok(true),
                    Err(cause) => {
                        self.decoded.clear();
                        return Err(corrupt(self, cause));
                    }
                }
            }
            let count = self.decoded.len().min(limit - out.len());
            out.extend(self.decoded.drain(..count));
        }
        Ok(false)
    }

    /// Returns whether there was a whole batch left.
    fn decode_batch(&mut self) -> Result<bool, Malformed> {
        let Some(batch) = Batch::parse(&self.bytes)? else { return Ok(false) };
        if !batch.crc_is_right() {
            return Err(Malformed::new("the batch's checksum is wrong"));
        }
        let header = batch.header;
        if !self.aborted.covers(&batch) && !header.is_control() {
            let plain = match header.compression()? {
                Compression::None => self.bytes.slice(HEADER_BYTES..header.size()),
                codec => {
                    let mut plain = Vec::new();
                    let outcome =
                        codec.decompress(&batch.bytes[HEADER_BYTES..], &mut plain, MAX_DECOMPRESSED_BYTES);
                    outcome.map_err(|error| Malformed::new(error.to_string()))?;
                    plain.shrink_to_fit();
                    plain.into()
                }
            };
            let share = |bytes: Option<&[u8]>| bytes.map(|bytes| plain.slice_ref(bytes));
            for record in Records::new(&header, &plain) {
                let record = record?;
                // A fetch starts with the whole batch that holds its offset.
                if record.offset >= self.decoded_end {
                    self.decoded.push_back(ConsumerRecord {
                        topic: Arc::clone(&self.partition.topic),
                        partition: self.partition.partition,
                        offset: record.offset,
                        timestamp: (record.timestamp >= 0).then_some(record.timestamp),
                        key: share(record.key),
                        value: share(record.value),
                        headers: record
                            .headers
                            .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), share(value)))
                            .collect(),
                    });
                }
            }
        }
        self.decoded_end = self.decoded_end.max(header.end_offset());
        self.bytes.advance(header.size());
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use shardlog_wire::batch::{BatchBuilder, BatchHeader, Marker, Producer};

    use super::*;
    use crate::{LeaderEpoch, ProducerId};

    /// Three records from `base` on.
    fn batch(base: i64, change: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
        let mut builder = BatchBuilder::default();
        (0..3).for_each(|_| builder.push(1, None, Some(b"value"), &[]));
        let plain = builder.finish(Compression::None, None);
        let mut header = Batch::parse(&plain).unwrap().unwrap().header;
        header.base_offset = Offset(base);
        change(&mut header);
        batch::assemble(header, Compression::Lz4, &plain[HEADER_BYTES..])
    }

    fn chunk(from: i64, bytes: &[&[u8]]) -> Chunk {
        Chunk::new(TopicPartition::new("t", 0), Offset(from), bytes.concat().into(), Aborted::default())
    }

    #[test]
    fn the_position_passes_markers_and_compacted_offsets_but_not_a_partial_batch() {
        let compacted = batch(0, |header| header.last_offset_delta = 9);
        let markers = batch(10, |header| header.attributes |= 0x20);
        let mut chunk = chunk(1, &[&compacted, &markers, &batch(13, |_| ())[..70]]);
        assert_eq!(chunk.end(), Offset(13));

        let mut out = Vec::new();
        assert!(!chunk.take(&mut out, 1).unwrap());
        assert_eq!(chunk.position(), Offset(2));
        assert!(chunk.take(&mut out, 100).unwrap());
        assert_eq!(out.iter().map(|record| record.offset.0).collect::<Vec<_>>(), [1, 2]);
        assert_eq!(chunk.position(), Offset(13));
    }

    #[test]
    fn an_aborted_transaction_hides_its_producers_batches_up_to_its_marker() {
        let records = |base, id| {
            batch(base, |header| {
                header.attributes |= 0x10;
                header.set_producer(Some(Producer { id: ProducerId(id), epoch: 0, base_sequence: 0 }));
            })
        };
        let marker = |offset: i64, id, commits| {
            let marker =
                Marker { producer: ProducerId(id), epoch: 0, commits, coordinator_epoch: LeaderEpoch(0) };
            [&offset.to_be_bytes(), &marker.encode(1)[8..]].concat()
        };
        let log = [
            records(10, 1),
            records(13, 2),
            marker(16, 1, false),
            records(17, 1),
            marker(20, 1, true),
            marker(21, 2, true),
            records(22, 1),
            batch(25, |_| ()),
            marker(28, 1, false),
        ];
        // Out of order, and one began before the fetch.
        let aborted = Aborted::new([(Offset(22), ProducerId(1)), (Offset(4), ProducerId(1))]);
        let mut chunk = Chunk::new(TopicPartition::new("t", 0), Offset(11), log.concat().into(), aborted);
        let mut out = Vec::new();
        assert!(chunk.take(&mut out, 100).unwrap());
        assert_eq!(
            Vec::from_iter(out.iter().map(|record| record.offset.0)),
            [13, 14, 15, 17, 18, 19, 25, 26, 27]
        );
        assert_eq!(chunk.position(), Offset(29));
    }

    #[test]
    fn a_corrupt_batch_is_never_passed() {
        let mut damaged = batch(3, |_| ());
        *damaged.last_mut().unwrap() ^= 1;
        let (mut chunk, mut out) = (chunk(0, &[&batch(0, |_| ()), &damaged]), Vec::new());
        for _ in 0..2 {
            assert!(matches!(chunk.take(&mut out, 100), Err(Error::Corrupt { offset: Offset(3), .. })));
            assert_eq!((out.len(), chunk.position()), (3, Offset(3)));
        }
    }
}
