//! Encodes records. This runs on every logged write, so it neither allocates nor formats.

use std::ops::Range;

use super::{GROUP_LINE_LEN, HEADER_LEN, len_of};
use crate::base::fallible::StackText;
use crate::engine::{Cause, Change};

/// A record with a key and value up to this size is *short*: it is put together on the stack.
const SHORT: usize = 384;
/// More than a record takes besides its key and value.
const OVERHEAD: usize = 128;

/// Where the numbers are in a header.
const LENGTH: Range<usize> = 1..9;
const CHECKSUM: Range<usize> = 10..18;
const BLANK_HEADER: &[u8; HEADER_LEN] = b"#-------- --------\r\n";

/// When a short record gets its checksum. A long one has it at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Checksum {
    Now,
    /// From [`seal`].
    Later,
}

/// An encoded change.
pub(crate) struct EncodedChange<'a> {
    /// To be joined. The first has all of the header.
    pub(crate) pieces: &'a [&'a [u8]],
    /// Where the key ends, if the record is short.
    key_end: Option<usize>,
}

impl<'a> EncodedChange<'a> {
    #[inline]
    pub(crate) fn short(text: &'a [&'a [u8]; 1], key_end: usize) -> Self {
        Self { pieces: text, key_end: Some(key_end) }
    }

    /// Its bytes and where its key ends, if it is short.
    #[inline]
    pub(crate) fn as_short(&self) -> Option<(&'a [u8], usize)> {
        self.key_end.map(|key_end| (self.pieces[0], key_end))
    }

    /// A record that never takes the place of its key's last one.
    pub(super) fn unmergeable(pieces: &'a [&'a [u8]]) -> Self {
        Self { pieces, key_end: None }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.len()).sum()
    }

    /// Replaces the record that `older` begins with, if both are short and have the same length, command and key.
    #[inline]
    pub(crate) fn overwrite(&self, older: &mut [u8]) -> bool {
        let Some((text, key_end)) = self.as_short() else { return false };
        let is_alike = older[LENGTH] == text[LENGTH] && older[HEADER_LEN..key_end] == text[HEADER_LEN..key_end];
        if is_alike {
            older[..text.len()].copy_from_slice(text);
        }
        is_alike
    }
}

/// Passes `change`'s record to `emit`.
#[inline]
pub(crate) fn encode(change: &Change<'_>, unix_offset: i64, checksum: Checksum, emit: impl FnOnce(&EncodedChange<'_>)) {
    let Change::Renamed { from, to, value, deadline } = *change else {
        return encode_command(change, unix_offset, checksum, emit);
    };
    encode_command(&Change::Stored { key: to, value, deadline }, unix_offset, Checksum::Later, |set| {
        encode_command(&Change::Removed { key: from, cause: Cause::Deleted }, unix_offset, Checksum::Later, |del| {
            encode_transaction([set, del], emit);
        });
    });
}

#[cold]
fn encode_transaction(records: [&EncodedChange<'_>; 2], emit: impl FnOnce(&EncodedChange<'_>)) {
    /// The pieces of a long record.
    const MOST: usize = 5;
    let mut pieces: [&[u8]; 2 * MOST + 3] = Default::default();
    (pieces[1], pieces[2 * MOST + 2]) = (b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n");
    for (record, places) in records.into_iter().zip(pieces[2..].chunks_mut(MOST)) {
        places[..record.pieces.len()].copy_from_slice(record.pieces);
        places[0] = &places[0][HEADER_LEN..];
    }
    let header = header_for(&pieces);
    pieces[0] = &header;
    emit(&EncodedChange::unmergeable(&pieces));
}

#[inline(always)]
fn encode_command(change: &Change<'_>, unix_offset: i64, checksum: Checksum, emit: impl FnOnce(&EncodedChange<'_>)) {
    let mut text = Text::new();
    text.push(BLANK_HEADER);
    let (key, value, deadline) = match *change {
        Change::Stored { key, value, deadline } | Change::Appended { key, value, deadline, .. } => {
            text.push(if deadline.is_set() { b"*5\r\n$3\r\nSET\r\n" } else { b"*3\r\n$3\r\nSET\r\n" });
            (Some(key), Some(value), deadline.to_unix(unix_offset))
        }
        Change::Deadline { key, deadline } => {
            text.push(if deadline.is_set() { b"*3\r\n$9\r\nPEXPIREAT\r\n" } else { b"*2\r\n$7\r\nPERSIST\r\n" });
            (Some(key), None, deadline.to_unix(unix_offset))
        }
        Change::Removed { key, .. } => {
            text.push(b"*2\r\n$3\r\nDEL\r\n");
            (Some(key), None, None)
        }
        Change::Flushed => {
            text.push(b"*1\r\n$8\r\nFLUSHALL\r\n");
            (None, None, None)
        }
        Change::Renamed { .. } => unreachable!("a rename is two commands"),
    };
    let payload = [key, value].map(Option::unwrap_or_default);
    let is_short = payload[0].len() + payload[1].len() <= SHORT;
    // Where the key and the value belong in the text.
    let gaps = [text.push_argument(key, is_short), text.push_argument(value, is_short)];
    if let Some(deadline) = deadline {
        if value.is_some() {
            text.push(b"$4\r\nPXAT\r\n");
        }
        text.push_time(deadline);
    }

    let text = &mut text.bytes[..text.len];
    if is_short {
        let len = hex((text.len() - HEADER_LEN) as u32);
        text[LENGTH].copy_from_slice(&len);
        if checksum == Checksum::Now {
            seal(text);
        }
        return emit(&EncodedChange::short(&[text], gaps[0] + payload[0].len()));
    }
    let (head, rest) = text.split_at_mut(gaps[0]);
    let (middle, tail) = rest.split_at(gaps[1] - gaps[0]);
    let header = header_for(&[&head[HEADER_LEN..], payload[0], middle, payload[1], tail]);
    head[..HEADER_LEN].copy_from_slice(&header);
    emit(&EncodedChange::unmergeable(&[head, payload[0], middle, payload[1], tail]));
}

