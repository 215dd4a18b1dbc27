//! Removing one entry for its room: a dead one if there is any, and otherwise the policy's choice.
//!
//! The keys of the command that needs the room are never its victims.

use std::num::NonZero;

use super::lane::LaneState;
use super::{Cause, Writer};
use crate::Policy;
use crate::evict::Candidate;
use crate::index::Key;

/// A full cache's lane keeps room for so many writes like the last, which outlasts a batch of retired entries.
const STOCKED_WRITES: usize = 128;
/// Groups of buckets that a write searches for dead keys before it evicts a live one. The timers
/// are only lower bounds, so after many TTLs were extended a search can come up empty for long.
pub(super) const DEAD_SEARCH_GROUPS: usize = 128;

/// Which limit an entry is removed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lack {
    Bytes,
    Keys,
}

impl Writer<'_> {
    /// Keeps a full cache's lane stocked with one eviction a write. Called while the key's bucket is
    /// on its way from memory, the eviction is nearly free, which a batch of them would not be.
    #[inline(always)]
    pub(super) fn evict_ahead(&mut self, key: Key<'_>, len: usize) {
        if let Some(full_above) = self.state.full_above
            && let wanted = (self.state.allocator.hoard / 2).min(len * STOCKED_WRITES)
            && self.stock() < wanted
            && !(self.engine.heap.allocated() > full_above.get() && self.evict_one_ahead(key.bytes, key.hash, wanted))
        {
            self.state.full_above = None;
        }
    }

    #[inline(never)]
    fn evict_one_ahead(&mut self, bytes: &[u8], hash: u64, wanted: usize) -> bool {
        let keys = [Key { bytes, hash }];
        // The stock has to last until retired entries are reclaimed, so a low one is built up.
        self.free_one_inline(&keys, Lack::Bytes).is_some()
            && (self.stock() >= wanted / 4 * 3 || self.free_one(&keys, Lack::Bytes).is_some())
    }

    /// Bytes that this lane's next writes can have without evicting.
    #[inline(always)]
    fn stock(&self) -> usize {
        self.state.allocator.stock() + self.state.retired.new_bytes()
    }

    /// Says whether writes are to [`evict_ahead`](Self::evict_ahead), and brings what they go by up to date.
    pub(super) fn set_evicting(&mut self, is_evicting: bool) {
        let cap = is_evicting.then(|| self.engine.budget.block_cap()).filter(|&cap| self.held_bytes() <= cap);
        self.state.full_above = cap.and_then(|cap| NonZero::new(cap.saturating_sub(self.state.allocator.hoard)));
    }

    /// Removes dead entries, or else one victim. Returns the bytes that they had.
    pub(super) fn free_one(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        self.free_one_inline(keys, lack)
    }

    #[inline(always)]
    fn free_one_inline(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        if let dead @ Some(_) = (lack == Lack::Bytes).then(|| self.free_flushed()).flatten() {
            return dead;
        }
        match self.free_expired(DEAD_SEARCH_GROUPS) {
            None => self.evict(keys, lack),
            dead => dead,
        }
    }

    #[inline]
    pub(super) fn free_dead(&mut self, groups: usize) -> Option<usize> {
        self.free_flushed().or_else(|| self.free_expired(groups))
    }

    /// Evicts the policy's choice, and returns its length.
    #[inline(always)]
    pub(super) fn evict(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        let (terrain, state) = (self.engine.terrain(), &mut *self.state);
        if state.hand.policy() == Policy::NoEviction {
            return None;
        }
        state.learner.weigh_size(lack == Lack::Bytes);
        state.hand.begin();
        let candidate = state.hand.choose(terrain, &mut state.learner, &state.pulse)?;
        match self.evict_candidate(&candidate, keys, lack) {
            None => self.evict_another(keys, lack),
            len => len,
        }
    }

    #[inline(never)]
    fn evict_another(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        let (terrain, mut is_choosy) = (self.engine.terrain(), true);
        loop {
            let LaneState { hand, learner, pulse, .. } = &mut *self.state;
            let choice = is_choosy.then(|| hand.runner_up().or_else(|| hand.choose(terrain, learner, pulse))).flatten();
            // Among a few entries every draw can have the same winner, which has to be spared.
            if choice.is_none() && std::mem::take(&mut is_choosy) {
                hand.begin();
            }
            let candidate = choice.or_else(|| hand.next_in_turn(terrain, learner, pulse))?;
            if let len @ Some(_) = self.evict_candidate(&candidate, keys, lack) {
                return len;
            }
        }
    }

    #[inline(always)]
    fn evict_candidate(&mut self, candidate: &Candidate, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        let engine = self.engine;
        let mut chain = engine.index.lock_bucket(candidate.bucket as usize)?;
        let entry = chain.seek_again(candidate.address(), candidate.slot())?;
        let cause = engine.fate(entry).unwrap_or(Cause::Evicted);
        if cause == Cause::Evicted {
            let hash = engine.index.key(entry.key()).hash;
            let is_spared = !self.state.hand.still_stands(candidate, entry)
                || keys.iter().any(|key| key.hash == hash && key.bytes == entry.key())
                // Evicting a held value would lose it and free nothing.
                || (lack == Lack::Bytes && engine.pins.is_pinned(entry.address()));
            if is_spared {
                return None;
            }
            engine.tracker.note_eviction(hash, entry, &mut self.state.learner);
        }
        self.remove(&mut chain, cause)
    }
}
