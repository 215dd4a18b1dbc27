//! Looking after the heap when no write is waiting: reading jemalloc's statistics, compacting and purging.
//!
//! Writes take a step now and then, so the limit holds with no maintenance at all. They take it after
//! their command, with their lane given back, and only if the turn is free.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::compact::{Client, Compaction, Step};
use super::plan::{Figures, MAX_FRUITLESS, Occasion};
use crate::base::error::Result;
use crate::engine::heap::{Account, Freshness, Usage};
use crate::engine::{CompressionStats, Engine, Writer};

/// Allocations that add 8 KiB to the arena's metadata, which makes it worth reading jemalloc's statistics again.
const ALLOCATIONS_PER_SURVEY: usize = 64;
/// The part of the limit, as a divisor, that the arena's metadata can take beyond a new arena's.
const METADATA_SHARE: usize = 32;
/// A segment that held values keep counts as this many fruitless ones.
const FOILED: usize = 6;

/// What upkeep remembers, for anyone to read.
#[derive(Default)]
pub(crate) struct UpkeepNotes {
    /// Segments that compaction has started on.
    pub(crate) compactions: AtomicU64,
    pub(crate) peak_used: AtomicUsize,
    pub(crate) peak_resident: AtomicUsize,
    /// Bytes of holes that compaction has failed to win back.
    tolerated: AtomicUsize,
    /// Whether the last step left a segment half emptied, or hollow ones to look at.
    is_unfinished: AtomicBool,
}

impl Engine {
    /// Reads jemalloc's statistics, and notes the peaks.
    pub(crate) fn usage(&self, freshness: Freshness) -> Usage {
        let usage = self.heap.usage(freshness);
        self.charge_metadata();
        self.note_peaks();
        usage
    }

    pub(in crate::engine) fn charge_metadata(&self) {
        self.heap.charge_metadata(self.budget.limit() / METADATA_SHARE);
    }

    pub(super) fn note_peaks(&self) {
        self.upkeep.peak_used.fetch_max(self.used_memory(), Relaxed);
        let resident = self.heap.ledger().total().saturating_sub(self.tracker.untouched_bytes());
        self.upkeep.peak_resident.fetch_max(resident, Relaxed);
    }

    pub(crate) fn used_memory(&self) -> usize {
        let ledger = self.heap.ledger();
        let unused = ledger.balance(Account::Metadata) + self.tracker.untouched_bytes();
        self.heap.allocated() + ledger.side_total().saturating_sub(unused)
    }

    fn wants_compaction(&self, figures: &Figures, occasion: Occasion) -> bool {
        // Entries that a flush is about to remove are not worth moving.
        (self.flushed.entries() == 0 || figures.excess() > 0)
            && figures.wants_compaction(occasion, self.lanes.in_use(), self.upkeep.tolerated.load(Relaxed))
    }

    /// Whether [`tend_heap`](Self::tend_heap) has more to do than a survey.
    pub(in crate::engine) fn is_heap_untidy(&self, occasion: Occasion) -> bool {
        let figures = self.budget.figures(&self.heap);
        self.heap.dirty() > figures.dirty_to_keep(occasion)
            || self.upkeep.is_unfinished.load(Relaxed)
            || self.wants_compaction(&figures, occasion)
            || (self.budget.is_descending() && self.heap.ledger().total() <= figures.page_cap)
    }

    /// One step of upkeep, unless another thread has the turn. True if there may be more to do.
    #[inline(never)]
    pub(in crate::engine) fn tend_heap(&self, occasion: Occasion, surveys: bool) -> Result<bool> {
        self.check_process()?;
        let Some(mut turn) = self.compaction.try_turn() else { return Ok(false) };
        if surveys {
            self.survey(&mut turn);
        }
        let figures = self.budget.figures(&self.heap);
        if self.heap.dirty() > figures.dirty_to_keep(occasion) {
            self.heap.purge();
        }
        self.budget.settle_ledger_cap();
        if turn.hollows_to_retry > 0 {
            turn.resume_hollow(self);
        }
        let has_job = turn.is_under_way() || self.wants_compaction(&figures, occasion);
        self.upkeep.is_unfinished.store(turn.is_under_way() || turn.hollows_to_retry > 0, Relaxed);
        if !has_job {
            (turn.least_active, turn.fruitless) = (usize::MAX, 0);
            turn.set_reserve_aside(&self.heap);
            return Ok(turn.hollows_to_retry > 0);
        }
        let mut writer = self.writer_in_turn()?;
        writer.compact_unasked(&mut turn);
        writer.release_with(turn);
        Ok(true)
    }

    /// Brings up to date what the quota and the plan go by.
    fn survey(&self, compaction: &mut Compaction) {
        let (heap, (segments, large_blocks)) = (&self.heap, self.heap.allocations());
        if segments + large_blocks >= compaction.surveyed_allocations + ALLOCATIONS_PER_SURVEY && heap.survey() {
            compaction.surveyed_allocations = segments + large_blocks;
        }
        self.charge_metadata();
        self.note_peaks();
        self.index.trim_overflow();
        // The entries that are read most are not compressed.
        let CompressionStats { original_bytes, stored_bytes, .. } = self.compression_stats();
        let plain_bytes = heap.allocated() + original_bytes.saturating_sub(stored_bytes) as usize;
        self.index.expect_entries_of(plain_bytes / self.budget.keys.taken().max(1));
        let (holes, tolerated) = (heap.occupancy().holes, &self.upkeep.tolerated);
        self.budget.unstrand(holes);
        tolerated.fetch_min(holes, Relaxed);
        // A hollow segment can only have come free if a value was let go.
        let releases = self.pins.releases() + self.lanes.guarded_bytes() as u64;
        if std::mem::replace(&mut compaction.surveyed_releases, releases) != releases {
            compaction.hollows_to_retry = heap.hollow_segments();
        }
        // Once the last entry has gone, whatever has resisted compaction can be freed.
        let is_empty = heap.allocated() == 0;
        if !std::mem::replace(&mut compaction.was_empty, is_empty) && is_empty {
            tolerated.store(0, Relaxed);
            self.budget.unstrand(0);
            compaction.hollows_to_retry = heap.hollow_segments();
        }
        // What held values stood in the way of is worth another try once half of them have been let go.
        if compaction.was_hindered
            && self.pins.held().entries + self.lanes.guarded_bytes().min(1) <= compaction.held_then / 2
        {
            compaction.was_hindered = false;
            tolerated.store(0, Relaxed);
        }
    }
}

impl Writer<'_> {
    fn compact_unasked(&mut self, compaction: &mut Compaction) {
        let Engine { heap, budget, upkeep, .. } = self.engine;
        compaction.least_active = compaction.least_active.min(heap.active());
        compaction.fruitless = match self.compact_step(compaction, Client { keys: &[], credit: 0, is_waiting: false }) {
            Step::Working => return,
            Step::Freed if heap.active() < compaction.least_active => 0,
            Step::Freed => compaction.fruitless + 1,
            Step::Foiled => compaction.fruitless + FOILED,
        };
        self.give_up_credit_beyond_allowance();
        if compaction.fruitless >= MAX_FRUITLESS.min(FOILED * (heap.allocations().0 + 1)) {
            compaction.fruitless = 0;
            match budget.figures(heap).excess() {
                0 => upkeep.tolerated.store(heap.occupancy().holes, Relaxed),
                // The limit comes first, so entries make way instead.
                excess => budget.strand(excess.max(budget.segment())),
            }
        }
    }
}
