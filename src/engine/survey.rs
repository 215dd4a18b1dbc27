//! Reading jemalloc's statistics, and deciding from them whether to purge, compact or renew the arena.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};

use super::{Engine, Writer};
use crate::compact::{Plan, Walk};
use crate::heap::{Account, Freshness, Usage};
use crate::os::cpu::Padded;
use crate::os::lock::Lock;

/// One purge holds its caller for about a millisecond for each 10 MiB.
const MAX_DIRTY: usize = 64 << 20;
/// A pass that is needed within so many surveys of the last means that value sizes are shifting.
const SHIFT_SURVEYS: u32 = 2;
/// Less than this is not worth a pass, or a fresh arena, when nothing is short.
const TRIFLE: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// Enough has been written or freed.
    Turnover,
    /// It is time for a round of maintenance.
    Round,
    /// Nothing has been written for a while, so dirty pages are unlikely to be reused.
    Idle,
    /// A write cannot get memory.
    Shortage,
}

#[derive(Default)]
pub(crate) struct Surveyor {
    pub(super) state: Lock<State>,
    pub(super) is_planning: AtomicBool,
    pub(super) walk: Padded<Walk>,
    pub(super) bytes_until_survey: Padded<AtomicIsize>,
    pub(crate) passes: AtomicU64,
    pub(crate) peak_used: AtomicUsize,
    pub(crate) peak_resident: AtomicUsize,
}

#[derive(Default)]
pub(super) struct State {
    /// With the bytes that writers may take while its walk lasts.
    pub(super) plan: Option<(Plan, usize)>,
    /// Whether a pass has ended since the last survey.
    pub(super) has_walked: bool,
    surveys_since_pass: u32,
    /// The pages that the arena has had at the least since growth last called for fresh figures.
    surveyed_pages: usize,
    /// Whether the last pass followed hard on the one before. Such passes take all the room there is,
    /// so that they are few, and the pages they free are soon reused. Any other is quick and has its
    /// pages purged, or resident memory would creep up to the limit for nothing.
    is_shifting: bool,
    /// Held values can make passes futile; each such pass doubles the surveys until the next.
    futile_passes: u32,
    surveys_to_skip: u32,
}

impl Engine {
    /// Reads the statistics, and notes the peaks.
    pub(crate) fn usage(&self, freshness: Freshness) -> Usage {
        let usage = self.heap.usage(freshness);
        self.surveyor.peak_used.fetch_max(self.used_memory(&usage), Relaxed);
        self.surveyor.peak_resident.fetch_max(self.resident(), Relaxed);
        usage
    }

    pub(crate) fn used_memory(&self, usage: &Usage) -> usize {
        let ledger = self.heap.ledger();
        let side =
            ledger.side_total().saturating_sub(ledger.balance(Account::Metadata) + self.tracker.untouched_bytes());
        usage.allocated + side
    }

    fn resident(&self) -> usize {
        self.heap.ledger().total().saturating_sub(self.tracker.untouched_bytes())
    }

    /// Whether surveys have something to come back to.
    pub(super) fn has_unsettled_heap(&self) -> bool {
        self.heap.draining_generation().is_some() || self.surveyor.state.try_lock().is_none_or(|state| state.has_walked)
    }
}

