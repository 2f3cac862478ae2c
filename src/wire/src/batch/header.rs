//! The fixed fields that start a batch.

use bytes::{Buf, BufMut};

use crate::{Compression, LeaderEpoch, Malformed, Offset, ProducerId};

pub const HEADER_BYTES: usize = 61;
/// The base offset and the length itself, which the length does not count.
const UNCOUNTED_BYTES: usize = 12;
pub(super) const MAGIC_AT: usize = 16;
pub(super) const MAGIC: u8 = 2;
/// The CRC starts at the attributes, so a broker sets base offset and leader epoch without it.
pub(super) const CRC_START: usize = 21;

const CODEC: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;
const DELETE_HORIZON: i16 = 0x40;

/// Whose clock a record's timestamp is from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    #[default]
    CreateTime,
    LogAppendTime,
}

/// The idempotent producer of a batch, and the batch's place among what it sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
    pub base_sequence: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    size: u32,
    leader_epoch: i32,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    // Kept as they came, since the CRC covers them even where the id says "none".
    producer_id: i64,
    producer_epoch: i16,
    base_sequence: i32,
    pub record_count: i32,
}

impl Default for BatchHeader {
    /// The header of a batch with no records, no producer and no timestamp.
    fn default() -> Self {
        Self {
            base_offset: Offset(0),
            size: HEADER_BYTES as u32,
            leader_epoch: -1,
            crc: 0,
            attributes: 0,
            last_offset_delta: -1,
            base_timestamp: -1,
            max_timestamp: -1,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
        }
    }
}

#[inline]
fn codec_of(attributes: i16) -> Option<Compression> {
    Compression::ALL.get((attributes & CODEC) as usize).copied()
}

impl BatchHeader {
    /// Checks the length and the magic, and nothing else.
    #[inline(always)]
    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Result<Self, Malformed> {
        let mut rest = &bytes[..];
        let (base_offset, length, leader_epoch, magic) =
            (rest.get_i64(), rest.get_i32(), rest.get_i32(), rest.get_u8());
        if length < (HEADER_BYTES - UNCOUNTED_BYTES) as i32 {
            return Err(Malformed::new(format!("a batch claims a length of {length}")));
        }
        if magic != MAGIC {
            return Err(Malformed::new(format!("a batch has magic {magic}, not {MAGIC}")));
        }
        Ok(Self {
            base_offset: Offset(base_offset),
            size: length as u32 + UNCOUNTED_BYTES as u32,
            leader_epoch,
            crc: rest.get_u32(),
            attributes: rest.get_i16(),
            last_offset_delta: rest.get_i32(),
            base_timestamp: rest.get_i64(),
            max_timestamp: rest.get_i64(),
            producer_id: rest.get_i64(),
            producer_epoch: rest.get_i16(),
            base_sequence: rest.get_i32(),
            record_count: rest.get_i32(),
        })
    }

    #[inline]
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.0);
        out.put_u32(self.size - UNCOUNTED_BYTES as u32);
        out.put_i32(self.leader_epoch);
        out.put_u8(MAGIC);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// Sets the size and the CRC, for these fields followed by `body`.
    pub fn seal(&mut self, body: &[u8]) {
        self.size = (HEADER_BYTES + body.len()) as u32;
        let mut crc = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        crc.update(&self.encode()[CRC_START..]);
        crc.update(body);
        self.crc = crc.finalize() as u32;
    }

    /// The size of the whole batch, this header included.
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    /// The offset after this batch.
    #[inline]
    pub fn end_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    #[inline]
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        LeaderEpoch::from_wire(self.leader_epoch)
    }

    #[inline]
    pub fn set_leader_epoch(&mut self, epoch: LeaderEpoch) {
        self.leader_epoch = epoch.0;
    }

    #[inline]
    pub fn producer(&self) -> Option<Producer> {
        let id = ProducerId::from_wire(self.producer_id)?;
        Some(Producer { id, epoch: self.producer_epoch, base_sequence: self.base_sequence })
    }

    pub fn set_producer(&mut self, producer: Option<Producer>) {
        (self.producer_id, self.producer_epoch, self.base_sequence) =
            producer.map_or((-1, -1, -1), |producer| (producer.id.0, producer.epoch, producer.base_sequence));
    }

    #[inline]
    pub fn compression(&self) -> Result<Compression, Malformed> {
        codec_of(self.attributes)
            .ok_or_else(|| Malformed::new(format!("unknown compression type {}", self.attributes & CODEC)))
    }

    /// Of the batch that `bytes` start with, as far as that can be told without checking it.
    #[inline]
    pub fn claimed_compression(bytes: &[u8]) -> Option<Compression> {
        codec_of(i16::from_be_bytes(*bytes.get(CRC_START..)?.first_chunk()?))
    }

    pub fn set_compression(&mut self, codec: Compression) {
        self.attributes = self.attributes & !CODEC | codec as i16;
    }

    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        if self.attributes & LOG_APPEND_TIME == 0 {
            TimestampType::CreateTime
        } else {
            TimestampType::LogAppendTime
        }
    }

    /// Gives every record this timestamp, whatever it carries.
    pub fn set_log_append_time(&mut self, timestamp: i64) {
        self.attributes |= LOG_APPEND_TIME;
        self.max_timestamp = timestamp;
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub(super) fn set_transactional(&mut self, is_marker: bool) {
        self.attributes |= TRANSACTIONAL | if is_marker { CONTROL } else { 0 };
    }

    /// Whether this holds a transaction marker instead of records.
    #[inline]
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// When compaction may drop this batch's tombstones (KIP-534).
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    /// The horizon takes the base timestamp's place, so the records must be written anew.
    pub fn set_delete_horizon(&mut self, timestamp: i64) {
        self.attributes |= DELETE_HORIZON;
        self.base_timestamp = timestamp;
    }
}
