//! Decisions about memory, as functions from figures to actions. The module above explains the terms.

use crate::engine::entry::{Layout, MAX_KEY_LEN, MAX_VALUE_LEN};
use crate::engine::heap::{self, Allowance, Caps, Occupancy};

/// A share of some number of bytes.
#[derive(Clone, Copy)]
pub(super) struct Ratio(usize, usize);

impl Ratio {
    pub(super) const fn of(self, bytes: usize) -> usize {
        bytes / self.1 * self.0
    }
}

/// Of the heap: what the quota leaves for holes. With 2% slivers take most of it, and each write moves several entries.
const SLACK: Ratio = Ratio(7, 200);
/// Of the limit: what the reserve has beyond one segment, for the index to grow into while a segment is emptied for it.
const GROWTH_RESERVE: Ratio = Ratio(1, 256);
/// Of the limit: the size of a segment, within the two bounds below.
const SEGMENT: Ratio = Ratio(1, 128);
const SMALLEST_SEGMENT: usize = 32 << 10;
const LARGEST_SEGMENT: usize = 1 << 20;
/// Of the packed entries: the size of a new segment while there are few, so that a small cache is cheap.
const FIRST_SEGMENTS: Ratio = Ratio(1, 8);
/// Of a segment: the longest block in it. Longer ones would waste too much at its end.
const LONGEST_PACKED: Ratio = Ratio(1, 16);
/// Pages of its own would waste still more of a shorter block.
const ALWAYS_PACKED: usize = 16 << 10;
/// Of the segments: with fewer holes than this, a heap that has room grows without looking for them.
const FEW_HOLES: Ratio = Ratio(1, 8);
/// Of the segments: the holes that are worth compacting away when nothing is short, and when nothing is written either.
const MANY_HOLES: Ratio = Ratio(1, 4);
const MANY_HOLES_WHEN_IDLE: Ratio = Ratio(1, 16);
/// Of the limit: dirty pages that are kept for reuse while writes go on.
const DIRTY: Ratio = Ratio(1, 16);
/// One purge holds its caller for about a millisecond for each 10 MiB.
const MOST_DIRTY: usize = 64 << 20;

/// Emptying a segment into the reserve gains its holes, a few percent. After so many with no gain, none will come.
pub(super) const MAX_FRUITLESS: usize = 48;
/// Of the slack: with more holes than this, some segment is sure to be worth emptying.
const AMPLE_HOLES: Ratio = Ratio(3, 2);

/// About how many bytes of the heap an entry takes, with its share of the holes.
pub(crate) fn footprint_of(key_len: usize, value_len: usize) -> usize {
    let size = Layout::new(key_len.min(MAX_KEY_LEN), value_len.min(MAX_VALUE_LEN), 0, 0).size();
    // A small cache gives an entry of this size pages of its own.
    let size = if size > ALWAYS_PACKED { heap::footprint_of_large(size) } else { size };
    size + size * SLACK.0 / (SLACK.1 - SLACK.0)
}

/// The size of a segment in a full cache.
pub(super) fn segment_size(limit: usize, page: usize) -> usize {
    let smallest = if limit < 128 * SMALLEST_SEGMENT { SMALLEST_SEGMENT } else { 2 * SMALLEST_SEGMENT };
    (1 << SEGMENT.of(limit).max(1).ilog2()).clamp(smallest.max(page), LARGEST_SEGMENT.max(page))
}

/// What one writer may keep for later.
pub(super) fn allowance(limit: usize, segment: usize) -> Allowance {
    Allowance {
        longest_packed: LONGEST_PACKED.of(segment).max((segment / 4).min(ALWAYS_PACKED)),
        credit: (limit / 1024).clamp(2 << 10, 64 << 10),
        hole_bytes: (limit / 80).clamp(8 << 10, 2 << 20),
    }
}

/// In bytes, unless a field says otherwise.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Figures {
    pub(super) limit: usize,
    /// The limit less the margin.
    pub(super) page_cap: usize,
    /// The same or, while memory comes down to a lowered limit, more.
    pub(super) ledger_cap: usize,
    /// Everything resident that is not in the heap.
    pub(super) side: usize,
    /// The size of a segment in a full cache.
    pub(super) segment: usize,
    pub(super) heap: Occupancy,
    /// Holes that have proved too short to use, and that the quota therefore leaves out.
    pub(super) stranded: usize,
    /// Whether a file is being loaded. It packs without holes, so it may use the reserve and most of the slack.
    pub(super) is_loading: bool,
}

/// Whether a write that finds no hole may add a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Growth {
    AtOnce,
    /// If a short sweep finds no hole.
    AfterSweeping,
    Refused,
}

