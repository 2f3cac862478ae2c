//! What a partition's replicas tell the controller. Each may be lost, delayed or repeated.

use serde::{Deserialize, Serialize};
use shardlog_wire::{BrokerId, LeaderEpoch, Offset};

use crate::{Generation, PartitionEpoch, PartitionId, Revision};

/// How a running broker is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub broker: BrokerId,
    pub epoch: Revision,
    pub generation: Generation,
}

/// A leader's wish for another ISR (KIP-497).
///
/// It has no reply. If it comes from the leader and both epochs are the partition's, the controller always raises
/// the partition epoch, even where it grants nothing. So a leader sends it again until its image shows a later
/// epoch, and never has to guess whether it may yet be carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrProposal {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    pub drop: Vec<BrokerId>,
    /// Each with the broker epoch under which it caught up (KIP-903).
    pub add: Vec<(BrokerId, Revision)>,
    /// The size from which the leader would commit, and so wants no eligible replicas on record.
    pub min_isr: usize,
}

/// A replica's wish to be no holder, and for the leader epoch to end. It is sent again until the image shows both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resignation {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    /// It serves nothing. Otherwise its log is damaged.
    pub is_offline: bool,
}

/// What a replica holds of a partition that has no leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEnd {
    pub partition: PartitionId,
    /// The epoch that has no leader, during which the log does not change.
    pub leader_epoch: LeaderEpoch,
    /// That of the last batch.
    pub last_epoch: Option<LeaderEpoch>,
    pub end: Offset,
}
