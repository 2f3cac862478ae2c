//! Decodes messages from peers that may lie about lengths.
//!
//! `kafka-protocol` reserves whatever an array's length declares, so twelve bytes could abort the
//! process. [`decode`] therefore makes a trial run through a buffer that never shows the decoder a
//! length it cannot afford, and decodes for real only if that succeeds.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::Malformed;

/// The most fields in one request, since a decoded element is far larger than its bytes. Enough to
/// fetch from, or commit to, 50,000 partitions.
pub const MAX_REQUEST_FIELDS: usize = 500_000;
const MAX_RESPONSE_FIELDS: usize = 8_000_000;

/// Decodes a request's message. Its strings and bytes are slices of `message`.
pub fn decode<T: Decodable>(message: Bytes, version: i16) -> Result<T, Malformed> {
    decode_within(message, version, MAX_REQUEST_FIELDS)
}

/// Decodes a response's message, which may describe a whole cluster.
pub fn decode_response<T: Decodable>(message: Bytes, version: i16) -> Result<T, Malformed> {
    decode_within(message, version, MAX_RESPONSE_FIELDS)
}

fn decode_within<T: Decodable>(mut message: Bytes, version: i16, max_fields: usize) -> Result<T, Malformed> {
    let mut trial = Trial { rest: &message, fields_left: max_fields, varint: (0, 0), stand_in: None };
    match T::decode(&mut trial, version) {
        Ok(_) => T::decode(&mut message, version).map_err(|error| Malformed::new(error.to_string())),
        Err(_) if trial.fields_left == 0 => Err(Malformed::new(format!("more than {max_fields} fields"))),
        Err(error) => Err(Malformed::new(error.to_string())),
    }
}

/// The buffer of the trial run. It cannot know whether a number is a length, so it replaces every
/// large one, and restores it if a byte string of that size is what the decoder asks for next.
struct Trial<'a> {
    rest: &'a [u8],
    fields_left: usize,
    /// The value and width so far of what may be an unsigned varint.
    varint: (u64, u32),
    stand_in: Option<StandIn>,
}

struct StandIn {
    shown: usize,
    real: usize,
    /// A varint this large can only be the length of a byte string.
    required: bool,
}

const REFUSED: TryGetError = TryGetError { requested: 1, available: 0 };

impl Trial<'_> {
    fn field<const N: usize>(&mut self) -> Result<[u8; N], TryGetError> {
        let mut bytes = [0; N];
        self.try_copy_to_slice(&mut bytes).map(|()| bytes)
    }
}

impl Buf for Trial<'_> {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        self.rest
    }

    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
    }

    fn try_copy_to_slice(&mut self, into: &mut [u8]) -> Result<(), TryGetError> {
        if self.stand_in.take().is_some_and(|stand_in| stand_in.required) {
            return Err(REFUSED);
        }
        self.fields_left = self.fields_left.checked_sub(1).ok_or(REFUSED)?;
        self.rest.try_copy_to_slice(into)
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        self.field().map(i8::from_be_bytes)
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        self.field().map(i16::from_be_bytes)
    }

    fn try_get_i64(&mut self) -> Result<i64, TryGetError> {
        self.field().map(i64::from_be_bytes)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.field().map(i32::from_be_bytes)?;
        // No array of this many elements can be read to its end.
        let too_many = self.rest.len().min(self.fields_left) + 1;
        match usize::try_from(value) {
            Ok(real) if real > too_many => {
                self.stand_in = Some(StandIn { shown: too_many, real, required: false });
                Ok(too_many as i32)
            }
            _ => Ok(value),
        }
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let [mut byte] = self.field()?;
        let (low, width) = self.varint;
        let mut value = low | u64::from(byte & 0x7f) << (7 * width);
        if byte >= 0x80 && width < 2 {
            self.varint = (value, width + 1);
            return Ok(byte);
        }
        self.varint = (0, 0);
        if byte >= 0x80 {
            // Wider than three bytes: show the largest three-byte number with the same start.
            let fourth = self.rest.try_get_u8()?;
            value |= u64::from(fourth) << 21;
            byte = if fourth < 0x80 { 0x7f } else { return Err(REFUSED) };
            let shown = (low | 0x7f << 14) as usize;
            self.stand_in = Some(StandIn { shown, real: value as usize, required: true });
        }
        // Tags and booleans pass through here too, and need no bytes behind them.
        if value as usize > (self.rest.len() + 1).max(1 << 16) { Err(REFUSED) } else { Ok(byte) }
    }
}

