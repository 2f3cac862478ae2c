//! Kafka's compression formats.

use std::io::{Read, Write};

use bytes::Buf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// Starts the Java client's framing of snappy blocks. Others send one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";

impl Codec {
    /// In the order of their ids.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// As in `compression.type`.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    pub(crate) fn decompress(self, packed: &[u8]) -> Vec<u8> {
        let mut reader: Box<dyn Read> = match self {
            Self::None => return packed.to_vec(),
            Self::Snappy => return snappy_blocks(packed),
            Self::Gzip => Box::new(flate2::read::GzDecoder::new(packed)),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::new(packed).unwrap()),
        };
        let mut plain = Vec::new();
        reader.read_to_end(&mut plain).unwrap();
        plain
    }
}

fn snappy_blocks(packed: &[u8]) -> Vec<u8> {
    let block = |bytes: &[u8]| snap::raw::Decoder::new().decompress_vec(bytes).unwrap();
    let Some(mut rest) = packed.strip_prefix(XERIAL_MAGIC) else { return block(packed) };
    rest.advance(8); // Two version numbers.
    let mut plain = Vec::new();
    while rest.has_remaining() {
        let length = rest.get_u32() as usize;
        plain.extend(block(&rest.copy_to_bytes(length)));
    }
    plain
}
