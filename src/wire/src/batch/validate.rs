//! Checks a producer's batch as Kafka does, in Kafka's order and with its error codes.

use bytes::Bytes;

use super::header::{MAGIC, MAGIC_AT};
use super::{Batch, BatchHeader, HEADER_BYTES, Records, TimestampType};
use crate::compression::DecompressError;
use crate::{Compression, ErrorCode, Malformed, Offset};

/// What a topic, and the request's version, demand of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub timestamp_type: TimestampType,
    /// How far a record's timestamp may lie behind, and ahead of, the broker's clock.
    pub max_before_ms: i64,
    pub max_after_ms: i64,
    /// Compaction needs a key in every record.
    pub require_keys: bool,
    /// The codec to store in; `None` keeps the producer's.
    pub compression: Option<Compression>,
    pub compression_level: Option<i32>,
    /// Produce knows zstd from version 7.
    pub allow_zstd: bool,
}

impl Default for Rules {
    /// Accepts any well-formed batch, unchanged.
    fn default() -> Self {
        Self {
            max_batch_bytes: i32::MAX as usize,
            timestamp_type: TimestampType::CreateTime,
            max_before_ms: i64::MAX,
            max_after_ms: i64::MAX,
            require_keys: false,
            compression: None,
            compression_level: None,
            allow_zstd: true,
        }
    }
}

/// A batch fit to store. The header is apart so that the broker can set fields without a copy.
#[derive(Clone, Debug)]
pub struct Accepted {
    pub header: BatchHeader,
    pub body: Bytes,
}

/// Why a batch is not stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: String,
    /// The records to blame, by their place in the batch (KIP-467).
    pub records: Vec<(i32, String)>,
    /// Whether a higher limit on decompression might have accepted it.
    pub over_decompression_limit: bool,
}

/// Keeps the reply small, however many records are wrong.
const MAX_BLAMED_RECORDS: usize = 16;

impl Rejection {
    #[cold]
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { code, message: message.into(), records: Vec::new(), over_decompression_limit: false })
    }
}

fn invalid(message: impl Into<String>) -> Box<Rejection> {
    Rejection::new(ErrorCode::InvalidRecord, message)
}

fn unreadable(error: Malformed) -> Box<Rejection> {
    invalid(error.to_string())
}

/// Checks that `records` is exactly one valid batch, and settles its timestamps and codec.
/// Decompresses at most `max_plain_bytes`, into `scratch`.
#[inline(always)]
pub fn validate(
    records: &Bytes,
    rules: &Rules,
    now_ms: i64,
    scratch: &mut Vec<u8>,
    max_plain_bytes: usize,
) -> Result<Accepted, Box<Rejection>> {
    let (mut header, codec) = check_envelope(records, rules)?;
    let plain = codec.decompress(&records[HEADER_BYTES..], scratch, max_plain_bytes).map_err(|error| {
        let too_large = matches!(error, DecompressError::TooLarge(_));
        let code = if too_large { ErrorCode::MessageTooLarge } else { ErrorCode::InvalidRecord };
        Box::new(Rejection {
            over_decompression_limit: too_large,
            ..*Rejection::new(code, error.to_string())
        })
    })?;
    let max_timestamp = check_records(Records::new(&header, plain), rules, now_ms)?;

    let as_sent = header;
    match rules.timestamp_type {
        // Some clients leave this unset, and lookups and retention depend on it.
        TimestampType::CreateTime => header.max_timestamp = max_timestamp,
        TimestampType::LogAppendTime => header.set_log_append_time(now_ms),
    }
    let body = match rules.compression {
        Some(wanted) if wanted != codec => {
            let mut body = Vec::new();
            wanted.compress_at(rules.compression_level, plain, &mut body);
            if HEADER_BYTES + body.len() > rules.max_batch_bytes {
                return Err(too_large(HEADER_BYTES + body.len(), rules));
            }
            header.set_compression(wanted);
            Bytes::from(body)
        }
        _ => records.slice(HEADER_BYTES..),
    };
    if header != as_sent {
        header.seal(&body);
    }
    Ok(Accepted { header, body })
}

