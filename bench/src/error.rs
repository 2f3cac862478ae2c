//! Why a run gives no figures.

use std::io;
use std::path::PathBuf;

use shardlog_wire::{ApiKey, ErrorCode, Malformed};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings do not suit one another, or the topic.
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Client(#[from] shardlog_client::Error),
    #[error("broker {address}: {fault}")]
    Broker { address: String, fault: Fault },
    #[error("cannot create topic {topic:?}: {}", reason.escape_debug())]
    CreateTopic { topic: String, reason: String },
    #[error("topic {topic:?} is not being served: {code} (error {})", code.code())]
    Topic { topic: String, code: ErrorCode },
    #[error("{written} records were written, but only {found} were {step}")]
    Lost { written: u64, found: u64, step: &'static str },
    #[error("cannot measure process {pid}: {cause}; it must be running on this machine")]
    Process { pid: u32, cause: io::Error },
    #[error("{}: {reason}", path.display())]
    Saved { path: PathBuf, reason: String },
    #[error("cannot run the load: {0}")]
    System(#[from] io::Error),
}

impl From<nix::Error> for Error {
    fn from(errno: nix::Error) -> Self {
        Error::System(errno.into())
    }
}

/// What went wrong on one connection.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it closed the connection")]
    Closed,
    #[error("no reply for {0:?}")]
    Silent(std::time::Duration),
    #[error("it lacks a version of {0:?}; the load needs the protocol of Kafka 2.1 or later")]
    TooOld(ApiKey),
    #[error("malformed reply: {0}")]
    Malformed(#[from] Malformed),
    #[error("{action} failed: {code} (error {})", code.code())]
    Refused { action: String, code: ErrorCode },
    #[error("partition {partition}: {what}")]
    Wrong { partition: i32, what: String },
}

impl From<bytes::TryGetError> for Fault {
    fn from(_: bytes::TryGetError) -> Self {
        Malformed::new("it ends early").into()
    }
}

impl Fault {
    /// `Ok` if the wire's error `code` is 0.
    #[inline]
    pub(crate) fn check(code: i16, action: impl FnOnce() -> String) -> Result<(), Fault> {
        ErrorCode::try_from_code(code).map_or(Ok(()), |code| Err(Fault::Refused { action: action(), code }))
    }
}
