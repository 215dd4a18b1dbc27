//! One cache line of the index.
//!
//! ```text
//! 0           12                 16                                   64
//! +-----------+------------------+------------------------------------+
//! | 12 tags   | link 31 | lock 1 | 6 words of two 32-bit references   |
//! +-----------+------------------+------------------------------------+
//! ```
//!
//! A narrow reference is an entry's offset in the heap, in units of 16 bytes,
//! and reaches 64 GiB. An entry beyond that gets a wide one, which takes both
//! halves of a word. So small caches pay five bytes a slot, and large ones work.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::tags::{FILLER, FREE, SLOTS, Slots, Tags};
use crate::fallible::Arc;
use crate::heap::Space;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::atomic::{AtomicU32, AtomicU64};
use crate::os::region::Zeroable;

const LOCKED: u32 = 1;
const UNIT: usize = 16;
/// Words from here up are one wide reference. No narrow one starts with these bits.
const WIDE: u64 = 0xffff << 48;

#[derive(Clone, Copy)]
pub(super) enum Reference {
    Narrow(u32),
    Wide(u64),
}

/// Converts between references and addresses.
pub(super) struct References {
    base: NonNull<u8>,
    pub(super) reach: usize,
    _space: Arc<Space>,
}

// SAFETY: `base` is only used for arithmetic here.
unsafe impl Send for References {}
// SAFETY: as above.
unsafe impl Sync for References {}

impl References {
    pub(super) fn new(space: Arc<Space>) -> Self {
        Self { base: space.base(), reach: (WIDE >> 32) as usize * UNIT, _space: space }
    }

    #[inline]
    pub(super) fn encode(&self, start: NonNull<u8>) -> Reference {
        let offset = start.addr().get() - self.base.addr().get();
        let units = (offset / UNIT) as u64;
        if offset < self.reach { Reference::Narrow(units as u32) } else { Reference::Wide(WIDE | units) }
    }

    /// What `slot` refers to, given the word that it shares with its partner.
    #[inline]
    pub(super) fn decode(&self, word: u64, slot: usize) -> Option<NonNull<u8>> {
        let units = if word >= WIDE { word - WIDE } else { u64::from((word >> (slot % 2 * 32)) as u32) };
        // SAFETY: the word was encoded from an address in the space, which `self` keeps mapped.
        (units != 0).then(|| unsafe { self.base.add(units as usize * UNIT) })
    }
}

impl References {
    /// Whether `test` holds for an address in `line`. It is asked about free slots too,
    /// with an address below every entry: that is quicker than finding out which they are.
    #[inline]
    pub(super) fn any_in(&self, line: &Line, test: impl Fn(usize) -> bool) -> bool {
        let test = |units: u64| test(self.base.addr().get() + units as usize * UNIT);
        line.words.iter().map(|word| word.load(Relaxed)).fold(false, |any, word| {
            any | if word >= WIDE { test(word - WIDE) } else { test(word >> 32) | test(word & 0xffff_ffff) }
        })
    }
}

/// Anyone may read a line. Only the holder of its bucket's lock may change it.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Line {
    low_tags: AtomicU64,
    high_tags: AtomicU32,
    control: AtomicU32,
    words: [AtomicU64; SLOTS / 2],
}

// SAFETY: atomic integers alone.
unsafe impl Zeroable for Line {}

#[cfg(not(all(test, feature = "loom")))]
const _: () = assert!(size_of::<Line>() == crate::os::cpu::CACHE_LINE);

impl Line {
    #[inline]
    pub(super) fn tags(&self) -> Tags {
        Tags(self.low_tags.load(Acquire), self.high_tags.load(Acquire))
    }

    #[inline]
    pub(super) fn occupied(&self) -> Slots {
        let tags = self.tags();
        Slots::neither(tags.matching(FREE), tags.matching(FILLER))
    }

    #[inline]
    pub(super) fn word(&self, slot: usize) -> u64 {
        self.words[slot / 2].load(Acquire)
    }

    /// The number of the next overflow line, from 1; 0 if there is none.
    #[inline]
    pub(super) fn link(&self) -> u32 {
        self.control.load(Acquire) >> 1
    }

    pub(super) fn set_link(&self, link: u32) {
        self.control.store(link << 1 | self.control.load(Relaxed) & LOCKED, Release);
    }

    #[inline]
    pub(super) fn try_lock(&self) -> bool {
        let control = self.control.load(Relaxed);
        control & LOCKED == 0 && self.control.compare_exchange(control, control | LOCKED, Acquire, Relaxed).is_ok()
    }

    #[inline]
    pub(super) fn unlock(&self) {
        self.control.store(self.control.load(Relaxed) & !LOCKED, Release);
    }

    #[inline]
    fn set_tag(&self, slot: usize, tag: u8) {
        let shift = slot % 8 * 8;
        if slot < 8 {
            self.low_tags.store(self.low_tags.load(Relaxed) & !(0xff << shift) | u64::from(tag) << shift, Release);
        } else {
            self.high_tags.store(self.high_tags.load(Relaxed) & !(0xff << shift) | u32::from(tag) << shift, Release);
        }
    }

    /// A free slot that can take `reference`.
    #[inline]
    pub(super) fn room_for(&self, reference: Reference) -> Option<usize> {
        let mut free = self.tags().matching(FREE);
        match reference {
            Reference::Narrow(_) => free.next(),
            Reference::Wide(_) => free.whole_pairs().next(),
        }
    }

    /// The tag goes first, so that the entry appears to all readers at one moment: when the word does.
    #[inline]
    pub(super) fn fill(&self, slot: usize, tag: u8, reference: Reference) {
        self.set_tag(slot, tag);
        self.point(slot, reference);
    }

    /// The word goes first, for the same reason.
    #[inline]
    pub(super) fn clear(&self, slot: usize) {
        self.point(slot, Reference::Narrow(0));
        self.set_tag(slot, FREE);
    }

    /// Changes what `slot` refers to, in one store. For a wide reference its partner must be unoccupied.
    #[inline]
    pub(super) fn point(&self, slot: usize, reference: Reference) {
        let (word, partner) = (&self.words[slot / 2], slot ^ 1);
        let (old, shift) = (word.load(Relaxed), slot % 2 * 32);
        match reference {
            Reference::Narrow(units) if old < WIDE => {
                word.store(old & !(0xffff_ffff << shift) | u64::from(units) << shift, Release);
            }
            Reference::Narrow(units) => {
                word.store(u64::from(units) << shift, Release);
                self.set_tag(partner, FREE);
            }
            Reference::Wide(bits) => {
                self.set_tag(partner, FILLER);
                word.store(bits, Release);
            }
        }
    }
}
