//! Emptying a segment, so that its pages can serve a large block or the index, or go back to the kernel.
//!
//! It is done in small steps by whoever has the turn:
//!
//! 1. Claim the segment, and have every lane give up the holes that it has listed there.
//! 2. Evict or move each entry.
//! 3. Have every lane reclaim the entries that it has removed from the segment meanwhile.
//! 4. Free the segment or, if callers still hold entries in it, hollow it out.

use std::sync::atomic::Ordering::Relaxed;

use super::evict::Lack;
use super::fit::{ALLOCATIONS_PER_SEARCH, Occupants};
use crate::engine::heap::{Block, Cursor, Heap, Passed, Shortage, Thrift};
use crate::engine::index::Key;
use crate::engine::{Engine, Writer};

/// Blocks that one step passes at the most.
const BLOCKS_PER_STEP: usize = 512;
/// Entries to evict for the sake of one that has to move, before it goes to the reserve.
const EVICTIONS_PER_MOVE: usize = 16;
/// Times to look at a segment that is nearly empty. Readers let go of an entry within nanoseconds.
const LOOKS: u32 = 3;
/// A hollow segment wastes the pages round its entries. So none is made until held values have kept this many in a row.
const HINDRANCES: usize = 2;

/// What the holder of the turn works on.
#[derive(Default)]
pub(crate) struct Compaction {
    job: Option<Job>,
    /// A hole that is kept for the entries that fit no other.
    reserve: Option<Block>,
    /// Whether some segment could not be freed, and how many values callers held then.
    pub(super) was_hindered: bool,
    pub(super) held_then: usize,
    /// Segments in a row that held values have kept.
    hindered_in_a_row: usize,
    /// Hollow segments that are to be looked at again.
    pub(super) hollows_to_retry: usize,
    /// The least that the heap has come down to, and the segments that have been tried since.
    pub(super) least_active: usize,
    pub(super) fruitless: usize,
    /// The heap's allocations when jemalloc's statistics were last read.
    pub(super) surveyed_allocations: usize,
    /// A number that changes when callers let go of values, at the last survey.
    pub(super) surveyed_releases: u64,
    /// Whether the heap had no entries then.
    pub(super) was_empty: bool,
}

struct Job {
    cursor: Cursor,
    occupants: Occupants,
    /// The next lane to visit, before the entries are moved and again after that.
    lane: usize,
    has_begun: bool,
    looks: u32,
}

impl Job {
    fn new(cursor: Cursor, engine: &Engine) -> Self {
        engine.upkeep.compactions.fetch_add(1, Relaxed);
        Self { cursor, occupants: Occupants::default(), lane: 0, has_begun: false, looks: 0 }
    }
}

/// What a step has come to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Working,
    /// A segment has been freed or hollowed out.
    Freed,
    /// A segment had to be left as it was, or there was none to claim.
    Foiled,
}

/// Who is waiting for the pages.
#[derive(Clone, Copy)]
pub(super) struct Client<'a> {
    pub(super) keys: &'a [Key<'a>],
    /// Entries may be evicted until the lane has this much credit.
    pub(super) credit: usize,
    /// Whether to wait for lanes that are in use.
    pub(super) is_waiting: bool,
}

impl Compaction {
    pub(super) fn is_under_way(&self) -> bool {
        self.job.is_some()
    }

    /// Makes the next hollow segment the job, if there is no other and callers have let go of its entries.
    pub(super) fn resume_hollow(&mut self, engine: &Engine) {
        if self.job.is_none() {
            self.hollows_to_retry = self.hollows_to_retry.saturating_sub(1);
            self.job = engine.heap.fill_in(|entry| engine.pins.is_pinned(entry)).map(|cursor| Job::new(cursor, engine));
        }
    }

    pub(super) fn set_reserve_aside(&mut self, heap: &Heap) {
        if let Some(hole) = self.reserve.take() {
            heap.set_aside(hole)
        }
    }
}

