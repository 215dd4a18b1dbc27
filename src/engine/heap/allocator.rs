//! One writer's way into the heap: credit to spend, holes to spend it on, and a sweep to find more.
//!
//! It stands in for jemalloc's thread cache, with the difference that what it keeps is bounded,
//! charged to the limit, and can be taken away.

use std::ops::Range;

use super::cursor::{Cursor, Occupied};
use super::holes::{Holes, Thrift};
use super::sweep::{Occupant, Sweep};
use super::{Block, Credit, Heap};
use crate::base::fallible::try_box;
use crate::base::os::atomic::Ordering::SeqCst;
use crate::base::os::atomic::fence;

/// The most holes to keep in stock, however small.
const MAX_HOLES: usize = 4096;
/// With fewer in stock, an entry that has to move is unlikely to find one that fits.
const FEW_HOLES: usize = 64;
/// Freed blocks that share one fence.
const FREED_BATCH: usize = 64;

/// Why a block cannot be had. Each has the bytes that are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    /// The blocks' quota is used up: something has to go.
    Quota(usize),
    /// There is quota, but no hole in stock is long enough.
    Hole(usize),
    /// A large block or a table needs pages, and segments or dirty pages are taking them up.
    Pages(usize),
    /// The system refused, or no run of addresses is long enough.
    System(usize),
}

/// What the budget allows at the moment.
#[derive(Clone, Copy)]
pub(crate) struct Caps {
    /// For the quota.
    pub(crate) blocks: usize,
    /// For segments and large blocks together.
    pub(crate) pages: usize,
}

/// How much one writer may keep for later.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowance {
    /// Longer blocks are large: they get an allocation of their own.
    pub(crate) longest_packed: usize,
    pub(crate) credit: usize,
    pub(crate) hole_bytes: usize,
}

struct Stock {
    holes: Holes,
    sweep: Sweep,
    /// Marked as holes, and waiting for the fence after which the map is read.
    freed: [Option<Block>; FREED_BATCH],
    freed_count: usize,
    /// How [`find_hole`](Allocator::find_hole) last looked, which is how the next slow allocation does.
    thrift: Thrift,
}

pub(crate) struct Allocator {
    credit: Credit,
    pub(crate) allowance: Allowance,
    stock: Box<Stock>,
}

impl Allocator {
    /// What one takes from the host's allocator.
    pub(crate) const BYTES: usize = size_of::<Stock>();

    pub(crate) fn new() -> Option<Self> {
        let stock = Stock {
            holes: Holes::default(),
            sweep: Sweep::default(),
            freed: [const { None }; _],
            freed_count: 0,
            thrift: Thrift::Thrifty,
        };
        Some(Self { credit: Credit::default(), allowance: Allowance::default(), stock: try_box(stock).ok()? })
    }

    /// A block, if the credit and the holes in stock suffice for it.
    #[inline(always)]
    pub(crate) fn allocate_from_stock(&mut self, size: usize) -> Option<Block> {
        if size > self.allowance.longest_packed.min(self.credit.balance()) {
            return None;
        }
        self.stock.holes.take(size, Thrift::Thrifty).inspect(|_| self.credit.spend(size))
    }

    #[inline(never)]
    pub(crate) fn allocate(&mut self, heap: &Heap, size: usize, caps: Caps) -> Result<Block, Shortage> {
        let (is_large, cost) = (size > self.allowance.longest_packed, self.cost_of(heap, size));
        if is_large && heap.active() + cost > caps.pages {
            return Err(Shortage::Pages(cost));
        }
        if !self.reserve_credit(heap, cost, caps.blocks) {
            return Err(Shortage::Quota(cost));
        }
        let block = match is_large {
            true => heap.segments.add_large(size)?,
            false => self
                .stock
                .holes
                .take(size, std::mem::replace(&mut self.stock.thrift, Thrift::Thrifty))
                .ok_or(Shortage::Hole(size))?,
        };
        self.credit.spend(cost);
        Ok(block)
    }

    fn cost_of(&self, heap: &Heap, size: usize) -> usize {
        if size > self.allowance.longest_packed { heap.segments.footprint_of_large(size) } else { size }
    }

    /// Makes sure of the credit for a block of `size`, whatever the quota says, and returns what that took.
    /// It is for a block that replaces one at least as long.
    pub(crate) fn overdraw(&mut self, heap: &Heap, size: usize) -> usize {
        let (cost, credit) = (self.cost_of(heap, size), self.credit());
        self.credit.top_up(&heap.quota, cost, 0, usize::MAX);
        cost.saturating_sub(credit)
    }

    /// Whether there is credit for `bytes`, after drawing on the quota up to `cap`.
    pub(crate) fn reserve_credit(&mut self, heap: &Heap, bytes: usize, cap: usize) -> bool {
        self.credit.top_up(&heap.quota, bytes, self.allowance.credit / 2, cap)
    }

    /// A block for an entry that is moving, from the stock or else from the start of `reserve`.
    /// The quota may be overdrawn for it, since the old block is about to be freed.
    #[inline]
    pub(crate) fn allocate_to_move(&mut self, heap: &Heap, size: usize, reserve: &mut Option<Block>) -> Option<Block> {
        let block = self.stock.holes.take(size, Thrift::TakesAny).or_else(|| {
            let (block, rest) = reserve.take_if(|reserve| reserve.size() >= size)?.split(size);
            *reserve = rest;
            Some(block)
        })?;
        self.credit.top_up(&heap.quota, size, 0, usize::MAX);
        self.credit.spend(size);
        Some(block)
    }