fn too_large(size: usize, rules: &Rules) -> Box<Rejection> {
    let message = format!("the batch is {size} bytes, and max.message.bytes is {}", rules.max_batch_bytes);
    Rejection::new(ErrorCode::MessageTooLarge, message)
}

#[inline(always)]
fn check_envelope(records: &[u8], rules: &Rules) -> Result<(BatchHeader, Compression), Box<Rejection>> {
    if records.get(MAGIC_AT).is_some_and(|&magic| magic < MAGIC) {
        return Err(invalid("only batches with magic 2 are accepted"));
    }
    let not_one = || invalid("a partition must be sent exactly one whole batch");
    let batch = Batch::parse(records)
        .map_err(|error| Rejection::new(ErrorCode::CorruptMessage, error.to_string()))?
        .ok_or_else(not_one)?;
    let header = batch.header;
    let codec = header.compression().map_err(unreadable)?;
    if codec == Compression::Zstd && !rules.allow_zstd {
        return Err(Rejection::new(ErrorCode::UnsupportedCompressionType, "zstd needs Produce version 7"));
    }
    if batch.bytes.len() != records.len() {
        return Err(not_one());
    }
    if header.base_offset != Offset(0) {
        return Err(invalid(format!("the base offset is {}, not 0", header.base_offset)));
    }
    if records.len() > rules.max_batch_bytes {
        return Err(too_large(records.len(), rules));
    }
    if !batch.crc_is_right() {
        return Err(Rejection::new(ErrorCode::CorruptMessage, "the batch does not match its CRC"));
    }
    let (count, offsets) = (header.record_count, header.end_offset().0);
    if count <= 0 || i64::from(count) != offsets {
        return Err(invalid(format!("the batch declares {count} records and {offsets} offsets")));
    }
    if header.is_control() {
        return Err(invalid("clients may not write control batches"));
    }
    if header.producer().is_some_and(|producer| producer.base_sequence < 0) {
        return Err(invalid("the batch has a producer id and no sequence number"));
    }
    if header.is_transactional() && header.producer().is_none() {
        return Err(invalid("the batch is part of a transaction, and has no producer id"));
    }
    if header.timestamp_type() == TimestampType::LogAppendTime {
        return Err(Rejection::new(ErrorCode::InvalidTimestamp, "only the broker may set LogAppendTime"));
    }
    Ok((header, codec))
}

