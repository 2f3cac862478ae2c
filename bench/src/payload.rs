//! The batch that a run sends over and over.
//!
//! It is built once. What changes between requests, the timestamp and a [`Stamp`], lies in a short
//! head, and the CRC is mended from the head alone, so a megabyte costs no more than a record.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use shardlog_wire::Compression;
use shardlog_wire::batch::{BatchBuilder, BatchHeader, HEADER_BYTES, checksum};

/// Where the part of a batch that its CRC covers starts.
const CRC_START: usize = 21;

/// Opens the first record of a batch in an end-to-end run: who sent it, in what order and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub sender: u32,
    /// Counts this sender's batches to this partition.
    pub sequence: u32,
    /// When the first record was meant to be sent, in nanoseconds since the run began.
    pub intended_ns: u64,
}

impl Stamp {
    pub const BYTES: usize = 16;

    fn write(self, mut place: &mut [u8]) {
        place.put_u32(self.sender);
        place.put_u32(self.sequence);
        place.put_u64(self.intended_ns);
    }

    /// Splits a value into its stamp and the rest.
    pub fn read(value: &[u8]) -> Option<(Stamp, &[u8])> {
        let (mut stamp, rest) = value.split_at_checked(Self::BYTES)?;
        Some((
            Stamp { sender: stamp.get_u32(), sequence: stamp.get_u32(), intended_ns: stamp.get_u64() },
            rest,
        ))
    }
}

/// Random capital letters, as Kafka's own benchmark sends: codecs that code entropy save about 40%.
pub fn letters(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.u8(b'A'..=b'Z')).collect()
}

/// How many records of `record_bytes` fit in `batch_bytes`; at least one.
pub fn capacity(key: Option<&[u8]>, record_bytes: usize, batch_bytes: usize) -> usize {
    let (value, mut builder) = (vec![0; record_bytes], BatchBuilder::default());
    loop {
        builder.push(0, key, Some(&value), &[]);
        if builder.size() + builder.size_of(0, key, Some(&value), &[]) > batch_bytes {
            return builder.record_count();
        }
    }
}

#[derive(Clone, Debug)]
pub struct Payload {
    header: BatchHeader,
    head: Vec<u8>,
    tail: Arc<[u8]>,
    tail_crc: u32,
    /// A CRC is linear: entry `i` is what bit `i` of the head's becomes after passing over the tail.
    past_tail: [u32; 32],
    /// Where the stamp lies in the plain records.
    stamp_at: usize,
    /// The plain records, if a stamp makes each batch need compressing anew.
    to_compress: Option<(Compression, Vec<u8>)>,
}

impl Payload {
    /// A batch of these values, each with `key`. If `stamped`, the first must have room for a [`Stamp`].
    pub fn new<'a>(
        key: Option<&[u8]>,
        values: impl Iterator<Item = &'a [u8]>,
        codec: Compression,
        stamped: bool,
    ) -> Payload {
        let (mut builder, mut stamp_at) = (BatchBuilder::default(), None);
        for value in values {
            builder.push(0, key, Some(value), &[]);
            // One byte, the count of headers, follows the value.
            stamp_at.get_or_insert_with(|| builder.size() - HEADER_BYTES - 1 - value.len());
        }
        let stamp_at = stamp_at.expect("a batch has a record");
        let mut head = builder.finish(if stamped { Compression::None } else { codec }, None);
        let mut header = BatchHeader::parse(head.first_chunk().expect("just built")).expect("just built");
        header.set_compression(codec);

        let (mut tail, mut to_compress) = (Vec::new(), None);
        match (stamped, codec) {
            (false, _) => tail = head.split_off(HEADER_BYTES),
            (true, Compression::None) => tail = head.split_off(HEADER_BYTES + stamp_at + Stamp::BYTES),
            (true, _) => to_compress = Some((codec, head.split_off(HEADER_BYTES))),
        }
        Payload {
            header,
            head,
            tail_crc: checksum(&tail),
            past_tail: std::array::from_fn(|bit| crc32c::crc32c_combine(1 << bit, 0, tail.len())),
            tail: tail.into(),
            stamp_at,
            to_compress,
        }
    }

    pub fn records(&self) -> u64 {
        self.header.record_count as u64
    }

    /// What follows every [`head`](Self::head).
    pub fn tail(&self) -> &Arc<[u8]> {
        &self.tail
    }

    /// The start of the batch with this timestamp and, if the payload is stamped, this stamp.
    #[inline]
    pub fn head(&mut self, timestamp_ms: i64, stamp: Option<Stamp>) -> &[u8] {
        if stamp.is_some() || timestamp_ms != self.header.base_timestamp {
            self.rewrite_head(timestamp_ms, stamp);
        }
        &self.head
    }

    fn rewrite_head(&mut self, timestamp_ms: i64, stamp: Option<Stamp>) {
        (self.header.base_timestamp, self.header.max_timestamp) = (timestamp_ms, timestamp_ms);
        if let Some(stamp) = stamp {
            let plain = self.to_compress.as_mut().map_or(&mut self.head[HEADER_BYTES..], |(_, plain)| plain);
            stamp.write(&mut plain[self.stamp_at..]);
        }
        if let Some((codec, plain)) = &self.to_compress {
            self.head.truncate(HEADER_BYTES);
            codec.compress(plain, &mut self.head);
            self.header.seal(&self.head[HEADER_BYTES..]);
        } else {
            self.head[..HEADER_BYTES].copy_from_slice(&self.header.encode());
            let head_crc = checksum(&self.head[CRC_START..]);
            let bits = self.past_tail.iter().enumerate();
            self.header.crc =
                bits.fold(self.tail_crc, |crc, (bit, past)| crc ^ (past * (head_crc >> bit & 1)));
        }
        self.head[..HEADER_BYTES].copy_from_slice(&self.header.encode());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patched_batch_equals_one_built_afresh() {
        let stamp = Stamp { sender: 3, sequence: 7, intended_ns: 1 << 40 };
        for (codec, stamp) in
            Compression::ALL.into_iter().flat_map(|codec| [(codec, None), (codec, Some(stamp))])
        {
            let mut values = letters(5 * 200);
            let mut payload = Payload::new(Some(b"key"), values.chunks(200), codec, stamp.is_some());
            if let Some(stamp) = stamp {
                stamp.write(&mut values);
                assert_eq!(Stamp::read(&values), Some((stamp, &values[Stamp::BYTES..])));
            }
            for timestamp in [1_700_000_000_000, 1_700_000_000_000, 1_700_000_000_001] {
                let mut fresh = BatchBuilder::default();
                values.chunks(200).for_each(|value| fresh.push(timestamp, Some(b"key"), Some(value), &[]));
                let tail = payload.tail().clone();
                assert_eq!(
                    [payload.head(timestamp, stamp), &tail].concat(),
                    fresh.finish(codec, None),
                    "{codec}"
                );
            }
        }
    }

    #[test]
    fn a_batch_holds_what_fits_and_never_nothing() {
        assert_eq!(capacity(None, 1000, 16 << 10), 16);
        assert_eq!(capacity(None, 100, 61 + 2 * 109), 2);
        assert_eq!(capacity(None, 100, 61 + 2 * 109 - 1), 1);
        assert_eq!(capacity(Some(b"k"), 100, 61 + 2 * 109), 1);
        assert_eq!(capacity(None, 100, 0), 1);
    }
}
