//! The best candidates seen so far, kept from one eviction to the next.

use std::sync::atomic::Ordering::Relaxed;

use crate::base::policy::POOL_SIZE;
use crate::engine::entry::{self, Entry};

/// No score reaches this, which leaves room for a slot's number beside it.
pub(super) const SCORE_LIMIT: u64 = u64::MAX / POOL_SIZE as u64;

/// An entry as the hand saw it. It may have changed or gone since, so the address is only compared.
#[derive(Clone, Copy, Default)]
pub(crate) struct Candidate {
    /// The lowest goes first.
    pub(super) score: u64,
    /// `address | slot 4`, with the slot that referred to it.
    place: usize,
    pub(crate) bucket: u32,
    pub(super) word: u32,
}

impl Candidate {
    #[inline(always)]
    pub(super) fn new(score: u64, bucket: usize, slot: usize, entry: Entry<'_>) -> Self {
        Self { score, place: entry.address() << 4 | slot, bucket: bucket as u32, word: entry.access().load(Relaxed) }
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.place >> 4
    }

    #[inline(always)]
    pub(crate) fn slot(&self) -> usize {
        self.place & 15
    }
}

/// Unsorted: finding a minimum takes no branch, where keeping an order mispredicts several.
#[derive(Default)]
pub(super) struct EvictionPool {
    /// Each with its rank, `score * POOL_SIZE + slot`. A free slot has the score [`SCORE_LIMIT`].
    /// In an array of their own the ranks would be read by vector loads, which stall on a fresh store.
    slots: [(u64, Candidate); POOL_SIZE],
    capacity: usize,
    worst: u64,
}

fn rank(score: u64, slot: usize) -> u64 {
    score * POOL_SIZE as u64 + slot as u64
}

fn score_and_slot(rank: u64) -> (u64, usize) {
    (rank / POOL_SIZE as u64, rank as usize % POOL_SIZE)
}

impl EvictionPool {
    /// Empties the pool, and gives it room for at least one candidate.
    pub(super) fn reset(&mut self, capacity: usize) {
        self.capacity = capacity.clamp(1, POOL_SIZE);
        self.slots.iter_mut().enumerate().for_each(|(slot, member)| member.0 = rank(SCORE_LIMIT, slot));
        self.worst = rank(SCORE_LIMIT, 0);
    }

    /// A candidate enters if there is room, or if it beats the worst.
    #[inline]
    pub(super) fn offer(&mut self, candidate: &Candidate) {
        let (worst, slot) = score_and_slot(self.worst);
        if candidate.score < worst {
            // A victim's key will be hashed.
            entry::prefetch_key(candidate.address());
            self.slots[slot] = (rank(candidate.score, slot), *candidate);
            self.worst = self.extreme(u64::max);
        }
    }

    #[inline]
    pub(super) fn take_best(&mut self) -> Option<Candidate> {
        let (best, slot) = score_and_slot(self.extreme(u64::min));
        self.worst = rank(SCORE_LIMIT, slot);
        self.slots[slot].0 = self.worst;
        (best < SCORE_LIMIT).then(|| self.slots[slot].1)
    }

    /// The lowest or highest rank. The usual capacity is named so that its loop is unrolled.
    #[inline(always)]
    fn extreme(&self, pick: impl Fn(u64, u64) -> u64) -> u64 {
        let of = |slots: &[(u64, Candidate)]| slots.iter().fold(self.slots[0].0, |so_far, slot| pick(so_far, slot.0));
        match self.capacity {
            POOL_SIZE => of(&self.slots[1..]),
            capacity => of(&self.slots[..capacity]),
        }
    }
}
