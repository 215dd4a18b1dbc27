//! Getting quota by removing entries: dead ones if there are any, and otherwise the policy's choice.
//! With compression, cold values shrink before any live entry goes.
//!
//! The keys of the command that needs the room are never its victims. The adaptive policy's victims come
//! from the writer's sweep of the heap, or from a search of the index when it is keys that are short.
//! Redis's policies sample the index.

use std::num::NonZero;

use crate::Policy;
use crate::base::os::cpu;
use crate::engine::entry::{Entry, Head};
use crate::engine::evict::Candidate;
use crate::engine::heap::Occupant;
use crate::engine::index::{Chain, Key};
use crate::engine::write::LaneState;
use crate::engine::{Cause, Engine, Writer};

/// Groups of buckets that a write searches for dead keys before it evicts a live one. The timers
/// are only lower bounds, so after many TTLs were extended a search can come up empty for long.
const DEAD_SEARCH_GROUPS: usize = 128;
/// Evictions that one step makes at the most.
const EVICTION_BATCH: usize = 16;
/// Writes keep the sweep this many victims ahead, so that none has to wait for the next header.
const VICTIMS_AHEAD: usize = 24;
/// A victim waits behind this many others while its bucket loads.
const VICTIMS_LOADING: usize = 2;
/// After so many rounds without a victim, the sweep is among valuable entries, and the index is sampled instead.
const ROUNDS_PER_VICTIM: usize = 32;
/// The same for searches of the index whose victim turned out to be gone or in use.
const SEARCHES_PER_VICTIM: usize = 4;

/// Beyond this the processor's own prefetcher catches on.
const PREFETCHED_BYTES: usize = 1 << 10;

/// Which limit an entry is removed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lack {
    Bytes,
    Keys,
}

impl<'e> Writer<'e> {
    /// Keeps a full cache's lane in credit, by evicting about what a write of `size` takes. Called while the
    /// key's bucket is on its way from memory, that is nearly free, which a batch of evictions would not be.
    #[inline(always)]
    pub(in crate::engine) fn evict_ahead(&mut self, key: Key<'_>, size: usize) {
        if let Some(full_above) = self.state.full_above
            && self.stock() < self.state.allocator.allowance.credit / 2
            && !(self.engine.heap.allocated() > full_above.get() && self.restock(key.bytes, key.hash, size))
        {
            self.state.full_above = None;
        }
    }

    #[inline(never)]
    fn restock(&mut self, bytes: &[u8], hash: u64, size: usize) -> bool {
        let (keys, wanted) = ([Key { bytes, hash }], self.state.allocator.allowance.credit / 2);
        if self.is_sweeping() && self.state.allocator.waiting() < VICTIMS_AHEAD {
            self.sweep_for_victims(Lack::Bytes);
        }
        // A low stock is built up, because it has to last until the victims' blocks are reclaimed.
        let most = (2 + size / 128).min(EVICTION_BATCH);
        (0..most).all(|evicted| {
            (evicted > 0 && self.stock() >= wanted / 4 * 3) || self.free_one_inline(&keys, Lack::Bytes).is_some()
        })
    }

    /// Bytes that this lane's next writes can have without evicting.
    #[inline(always)]
    pub(super) fn stock(&self) -> usize {
        self.state.allocator.credit() + self.state.retired.new_bytes()
    }

    /// Says whether writes are to [`evict_ahead`](Self::evict_ahead), and brings what they go by up to date.
    pub(in crate::engine) fn set_evicting(&mut self, is_evicting: bool) {
        let Engine { budget, heap, .. } = self.engine;
        let quota = is_evicting.then(|| budget.quota(heap)).filter(|&quota| self.held_bytes() <= quota);
        let margin = self.state.allocator.allowance.credit;
        self.state.full_above = quota.and_then(|quota| NonZero::new(quota.saturating_sub(margin)));
    }

