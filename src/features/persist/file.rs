//! Reading a snapshot or a log from a file, and saying what is wrong with it.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;

use super::disk::Handle;
use super::format::rdb::{self, Item};
use super::format::record::{self, Decoded};
use super::format::{Command, Fault, LOG_PREAMBLE_LEN, Preamble, Problem, Scratch, Source};
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, NO_MEMORY, message};
use crate::base::os::file::reason;
use crate::engine::{Buffer, Engine};

/// Receives what a file holds.
pub(super) trait Consumer {
    /// Where the strings of the next item or command go.
    fn scratch(&mut self) -> &mut Scratch;

    fn item(&mut self, database: u64, item: Item) -> Result<()>;

    fn command(&mut self, command: Command) -> Result<()>;
}

pub(super) struct Input<'a> {
    handle: &'a Handle,
    engine: Option<&'a Arc<Engine>>,
    pub(super) len: u64,
    pub(super) preamble: Preamble,
}

/// Where a log's whole records and groups end.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) offset: u64,
    /// Whether more than an unfinished record and zeros follow, so that the rest may hold later records.
    pub(super) is_garbled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    All,
    UpToUnsyncedGroup,
}

/// Keeps nothing.
struct Discard(Scratch);

impl Consumer for Discard {
    fn scratch(&mut self) -> &mut Scratch {
        &mut self.0
    }

    fn item(&mut self, _: u64, _: Item) -> Result<()> {
        Ok(())
    }

    fn command(&mut self, _: Command) -> Result<()> {
        Ok(())
    }
}

impl<'a> Input<'a> {
    pub(super) fn new(handle: &'a Handle, engine: Option<&'a Arc<Engine>>) -> Result<Self> {
        let len = handle.len().map_err(failed("read", handle.path()))?;
        let input = Self { handle, engine, len, preamble: Preamble::Foreign };
        match Preamble::of(input.peek(0, &mut [0; LOG_PREAMBLE_LEN])?) {
            Preamble::UnknownLog => {
                Err(input.explain(&Fault::unsupported(0, "its log format is newer than version 2")))
            }
            preamble => Ok(Self { preamble, ..input }),
        }
    }

    pub(super) fn path(&self) -> &Path {
        self.handle.path()
    }

