//! The subscriptions and assignments that consumers carry, as bytes, in the classic protocol.

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes};
use shardlog_wire::Malformed;
use shardlog_wire::primitives::Reader;

use super::Partition;
use crate::record::{PLAIN, read_name};
use crate::{Name, Topics};

/// Later versions only add fields.
const NEWEST: i16 = 3;

pub(super) struct Subscribed {
    pub version: i16,
    pub topics: BTreeSet<Name>,
    pub owned: BTreeSet<Partition>,
    pub rack: Option<Name>,
}

pub(super) fn read_subscription(bytes: &[u8], topics: &dyn Topics) -> Result<Subscribed, Malformed> {
    let mut reader = Reader::new(bytes);
    let version = reader.i16()?.clamp(0, NEWEST);
    let (names, _user_data) = (reader.each(|it| it.text().map(Name::from))?, reader.bytes()?);
    let owned = if version >= 1 { read_partitions(&mut reader, topics)? } else { BTreeSet::new() };
    let rack = if version >= 3 { reader.i32().and_then(|_generation| read_name(&mut reader))? } else { None };
    Ok(Subscribed { version, topics: names, owned, rack })
}

/// `None` if it has user data, which only an assignor in the client could keep up.
pub(super) fn read_assignment(
    bytes: &[u8],
    topics: &dyn Topics,
) -> Result<Option<BTreeSet<Partition>>, Malformed> {
    if bytes.is_empty() {
        return Ok(Some(BTreeSet::new()));
    }
    let mut reader = Reader::new(bytes);
    let (_version, partitions) = (reader.i16()?, read_partitions(&mut reader, topics)?);
    Ok(reader.bytes()?.is_empty().then_some(partitions))
}

/// Leaves out those that do not exist.
fn read_partitions(reader: &mut Reader, topics: &dyn Topics) -> Result<BTreeSet<Partition>, Malformed> {
    let mut found = BTreeSet::new();
    reader.each::<_, ()>(|reader| {
        let topic = topics.find(reader.text()?);
        reader.each(|reader| {
            let index = reader.i32()?;
            found.extend(topic.filter(|&(_, count)| (0..count).contains(&index)).map(|(id, _)| (id, index)));
            Ok(())
        })
    })?;
    Ok(found)
}

/// `partitions` is in order.
pub(super) fn assignment(version: i16, partitions: &[Partition], topics: &dyn Topics) -> Bytes {
    let by_topic = partitions.chunk_by(|one, next| one.0 == next.0);
    let named: Vec<_> = by_topic.filter_map(|same| Some((topics.name_of(same[0].0)?, same))).collect();
    let mut out = version.to_be_bytes().to_vec();
    PLAIN.len(&mut out, named.len());
    for (name, partitions) in named {
        PLAIN.text(&mut out, Some(&name));
        PLAIN.len(&mut out, partitions.len());
        partitions.iter().for_each(|&(_, index)| out.put_i32(index));
    }
    let no_user_data = -1;
    out.put_i32(no_user_data);
    out.into()
}