/// Why the heap is being looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// Writes are going on.
    Busy,
    /// Nothing has been written for a while, so free memory is unlikely to be reused.
    Idle,
}

impl Figures {
    fn active(&self) -> usize {
        self.heap.segments + self.heap.large
    }

    fn allocated(&self) -> usize {
        self.active() - self.heap.holes
    }

    fn heap_within(&self, cap: usize) -> usize {
        cap.saturating_sub(self.side + if self.is_loading { 0 } else { self.segment + GROWTH_RESERVE.of(self.limit) })
    }

    /// The most that segments and large blocks are to take.
    pub(super) fn heap_cap(&self) -> usize {
        self.heap_within(self.page_cap)
    }

    /// Only whole segments are added, so the slack is at least one.
    fn slack(&self) -> usize {
        SLACK.of(self.heap_cap()).max(self.segment)
    }

    pub(super) fn quota(&self) -> usize {
        let slack = if self.is_loading { (self.slack() / 2).max(self.segment) } else { self.slack() };
        self.heap_cap().saturating_sub(slack + self.stranded + self.heap.unusable)
    }

    /// `promised` is pages that another write is making room for.
    pub(super) fn caps(&self, promised: usize) -> Caps {
        // On the way down to a lower limit, one large write must not have to go all of the way.
        Caps { blocks: self.quota(), pages: self.heap_within(self.ledger_cap).saturating_sub(promised) }
    }

    /// Whether an entry that is next to be evicted may as well go now, instead of being moved.
    pub(super) fn is_nearly_full(&self) -> bool {
        self.allocated() + self.slack() >= self.quota()
    }

    /// The size of the next segment, which has to take a block of `size`.
    pub(super) fn next_segment(&self, size: usize) -> usize {
        let packed = self.heap.segments - self.heap.holes;
        let wanted = FIRST_SEGMENTS.of(packed).max(4 * size).next_power_of_two();
        wanted.clamp(self.segment.min(2 * SMALLEST_SEGMENT), self.segment).max((2 * size).next_power_of_two())
    }

    fn usable_holes(&self) -> usize {
        self.heap.holes.saturating_sub(self.heap.unusable + self.stranded)
    }

    /// For a segment that would make `bytes` resident.
    pub(super) fn growth(&self, bytes: usize, promised: usize) -> Growth {
        let Some(room) = self.heap_cap().checked_sub(self.active() + bytes + promised) else { return Growth::Refused };
        // Large blocks keep their share of the slack, or each new one would have a segment emptied for it.
        let leaves_slack = room >= SLACK.of(self.heap.large);
        match self.usable_holes() {
            holes if holes <= SLACK.of(self.heap.segments) / 2 => Growth::AtOnce,
            holes if leaves_slack && holes <= FEW_HOLES.of(self.heap.segments) => Growth::AtOnce,
            _ if leaves_slack => Growth::AfterSweeping,
            _ => Growth::Refused,
        }
    }

    /// How many segments to empty for a hole of `size`, before concluding that sizes do not pack any tighter.
    pub(super) fn segments_to_try(&self, size: usize) -> usize {
        let has_ample_holes = self.usable_holes() > AMPLE_HOLES.of(self.slack());
        if has_ample_holes { MAX_FRUITLESS } else { 1 + size * MAX_FRUITLESS / self.segment }
    }

    /// By how much the heap exceeds its share, because the limit has fallen or the index has grown.
    pub(super) fn excess(&self) -> usize {
        self.active().saturating_sub(self.heap_cap())
    }

    /// Whether a segment should be emptied, though no write is waiting for it. `writers` may each be
    /// filling a new segment, and `tolerated` bytes of holes have resisted compaction before.
    pub(super) fn wants_compaction(&self, occasion: Occasion, writers: usize, tolerated: usize) -> bool {
        let (holes, segments) = (self.usable_holes().saturating_sub(tolerated), self.heap.segments);
        if self.excess() > 0 && holes > 0 {
            // While many entries have yet to be evicted, waiting for that saves moving them.
            return self.allocated() <= self.quota() + self.slack() / 2
                || holes > FEW_HOLES.of(segments) + self.segment;
        }
        match occasion {
            Occasion::Busy => holes > MANY_HOLES.of(segments) + (writers + 1) * self.next_segment(0),
            Occasion::Idle if self.allocated() == 0 => holes > 0,
            Occasion::Idle => holes > MANY_HOLES_WHEN_IDLE.of(segments) + self.next_segment(0),
        }
    }

    /// The dirty pages to keep for reuse.
    pub(super) fn dirty_to_keep(&self, occasion: Occasion) -> usize {
        match occasion {
            Occasion::Busy if self.ledger_cap <= self.page_cap => DIRTY.of(self.limit).min(MOST_DIRTY),
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests;
