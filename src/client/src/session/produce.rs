//! Encodes a Produce request around its batches, which `kafka-protocol` would copy.

use bytes::{BufMut, Bytes, BytesMut};

/// The last version of Produce that names topics.
pub const MAX_PRODUCE_VERSION: i16 = 12;
const FIRST_FLEXIBLE_VERSION: i16 = 9;

/// The message of a Produce request, for [`Session::send_encoded`](super::Session::send_encoded).
#[derive(Debug)]
pub struct ProduceBody {
    flexible: bool,
    parts: Vec<Bytes>,
    open: BytesMut,
}

impl ProduceBody {
    /// The parts of a request of version 3 to [`MAX_PRODUCE_VERSION`]. Each of `batches` is a topic, a
    /// partition and a whole batch; those of one topic must be adjacent.
    pub fn encode(version: i16, acks: i16, timeout_ms: i32, batches: &[(&str, i32, Bytes)]) -> Vec<Bytes> {
        let mut body = Self {
            flexible: version >= FIRST_FLEXIBLE_VERSION,
            parts: Vec::with_capacity(2 * batches.len() + 1),
            open: BytesMut::with_capacity(64 + 16 * batches.len()),
        };
        // No transactional id.
        body.open.put_slice(if body.flexible { &[0] } else { &[0xff, 0xff] });
        body.open.put_i16(acks);
        body.open.put_i32(timeout_ms);
        let topics = || batches.chunk_by(|one, next| one.0 == next.0);
        body.len(topics().count(), 4);
        for topic in topics() {
            body.len(topic[0].0.len(), 2);
            body.open.put_slice(topic[0].0.as_bytes());
            body.len(topic.len(), 4);
            for (_, partition, batch) in topic {
                body.open.put_i32(*partition);
                body.len(batch.len(), 4);
                body.parts.extend([body.open.split().freeze(), batch.clone()]);
                body.no_tags();
            }
            body.no_tags();
        }
        body.no_tags();
        body.parts.push(body.open.freeze());
        body.parts
    }

    fn len(&mut self, len: usize, fixed_width: usize) {
        if !self.flexible {
            return self.open.put_uint(len as u64, fixed_width);
        }
        let mut rest = len + 1;
        while rest >= 0x80 {
            self.open.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.open.put_u8(rest as u8);
    }

    fn no_tags(&mut self) {
        if self.flexible {
            self.open.put_u8(0);
        }
    }
}
