//! Lengths and strings, of which everything else in a snapshot is made.

use std::io::Read;

use super::{LENGTH_14, LENGTH_32, LENGTH_64, lzf};
use crate::features::persist::format::command::{Scratch, Span};
use crate::features::persist::format::source::{Fault, Parsed, Source};

/// First bytes of the strings that are not a length followed by the bytes.
const INTEGER_8: u8 = 0xc0;
const INTEGER_16: u8 = 0xc1;
const INTEGER_32: u8 = 0xc2;
const COMPRESSED: u8 = 0xc3;

pub(super) fn length<R: Read>(source: &mut Source<R>) -> Parsed<u64> {
    let first = source.byte()?;
    length_from(first, source)
}

#[inline(always)]
fn length_from<R: Read>(first: u8, source: &mut Source<R>) -> Parsed<u64> {
    match first {
        ..LENGTH_14 => Ok(first.into()),
        LENGTH_14..LENGTH_32 => Ok(u16::from_be_bytes([first - LENGTH_14, source.byte()?]).into()),
        LENGTH_32 => Ok(u32::from_be_bytes(source.array()?).into()),
        LENGTH_64 => Ok(u64::from_be_bytes(source.array()?)),
        _ => Err(Fault::damaged(source.offset() - 1, "a length has an unknown encoding")),
    }
}

/// Reads a string in any encoding, and keeps it in `scratch` if it has at most `keep` bytes.
#[inline(always)]
pub(super) fn read<R: Read>(source: &mut Source<R>, scratch: &mut Scratch, keep: usize) -> Parsed<Span> {
    match source.byte()? {
        first @ INTEGER_8..=COMPRESSED => read_encoded(first, source, scratch, keep),
        first => {
            let len = length_from(first, source)?;
            scratch.copy(source, len, keep)
        }
    }
}

#[inline(never)]
fn read_encoded<R: Read>(encoding: u8, source: &mut Source<R>, scratch: &mut Scratch, keep: usize) -> Parsed<Span> {
    let integer: i32 = match encoding {
        INTEGER_8 => i8::from_le_bytes(source.array()?).into(),
        INTEGER_16 => i16::from_le_bytes(source.array()?).into(),
        INTEGER_32 => i32::from_le_bytes(source.array()?),
        _ => {
            let compressed_len = length(source)?;
            let mut out = scratch.fill(length(source)?, keep);
            lzf::decompress(source, compressed_len, &mut out)?;
            return Ok(out.finish());
        }
    };
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(integer).as_bytes();
    let mut out = scratch.fill(digits.len() as u64, keep);
    out.push(digits);
    Ok(out.finish())
}

/// Passes over a string without decoding it.
pub(super) fn skip<R: Read>(source: &mut Source<R>) -> Parsed<()> {
    let len = match source.byte()? {
        INTEGER_8 => 1,
        INTEGER_16 => 2,
        INTEGER_32 => 4,
        COMPRESSED => {
            let compressed_len = length(source)?;
            length(source)?;
            compressed_len
        }
        first => length_from(first, source)?,
    };
    source.skip(len)
}
