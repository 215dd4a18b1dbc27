//! Making room for a write that has halted: by ever more costly means, and then giving up with the cause.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::change::NOTICE_BATCH;
use super::lane::Count;
use super::survey::Occasion;
use super::victim::{DEAD_SEARCH_GROUPS, Lack};
use super::{Engine, Halt, Writer};
use crate::Policy;
use crate::error::{Error, Result};
use crate::heap::{Account, Block, Charge, Freshness, Shortage};
use crate::index::Key;
use crate::os::lock::Backoff;

/// Evictions made together for small writes, which lets their cache misses overlap.
const EVICTION_BATCH: usize = 16;
/// How long a write waits for memory that other threads are about to publish or let go.
const PATIENCE: Duration = Duration::from_secs(2);
/// After so many passes of compaction that held values have foiled, evicting more would only empty the cache.
const MAX_PINNED_PASSES: u32 = 7;
/// Evicting can join up free addresses. If so many rounds have not, more would only empty the cache.
const MAX_SYSTEM_REFUSALS: u32 = 6;

/// What a write lacks.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Block(Shortage),
    /// A place under `maxkeys`.
    Key,
}

/// What one command has tried so far.
#[derive(Default)]
pub(super) struct Effort {
    refusals: u32,
    /// Passes of compaction in a row that held values have foiled.
    pinned_passes: u32,
    /// What is left of an eviction that paused for the listener.
    bytes_to_evict: usize,
    /// Since when nothing could be freed.
    waiting: Option<(Instant, Backoff)>,
    should_wait: bool,
}

impl Effort {
    /// Runs while the command holds no lane.
    pub(super) fn pause(&mut self, engine: &Engine) {
        if std::mem::take(&mut self.should_wait) {
            engine.idle_writers().for_each(|mut writer| {
                writer.drain();
                writer.release();
            });
            if let Some((_, backoff)) = &mut self.waiting {
                backoff.wait();
            }
        }
    }
}

impl Engine {
    /// Charges for a buffer of `bytes`, after making room for it as for a write.
    pub(crate) fn charge_with_room(&self, charge: &Charge, bytes: usize) -> Result<()> {
        let shortage = || Halt::Needs(Need::Block(Shortage::Pages(bytes)));
        self.run(&[], |_| charge.try_add(bytes).then_some(()).ok_or_else(shortage))
    }
}

