//! A writer: a lane, from taking it to giving it back.

use super::Halt;
use super::lane::{Count, HeldLane, Lane, LaneState};
use super::listener::Notices;
use crate::base::error::{Error, Result};
use crate::base::os::lock::Guard;
use crate::engine::Engine;
use crate::engine::entry::{Draft, EntryKind, Layout, Marks, Unlinked};
use crate::engine::index::{Chain, Key};
use crate::engine::room::{Need, Occasion};

const NO_LANE: Error = Error::AllocationFailed("a writer's buffers");

/// The right to change the cache: a lane, held.
pub(crate) struct Writer<'e> {
    pub(in crate::engine) engine: &'e Engine,
    pub(in crate::engine) lane: &'e Lane,
    pub(in crate::engine) state: Guard<'e, LaneState>,
}

impl Engine {
    #[inline(always)]
    pub(in crate::engine) fn writer(&self) -> Result<Writer<'_>> {
        self.check_process()?;
        self.writer_on(self.lanes.take(self))
    }

    /// A writer, if one can be had without waiting.
    pub(super) fn try_writer(&self) -> Option<Writer<'_>> {
        self.check_process().ok()?;
        self.writer_on(self.lanes.try_take()).ok()
    }

    /// For the holder of the turn.
    pub(in crate::engine) fn writer_in_turn(&self) -> Result<Writer<'_>> {
        self.writer_on(self.lanes.take_for_turn(self))
    }

    #[inline(always)]
    fn writer_on<'e>(&'e self, held: Option<HeldLane<'e>>) -> Result<Writer<'e>> {
        let Some((lane, mut state)) = held else { return Err(NO_LANE) };
        if self.listener.get().is_some() && !state.notices.reserve() {
            return Err(NO_LANE);
        }
        Ok(Writer { engine: self, lane, state })
    }

    /// A writer for one that has [stepped aside](Writer::step_aside) from `lane`. It gets the blocks of `told`.
    pub(in crate::engine) fn resume<'e>(
        &'e self,
        lane: &'e Lane,
        is_in_turn: bool,
        told: Option<Notices>,
    ) -> Writer<'e> {
        let held = if is_in_turn { self.lanes.take_for_turn(self) } else { self.lanes.take(self) };
        let (lane, state) = held.unwrap_or_else(|| (lane, lane.state.lock()));
        let mut writer = Writer { engine: self, lane, state };
        if let Some(notices) = told {
            writer.retire_all(notices)
        }
        writer
    }

    /// A writer on each lane that nobody is using.
    pub(in crate::engine) fn idle_writers(&self) -> impl Iterator<Item = Writer<'_>> {
        self.lanes.all().filter_map(|lane| Some(Writer { engine: self, lane, state: lane.state.try_lock()? }))
    }

    /// Runs `change` between commands, with all credit handed back.
    pub(crate) fn with_writers_stopped<T>(&self, change: impl FnOnce() -> T) -> T {
        fn hold<'e, T>(engine: &'e Engine, mut lanes: impl Iterator<Item = &'e Lane>, change: impl FnOnce() -> T) -> T {
            let Some(lane) = lanes.next() else { return change() };
            let mut writer = Writer { engine, lane, state: lane.state.lock() };
            writer.give_up_credit();
            writer.state.allocator.spare_victims();
            let result = hold(engine, lanes, change);
            writer.state.fit(engine);
            result
        }
        let (_turn, _making) = (self.compaction.wait_for_turn(), self.lanes.keep_from_being_made());
        hold(self, self.lanes.all(), change)
    }
}

impl<'e> Writer<'e> {
    #[inline]
    pub(in crate::engine) fn count(&self, count: Count) {
        self.lane.add(count, 1);
    }

