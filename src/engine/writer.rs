//! The frame of every command that changes something.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::change::{NOTICE_BATCH, Notice};
use super::lane::{Count, Lane, LaneState};
use super::room::Effort;
use super::{Engine, Need, Removal};
use crate::entry::{self, Draft, Unlinked};
use crate::error::{Error, Result};
use crate::index::Key;
use crate::os::lock::Guard;

/// How deep listeners may nest, each one writing and so causing the next removal.
const MAX_LISTENER_DEPTH: u8 = 8;

thread_local! {
    static LISTENER_DEPTH: Cell<u8> = const { Cell::new(0) };
}

/// A call, or the address of the thread's variable would be worked out whether or not there is a listener.
#[inline(never)]
fn is_too_deep_in_listeners() -> bool {
    LISTENER_DEPTH.get() >= MAX_LISTENER_DEPTH
}

/// Why an attempt at a command stopped, having changed nothing.
pub(crate) enum Halt {
    /// Room has to be made, which cannot be done under a bucket's lock. Then it is tried again.
    Needs(Need),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The right to change the cache: a lane, held.
pub(crate) struct Writer<'e> {
    pub(super) engine: &'e Engine,
    pub(super) lane: &'e Lane,
    pub(super) state: Guard<'e, LaneState>,
}

