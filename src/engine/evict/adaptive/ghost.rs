//! A memory of recently evicted keys, at two and a half bytes for each resident one.
//!
//! Each word holds five slots, newest first, of `tag 9 | level 3`. Threads
//! overwrite each other's changes now and then, which only forgets a key.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::base::error::Result;
use crate::base::fallible::Arc;
use crate::base::os::cpu;
use crate::engine::heap::{Account, Ledger, Table};

const SLOT_BITS: u32 = 12;
const LEVEL_BITS: u32 = 3;
const SLOTS: u64 = (1 << (5 * SLOT_BITS)) - 1;
/// The lowest bit of each slot.
const ONES: u64 = SLOTS / ((1 << SLOT_BITS) - 1);
const TAG: u64 = (1 << (SLOT_BITS - LEVEL_BITS)) - 1;

pub(super) struct Ghost {
    words: Table<AtomicU64>,
    len: AtomicUsize,
    /// Until the first eviction the words are paid for, but not touched.
    in_use: AtomicBool,
}

fn words_for(keys: usize) -> usize {
    (keys * 5).div_ceil(16).min(u32::MAX as usize)
}

#[inline]
fn tag_of(hash: u64) -> u64 {
    ((hash >> 32) & TAG).max(1)
}

impl Ghost {
    pub(super) fn new(max_keys: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        let words = Table::reserve(words_for(max_keys), ledger, Account::Policy)?;
        Ok(Self { words, len: AtomicUsize::new(0), in_use: AtomicBool::new(false) })
    }

    /// A new length sends keys to other words, and so forgets them; hence the tolerance.
    /// True if the length suited already.
    pub(super) fn fit(&self, keys: usize) -> bool {
        let (len, wanted) = (self.len.load(Relaxed), words_for(keys));
        let is_in_use = self.in_use.load(Relaxed);
        let tolerance = if is_in_use { len / 8 } else { len / 64 };
        // Growing by steps keeps each one within the headroom under the limit.
        let next = wanted.min(len + len / 8 + 512);
        let fits = len.abs_diff(wanted) <= tolerance;
        if !fits && self.words.grow(next) {
            self.len.store(next, Relaxed);
            self.words.shrink(next);
            self.in_use.store(is_in_use && next > 0, Relaxed);
        }
        fits
    }

    pub(super) fn untouched_bytes(&self) -> usize {
        if self.in_use.load(Relaxed) { 0 } else { self.words.charged_bytes() }
    }

    #[inline(always)]
    fn word_of(&self, hash: u64) -> Option<&AtomicU64> {
        self.words.get((hash as u32 as usize * self.len.load(Relaxed)) >> 32)
    }

    #[inline(always)]
    fn word_in_use(&self, hash: u64) -> Option<&AtomicU64> {
        self.in_use.load(Relaxed).then(|| self.word_of(hash)).flatten()
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u64) {
        self.word_in_use(hash).map(cpu::prefetch_item);
    }

    #[inline(always)]
    pub(super) fn push(&self, hash: u64, level: usize) {
        if let Some(word) = self.word_of(hash).filter(|_| self.len.load(Relaxed) > 0) {
            word.store((word.load(Relaxed) << SLOT_BITS | tag_of(hash) << LEVEL_BITS | level as u64) & SLOTS, Relaxed);
            if !self.in_use.load(Relaxed) {
                self.in_use.store(true, Relaxed);
            }
        }
    }

    /// The level that the key had when it was evicted, if it is remembered. It then no longer is.
    #[inline(always)]
    pub(super) fn take(&self, hash: u64) -> Option<usize> {
        let word = self.word_in_use(hash)?;
        let slots = word.load(Relaxed);
        let differences = ((slots >> LEVEL_BITS) ^ (tag_of(hash) * ONES)) & (TAG * ONES);
        // Adding all ones to a tag carries out of it unless it is zero.
        let matches = !(differences + TAG * ONES) & ((TAG + 1) * ONES);
        let shift = std::num::NonZero::new(matches)?.trailing_zeros() - (SLOT_BITS - LEVEL_BITS);
        let newer = (1 << shift) - 1;
        word.store(slots & newer | slots >> SLOT_BITS & !newer, Relaxed);
        Some((slots >> shift) as usize % (1 << LEVEL_BITS))
    }
}
