//! What goes into the coordinator and what comes out.
//!
//! Bytes in a request may be kept for as long as the group lives, so they must not be slices of a larger buffer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use shardlog_wire::batch::Marker;
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset};

use crate::transactions::{Ending, Identity};
use crate::{Beat, Beaten, MarkerCount};

/// A group id, member id, topic name or the like: any text, and cheap to clone.
pub type Name = Arc<str>;

/// The present. Timeouts follow the monotonic clock; only what is stored, and its expiry, use the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: i64,
}

/// Counts a group's rebalances, fencing members that missed one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub i32);

/// Chosen by the caller, to match a reply to its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Debug)]
pub enum Event<R = Request> {
    /// Gets exactly one [`Effect::Reply`], in this step or a later one. `key` is a group's id or a
    /// transactional id.
    Request { id: RequestId, key: Name, request: R },
    /// The outstanding [`Effect::Append`] is committed.
    Committed,
    /// The outstanding append left nothing in the log. Whoever waits on it gets this error.
    ///
    /// If the append may yet commit, there is nothing true to say: drop the coordinator and load it again.
    Rejected(ErrorCode),
    /// Every marker of this transactional id's [`Effect::Mark`] is committed.
    Marked(Name),
    /// Some topic is gone, or has a new id.
    TopicsDeleted,
    /// The coordinator's next deadline has come.
    Tick,
}

#[derive(Debug)]
pub enum Effect<A = Answer> {
    /// Append this record batch to the partition. No other follows until its outcome is reported.
    Append(Bytes),
    /// Have a transaction's markers written, however long that takes.
    Mark(Name, Ending),
    Reply(RequestId, Reply<A>),
}

#[derive(Debug)]
pub enum Request {
    /// Answered by [`Answer::Joined`] or [`Answer::MemberIdRequired`].
    Join(Join),
    /// Answered by [`Answer::Synced`].
    Sync(SyncGroup),
    /// Answered by [`Answer::Done`].
    Heartbeat(Caller),
    /// Answered by [`Answer::Each`] member. Generations are not looked at.
    Leave(Vec<Caller>),
    /// Answered by [`Answer::Each`] partition.
    Commit(Commit),
    /// The same within a transaction, whose coordinator confirmed it after the count was taken. Fails with
    /// `ConcurrentTransactions` if a marker may have ended it since.
    CommitWithin(Identity, MarkerCount, Commit),
    /// Ends a producer's commits in all groups. Answered by [`Answer::Done`].
    Mark { marker: Marker, has_new_epoch: bool },
    /// KIP-848's only request. Answered by [`Answer::Beaten`].
    Beat(Beat),
    /// Answered by [`Answer::Each`] topic and partition.
    DeleteOffsets(Vec<(Name, i32)>),
    /// Answered by [`Answer::Done`].
    DeleteGroup,
}

pub type Reply<A = Answer> = Result<A, ErrorCode>;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Joined(Joined),
    /// Join again with this id (KIP-394).
    MemberIdRequired(Name),
    Synced(Synced),
    Beaten(Beaten),
    /// An outcome for each item of the request, in order.
    Each(Vec<Result<(), ErrorCode>>),
    Done,
}

/// Who a request claims to come from. A consumer outside any group leaves all of it out.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub member_id: Option<Name>,
    /// Set by static members (KIP-345).
    pub instance_id: Option<Name>,
    pub generation: Option<Generation>,
}

#[derive(Clone, Debug)]
pub struct Join {
    pub member_id: Option<Name>,
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: Name,
    /// The most preferred comes first.
    pub protocols: Vec<Protocol>,
    /// The client understands [`Answer::MemberIdRequired`].
    pub can_retry_with_id: bool,
    /// The client understands [`Joined::skip_assignment`] (KIP-814).
    pub can_skip_assignment: bool,
}

/// A way to assign work, such as `range`, with what the member has to say under it.
#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    pub name: Name,
    pub metadata: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Joined {
    pub generation: Generation,
    pub protocol_type: Option<Name>,
    pub protocol: Option<Name>,
    pub leader: Option<Name>,
    pub member_id: Name,
    /// Empty for all but the leader.
    pub members: Vec<JoinedMember>,
    /// The leader is a static member that came back, and the assignment stands.
    pub skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JoinedMember {
    pub member_id: Name,
    pub instance_id: Option<Name>,
    pub metadata: Bytes,
}

#[derive(Clone, Debug)]
pub struct SyncGroup {
    pub caller: Caller,
    pub protocol_type: Option<Name>,
    pub protocol: Option<Name>,
    /// From the leader: what each member id gets.
    pub assignments: Vec<(Name, Bytes)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Synced {
    pub protocol_type: Option<Name>,
    pub protocol: Option<Name>,
    pub assignment: Bytes,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub caller: Caller,
    /// Old clients may name their own retention, which then overrides the broker's.
    pub retention_ms: Option<i64>,
    /// The caller has checked the indexes; the coordinator knows only which topics exist.
    pub partitions: Vec<PartitionCommit>,
}

#[derive(Clone, Debug)]
pub struct PartitionCommit {
    pub topic: Name,
    pub partition: i32,
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Box<str>,
}
