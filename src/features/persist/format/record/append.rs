//! The record of an APPEND, which holds only the new bytes.
//!
//! ```text
//! #<length> <CRC-32C>
//! #after <CRC-32C of the value before>      only while a replica is getting its first copy
//! SETRANGE key <length before> <new bytes>
//! PEXPIREAT key <ms>                        only if the key has a deadline
//! ```
//!
//! Records are replayed onto a snapshot that was taken while they happened, so the key may already
//! have these bytes, or a later value altogether. Redis's APPEND would add them twice; SETRANGE says
//! where they go. [`Extension::effect_on`] has the cases.
//!
//! The deadline is for servers. A snapshot leaves out a key that has died, and their SETRANGE would
//! create it again, for good.

use super::write::{EncodedChange, Text, header_for, hex};
use crate::base::clock::Deadline;

/// Up to this length before the append, a SET of the whole value is about as short.
const SHORT_VALUE: usize = 128;

/// An APPEND that has just been made.
#[derive(Clone, Copy)]
pub(crate) struct Appended<'a> {
    pub(crate) key: &'a [u8],
    /// All of it, with the new bytes.
    pub(crate) value: &'a [u8],
    /// The length that it had, which is 0 if there was no such key.
    pub(crate) old_len: usize,
    pub(crate) deadline: Deadline,
}

impl Appended<'_> {
    /// Also true for a key that the append created, which only a SET may do.
    pub(crate) fn is_better_as_set(&self) -> bool {
        self.old_len <= SHORT_VALUE
    }

    /// Passes the record to `emit`. Naming the old value takes a pass over all of it.
    pub(crate) fn encode(&self, unix_offset: i64, names_old_value: bool, emit: impl FnOnce(&EncodedChange<'_>)) {
        let (mut text, (old, tail)) = (Text::new(), self.value.split_at(self.old_len));
        if names_old_value {
            [b"#after ", &hex(crc32c::crc32c(old))[..], b"\r\n"].into_iter().for_each(|piece| text.push(piece));
        }
        text.push(b"*4\r\n$8\r\nSETRANGE\r\n");
        let key_at = text.push_argument(Some(self.key), false);
        text.push_argument(Some(itoa::Buffer::new().format(self.old_len).as_bytes()), true);
        let tail_at = text.push_argument(Some(tail), false);
        let (mut second_key, mut second_key_at) = (&[][..], tail_at);
        if let Some(deadline) = self.deadline.to_unix(unix_offset) {
            text.push(b"*3\r\n$9\r\nPEXPIREAT\r\n");
            (second_key, second_key_at) = (self.key, text.push_argument(Some(self.key), false));
            text.push_time(deadline);
        }
        let text = text.bytes();
        let (to_key, to_tail) = (&text[..key_at], &text[key_at..tail_at]);
        let (to_second_key, rest) = (&text[tail_at..second_key_at], &text[second_key_at..]);
        let mut pieces = [&[], to_key, self.key, to_tail, tail, to_second_key, second_key, rest];
        let header = header_for(&pieces);
        pieces[0] = &header;
        emit(&EncodedChange::unmergeable(&pieces));
    }
}

/// What a decoded append says of the value that it was made to.
#[derive(Clone, Copy)]
pub(crate) struct Extension {
    pub(crate) old_len: u64,
    pub(super) old_checksum: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Append,
    Nothing,
    Delete,
}

impl Extension {
    /// What to do to a key that holds `value`. A key that is missing stays missing.
    pub(crate) fn effect_on(self, value: &[u8], tail_len: usize) -> Effect {
        let len = value.len() as u64;
        if len >= self.old_len.saturating_add(tail_len as u64) {
            // The snapshot was taken after this append, and nothing before it in the stream has undone that.
            Effect::Nothing
        } else if len == self.old_len && self.old_checksum.is_none_or(|checksum| checksum == crc32c::crc32c(value)) {
            // A later value of the same length can pass for the old one if there is no checksum. Its own
            // record then puts that right, and nobody reads a cache while its log is replayed.
            Effect::Append
        } else {
            // The snapshot has a later value, whose record is still to come. No key is safer than a wrong one.
            Effect::Delete
        }
    }
}
