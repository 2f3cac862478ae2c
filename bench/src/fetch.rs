//! One reading connection, without its I/O: writes Fetch requests and checks the batches returned.

use std::ops::Range;

use bytes::{Buf, BufMut};
use shardlog_wire::batch::batches;
use shardlog_wire::frame::{RequestHead, end_frame};
use shardlog_wire::{ApiKey, Malformed, Offset};

use crate::CLIENT_ID;
use crate::audit::Audit;
use crate::error::Fault;
use crate::link::take;
use crate::tally::Tally;
use crate::workload::Fetch;

/// The oldest version that has every codec.
pub const VERSION: i16 = 10;
/// The default of Kafka's consumer.
const MAX_REPLY_BYTES: i32 = 50 << 20;

/// What a reader does at the end of the offsets that it was given.
#[derive(Clone, Debug)]
pub enum AtEnd {
    Stop,
    StartOver,
    /// Waits for the records that the run writes, and audits them.
    Follow(Audit),
}

#[derive(Debug)]
struct Cursor {
    partition: i32,
    offsets: Range<Offset>,
    next: Offset,
    /// Whether the broker's fetch session has yet to hear of `next`.
    moved: bool,
}

/// Reads its partitions with one request at a time, in a fetch session if the broker grants one.
#[derive(Debug)]
pub struct Reader {
    topic: String,
    fetch: Fetch,
    at_end: AtEnd,
    /// Sorted by partition.
    cursors: Vec<Cursor>,
    session_id: i32,
    session_epoch: i32,
    correlation_id: i32,
    asked_ns: Option<u64>,
    /// Offsets that held no record: compacted away, or lost.
    pub skipped: u64,
}

impl Reader {
    pub fn new(topic: String, fetch: Fetch, at_end: AtEnd, partitions: Vec<(i32, Range<Offset>)>) -> Reader {
        let mut cursors: Vec<_> = partitions
            .into_iter()
            .map(|(partition, offsets)| Cursor { partition, next: offsets.start, offsets, moved: true })
            .collect();
        cursors.sort_by_key(|cursor| cursor.partition);
        let (session_id, session_epoch, correlation_id) = (0, 0, 0);
        Reader {
            topic,
            fetch,
            at_end,
            cursors,
            session_id,
            session_epoch,
            correlation_id,
            asked_ns: None,
            skipped: 0,
        }
    }

    pub fn read_bytes(&self) -> u64 {
        self.fetch.read_bytes
    }