impl ByteBuf for Trial<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        Bytes::copy_from_slice(&self.rest[range])
    }

    /// The trial needs no contents. Kafka allows a string 32,767 bytes, so in place of more it shows
    /// what is not text: byte strings pass, and strings fail.
    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.advance(size);
        Bytes::from_static(if size > i16::MAX as usize { b"\xff" } else { b"" })
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        let size = match self.stand_in.take() {
            None => Some(size),
            // A compact length is one more than the size.
            Some(StandIn { shown, real, .. }) if shown == size || shown == size + 1 => {
                real.checked_sub(shown - size)
            }
            Some(_) => None,
        };
        size.filter(|&size| size <= self.rest.len())
            .map(|size| self.get_bytes(size))
            .ok_or(NotEnoughBytesError)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::protocol::Encodable;

    use super::*;
    use crate::messages::metadata_request::MetadataRequestTopic;
    use crate::messages::sync_group_request::SyncGroupRequestAssignment;
    use crate::messages::{CreateTopicsRequest, FetchRequest, MetadataRequest, SyncGroupRequest, TopicName};

    fn encoded(message: &impl Encodable, version: i16) -> Bytes {
        let mut out = Vec::new();
        message.encode(&mut out, version).unwrap();
        out.into()
    }

    #[test]
    fn an_array_of_two_billion_elements_is_refused() {
        assert!(decode::<MetadataRequest>(Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]), 7).is_err());
        assert!(decode::<MetadataRequest>(Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0x07]), 9).is_err());
    }

    #[test]
    fn large_numbers_and_large_byte_strings_pass_unchanged() {
        for (version, size) in [(3, 600_000), (3, 5 << 20), (5, 600_000), (5, 5 << 20)] {
            let assignment = SyncGroupRequestAssignment::default().with_assignment(vec![9; size].into());
            let request = SyncGroupRequest::default()
                .with_generation_id(i32::MAX)
                .with_assignments(vec![assignment; 2]);
            assert!(decode(encoded(&request, version), version) == Ok(request), "v{version}, {size} bytes");
        }
    }

    #[test]
    fn a_request_with_too_many_elements_is_refused() {
        let topic = MetadataRequestTopic::default().with_name(Some(TopicName::default()));
        let request = MetadataRequest::default().with_topics(Some(vec![topic; MAX_REQUEST_FIELDS + 1]));
        for version in [7, 9] {
            let error = decode::<MetadataRequest>(encoded(&request, version), version).unwrap_err();
            assert_eq!(error.to_string(), "more than 500000 fields");
        }
    }

    #[test]
    fn a_compact_string_is_no_longer_than_any_other() {
        for (len, accepted) in [(32_767, true), (32_768, false)] {
            let topic = MetadataRequestTopic::default().with_name(Some(TopicName("x".repeat(len).into())));
            let request = encoded(&MetadataRequest::default().with_topics(Some(vec![topic])), 9);
            assert_eq!(decode::<MetadataRequest>(request, 9).is_ok(), accepted);
        }
    }

    #[test]
    fn arbitrary_bytes_never_abort_the_process() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let byte = |rng: &mut fastrand::Rng| rng.choice([0, 0, 0, 1, 2, 0x7f, 0x80, 0xff]).unwrap();
            let bytes: Bytes = (0..rng.usize(..60)).map(|_| byte(&mut rng)).collect();
            refused += usize::from(decode::<FetchRequest>(bytes.clone(), rng.i16(4..=18)).is_err());
            refused += usize::from(decode::<CreateTopicsRequest>(bytes, rng.i16(2..=7)).is_err());
        }
        assert!(refused > 20_000);
    }
}
