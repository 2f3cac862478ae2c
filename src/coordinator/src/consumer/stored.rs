//! A KIP-848 group's way into the log and back, in Kafka's records: a few for the group, and three for each member.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use shardlog_wire::primitives::Reader;
use shardlog_wire::{ErrorCode, Malformed, TopicId};
use uuid::Uuid;

use super::members::{Classic, Holdings, Member, Profile, Progress};
use super::subscription::Subscription;
use super::{Assignor, ConsumerGroup, Partition};
use crate::coordinator::Context;
use crate::record::{FLEXIBLE, PLAIN, Record, put_millis, read_millis, read_name, read_version};
use crate::writes::Then;
use crate::{Answer, Name, Protocol, RequestId};

const VALUE_VERSION: i16 = 0;
/// shardlog's own, in a member's profile. Kafka's readers skip it.
const VIEWER_TAG: u64 = 10_000;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// One of a group's records. A write has them in this order, so tombstones take the members before the group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Assignment(Name),
    Target(Name),
    Profile(Name),
    TargetEpoch,
    Epoch,
    /// That of the classic group which it was.
    Classic,
}

impl Key {
    pub const KINDS: [i16; 5] = [3, 5, 6, 7, 8];
    /// In memory, roughly.
    pub const BYTES: usize = 128;

    pub(super) fn of_member(id: &Name) -> [Self; 3] {
        [Self::Assignment, Self::Target, Self::Profile].map(|key| key(id.clone()))
    }

    pub fn member(&self) -> Option<&Name> {
        match self {
            Self::Assignment(id) | Self::Target(id) | Self::Profile(id) => Some(id),
            Self::TargetEpoch | Self::Epoch | Self::Classic => None,
        }
    }

    pub fn put(&self, group: &str, out: &mut Vec<u8>) {
        out.put_i16(match self {
            Self::Classic => 2,
            Self::Epoch => 3,
            Self::Profile(_) => 5,
            Self::TargetEpoch => 6,
            Self::Target(_) => 7,
            Self::Assignment(_) => 8,
        });
        [group].into_iter().chain(self.member().map(|id| &**id)).for_each(|text| PLAIN.text(out, Some(text)));
    }

    /// `kind` is one of [`Self::KINDS`], and `rest` follows the group's id.
    pub fn read(kind: i16, rest: &mut Reader) -> Result<Self, Malformed> {
        Ok(match kind {
            3 => Self::Epoch,
            5 => Self::Profile(rest.text()?.into()),
            6 => Self::TargetEpoch,
            7 => Self::Target(rest.text()?.into()),
            _ => Self::Assignment(rest.text()?.into()),
        })
    }

    pub fn record(self, group: &Name, value: Option<Vec<u8>>) -> Record {
        Record::Consumer { group: group.clone(), key: self, value }
    }
}

/// Queues one write of `keys`, and returns its serial number.
pub(crate) fn store(
    group: &Name,
    keys: BTreeSet<Key>,
    value_of: impl Fn(&Key) -> Option<Vec<u8>>,
    cx: &mut Context,
) -> u64 {
    let records = keys.iter().map(|key| key.clone().record(group, value_of(key))).collect();
    cx.stores += 1;
    cx.writes.push(records, Then::Stored(group.clone(), cx.stores, keys.into_iter().collect()));
    cx.stores
}