    pub fn awaits_reply(&self) -> bool {
        self.asked_ns.is_some()
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.at_end, AtEnd::Stop)
            && self.cursors.iter().all(|cursor| cursor.next >= cursor.offsets.end)
    }

    fn head(&self) -> RequestHead<'static> {
        let (correlation_id, client_id) = (self.correlation_id, CLIENT_ID.as_bytes());
        RequestHead { api: ApiKey::Fetch, version: VERSION, correlation_id, client_id }
    }

    /// Appends the next request.
    pub fn send(&mut self, now_ns: u64, out: &mut Vec<u8>) {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        self.asked_ns = Some(now_ns);
        let start = self.head().begin_request(out);
        let (not_a_replica, read_uncommitted, any_epoch, no_log_start, forgotten_topics) = (-1, 0, -1, -1, 0);
        out.put_i32(not_a_replica);
        out.put_i32(self.fetch.max_wait.as_millis().try_into().unwrap_or(i32::MAX));
        out.put_i32(self.fetch.min_bytes);
        out.put_i32(MAX_REPLY_BYTES);
        out.put_i8(read_uncommitted);
        out.put_i32(self.session_id);
        out.put_i32(self.session_epoch);

        let listed = self.cursors.iter().filter(|cursor| cursor.moved).count() as i32;
        out.put_i32(listed.min(1));
        if listed > 0 {
            out.put_i16(self.topic.len() as i16);
            out.put_slice(self.topic.as_bytes());
            out.put_i32(listed);
        }
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.moved) {
            cursor.moved = false;
            out.put_i32(cursor.partition);
            out.put_i32(any_epoch);
            out.put_i64(cursor.next.0);
            out.put_i64(no_log_start);
            out.put_i32(self.fetch.partition_bytes);
        }
        out.put_i32(forgotten_topics);
        end_frame(out, start, 0);
    }

    pub fn receive(&mut self, frame: &[u8], now_ns: u64, tally: &mut Tally) -> Result<(), Fault> {
        let asked_ns = self.asked_ns.take().ok_or_else(|| Malformed::new("no request awaits one"))?;
        let mut reply = self.head().response_head().message_of(frame)?;
        let _throttle_ms = reply.try_get_i32()?;
        Fault::check(reply.try_get_i16()?, || "a fetch".to_owned())?;
        self.session_id = reply.try_get_i32()?;
        if self.session_id == 0 {
            self.session_epoch = 0;
            self.cursors.iter_mut().for_each(|cursor| cursor.moved = true);
        } else {
            self.session_epoch = self.session_epoch.checked_add(1).unwrap_or(1);
        }
        for _ in 0..reply.try_get_i32()? {
            let name_len = reply.try_get_i16()?;
            if take(&mut reply, name_len)? != self.topic.as_bytes() {
                return Err(Malformed::new("it is about another topic").into());
            }
            for _ in 0..reply.try_get_i32()? {
                self.receive_partition(&mut reply, now_ns, tally)?;
            }
        }
        tally.counts.requests += 1;
        if !matches!(self.at_end, AtEnd::Follow(_)) {
            tally.latencies.record(now_ns - asked_ns);
        }
        Ok(())
    }

    fn receive_partition(&mut self, reply: &mut &[u8], now_ns: u64, tally: &mut Tally) -> Result<(), Fault> {
        const MARKS_BYTES: i32 = 3 * 8;
        const ABORTED_TRANSACTION_BYTES: i64 = 16;
        let partition = reply.try_get_i32()?;
        let wrong = |what: String| Fault::Wrong { partition, what };
        Fault::check(reply.try_get_i16()?, || format!("a fetch of partition {partition}"))?;
        // Batches may pass these: Kafka notes its high watermark before it reads the log.
        take(reply, MARKS_BYTES)?;
        let aborted = reply.try_get_i32()?;
        take(reply, i64::from(aborted) * ABORTED_TRANSACTION_BYTES)?;
        let len = reply.try_get_i32()?;
        let records = take(reply, len)?;

        let place = self.cursors.binary_search_by_key(&partition, |cursor| cursor.partition);
        let place = place.map_err(|_| wrong("it was not asked for".to_owned()))?;
        let cursor = &mut self.cursors[place];
        for batch in batches(records) {
            let batch = batch?;
            let header = &batch.header;
            let wrong = |what: &str| wrong(format!("the batch at offset {} {what}", header.base_offset));
            // After DeleteRecords, a log may start inside a batch.
            let overlap = (cursor.next - header.base_offset).max(0);
            if !batch.crc_is_right() {
                return Err(wrong("does not match its CRC"));
            } else if header.end_offset() <= cursor.next
                || (overlap > 0 && cursor.next != cursor.offsets.start)
            {
                return Err(wrong(&format!("came where {} was due", cursor.next)));
            }
            let span = (header.end_offset() - cursor.next) as u64;
            let count = span.min(header.record_count.max(0) as u64);
            if let AtEnd::Follow(audit) = &mut self.at_end {
                let stamp = audit.check(place, &batch).map_err(|what| wrong(&what))?;
                tally.latencies.record_batch(now_ns.saturating_sub(stamp.intended_ns), count, audit.gap_ns);
            }
            self.skipped += span - count;
            tally.counts.records += if header.is_control() { 0 } else { count };
            tally.counts.bytes += batch.bytes.len() as u64;
            (cursor.next, cursor.moved) = (header.end_offset(), true);
        }
        if matches!(self.at_end, AtEnd::StartOver) && cursor.next >= cursor.offsets.end {
            (cursor.next, cursor.moved) = (cursor.offsets.start, true);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use shardlog_wire::batch::BatchBuilder;
    use shardlog_wire::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use shardlog_wire::messages::{FetchRequest, FetchResponse, TopicName};
    use shardlog_wire::{Compression, Decodable};

    use super::*;

    /// Reads partitions 0 and 1, which hold offsets 0 to 4.
    fn reader(at_end: AtEnd) -> Reader {
        let partitions = (0..2).map(|partition| (partition, Offset(0)..Offset(4))).collect();
        Reader::new("t".into(), Fetch::default(), at_end, partitions)
    }

    /// Batches of two records each.
    fn log(base_offsets: &[i64]) -> Vec<u8> {
        let mut builder = BatchBuilder::default();
        (0..2).for_each(|_| builder.push(1, None, Some(b"value"), &[]));
        let batch = builder.finish(Compression::None, None);
        base_offsets.iter().flat_map(|base| [&base.to_be_bytes(), &batch[8..]].concat()).collect()
    }

    /// Answers the next request with `records` of partition 1. Returns the offsets that it asked for.
    fn answer(
        reader: &mut Reader,
        session: i32,
        records: Vec<u8>,
        tally: &mut Tally,
    ) -> Result<Vec<i64>, Fault> {
        let (mut request, mut reply) = (Vec::new(), Vec::new());
        reader.send(0, &mut request);
        let (head, message) = RequestHead::parse(&request[4..])?;
        let request = FetchRequest::decode(&mut Bytes::copy_from_slice(message), VERSION).unwrap();
        let data = PartitionData::default().with_partition_index(1).with_records(Some(records.into()));
        let topic =
            FetchableTopicResponse::default().with_topic(TopicName("t".into())).with_partitions(vec![data]);
        let response = FetchResponse::default().with_session_id(session).with_responses(vec![topic]);
        head.response_head().put_response(&mut reply, &response)?;
        reader.receive(&reply[4..], 1, tally)?;
        Ok(request
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .map(|asked| asked.fetch_offset)
            .collect())
    }

    #[test]
    fn a_session_hears_only_of_partitions_that_moved() {
        for (session, second, third) in [(7, vec![2], vec![]), (0, vec![0, 2], vec![0, 2])] {
            let (reader, tally) = (&mut reader(AtEnd::Stop), &mut Tally::default());
            assert_eq!(answer(reader, session, log(&[0]), tally).unwrap(), [0, 0]);
            assert_eq!(answer(reader, session, vec![], tally).unwrap(), second);
            assert_eq!(answer(reader, session, vec![], tally).unwrap(), third);
        }
    }

    #[test]
    fn a_cut_batch_is_asked_for_again_and_a_log_read_to_its_end_starts_over() {
        let (reader, tally) = (&mut reader(AtEnd::StartOver), &mut Tally::default());
        answer(reader, 7, log(&[0, 2])[..150].to_vec(), tally).unwrap();
        assert_eq!(answer(reader, 7, log(&[2]), tally).unwrap(), [2]);
        assert_eq!(answer(reader, 7, vec![], tally).unwrap(), [0]);
        assert_eq!((tally.counts.records, reader.skipped), (4, 0));
    }

    #[test]
    fn offsets_without_records_are_counted() {
        let mut reader = reader(AtEnd::Stop);
        answer(&mut reader, 7, log(&[2]), &mut Tally::default()).unwrap();
        assert_eq!(reader.skipped, 2);
    }

    #[test]
    fn a_wrong_batch_ends_the_run() {
        let mut damaged = log(&[0]);
        damaged[70] ^= 1;
        for (records, complaint) in
            [(damaged, "CRC"), (log(&[0, 0]), "where 2 was due"), (log(&[0, 1]), "where 2 was due")]
        {
            let fault = answer(&mut reader(AtEnd::Stop), 7, records, &mut Tally::default()).unwrap_err();
            assert!(fault.to_string().contains(complaint), "{fault}");
        }
    }
}