impl Writer<'_> {
    pub(super) fn compact_step(&mut self, compaction: &mut Compaction, client: Client<'_>) -> Step {
        let Some(mut job) = compaction.job.take().or_else(|| self.start_job(compaction, client)) else {
            return Step::Foiled;
        };
        let (addresses, mut is_over) = (job.cursor.addresses(), false);
        if !job.has_begun {
            job.cursor.fence_ahead(&self.engine.heap, usize::MAX);
            let vacate = |writer: &mut Writer<'_>| writer.state.allocator.vacate(&addresses);
            job.has_begun = self.visit_lanes(&mut job.lane, client.is_waiting, vacate);
            if compaction.reserve.as_ref().is_some_and(|hole| addresses.contains(&hole.address())) {
                compaction.set_reserve_aside(&self.engine.heap);
            }
            self.engine.heap.vacate(&job.cursor);
        } else if !job.cursor.is_at_end() || job.occupants.first().is_some() {
            is_over = !self.move_some(&mut job, &mut compaction.reserve, client);
        } else if self.state.notices.is_empty()
            && self.visit_lanes(&mut job.lane, client.is_waiting, |writer| writer.reclaim())
        {
            return self.conclude(job, compaction);
        }
        if is_over {
            return self.give_up_on(job.cursor);
        }
        compaction.job = Some(job);
        Step::Working
    }

    fn start_job(&mut self, compaction: &mut Compaction, client: Client<'_>) -> Option<Job> {
        let heap = &self.engine.heap;
        compaction.resume_hollow(self.engine);
        compaction.job.take().or_else(|| {
            let cursor = heap.claim(ALLOCATIONS_PER_SEARCH).or_else(|| {
                // The few segments that there are may all have cursors in them.
                self.visit_lanes(&mut 0, client.is_waiting, |writer| writer.give_up_holes());
                heap.claim(usize::MAX)
            });
            cursor.map(|cursor| Job::new(cursor, self.engine))
        })
    }

    /// False if an entry has nowhere to go.
    fn move_some(&mut self, job: &mut Job, reserve: &mut Option<Block>, client: Client<'_>) -> bool {
        let Engine { heap, budget, .. } = self.engine;
        // Hollow segments lower the quota, which leaves some of the credit without holes behind it.
        let wanted = client.credit + heap.allocated().saturating_sub(budget.quota(heap)).min(client.credit);
        let may_evict = |writer: &Self| writer.stock() < wanted;
        if job.occupants.first().is_none() {
            let picks_victims = may_evict(self) && self.may_evict_in_passing();
            for _ in 0..BLOCKS_PER_STEP {
                match job.cursor.pass(heap) {
                    Some(Passed::Entry(block)) => job.occupants.push(self.occupant(block, picks_victims)),
                    Some(_) => {}
                    None => break,
                }
                if job.occupants.is_full() {
                    break;
                }
            }
        }
        while let Some(occupant) = job.occupants.first() {
            if let Err(size) = self.make_way(occupant, client.keys, &mut None) {
                let mut evictions = 0..EVICTIONS_PER_MOVE;
                while may_evict(self) && evictions.next().is_some() && self.free_one(client.keys, Lack::Bytes).is_some()
                {
                }
                if !self.state.notices.is_empty() {
                    // Their blocks are free once the listener has seen them.
                    return true;
                }
                let _ = self.collect_holes(size, Thrift::TakesAny)
                    || self.take_pooled(size)
                    || self.sweep_for_hole(size, Thrift::TakesAny, false, &[]);
                if self.make_way(occupant, client.keys, reserve).is_err()
                    && !(self.renew_reserve(size, reserve) && self.make_way(occupant, client.keys, reserve).is_ok())
                {
                    return false;
                }
            }
            job.occupants.remove_first();
        }
        self.reclaim();
        true
    }

    fn renew_reserve(&mut self, size: usize, reserve: &mut Option<Block>) -> bool {
        let hole = self.add_reserve(size);
        hole.map(|hole| reserve.replace(hole).map(|rest| self.state.allocator.add_hole(rest))).is_ok()
    }

    /// Adds a segment beyond the heap's share, which emptying another will pay back, and returns its hole.
    pub(super) fn add_reserve(&self, size: usize) -> Result<Block, Shortage> {
        let Engine { heap, budget, .. } = self.engine;
        let bytes = budget.figures(heap).next_segment(size);
        match heap.add_segment(bytes, false) {
            Err(Shortage::Pages(_)) if heap.dirty() > 0 => {
                heap.purge();
                heap.add_segment(bytes, false)
            }
            added => added,
        }
    }

    fn conclude(&mut self, mut job: Job, compaction: &mut Compaction) -> Step {
        let Engine { heap, pins, .. } = self.engine;
        let Err(cursor) = heap.remove_if_empty(job.cursor) else {
            compaction.hindered_in_a_row = 0;
            return Step::Freed;
        };
        job.looks += 1;
        if job.looks < LOOKS {
            // An entry that was still a draft when the cursor passed can be moved now.
            compaction.job = Some(Job { cursor: cursor.rewound(), has_begun: false, ..job });
            return Step::Working;
        }
        (compaction.was_hindered, compaction.held_then) = (true, pins.held().entries);
        compaction.hindered_in_a_row += 1;
        let hollowed = if compaction.hindered_in_a_row > HINDRANCES { heap.hollow_out(cursor) } else { Err(cursor) };
        hollowed.map_or_else(|cursor| self.give_up_on(cursor), |()| Step::Freed)
    }

    /// Leaves a segment in use. The next one's entries can move into its holes.
    fn give_up_on(&mut self, mut cursor: Cursor) -> Step {
        self.reclaim();
        self.state.allocator.join_all(&mut cursor);
        self.engine.heap.release(cursor);
        Step::Foiled
    }

    /// Lets writes have what is left of the reserve.
    pub(super) fn release_reserve(&mut self, compaction: &mut Compaction) {
        if let Some(hole) = compaction.reserve.take() {
            self.state.allocator.add_hole(hole)
        }
    }
}
