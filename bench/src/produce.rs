//! One producing connection, without its I/O: writes Produce requests and checks their replies.

use std::collections::VecDeque;

use bytes::{Buf, BufMut};
use shardlog_wire::frame::{RequestHead, ResponseHead, end_frame};
use shardlog_wire::{ApiKey, Malformed, Offset};

use crate::CLIENT_ID;
use crate::error::Fault;
use crate::link::{Outbox, take};
use crate::payload::{Payload, Stamp};
use crate::tally::{Counts, Tally};
use crate::workload::Acks;

/// The oldest version that has every codec. Its fixed-width fields are cheap to patch.
pub const VERSION: i16 = 7;
const CORRELATION_ID_AT: usize = 8;
const APPEND_TIME_AND_LOG_START_BYTES: i32 = 16;

/// What all the senders of a run have in common.
#[derive(Clone, Debug)]
pub struct Sending {
    pub topic: String,
    pub acks: Acks,
    pub timeout_ms: i32,
    pub in_flight: usize,
    pub batches_per_request: usize,
    pub stamped: bool,
    /// Between the arrivals of two records of a batch; 0 in a closed loop.
    pub gap_ns: f64,
}

#[derive(Debug)]
struct Unanswered {
    correlation_id: i32,
    /// Where its first batch went: an index into [`Sender::partitions`].
    place: usize,
    intended_ns: u64,
    counts: Counts,
}

/// Sends batches to each of its partitions in turn.
#[derive(Debug)]
pub struct Sender {
    /// Among all the senders of the run.
    pub number: u32,
    pub sent: u64,
    sending: Sending,
    /// A request up to its first partition.
    prefix: Vec<u8>,
    /// Each with the end of what this sender last stored there.
    partitions: Vec<(i32, Offset)>,
    unanswered: VecDeque<Unanswered>,
}

impl Sender {
    pub fn new(number: u32, sending: Sending, partitions: Vec<(i32, Offset)>) -> Sender {
        let mut prefix = Vec::new();
        let client_id = CLIENT_ID.as_bytes();
        RequestHead { api: ApiKey::Produce, version: VERSION, correlation_id: 0, client_id }
            .begin_request(&mut prefix);
        let (no_transaction, topics) = (-1, 1);
        prefix.put_i16(no_transaction);
        prefix.put_i16(sending.acks as i16);
        prefix.put_i32(sending.timeout_ms);
        prefix.put_i32(topics);
        prefix.put_i16(sending.topic.len() as i16);
        prefix.put_slice(sending.topic.as_bytes());
        prefix.put_i32(sending.batches_per_request as i32);
        Sender { number, sent: 0, sending, prefix, partitions, unanswered: VecDeque::new() }
    }

    pub fn expects_replies(&self) -> bool {
        self.sending.acks != Acks::None
    }