/// Returns the largest timestamp.
#[inline(always)]
fn check_records(records: Records, rules: &Rules, now_ms: i64) -> Result<i64, Box<Rejection>> {
    let allowed = match rules.timestamp_type {
        TimestampType::CreateTime => {
            now_ms.saturating_sub(rules.max_before_ms)..=now_ms.saturating_add(rules.max_after_ms)
        }
        TimestampType::LogAppendTime => i64::MIN..=i64::MAX,
    };
    let (mut max_timestamp, mut blamed, mut code) = (-1, Vec::new(), ErrorCode::InvalidRecord);
    // Counted by hand: the compiler does not inline `enumerate` here, and each record would be copied out of it.
    let mut index = -1;
    for record in records {
        let record = record.map_err(unreadable)?;
        index += 1;
        if record.offset != Offset(index.into()) {
            return Err(invalid(format!("record {index} has the offset delta {}", record.offset)));
        }
        max_timestamp = max_timestamp.max(record.timestamp);
        let fault = if rules.require_keys && record.key.is_none() {
            "a compacted topic needs a key in every record".to_owned()
        } else if record.timestamp != -1 && !allowed.contains(&record.timestamp) {
            code = ErrorCode::InvalidTimestamp;
            format!("the timestamp {} is outside {allowed:?}", record.timestamp)
        } else {
            continue;
        };
        blamed.push((index, fault));
        if blamed.len() == MAX_BLAMED_RECORDS {
            break;
        }
    }
    let Some((_, first)) = blamed.first() else { return Ok(max_timestamp) };
    let rejection = *Rejection::new(code, first.clone());
    Err(Box::new(Rejection { records: blamed, ..rejection }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, assemble};

    const NOW: i64 = 5000;

    fn batch(codec: Compression, times: &[i64]) -> Vec<u8> {
        let mut builder = BatchBuilder::default();
        for &time in times {
            builder.push(time, None, Some(&[7; 100]), &[]);
        }
        builder.finish(codec, None)
    }

    /// A batch of two records whose header lies, under a right CRC.
    fn lying(change: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
        let bytes = batch(Compression::None, &[1, 2]);
        let mut header = Batch::parse(&bytes).unwrap().unwrap().header;
        change(&mut header);
        assemble(header, Compression::None, &bytes[HEADER_BYTES..])
    }

    fn stored(bytes: Vec<u8>, rules: Rules) -> Result<BatchHeader, ErrorCode> {
        let accepted = validate(&bytes.into(), &rules, NOW, &mut Vec::new(), 1000).map_err(|why| why.code)?;
        let whole = [&accepted.header.encode()[..], &accepted.body].concat();
        assert!(Batch::parse(&whole).unwrap().unwrap().crc_is_right());
        Ok(accepted.header)
    }

    #[test]
    fn the_max_timestamp_comes_from_the_records() {
        assert_eq!(stored(lying(|h| h.max_timestamp = -1), Rules::default()).unwrap().max_timestamp, 2);
    }

    #[test]
    fn log_append_time_replaces_any_timestamp() {
        let rules =
            Rules { timestamp_type: TimestampType::LogAppendTime, max_before_ms: 0, ..Rules::default() };
        let header = stored(batch(Compression::Lz4, &[1]), rules).unwrap();
        assert_eq!((header.timestamp_type(), header.max_timestamp), (TimestampType::LogAppendTime, NOW));
    }

    #[test]
    fn a_topics_codec_replaces_the_producers_within_the_size_limit() {
        let rules = Rules { compression: Some(Compression::None), max_batch_bytes: 300, ..Rules::default() };
        assert_eq!(
            stored(batch(Compression::Zstd, &[1, 2]), rules).unwrap().compression(),
            Ok(Compression::None)
        );
        assert_eq!(stored(batch(Compression::Zstd, &[1, 2, 3]), rules), Err(ErrorCode::MessageTooLarge));
    }

    #[test]
    fn each_fault_gets_kafkas_code() {
        let (good, any) = (batch(Compression::None, &[1, 2]), Rules::default());
        let mut damaged = good.clone();
        damaged[100] ^= 1;
        let cases = [
            (damaged, any, ErrorCode::CorruptMessage),
            (good.repeat(2), any, ErrorCode::InvalidRecord),
            (Vec::new(), any, ErrorCode::InvalidRecord),
            (lying(|h| h.base_offset = Offset(1)), any, ErrorCode::InvalidRecord),
            (lying(|h| h.last_offset_delta = 5), any, ErrorCode::InvalidRecord),
            (lying(|h| (h.record_count, h.last_offset_delta) = (1, 0)), any, ErrorCode::InvalidRecord),
            (lying(|h| (h.record_count, h.last_offset_delta) = (3, 2)), any, ErrorCode::InvalidRecord),
            (good.clone(), Rules { require_keys: true, ..any }, ErrorCode::InvalidRecord),
            (good.clone(), Rules { max_before_ms: NOW - 2, ..any }, ErrorCode::InvalidTimestamp),
            (good.clone(), Rules { max_batch_bytes: good.len() - 1, ..any }, ErrorCode::MessageTooLarge),
            (batch(Compression::Gzip, &[1; 10]), any, ErrorCode::MessageTooLarge),
            (
                batch(Compression::Zstd, &[1]),
                Rules { allow_zstd: false, ..any },
                ErrorCode::UnsupportedCompressionType,
            ),
        ];
        for (case, (bytes, rules, code)) in cases.into_iter().enumerate() {
            assert_eq!(stored(bytes, rules), Err(code), "case {case}");
        }
    }
}
