//! LZF, in which Redis compresses strings.
//!
//! The `lzf` crate allocates the length that the file declares, and aborts if it cannot. This
//! decoder streams, and can check a string without keeping it.

use std::io::Read;

use crate::features::persist::format::command::Filling;
use crate::features::persist::format::source::{Fault, Parsed, Source};

/// A control byte below this starts a run of literal bytes; any other, a back-reference.
const REFERENCE: u8 = 32;
/// A back-reference with this length code has a further byte of length.
const LONG_REFERENCE: u8 = 7;

pub(super) fn decompress<R: Read>(source: &mut Source<R>, compressed_len: u64, out: &mut Filling) -> Parsed<()> {
    let start = source.offset();
    let end = start.saturating_add(compressed_len);
    let damaged = || Fault::damaged(start, "a compressed string is malformed");
    let mut produced = 0;
    while source.offset() < end {
        let control = source.byte()?;
        if control < REFERENCE {
            let len = u64::from(control) + 1;
            produced += len;
            if produced > out.len() {
                return Err(damaged());
            }
            source.pieces(len, |piece| out.push(piece))?;
        } else {
            let code = control >> 5;
            let extra = if code == LONG_REFERENCE { source.byte()? } else { 0 };
            let len = usize::from(code) + usize::from(extra) + 2;
            let distance = usize::from(u16::from_be_bytes([control & 0x1f, source.byte()?])) + 1;
            if distance as u64 > produced || produced + len as u64 > out.len() {
                return Err(damaged());
            }
            produced += len as u64;
            out.repeat(distance, len);
        }
    }
    if source.offset() != end || produced != out.len() {
        return Err(damaged());
    }
    Ok(())
}
