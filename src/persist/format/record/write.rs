//! Encodes records. This runs on every logged write, so it neither allocates nor formats.

use crc_fast::{CrcAlgorithm, Digest};

use super::HEADER_LEN;
use crate::engine::Change;
use crate::fallible::Line;

/// A record with a key and value up to this size is put together on the stack.
const SMALL: usize = 384;
/// More than a record takes besides its key and value.
const OVERHEAD: usize = 128;

/// Passes `change`'s record to `emit`, in pieces to be joined.
#[inline]
pub(crate) fn encode(change: &Change<'_>, unix_offset: i64, emit: impl FnOnce(&[&[u8]])) {
    let (key, value, deadline) = match *change {
        Change::Stored { key, value, deadline } => (Some(key), Some(value), deadline.to_unix(unix_offset)),
        Change::Deadline { key, deadline } => (Some(key), None, deadline.to_unix(unix_offset)),
        Change::Removed { key, .. } => (Some(key), None, None),
        Change::Flushed => (None, None, None),
    };
    let opening: &[u8] = match (change, deadline) {
        (Change::Stored { .. }, None) => b"*3\r\n$3\r\nSET\r\n",
        (Change::Stored { .. }, Some(_)) => b"*5\r\n$3\r\nSET\r\n",
        (Change::Deadline { .. }, None) => b"*2\r\n$7\r\nPERSIST\r\n",
        (Change::Deadline { .. }, Some(_)) => b"*3\r\n$9\r\nPEXPIREAT\r\n",
        (Change::Removed { .. }, _) => b"*2\r\n$3\r\nDEL\r\n",
        (Change::Flushed, _) => b"*1\r\n$8\r\nFLUSHALL\r\n",
    };
    let payload = [key, value].map(Option::unwrap_or_default);
    let payload_len = payload[0].len() + payload[1].len();
    let is_small = payload_len <= SMALL;

    let mut text = Text { bytes: [0; SMALL + OVERHEAD], len: HEADER_LEN };
    text.push(opening);
    // Where the key and the value of a large record belong in its text.
    let mut gaps = [text.len; 2];
    for (argument, gap) in [key, value].into_iter().zip(&mut gaps) {
        *gap = text.len;
        if let Some(argument) = argument {
            text.push_length(argument.len());
            *gap = text.len;
            if is_small {
                text.push(argument);
            }
            text.push(b"\r\n");
        }
    }
    if let Some(deadline) = deadline {
        if value.is_some() {
            text.push(b"$4\r\nPXAT\r\n");
        }
        let mut digits = itoa::Buffer::new();
        // Redis refuses a time before 1970, and the key is just as dead at 1.
        let digits = digits.format(deadline.max(1)).as_bytes();
        text.push_length(digits.len());
        text.push(digits);
        text.push(b"\r\n");
    }

    if is_small {
        let command = &text.bytes[HEADER_LEN..text.len];
        let header = header(command.len(), crc_fast::crc32_iscsi(command));
        text.bytes[..HEADER_LEN].copy_from_slice(&header);
        return emit(&[&text.bytes[..text.len]]);
    }
    let head = &text.bytes[HEADER_LEN..gaps[0]];
    let (middle, tail) = (&text.bytes[gaps[0]..gaps[1]], &text.bytes[gaps[1]..text.len]);
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    for piece in [head, payload[0], middle, payload[1], tail] {
        digest.update(piece);
    }
    let header = header(text.len - HEADER_LEN + payload_len, digest.finalize() as u32);
    emit(&[&header, head, payload[0], middle, payload[1], tail]);
}

#[inline]
fn header(len: usize, checksum: u32) -> [u8; HEADER_LEN] {
    let mut header = *b"#00000000 00000000\r\n";
    header[1..9].copy_from_slice(&hex(len as u32));
    header[10..18].copy_from_slice(&hex(checksum));
    header
}

/// Eight digits at once: spreads the nibbles over bytes, and lifts those above 9 to letters.
#[inline]
fn hex(number: u32) -> [u8; 8] {
    const ONES: u64 = u64::MAX / 0xff;
    let mut digits = u64::from(number);
    digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
    digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
    digits = (digits | digits << 4) & (ONES * 0xf);
    let letters = ((digits + ONES * 6) >> 4) & ONES;
    (digits + ONES * u64::from(b'0') + letters * u64::from(b'a' - b'9' - 1)).to_be_bytes()
}

struct Text {
    bytes: [u8; SMALL + OVERHEAD],
    len: usize,
}

impl Text {
    #[inline(always)]
    fn push(&mut self, piece: &[u8]) {
        self.bytes[self.len..][..piece.len()].copy_from_slice(piece);
        self.len += piece.len();
    }

    #[inline(always)]
    fn push_length(&mut self, len: usize) {
        match len as u8 {
            ones if len < 10 => self.push(&[b'$', b'0' + ones, b'\r', b'\n']),
            both if len < 100 => self.push(&[b'$', b'0' + both / 10, b'0' + both % 10, b'\r', b'\n']),
            _ => {
                self.push(b"$");
                self.push(itoa::Buffer::new().format(len).as_bytes());
                self.push(b"\r\n");
            }
        }
    }
}

/// What a feed tells its replica between records. A log has none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    /// The replica now equals its primary as that was at this offset of its stream.
    Offset(u64),
    /// The replica fell behind the backlog, and the feed ends here.
    Restart,
}

impl Notice {
    pub(crate) fn line(self) -> Line<32> {
        match self {
            Self::Offset(offset) => Line::of(format_args!("#offset {offset}\r\n")),
            Self::Restart => Line::of("#restart\r\n"),
        }
    }
}
