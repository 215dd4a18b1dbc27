//! What only some entries need, in further words of their descriptor.
//!
//! ```text
//! +---------+--------+-----------+--------+  +---------+------------------+  +------------------+----------------+
//! | marks 7 | heat 2 | offset 23 | len 32 |  | moved 1 | idle deadline 63 |  | revalidate ms 32 | on error ms 32 |
//! +---------+--------+-----------+--------+  +---------+------------------+  +------------------+----------------+
//!   every descriptor                           with `time-to-idle`             if it may be served stale
//! ```
//!
//! The deadline in the header is always the TTL. So whatever does not know of these words, such as a
//! snapshot, sees a stale entry as expired, and never takes an idle deadline for a TTL.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{Draft, Entry, descriptor_offset};
use crate::base::clock::Deadline;

/// For how long after its TTL a load may answer with a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Staleness {
    /// While another caller refreshes it.
    pub(crate) revalidate_ms: u32,
    /// If the refresh fails.
    pub(crate) on_error_ms: u32,
}

impl Staleness {
    pub(crate) fn longest_ms(self) -> u32 {
        self.revalidate_ms.max(self.on_error_ms)
    }
}

/// What an entry stands for.
#[derive(Clone, Copy)]
pub(crate) enum EntryKind {
    Plain,
    MayGoStale(Staleness),
    /// The source has no such key. Only loads see the entry.
    NotFound,
}

/// The top bits of the descriptor. They never change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Marks(u64);

const IDLES: u64 = 1 << 63;
const MAY_GO_STALE: u64 = 1 << 62;
const NOT_FOUND: u64 = 1 << 61;
const COMPRESSED: u64 = 1 << 60;
const DICTIONARY_SHIFT: u32 = 57;
const DICTIONARY: u64 = (DICTIONARIES as u64 - 1) << DICTIONARY_SHIFT;

/// How many an entry can tell apart.
pub(crate) const DICTIONARIES: usize = 8;

/// In the idle word of an entry whose copy has taken its place.
const MOVED: u64 = 1 << 63;

impl Marks {
    pub(crate) const NONE: Self = Self(0);

    #[inline(always)]
    pub(crate) fn new(kind: EntryKind, idles: bool) -> Self {
        let of_kind = match kind {
            EntryKind::Plain => 0,
            EntryKind::MayGoStale(_) => MAY_GO_STALE,
            EntryKind::NotFound => NOT_FOUND,
        };
        Self(of_kind | if idles { IDLES } else { 0 })
    }

    #[inline(always)]
    pub(super) fn in_descriptor(descriptor: u64) -> Self {
        Self(descriptor & (IDLES | MAY_GO_STALE | NOT_FOUND | COMPRESSED | DICTIONARY))
    }

    #[inline(always)]
    pub(super) fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn has(self, marks: u64) -> bool {
        self.0 & marks != 0
    }

    /// A changed value is not the one that a loader allowed to be served stale, so that takes a new entry.
    #[inline(always)]
    pub(super) fn allow_appends(self) -> bool {
        !self.has(MAY_GO_STALE | NOT_FOUND | COMPRESSED)
    }

    /// `None` unless the value is compressed.
    #[inline(always)]
    pub(super) fn dictionary(self) -> Option<usize> {
        self.has(COMPRESSED).then_some(((self.0 & DICTIONARY) >> DICTIONARY_SHIFT) as usize)
    }

    pub(super) fn with_dictionary(self, number: Option<usize>) -> Self {
        let bits = number.map_or(0, |number| COMPRESSED | (number as u64) << DICTIONARY_SHIFT & DICTIONARY);
        Self(self.0 & !(COMPRESSED | DICTIONARY) | bits)
    }

    /// In bytes, with the further words.
    #[inline(always)]
    pub(super) fn descriptor_len(self) -> usize {
        size_of::<u64>() * (1 + usize::from(self.has(IDLES)) + usize::from(self.has(MAY_GO_STALE)))
    }
}

