//! What can go wrong, and whether trying again may help.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use shardlog_security::Protocol;
use shardlog_wire::{ApiKey, ErrorCode, Malformed, Offset, StrBytes};

use crate::TopicPartition;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Cheap to clone, since one failure can be that of many records.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No connection could be made.
    #[error("cannot reach a broker at {address}: {cause}; check the address, and that the broker is running")]
    #[non_exhaustive]
    Unreachable { address: String, cause: Arc<io::Error> },

    /// A connection broke, or a reply took too long. Its requests may have been carried out.
    #[error("lost the connection to {address}: {cause}")]
    #[non_exhaustive]
    Disconnected { address: String, cause: Arc<io::Error> },

    /// TLS could not be set up: one side does not accept the other's certificate, for instance. Never retried.
    #[error("the TLS handshake with {address} failed: {cause}")]
    #[non_exhaustive]
    Handshake { address: String, cause: String },

    /// The broker refused the login, or no token could be had for it. Never retried.
    #[error("cannot log in at {address}: {cause}")]
    #[non_exhaustive]
    Login { address: String, cause: String },

    /// A message does not follow the protocol.
    #[error("protocol error: {0}")]
    Protocol(#[from] Malformed),

    /// The broker and this client share no version of a request.
    #[error("the broker supports no version of {0:?} that this client sends")]
    Unsupported(ApiKey),

    /// A broker answered with an error code.
    #[error("{subject}: {}", explain(*code, message.as_deref()))]
    #[non_exhaustive]
    Refused { subject: String, code: ErrorCode, message: Option<String> },

    #[error("topic {0:?} does not exist")]
    UnknownTopic(String),

    /// An operation was retried until its time ran out. `last` is why the last attempt failed.
    #[error("gave up {what} after {after:?}{}", last.as_ref().map_or(String::new(), |last| format!(": {last}")))]
    #[non_exhaustive]
    TimedOut { what: &'static str, after: Duration, last: Option<Arc<Error>> },

    /// A setting or an argument cannot be used.
    #[error("{0}")]
    Invalid(String),

    /// The record was not taken, because the producer's buffer has no room.
    #[error("the producer's buffer is full; raise buffer.memory or send more slowly")]
    BufferFull,

    /// The record gave way to a newer one, under [`WhenFull::DropOldest`](crate::WhenFull::DropOldest).
    #[error("dropped from a full buffer to make room for newer records")]
    Dropped,

    #[error("a record of {size} bytes exceeds {setting}, which is {limit}")]
    #[non_exhaustive]
    RecordTooLarge { size: usize, setting: &'static str, limit: usize },

    /// Records that the producer took were not delivered. `first` is why the first was not.
    #[error("{records} record(s) were not delivered: {first}")]
    #[non_exhaustive]
    Undelivered { records: u64, first: Arc<Error> },

    /// The client was dropped, or its runtime stopped, with this still to do.
    #[error("the client was closed")]
    Closed,

    /// The consumer has no valid position here, and may not choose one.
    #[error("{0} has no committed offset within its log; seek, or set auto.offset.reset")]
    NoPosition(TopicPartition),

    /// An unclean election took back records that the consumer had read, and it may not choose a position.
    #[error(
        "{partition} has lost the records that were read from offset {offset} on; seek, or set auto.offset.reset"
    )]
    #[non_exhaustive]
    Truncated { partition: TopicPartition, offset: Offset },

    /// A fetched batch cannot be read. The consumer stays before it until a seek.
    #[error("{partition} is corrupt at offset {offset}: {cause}; seek past it to go on")]
    #[non_exhaustive]
    Corrupt { partition: TopicPartition, offset: Offset, cause: Malformed },

    /// A transaction was not aborted, because its coordinator is going to end it.
    #[error(
        "the transaction is not hanging: the coordinator of {transactional_id:?} has it as {state}, and will end it"
    )]
    #[non_exhaustive]
    NotHanging { transactional_id: String, state: String },
}

