//! The features that ApiVersions announces, by which clients choose protocols.

use std::ops::RangeInclusive;

use crate::Image;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// 1 allows KIP-848 groups.
    Groups,
    /// Tools read the broker's release from it. The messages served are those of Kafka 4.1.
    Metadata,
    /// 2 has clients use KIP-890's protocol.
    Transactions,
}

impl Feature {
    pub const ALL: [Self; 3] = [Self::Groups, Self::Metadata, Self::Transactions];

    pub fn name(self) -> &'static str {
        match self {
            Self::Groups => "group.version",
            Self::Metadata => "metadata.version",
            Self::Transactions => "transaction.version",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|feature| feature.name() == name)
    }

    pub fn levels(self) -> RangeInclusive<i16> {
        match self {
            Self::Groups => 0..=1,
            Self::Metadata => 27..=27,
            Self::Transactions => 0..=2,
        }
    }
}

impl Image {
    /// The highest, unless it was set.
    pub fn level_of(&self, feature: Feature) -> i16 {
        let set = self.features.get(feature.name()).and_then(|text| text.parse().ok());
        set.filter(|level| feature.levels().contains(level)).unwrap_or(*feature.levels().end())
    }
}
