//! Kinds of stored entries, so that tokens are not judged by a bulk load that nobody reads.
//!
//! Entries are of one kind if they agree in the key's prefix, and roughly in key length, size and TTL.
//! Each kind that turns up gets one of 24 numbers, and gives it back when its entries are gone.
//! Any further kinds share numbers.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

pub(super) const KINDS: usize = 24;
const SLOT_BITS: u32 = 10;

/// What the policy is told about a new key's entry.
#[derive(Clone, Copy)]
pub(crate) struct Newcomer<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) hash: u64,
    /// The bytes of its block.
    pub(crate) size: usize,
    pub(crate) ttl_millis: Option<u64>,
}

impl Newcomer<'_> {
    #[inline(always)]
    fn slot(&self) -> usize {
        let key_len = self.key.len().min(64) as u64 / 4;
        let size = u64::from((self.size | 1).ilog2() / 2);
        let ttl = self.ttl_millis.map_or(0, |millis| u64::from(1 + (millis | 1).ilog2() / 3));
        let mix = |bits: u64| bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mix(mix(prefix(self.key)).rotate_left(32) ^ (key_len << 16 | size << 8 | ttl)) >> (u64::BITS - SLOT_BITS))
            as usize
    }
}

/// The letters that a key starts with, if a colon follows them or there are eight. Otherwise 0: the first
/// bytes of a hash or a number would make a kind of every key.
#[inline(always)]
fn prefix(key: &[u8]) -> u64 {
    const ONES: u64 = u64::MAX / 0xff;
    let Some(&start) = key.first_chunk() else { return 0 };
    let start = u64::from_le_bytes(start);
    // Lower-case letters have the top bits 011. Mixed case is more likely to be Base64 than a word.
    let others = (start ^ (0x60 * ONES)) & (0xe0 * ONES);
    let bits = others.trailing_zeros() & !7;
    match start.checked_shr(bits) {
        None => start,
        Some(rest) if rest as u8 == b':' => start ^ rest << bits,
        Some(_) => 0,
    }
}

/// A set of kinds, with a bit for each number.
#[derive(Clone, Copy)]
pub(super) struct KindSet(pub(super) u32);

impl KindSet {
    #[inline(always)]
    pub(super) fn has(self, kind: usize) -> bool {
        self.0 >> kind & 1 != 0
    }
}

pub(super) struct Kinds {
    /// One more than the number of each slot's kind, or 0.
    numbers: [AtomicU8; 1 << SLOT_BITS],
    /// A bit for each number that no slot has.
    free: AtomicU32,
}

impl Kinds {
    pub(super) const fn new() -> Self {
        Self { numbers: [const { AtomicU8::new(0) }; _], free: AtomicU32::new((1 << KINDS) - 1) }
    }

    #[inline(always)]
    pub(super) fn number_of(&self, newcomer: &Newcomer<'_>) -> usize {
        let slot = newcomer.slot();
        self.numbers[slot].load(Relaxed).checked_sub(1).map_or_else(|| self.assign(slot), usize::from)
    }

    #[cold]
    fn assign(&self, slot: usize) -> usize {
        let free = self.free.fetch_update(Relaxed, Relaxed, |free| Some(free & free.checked_sub(1)?));
        let number = free.map_or(slot % KINDS, |free| free.trailing_zeros() as usize);
        self.numbers[slot].store(number as u8 + 1, Relaxed);
        number
    }

    pub(super) fn is_taken(&self, number: usize) -> bool {
        self.free.load(Relaxed) & 1 << number == 0
    }

    pub(super) fn release(&self, number: usize) {
        let slots = self.numbers.iter().filter(|slot| usize::from(slot.load(Relaxed)) == number + 1);
        slots.for_each(|slot| slot.store(0, Relaxed));
        self.free.fetch_or(1 << number, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_a_word_and_never_part_of_an_id() {
        assert_eq!(prefix(b"lock:12345"), prefix(b"lock:abcde"));
        assert_eq!(prefix(b"checkout_1"), prefix(b"checkout_2"));
        assert_ne!(prefix(b"lock:12345"), prefix(b"user:12345"));
        for id in ["ab12cd34ef", "12:34:56:78", "aGVsbG8gd29y", "a:1"] {
            assert_eq!(prefix(id.as_bytes()), 0, "{id}");
        }
    }
}
