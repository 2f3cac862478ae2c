//! Produce, versions 3 to 13, coded by hand so that a request costs no allocation.

use std::ops::Range;

use bytes::BufMut;

use crate::batch::Rejection;
use crate::frame::{ResponseHead, end_frame};
use crate::primitives::{Encoding, Reader};
use crate::redirect::Named;
use crate::{ErrorCode, Malformed, Offset, Redirect};

const FIRST_FLEXIBLE: i16 = 9;
const FIRST_WITH_REDIRECTS: i16 = 10;
/// From here on, topics are named by their ids.
pub const FIRST_WITH_TOPIC_IDS: i16 = 13;
pub const FIRST_WITH_ZSTD: i16 = 7;
/// From here on, a client knows the error that has it abort and go on (KIP-890).
pub const FIRST_WITH_ABORTABLE: i16 = 11;
/// From here on, a batch adds its partition to its transaction (KIP-890).
pub const FIRST_THAT_ADDS_PARTITIONS: i16 = 12;
/// The most topics and partitions in one request.
const MAX_ENTRIES: usize = 100_000;

/// A decoded request. Its ranges are places in the message, and its vectors are reused.
#[derive(Debug, Default)]
pub struct ProduceRequest {
    pub transactional_id: Option<Range<usize>>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: Vec<TopicData>,
    pub partitions: Vec<PartitionData>,
}

#[derive(Debug)]
pub struct TopicData {
    /// The name, or the 16 bytes of the id.
    pub label: Range<usize>,
    /// This topic's part of [`ProduceRequest::partitions`].
    pub partitions: Range<usize>,
}

#[derive(Debug)]
pub struct PartitionData {
    pub index: i32,
    pub records: Range<usize>,
}

impl ProduceRequest {
    /// Replaces this request by the one in `message`.
    #[inline]
    pub fn decode(&mut self, message: &[u8], version: i16) -> Result<(), Malformed> {
        let mut reader = Reader { rest: message, flexible: version >= FIRST_FLEXIBLE };
        let just_read =
            |reader: &Reader, len| message.len() - reader.rest.len() - len..message.len() - reader.rest.len();
        self.topics.clear();
        self.partitions.clear();
        self.transactional_id = reader.nullable_string()?.map(|id| just_read(&reader, id.len()));
        self.acks = reader.i16()?;
        self.timeout_ms = reader.i32()?;
        for _ in 0..reader.count()? {
            let label = match version {
                FIRST_WITH_TOPIC_IDS.. => reader.take(16)?,
                _ => reader.nullable_string()?.ok_or_else(|| Malformed::new("a topic's name is null"))?,
            };
            let label = just_read(&reader, label.len());
            let (first, count) = (self.partitions.len(), reader.count()?);
            if self.topics.len() + first + count >= MAX_ENTRIES {
                return Err(Malformed::new(format!("more than {MAX_ENTRIES} topics and partitions")));
            }
            for _ in 0..count {
                let index = reader.i32()?;
                let len = reader.len()?.unwrap_or(0);
                reader.take(len)?;
                self.partitions.push(PartitionData { index, records: just_read(&reader, len) });
                reader.skip_tags()?;
            }
            self.topics.push(TopicData { label, partitions: first..first + count });
            reader.skip_tags()?;
        }
        reader.skip_tags()
    }
}

/// Where a batch was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub base_offset: Offset,
    pub log_append_time: Option<i64>,
    pub log_start: Offset,
}

/// Why a batch was not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    Code(ErrorCode),
    Explained(Box<Rejection>),
    /// Another broker leads.
    Redirected(Box<Redirect>),
}

impl Refusal {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Code(code) => *code,
            Self::Explained(rejection) => rejection.code,
            Self::Redirected(_) => ErrorCode::NotLeaderOrFollower,
        }
    }
}

/// Appends a response frame, topic by topic and partition by partition.
pub struct ResponseWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    version: i16,
    encoding: Encoding,
    named: Named,
}

impl<'a> ResponseWriter<'a> {
    #[inline]
    pub fn begin(out: &'a mut Vec<u8>, head: ResponseHead, topics: usize) -> Self {
        let start = head.begin_response(out);
        let encoding = Encoding { flexible: head.version >= FIRST_FLEXIBLE };
        encoding.len(out, topics);
        Self { out, start, version: head.version, encoding, named: Named::default() }
    }

    /// `label` is as the request had it.
    #[inline]
    pub fn topic(
        &mut self,
        label: &[u8],
        partitions: impl ExactSizeIterator<Item = (i32, Result<Stored, Refusal>)>,
    ) {
        match self.version {
            FIRST_WITH_TOPIC_IDS.. => self.out.extend_from_slice(label),
            _ => self.encoding.string(self.out, Some(label)),
        }
        self.encoding.len(self.out, partitions.len());
        for (index, outcome) in partitions {
            self.partition(index, &outcome);
        }
        self.encoding.no_tags(self.out);
    }

