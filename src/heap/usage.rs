//! What jemalloc's statistics say about a cache's arenas.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::Arena;
use super::class::{self, MAX_CLASSES};
use super::ctl;
use crate::os::time;

/// A refresh locks every arena of the process, so all caches together spend
/// at most one part in this many of the time on routine ones.
const REFRESH_SHARE: u64 = 32;

/// When, in microseconds since boot, the next routine refresh may begin.
static NEXT_REFRESH_US: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// As of this call.
    Exact,
    /// A refresh that any cache has just made will do.
    Shared,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ClassUsage {
    pub(crate) size: usize,
    pub(crate) blocks: usize,
    pub(crate) slabs: usize,
    pub(crate) blocks_per_slab: usize,
}

impl ClassUsage {
    pub(crate) fn holes(&self) -> usize {
        (self.slabs * self.blocks_per_slab).saturating_sub(self.blocks)
    }

    /// Bytes of the slabs that would be empty if the blocks were packed.
    pub(crate) fn reclaimable(&self) -> usize {
        (self.holes() - self.holes() % self.blocks_per_slab.max(1)) * self.size
    }
}

/// Bytes, summed over the current arena and the one that is draining.
pub(crate) struct Usage {
    pub(crate) allocated: usize,
    pub(crate) active: usize,
    pub(crate) dirty: usize,
    pub(crate) metadata: usize,
    pub(crate) resident: usize,
    pub(crate) mapped: usize,
    pub(crate) retained: usize,
    /// The current arena's alone.
    pub(crate) classes: [ClassUsage; MAX_CLASSES],
}

impl Usage {
    pub(super) fn read(current: &Arena, draining: Option<&Arena>, freshness: Freshness) -> Self {
        let started = time::boot_us();
        if freshness == Freshness::Exact
            || started >= NEXT_REFRESH_US.load(Relaxed)
            || ctl::latest_refresh() < current.born()
        {
            ctl::refresh();
            // The cap keeps a thread that was descheduled here from stopping everyone's refreshes.
            NEXT_REFRESH_US.store(started + ((time::boot_us() - started) * REFRESH_SHARE).min(10_000), Relaxed);
        }
        let sum = |figure| {
            let arenas = [Some(current), draining].into_iter().flatten();
            arenas.filter_map(|arena| ctl::arena_figure(arena.index(), figure)).sum::<usize>()
        };
        let page = ctl::page_size();
        let (active, dirty, resident) = (sum("pactive") * page, sum("pdirty") * page, sum("resident"));
        let mut classes = [ClassUsage::default(); MAX_CLASSES];
        let by_class = |figure| ctl::class_figures(current.index(), &current.slab_classes, figure);
        let counts = by_class("curregs").zip(by_class("curslabs"));
        for (class, ((blocks, slabs), shape)) in counts.zip(&current.slab_classes).enumerate() {
            classes[class] =
                ClassUsage { size: class::size(class), blocks, slabs, blocks_per_slab: shape.blocks_per_slab };
        }
        Self {
            allocated: sum("small.allocated") + sum("large.allocated"),
            active,
            dirty,
            metadata: sum("base").next_multiple_of(page.max(1)),
            resident,
            mapped: sum("mapped"),
            retained: sum("retained"),
            classes,
        }
    }

    /// Bytes that compaction could free.
    pub(crate) fn reclaimable(&self) -> usize {
        self.classes.iter().map(ClassUsage::reclaimable).sum()
    }

    /// Bytes in holes that would remain after it: less than a slab in each class.
    pub(crate) fn unavoidable_slack(&self) -> usize {
        self.classes.iter().map(|class| class.holes() * class.size - class.reclaimable()).sum()
    }
}