    /// As much of the file from `offset` on as fits `buffer`.
    fn peek<'b>(&self, offset: u64, buffer: &'b mut [u8]) -> Result<&'b [u8]> {
        let len = (self.len - offset).min(buffer.len() as u64) as usize;
        self.handle.reader(offset, self.len).read_exact(&mut buffer[..len]).map_err(failed("read", self.path()))?;
        Ok(&buffer[..len])
    }

    /// Whether a log goes on after the snapshot that ends at `end`. Servers ignore any other bytes there.
    pub(super) fn has_records_after(&self, end: u64) -> Result<bool> {
        let mut buffer = [0; 16];
        let next = self.peek(end, &mut buffer)?;
        Ok(!next.is_empty() && (self.preamble.is_log() || record::begins_here(next) || rdb::is_servers_log(next)))
    }

    fn source(&self, offset: u64, end: u64) -> Result<Source<impl Read>> {
        Ok(Source::new(self.handle.reader(offset, end), Buffer::for_transit(self.engine, 0)?, offset))
    }

    /// Fills `buffer` with the bytes from `offset` on.
    pub(super) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.handle.reader(offset, self.len).read_exact(buffer).map_err(failed("read", self.path()))
    }

    pub(super) fn explain(&self, fault: &Fault) -> Error {
        explain(self.handle.path().display(), fault)
    }

    /// Reads the snapshot that the file begins with. Returns its reader and its length.
    pub(super) fn read_snapshot(&self, consumer: &mut impl Consumer) -> Result<(rdb::Reader, u64)> {
        let mut source = self.source(0, self.len)?;
        let mut reader = rdb::Reader::start(&mut source).map_err(|fault| self.explain(&fault))?;
        while let Some(item) = reader.next(&mut source, consumer.scratch()).map_err(|fault| self.explain(&fault))? {
            consumer.item(reader.database(), item)?;
        }
        Ok((reader, source.offset()))
    }

    /// Reads the records from `start` on, up to the last whole one or whole group.
    ///
    /// A crash can leave a record unfinished, and a power cut can leave zeros where bytes never
    /// reached the disk. No record ends in a zero, so without its zeros the second looks like the
    /// first. After the synced length a power cut can leave any bytes at all. Anything else is damage.
    pub(super) fn read_records(&self, start: u64, consumer: &mut impl Consumer) -> Result<End> {
        let end = self.end_without_zeros(start)?;
        // Without a synced length, any of the log may have been synced.
        let synced_len = if let Preamble::Log { synced_len } = self.preamble { synced_len } else { u64::MAX };
        let synced = self.read_between(start, end, synced_len, Pass::UpToUnsyncedGroup, consumer)?;
        if synced.offset == end || synced.offset < synced_len || synced.is_garbled {
            return Ok(synced);
        }
        // A group counts whole or not at all, so none of it may be applied before all of it has been checked.
        let mut discard = Discard(Scratch::keeping_keys_of(0)?);
        let checked = self.read_between(synced.offset, end, synced_len, Pass::All, &mut discard)?;
        self.read_between(synced.offset, checked.offset, u64::MAX, Pass::All, consumer).map(|_| checked)
    }

    fn read_between(
        &self,
        start: u64,
        end: u64,
        synced_len: u64,
        pass: Pass,
        consumer: &mut impl Consumer,
    ) -> Result<End> {
        let (mut source, mut whole, mut group_end) = (self.source(start, end)?, start, start);
        loop {
            if source.offset() >= group_end {
                whole = source.offset();
            }
            let so_far = End { offset: whole, is_garbled: false };
            let fault = match record::read(&mut source, consumer.scratch()) {
                Ok(Some(Decoded::Group(len))) => {
                    group_end = source.offset() + u64::from(len);
                    if group_end > end || (pass == Pass::UpToUnsyncedGroup && whole >= synced_len) {
                        return Ok(so_far);
                    }
                    continue;
                }
                Ok(Some(Decoded::Command(command))) => {
                    consumer.command(command)?;
                    continue;
                }
                Ok(Some(Decoded::Notice(_))) => Fault::damaged(whole, "a line that only a replica's feed has"),
                Ok(None) => return Ok(so_far),
                Err(fault) => fault,
            };
            return match &fault.problem {
                Problem::Cut if whole >= group_end => Ok(so_far),
                Problem::Cut | Problem::Damaged(_) | Problem::Unsupported(_) if whole >= synced_len => {
                    Ok(End { is_garbled: true, ..so_far })
                }
                Problem::Damaged(reason) => {
                    let reason = message!("{reason}; to go on with what comes before, cut the file to {whole} bytes");
                    Err(self.explain(&Fault::damaged(fault.offset, reason)))
                }
                _ => Err(self.explain(&fault)),
            };
        }
    }

    fn end_without_zeros(&self, start: u64) -> Result<u64> {
        let mut buffer = Buffer::for_transit(self.engine, 0)?.filled();
        let mut end = self.len;
        while end > start {
            let from = end.saturating_sub(buffer.len() as u64).max(start);
            let block = &mut buffer[..(end - from) as usize];
            self.handle.reader(from, end).read_exact(block).map_err(failed("read", self.handle.path()))?;
            if let Some(last) = block.iter().rposition(|&byte| byte != 0) {
                return Ok(from + last as u64 + 1);
            }
            end = from;
        }
        Ok(start)
    }
}

/// The error for a fault in `subject`: a file's name, or the feed.
pub(crate) fn explain(subject: impl Display, Fault { offset, problem }: &Fault) -> Error {
    let offset = *offset;
    match problem {
        Problem::Cut => Error::Damaged { offset, message: message!("{subject} is cut short at byte {offset}") },
        Problem::Damaged(reason) => {
            Error::Damaged { offset, message: message!("{subject} is damaged at byte {offset}: {reason}") }
        }
        Problem::Unsupported(reason) => Error::UnsupportedFormat {
            offset,
            message: message!("{subject} cannot be used, at byte {offset}: {reason}"),
        },
        Problem::Io(error) => io_error(format_args!("read {subject} at byte {offset}"), error),
        Problem::Untold => NO_MEMORY,
    }
}

/// Explains a failure to `action` the file at `path`.
pub(super) fn failed<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + Copy + 'a {
    move |error| io_error(format_args!("{action} {}", path.display()), &error)
}

/// Explains a failure to do `action`.
pub(crate) fn io_error(action: impl Display, error: &io::Error) -> Error {
    match (error.kind(), error.raw_os_error()) {
        (io::ErrorKind::OutOfMemory, None) => NO_MEMORY,
        (kind, _) => Error::Io { kind, message: message!("cannot {action}: {}", reason(error)) },
    }
}
