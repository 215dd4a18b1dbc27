//! Decoded changes, and the scratch space that holds their keys and values.

use std::io::Read;

use super::record::Extension;
use super::source::{Parsed, Source};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::engine::MAX_KEY_LEN;
use crate::engine::{Buffer, Engine};

/// A change read from a snapshot, log or feed. Deadlines are Unix milliseconds.
#[derive(Clone, Copy)]
pub(crate) enum Command {
    Set { key: Span, value: Span, deadline: Option<i64> },
    Append { key: Span, tail: Span, to: Extension },
    SetDeadline { key: Span, deadline: Option<i64> },
    Delete { key: Span },
    Rename { from: Span, key: Span, value: Span, deadline: Option<i64> },
    Flush,
}

impl Command {
    #[inline]
    pub(crate) fn key(&self) -> Option<Span> {
        match *self {
            Self::Set { key, .. }
            | Self::Append { key, .. }
            | Self::SetDeadline { key, .. }
            | Self::Delete { key }
            | Self::Rename { key, .. } => Some(key),
            Self::Flush => None,
        }
    }
}

/// A string that was read, and its place in the [`Scratch`] if it was kept.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: Option<usize>,
    len: u64,
    /// Where it is in the input, if it was left there to be read again.
    offset: Option<u64>,
}

impl Span {
    pub(crate) fn len(self) -> u64 {
        self.len
    }

    pub(crate) fn offset_in_input(self) -> Option<u64> {
        self.offset
    }
}

/// Holds the strings of a batch of commands. It grows only as their bytes arrive, and passes over
/// a string that is too long, or that the memory limit has no room for.
pub(crate) struct Scratch {
    bytes: Buffer,
    max_key_len: usize,
    max_value_len: usize,
    /// The room that a batch is meant to fit in, and the most that is kept for the next one.
    usual_capacity: usize,
    kept_capacity: usize,
    /// Whether a string was passed over because the system, and not the limit, refused the room.
    is_starved: bool,
    /// Whether a long value is left in the input. Kept here as well as in its entry, it would need its room twice.
    pub(crate) leaves_long_values: bool,
}

impl Scratch {
    /// Keeps what `engine` could store, within its limit.
    pub(crate) fn for_cache(engine: &Arc<Engine>) -> Result<Self> {
        let bytes = Buffer::for_transit(Some(engine), 2 * MAX_KEY_LEN + engine.max_value())?;
        let mut scratch = Self::new(bytes, MAX_KEY_LEN, engine.max_value());
        scratch.kept_capacity = scratch.usual_capacity.max(engine.limit().min(1 << 30) / 128);
        Ok(scratch)
    }

    /// Keeps keys of up to `max_key_len` bytes, and no values.
    pub(crate) fn keeping_keys_of(max_key_len: usize) -> Result<Self> {
        Ok(Self::new(Buffer::for_transit(None, 2 * max_key_len)?, max_key_len, 0))
    }

    fn new(bytes: Buffer, max_key_len: usize, max_value_len: usize) -> Self {
        let capacity = bytes.capacity();
        Self {
            usual_capacity: capacity,
            kept_capacity: capacity,
            bytes,
            max_key_len,
            max_value_len,
            is_starved: false,
            leaves_long_values: false,
        }
    }

    pub(super) fn max_key_len(&self) -> usize {
        self.max_key_len
    }

    pub(super) fn max_value_len(&self) -> usize {
        self.max_value_len
    }

    /// Whether the batch should end here, so that only a large string makes the space grow.
    #[inline]
    pub(crate) fn is_filling_up(&self) -> bool {
        self.bytes.len() > self.usual_capacity / 2
    }

    #[inline]
    pub(crate) fn get(&self, span: Span) -> Option<&[u8]> {
        span.start.map(|start| &self.bytes[start..][..span.len as usize])
    }

    /// Fails if a string that should have been kept was not, which must not pass for one that is too large.
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_starved { Err(Error::AllocationFailed("a buffer")) } else { Ok(()) }
    }

    /// Ends the life of every span.
    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(self.kept_capacity);
    }

    /// Begins a string that claims `len` bytes, to be kept if that is at most `keep`.
    #[inline]
    pub(super) fn fill(&mut self, len: u64, keep: usize) -> Filling<'_> {
        let start = (len <= keep as u64).then_some(self.bytes.len());
        Filling { bytes: &mut self.bytes, is_starved: &mut self.is_starved, span: Span { start, len, offset: None } }
    }

    #[inline(always)]
    pub(super) fn copy<R: Read>(&mut self, source: &mut Source<R>, len: u64, keep: usize) -> Parsed<Span> {
        let is_kept = len <= keep as u64;
        if (!is_kept || len <= self.bytes.spare() as u64)
            && let Some(bytes) = source.take_buffered(len)
        {
            let start = is_kept.then_some(self.bytes.len());
            start.inspect(|_| self.bytes.push(bytes));
            return Ok(Span { start, len, offset: None });
        }
        self.copy_in_pieces(source, len, keep)
    }

    #[cold]
    fn copy_in_pieces<R: Read>(&mut self, source: &mut Source<R>, len: u64, keep: usize) -> Parsed<Span> {
        let is_value = keep > self.max_key_len;
        if self.leaves_long_values && is_value && (self.bytes.spare() as u64 + 1..=keep as u64).contains(&len) {
            let offset = Some(source.offset());
            return source.skip(len).map(|()| Span { start: None, len, offset });
        }
        let mut out = self.fill(len, keep);
        source.pieces(len, |piece| out.push(piece))?;
        Ok(out.finish())
    }
}

/// A string on its way into the [`Scratch`]. It must be given exactly its length in bytes.
pub(super) struct Filling<'a> {
    bytes: &'a mut Buffer,
    is_starved: &'a mut bool,
    span: Span,
}

impl Filling<'_> {
    pub(super) fn len(&self) -> u64 {
        self.span.len
    }

    #[inline]
    pub(super) fn push(&mut self, piece: &[u8]) {
        if self.make_room(piece.len()) {
            self.bytes.push(piece);
        }
    }

    /// Appends `len` bytes from `distance` back; they may overlap what they produce.
    pub(super) fn repeat(&mut self, distance: usize, len: usize) {
        if self.make_room(len) {
            self.bytes.repeat(distance, len);
        }
    }

    pub(super) fn finish(self) -> Span {
        self.span
    }

    #[inline]
    fn make_room(&mut self, more: usize) -> bool {
        let Some(start) = self.span.start else { return false };
        if self.bytes.spare() < more {
            // Doubles, but never past the string's claimed end.
            let end = start + self.span.len as usize;
            let capacity = (2 * self.bytes.len()).min(end).max(self.bytes.len() + more);
            if let Err(error) = self.bytes.grow_to(capacity) {
                *self.is_starved |= matches!(error, Error::AllocationFailed(_));
                self.span.start = None;
            }
        }
        self.span.start.is_some()
    }
}
