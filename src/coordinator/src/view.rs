//! What the coordinator shows of its groups.

use bytes::Bytes;

use crate::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    /// Like the next, only in a KIP-848 group.
    Assigning,
    Reconciling,
    Stable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKind {
    Classic,
    /// KIP-848's.
    Consumer,
}

impl GroupKind {
    /// As the protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

impl GroupState {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::PreparingRebalance,
        Self::CompletingRebalance,
        Self::Assigning,
        Self::Reconciling,
        Self::Stable,
    ];

    /// As the protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub group: Name,
    pub kind: GroupKind,
    pub state: GroupState,
    /// Absent for a group that only stores offsets.
    pub protocol_type: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub state: GroupState,
    pub protocol_type: Option<Name>,
    /// Shown only while the group is stable, like its members' metadata.
    pub protocol: Option<Name>,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberDescription {
    pub member_id: Name,
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub metadata: Bytes,
    pub assignment: Bytes,
}
