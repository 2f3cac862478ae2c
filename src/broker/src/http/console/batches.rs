//! Turns fetched batches into an [`Excerpt`] of bounded size, with bounded work, whatever they hold.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use shardlog_wire::Malformed;
use shardlog_wire::batch::{self, Batch, HEADER_BYTES, Record, Records};

/// A batch that decompresses to more is left unread.
const MAX_PLAIN_BYTES: usize = 16 << 20;
/// No further batch is begun once this much has been fetched and decompressed.
const MAX_READ_BYTES: usize = 16 << 20;
/// Of keys, values and headers in all.
const MAX_SHOWN_BYTES: usize = 2 << 20;
const MAX_HEADERS: usize = 64;
/// What a key, a value or a header's part counts for beyond its bytes.
const FIELD_BYTES: usize = 64;

pub(super) struct Excerpt {
    pub records: Vec<Value>,
    pub next_offset: i64,
    pub read_bytes: usize,
    limit: usize,
    field_bytes: usize,
    room_bytes: usize,
}

impl Excerpt {
    /// Up to `limit` records from an offset on, with up to `field_bytes` of each key, value and header.
    pub fn new(from: i64, limit: usize, field_bytes: usize) -> Self {
        Self {
            records: Vec::new(),
            next_offset: from,
            read_bytes: 0,
            limit,
            field_bytes,
            room_bytes: MAX_SHOWN_BYTES,
        }
    }

    pub fn is_full(&self) -> bool {
        self.has_no_room() || self.read_bytes >= MAX_READ_BYTES
    }

    fn has_no_room(&self) -> bool {
        // A record that was begun with less room would be cut shorter than was asked.
        self.records.len() >= self.limit || self.room_bytes < self.field_bytes
    }

    pub async fn take(&mut self, fetched: &[u8]) -> Result<(), Malformed> {
        self.read_bytes += fetched.len();
        for batch in batch::batches(fetched) {
            let batch = batch?;
            if let Err(why) = self.take_batch(&batch) {
                let count = batch.header.record_count;
                let why = format!("a batch of {count} record(s) is not shown: {why}");
                let offset = self.next_offset.max(batch.header.base_offset.0);
                self.records.push(
                    json!({ "offset": offset, "timestamp": batch.header.max_timestamp, "unread": why }),
                );
                self.next_offset = batch.header.end_offset().0;
            }
            if self.is_full() {
                break;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn take_batch(&mut self, batch: &Batch) -> Result<(), Malformed> {
        let header = &batch.header;
        if !batch.crc_is_right() {
            return Err(Malformed::new("its checksum is wrong"));
        }
        let mut scratch = Vec::new();
        let plain =
            header.compression()?.decompress(&batch.bytes[HEADER_BYTES..], &mut scratch, MAX_PLAIN_BYTES);
        let plain = plain.map_err(|error| {
            self.read_bytes += MAX_PLAIN_BYTES;
            Malformed::new(error.to_string())
        })?;
        let marker = batch.marker().map(|marker| if marker.commits { "commit" } else { "abort" });
        let mut is_whole = true;
        for record in Records::new(header, plain) {
            let record = record?;
            if record.offset.0 < self.next_offset {
                continue;
            } else if self.has_no_room() {
                is_whole = false;
                break;
            }
            let shown = match marker {
                Some(marker) => {
                    json!({ "offset": record.offset, "timestamp": record.timestamp, "marker": marker })
                }
                None => self.show(&record, header.is_transactional()),
            };
            self.records.push(shown);
            self.next_offset = record.offset.0 + 1;
        }
        // Compaction can leave a batch's last offsets without records.
        if is_whole {
            self.next_offset = self.next_offset.max(header.end_offset().0);
        }
        self.read_bytes += scratch.len();
        Ok(())
    }

    fn show(&mut self, record: &Record, is_transactional: bool) -> Value {
        let (value, key) = (self.field(record.value), self.field(record.key));
        let headers = record.headers.take(MAX_HEADERS);
        let headers = headers
            .map(|(name, value)| json!({ "name": self.field(Some(name)), "value": self.field(value) }));
        json!({
            "offset": record.offset,
            "timestamp": record.timestamp,
            "key": key,
            "value": value,
            "headers": Vec::from_iter(headers),
            "header_count": record.headers.count(),
            "transactional": is_transactional,
        })
    }

    fn field(&mut self, bytes: Option<&[u8]>) -> Value {
        let Some(bytes) = bytes else { return Value::Null };
        let start = &bytes[..bytes.len().min(self.field_bytes).min(self.room_bytes)];
        self.room_bytes = self.room_bytes.saturating_sub(start.len() + FIELD_BYTES);
        let truncated = start.len() < bytes.len();
        let text = match str::from_utf8(start) {
            // The cut fell inside a character.
            Err(error) if truncated && error.error_len().is_none() => {
                str::from_utf8(&start[..error.valid_up_to()])
            }
            outcome => outcome,
        };
        match text {
            Ok(text) => json!({ "size": bytes.len(), "truncated": truncated, "text": text }),
            Err(_) => {
                json!({ "size": bytes.len(), "truncated": truncated, "base64": BASE64_STANDARD.encode(start) })
            }
        }
    }
}
