//! Making plain again the compressed entries that are read often.
//!
//! A reader only leaves a note. Maintenance acts on it, or a write if the cache has no thread of its own. The room
//! comes from compressing colder entries, so this never costs a key in a cache that all its keys fit in.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::Compression;
use crate::engine::entry::{Entry, Layout};
use crate::engine::{Count, Engine, Writer};

const NOTES: usize = 512;
/// So many notes wake the maintenance thread before its next round.
const NOTES_TO_WAKE: usize = NOTES / 8;
/// Steps of the hand, or evictions, to try for one entry's room.
const TRIES: usize = 8;

/// The hashes of keys to expand. A note that finds its place taken is lost, and the key's next read leaves another.
pub(super) struct HotKeys {
    hashes: [AtomicU64; NOTES],
    waiting: AtomicUsize,
    next: AtomicUsize,
    pub(super) expanded: AtomicU64,
}

impl Default for HotKeys {
    fn default() -> Self {
        let (waiting, next, expanded) = Default::default();
        Self { hashes: [const { AtomicU64::new(0) }; _], waiting, next, expanded }
    }
}

impl HotKeys {
    /// Returns how many are waiting, if this one is new.
    fn note(&self, hash: u64) -> Option<usize> {
        let place = &self.hashes[(hash >> 32) as usize % NOTES];
        let is_new = hash != 0 && place.load(Relaxed) == 0 && place.compare_exchange(0, hash, Relaxed, Relaxed).is_ok();
        is_new.then(|| self.waiting.fetch_add(1, Relaxed).wrapping_add(1))
    }

    fn take(&self) -> Option<u64> {
        let first = (self.waiting.load(Relaxed) > 0).then(|| self.next.load(Relaxed))?;
        let position = (first..first + NOTES).find(|position| self.hashes[position % NOTES].load(Relaxed) != 0)?;
        self.next.store(position + 1, Relaxed);
        let hash = Some(self.hashes[position % NOTES].swap(0, Relaxed)).filter(|&hash| hash != 0)?;
        self.waiting.fetch_sub(1, Relaxed);
        Some(hash)
    }
}

impl Engine {
    /// Notes a read of a compressed entry.
    pub(crate) fn warm(&self, entry: Entry<'_>) {
        if let Some(compression) = &self.compression
            && entry.warm()
            && self.check_process().is_ok()
        {
            match compression.hot.note(self.index.key(entry.key()).hash) {
                Some(NOTES_TO_WAKE) => self.wake(),
                Some(_) => self.wake_if_asleep(),
                None => {}
            }
        }
    }
}

impl Writer<'_> {
    /// Acts on one reader's note. False if there is none.
    pub(in crate::engine) fn expand_hot_entry(&mut self) -> bool {
        let engine @ Engine { index, .. } = self.engine;
        let Some(compression) = engine.compression.as_deref() else { return false };
        let Some(hash) = compression.hot.take() else { return false };
        let is_it = |entry: Entry<'_>| entry.frame().is_some() && index.key(entry.key()).hash == hash;
        let found = index.lock(hash).seek(is_it).map(|entry| {
            // If there is no room, it has to prove itself again before it costs another search.
            entry.cool();
            (entry.address(), Layout::expanded(entry, engine.value_alignment).size())
        });
        if let Some((address, size)) = found
            && self.make_room_to_expand(compression, size)
        {
            self.expand(compression, hash, address);
        }
        true
    }

    fn make_room_to_expand(&mut self, compression: &Compression, size: usize) -> bool {
        let engine @ Engine { heap, budget, lanes, .. } = self.engine;
        // A cache that is evicting anyway gives up its poorest entries too, while most of it is compressed.
        let may_evict = lanes.sum(Count::Evicted) > 0 && !compression.has_plain(engine, 2);
        for _ in 0..TRIES {
            self.reclaim();
            if self.state.allocator.reserve_credit(heap, size, budget.quota(heap)) {
                return true;
            }
            let has_gained = compression.pace_allows(engine)
                && (self.compress_some(compression).gained > 0 || (may_evict && self.evict_for_bytes(size)));
            if !has_gained {
                break;
            }
        }
        false
    }
}
