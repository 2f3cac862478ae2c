//! Writes batches.

use super::record::put_start;
use super::{BatchHeader, HEADER_BYTES, Header, Producer};
use crate::primitives::{put_varint, varint_len};
use crate::{Compression, Malformed};

/// Gathers records into a batch with base offset 0, as a producer sends it.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    /// Room for the header, then the records.
    bytes: Vec<u8>,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::in_buffer(Vec::new())
    }
}

impl BatchBuilder {
    /// Builds in `buffer`'s allocation, discarding its contents.
    pub fn in_buffer(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.resize(HEADER_BYTES, 0);
        Self { header: BatchHeader::default(), bytes: buffer }
    }

    #[inline]
    pub fn record_count(&self) -> usize {
        self.header.record_count as usize
    }

    /// The batch's size so far, before compression.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// How much [`push`](Self::push) would add to the size.
    #[inline]
    pub fn size_of(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header],
    ) -> usize {
        let count = self.header.record_count;
        let timestamp_delta = if count == 0 { 0 } else { timestamp.wrapping_sub(self.header.base_timestamp) };
        let len =
            1 + varint_len(timestamp_delta) + varint_len(count.into()) + content_len(key, value, headers);
        varint_len(len as i64) + len
    }

    #[inline]
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) {
        let header = &mut self.header;
        if header.record_count == 0 {
            header.base_timestamp = timestamp;
        }
        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.last_offset_delta = header.record_count;
        header.record_count += 1;

        let out = &mut self.bytes;
        let timestamp_delta = timestamp.wrapping_sub(header.base_timestamp);
        put_start(out, timestamp_delta, header.last_offset_delta.into(), content_len(key, value, headers));
        put_bytes(out, key);
        put_bytes(out, value);
        put_varint(out, headers.len() as i64);
        for &(name, value) in headers {
            put_bytes(out, Some(name));
            put_bytes(out, value);
        }
    }

    /// Makes it part of a transaction: its records, or the marker that ends it.
    pub fn set_transactional(&mut self, is_marker: bool) {
        self.header.set_transactional(is_marker);
    }

    /// The whole batch. Without compression, it is in the builder's own allocation.
    pub fn finish(mut self, codec: Compression, producer: Option<Producer>) -> Vec<u8> {
        self.header.set_producer(producer);
        if codec != Compression::None {
            return assemble(self.header, codec, &self.bytes[HEADER_BYTES..]);
        }
        seal(self.header, &mut self.bytes);
        self.bytes
    }
}

/// A whole batch from a header and its plain records.
pub fn assemble(mut header: BatchHeader, codec: Compression, plain: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_BYTES];
    header.set_compression(codec);
    codec.compress(plain, &mut bytes);
    seal(header, &mut bytes);
    bytes
}

/// Changes the producer of a finished batch, and its CRC with it.
pub fn set_producer(batch: &mut [u8], producer: Option<Producer>) -> Result<(), Malformed> {
    let mut header = BatchHeader::parse(batch.first_chunk().ok_or_else(|| Malformed::new("not a batch"))?)?;
    header.set_producer(producer);
    seal(header, batch);
    Ok(())
}

fn seal(mut header: BatchHeader, batch: &mut [u8]) {
    let (head, body) = batch.split_at_mut(HEADER_BYTES);
    header.seal(body);
    head.copy_from_slice(&header.encode());
}

#[inline]
fn content_len(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> usize {
    let len = |bytes: Option<&[u8]>| bytes.map_or(1, |bytes| varint_len(bytes.len() as i64) + bytes.len());
    let headers_len: usize = headers.iter().map(|&(name, value)| len(Some(name)) + len(value)).sum();
    len(key) + len(value) + varint_len(headers.len() as i64) + headers_len
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
