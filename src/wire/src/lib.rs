//! Kafka's wire formats: frames, messages, record batches and compression.
//!
//! Nothing here does I/O, and no input makes it panic or allocate without bound. Messages are
//! `kafka-protocol`'s, decoded through [`guard`]; [`produce`] and [`fetch`] code the two that carry
//! records by hand. For what is stored on disk, start at [`batch::BatchHeader`].

pub mod batch;
pub mod compression;
pub mod fetch;
pub mod frame;
pub mod guard;
mod ids;
pub mod primitives;
pub mod produce;
mod redirect;

pub use batch::TimestampType;
pub use compression::Compression;
pub use ids::{BrokerId, LeaderEpoch, Offset, ProducerId, TopicId};
pub use kafka_protocol::messages::{self, ApiKey};
pub use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, StrBytes};
pub use primitives::Malformed;
pub use redirect::Redirect;

/// An error as the protocol names it. Success is `Ok`, never a variant.
pub use kafka_protocol::ResponseError as ErrorCode;

/// The wire's number for an outcome: 0 for success.
pub fn code_of<T>(outcome: &Result<T, ErrorCode>) -> i16 {
    outcome.as_ref().err().map_or(0, ErrorCode::code)
}

/// Milliseconds since the Unix epoch, as records carry them.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