impl Engine {
    #[inline(always)]
    pub(crate) fn writer(&self) -> Result<Writer<'_>> {
        self.check_process()?;
        self.writer_on(self.lanes.take())
    }

    /// A writer, if one can be had without waiting.
    pub(crate) fn try_writer(&self) -> Option<Writer<'_>> {
        self.check_process().ok()?;
        self.writer_on(self.lanes.try_take()?).ok()
    }

    #[inline(always)]
    fn writer_on<'e>(&'e self, (lane, mut state): (&'e Lane, Guard<'e, LaneState>)) -> Result<Writer<'e>> {
        if (!state.is_prepared || self.listener.get().is_some()) && !self.prepare(&mut state) {
            return Err(Error::AllocationFailed("a writer's buffers"));
        }
        Ok(Writer { engine: self, lane, state })
    }

    /// Once an entry has been removed it is too late to fail, so the room for notices comes first.
    #[inline(never)]
    fn prepare(&self, state: &mut LaneState) -> bool {
        (state.is_prepared || self.lanes.prepare(state))
            && (self.listener.get().is_none() || state.notices.try_reserve(NOTICE_BATCH).is_ok())
    }

    /// A writer on each lane that nobody is using.
    pub(super) fn idle_writers(&self) -> impl Iterator<Item = Writer<'_>> {
        let idle = self.lanes.all().iter().filter_map(|lane| Some((lane, lane.state.try_lock()?)));
        idle.map(|(lane, state)| Writer { engine: self, lane, state })
    }

    /// Runs `change` between commands, with all credit handed back.
    pub(crate) fn with_writers_stopped<T>(&self, change: impl FnOnce() -> T) -> T {
        fn hold<T>(engine: &Engine, lanes: &[Lane], change: impl FnOnce() -> T) -> T {
            let Some((lane, others)) = lanes.split_first() else { return change() };
            let mut writer = Writer { engine, lane, state: lane.state.lock() };
            writer.drain();
            let result = hold(engine, others, change);
            writer.state.fit(engine);
            result
        }
        hold(self, self.lanes.all(), change)
    }

    /// Runs `attempt` until it no longer needs room, which is never made by evicting `keys`.
    /// `bytes` is roughly what the command would add to a journal.
    #[inline(always)]
    pub(crate) fn command<'e, T>(
        &'e self,
        keys: &[Key<'_>],
        bytes: usize,
        mut attempt: impl FnMut(&mut Writer<'e>) -> Result<T, Halt>,
    ) -> Result<T> {
        self.admit_in_any_role(bytes)?;
        // The role changes with every writer stopped, so only under a lane does the answer last.
        let value = self.run(
            keys,
            #[inline(always)]
            |writer| if self.role.is_replica() { Err(Error::ReadOnly.into()) } else { attempt(writer) },
        )?;
        self.settle().map(|()| value)
    }

    /// One attempt at a [`command`](Self::command). False, with nothing changed, if that is not enough.
    /// Without the loop the compiler does not prepare for a second round, which is a fifth of a write.
    #[inline(always)]
    pub(crate) fn try_command<'e>(
        &'e self,
        key: Key<'_>,
        bytes: usize,
        attempt: impl FnOnce(&mut Writer<'e>) -> bool,
    ) -> Result<bool> {
        self.admit_in_any_role(bytes)?;
        let mut writer = self.writer()?;
        if self.role.is_replica() || !attempt(&mut writer) {
            std::hint::cold_path();
            writer.release();
            return Ok(false);
        }
        writer.finish(&[key]);
        self.settle().map(|()| true)
    }

    /// A command without its admission and settling, for callers that do those once for many.
    #[inline(always)]
    pub(crate) fn run<'e, T>(
        &'e self,
        keys: &[Key<'_>],
        mut attempt: impl FnMut(&mut Writer<'e>) -> Result<T, Halt>,
    ) -> Result<T> {
        let mut writer = self.writer()?;
        let mut effort = None;
        loop {
            match attempt(&mut writer) {
                Ok(value) => {
                    writer.finish(keys);
                    return Ok(value);
                }
                Err(halt) => writer = writer.overcome(halt, keys, effort.get_or_insert_default())?,
            }
        }
    }

    pub(crate) fn admit(&self, bytes: usize) -> Result<()> {
        self.admit_in_any_role(bytes)?;
        if self.role.is_replica() { Err(Error::ReadOnly) } else { Ok(()) }
    }

    #[inline(always)]
    fn admit_in_any_role(&self, bytes: usize) -> Result<()> {
        if self.listener.get().is_some() && is_too_deep_in_listeners() {
            return Err(Error::Reentrant("the removal listener's writes have caused removals 8 levels deep"));
        }
        self.admit_to_journal(bytes)
    }

    #[inline(always)]
    pub(crate) fn admit_to_journal(&self, bytes: usize) -> Result<()> {
        self.journal.get().map_or(Ok(()), |journal| self.check_process().and_then(|()| journal.admit(bytes)))
    }

    #[inline(always)]
    pub(crate) fn settle(&self) -> Result<()> {
        self.journal.get().map_or(Ok(()), |journal| journal.settle())
    }

    /// Runs the listener, with no lock held, and then lets the entries go.
    #[cold]
    fn deliver(&self, mut notices: Vec<Notice>, lost: usize) {
        if lost > 0 {
            self.log(format_args!("for lack of memory, the listener was not told of {lost} removals"));
        }
        if let Some(listener) = self.listener.get() {
            let depth = LISTENER_DEPTH.replace(LISTENER_DEPTH.get() + 1);
            for Notice { unlinked, cause } in &notices {
                let removal = Removal { key: unlinked.entry().key(), value: unlinked.entry().value(), cause: *cause };
                if catch_unwind(AssertUnwindSafe(|| listener(&removal))).is_err() {
                    self.log("the removal listener panicked");
                }
            }
            LISTENER_DEPTH.set(depth);
        }
        // If the listener forked, the child cannot trust the locks.
        if self.check_process().is_err() {
            return;
        }
        let (lane, state) = self.lanes.take();
        let mut writer = Writer { engine: self, lane, state };
        for notice in notices.drain(..) {
            writer.retire(notice.unlinked);
            writer.reclaim_if_due();
        }
        if writer.state.notices.capacity() == 0 && notices.capacity() <= 2 * NOTICE_BATCH {
            writer.state.notices = notices;
        }
    }
}

impl<'e> Writer<'e> {
    #[inline]
    pub(crate) fn count(&self, count: Count) {
        self.lane.add(count, 1);
    }

    /// A new entry, whose value is `value_len` bytes: `parts`, then zeros.
    #[inline(always)]
    pub(crate) fn draft(&mut self, key: &[u8], parts: &[&[u8]], value_len: usize) -> Result<Draft<'e>, Halt> {
        let Engine { heap, budget, .. } = self.engine;
        match self.state.allocator.allocate(heap, entry::len_for(key.len(), value_len), || budget.block_cap()) {
            Ok(block) => Ok(Draft::new(heap, block, key, parts, value_len)),
            Err(shortage) => Err(Halt::Needs(Need::Block(shortage))),
        }
    }

    /// A draft that is made before the key's bucket is locked, while its line is on its way.
    #[inline(always)]
    pub(crate) fn draft_ahead(&mut self, key: Key<'_>, value: &[u8]) -> Result<Draft<'e>, Halt> {
        let draft = self.draft(key.bytes, &[value], value.len())?;
        self.evict_ahead(key, draft.len());
        Ok(draft)
    }

    /// Keeps the block of a draft that was not stored.
    #[inline(never)]
    pub(crate) fn discard(&mut self, draft: Draft<'e>) {
        self.state.allocator.recycle(&self.engine.heap, draft.into_block());
    }

    #[inline(always)]
    pub(super) fn retire(&mut self, unlinked: Unlinked) {
        let len = unlinked.entry().len();
        self.state.retired.push(unlinked, len);
    }

    #[inline(always)]
    pub(super) fn is_reclaim_due(&self) -> bool {
        self.state.retired.is_due()
    }

    #[inline(always)]
    pub(crate) fn reclaim_if_due(&mut self) {
        if self.is_reclaim_due() {
            self.reclaim();
        }
    }

    /// Takes back the blocks of retired entries that no reader has.
    pub(super) fn reclaim(&mut self) {
        let (Engine { heap, readers, pins, .. }, state) = (self.engine, &mut *self.state);
        state.guarded_bytes = state.retired.reclaim(
            readers,
            pins,
            #[inline(always)]
            |block| state.allocator.recycle(heap, block),
        );
    }

    /// Frees the blocks that the lane keeps. Its credit, which a write may have evicted for, stays.
    pub(super) fn free_blocks_in_hand(&mut self) {
        self.reclaim();
        self.state.allocator.free_spare(&self.engine.heap);
    }

    /// Gives back everything that the lane keeps for later.
    pub(super) fn drain(&mut self) {
        self.free_blocks_in_hand();
        self.state.full_above = None;
        self.engine.heap.give_back(self.state.allocator.withdraw());
        self.state.key_credit.trim(&self.engine.budget.keys, 0);
    }

    /// Ends a command: does this writer's share of the chores.
    #[inline(always)]
    fn finish(mut self, keys: &[Key<'_>]) {
        let engine = self.engine;
        self.reclaim_if_due();
        self.state.until_chores = self.state.until_chores.wrapping_sub(1);
        if self.state.until_chores < 0 || self.state.allocator.turnover() >= Self::CHORE_BYTES {
            self.do_chores(keys);
        }
        self.release();
        engine.wake_if_asleep();
    }

    /// Frees the lane, then runs the listener for what was removed.
    #[inline(always)]
    pub(crate) fn release(mut self) {
        let engine = self.engine;
        self.return_exact_key_credit();
        // Too deep in listeners, the notices wait for the lane's next writer.
        if !self.state.notices.is_empty() && !is_too_deep_in_listeners() {
            let notices = std::mem::take(&mut self.state.notices);
            let lost = std::mem::take(&mut self.state.lost_notices);
            drop(self);
            engine.deliver(notices, lost);
        }
    }

    /// Under `maxkeys` no credit may lie idle, or another thread would evict for room that exists.
    #[inline]
    pub(super) fn return_exact_key_credit(&mut self) {
        if self.engine.budget.limits_keys() {
            self.state.key_credit.trim(&self.engine.budget.keys, 0);
        }
    }

    /// Gets ready for another attempt, or ends the command with its error.
    #[inline(never)]
    fn overcome(mut self, halt: Halt, keys: &[Key<'_>], effort: &mut Effort) -> Result<Self> {
        let engine = self.engine;
        let must_step_aside = match halt {
            Halt::Needs(need) => self.make_room(need, keys, effort),
            Halt::Failed(error) => Err(error),
        };
        match must_step_aside {
            Ok(false) => Ok(self),
            // For the listener to run, or other threads to get on.
            Ok(true) => {
                // Other writers would spend what this one has evicted for, and it would evict again.
                let savings = self.state.allocator.withdraw();
                self.release();
                effort.pause(engine);
                match engine.writer() {
                    Ok(mut writer) => {
                        writer.state.allocator.deposit(savings);
                        Ok(writer)
                    }
                    Err(error) => {
                        engine.heap.give_back(savings);
                        Err(error)
                    }
                }
            }
            Err(error) => {
                self.finish(keys);
                Err(error)
            }
        }
    }
}