impl Writer<'_> {
    /// True if it has started a pass.
    pub(super) fn survey(&mut self, occasion: Occasion) -> bool {
        let engine @ Engine { heap, budget, surveyor, .. } = self.engine;
        let state =
            if occasion == Occasion::Shortage { Some(surveyor.state.lock()) } else { surveyor.state.try_lock() };
        let Some(mut state) = state else { return false };
        let is_between_passes = state.plan.is_none() && !surveyor.walk.is_under_way();
        let has_just_walked = is_between_passes && state.has_walked;
        if is_between_passes {
            self.conclude_pass(&mut state);
        }

        engine.index.trim_overflow();
        // Metadata grows with the pages, and a small cache can fill between two shared refreshes.
        let pages = heap.ledger().balance(Account::Pages);
        let has_grown = pages > state.surveyed_pages + budget.limit() / 64;
        state.surveyed_pages = if has_grown { pages } else { state.surveyed_pages.min(pages) };
        let is_routine = matches!(occasion, Occasion::Turnover | Occasion::Round) && !has_just_walked && !has_grown;
        let usage = engine.usage(if is_routine { Freshness::Shared } else { Freshness::Exact });
        budget.set_unavoidable_slack(usage.unavoidable_slack());
        let dirty_to_keep = match occasion {
            _ if budget.is_descending() || (has_just_walked && !state.is_shifting) => 0,
            Occasion::Turnover => budget.headroom(),
            Occasion::Round if !is_between_passes => budget.headroom(),
            Occasion::Round => budget.headroom() / 8,
            Occasion::Idle | Occasion::Shortage => 0,
        };
        if usage.dirty > dirty_to_keep.min(MAX_DIRTY) {
            heap.purge();
        }
        budget.settle_ledger_cap();
        let period = (budget.room(usage.active) / 4).clamp(2 * Self::CHORE_BYTES, MAX_DIRTY / 4);
        surveyor.bytes_until_survey.store(period as isize, Relaxed);

        if !is_between_passes {
            return false;
        }
        // A held value can keep an old arena draining for good, and passes must go on backing off then.
        if heap.draining_generation().is_none() && self.wants_fresh_arena(&usage) && heap.renew().is_ok() {
            state.surveys_to_skip = 0;
        }
        state.surveys_since_pass = state.surveys_since_pass.saturating_add(1);
        let may_start = occasion == Occasion::Shortage || state.surveys_to_skip == 0;
        state.surveys_to_skip = state.surveys_to_skip.saturating_sub(1);
        may_start && self.wants_pass(&usage, occasion) && self.start_pass(&mut state, occasion)
    }

    fn conclude_pass(&mut self, state: &mut State) {
        let Engine { heap, surveyor, .. } = self.engine;
        let is_draining = heap.draining_generation().is_some();
        if state.has_walked || is_draining {
            // The last blocks of the emptied slabs are still on their way through the lanes.
            self.free_blocks_in_all_hands();
            heap.set_evacuating(false);
        }
        if std::mem::take(&mut state.has_walked) {
            state.futile_passes = if surveyor.walk.has_moved_any() { 0 } else { (state.futile_passes + 1).min(6) };
            state.surveys_to_skip = (1 << state.futile_passes) - 1;
        }
        if is_draining {
            heap.destroy_drained();
        }
    }

    fn wants_fresh_arena(&self, usage: &Usage) -> bool {
        let Engine { heap, budget, .. } = self.engine;
        let is_in_the_way = budget.is_descending() && budget.surplus_metadata() > 0;
        let is_wasted =
            usage.metadata > usage.active / 12 + 2 * TRIFLE && 4 * usage.allocated < budget.room(usage.active);
        // Not in the middle of a flush or a descent: entries that are about to go would be moved first.
        let has_settled =
            self.engine.flushed.entries() == 0 && heap.allocated() <= budget.block_cap() + budget.headroom();
        (is_in_the_way || is_wasted) && has_settled
    }

    fn wants_pass(&self, usage: &Usage, occasion: Occasion) -> bool {
        let Engine { heap, budget, flushed, .. } = self.engine;
        let (reclaimable, headroom) = (usage.reclaimable(), budget.headroom());
        let is_pressing = match occasion {
            Occasion::Shortage => reclaimable > 0,
            _ if budget.is_descending() => reclaimable > 0 && heap.allocated() <= budget.block_cap() + headroom / 2,
            _ => reclaimable > headroom / 4 && budget.room(usage.active) < headroom * 3 / 4,
        };
        let share = if occasion == Occasion::Idle { 16 } else { 4 };
        let is_worthwhile = reclaimable > usage.active / share + TRIFLE && flushed.entries() == 0;
        is_pressing || is_worthwhile || heap.draining_generation().is_some()
    }

    fn start_pass(&mut self, state: &mut State, occasion: Occasion) -> bool {
        let engine @ Engine { heap, budget, surveyor, .. } = self.engine;
        // Shared figures may be from before the last pass, or from before the arena was renewed.
        let usage = engine.usage(Freshness::Exact);
        if !self.wants_pass(&usage, occasion) {
            return false;
        }
        state.is_shifting = std::mem::take(&mut state.surveys_since_pass) <= SHIFT_SURVEYS;
        let room = budget.room(usage.active);
        state.plan =
            Some((Plan::new(heap, &usage, room), room.min(usage.active) * if state.is_shifting { 6 } else { 1 } / 8));
        heap.set_evacuating(true);
        surveyor.is_planning.store(true, Relaxed);
        surveyor.passes.fetch_add(1, Relaxed);
        true
    }
}