impl ConsumerGroup {
    /// All that the log may hold of it.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let members = self.members.iter().flat_map(|(id, _)| Key::of_member(id));
        members.chain([Key::TargetEpoch, Key::Epoch]).chain(self.unstored.iter().cloned())
    }

    pub fn mark_unstored(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.unstored.extend(keys);
    }

    /// Queues all that has changed, as one write.
    pub fn save(&mut self, cx: &mut Context) {
        if !self.unstored.is_empty() {
            let keys = std::mem::take(&mut self.unstored);
            self.storing = Some(store(&self.id, keys, |key| self.value_of(key), cx));
        }
    }

    pub fn stored(&mut self, serial: u64, keys: Vec<Key>, result: Result<(), ErrorCode>, cx: &Context) {
        self.storing.take_if(|last| *last == serial);
        self.is_behind = result.is_err();
        if self.is_behind {
            self.unstored.extend(keys);
            self.wake_by(cx.now.instant + RETRY_DELAY);
        }
    }

    pub(super) fn reply_once_stored(&mut self, request: RequestId, answer: Answer, cx: &mut Context) {
        self.save(cx);
        match self.storing {
            Some(_) => cx.writes.push(Vec::new(), Then::Reply { request, answer, _room: None }),
            None => cx.reply(request, Ok(answer)),
        }
    }

    fn value_of(&self, key: &Key) -> Option<Vec<u8>> {
        let (mut out, mut tagged, mut viewer) = (VALUE_VERSION.to_be_bytes().to_vec(), None, None);
        match key {
            Key::Classic => return None,
            Key::Epoch => {
                out.put_i32(self.epoch);
                tagged = Some(self.subscribed.1.to_be_bytes().to_vec());
            }
            Key::TargetEpoch => out.put_i32(self.target_epoch),
            Key::Profile(id) => {
                let profile = &self.members.get(id)?.profile;
                put_profile(&mut out, profile);
                tagged = profile.classic.as_ref().map(classic_field);
                viewer = profile.subscription.viewer.as_deref().map(str::as_bytes);
            }
            Key::Target(id) => {
                put_partitions(&mut out, self.members.get(id)?.target.iter().map(|&it| (it, None)))
            }
            Key::Assignment(id) => {
                let member = self.members.get(id)?;
                out.put_i32(member.epoch);
                out.put_i32(member.previous_epoch);
                out.put_i8(member.progress as i8);
                for holdings in [&member.assigned, &member.revoking] {
                    put_partitions(&mut out, holdings.iter().map(|(&it, &since)| (it, Some(since))));
                }
            }
        }
        FLEXIBLE.tags(&mut out, &[(0, tagged.as_deref()), (VIEWER_TAG, viewer)]);
        Some(out)
    }

    /// Replays a record. After compaction they may come in any order.
    pub fn restore(&mut self, key: Key, value: &[u8], cx: &Context) -> Result<(), Malformed> {
        let value = &mut Reader { rest: value, flexible: true };
        read_version(value, &[VALUE_VERSION])?;
        let mut restore = |id: Name, change: &mut dyn FnMut(&mut Member) -> Result<(), Malformed>| {
            let mut member = self
                .members
                .remove(&id)
                .unwrap_or_else(|| Member::new(Profile::default(), cx.now.instant).into());
            change(&mut member).map(|()| self.members.insert(id, member))
        };
        match key {
            Key::Profile(id) => restore(id, &mut |member| read_profile(value).map(|it| member.profile = it)),
            Key::Target(id) => restore(id, &mut |it| {
                read_partitions(value, 0).map(|all| it.target = all.into_keys().collect())
            }),
            Key::Assignment(id) => restore(id, &mut |member| {
                (member.epoch, member.previous_epoch) = (value.i32()?, value.i32()?);
                member.progress = match value.array()? {
                    [0] => Progress::Stable,
                    [1] => Progress::Revoking,
                    _ => Progress::Waiting,
                };
                member.assigned = read_partitions(value, member.epoch)?;
                read_partitions(value, member.epoch).map(|it| member.revoking = it)
            }),
            Key::TargetEpoch => value.i32().map(|epoch| self.target_epoch = epoch),
            Key::Epoch => {
                self.epoch = value.i32()?;
                value.tags(
                    |tag, mut field| {
                        if tag == 0 { field.i64().map(|it| self.subscribed.1 = it) } else { Ok(()) }
                    },
                )
            }
            Key::Classic => Ok(()),
        }
    }

    /// Replays a tombstone. A member's three go together.
    pub fn forget(&mut self, key: &Key) {
        key.member().into_iter().for_each(|id| drop(self.members.remove(id)));
    }
}

