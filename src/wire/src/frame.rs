//! Frames and their headers. A frame is a four-byte length, a header and one message.

use bytes::BufMut;
use kafka_protocol::protocol::Encodable;

use crate::primitives::{Encoding, Reader};
use crate::{ApiKey, Malformed};

/// The size of the length that starts a frame.
pub const PREFIX_BYTES: usize = 4;

/// The size of the frame that `bytes` start with, length included; `None` until that has arrived.
#[inline]
pub fn frame_len(bytes: &[u8], max_bytes: usize) -> Result<Option<usize>, Malformed> {
    let Some(prefix) = bytes.first_chunk() else { return Ok(None) };
    let announced = i32::from_be_bytes(*prefix);
    match usize::try_from(announced) {
        Ok(len) if len <= max_bytes => Ok(Some(PREFIX_BYTES + len)),
        _ if matches!(prefix, [0x15 | 0x16, 3, ..]) => {
            Err(Malformed::new("TLS came where plain text was due; check the client's security.protocol"))
        }
        _ => Err(Malformed::new(format!("a frame announces {announced} bytes; the limit is {max_bytes}"))),
    }
}

/// What precedes a request's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHead<'a> {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    /// Whatever the client sent: not always text.
    pub client_id: &'a [u8],
}

impl<'a> RequestHead<'a> {
    /// Splits a frame, less its length, into header and message.
    #[inline(always)]
    pub fn parse(frame: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let mut reader = Reader::new(frame);
        let key = reader.i16()?;
        let api = ApiKey::try_from(key).map_err(|()| Malformed::new(format!("unknown API key {key}")))?;
        let version = reader.i16()?;
        let correlation_id = reader.i32()?;
        // The client id keeps its old encoding in flexible versions.
        let client_id = reader.nullable_string()?.unwrap_or_default();
        reader.flexible = api.request_header_version(version) >= 2;
        reader.skip_tags()?;
        Ok((Self { api, version, correlation_id, client_id }, reader.rest))
    }

    /// Appends a whole request frame.
    pub fn put_request(&self, out: &mut Vec<u8>, message: &impl Encodable) -> Result<(), Malformed> {
        let start = self.begin_request(out);
        put_message(out, start, message, self.version)
    }

    /// Appends a length to be set by [`end_frame`], and this header. Returns where the frame starts.
    pub fn begin_request(&self, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.put_i32(0);
        out.put_i16(self.api as i16);
        out.put_i16(self.version);
        out.put_i32(self.correlation_id);
        Encoding { flexible: false }.string(out, Some(self.client_id));
        Encoding { flexible: self.api.request_header_version(self.version) >= 2 }.no_tags(out);
        start
    }

    /// What the response needs to know of this request.
    #[inline]
    pub fn response_head(&self) -> ResponseHead {
        ResponseHead { api: self.api, version: self.version, correlation_id: self.correlation_id }
    }
}

/// What precedes a response's message, and decides its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseHead {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

impl ResponseHead {
    /// Appends a whole response frame.
    pub fn put_response(&self, out: &mut Vec<u8>, message: &impl Encodable) -> Result<(), Malformed> {
        let start = self.begin_response(out);
        put_message(out, start, message, self.version)
    }

    /// Appends a length to be set by [`end_frame`], and this header. Returns where the frame starts.
    #[inline]
    pub fn begin_response(&self, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.put_i32(0);
        out.put_i32(self.correlation_id);
        Encoding { flexible: self.api.response_header_version(self.version) >= 1 }.no_tags(out);
        start
    }

    /// The message in `frame` (less its length), which must be the response with this header.
    pub fn message_of<'a>(&self, frame: &'a [u8]) -> Result<&'a [u8], Malformed> {
        let mut reader = Reader::new(frame);
        let (found, due) = (reader.i32()?, self.correlation_id);
        if found != due {
            return Err(Malformed::new(format!("the response to request {found} came where {due} was due")));
        }
        reader.flexible = self.api.response_header_version(self.version) >= 1;
        reader.skip_tags()?;
        Ok(reader.rest)
    }
}

/// Sets the length of the frame begun at `start`: the rest of `out`, and `apart` bytes sent from elsewhere.
#[inline]
pub fn end_frame(out: &mut [u8], start: usize, apart: usize) {
    let len = out.len() - start - PREFIX_BYTES + apart;
    out[start..start + PREFIX_BYTES].copy_from_slice(&(len as i32).to_be_bytes());
}

fn put_message(
    out: &mut Vec<u8>,
    start: usize,
    message: &impl Encodable,
    version: i16,
) -> Result<(), Malformed> {
    if let Err(error) = message.encode(out, version) {
        out.truncate(start);
        return Err(Malformed::new(format!("cannot encode version {version}: {error}")));
    }
    end_frame(out, start, 0);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::MetadataRequest;

    #[test]
    fn a_request_header_reads_back_in_both_encodings() {
        for version in [4, 12] {
            let head = RequestHead { api: ApiKey::Metadata, version, correlation_id: 7, client_id: b"me" };
            let mut out = Vec::new();
            head.put_request(&mut out, &MetadataRequest::default()).unwrap();
            assert_eq!(frame_len(&out, 100), Ok(Some(out.len())));
            let (parsed, message) = RequestHead::parse(&out[PREFIX_BYTES..]).unwrap();
            assert_eq!(parsed, head);
            assert_eq!(message.len(), MetadataRequest::default().compute_size(version).unwrap());
        }
    }

    #[test]
    fn a_negative_or_excessive_length_is_refused() {
        assert_eq!(frame_len(&[0, 0, 0], 100), Ok(None));
        assert!(frame_len(&[0xff; 4], 100).is_err());
        assert!(frame_len(&[0, 0, 0, 101], 100).is_err());
    }
}
