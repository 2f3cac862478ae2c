//! The records of `__consumer_offsets`, in Kafka's format.
//!
//! Offset values are version 3, which every tool that reads the topic knows. That version has no topic id, so the
//! id travels in a record header, which those tools ignore. Without it, a crash between a topic's deletion and
//! the removal of its offsets would hand them to the next topic of that name.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use shardlog_wire::batch::{self, BatchBuilder, Producer};
use shardlog_wire::primitives::{Encoding, Reader};
use shardlog_wire::{Compression, LeaderEpoch, Malformed, Offset, TopicId};
use uuid::Uuid;

use crate::consumer::Key;
use crate::transactions::Identity;
use crate::{CommittedOffset, Generation, Name};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
/// The only version with a time of expiry.
const EXPIRING_OFFSET_VALUE: i16 = 1;
const OFFSET_VALUE: i16 = 3;
const GROUP_VALUE: i16 = 3;
const TOPIC_ID_HEADER: &[u8] = b"topic.id";

pub(crate) const PLAIN: Encoding = Encoding { flexible: false };
pub(crate) const FLEXIBLE: Encoding = Encoding { flexible: true };

/// More than the numbers and lengths of any record, or of a member in one.
const FIXED_BYTES: usize = 96;

/// A value of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record {
    Offset {
        group: Name,
        topic: Name,
        partition: i32,
        value: Option<CommittedOffset>,
    },
    Group {
        group: Name,
        value: Option<StoredGroup>,
    },
    /// A part of a KIP-848 group, which codes its own values.
    Consumer {
        group: Name,
        key: Key,
        value: Option<Vec<u8>>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredGroup {
    pub protocol_type: Option<Name>,
    pub generation: Generation,
    pub protocol: Option<Name>,
    pub leader: Option<Name>,
    pub generation_ms: Option<i64>,
    pub members: Vec<StoredMember>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredMember {
    pub id: Name,
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

impl Record {
    pub(crate) fn offset_tombstone(group: &Name, topic: &Name, partition: i32) -> Self {
        Self::Offset { group: group.clone(), topic: topic.clone(), partition, value: None }
    }

    /// A little more than its size in a batch.
    pub(crate) fn bytes(&self) -> usize {
        let len = |name: &Option<Name>| name.as_ref().map_or(0, |name| name.len());
        let member = |m: &StoredMember| {
            let texts = m.id.len() + len(&m.instance_id) + m.client_id.len() + m.client_host.len();
            FIXED_BYTES + texts + m.metadata.len() + m.assignment.len()
        };
        let variable = match self {
            Self::Offset { group, topic, value, .. } => {
                group.len() + topic.len() + value.as_ref().map_or(0, |value| value.metadata.len())
            }
            Self::Group { group, value: None } => group.len(),
            Self::Consumer { group, key, value } => {
                group.len() + key.member().map_or(0, |id| id.len()) + value.as_ref().map_or(0, Vec::len)
            }
            Self::Group { group, value: Some(stored) } => {
                let texts = len(&stored.protocol_type) + len(&stored.protocol) + len(&stored.leader);
                group.len() + texts + stored.members.iter().map(member).sum::<usize>()
            }
        };
        FIXED_BYTES + variable
    }

    /// `None` for a kind of record that this version does not know, which a later one may have written.
    pub(crate) fn decode(record: &batch::Record) -> Result<Option<Self>, Malformed> {
        let mut key = Reader::new(record.key.unwrap_or_default());
        let value = record.value.map(Reader::new);
        Ok(Some(match key.i16()? {
            OFFSET_KEY => Self::Offset {
                group: key.text()?.into(),
                topic: key.text()?.into(),
                partition: key.i32()?,
                value: value.map(|value| read_offset(value, record.headers)).transpose()?,
            },
            GROUP_KEY => Self::Group { group: key.text()?.into(), value: value.map(read_group).transpose()? },
            kind if Key::KINDS.contains(&kind) => Self::Consumer {
                group: key.text()?.into(),
                key: Key::read(kind, &mut key)?,
                value: record.value.map(<[u8]>::to_vec),
            },
            _ => return Ok(None),
        }))
    }
}

pub(crate) fn encode_batch<'a>(
    records: impl Iterator<Item = &'a Record>,
    transaction: Option<Identity>,
    timestamp: i64,
) -> Bytes {
    let mut batch = BatchBuilder::default();
    let (mut key, mut out) = (Vec::new(), Vec::new());
    for record in records {
        key.clear();
        out.clear();
        let mut header = None;
        match record {
            Record::Offset { group, topic, partition, value } => {
                key.put_i16(OFFSET_KEY);
                PLAIN.text(&mut key, Some(group));
                PLAIN.text(&mut key, Some(topic));
                key.put_i32(*partition);
                if let Some(offset) = value {
                    put_offset(&mut out, offset);
                    header = Some((TOPIC_ID_HEADER, Some(offset.topic_id.0.as_bytes().as_slice())));
                }
            }
            Record::Group { group, value } => {
                key.put_i16(GROUP_KEY);
                PLAIN.text(&mut key, Some(group));
                if let Some(stored) = value {
                    put_group(&mut out, stored);
                }
            }
            Record::Consumer { group, key: part, value } => {
                part.put(group, &mut key);
                out.extend_from_slice(value.as_deref().unwrap_or_default());
            }
        }
        batch.push(timestamp, Some(&key), (!out.is_empty()).then_some(&out), header.as_slice());
    }
    if transaction.is_some() {
        batch.set_transactional(false);
    }
    let producer = transaction.map(|Identity { id, epoch }| Producer { id, epoch, base_sequence: 0 });
    batch.finish(Compression::None, producer).into()
}

fn put_offset(out: &mut Vec<u8>, offset: &CommittedOffset) {
    out.put_i16(if offset.expires_ms.is_some() { EXPIRING_OFFSET_VALUE } else { OFFSET_VALUE });
    out.put_i64(offset.offset.0);
    if offset.expires_ms.is_none() {
        out.put_i32(LeaderEpoch::to_wire(offset.leader_epoch));
    }
    PLAIN.text(out, Some(&offset.metadata));
    out.put_i64(offset.committed_ms);
    if let Some(expires_ms) = offset.expires_ms {
        out.put_i64(expires_ms);
    }
}

fn read_offset(mut value: Reader, mut headers: batch::Headers) -> Result<CommittedOffset, Malformed> {
    let expires = read_version(&mut value, &[EXPIRING_OFFSET_VALUE, OFFSET_VALUE])? == EXPIRING_OFFSET_VALUE;
    let topic_id = headers
        .find_map(|(name, id)| Uuid::from_slice(id.filter(|_| name == TOPIC_ID_HEADER)?).ok())
        .ok_or_else(|| Malformed::new("an offset has no topic id"))?;
    Ok(CommittedOffset {
        offset: Offset(value.i64()?),
        leader_epoch: if expires { None } else { LeaderEpoch::from_wire(value.i32()?) },
        metadata: value.text()?.into(),
        committed_ms: value.i64()?,
        expires_ms: if expires { Some(value.i64()?) } else { None },
        topic_id: TopicId(topic_id),
    })
}

fn put_group(out: &mut Vec<u8>, group: &StoredGroup) {
    out.put_i16(GROUP_VALUE);
    PLAIN.text(out, Some(group.protocol_type.as_deref().unwrap_or_default()));
    out.put_i32(group.generation.0);
    PLAIN.text(out, group.protocol.as_deref());
    PLAIN.text(out, group.leader.as_deref());
    out.put_i64(group.generation_ms.unwrap_or(-1));
    out.put_i32(group.members.len() as i32);
    for member in &group.members {
        PLAIN.text(out, Some(&member.id));
        PLAIN.text(out, member.instance_id.as_deref());
        PLAIN.text(out, Some(&member.client_id));
        PLAIN.text(out, Some(&member.client_host));
        for timeout in [member.rebalance_timeout, member.session_timeout] {
            put_millis(out, timeout);
        }
        for bytes in [&member.metadata, &member.assignment] {
            PLAIN.bytes(out, bytes);
        }
    }
}

fn read_group(mut value: Reader) -> Result<StoredGroup, Malformed> {
    read_version(&mut value, &[GROUP_VALUE])?;
    Ok(StoredGroup {
        protocol_type: read_name(&mut value)?.filter(|name| !name.is_empty()),
        generation: Generation(value.i32()?),
        protocol: read_name(&mut value)?,
        leader: read_name(&mut value)?,
        generation_ms: Some(value.i64()?).filter(|&ms| ms != -1),
        members: (0..value.i32()?).map(|_| read_member(&mut value)).collect::<Result<_, _>>()?,
    })
}

fn read_member(value: &mut Reader) -> Result<StoredMember, Malformed> {
    Ok(StoredMember {
        id: value.text()?.into(),
        instance_id: read_name(value)?,
        client_id: value.text()?.into(),
        client_host: value.text()?.into(),
        rebalance_timeout: read_millis(value)?,
        session_timeout: read_millis(value)?,
        metadata: Bytes::copy_from_slice(value.bytes()?),
        assignment: Bytes::copy_from_slice(value.bytes()?),
    })
}

/// Visits the topics in a consumer's metadata. Every version of it starts with them.
pub(crate) fn each_subscribed(metadata: &[u8], mut visit: impl FnMut(&str)) -> Result<(), Malformed> {
    let mut metadata = Reader::new(metadata);
    let _version = metadata.i16()?;
    (0..metadata.count()?).try_for_each(|_| metadata.text().map(&mut visit))
}

pub(crate) fn put_millis(out: &mut Vec<u8>, span: Duration) {
    out.put_i32(span.as_millis().try_into().unwrap_or(i32::MAX));
}

pub(crate) fn read_millis(value: &mut Reader) -> Result<Duration, Malformed> {
    Ok(Duration::from_millis(value.i32()?.try_into().unwrap_or(0)))
}

pub(crate) fn read_name(value: &mut Reader) -> Result<Option<Name>, Malformed> {
    Ok(value.nullable_text()?.map(Name::from))
}

pub(crate) fn read_version(value: &mut Reader, known: &[i16]) -> Result<i16, Malformed> {
    match value.i16()? {
        version if known.contains(&version) => Ok(version),
        version => {
            Err(Malformed::new(format!("a value has version {version}, which needs a newer shardlog")))
        }
    }
}