fn put_profile(out: &mut Vec<u8>, profile: &Profile) {
    let (instance_id, rack) = (profile.instance_id.as_deref(), profile.rack.as_deref());
    for text in [instance_id, rack, Some(&profile.client_id), Some(&profile.client_host)] {
        FLEXIBLE.text(out, text);
    }
    FLEXIBLE.len(out, profile.subscription.topics.len());
    profile.subscription.topics.iter().for_each(|topic| FLEXIBLE.text(out, Some(topic)));
    FLEXIBLE.text(out, Some(profile.subscription.regex.as_deref().unwrap_or_default()));
    put_millis(out, profile.rebalance_timeout);
    FLEXIBLE.text(out, profile.assignor.map(Assignor::name));
}

fn classic_field(classic: &Classic) -> Vec<u8> {
    let is_present = 1;
    let mut out = vec![is_present];
    put_millis(&mut out, classic.session_timeout);
    FLEXIBLE.len(&mut out, classic.protocols.len());
    for Protocol { name, metadata } in &classic.protocols {
        FLEXIBLE.text(&mut out, Some(name));
        FLEXIBLE.bytes(&mut out, metadata);
        FLEXIBLE.no_tags(&mut out);
    }
    FLEXIBLE.no_tags(&mut out);
    out
}

fn read_profile(value: &mut Reader) -> Result<Profile, Malformed> {
    let mut profile = Profile {
        instance_id: read_name(value)?,
        rack: read_name(value)?,
        client_id: value.text()?.into(),
        client_host: value.text()?.into(),
        subscription: Arc::new(Subscription {
            topics: value.each(|it| it.text().map(Name::from))?,
            regex: read_name(value)?.filter(|regex| !regex.is_empty()),
            viewer: None,
        }),
        rebalance_timeout: read_millis(value)?,
        assignor: value.nullable_text()?.and_then(Assignor::named),
        classic: None,
    };
    value.tags(|tag, mut field| {
        if tag == 0 && field.array()? == [1] {
            let protocol = |it: &mut Reader| {
                let protocol =
                    Protocol { name: it.text()?.into(), metadata: Bytes::copy_from_slice(it.bytes()?) };
                it.skip_tags().map(|()| protocol)
            };
            profile.classic =
                Some(Classic { session_timeout: read_millis(&mut field)?, protocols: field.each(protocol)? });
        } else if tag == VIEWER_TAG {
            Arc::make_mut(&mut profile.subscription).viewer = str::from_utf8(field.rest).ok().map(Name::from);
        }
        Ok(())
    })?;
    Ok(profile)
}

/// `partitions` is in order. All or none have the epoch in which they were assigned.
fn put_partitions(out: &mut Vec<u8>, partitions: impl Iterator<Item = (Partition, Option<i32>)>) {
    let partitions = Vec::from_iter(partitions);
    let by_topic = || partitions.chunk_by(|one, next| one.0.0 == next.0.0);
    FLEXIBLE.len(out, by_topic().count());
    for same in by_topic() {
        let ((topic, _), since) = same[0];
        out.put_slice(topic.0.as_bytes());
        FLEXIBLE.len(out, same.len());
        same.iter().for_each(|&((_, index), _)| out.put_i32(index));
        let mut epochs = Vec::new();
        FLEXIBLE.len(&mut epochs, same.len());
        same.iter().filter_map(|it| it.1).for_each(|since| epochs.put_i32(since));
        FLEXIBLE.tags(out, &[(0, since.map(|_| &epochs[..]))]);
    }
}

/// `since` is for those that have no epoch of their own.
fn read_partitions(value: &mut Reader, since: i32) -> Result<Holdings, Malformed> {
    let mut found = Holdings::new();
    value.each::<_, ()>(|value| {
        let topic = TopicId(Uuid::from_bytes(value.array()?));
        let (indexes, mut epochs): (Vec<_>, _) = (value.each(Reader::i32)?, Vec::new());
        value.tags(
            |tag, mut field| if tag == 0 { field.each(Reader::i32).map(|it| epochs = it) } else { Ok(()) },
        )?;
        found.extend(
            indexes.into_iter().map(|it| (topic, it)).zip(epochs.into_iter().chain(std::iter::repeat(since))),
        );
        Ok(())
    })?;
    Ok(found)
}
