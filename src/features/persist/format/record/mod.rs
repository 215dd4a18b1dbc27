//! One change, as a Redis command under a line that vouches for it.
//!
//! ```text
//! #0000001b 5c2f0e9a\r\n                  the command's length and CRC-32C, in hexadecimal
//! *2\r\n$3\r\nDEL\r\n$8\r\nuser:123\r\n
//! ```
//!
//! Redis skips lines that begin with `#`. Each record has a checksum of its own, and has it in
//! front, so that a log cut anywhere yields every whole record, and none unchecked. The length
//! repeats what the command says of itself: a damaged length therefore contradicts its twin, and
//! cannot pass for a record that the end of the file cut short.
//!
//! The commands state results, not operations, so applying one twice does no harm. That is what
//! lets them follow a snapshot that was taken while they happened. A rename is therefore a SET
//! and a DEL: one record, between MULTI and EXEC. An append is a SETRANGE, which says where its bytes go.

mod append;
mod read;
mod write;

pub(crate) use append::{Appended, Effect, Extension};
pub(crate) use read::{Decoded, read};
pub(crate) use write::{Checksum, EncodedChange, Notice, encode, group_line, seal};

const HEADER_LEN: usize = 20;
/// `#group`, the length of the group's records, and its complement.
pub(crate) const GROUP_LINE_LEN: usize = 26;

/// Whether `bytes` begin as a record or a group does, as far as they go.
pub(crate) fn begins_here(bytes: &[u8]) -> bool {
    let Some(rest) = bytes.strip_prefix(b"#") else { return false };
    rest.iter().take(8).all(u8::is_ascii_hexdigit) || rest.iter().zip(b"group ").all(|(byte, wanted)| byte == wanted)
}

/// The length of the record that `bytes` begin with, if they include its header. It trusts them.
#[inline]
pub(crate) fn len_of(bytes: &[u8]) -> Option<usize> {
    let digits = &bytes.first_chunk::<HEADER_LEN>()?[1..9];
    Some(HEADER_LEN + digits.iter().fold(0, |len, digit| len << 4 | usize::from((digit & 0xf) + 9 * (digit >> 6))))
}
