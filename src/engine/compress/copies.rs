//! The original bytes of a compressed value, for as long as a reader wants them.
//!
//! A copy comes from the host's allocator, so that a read needs no lane and works in a full cache. A standing
//! allowance pays for it. Once callers keep half of that, a read makes the entry plain again instead: that
//! needs only a hole, where a further copy would need whole pages, which held values can stand in the way of.

use std::ops::{Deref, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Compression;
use super::codec::Decoder;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::engine::entry::{Entry, Frame};
use crate::engine::heap::{Account, Charge, GRAIN, Ledger};
use crate::engine::{Engine, Halt, Shared, share};

const NO_COPY: Error = Error::AllocationFailed("a copy of a compressed value");
/// What the host's allocator and a value's handle add to a copy, about.
const OVERHEAD: usize = 128;
/// The hand may compress an entry again before the read that has expanded it, but not this often in a row.
const ATTEMPTS: usize = 8;

pub(super) struct Allowance {
    bytes: usize,
    used: AtomicUsize,
    /// Brief copies that exceed it.
    beyond: Charge,
}

impl Allowance {
    pub(super) fn new(bytes: usize, ledger: &Arc<Ledger>) -> Result<Arc<Self>> {
        Arc::try_new(Self { bytes, used: AtomicUsize::new(0), beyond: Charge::new(ledger, Account::Buffers) })
    }
}

/// For how long a copy is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Span {
    /// Within a call. A thread has one of these at a time, which the margin under the limit absorbs.
    Brief,
    /// Until the caller drops it.
    Kept,
}

/// The payment for one copy.
struct Receipt {
    allowance: Arc<Allowance>,
    bytes: usize,
    is_beyond: bool,
}

impl Receipt {
    fn new(allowance: &Arc<Allowance>, bytes: usize, span: Span) -> Result<Self> {
        // Kept copies leave half of the allowance to brief ones.
        let most = if span == Span::Kept { allowance.bytes / 2 } else { allowance.bytes };
        let within = |used| Some(used + bytes).filter(|&used| used <= most);
        let is_beyond = allowance.used.fetch_update(Relaxed, Relaxed, within).is_err();
        match span {
            Span::Kept if is_beyond => return Err(Error::MemoryHeld { bytes: allowance.used.load(Relaxed) }),
            Span::Brief if is_beyond => allowance.beyond.add(bytes),
            _ => {}
        }
        Ok(Self { allowance: allowance.clone(), bytes, is_beyond })
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        match self.is_beyond {
            true => self.allowance.beyond.subtract(self.bytes),
            false => _ = self.allowance.used.fetch_sub(self.bytes, Relaxed),
        }
    }
}

pub(crate) struct Expanded {
    bytes: Vec<u8>,
    /// Aligned as it would be in a plain entry.
    value: Range<usize>,
    _receipt: Receipt,
}

impl AsRef<[u8]> for Expanded {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[self.value.clone()]
    }
}

/// A value as it was written.
pub(crate) enum Original<'a> {
    InPlace(&'a [u8]),
    Copied(Expanded),
}

impl Deref for Original<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::InPlace(value) => value,
            Self::Copied(copy) => copy.as_ref(),
        }
    }
}

impl Engine {
    /// Shows `view` the entry's value, as a read of it.
    #[inline(always)]
    pub(crate) fn with_value<T>(&self, entry: Entry<'_>, view: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match entry.plain_value() {
            Some(value) => Ok(view(value)),
            None => self.with_copy(entry, view),
        }
    }

    #[cold]
    #[inline(never)]
    fn with_copy<T>(&self, entry: Entry<'_>, view: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.warm(entry);
        self.expand(entry, Span::Brief).map(|copy| view(copy.as_ref()))
    }

    /// The entry's value, for the cache's own use within a call.
    #[inline(always)]
    pub(crate) fn original<'a>(&self, entry: Entry<'a>) -> Result<Original<'a>> {
        match entry.plain_value() {
            Some(value) => Ok(Original::InPlace(value)),
            None => self.expand(entry, Span::Brief).map(Original::Copied),
        }
    }

    /// A compressed entry's value, for a caller to keep. See [`with_room_for_copy`](Self::with_room_for_copy).
    pub(crate) fn copy_to_keep(&self, entry: Entry<'_>) -> Result<Shared> {
        share(self.expand(entry, Span::Kept)?)
    }

    /// Runs `call`, which may ask for a [copy to keep](Self::copy_to_keep) of `key`'s value with a lock held. If that
    /// is refused, `call` must have changed nothing. The entry is then made plain, and it runs again.
    #[inline(always)]
    pub(crate) fn with_room_for_copy<T>(&self, key: &[u8], mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let mut attempts = 1;
        loop {
            match (call(), &self.compression) {
                (Err(Error::MemoryHeld { bytes }), Some(compression)) if attempts < ATTEMPTS => {
                    self.make_plain(compression, key, bytes)?;
                }
                (result, _) => return result,
            }
            attempts += 1;
        }
    }

    /// Makes the room for that as for a write. Callers keep `copies` bytes.
    #[cold]
    fn make_plain(&self, compression: &Compression, key: &[u8], copies: usize) -> Result<()> {
        let key = self.index.key(key);
        self.persevere(self.writer()?, Halt::Again, &[key], &mut |writer| writer.expand_now(compression, key)).map_err(
            |error| match error {
                Error::Full { .. } => Error::MemoryHeld { bytes: copies + self.pins.held_bytes() },
                error => error,
            },
        )
    }

    #[cold]
    fn expand(&self, entry: Entry<'_>, span: Span) -> Result<Expanded> {
        let (Some(compression), Some(frame)) = (&self.compression, entry.frame()) else { return Err(NO_COPY) };
        let (len, alignment, mut bytes) = (entry.value_len(), self.value_alignment.max(GRAIN), Vec::<u8>::new());
        let _receipt = Receipt::new(&compression.copies, len + alignment + OVERHEAD, span)?;
        bytes.try_reserve_exact(len + alignment).map_err(|_| NO_COPY)?;
        let start = bytes.as_ptr().addr().wrapping_neg() % alignment;
        bytes.resize(start + len, 0);
        self.decode(compression, frame, &mut bytes[start..])?;
        Ok(Expanded { bytes, value: start..start + len, _receipt })
    }

    pub(super) fn decode(&self, compression: &Compression, frame: Frame<'_>, value: &mut [u8]) -> Result<()> {
        // In a forked child, the threads that had the decoders are gone.
        let decode = |decoder: &mut Decoder| compression.dictionaries.decode(decoder, frame, value);
        let is_whole = compression.decoders.lend(|| self.check_process(), Decoder::new, decode)?;
        assert!(is_whole, "a compressed value does not decode");
        Ok(())
    }
}
