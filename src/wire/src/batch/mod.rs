//! Record batches (magic 2), the same on the wire and on disk.
//!
//! A batch is a [`BatchHeader`] followed by records, which may be compressed. [`Batch`] and
//! [`batches`] read them, [`BatchBuilder`] writes them, and [`validate`] checks a producer's.

mod builder;
mod header;
mod marker;
mod record;
mod validate;

pub use builder::{BatchBuilder, assemble, set_producer};
pub use header::{BatchHeader, HEADER_BYTES, Producer, TimestampType};
pub use marker::{MARKER_BYTES, Marker};
pub use record::{Header, Headers, Record, Records};
pub use validate::{Accepted, Rejection, Rules, validate};

use crate::Malformed;
use crate::compression::MAX_DECOMPRESSED_BYTES;

/// CRC-32C, the checksum of batches.
#[inline]
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// One whole batch. Only its length and magic have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    /// The header and the records.
    pub bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that `bytes` start with; `None` if they end before it does.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Some(header) = bytes.first_chunk() else { return Ok(None) };
        let header = BatchHeader::parse(header)?;
        Ok(bytes.get(..header.size()).map(|bytes| Self { header, bytes }))
    }

    #[inline]
    pub fn crc_is_right(&self) -> bool {
        checksum(&self.bytes[header::CRC_START..]) == self.header.crc
    }

    #[inline]
    pub fn marker(&self) -> Option<Marker> {
        Marker::read(&self.header, &self.bytes[HEADER_BYTES..])
    }

    /// The records, decompressed into `scratch` if need be.
    pub fn records<'b>(&self, scratch: &'b mut Vec<u8>) -> Result<Records<'b>, Malformed>
    where
        'a: 'b,
    {
        let codec = self.header.compression()?;
        let plain = codec.decompress(&self.bytes[HEADER_BYTES..], scratch, MAX_DECOMPRESSED_BYTES);
        Ok(Records::new(&self.header, plain.map_err(|error| Malformed::new(error.to_string()))?))
    }
}

/// The whole batches in `bytes`. Ends at a partial batch, as a fetch may, and after an error.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, Malformed>> {
    std::iter::from_fn(move || {
        let batch = Batch::parse(bytes).transpose()?;
        bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.bytes.len()..]);
        Some(batch)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Compression, Offset};

    #[test]
    fn the_checksum_is_crc32c_at_every_length() {
        let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(70_000).collect();
        for len in (0..1100).chain([16_384, 69_999]) {
            assert_eq!(checksum(&bytes[1..=len]), crc32c::crc32c(&bytes[1..=len]), "{len} bytes");
        }
    }

    #[test]
    fn what_is_built_reads_back_with_nulls_and_headers() {
        for codec in Compression::ALL {
            let mut builder = BatchBuilder::default();
            builder.push(1000, None, Some(b""), &[]);
            builder.push(900, Some(b"k"), None, &[(b"a", None), (b"a", Some(b"1"))]);
            let bytes = builder.finish(codec, None);

            let batch = Batch::parse(&bytes).unwrap().unwrap();
            assert!(batch.crc_is_right());
            assert_eq!((batch.header.max_timestamp, batch.header.end_offset()), (1000, Offset(2)));
            let mut scratch = Vec::new();
            let records = batch.records(&mut scratch).unwrap().map(Result::unwrap);
            let got: Vec<_> = records
                .map(|r| (r.offset.0, r.timestamp, r.key, r.value, r.headers.collect::<Vec<_>>()))
                .collect();
            let headers: Vec<Header> = vec![(b"a", None), (b"a", Some(b"1"))];
            assert_eq!(
                got,
                [(0, 1000, None, Some(&b""[..]), vec![]), (1, 900, Some(&b"k"[..]), None, headers)]
            );
        }
    }

    #[test]
    fn a_partial_last_batch_is_left_out() {
        let mut builder = BatchBuilder::default();
        builder.push(0, None, Some(b"x"), &[]);
        let three = builder.finish(Compression::None, None).repeat(3);
        assert_eq!(batches(&three[..three.len() - 1]).map(Result::unwrap).count(), 2);
    }
}