    pub fn awaits_reply(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// How many more requests may go out now.
    #[inline]
    pub fn room(&self, outbox: &Outbox) -> u64 {
        // Without replies, only a full socket holds a sender back.
        let blocked = !self.expects_replies() && !outbox.is_empty();
        if blocked { 0 } else { (self.sending.in_flight - self.unanswered.len()) as u64 }
    }

    /// Queues the next request, whose first record was meant to leave at `intended_ns`.
    #[inline]
    pub fn send(
        &mut self,
        payload: &mut Payload,
        timestamp_ms: i64,
        intended_ns: u64,
        outbox: &mut Outbox,
        tally: &mut Tally,
    ) {
        let (turn, batches) = (self.partitions.len() as u64, self.sending.batches_per_request as u64);
        let (correlation_id, first) = (self.sent as i32 & i32::MAX, self.sent * batches);
        let (start, tail_len, mut apart) = (outbox.bytes.len(), payload.tail().len(), 0);
        let mut counts = Counts { records: payload.records() * batches, requests: 1, bytes: 0 };
        outbox.bytes.extend_from_slice(&self.prefix);
        (&mut outbox.bytes[start + CORRELATION_ID_AT..]).put_i32(correlation_id);
        for batch in first..first + batches {
            let stamp = Stamp { sender: self.number, sequence: (batch / turn) as u32, intended_ns };
            let head = payload.head(timestamp_ms, self.sending.stamped.then_some(stamp));
            outbox.bytes.put_i32(self.partitions[(batch % turn) as usize].0);
            outbox.bytes.put_i32((head.len() + tail_len) as i32);
            outbox.bytes.extend_from_slice(head);
            apart += outbox.push_tail();
            counts.bytes += (head.len() + tail_len) as u64;
        }
        end_frame(&mut outbox.bytes, start, apart);

        self.sent += 1;
        if self.expects_replies() {
            let place = (first % turn) as usize;
            self.unanswered.push_back(Unanswered { correlation_id, place, intended_ns, counts });
        } else {
            tally.counts += counts;
        }
    }

    /// Checks that `frame` acknowledges the oldest request, at offsets that follow those before it.
    #[inline]
    pub fn receive(&mut self, frame: &[u8], now_ns: u64, tally: &mut Tally) -> Result<(), Fault> {
        let Unanswered { correlation_id, place, intended_ns, counts } =
            self.unanswered.pop_front().ok_or_else(|| Malformed::new("no request awaits one"))?;
        let (turn, batches) = (self.partitions.len(), self.sending.batches_per_request);
        let records = counts.records / batches as u64;
        let mut reply =
            ResponseHead { api: ApiKey::Produce, version: VERSION, correlation_id }.message_of(frame)?;
        let (topics, name_len) = (reply.try_get_i32()?, reply.try_get_i16()?);
        let about = (topics, take(&mut reply, name_len)?, reply.try_get_i32()?);
        if about != (1, self.sending.topic.as_bytes(), batches as i32) {
            return Err(Malformed::new("it is not about the partitions that were written to").into());
        }
        for nth in 0..batches {
            let partition = reply.try_get_i32()?;
            // Kafka answers in an order of its own.
            let place = (nth..batches)
                .chain(0..nth)
                .map(|step| (place + step) % turn)
                .find(|&place| self.partitions[place].0 == partition)
                .ok_or_else(|| Malformed::new(format!("partition {partition} was not written to")))?;
            Fault::check(reply.try_get_i16()?, || format!("a write to partition {partition}"))?;
            let (offset, end) = (Offset(reply.try_get_i64()?), &mut self.partitions[place].1);
            if offset < *end {
                let what = format!("a batch was stored at offset {offset}, though the log had reached {end}");
                return Err(Fault::Wrong { partition, what });
            }
            *end = offset + records as i64;
            take(&mut reply, APPEND_TIME_AND_LOG_START_BYTES)?;
            tally.latencies.record_batch(now_ns.saturating_sub(intended_ns), records, self.sending.gap_ns);
        }
        tally.counts += counts;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use shardlog_wire::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
    use shardlog_wire::messages::{ProduceRequest, ProduceResponse, TopicName};
    use shardlog_wire::{Compression, Decodable};

    use super::*;

    /// A sender with a request out to each of partitions 4 and 9, meant for time 100.
    fn sender() -> (Sender, Outbox) {
        sender_of(1)
    }

    fn sender_of(batches_per_request: usize) -> (Sender, Outbox) {
        let sending = Sending {
            topic: "t".into(),
            acks: Acks::All,
            timeout_ms: 9,
            in_flight: 2,
            batches_per_request,
            stamped: false,
            gap_ns: 0.0,
        };
        let mut sender = Sender::new(0, sending, vec![(4, Offset(10)), (9, Offset(0))]);
        let mut payload = Payload::new(None, b"abc".chunks(1), Compression::None, false);
        let mut outbox = Outbox::with_tail(payload.tail().clone());
        while sender.room(&outbox) > 0 {
            sender.send(&mut payload, 5, 100, &mut outbox, &mut Tally::default());
        }
        (sender, outbox)
    }

    fn reply(correlation_id: i32, partition: i32, error: i16, offset: i64) -> Vec<u8> {
        reply_about(correlation_id, &[partition], error, offset)
    }

    fn reply_about(correlation_id: i32, partitions: &[i32], error: i16, offset: i64) -> Vec<u8> {
        let answer = |&index| {
            PartitionProduceResponse::default()
                .with_index(index)
                .with_error_code(error)
                .with_base_offset(offset)
        };
        let topic = TopicProduceResponse::default()
            .with_name(TopicName("t".into()))
            .with_partition_responses(partitions.iter().map(answer).collect());
        let mut frame = Vec::new();
        let head = ResponseHead { api: ApiKey::Produce, version: VERSION, correlation_id };
        head.put_response(&mut frame, &ProduceResponse::default().with_responses(vec![topic])).unwrap();
        frame.split_off(4)
    }

    #[test]
    fn requests_go_to_each_partition_in_turn() {
        let (_, outbox) = sender();
        for (frame, expected) in outbox.bytes.chunks(outbox.bytes.len() / 2).zip([(0, 4), (1, 9)]) {
            assert_eq!((&frame[..]).get_u32() as usize, frame.len() - 4);
            let (head, message) = RequestHead::parse(&frame[4..]).unwrap();
            let request = ProduceRequest::decode(&mut Bytes::copy_from_slice(message), VERSION).unwrap();
            assert_eq!((request.acks, request.timeout_ms), (-1, 9));
            assert_eq!((head.correlation_id, request.topic_data[0].partition_data[0].index), expected);
        }
    }

    #[test]
    fn each_batch_of_a_request_is_answered_once_in_any_order() {
        let (mut sender, mut tally) = (sender_of(2).0, Tally::default());
        sender.receive(&reply_about(0, &[9, 4], 0, 10), 700, &mut tally).unwrap();
        assert_eq!((tally.counts.records, tally.counts.requests), (6, 1));
        for partitions in [&[4][..], &[4, 4]] {
            assert!(sender_of(2).0.receive(&reply_about(0, partitions, 0, 10), 700, &mut tally).is_err());
        }
    }

    #[test]
    fn latency_counts_from_the_intended_time() {
        let mut tally = Tally::default();
        sender().0.receive(&reply(0, 4, 0, 10), 700, &mut tally).unwrap();
        assert_eq!((tally.counts.records, tally.latencies.0.len(), tally.latencies.0.max()), (3, 3, 600));
    }

    #[test]
    fn a_wrong_reply_ends_the_run() {
        for (frame, complaint) in [
            (reply(1, 4, 0, 10), "where 0 was due"),
            (reply(0, 9, 0, 10), "partition 9 was not written to"),
            (reply(0, 4, 10, -1), "MessageTooLarge"),
            (reply(0, 4, 0, 9), "the log had reached 10"),
            (reply(0, 4, 0, 10)[..20].to_vec(), "ends early"),
        ] {
            let fault = sender().0.receive(&frame, 0, &mut Tally::default()).unwrap_err().to_string();
            assert!(fault.contains(complaint), "{fault}");
        }
    }
}
