//! Choosing which entries move, so that whole slabs come free.
//!
//! Eviction frees scattered blocks and not pages. When value sizes change, the
//! old class is left full of holes that the new one cannot use. jemalloc fills a
//! class's lowest slabs first, so moving the entries at the top of the class
//! into its holes empties the top slabs.
//!
//! A pass has two phases, both in small steps. Planning walks the heap's map
//! downwards and dooms as many cells of each class as it has holes to spare.
//! Moving walks the index, where the addresses alone tell which entries are in
//! doomed cells; any number of writers share that walk.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::heap::class::{self, MAX_CLASSES};
use crate::heap::{CELL_BYTES, Heap, Usage};

/// Chunks of the map that one planning step looks at.
const CHUNKS_PER_STEP: usize = 16;
/// Stands for the size of a block with pages of its own, which the map does not record.
const LARGE_BLOCK_BYTES: usize = 64 << 10;

/// The planning phase of a pass.
pub(crate) struct Plan {
    /// Chunks below this are yet to be looked at.
    chunk: usize,
    /// Bytes of cells yet to doom in each class.
    surplus: [usize; MAX_CLASSES + 1],
    /// The arena that is being emptied, and the bytes of its blocks yet to doom.
    draining: Option<(u32, usize)>,
}

impl Plan {
    /// `room` is what can be made resident before the pass frees anything.
    pub(crate) fn new(heap: &Heap, usage: &Usage, room: usize) -> Self {
        Self {
            chunk: heap.space().chunks(),
            surplus: std::array::from_fn(|class| usage.classes.get(class).map_or(0, |class| class.reclaimable())),
            draining: heap.draining_generation().map(|generation| (generation, room / 2 + 1)),
        }
    }

    /// Dooms or reprieves some cells. True when all have been seen.
    pub(crate) fn step(&mut self, heap: &Heap) -> bool {
        let (space, end) = (heap.space(), self.chunk);
        self.chunk = end.saturating_sub(CHUNKS_PER_STEP);
        for chunk in (self.chunk..end).rev() {
            let mut draining = self.draining.as_mut().filter(|(generation, _)| space.is_owned_by(chunk, *generation));
            for cell in space.cells_of(chunk).rev() {
                let size = if cell.class == MAX_CLASSES { LARGE_BLOCK_BYTES } else { class::size(cell.class) };
                let (wanted, bytes) = match &mut draining {
                    Some((_, wanted)) => (wanted, size * cell.blocks),
                    None => (&mut self.surplus[cell.class], size.max(CELL_BYTES)),
                };
                cell.set_doomed(*wanted > 0);
                *wanted = wanted.saturating_sub(bytes);
            }
        }
        self.chunk == 0
    }
}

/// The moving phase of a pass: a cursor over the index.
#[derive(Default)]
pub(crate) struct Walk {
    /// Buckets below this are yet to be visited.
    remaining: AtomicUsize,
    /// The pace that ends the walk before the room runs out.
    bytes_per_bucket: AtomicUsize,
    moved: AtomicUsize,
}

/// The pace is kept in these parts of a byte.
const PACE_UNIT: usize = 256;

impl Walk {
    pub(crate) fn start(&self, buckets: usize, room: usize) {
        self.bytes_per_bucket.store((room * PACE_UNIT / buckets).max(1), Relaxed);
        self.moved.store(0, Relaxed);
        self.remaining.store(buckets, Relaxed);
    }

    #[inline]
    pub(crate) fn is_under_way(&self) -> bool {
        self.remaining.load(Relaxed) > 0
    }

    /// The buckets that a writer owes for taking `bytes` of new memory.
    pub(crate) fn buckets_owed(&self, bytes: usize) -> usize {
        (bytes * PACE_UNIT).div_ceil(self.bytes_per_bucket.load(Relaxed).max(1))
    }

    /// Downwards, because a shrinking index moves entries that way.
    pub(crate) fn claim(&self, buckets: usize) -> Option<Range<usize>> {
        let end = self.remaining.fetch_update(Relaxed, Relaxed, |end| (end > 0).then(|| end.saturating_sub(buckets)));
        end.ok().map(|end| end.saturating_sub(buckets)..end)
    }

    pub(crate) fn count_moves(&self, moves: usize) {
        self.moved.fetch_add(moves, Relaxed);
    }

    pub(crate) fn has_moved_any(&self) -> bool {
        self.moved.load(Relaxed) > 0
    }
}
