//! One cache line of the index.
//!
//! ```text
//! 0           12                 16                                   64
//! +-----------+------------------+------------------------------------+
//! | 12 tags   | link 31 | lock 1 | 6 words of two 32-bit references   |
//! +-----------+------------------+------------------------------------+
//! ```
//!
//! A narrow reference is an entry's offset in the heap, in units of 8 bytes,
//! and reaches 32 GiB. An entry beyond that gets a wide one, which takes both
//! halves of a word. So small caches pay five bytes a slot, and large ones work.

#![allow(unsafe_code)]

use std::hint::cold_path;
use std::ptr::NonNull;

use super::tags::{FILLER, FREE, SLOTS, Slots, Tags};
use crate::base::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::os::atomic::{AtomicU32, AtomicU64};
use crate::base::os::region::Zeroable;
use crate::engine::heap::{self, Space};

const LOCKED: u32 = 1;
const UNIT: usize = heap::GRAIN;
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
}

// SAFETY: `base` is only used for arithmetic here.
unsafe impl Send for References {}
// SAFETY: as above.
unsafe impl Sync for References {}

impl References {
    pub(super) fn new(space: &'static Space) -> Self {
        Self { base: space.base(), reach: (WIDE >> 32) as usize * UNIT }
    }

    #[inline]
    pub(super) fn encode(&self, start: NonNull<u8>) -> Reference {
        let offset = start.addr().get() - self.base.addr().get();
        let units = (offset / UNIT) as u64;
        if offset < self.reach {
            return Reference::Narrow(units as u32);
        }
        cold_path();
        Reference::Wide(WIDE | units)
    }

    /// What `slot` refers to, given the word that it shares with its partner.
    #[inline(always)]
    pub(super) fn decode(&self, word: u64, slot: usize) -> Option<NonNull<u8>> {
        let units = if word < WIDE {
            u64::from(word.wrapping_shr(slot as u32 * 32) as u32)
        } else {
            cold_path();
            word - WIDE
        };
        (units != 0).then(|| self.address(units))
    }

    #[inline(always)]
    fn address(&self, units: u64) -> NonNull<u8> {
        // SAFETY: the base is not null, and what a line holds is far too small to wrap around.
        unsafe { NonNull::new_unchecked(self.base.as_ptr().wrapping_add(units as usize * UNIT)) }
    }

    /// Shows `visit` each occupied slot of `line`, until it returns something.
    /// Unless the bucket is locked, an address may be stale, or below every entry.
    #[inline(always)]
    pub(super) fn find_in<T>(&self, line: &Line, mut visit: impl FnMut(usize, NonNull<u8>) -> Option<T>) -> Option<T> {
        let mut halves = [[0; 2]; SLOTS / 2];
        for (halves, word) in halves.iter_mut().zip(&line.words) {
            let word = word.load(Relaxed);
            *halves = [word as u32, (word >> 32) as u32];
        }
        let tags = line.tags();
        let has_wide = !tags.matching(FILLER).is_empty();
        for slot in tags.occupied() {
            let start = if has_wide {
                cold_path();
                self.decode(line.word(slot), slot).unwrap_or(self.base)
            } else {
                self.address(halves.as_flattened()[slot].into())
            };
            if let found @ Some(_) = visit(slot, start) {
                return found;
            }
        }
        None
    }
}

/// Anyone may read a line. Only the holder of its bucket's lock may change it.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Line {
    tags: [AtomicU32; SLOTS / 4],
    control: AtomicU32,
    words: [AtomicU64; SLOTS / 2],
}

// SAFETY: atomic integers alone.
unsafe impl Zeroable for Line {}

#[cfg(not(all(test, feature = "loom")))]
const _: () = assert!(size_of::<Line>() == crate::base::os::cpu::CACHE_LINE);

impl Line {
    /// Three loads: one of a vector would have to wait for the store that has just taken the lock beside them.
    #[inline(always)]
    pub(super) fn tags(&self) -> Tags {
        Tags([self.tags[0].load(Acquire), self.tags[1].load(Acquire), self.tags[2].load(Acquire)])
    }

    #[inline(always)]
    fn set_tag(&self, slot: usize, tag: u8) {
        let (four, shift) = (&self.tags[slot / 4], slot % 4 * 8);
        four.store(four.load(Relaxed) & !(0xff << shift) | u32::from(tag) << shift, Release);
    }

    /// The slots whose tag is that of `hash`, for a thread that has not just written the line.
    #[inline(always)]
    pub(super) fn matching_unlocked(&self, hash: u64) -> Slots {
        #[cfg(all(target_arch = "x86_64", not(all(test, feature = "loom"))))]
        {
            let tags;
            // SAFETY: a line starts with 16 aligned bytes. Rust has no atomic vector load; on x86-64 this one does
            // nothing that an acquiring load of each word could not, and the compiler moves no access across it.
            unsafe {
                std::arch::asm!("movdqa {}, [{}]", out(xmm_reg) tags, in(reg) self, options(nostack, preserves_flags))
            };
            super::tags::matching_hash_in(tags, hash)
        }
        #[cfg(not(all(target_arch = "x86_64", not(all(test, feature = "loom")))))]
        self.tags().matching_hash(hash)
    }

    /// Where the references of `slot` and its partner are.
    #[inline(always)]
    pub(super) fn cell(&self, slot: usize) -> &AtomicU64 {
        &self.words[slot / 2]
    }

    #[inline(always)]
    pub(super) fn word(&self, slot: usize) -> u64 {
        self.cell(slot).load(Acquire)
    }

    #[inline(always)]
    pub(super) fn is_narrow(&self, slot: usize) -> bool {
        self.word(slot) < WIDE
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
    #[inline(always)]
    pub(super) fn fill(&self, slot: usize, tag: u8, reference: Reference) {
        self.set_tag(slot, tag);
        self.point(slot, reference);
    }

    /// The word goes first, for the same reason.
    #[inline(always)]
    pub(super) fn clear(&self, slot: usize) {
        self.point(slot, Reference::Narrow(0));
        self.set_tag(slot, FREE);
    }

    /// Changes what `slot` refers to, in one store. For a wide reference its partner must be unoccupied.
    #[inline(always)]
    pub(super) fn point(&self, slot: usize, reference: Reference) {
        let (word, shift) = (&self.words[slot / 2], slot % 2 * 32);
        match (reference, word.load(Relaxed)) {
            (Reference::Narrow(units), old @ ..WIDE) => {
                word.store(old & !(0xffff_ffff << shift) | u64::from(units) << shift, Release);
            }
            (Reference::Narrow(units), _) => self.make_narrow(slot, u64::from(units) << shift),
            (Reference::Wide(bits), _) => self.make_wide(slot, bits),
        }
    }

    #[cold]
    fn make_narrow(&self, slot: usize, bits: u64) {
        self.words[slot / 2].store(bits, Release);
        self.set_tag(slot ^ 1, FREE);
    }

    #[cold]
    fn make_wide(&self, slot: usize, bits: u64) {
        self.set_tag(slot ^ 1, FILLER);
        self.words[slot / 2].store(bits, Release);
    }
}
