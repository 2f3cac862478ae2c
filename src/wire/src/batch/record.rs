//! The records inside a batch, once decompressed.

use super::{BatchHeader, TimestampType};
use crate::primitives::{Reader, put_varint, varint_len};
use crate::{Malformed, Offset};

/// A record header's name and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// As a consumer sees it: the broker's under LogAppendTime. -1 if there is none.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// The encoded key, value and headers.
    content: &'a [u8],
}

impl Record<'_> {
    /// Appends this record as one of the batch with this header.
    pub fn put(&self, out: &mut Vec<u8>, header: &BatchHeader) {
        let timestamp_delta = self.timestamp.wrapping_sub(header.base_timestamp);
        put_start(out, timestamp_delta, self.offset - header.base_offset, self.content.len());
        out.extend_from_slice(self.content);
    }
}

/// Appends what precedes a record's key.
#[inline]
pub(super) fn put_start(out: &mut Vec<u8>, timestamp_delta: i64, offset_delta: i64, content_len: usize) {
    put_varint(out, (1 + varint_len(timestamp_delta) + varint_len(offset_delta) + content_len) as i64);
    out.push(0);
    put_varint(out, timestamp_delta);
    put_varint(out, offset_delta);
}

/// A record's headers, in order. They were checked when the record was read.
#[derive(Clone, Copy, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        if self.0.is_empty() {
            return None;
        }
        let mut reader = Reader::new(self.0);
        let header = read_header(&mut reader).ok()?;
        self.0 = reader.rest;
        Some(header)
    }
}

/// Reads as many records as the batch declares, and fails if it holds fewer or more.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    left: i32,
    base_offset: Offset,
    base_timestamp: i64,
    log_append_time: Option<i64>,
}

impl<'a> Records<'a> {
    /// `plain` is what follows `header`, decompressed.
    #[inline]
    pub fn new(header: &BatchHeader, plain: &'a [u8]) -> Self {
        let appended = header.timestamp_type() == TimestampType::LogAppendTime;
        Self {
            rest: plain,
            left: header.record_count,
            base_offset: header.base_offset,
            base_timestamp: header.base_timestamp,
            log_append_time: appended.then_some(header.max_timestamp),
        }
    }

    #[inline(always)]
    fn read(&mut self) -> Result<Record<'a>, Malformed> {
        if self.left <= 0 {
            return Err(Malformed::new("the batch holds more than the records it declares"));
        }
        let mut batch = Reader::new(self.rest);
        let mut reader = Reader::new(
            read_bytes(&mut batch)?.ok_or_else(|| Malformed::new("a record's length is negative"))?,
        );
        (self.rest, self.left) = (batch.rest, self.left - 1);

        let [_unused_attributes] = reader.array()?;
        let created = self.base_timestamp.wrapping_add(reader.varlong()?);
        let offset = self.base_offset + i64::from(reader.varint()?);
        let content = reader.rest;
        let (key, value) = (read_bytes(&mut reader)?, read_bytes(&mut reader)?);
        let header_count = reader.varint()?;
        let headers = Headers(reader.rest);
        for _ in 0..header_count {
            read_header(&mut reader)?;
        }
        if header_count < 0 || !reader.rest.is_empty() {
            return Err(Malformed::new("a record's length differs from that of its fields"));
        }
        Ok(Record {
            offset,
            timestamp: self.log_append_time.unwrap_or(created),
            key,
            value,
            headers,
            content,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.left == 0 && self.rest.is_empty() {
            return None;
        }
        Some(self.read().inspect_err(|_| (self.rest, self.left) = (&[], 0)))
    }
}

#[inline(always)]
fn read_bytes<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, Malformed> {
    usize::try_from(reader.varint()?).ok().map(|len| reader.take(len)).transpose()
}

#[inline]
fn read_header<'a>(reader: &mut Reader<'a>) -> Result<Header<'a>, Malformed> {
    let name = read_bytes(reader)?.ok_or_else(|| Malformed::new("a header's name is null"))?;
    Ok((name, read_bytes(reader)?))
}
