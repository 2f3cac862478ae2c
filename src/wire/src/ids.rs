//! The protocol's numbers, each with a type of its own.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl $name {
            /// The wire says "none" with a negative number.
            #[inline]
            pub fn from_wire(raw: $inner) -> Option<Self> {
                (raw >= 0).then_some(Self(raw))
            }

            /// -1 for `None`.
            #[inline]
            pub fn to_wire(value: Option<Self>) -> $inner {
                value.map_or(-1, |value| value.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// A record's place in its partition.
    Offset(i64)
);
number!(
    /// Grows with each election, fencing earlier leaders.
    LeaderEpoch(i32)
);
number!(
    /// A broker's `node.id`.
    BrokerId(i32)
);
number!(
    /// Names an idempotent producer.
    ProducerId(i64)
);

impl Add<i64> for Offset {
    type Output = Offset;

    #[inline]
    fn add(self, records: i64) -> Offset {
        Offset(self.0.wrapping_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    #[inline]
    fn sub(self, earlier: Offset) -> i64 {
        self.0.wrapping_sub(earlier.0)
    }
}

/// Tells a topic from an earlier one of the same name. Written as Kafka writes it: 22 characters
/// of URL-safe base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TopicId(pub Uuid);

impl TopicId {
    /// A new id. None starts with a dash, which command lines would take for a flag.
    pub fn random() -> Self {
        loop {
            let id = Self(Uuid::new_v4());
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }

    /// The wire says "none" with the nil id.
    pub fn from_wire(raw: Uuid) -> Option<Self> {
        (!raw.is_nil()).then_some(Self(raw))
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl FromStr for TopicId {
    type Err = crate::Malformed;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        Uuid::from_slice(&bytes).map(Self).map_err(|_| crate::Malformed::new("an id is 22 base64 characters"))
    }
}

impl LeaderEpoch {
    /// The `current_leader_epoch` of ListOffsets and OffsetForLeaderEpoch, where only -1 skips the check.
    pub fn from_claim(wire: i32) -> Option<Self> {
        (wire != -1).then_some(Self(wire))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topic_ids_are_written_as_kafka_writes_them() {
        let metadata_topic = TopicId(Uuid::from_u128(1));
        assert_eq!(metadata_topic.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse(), Ok(metadata_topic));
        assert!("AAAA".parse::<TopicId>().is_err());
    }
}
