//! What can go wrong, and whether trying again may help.

use std::io;
use std::sync::Arc;

use shardlog_wire::{ApiKey, Malformed};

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

    /// A message does not follow the protocol.
    #[error("protocol error: {0}")]
    Protocol(#[from] Malformed),

    /// The broker and this client share no version of a request.
    #[error("the broker supports no version of {0:?} that this client sends")]
    Unsupported(ApiKey),
}

impl Error {
    pub(crate) fn unreachable(address: &str, cause: io::Error) -> Self {
        Self::Unreachable { address: address.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn disconnected(address: &str, cause: io::Error) -> Self {
        Self::Disconnected { address: address.to_owned(), cause: Arc::new(cause) }
    }

    /// What a failure of the first exchange on a connection says about the address.
    pub(crate) fn while_connecting(self, address: &str) -> Self {
        let cause = match self {
            Self::Disconnected { cause, .. } => cause.to_string(),
            Self::Protocol(cause) => cause.to_string(),
            other => return other,
        };
        Self::unreachable(
            address,
            io::Error::other(format!("it does not answer as a plaintext broker ({cause})")),
        )
    }
}

pub(crate) fn closed_by_peer() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

pub(crate) fn no_reply() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "no reply came in time")
}