    /// Takes a hole into stock: a new segment's, or one from [`Heap::take_pooled`].
    pub(crate) fn add_hole(&mut self, hole: Block) {
        self.stock.holes.put(hole);
    }

    /// Takes back the block of an entry that no reader has. [`restock`](Self::restock) has to follow.
    #[inline(always)]
    pub(crate) fn free(&mut self, heap: &Heap, block: Block) {
        if !heap.segments.site_of(block.address()).allows_reuse() {
            return self.credit.earn(heap.let_go(block));
        }
        self.credit.earn(block.size());
        block.mark_listed();
        self.stock.freed[self.stock.freed_count] = Some(block);
        self.stock.freed_count += 1;
        if self.stock.freed_count == FREED_BATCH {
            self.list_freed(heap);
        }
    }

    #[inline(never)]
    fn list_freed(&mut self, heap: &Heap) {
        let Stock { holes, freed, freed_count, .. } = &mut *self.stock;
        // Pairs with the cursors' fence: one that the map does not show yet will see these as holes.
        fence(SeqCst);
        for block in freed[..std::mem::take(freed_count)].iter_mut().filter_map(Option::take) {
            if heap.segments.site_of(block.address()).allows_reuse() { holes.put(block) } else { block.loosen() }
        }
    }

    /// Lists the blocks that have been freed. With `joins`, also what the sweep has found: its victims
    /// are passed over unless they have been freed by now.
    pub(crate) fn restock(&mut self, heap: &Heap, joins: bool) {
        let Stock { holes, freed_count, .. } = &mut *self.stock;
        if holes.count() > MAX_HOLES || holes.bytes() > self.allowance.hole_bytes {
            // Every other one, so that the sizes which there are most of lose most.
            let mut keeps = false;
            let takes_turns = |_: &Block| {
                keeps = !keeps;
                keeps
            };
            holes.retain_listed(takes_turns, |hole| heap.set_aside(hole));
        }
        if *freed_count > 0 {
            self.list_freed(heap);
        }
        if joins {
            let Stock { holes, sweep, .. } = &mut *self.stock;
            sweep.join(heap, self.allowance.longest_packed, |hole| holes.put(hole));
        }
    }

    /// Whether there is a hole for `size`, after cutting short a stretch that the sweep is joining if need be.
    pub(crate) fn find_hole(&mut self, size: usize, thrift: Thrift) -> bool {
        self.stock.thrift = thrift;
        let Stock { holes, sweep, .. } = &mut *self.stock;
        holes.has(size, thrift)
            || (sweep.cut_short(size).map(|hole| holes.put(hole)).is_some() && holes.has(size, thrift))
    }

    /// Whether there are too few holes in stock for entries to move into.
    pub(crate) fn is_low_on_holes(&self) -> bool {
        self.stock.holes.count() < FEW_HOLES
    }

    /// A hole of this size is sure to take a block of `size`, and then some more.
    pub(crate) fn roomy(&self, size: usize) -> usize {
        let roomy = self.stock.holes.roomy(size).max(self.stock.holes.run_size().min(self.allowance.longest_packed));
        roomy + roomy / 16
    }

    /// Lists the loose holes between the cursor's mark and its position, joined.
    pub(crate) fn join_behind(&mut self, heap: &Heap, cursor: &mut Cursor) {
        cursor.join(|hole| self.stock.holes.put(hole));
        cursor.unfence_before(heap, usize::MAX);
    }

    /// Lists all the loose holes of the cursor's segment, joined.
    pub(crate) fn join_all(&mut self, cursor: &mut Cursor) {
        cursor.join_all(|hole| self.stock.holes.put(hole));
    }

    /// See [`Sweep::round`].
    #[inline(always)]
    pub(crate) fn sweep(&mut self, heap: &Heap, judge: impl FnMut(Occupied<'_>, usize) -> Option<Occupant>) -> bool {
        self.stock.sweep.round(heap, judge)
    }

    /// Entries that the sweep has picked out, and [`next_occupant`](Self::next_occupant) has yet to give.
    #[inline(always)]
    pub(crate) fn waiting(&self) -> usize {
        self.stock.sweep.waiting()
    }

    #[inline(always)]
    pub(crate) fn next_occupant(&mut self) -> Option<Occupant> {
        self.stock.sweep.next_occupant()
    }

    pub(crate) fn spare_victims(&mut self) {
        self.stock.sweep.spare_victims();
    }

    #[inline(always)]
    pub(crate) fn credit(&self) -> usize {
        self.credit.balance()
    }

    /// Returns up to `bytes` of credit to the quota, and says how many.
    pub(crate) fn give_back(&mut self, heap: &Heap, bytes: usize) -> usize {
        let given = bytes.min(self.credit());
        self.credit.trim(&heap.quota, self.credit() - given);
        given
    }

    /// Leaves loose the holes in stock that lie within `addresses`.
    pub(crate) fn vacate(&mut self, addresses: &Range<usize>) {
        self.stock.holes.retain(|hole| !addresses.contains(&hole.address()), Block::loosen);
    }

    /// Gives back its holes and its cursors.
    pub(crate) fn give_up_holes(&mut self, heap: &Heap) {
        let Stock { holes, sweep, .. } = &mut *self.stock;
        sweep.stop(heap, |hole| holes.put(hole));
        holes.retain(|_| false, |hole| heap.set_aside(hole));
    }
}