pub(super) fn header_for(command: &[&[u8]]) -> [u8; HEADER_LEN] {
    let (mut header, len) = (*BLANK_HEADER, command.iter().map(|piece| piece.len()).sum::<usize>());
    let checksum = command.iter().fold(0, |checksum, piece| crc32c::crc32c_append(checksum, piece));
    header[LENGTH].copy_from_slice(&hex(len as u32));
    header[CHECKSUM].copy_from_slice(&hex(checksum));
    header
}

/// Fills in the checksums that whole records, and lines of groups among them, lack.
pub(crate) fn seal(mut records: &mut [u8]) {
    while let Some(len) = if records.starts_with(b"#group") { Some(GROUP_LINE_LEN) } else { len_of(records) } {
        let record;
        (record, records) = records.split_at_mut(len);
        if record[CHECKSUM] == BLANK_HEADER[CHECKSUM] {
            let checksum = hex(crc32c::crc32c(&record[HEADER_LEN..]));
            record[CHECKSUM].copy_from_slice(&checksum);
        }
    }
}

/// Opens a group of `len` bytes of records. As in a record, a damaged length contradicts its twin.
pub(crate) fn group_line(len: u32) -> [u8; GROUP_LINE_LEN] {
    let mut line = *b"#group ________ ________\r\n";
    line[7..15].copy_from_slice(&hex(len));
    line[16..24].copy_from_slice(&hex(!len));
    line
}

/// Eight digits at once: spreads the nibbles over bytes, and lifts those above 9 to letters.
#[inline]
pub(super) fn hex(number: u32) -> [u8; 8] {
    const ONES: u64 = u64::MAX / 0xff;
    let mut digits = u64::from(number);
    digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
    digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
    digits = (digits | digits << 4) & (ONES * 0xf);
    let letters = ((digits + ONES * 6) >> 4) & ONES;
    (digits + ONES * u64::from(b'0') + letters * u64::from(b'a' - b'9' - 1)).to_be_bytes()
}

pub(super) struct Text {
    bytes: [u8; SHORT + OVERHEAD],
    len: usize,
}

impl Text {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { bytes: [0; SHORT + OVERHEAD], len: 0 }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline(always)]
    pub(super) fn push_time(&mut self, unix_ms: i64) {
        // Redis refuses a time before 1970, and the key is just as dead at 1.
        self.push_argument(Some(itoa::Buffer::new().format(unix_ms.max(1)).as_bytes()), true);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, piece: &[u8]) {
        self.bytes[self.len..][..piece.len()].copy_from_slice(piece);
        self.len += piece.len();
    }

    /// Returns where the argument's own bytes are, or would be if it were `whole`.
    #[inline(always)]
    pub(super) fn push_argument(&mut self, argument: Option<&[u8]>, whole: bool) -> usize {
        let Some(argument) = argument else { return self.len };
        self.push_length(argument.len());
        let start = self.len;
        if whole {
            self.push(argument);
        }
        self.push(b"\r\n");
        start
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
    pub(crate) fn line(self) -> StackText<32> {
        match self {
            Self::Offset(offset) => StackText::of(format_args!("#offset {offset}\r\n")),
            Self::Restart => StackText::of("#restart\r\n"),
        }
    }
}
