//! The four codecs, in the framings that Kafka's clients use.

use std::cell::RefCell;
use std::fmt;
use std::io::{Read, Write};
use std::str::FromStr;

use bytes::BufMut;

use crate::Malformed;
use crate::primitives::Reader;

/// How a batch's records are compressed. The numbers are those of the batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// The most that one batch may decompress to: the default limit of an uncompressed request.
pub const MAX_DECOMPRESSED_BYTES: usize = 100 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecompressError {
    #[error("the records decompress to more than {0} bytes")]
    TooLarge(usize),
    #[error("the records cannot be decompressed: {0}")]
    Corrupt(String),
}

fn corrupt(error: impl fmt::Display) -> DecompressError {
    DecompressError::Corrupt(error.to_string())
}

/// Java's snappy stream: this magic and two version numbers, then blocks, each after its length.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
const TO_MEMORY: &str = "compressing into memory cannot fail";

thread_local! {
    // A zstd context takes longer to make than a small batch takes to code.
    static ZSTD_DECODER: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
    static ZSTD_ENCODER: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default();
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Appends `plain`, compressed at the codec's default level, to `out`.
    pub fn compress(self, plain: &[u8], out: &mut Vec<u8>) {
        self.compress_at(None, plain, out);
    }

    /// As [`compress`](Self::compress), at `level`. Only gzip and zstd have levels here.
    pub fn compress_at(self, level: Option<i32>, plain: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::None => out.extend_from_slice(plain),
            Self::Gzip => {
                let level = level.map(|level| flate2::Compression::new(level.clamp(1, 9) as u32));
                let mut encoder = flate2::write::GzEncoder::new(out, level.unwrap_or_default());
                encoder.write_all(plain).and_then(|()| encoder.try_finish()).expect(TO_MEMORY);
            }
            Self::Snappy => {
                out.extend_from_slice(XERIAL_HEADER);
                let mut encoder = snap::raw::Encoder::new();
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block).expect(TO_MEMORY);
                    out.put_u32(block.len() as u32);
                    out.extend_from_slice(&block);
                }
            }
            Self::Lz4 => {
                // Java reads independent blocks only, which is this encoder's default.
                let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(plain).expect(TO_MEMORY);
                encoder.finish().expect(TO_MEMORY);
            }
            Self::Zstd => ZSTD_ENCODER.with_borrow_mut(|encoder| {
                out.reserve(zstd::zstd_safe::compress_bound(plain.len()));
                let mut spare = std::io::Cursor::new(out);
                spare.set_position(spare.get_ref().len() as u64);
                encoder
                    .compress(&mut spare, plain, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))
                    .expect(TO_MEMORY);
            }),
        }
    }

    /// The plain bytes of `data`: `data` itself, or `scratch` once they have replaced its contents.
    /// Takes time and memory in proportion to `max_bytes` at most.
    #[inline]
    pub fn decompress<'a>(
        self,
        data: &'a [u8],
        scratch: &'a mut Vec<u8>,
        max_bytes: usize,
    ) -> Result<&'a [u8], DecompressError> {
        scratch.clear();
        match self {
            Self::None => return Ok(data),
            Self::Gzip => read_all(flate2::bufread::MultiGzDecoder::new(data), scratch, max_bytes)?,
            Self::Snappy => unsnappy(data, scratch, max_bytes)?,
            Self::Lz4 => read_all(lz4_flex::frame::FrameDecoder::new(data), scratch, max_bytes)?,
            Self::Zstd => unzstd(data, scratch, max_bytes)?,
        }
        Ok(scratch)
    }
}

fn read_all(decoder: impl Read, out: &mut Vec<u8>, max_bytes: usize) -> Result<(), DecompressError> {
    decoder.take(max_bytes as u64 + 1).read_to_end(out).map_err(corrupt)?;
    if out.len() > max_bytes { Err(DecompressError::TooLarge(max_bytes)) } else { Ok(()) }
}

/// librdkafka sends one bare block, and Java a stream of them.
fn unsnappy(data: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), DecompressError> {
    let mut append = |block: &[u8]| {
        let (start, len) = (out.len(), snap::raw::decompress_len(block).map_err(corrupt)?);
        // The format's best is 64 bytes out of 3.
        if len / 22 > block.len() {
            return Err(corrupt("a snappy block claims more than it can hold"));
        }
        if start + len > max_bytes {
            return Err(DecompressError::TooLarge(max_bytes));
        }
        out.resize(start + len, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop).map_err(corrupt)
    };
    if data.len() < XERIAL_HEADER.len() || data[..8] != XERIAL_HEADER[..8] {
        return append(data);
    }
    let mut blocks = Reader::new(&data[XERIAL_HEADER.len()..]);
    while !blocks.rest.is_empty() {
        let len = blocks.i32().map_err(corrupt)?;
        append(blocks.take(len as u32 as usize).map_err(corrupt)?)?;
    }
    Ok(())
}

/// Decodes in one pass, which needs no window however large a one the frame asks for.
fn unzstd(data: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), DecompressError> {
    const NO_ROOM: usize =
        (zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
    let mut room = data.len().saturating_mul(8).max(1 << 20);
    loop {
        out.reserve_exact(room.min(max_bytes));
        match ZSTD_DECODER.with_borrow_mut(|decoder| decoder.decompress(out, data)) {
            Ok(len) if len <= max_bytes => return Ok(()),
            Err(NO_ROOM) if out.capacity() < max_bytes => room = out.capacity().saturating_mul(8),
            Ok(_) | Err(NO_ROOM) => return Err(DecompressError::TooLarge(max_bytes)),
            Err(code) => return Err(corrupt(zstd::zstd_safe::get_error_name(code))),
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = Malformed;

    fn from_str(name: &str) -> Result<Self, Malformed> {
        let known = Self::ALL.into_iter().find(|codec| codec.name() == name);
        known.ok_or_else(|| Malformed::new(format!("{name:?} is not one of none, gzip, snappy, lz4, zstd")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_codec_reads_back_up_to_the_limit_and_no_further() {
        let plain = b"some text that repeats. ".repeat(100_000);
        for codec in &Compression::ALL[1..] {
            let mut packed = b"kept".to_vec();
            codec.compress(&plain, &mut packed);
            assert!(packed.starts_with(b"kept") && packed.len() < plain.len() / 4, "{codec}");
            let unpack =
                |limit| codec.decompress(&packed[4..], &mut Vec::new(), limit).map(|got| got == plain);
            assert_eq!(unpack(plain.len()), Ok(true), "{codec}");
            assert_eq!(unpack(plain.len() - 1), Err(DecompressError::TooLarge(plain.len() - 1)), "{codec}");
        }
    }

    #[test]
    fn snappy_is_read_without_javas_framing_too() {
        let bare = snap::raw::Encoder::new().compress_vec(b"hello").unwrap();
        assert_eq!(Compression::Snappy.decompress(&bare, &mut Vec::new(), 100), Ok(&b"hello"[..]));
    }

    #[test]
    fn garbage_is_corrupt_in_every_codec() {
        for codec in &Compression::ALL[1..] {
            let outcome = codec.decompress(&b"garbage".repeat(9), &mut Vec::new(), 1 << 20).map(drop);
            assert!(matches!(outcome, Err(DecompressError::Corrupt(_))), "{codec}: {outcome:?}");
        }
    }
}