    /// A new entry, whose value is `value_len` bytes: `parts`, then zeros. It has room for `spare` more.
    #[inline(always)]
    pub(super) fn draft(
        &mut self,
        key: &[u8],
        parts: &[&[u8]],
        value_len: usize,
        spare: usize,
    ) -> Result<Draft<'e>, Halt> {
        self.draft_of_kind(EntryKind::Plain, key, parts, value_len, spare)
    }

    #[inline(always)]
    pub(super) fn draft_of_kind(
        &mut self,
        kind: EntryKind,
        key: &[u8],
        parts: &[&[u8]],
        value_len: usize,
        spare: usize,
    ) -> Result<Draft<'e>, Halt> {
        let Engine { heap, idleness, value_alignment, .. } = self.engine;
        let marks = Marks::new(kind, idleness.is_limited());
        let layout = Layout::marked(marks, key.len(), value_len, *value_alignment, spare);
        let block = match self.state.allocator.allocate_from_stock(layout.size()) {
            Some(block) => block,
            None => {
                let caps = self.caps();
                let block = self.state.allocator.allocate(heap, layout.size(), caps);
                block.map_err(|shortage| Halt::Needs(Need::Block(shortage)))?
            }
        };
        let mut draft = Draft::new(heap, block, layout, key, parts);
        draft.set_kind(kind);
        Ok(draft)
    }

    #[inline(always)]
    pub(in crate::engine) fn retire(&mut self, unlinked: Unlinked) {
        let size = unlinked.entry().size();
        self.state.retired.push(unlinked, size);
    }

    /// Retires an entry whose copy has taken its place, under the chain's cursor.
    #[inline]
    pub(in crate::engine) fn retire_for(&mut self, original: Unlinked, chain: &Chain<'_>) {
        if let Some(copy) = chain.entry() {
            original.entry().hand_over_to(copy);
            self.engine.note_stored(copy);
        }
        self.retire(original);
    }

    #[inline(always)]
    pub(in crate::engine) fn reclaim_if_due(&mut self) {
        if self.state.retired.is_due() {
            self.reclaim();
        }
    }

    /// Takes back the blocks of retired entries that no reader has.
    pub(in crate::engine) fn reclaim(&mut self) {
        let (engine @ Engine { heap, readers, pins, .. }, state) = (self.engine, &mut *self.state);
        state.guarded_bytes = state.retired.reclaim(
            readers,
            pins,
            #[inline(always)]
            |block| {
                engine.note_freed(&block);
                state.allocator.free(heap, block);
            },
        );
        // Victims that the listener has yet to see are not holes yet, and joining would pass them by.
        state.allocator.restock(heap, state.notices.is_empty());
    }

    /// Gives back the lane's credit for bytes and for keys.
    pub(in crate::engine) fn give_up_credit(&mut self) {
        self.reclaim();
        self.state.full_above = None;
        self.state.allocator.give_back(&self.engine.heap, usize::MAX);
        self.state.key_credit.trim(&self.engine.budget.keys, 0);
    }

    pub(in crate::engine) fn give_up_credit_beyond_allowance(&mut self) {
        let allocator = &mut self.state.allocator;
        allocator.give_back(&self.engine.heap, allocator.credit().saturating_sub(allocator.allowance.credit));
    }

    /// Gives back the lane's holes and cursors.
    pub(in crate::engine) fn give_up_holes(&mut self) {
        self.reclaim();
        self.state.allocator.give_up_holes(&self.engine.heap);
        if let Some(cursor) = self.state.clearing.take() {
            self.engine.heap.release(cursor)
        }
    }

    /// Gives back all that the lane keeps, if it has done nothing since this was last asked.
    pub(in crate::engine) fn drain_if_idle(&mut self) {
        let activity = self.lane.activity();
        if std::mem::replace(&mut self.state.last_activity, activity) == activity {
            self.give_up_credit();
            self.give_up_holes();
        }
    }

    /// Shows `visit` this lane, which is the turn's, and the others from `*next` on. Without `waits`
    /// it stops at one that is in use, and returns false. After the last, `*next` starts again.
    pub(in crate::engine) fn visit_lanes(
        &mut self,
        next: &mut usize,
        waits: bool,
        mut visit: impl FnMut(&mut Writer<'e>),
    ) -> bool {
        let (engine, own) = (self.engine, self.lane);
        // Only the turn's lane may wait for others: whoever has one of those never waits for it.
        let waits = waits && self.state.is_for_turns;
        visit(self);
        for (number, lane) in engine.lanes.from(*next).filter(|&(_, lane)| !std::ptr::eq(lane, own)) {
            let Some(state) = lane.state.try_lock().or_else(|| waits.then(|| lane.state.lock())) else {
                *next = number;
                return false;
            };
            visit(&mut Writer { engine, lane, state });
        }
        *next = 0;
        true
    }

    /// Ends a command of about `bytes`: does this writer's share of the housekeeping, and [releases](Self::release_with) it.
    #[inline(always)]
    pub(in crate::engine) fn finish_with(mut self, keys: &[Key<'_>], bytes: usize, turn: impl Sized) {
        let engine = self.engine;
        self.reclaim_if_due();
        self.owe_housekeeping_for(bytes);
        let upkeep = if self.state.until_housekeeping < 0 { self.do_housekeeping(keys) } else { None };
        self.release_with(turn);
        if let Some(surveys) = upkeep {
            // The command has succeeded, and the next one will meet whatever made this fail.
            let _ = engine.tend_heap(Occasion::Busy, surveys);
        }
        engine.wake_if_asleep();
    }

    #[inline(always)]
    pub(in crate::engine) fn release(self) {
        self.release_with(());
    }

    /// Frees the lane and then `turn`, and runs the listener for what was removed.
    #[inline(always)]
    pub(in crate::engine) fn release_with(self, turn: impl Sized) {
        let engine = self.engine;
        // If the listener forked, the child cannot trust the locks.
        if let (lane, told @ Some(_)) = self.step_aside(turn)
            && engine.check_process().is_ok()
        {
            engine.resume(lane, false, told);
        }
    }

    /// As [`release_with`](Self::release_with), but leaves it to the caller to let go of what the listener has seen.
    #[inline(always)]
    pub(in crate::engine) fn step_aside(mut self, turn: impl Sized) -> (&'e Lane, Option<Notices>) {
        let (engine, lane) = (self.engine, self.lane);
        self.return_exact_key_credit();
        let notices = self.state.notices.take_deliverable();
        drop((self, turn));
        (lane, notices.inspect(|notices| engine.tell(notices)))
    }

    /// Under `maxkeys` no credit may lie idle, or another thread would evict for room that exists.
    #[inline]
    pub(in crate::engine) fn return_exact_key_credit(&mut self) {
        if self.engine.budget.limits_keys() {
            self.state.key_credit.trim(&self.engine.budget.keys, 0);
        }
    }
}
