//! The protocol's integers, strings and arrays, for the messages and stored records that are coded by hand.

use std::borrow::Cow;

use bytes::BufMut;

/// Bytes that are not what the protocol says they should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(Cow<'static, str>);

impl Malformed {
    #[cold]
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        Self(reason.into())
    }
}

const ENDS_EARLY: &str = "the data ends early";

/// Reads from the front of a slice. `flexible` selects the compact encodings of KIP-482.
pub struct Reader<'a> {
    pub rest: &'a [u8],
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, flexible: false }
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..len).ok_or_else(|| Malformed::new(ENDS_EARLY))
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| Malformed::new(ENDS_EARLY))?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16, Malformed> {
        self.array().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline(always)]
    fn unsigned(&mut self, max_bytes: usize) -> Result<u64, Malformed> {
        let mut value = 0;
        for (i, &byte) in self.rest.iter().take(max_bytes).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * i);
            if byte < 0x80 {
                self.rest = &self.rest[i + 1..];
                return Ok(value);
            }
        }
        Err(Malformed::new("a varint does not end"))
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<i32, Malformed> {
        let zigzag = self.unsigned(5)? as u32;
        Ok((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    #[inline(always)]
    pub fn varlong(&mut self) -> Result<i64, Malformed> {
        let zigzag = self.unsigned(10)?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    fn compact_len(&mut self) -> Result<Option<usize>, Malformed> {
        Ok((self.unsigned(5)? as usize).checked_sub(1))
    }

    /// The length of an array or a byte string; `None` if it is null.
    #[inline]
    pub fn len(&mut self) -> Result<Option<usize>, Malformed> {
        if self.flexible { self.compact_len() } else { Ok(usize::try_from(self.i32()?).ok()) }
    }

    #[inline]
    pub fn count(&mut self) -> Result<usize, Malformed> {
        self.len()?.ok_or_else(|| Malformed::new("a required array is null"))
    }

    #[inline(always)]
    pub fn nullable_string(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let len = if self.flexible { self.compact_len()? } else { usize::try_from(self.i16()?).ok() };
        if len > Some(i16::MAX as usize) {
            return Err(Malformed::new("a string is longer than 32767 bytes"));
        }
        len.map(|len| self.take(len)).transpose()
    }

    pub fn nullable_text(&mut self) -> Result<Option<&'a str>, Malformed> {
        let text = self.nullable_string()?.map(str::from_utf8);
        text.transpose().map_err(|_| Malformed::new("a text is not UTF-8"))
    }

    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        self.nullable_text()?.ok_or_else(|| Malformed::new("a required text is null"))
    }

    /// Null reads as empty.
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.len()?.unwrap_or(0);
        self.take(len)
    }

    /// An array, whose elements must each take a byte at least. Null reads as empty.
    pub fn each<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        (0..self.len()?.unwrap_or(0)).map(|_| element(self)).collect()
    }

    /// Visits the tagged fields that end a structure.
    #[inline]
    pub fn tags(
        &mut self,
        mut visit: impl FnMut(u64, Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if self.flexible {
            for _ in 0..self.unsigned(5)? {
                let (tag, len) = (self.unsigned(5)?, self.unsigned(5)?);
                visit(tag, Self { rest: self.take(len as usize)?, flexible: true })?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn skip_tags(&mut self) -> Result<(), Malformed> {
        // `tags` looks too, but is not inlined.
        if self.flexible { self.tags(|_, _| Ok(())) } else { Ok(()) }
    }
}

#[inline]
fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, zigzag(value));
}

#[inline]
pub(crate) fn varint_len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

/// Writes the parts of a message whose encoding depends on whether its version is flexible.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub flexible: bool,
}

impl Encoding {
    /// The length of an array or a byte string.
    #[inline]
    pub fn len(self, out: &mut Vec<u8>, len: usize) {
        if self.flexible { put_unsigned(out, len as u64 + 1) } else { out.put_i32(len as i32) }
    }

    #[inline]
    pub fn null_array(self, out: &mut Vec<u8>) {
        if self.flexible { out.push(0) } else { out.put_i32(-1) }
    }

    #[inline]
    pub fn string(self, out: &mut Vec<u8>, text: Option<&[u8]>) {
        let len = text.map_or(-1, |text| text.len() as i64);
        if self.flexible {
            put_unsigned(out, (len + 1) as u64)
        } else {
            out.put_i16(len as i16)
        }
        out.extend_from_slice(text.unwrap_or_default());
    }

    /// `text` must have at most 32,767 bytes.
    pub fn text(self, out: &mut Vec<u8>, text: Option<&str>) {
        assert!(
            text.is_none_or(|text| text.len() <= i16::MAX as usize),
            "longer texts are refused on arrival"
        );
        self.string(out, text.map(str::as_bytes));
    }

    pub fn bytes(self, out: &mut Vec<u8>, bytes: &[u8]) {
        self.len(out, bytes.len());
        out.extend_from_slice(bytes);
    }

    /// Ends a flexible structure. The tags must rise; a field that is `None` is left out.
    pub fn tags(self, out: &mut Vec<u8>, fields: &[(u64, Option<&[u8]>)]) {
        put_unsigned(out, fields.iter().filter(|(_, field)| field.is_some()).count() as u64);
        for (tag, field) in fields.iter().filter_map(|&(tag, field)| Some((tag, field?))) {
            put_unsigned(out, tag);
            put_unsigned(out, field.len() as u64);
            out.extend_from_slice(field);
        }
    }

    #[inline]
    pub fn no_tags(self, out: &mut Vec<u8>) {
        if self.flexible {
            out.push(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_read_back_at_every_width() {
        for value in (0..63).flat_map(|bit| [1i64 << bit, (1 << bit) - 1, -(1 << bit)]).chain([i64::MIN]) {
            let mut out = Vec::new();
            put_varint(&mut out, value);
            assert_eq!(out.len(), varint_len(value), "{value}");
            assert_eq!(Reader::new(&out).varlong(), Ok(value));
        }
    }
}