    /// Gets credit for `bytes`, or a batch's worth towards it. False if there is nothing to remove.
    pub(super) fn free_quota(&mut self, bytes: usize, keys: &[Key<'_>]) -> bool {
        let Engine { budget, heap, .. } = self.engine;
        self.reclaim();
        if self.state.allocator.credit() >= bytes {
            return true;
        }
        // Without this a write that can never fit would empty the cache before it failed.
        if self.held_bytes() + bytes > budget.quota(heap).max(bytes) {
            return false;
        }
        let wanted = (bytes - self.state.allocator.credit()).max(self.state.allocator.allowance.credit / 4);
        let mut freed = 0;
        for _ in 0..EVICTION_BATCH {
            if let Some(dead) = self.free_dead(DEAD_SEARCH_GROUPS) {
                // No live key is evicted just to fill the batch.
                freed += dead;
                break;
            }
            match self.compress_or_evict(keys, Lack::Bytes) {
                // The quota has grown instead.
                Some(0) => return true,
                Some(size) => freed += size,
                None => break,
            }
            if freed >= wanted {
                break;
            }
        }
        self.reclaim();
        self.set_evicting(freed > 0);
        freed > 0
    }

    /// Bytes that no eviction can free until callers let go of them.
    pub(in crate::engine) fn held_bytes(&self) -> usize {
        let Engine { pins, budget, .. } = self.engine;
        pins.held_bytes() + budget.being_filled.load(std::sync::atomic::Ordering::Relaxed) + self.state.guarded_bytes
    }

    /// Removes dead entries, or else one victim. Returns the bytes that they had.
    pub(in crate::engine) fn free_one(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        self.free_one_inline(keys, lack)
    }

    #[inline(always)]
    fn free_one_inline(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        if let dead @ Some(_) = (lack == Lack::Bytes).then(|| self.free_flushed()).flatten() {
            return dead;
        }
        match self.free_expired(DEAD_SEARCH_GROUPS) {
            None => self.compress_or_evict(keys, lack),
            dead => dead,
        }
    }

    #[inline]
    pub(super) fn free_dead(&mut self, groups: usize) -> Option<usize> {
        self.free_flushed().or_else(|| self.free_expired(groups))
    }

    #[inline(always)]
    pub(super) fn is_sweeping(&self) -> bool {
        self.state.hand.policy() == Policy::AllKeysAdaptive
    }

    /// Whether victims that lie in the way of a hole may go now. None may while room can be had without a loss.
    pub(super) fn may_evict_in_passing(&mut self) -> bool {
        self.is_sweeping()
            && !self.engine.budget.is_loading()
            && !self.would_compress()
            && self.free_dead(DEAD_SEARCH_GROUPS).is_none()
    }

    /// Returns the bytes that have been gained.
    #[inline(always)]
    fn compress_or_evict(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        match (lack == Lack::Bytes).then(|| self.compress_for_room()).flatten() {
            None => self.evict(keys, lack),
            gained => gained,
        }
    }

    /// Evicts about `bytes`. False if there is nothing to evict.
    pub(in crate::engine) fn evict_for_bytes(&mut self, bytes: usize) -> bool {
        let mut freed = 0;
        for _ in 0..EVICTION_BATCH {
            match (freed < bytes).then(|| self.evict(&[], Lack::Bytes)).flatten() {
                Some(size) => freed += size,
                None => break,
            }
        }
        freed > 0
    }

    /// Evicts the policy's choice, and returns its size.
    #[inline(always)]
    fn evict(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        match self.state.hand.policy() {
            Policy::NoEviction => None,
            Policy::AllKeysAdaptive if lack == Lack::Keys => {
                self.evict_searched(keys).or_else(|| self.evict_sampled(keys, lack))
            }
            Policy::AllKeysAdaptive => self.evict_swept(keys, lack).or_else(|| self.evict_sampled(keys, lack)),
            _ => self.evict_sampled(keys, lack),
        }
    }

    /// One round of the sweep, in which the policy learns from each entry and picks out the poor ones.
    /// False if it cannot go on.
    #[inline(never)]
    pub(super) fn sweep_for_victims(&mut self, lack: Lack) -> bool {
        let (Engine { heap, index, tracker, .. }, state) = (self.engine, &mut *self.state);
        let mut inspector = tracker.inspector(&mut state.learner, lack == Lack::Bytes);
        let longest_to_move = state.longest_to_move;
        let has_moved = state.allocator.sweep(
            heap,
            #[inline(always)]
            |block, stretch| {
                let entry = Head::from(block);
                let is_victim = inspector.is_victim(entry, block.size());
                // While holes are too short, a lone survivor among victims is worth moving.
                let is_in_the_way = block.size() <= longest_to_move.min(stretch / 4);
                (is_victim | is_in_the_way).then(
                    #[inline(always)]
                    || {
                        let hash = index.key(entry.key()).hash;
                        index.prefetch_bucket_to_lock(index.bucket_of(hash));
                        tracker.prefetch(hash);
                        Occupant { address: entry.address(), hash, is_victim }
                    },
                )
            },
        );
        tracker.learn_if_due(&mut state.learner);
        has_moved
    }

    #[inline(always)]
    fn evict_swept(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        let mut is_stuck = false;
        for round in 0..ROUNDS_PER_VICTIM {
            if (self.state.allocator.waiting() > VICTIMS_LOADING || round > VICTIMS_LOADING || is_stuck)
                && let Some(victim) = self.state.allocator.next_occupant()
            {
                if let size @ Some(_) = self.evict_occupant(victim, keys, lack) {
                    return size;
                }
            } else if !self.sweep_for_victims(lack) {
                // Its queue is full or its segments are at their ends, unless other writers have them all.
                if std::mem::replace(&mut is_stuck, true) && self.state.allocator.waiting() == 0 {
                    break;
                }
                self.reclaim();
            } else {
                is_stuck = false;
            }
        }
        None
    }

    /// Evicts a victim of the sweep, unless it has been used since, and returns its size. Any other occupant moves if it can.
    #[inline(always)]
    pub(super) fn evict_occupant(&mut self, occupant: Occupant, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        let Occupant { address, hash, is_victim } = occupant;
        if !is_victim {
            return self.make_way(occupant, keys, &mut None).ok().and(None);
        }
        let mut chain = self.engine.index.lock(hash);
        let entry = chain.seek_address(hash, address)?;
        // One of the next writes will fill its block.
        cpu::prefetch_lines_to_write(address, entry.size().min(PREFETCHED_BYTES));
        let still_stands = self.engine.tracker.is_unused(*entry);
        self.evict_if(still_stands, &mut chain, hash, keys, lack)
    }

    /// Evicts some large entry, for when only its pages can help. By the policy's order, all small ones might go first.
    #[cold]
    pub(super) fn evict_large(&mut self, keys: &[Key<'_>]) -> bool {
        let (Engine { heap, index, .. }, policy) = (self.engine, self.state.hand.policy());
        let place = |entry: Head<'_>| (entry.address(), index.key(entry.key()).hash);
        let tries = if policy == Policy::NoEviction { 0 } else { heap.allocations().1 };
        let has_evicted =
            (0..tries).map_while(|_| heap.next_large(|block| place(block.into()))).any(|(address, hash)| {
                let mut chain = index.lock(hash);
                let entry = chain.seek_address(hash, address);
                let may_go = entry.is_some_and(|entry| !policy.is_volatile() || entry.deadline().is_set());
                self.evict_if(may_go, &mut chain, hash, keys, Lack::Bytes).is_some()
            });
        self.reclaim();
        has_evicted
    }

    /// Any entry makes room for a key, so there are no holes to join. The order of the index then finds better
    /// victims than that of the heap, where a new entry lands just behind the sweep and is safe for a whole lap.
    #[inline(never)]
    fn evict_searched(&mut self, keys: &[Key<'_>]) -> Option<usize> {
        self.state.hand.begin(false);
        (0..SEARCHES_PER_VICTIM).find_map(|_| {
            let LaneState { hand, learner, .. } = &mut *self.state;
            let candidate = hand.search(self.engine.terrain(), learner)?;
            self.evict_candidate(&candidate, keys, Lack::Keys)
        })
    }

    #[inline(never)]
    fn evict_sampled(&mut self, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        let (terrain, mut is_choosy, mut is_first) = (self.engine.terrain(), true, true);
        self.state.hand.begin(lack == Lack::Bytes);
        loop {
            let LaneState { hand, pulse, .. } = &mut *self.state;
            let runner_up = if std::mem::take(&mut is_first) || !is_choosy { None } else { hand.runner_up() };
            let choice = runner_up.or_else(|| is_choosy.then(|| hand.choose(terrain, pulse)).flatten());
            // Among a few entries every draw can have the same winner, which has to be spared.
            if choice.is_none() && std::mem::take(&mut is_choosy) {
                hand.begin(lack == Lack::Bytes);
            }
            let candidate = choice.or_else(|| hand.next_in_turn(terrain, pulse))?;
            if let size @ Some(_) = self.evict_candidate(&candidate, keys, lack) {
                return size;
            }
        }
    }

    #[inline(always)]
    fn evict_candidate(&mut self, candidate: &Candidate, keys: &[Key<'_>], lack: Lack) -> Option<usize> {
        let index = &self.engine.index;
        let mut chain = index.lock_bucket(candidate.bucket as usize)?;
        let entry = chain.seek_again(candidate.address(), candidate.slot())?;
        let (hash, still_stands) = (index.key(entry.key()).hash, self.state.hand.still_stands(candidate, entry));
        self.evict_if(still_stands, &mut chain, hash, keys, lack)
    }

    /// Removes the entry under the cursor if it is dead, or if it `is_chosen` and may be evicted.
    #[inline(always)]
    pub(super) fn evict_if(
        &mut self,
        is_chosen: bool,
        chain: &mut Chain<'e>,
        hash: u64,
        keys: &[Key<'_>],
        lack: Lack,
    ) -> Option<usize> {
        let (engine, entry): (_, Entry<'_>) = (self.engine, chain.entry()?);
        let cause = engine.fate(entry).unwrap_or(Cause::Evicted);
        if cause == Cause::Evicted {
            let is_spared = !is_chosen
                || keys.iter().any(|key| key.hash == hash && key.bytes == entry.key())
                // Evicting a held value would lose it and free nothing.
                || (lack == Lack::Bytes && engine.pins.is_pinned(entry.address()));
            if is_spared {
                return None;
            }
            engine.tracker.note_eviction(hash, entry);
        }
        self.remove(chain, cause)
    }
}
