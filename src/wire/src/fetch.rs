//! The Fetch response, versions 4 to 18, coded by hand around records that are sent from elsewhere.

use bytes::BufMut;

use crate::frame::{ResponseHead, end_frame};
use crate::primitives::Encoding;
use crate::redirect::Named;
use crate::{BrokerId, ErrorCode, LeaderEpoch, Offset, ProducerId, Redirect, TopicId};

const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_REDIRECTS: i16 = 16;
/// From here on, a consumer can be sent to a follower (KIP-392).
pub const FIRST_WITH_RACKS: i16 = 11;
/// From here on, topics are named by their ids.
pub const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// A partition's bounds, as a fetch reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub log_start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

/// All that a response says of a partition, but for its records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionHead {
    pub index: i32,
    pub bounds: Result<Bounds, ErrorCode>,
    /// The last epoch that the reader shares with this log, and its end, if the reader went past it.
    pub diverging_epoch: Option<(LeaderEpoch, Offset)>,
    pub preferred_replica: Option<BrokerId>,
    pub redirect: Option<Redirect>,
    /// The aborted transactions among the records, each with its first offset, in the order of those.
    pub aborted: Vec<(ProducerId, Offset)>,
}

/// Writes a response in order: `begin`, and for each topic `begin_topic`, its partitions and
/// `end_topic`, then `end`. Between a partition's `begin` and `end` the caller adds its records, to
/// the same buffer or apart from it.
pub struct ResponseWriter {
    start: usize,
    version: i16,
    encoding: Encoding,
    read_committed: bool,
    named: Named,
}

impl ResponseWriter {
    /// `session` is the session's id, 0 for none, or the error that fails the whole request.
    pub fn begin(
        out: &mut Vec<u8>,
        head: ResponseHead,
        session: Result<i32, ErrorCode>,
        read_committed: bool,
        topics: usize,
        throttle_time_ms: i32,
    ) -> Self {
        let start = head.begin_response(out);
        let encoding = Encoding { flexible: head.version >= FIRST_FLEXIBLE };
        out.put_i32(throttle_time_ms);
        if head.version >= 7 {
            out.put_i16(crate::code_of(&session));
            out.put_i32(session.unwrap_or(0));
        }
        encoding.len(out, topics);
        Self { start, version: head.version, encoding, read_committed, named: Named::default() }
    }

    /// The version decides whether `name` or `id` is written.
    pub fn begin_topic(&self, out: &mut Vec<u8>, name: &str, id: TopicId, partitions: usize) {
        match self.version {
            FIRST_WITH_TOPIC_IDS.. => out.extend_from_slice(id.0.as_bytes()),
            _ => self.encoding.string(out, Some(name.as_bytes())),
        }
        self.encoding.len(out, partitions);
    }

    pub fn begin_partition(&self, out: &mut Vec<u8>, head: &PartitionHead, records_bytes: usize) {
        let bounds = head.bounds.ok();
        out.put_i32(head.index);
        out.put_i16(match head.bounds {
            // Clients this old do not know that a storage error is worth a retry.
            Err(ErrorCode::KafkaStorageError) if self.version < 6 => ErrorCode::NotLeaderOrFollower.code(),
            outcome => crate::code_of(&outcome),
        });
        out.put_i64(Offset::to_wire(bounds.map(|bounds| bounds.high_watermark)));
        out.put_i64(Offset::to_wire(bounds.map(|bounds| bounds.last_stable)));
        if self.version >= 5 {
            out.put_i64(Offset::to_wire(bounds.map(|bounds| bounds.log_start)));
        }
        if self.read_committed && bounds.is_some() {
            self.encoding.len(out, head.aborted.len());
            for (producer, first) in &head.aborted {
                out.put_i64(producer.0);
                out.put_i64(first.0);
                self.encoding.no_tags(out);
            }
        } else {
            self.encoding.null_array(out)
        }
        if self.version >= FIRST_WITH_RACKS {
            out.put_i32(BrokerId::to_wire(head.preferred_replica));
        }
        self.encoding.len(out, records_bytes);
    }

    pub fn end_partition(&mut self, out: &mut Vec<u8>, head: &PartitionHead) {
        if !self.encoding.flexible {
            return;
        }
        let redirect = head.redirect.as_ref().filter(|_| self.version >= FIRST_WITH_REDIRECTS);
        out.push(u8::from(head.diverging_epoch.is_some()) + u8::from(redirect.is_some()));
        if let Some((epoch, end)) = head.diverging_epoch {
            let (tag, size) = (0, 13);
            out.extend_from_slice(&[tag, size]);
            out.put_i32(epoch.0);
            out.put_i64(end.0);
            self.encoding.no_tags(out);
        }
        if let Some(to) = redirect {
            let tag = 1;
            self.named.put_leader(out, tag, to);
        }
    }

    pub fn end_topic(&self, out: &mut Vec<u8>) {
        self.encoding.no_tags(out);
    }

    /// `apart` is the size of all the records that are not in `out`.
    pub fn end(self, out: &mut Vec<u8>, apart: usize) {
        self.named.put_endpoints(out, self.encoding);
        end_frame(out, self.start, apart);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::messages::FetchResponse;
    use crate::{ApiKey, Encodable, guard};

    #[test]
    fn responses_decode_in_every_version() {
        for version in 4..=18 {
            let (head, mut out) =
                (ResponseHead { api: ApiKey::Fetch, version, correlation_id: 3 }, Vec::new());
            let bounds =
                Ok(Bounds { log_start: Offset(1), last_stable: Offset(2), high_watermark: Offset(3) });
            let (leader, epoch) = (BrokerId(6), LeaderEpoch(7));
            let partition = PartitionHead {
                index: 5,
                aborted: vec![(ProducerId(9), Offset(1))],
                bounds,
                diverging_epoch: Some((LeaderEpoch(4), Offset(2))),
                preferred_replica: Some(BrokerId(8)),
                redirect: Some(Redirect {
                    leader,
                    epoch,
                    host: "there".into(),
                    port: 1,
                    rack: Some("r".into()),
                }),
            };
            let mut writer = ResponseWriter::begin(&mut out, head, Ok(0), true, 1, 0);
            writer.begin_topic(&mut out, "name", TopicId::random(), 1);
            writer.begin_partition(&mut out, &partition, 7);
            out.extend_from_slice(b"records");
            writer.end_partition(&mut out, &partition);
            writer.end_topic(&mut out);
            writer.end(&mut out, 0);

            let message = Bytes::copy_from_slice(head.message_of(&out[4..]).unwrap());
            let got: FetchResponse = guard::decode_response(message.clone(), version).unwrap();
            assert_eq!(got.compute_size(version).unwrap(), message.len());
            assert_eq!(got.node_endpoints.len(), usize::from(version >= 16));
            let got = &got.responses[0].partitions[0];
            assert_eq!((got.partition_index, got.high_watermark, got.last_stable_offset), (5, 3, 2));
            assert_eq!(got.aborted_transactions.as_ref().unwrap()[0].producer_id.0, 9);
            assert_eq!(got.records.as_deref(), Some(&b"records"[..]));
            assert_eq!(got.diverging_epoch.epoch, if version >= 12 { 4 } else { -1 });
            assert_eq!(got.preferred_read_replica.0, if version >= 11 { 8 } else { -1 });
            assert_eq!(got.current_leader.leader_epoch, if version >= 16 { 7 } else { -1 });
        }
    }
}