    #[inline]
    fn partition(&mut self, index: i32, outcome: &Result<Stored, Refusal>) {
        let (out, encoding, stored) = (&mut *self.out, self.encoding, outcome.as_ref().ok());
        out.put_i32(index);
        out.put_i16(match outcome.as_ref().map_err(Refusal::code) {
            Ok(_) => 0,
            // Clients this old do not know that a storage error is worth a retry.
            Err(ErrorCode::KafkaStorageError) if self.version < 4 => ErrorCode::NotLeaderOrFollower.code(),
            Err(code) => code.code(),
        });
        out.put_i64(Offset::to_wire(stored.map(|stored| stored.base_offset)));
        out.put_i64(stored.and_then(|stored| stored.log_append_time).unwrap_or(-1));
        if self.version >= 5 {
            out.put_i64(Offset::to_wire(stored.map(|stored| stored.log_start)));
        }
        if self.version >= 8 {
            let rejection =
                if let Err(Refusal::Explained(rejection)) = outcome { Some(rejection) } else { None };
            let blamed = rejection.map_or(&[][..], |rejection| &rejection.records);
            encoding.len(out, blamed.len());
            for (index, message) in blamed {
                out.put_i32(*index);
                encoding.string(out, Some(message.as_bytes()));
                encoding.no_tags(out);
            }
            encoding.string(out, rejection.map(|rejection| rejection.message.as_bytes()));
        }
        match outcome {
            Err(Refusal::Redirected(to)) if self.version >= FIRST_WITH_REDIRECTS => {
                let (tags, tag) = (1, 0);
                out.push(tags);
                self.named.put_leader(out, tag, to);
            }
            _ => encoding.no_tags(out),
        }
    }

    #[inline]
    pub fn end(self, throttle_time_ms: i32) {
        self.out.put_i32(throttle_time_ms);
        self.named.put_endpoints(self.out, self.encoding);
        end_frame(self.out, self.start, 0);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use uuid::Uuid;

    use super::*;
    use crate::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use crate::messages::{self, TopicName};
    use crate::{ApiKey, Encodable, guard};

    const ID: Uuid = Uuid::from_bytes(*b"sixteen bytes id");

    fn label(version: i16) -> &'static [u8] {
        if version >= FIRST_WITH_TOPIC_IDS { b"sixteen bytes id" } else { b"name" }
    }

    #[test]
    fn requests_decode_in_every_version_and_never_when_cut_short() {
        for version in 3..=13 {
            let partition =
                PartitionProduceData::default().with_index(4).with_records(Some("records".into()));
            let topic = TopicProduceData::default().with_partition_data(vec![partition; 2]);
            let topic = if version >= 13 {
                topic.with_topic_id(ID)
            } else {
                topic.with_name(TopicName("name".into()))
            };
            let mut message = Vec::new();
            let sent = messages::ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic; 2]);
            sent.encode(&mut message, version).unwrap();

            let mut got = ProduceRequest::default();
            assert!((0..message.len()).all(|len| got.decode(&message[..len], version).is_err()));
            got.decode(&message, version).unwrap();
            assert_eq!((got.acks, &message[got.topics[1].label.clone()]), (-1, label(version)));
            assert_eq!(got.topics[1].partitions, 2..4);
            assert_eq!(
                (got.partitions[3].index, &message[got.partitions[3].records.clone()]),
                (4, &b"records"[..])
            );
        }
    }

    #[test]
    fn responses_decode_in_every_version() {
        for version in 3..=13 {
            let (head, mut out) =
                (ResponseHead { api: ApiKey::Produce, version, correlation_id: 3 }, Vec::new());
            let stored = Stored { base_offset: Offset(9), log_append_time: None, log_start: Offset(2) };
            let blamed = Rejection {
                records: vec![(1, "no".into())],
                ..*Rejection::new(ErrorCode::InvalidRecord, "why")
            };
            let (leader, epoch) = (crate::BrokerId(4), crate::LeaderEpoch(7));
            let elsewhere = Redirect { leader, epoch, host: "there".into(), port: 9092, rack: None };
            let mut writer = ResponseWriter::begin(&mut out, head, 1);
            writer.topic(
                label(version),
                [
                    (0, Ok(stored)),
                    (1, Err(Refusal::Explained(blamed.into()))),
                    (2, Err(Refusal::Redirected(elsewhere.into()))),
                ]
                .into_iter(),
            );
            writer.end(0);

            let message = Bytes::copy_from_slice(head.message_of(&out[4..]).unwrap());
            let got: messages::ProduceResponse = guard::decode_response(message.clone(), version).unwrap();
            assert_eq!(got.compute_size(version).unwrap(), message.len());
            let partitions = &got.responses[0].partition_responses;
            assert_eq!(
                partitions.iter().map(|p| (p.error_code, p.base_offset)).collect::<Vec<_>>(),
                [(0, 9), (87, -1), (6, -1)]
            );
            assert_eq!(partitions[1].record_errors.len(), usize::from(version >= 8));
            let named: Vec<_> =
                got.node_endpoints.iter().map(|it| (it.node_id.0, it.host.as_str())).collect();
            let expected = if version >= 10 { (7, vec![(4, "there")]) } else { (-1, vec![]) };
            assert_eq!((partitions[2].current_leader.leader_epoch, named), expected);
        }
    }
}
