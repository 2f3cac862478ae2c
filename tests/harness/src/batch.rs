//! Record batches whose every field can be set, so that a test can also build wrong ones.

use bytes::{Buf, BufMut, Bytes};

use crate::{Codec, now_ms};

/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
/// Where the bytes under the CRC begin.
const ATTRIBUTES_AT: usize = 21;
const CODEC_BITS: i16 = 0b111;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Bytes>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub magic: i8,
    pub codec: Codec,
    /// The attributes other than the codec.
    pub flags: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
    pub records: Vec<Record>,
}

/// The records of all these batches.
pub fn records_in(batches: &[Batch]) -> Vec<Record> {
    batches.iter().flat_map(|batch| batch.records.clone()).collect()
}

impl Record {
    /// A record with no key, stamped now.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self { timestamp: now_ms(), value: Some(Bytes::copy_from_slice(value.as_ref())), ..Self::default() }
    }

    /// A record with a key, stamped now. Without a value it is a tombstone.
    pub fn keyed(key: &str, value: Option<&str>) -> Self {
        let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        Self { timestamp: now_ms(), key: Some(bytes(key)), value: value.map(bytes), ..Self::default() }
    }

    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }

    #[track_caller]
    pub fn value_text(&self) -> String {
        String::from_utf8(self.value.as_ref().expect("the record has a value").to_vec()).unwrap()
    }

    fn encode(&self, batch: &Batch, out: &mut Vec<u8>) {
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp.wrapping_sub(batch.base_timestamp));
        put_varint(&mut body, self.offset - batch.base_offset);
        put_field(&mut body, self.key.as_deref());
        put_field(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_field(&mut body, Some(name.as_bytes()));
            put_field(&mut body, value.as_deref());
        }
        put_field(out, Some(&body));
    }

    fn decode(batch: &Batch, records: &mut Bytes) -> Self {
        let body = &mut get_field(records).unwrap().slice(1..);
        let header =
            |body: &mut Bytes| (String::from_utf8(get_field(body).unwrap().into()).unwrap(), get_field(body));
        let record = Self {
            timestamp: batch.base_timestamp.wrapping_add(get_varint(body)),
            offset: batch.base_offset + get_varint(body),
            key: get_field(body),
            value: get_field(body),
            headers: (0..get_varint(body)).map(|_| header(body)).collect(),
        };
        assert!(body.is_empty(), "bytes follow the record at offset {}", record.offset);
        if batch.flags & Batch::LOG_APPEND_TIME == 0 { record } else { record.at(batch.max_timestamp) }
    }
}

impl Batch {
    pub const LOG_APPEND_TIME: i16 = 1 << 3;
    pub const TRANSACTIONAL: i16 = 1 << 4;
    pub const CONTROL: i16 = 1 << 5;
    pub const HEADER_BYTES: usize = 61;

    /// A valid, uncompressed batch of these records, numbered from 0.
    pub fn new(records: impl IntoIterator<Item = Record>) -> Self {
        let records: Vec<_> =
            records.into_iter().zip(0..).map(|(record, offset)| Record { offset, ..record }).collect();
        Self {
            base_offset: 0,
            leader_epoch: -1,
            magic: 2,
            codec: Codec::None,
            flags: 0,
            last_offset_delta: records.len() as i32 - 1,
            base_timestamp: records.first().map_or(-1, |record| record.timestamp),
            max_timestamp: records.iter().map(|record| record.timestamp).max().unwrap_or(-1),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: records.len() as i32,
            records,
        }
    }

    /// A batch of these values: `Batch::of(["a", "b"])`.
    pub fn of(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::new(values.into_iter().map(Record::new))
    }

    pub fn compressed(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    pub fn idempotent(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Self {
        Self { producer_id, producer_epoch, base_sequence, ..self }
    }

    /// The offset that follows this batch.
    pub fn end_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta) + 1
    }

    pub fn encode(&self) -> Bytes {
        self.encode_around(&self.codec.compress(&self.encode_records()))
    }

    /// The records, before compression.
    pub fn encode_records(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.records.iter().for_each(|record| record.encode(self, &mut out));
        out
    }

    /// This batch's header before any payload, with the length and CRC that fit it.
    pub fn encode_around(&self, payload: &[u8]) -> Bytes {
        let mut out = Vec::with_capacity(Self::HEADER_BYTES + payload.len());
        out.put_i64(self.base_offset);
        out.put_i32((Self::HEADER_BYTES - PREFIX_BYTES + payload.len()) as i32);
        out.put_i32(self.leader_epoch);
        out.put_i8(self.magic);
        out.put_u32(0);
        out.put_i16(self.flags | self.codec as i16);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        out.put_slice(payload);
        let (head, checked) = out.split_at_mut(ATTRIBUTES_AT);
        head[ATTRIBUTES_AT - 4..].copy_from_slice(&crc32c::crc32c(checked).to_be_bytes());
        out.into()
    }

    /// The whole batches of a fetch or a segment file, their CRCs checked. Kafka lets a fetch end mid-batch.
    #[track_caller]
    pub fn decode_all(mut bytes: &[u8]) -> Vec<Self> {
        let mut batches = Vec::new();
        while let Some(mut length) = bytes.get(8..PREFIX_BYTES)
            && let Some((batch, rest)) = bytes.split_at_checked(PREFIX_BYTES + length.get_u32() as usize)
        {
            batches.push(Self::decode(batch));
            bytes = rest;
        }
        batches
    }

    #[track_caller]
    fn decode(mut bytes: &[u8]) -> Self {
        let (base_offset, _length, leader_epoch) = (bytes.get_i64(), bytes.get_i32(), bytes.get_i32());
        let (magic, crc) = (bytes.get_i8(), bytes.get_u32());
        assert_eq!(crc, crc32c::crc32c(bytes), "the CRC of the batch at offset {base_offset}");
        let attributes = bytes.get_i16();
        let mut batch = Self {
            base_offset,
            leader_epoch,
            magic,
            codec: Codec::ALL[(attributes & CODEC_BITS) as usize],
            flags: attributes & !CODEC_BITS,
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: bytes.get_i64(),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
            records: Vec::new(),
        };
        if batch.record_count > 0 {
            let mut records = Bytes::from(batch.codec.decompress(bytes));
            batch.records = (0..batch.record_count).map(|_| Record::decode(&batch, &mut records)).collect();
            assert!(records.is_empty(), "bytes follow the records of the batch at offset {base_offset}");
        }
        batch
    }
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn get_varint(bytes: &mut Bytes) -> i64 {
    let groups = bytes.split_to(bytes.iter().position(|byte| *byte < 0x80).unwrap() + 1);
    let zigzag = groups.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(field.unwrap_or_default());
}

fn get_field(bytes: &mut Bytes) -> Option<Bytes> {
    usize::try_from(get_varint(bytes)).ok().map(|length| bytes.split_to(length))
}