impl Writer<'_> {
    /// Gets nearer to meeting `need`. True if the writer has to step aside before it tries again.
    #[inline(never)]
    pub(super) fn make_room(&mut self, need: Need, keys: &[Key<'_>], effort: &mut Effort) -> Result<bool> {
        let has_progressed = match need {
            Need::Key => self.free_one(keys, Lack::Keys).is_some(),
            Need::Block(Shortage::Quota(len)) => self.free_blocks(len, keys),
            Need::Block(Shortage::System(_)) if effort.refusals >= MAX_SYSTEM_REFUSALS => false,
            // It was sized before the limit was lowered, and is not worth most of the entries.
            Need::Block(Shortage::Pages(len)) if len > self.engine.budget.limit() / 2 => false,
            Need::Block(Shortage::Pages(len) | Shortage::System(len)) => self.free_pages(len, keys, effort),
        };
        if has_progressed {
            effort.waiting = None;
        } else {
            self.last_resort(need, effort).inspect_err(|_| self.count(Count::RejectedWrites))?;
        }
        let awaits_listener = matches!(need, Need::Block(_)) && !self.state.notices.is_empty();
        Ok(effort.should_wait || awaits_listener)
    }

    /// Frees enough for a block of `len`, or a batch's worth towards it.
    fn free_blocks(&mut self, len: usize, keys: &[Key<'_>]) -> bool {
        let (heap, size) = (&self.engine.heap, Block::size_for(len));
        let is_stocked =
            self.state.allocator.stock() >= self.state.allocator.hoard / 2 || !self.state.retired.is_empty();
        self.reclaim();
        if is_stocked && self.state.allocator.scrape_together(heap, len) {
            return true;
        }
        // Without this a write that can never fit would empty the cache before it failed.
        if self.held_bytes() + size > self.engine.budget.block_cap().max(size) {
            return false;
        }
        let wanted = size.saturating_sub(self.state.allocator.credit()).max(self.state.allocator.hoard / 4);
        let has_freed = self.free_batch(wanted, keys);
        self.set_evicting(has_freed);
        self.state.allocator.scrape_together(heap, len) || has_freed
    }

    /// Removes up to one batch of entries, stopping at `bytes`. False if there was none to remove.
    fn free_batch(&mut self, bytes: usize, keys: &[Key<'_>]) -> bool {
        let mut freed = 0;
        for _ in 0..EVICTION_BATCH {
            if let Some(dead) = self.free_dead(DEAD_SEARCH_GROUPS) {
                // No live key is evicted just to fill the batch.
                freed += dead;
                break;
            }
            let Some(len) = self.evict(keys, Lack::Bytes) else { break };
            freed += len;
            if freed >= bytes {
                break;
            }
        }
        self.reclaim();
        freed > 0
    }

    /// The ledger refused pages for `len` bytes, or the system did. Each refusal tries something more costly.
    #[cold]
    fn free_pages(&mut self, len: usize, keys: &[Key<'_>], effort: &mut Effort) -> bool {
        if effort.bytes_to_evict == 0 {
            let Some(bytes) = self.free_pages_without_evicting(len, effort) else { return false };
            effort.bytes_to_evict = bytes;
        }
        let mut has_progressed = effort.bytes_to_evict == 0;
        while effort.bytes_to_evict > 0 && (!has_progressed || self.state.notices.len() < NOTICE_BATCH) {
            let Some(freed) = self.free_one(keys, Lack::Bytes) else {
                effort.bytes_to_evict = 0;
                break;
            };
            (effort.bytes_to_evict, has_progressed) = (effort.bytes_to_evict.saturating_sub(freed), true);
            self.reclaim_if_due();
        }
        has_progressed
    }

    /// Purges, and from the second refusal on compacts. Returns the bytes that have to be evicted
    /// as well, or `None` if held values make that pointless.
    fn free_pages_without_evicting(&mut self, len: usize, effort: &mut Effort) -> Option<usize> {
        let engine @ Engine { heap, pins, budget, .. } = self.engine;
        effort.refusals += 1;
        if effort.refusals == 1 {
            heap.purge();
            return Some(0);
        }
        self.compact_fully();
        heap.purge();
        let slab = budget.largest_slab();
        let needed = len.max(slab);
        // Not by the ledger's total, which has the pages that other writers have freed since the purge.
        let usage = engine.usage(Freshness::Exact);
        let shortfall = (heap.ledger().side_total() + usage.active + needed).saturating_sub(heap.ledger().cap());
        let reclaimable = usage.reclaimable();
        let is_foiled = reclaimable > budget.headroom() / 2 && pins.held().entries * slab > budget.limit() / 4;
        effort.pinned_passes = if is_foiled { effort.pinned_passes + 1 } else { 0 };
        match effort.refusals {
            _ if shortfall > 0 && effort.pinned_passes >= MAX_PINNED_PASSES => None,
            // Another thread was descheduled with its part of the pass undone. The next pass does it.
            ..5 if shortfall <= reclaimable => Some(0),
            // The ledger has room each time, so it is the system that refuses.
            _ if shortfall == 0 => Some(needed),
            _ => Some(shortfall + slab),
        }
    }

    /// False when callers hold so much that the search for a victim would be long and in vain.
    pub(super) fn can_free_bytes(&self) -> bool {
        self.held_bytes() <= self.engine.budget.block_cap()
    }

    /// Bytes that no eviction can free until callers let go of them.
    pub(super) fn held_bytes(&self) -> usize {
        self.engine.pins.held_bytes() + self.engine.budget.being_filled.load(Relaxed) + self.state.guarded_bytes
    }

    /// Nothing could be evicted. Looks everywhere else, and then waits for other threads or gives up.
    #[cold]
    fn last_resort(&mut self, need: Need, effort: &mut Effort) -> Result<()> {
        let (engine, policy) = (self.engine, self.engine.tracker.policy());
        if self.free_dead(usize::MAX).is_some() {
            return Ok(());
        }
        let (limit, len) = match need {
            Need::Key => ("maxkeys", 0),
            Need::Block(Shortage::Quota(len) | Shortage::Pages(len) | Shortage::System(len)) => ("maxmemory", len),
        };
        let has_no_victims =
            policy == Policy::NoEviction || (policy.is_volatile() && engine.lanes.sum(Count::Expires) == 0);
        if let Some((since, _)) = &effort.waiting {
            let held = self.held_bytes() + engine.lanes.guarded_bytes();
            // Memory that is neither held nor in the index is on its way in or out, in another thread.
            let in_transit =
                engine.heap.allocated().saturating_sub(held.max(engine.lanes.sum(Count::BlockBytes) as usize));
            // Loads under way and the log's queue are charged too, and no eviction frees them.
            let buffers = engine.heap.ledger().balance(Account::Buffers);
            let crowded_by = if buffers > engine.budget.limit() / 4 { buffers } else { 0 };
            let is_the_callers = effort.pinned_passes >= MAX_PINNED_PASSES
                || (held + crowded_by > len / 16
                    && held + len > engine.budget.block_cap()
                    && !engine.budget.is_descending())
                || (held > engine.budget.limit() / 8 && in_transit < len / 2);
            match need {
                Need::Block(Shortage::System(_)) => return Err(Error::AllocationFailed("an entry")),
                _ if has_no_victims => return Err(Error::Full { limit, policy }),
                Need::Block(_) if is_the_callers => return Err(Error::MemoryHeld { bytes: held + crowded_by }),
                // Other threads may yet publish a victim, or let memory go.
                _ if since.elapsed() < PATIENCE && (!policy.is_volatile() || in_transit >= len.max(1)) => {}
                _ if held > len / 16 && !policy.is_volatile() => return Err(Error::MemoryHeld { bytes: held }),
                _ => return Err(Error::Full { limit, policy }),
            }
        }
        effort.waiting.get_or_insert_with(|| (Instant::now(), Backoff::default()));
        effort.should_wait = true;
        self.drain();
        if !has_no_victims {
            while self.resize_index() {}
            self.survey(Occasion::Shortage);
        }
        Ok(())
    }
}