/// Many responses carry a code alone, whose name says too little.
fn explain(code: ErrorCode, message: Option<&str>) -> String {
    let message = message.or(match code {
        ErrorCode::MessageTooLarge => Some("the batch exceeds the topic's max.message.bytes"),
        ErrorCode::InvalidTopicException => Some("the name is not valid, or that of an internal topic"),
        ErrorCode::GroupIdNotFound | ErrorCode::TransactionalIdNotFound => Some("it does not exist"),
        ErrorCode::UnstableOffsetCommit => Some("an open transaction holds a commit of its offsets"),
        ErrorCode::InvalidRegularExpression => Some("the pattern is not a regular expression"),
        ErrorCode::NonEmptyGroup => Some("it has members; stop its consumers first"),
        ErrorCode::InconsistentGroupProtocol => Some("its members share no assignor with this consumer"),
        ErrorCode::InvalidSessionTimeout => Some("session.timeout.ms is outside the broker's limits"),
        ErrorCode::NotController => Some("the cluster has no controller just now"),
        ErrorCode::TopicAuthorizationFailed
        | ErrorCode::GroupAuthorizationFailed
        | ErrorCode::ClusterAuthorizationFailed
        | ErrorCode::TransactionalIdAuthorizationFailed => Some("the ACLs do not allow this user to do that"),
        _ => None,
    });
    message.map_or_else(|| code.to_string(), |message| format!("{message} ({code})"))
}

/// Turns a response's error code, and the message beside it, into a result.
pub(crate) fn check(code: i16, message: Option<&StrBytes>, subject: impl fmt::Display) -> Result<()> {
    let Some(code) = ErrorCode::try_from_code(code) else { return Ok(()) };
    let message = message.filter(|message| !message.is_empty()).map(|message| message.to_string());
    Err(Error::Refused { subject: subject.to_string(), code, message })
}

/// The error for a response that leaves out something it was asked about.
pub(crate) fn omitted(subject: impl fmt::Display) -> Error {
    Malformed::new(format!("the response leaves out {subject}")).into()
}

impl Error {
    /// The code that a broker answered with, if that is what went wrong.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::UnknownTopic(_) => Some(ErrorCode::UnknownTopicOrPartition),
            _ => None,
        }
    }

    /// Whether a commit failed because the group had moved on. The next poll rejoins it, and the
    /// records since the last commit are read again.
    pub fn is_rebalance(&self) -> bool {
        matches!(
            self.code(),
            Some(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration | ErrorCode::UnknownMemberId)
        )
    }

    /// Whether a TLS handshake or a login failed, which only other settings can mend.
    pub fn is_authentication(&self) -> bool {
        matches!(self, Self::Handshake { .. } | Self::Login { .. })
    }

    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Disconnected { .. } => true,
            Self::Refused { code, .. } => code.is_retriable(),
            _ => false,
        }
    }

    /// Retriable, for those who wait for a topic to be created.
    pub(crate) fn may_pass(&self) -> bool {
        self.is_retriable() || matches!(self, Self::UnknownTopic(_))
    }

    pub(crate) fn refused(code: ErrorCode, subject: impl fmt::Display) -> Self {
        Self::Refused { subject: subject.to_string(), code, message: None }
    }

    pub(crate) fn timed_out(what: &'static str, after: Duration, last: Option<Error>) -> Self {
        Self::TimedOut { what, after, last: last.map(Arc::new) }
    }

    pub(crate) fn unreachable(address: &str, cause: io::Error) -> Self {
        Self::Unreachable { address: address.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn disconnected(address: &str, cause: io::Error) -> Self {
        Self::Disconnected { address: address.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn handshake(address: &str, cause: impl fmt::Display) -> Self {
        Self::Handshake { address: address.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn login(address: &str, cause: impl fmt::Display) -> Self {
        Self::Login { address: address.to_owned(), cause: cause.to_string() }
    }

    /// What a failure of the first exchange on a connection says about the address.
    pub(crate) fn while_connecting(self, address: &str, protocol: Protocol) -> Self {
        let cause = match self {
            Self::Disconnected { cause, .. } => cause.to_string(),
            Self::Protocol(cause) => cause.to_string(),
            other => return other,
        };
        let kind = if protocol == Protocol::Plaintext { "plaintext" } else { protocol.name() };
        let cause =
            format!("it does not answer as a {kind} broker ({cause}), so security.protocol may be wrong");
        Self::unreachable(address, io::Error::other(cause))
    }

    /// What the loss of a connection that had no login, and never got an answer, may mean.
    pub(crate) fn before_any_reply(self) -> Self {
        match self {
            Self::Disconnected { address, cause } if cause.kind() != io::ErrorKind::TimedOut => {
                let hint = "if the listener demands a login, set security.protocol and sasl.mechanism";
                Self::disconnected(&address, io::Error::new(cause.kind(), format!("{cause}; {hint}")))
            }
            other => other,
        }
    }
}

pub(crate) fn closed_by_peer() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

pub(crate) fn no_reply() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "no reply came in time")
}
