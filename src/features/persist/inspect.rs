//! Looking into a snapshot or a log without a cache.

use std::path::Path;

use super::disk::Handle;
use super::file::{Consumer, Input, failed};
use super::format::rdb::Item;
use super::format::{Command, Scratch, Span};
use super::server_log;
use crate::base::error::Result;
use crate::base::fallible::try_to_string;
use crate::engine::MAX_VALUE_LEN;
use crate::engine::{MAX_KEY_LEN, footprint_of};

/// Resident bytes for each key in the index and its timers.
const INDEX_BYTES: u64 = 9;

/// One thing that a snapshot or a log holds. Deadlines are Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Record<'a> {
    /// A string in the snapshot.
    Entry { database: u64, key: &'a [u8], value_len: u64, deadline: Option<i64> },
    /// A key in the snapshot that is not a string.
    OtherType { database: u64 },
    /// A string in the snapshot whose key or value is longer than any cache takes.
    TooLarge { database: u64 },
    /// SET, in the log after the snapshot. A rename is this and then a `Delete`.
    Set { key: &'a [u8], value_len: u64, deadline: Option<i64> },
    /// An APPEND of `tail_len` bytes to a value of `old_len`. It does nothing to a value of another length.
    Append { key: &'a [u8], old_len: u64, tail_len: u64 },
    /// PEXPIREAT or, without a deadline, PERSIST.
    SetDeadline { key: &'a [u8], deadline: Option<i64> },
    /// DEL.
    Delete { key: &'a [u8] },
    /// FLUSHALL.
    Flush,
}

/// How a file that [`inspect`] has checked is laid out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileLayout {
    /// The snapshot's format and version, such as `REDIS0010`.
    pub header: String,
    /// Bytes of the snapshot.
    pub snapshot_bytes: u64,
    /// Bytes of whole records after it. A plain snapshot has none.
    pub record_bytes: u64,
    /// Bytes that a crash or a power cut left after those, which opening the log would cut off.
    pub torn_bytes: u64,
    /// Bytes after a plain snapshot that are not records, and that loading it ignores.
    pub ignored_bytes: u64,
}

/// Checks a snapshot or a log, and shows `visit` what it holds, in order.
///
/// It changes nothing, keeps no values, and may be used on the log of an open cache. If it fails,
/// what `visit` has seen cannot be trusted.
pub fn inspect(path: impl AsRef<Path>, visit: impl FnMut(Record<'_>)) -> Result<FileLayout> {
    if server_log::is_part_of_one(path.as_ref()) {
        return Err(server_log::refusal(path.as_ref()));
    }
    let handle = Handle::open_to_read(path.as_ref()).map_err(failed("open", path.as_ref()))?;
    let input = Input::new(&handle, None)?;
    let mut inspector = Inspector { scratch: Scratch::keeping_keys_of(MAX_KEY_LEN)?, visit };
    let (snapshot, snapshot_bytes) = input.read_snapshot(&mut inspector)?;
    let header = try_to_string(snapshot.header())?;
    let mut layout = FileLayout { header, snapshot_bytes, record_bytes: 0, torn_bytes: 0, ignored_bytes: 0 };
    if input.has_records_after(snapshot_bytes)? {
        let end = input.read_records(snapshot_bytes, &mut inspector)?.offset;
        (layout.record_bytes, layout.torn_bytes) = (end - snapshot_bytes, input.len - end);
    } else {
        layout.ignored_bytes = input.len - snapshot_bytes;
    }
    Ok(layout)
}

/// About how many resident bytes an entry takes in a cache: its block, and its share of the index
/// and of the holes.
pub fn estimated_footprint(key_len: usize, value_len: usize) -> u64 {
    footprint_of(key_len, value_len) as u64 + INDEX_BYTES
}

struct Inspector<F> {
    scratch: Scratch,
    visit: F,
}

impl<F: FnMut(Record<'_>)> Consumer for Inspector<F> {
    fn scratch(&mut self) -> &mut Scratch {
        self.scratch.clear();
        &mut self.scratch
    }

    fn item(&mut self, database: u64, item: Item) -> Result<()> {
        (self.visit)(match item {
            Item::OtherType => Record::OtherType { database },
            Item::String { key, value, deadline } => match self.scratch.get(key) {
                Some(key) if value.len() <= MAX_VALUE_LEN as u64 => {
                    Record::Entry { database, key, value_len: value.len(), deadline }
                }
                _ => Record::TooLarge { database },
            },
        });
        Ok(())
    }

    fn command(&mut self, command: Command) -> Result<()> {
        // A cache logs only keys that it took.
        let bytes = |key: Span| self.scratch.get(key).unwrap_or_default();
        let record = match command {
            Command::Set { key, value, deadline } => Record::Set { key: bytes(key), value_len: value.len(), deadline },
            Command::Append { key, tail, to } => {
                Record::Append { key: bytes(key), old_len: to.old_len, tail_len: tail.len() }
            }
            Command::SetDeadline { key, deadline } => Record::SetDeadline { key: bytes(key), deadline },
            Command::Delete { key } => Record::Delete { key: bytes(key) },
            Command::Rename { from, key, value, deadline } => {
                (self.visit)(Record::Set { key: bytes(key), value_len: value.len(), deadline });
                Record::Delete { key: bytes(from) }
            }
            Command::Flush => Record::Flush,
        };
        (self.visit)(record);
        Ok(())
    }
}