#[inline(always)]
fn deadline_in(idle_word: Option<&AtomicU64>) -> Deadline {
    idle_word.map_or(Deadline::NEVER, |word| Deadline(word.load(Relaxed) & !MOVED))
}

impl<'a> Entry<'a> {
    #[inline(always)]
    fn marks(self) -> Marks {
        self.layout().marks
    }

    #[inline(always)]
    pub(crate) fn has_marks(self) -> bool {
        self.marks() != Marks::NONE
    }

    #[inline(always)]
    pub(crate) fn is_not_found(self) -> bool {
        self.marks().has(NOT_FOUND)
    }

    /// The word that `mark`, which is `IDLES` or `MAY_GO_STALE`, adds to the descriptor.
    #[inline(always)]
    fn word_of(self, mark: u64) -> Option<&'a AtomicU64> {
        self.marks_and_word_of(mark).1
    }

    #[inline(always)]
    fn marks_and_word_of(self, mark: u64) -> (Marks, Option<&'a AtomicU64>) {
        let marks = self.marks();
        let position = 1 + usize::from(mark == MAY_GO_STALE && marks.has(IDLES));
        // SAFETY: the entry is laid out as its marks say, so its aligned descriptor has this word.
        let word = || unsafe { self.start().add(descriptor_offset(self.key_len())).cast().add(position).as_ref() };
        (marks, marks.has(mark).then(word))
    }

    pub(crate) fn staleness(self) -> Staleness {
        let word = self.word_of(MAY_GO_STALE).map_or(0, |word| word.load(Relaxed));
        Staleness { revalidate_ms: (word >> 32) as u32, on_error_ms: word as u32 }
    }

    /// When it expires unless it is used before.
    #[inline(always)]
    pub(crate) fn idle_deadline(self) -> Deadline {
        deadline_in(self.word_of(IDLES))
    }

    /// Until when its marks surely let it be read: its idle deadline, or 0 for a "not found".
    /// It is all that most hits need, in one look at the descriptor.
    #[inline(always)]
    pub(crate) fn readable_until(self) -> Deadline {
        match self.marks_and_word_of(IDLES) {
            (marks, _) if marks.has(NOT_FOUND) => Deadline(0),
            (_, word) => deadline_in(word),
        }
    }

    /// The earlier of its TTL and its idle deadline.
    #[inline]
    pub(crate) fn first_deadline(self) -> Deadline {
        self.deadline().min(self.idle_deadline())
    }

    /// Moves the idle deadline forward to `to`. False if the entry has moved, and its copy needs this instead.
    #[inline]
    pub(in crate::engine) fn put_off_idle_deadline(self, to: Deadline) -> bool {
        self.word_of(IDLES).is_none_or(|word| word.fetch_max(to.0, AcqRel) & MOVED == 0)
    }

    /// Passes on the uses that readers made of this entry while it was copied. `copy` is in the index already.
    #[inline]
    pub(in crate::engine) fn hand_over_to(self, copy: Entry<'_>) {
        self.word_of(IDLES).map(|word| copy.put_off_idle_deadline(Deadline(word.fetch_or(MOVED, AcqRel))));
    }
}

impl Draft<'_> {
    #[inline(always)]
    pub(crate) fn set_kind(&mut self, kind: EntryKind) {
        if let EntryKind::MayGoStale(Staleness { revalidate_ms, on_error_ms }) = kind {
            let packed = u64::from(revalidate_ms) << 32 | u64::from(on_error_ms);
            self.entry().word_of(MAY_GO_STALE).inspect(|word| word.store(packed, Relaxed));
        }
    }

    pub(crate) fn set_idle_deadline(&mut self, deadline: Deadline) {
        self.entry().word_of(IDLES).inspect(|word| word.store(deadline.0, Relaxed));
    }

    #[inline]
    pub(super) fn copy_marked_words(&mut self, original: Entry<'_>) {
        if original.has_marks() {
            self.set_kind(EntryKind::MayGoStale(original.staleness()));
            self.set_idle_deadline(original.idle_deadline());
        }
    }
}
