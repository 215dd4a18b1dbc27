//! Seeing a halted write through: in its own lane, then in turn, and then giving up with the cause.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::compact::{Client, Compaction, Step};
use super::evict::Lack;
use super::plan::{Figures, MAX_FRUITLESS};
use crate::Policy;
use crate::base::error::{Error, Result};
use crate::base::os::lock::Backoff;
use crate::engine::heap::{Account, Caps, Charge, Shortage, Thrift};
use crate::engine::index::Key;
use crate::engine::write::Count;
use crate::engine::{Engine, Halt, Writer};

/// A write of more than the limit divided by this makes its room in turn.
const SHARE_FOR_TURN: usize = 64;
/// How long a write waits for memory that other threads' listeners are about to let go.
/// With none in sight, it waits a hundredth of that.
const PATIENCE: Duration = Duration::from_secs(2);
/// After so many segments in a row that held values have kept, trying more would only cost time.
const MAX_FOILED: usize = 8;
/// More than this is not a matter of packing.
const MAX_EXTRA_SEGMENTS: usize = 4;
/// Evicting can join up free addresses. If so many rounds have not, more would only empty the cache.
const MAX_SYSTEM_REFUSALS: u32 = 6;

/// What a write lacks.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Block(Shortage),
    /// A place under `maxkeys`.
    Key,
}

/// What one write has tried so far.
#[derive(Default)]
struct Effort {
    /// Whether it has had its lane's means, and goes on in turn.
    is_in_turn: bool,
    has_called_in_credit: bool,
    has_drained_lanes: bool,
    has_unstranded: bool,
    /// Its part of [`Budget::promised`](super::Budget).
    promised: usize,
    system_refusals: u32,
    /// Segments in a row that could not be freed.
    foiled: usize,
    /// Segments that have been freed without the heap getting smaller than `least_active`.
    fruitless: usize,
    least_active: Option<usize>,
    /// Segments' worth of entries that have been evicted because the rest did not pack tightly enough.
    extra_segments: usize,
    /// Since when nothing could be freed.
    waiting: Option<Instant>,
    backoff: Backoff,
}

/// What to do before the next attempt.
#[derive(PartialEq, Eq)]
enum Next {
    Retry,
    /// Let go of the lane, for the listener to run or to wait for the turn.
    StepAside,
    /// And let other threads get on.
    Pause,
}

impl Engine {
    /// Makes room and repeats `attempt`, until it succeeds or fails for good. Room is never made by evicting `keys`.
    pub(in crate::engine) fn persevere<'e>(
        &'e self,
        writer: Writer<'e>,
        halt: Halt,
        keys: &[Key<'_>],
        attempt: &mut dyn FnMut(&mut Writer<'e>) -> Result<(), Halt>,
    ) -> Result<()> {
        self.persevere_if(true, writer, halt, keys, attempt)
    }

    /// The same, but without `may_wait` it fails with [`Error::Contended`] where it would wait for another thread.
    #[inline(never)]
    pub(in crate::engine) fn persevere_if<'e>(
        &'e self,
        may_wait: bool,
        mut writer: Writer<'e>,
        mut halt: Halt,
        keys: &[Key<'_>],
        attempt: &mut dyn FnMut(&mut Writer<'e>) -> Result<(), Halt>,
    ) -> Result<()> {
        let (mut effort, mut turn) = (Effort::default(), None);
        let result = loop {
            let is_for_key = matches!(halt, Halt::Needs(Need::Key));
            let next = match (halt, turn.as_deref_mut()) {
                (Halt::Failed(error), _) => break Err(error),
                (Halt::Busy, _) => Ok(Next::Pause),
                (Halt::Again, _) => Ok(Next::Retry),
                (Halt::Needs(need), None) => Ok(writer.make_room(need, keys, &mut effort)),
                (Halt::Needs(need), Some(compaction)) => writer.make_room_in_turn(need, keys, &mut effort, compaction),
            };
            match next {
                Err(error) => {
                    writer.count(Count::RejectedWrites);
                    break Err(error);
                }
                // A removed entry keeps its bytes until the listener has seen it, but not its place under `maxkeys`.
                Ok(Next::Retry) if is_for_key || writer.state.notices.is_empty() => {}
                Ok(Next::Pause) if !may_wait => break Err(Error::Contended),
                Ok(next) => {
                    let (lane, told) = writer.step_aside(turn.take());
                    (next == Next::Pause).then(|| effort.backoff.wait());
                    // If the listener forked, the child cannot trust the locks.
                    self.check_process()?;
                    let take_turn =
                        || if may_wait { Some(self.compaction.wait_for_turn()) } else { self.compaction.try_turn() };
                    turn = effort.is_in_turn.then(take_turn).flatten();
                    writer = self.resume(lane, turn.is_some(), told);
                    if effort.is_in_turn && turn.is_none() {
                        break Err(Error::Contended);
                    }
                }
            }
            match attempt(&mut writer) {
                Ok(()) => break Ok(()),
                Err(another) => halt = another,
            }
        };
        self.budget.promised.fetch_sub(effort.promised, Relaxed);
        writer.finish_with(keys, 0, turn);
        result
    }

    /// Charges for a buffer of `bytes`, after making room for it as for a write.
    pub(in crate::engine) fn charge_with_room(&self, charge: &Charge, bytes: usize) -> Result<()> {
        let shortage = || Halt::Needs(Need::Block(Shortage::Pages(bytes)));
        self.check_process()?;
        if charge.try_add(bytes) {
            self.wake_if_asleep();
            return Ok(());
        }
        self.persevere(self.writer()?, shortage(), &[], &mut |_| {
            charge.try_add(bytes).then_some(()).ok_or_else(shortage)
        })
    }
}

impl Writer<'_> {
    pub(in crate::engine) fn caps(&self) -> Caps {
        let Engine { budget, heap, .. } = self.engine;
        budget.figures(heap).caps(if self.state.is_for_turns { 0 } else { budget.promised.load(Relaxed) })
    }

    /// What a lane can do by itself, and quickly.
    fn make_room(&mut self, need: Need, keys: &[Key<'_>], effort: &mut Effort) -> Next {
        let has_progressed = match need {
            Need::Key => self.free_one(keys, Lack::Keys).is_some(),
            Need::Block(Shortage::Quota(bytes)) => {
                bytes <= self.engine.budget.limit() / SHARE_FOR_TURN && self.free_quota(bytes, keys)
            }
            Need::Block(Shortage::Hole(size)) => self.find_hole(size, keys),
            Need::Block(Shortage::Pages(_) | Shortage::System(_)) => false,
        };
        effort.is_in_turn |= !has_progressed;
        if has_progressed { Next::Retry } else { Next::StepAside }
    }

    fn make_room_in_turn(
        &mut self,
        need: Need,
        keys: &[Key<'_>],
        effort: &mut Effort,
        compaction: &mut Compaction,
    ) -> Result<Next> {
        if !std::mem::replace(&mut effort.has_called_in_credit, true) {
            // A lane that has just freed a large entry has its bytes as credit.
            for mut other in self.engine.idle_writers() {
                other.reclaim();
                other.give_up_credit_beyond_allowance();
            }
            return Ok(Next::Retry);
        }
        let keys_before = self.lane.get(Count::Keys);
        let has_progressed = match need {
            Need::Key => self.free_one(keys, Lack::Keys).is_some(),
            Need::Block(Shortage::Quota(bytes)) => self.free_quota(bytes, keys),
            Need::Block(Shortage::Hole(size)) => self.make_hole(size, keys, effort, compaction)?,
            Need::Block(Shortage::Pages(bytes)) => self.free_pages(bytes, keys, effort, compaction),
            Need::Block(Shortage::System(bytes)) => self.free_addresses(bytes, keys, effort)?,
        };
        // Moving entries about can go on for ever, so only removing some renews the patience.
        effort.waiting.take_if(|_| self.lane.get(Count::Keys) != keys_before);
        if has_progressed { Ok(Next::Retry) } else { self.last_resort(need, effort) }
    }

    fn make_hole(
        &mut self,
        size: usize,
        keys: &[Key<'_>],
        effort: &mut Effort,
        compaction: &mut Compaction,
    ) -> Result<bool> {
        let Engine { heap, budget, .. } = self.engine;
        if !compaction.is_under_way() {
            self.release_reserve(compaction);
            if self.collect_holes(size, Thrift::TakesAny) || self.take_pooled(size) {
                return Ok(true);
            }
            let figures = budget.figures(heap);
            let segment = figures.next_segment(size);
            if heap.active() + heap.footprint_of_segment(segment) <= self.caps().pages {
                return match self.add_segment(segment) {
                    Ok(()) => Ok(true),
                    Err(Shortage::System(bytes)) => self.free_addresses(bytes, keys, effort),
                    Err(_) => Ok(self.free_pages(segment, keys, effort, compaction)),
                };
            }
            if self.drain_lanes_once(effort) {
                return Ok(true);
            }
            // The sizes do not pack as tightly as the quota supposes, or held values stand in the way.
            if effort.foiled >= MAX_FOILED || effort.fruitless > figures.segments_to_try(size) {
                (effort.foiled, effort.fruitless) = (0, 0);
                if self.free_dead(usize::MAX).is_some() {
                    return Ok(true);
                }
                self.state.allocator.give_back(heap, usize::MAX);
                budget.strand((figures.quota().saturating_sub(heap.allocated()) + 1).saturating_sub(size).max(size));
                return Ok(true);
            }
        }
        self.compact_for(effort, compaction, Client { keys, credit: 0, is_waiting: true });
        Ok(true)
    }

    /// Gets at the holes that other lanes have in stock, and at the segments that their cursors are in.
    fn drain_lanes_once(&mut self, effort: &mut Effort) -> bool {
        !std::mem::replace(&mut effort.has_drained_lanes, true)
            && self.visit_lanes(&mut 0, true, |writer| writer.give_up_holes())
    }

    fn compact_for(&mut self, effort: &mut Effort, compaction: &mut Compaction, client: Client<'_>) {
        let heap = &self.engine.heap;
        let least_active = *effort.least_active.get_or_insert(heap.active());
        match self.compact_step(compaction, client) {
            Step::Working => {}
            Step::Foiled => effort.foiled += 1,
            Step::Freed if heap.active() < least_active => {
                (effort.least_active, effort.foiled, effort.fruitless) = (Some(heap.active()), 0, 0);
            }
            Step::Freed => (effort.foiled, effort.fruitless) = (0, effort.fruitless + 1),
        }
    }

    /// Gets nearer to having `bytes` of pages that nothing else takes up.
    fn free_pages(&mut self, bytes: usize, keys: &[Key<'_>], effort: &mut Effort, compaction: &mut Compaction) -> bool {
        let Engine { heap, budget, .. } = self.engine;
        // It was sized before the limit was lowered, and is not worth most of the entries.
        if bytes > budget.limit() / 2 {
            return false;
        }
        budget.promised.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut effort.promised, bytes)), Relaxed);
        let (figures, caps, ledger) = (budget.figures(heap), self.caps(), heap.ledger());
        let has_pages = heap.active() + bytes <= caps.pages;
        let purge_suffices = ledger.total() - heap.dirty().min(ledger.total()) + bytes <= ledger.cap();
        if has_pages && purge_suffices {
            let dirty = heap.dirty();
            heap.purge();
            return dirty > heap.dirty() || ledger.total() + bytes <= ledger.cap();
        }
        let has_credit = self.state.allocator.reserve_credit(heap, bytes, caps.blocks);
        if !has_credit {
            // Where most victims are large, evicting frees pages by itself.
            let is_mostly_large = figures.heap.large > figures.heap.segments && !compaction.is_under_way();
            let wanted = if is_mostly_large { bytes } else { self.state.allocator.credit() + 1 };
            let has_freed = self.free_quota(wanted, keys) && self.held_bytes() + bytes <= figures.quota().max(bytes);
            if !has_freed || is_mostly_large {
                return has_freed;
            }
        }
        if effort.foiled >= MAX_FOILED || effort.fruitless >= MAX_FRUITLESS || figures.heap.segments == 0 {
            let missing = (heap.active() + bytes).saturating_sub(caps.pages);
            return self.free_pages_without_compacting(missing, keys, effort);
        }
        // A segment goes whole, so a full cache evicts up to that much more than the write needs.
        let is_full = !has_credit || figures.is_nearly_full() || heap.allocated() > figures.quota();
        let credit = if is_full { bytes + figures.segment * (1 + effort.fruitless / 2) } else { 0 };
        self.compact_for(effort, compaction, Client { keys, credit, is_waiting: true });
        true
    }

    /// For when emptying segments gains nothing.
    #[cold]
    fn free_pages_without_compacting(&mut self, missing: usize, keys: &[Key<'_>], effort: &mut Effort) -> bool {
        let Figures { heap, segment, .. } = self.engine.budget.figures(&self.engine.heap);
        if heap.segments == 0 {
            return heap.large >= missing.max(1) && self.free_quota(self.state.allocator.credit() + 1, keys);
        }
        if self.drain_lanes_once(effort) {
            (effort.foiled, effort.fruitless) = (0, 0);
            return true;
        }
        if effort.foiled < MAX_FOILED && effort.extra_segments < MAX_EXTRA_SEGMENTS && self.free_bytes(segment, keys) {
            (effort.fruitless, effort.extra_segments) = (0, effort.extra_segments + 1);
            return true;
        }
        // Only evicting large blocks can still help, and only if enough of them are not held.
        heap.large >= missing.max(1) + self.held_bytes().min(heap.large / 2) && self.evict_large(keys)
    }

    /// Removes entries of about `bytes`, whatever credit the lane has. False if there are none.
    fn free_bytes(&mut self, bytes: usize, keys: &[Key<'_>]) -> bool {
        let mut missing = bytes;
        while let Some(freed) = (missing > 0).then(|| self.free_one(keys, Lack::Bytes)).flatten() {
            missing = missing.saturating_sub(freed);
        }
        self.reclaim();
        missing < bytes
    }

    /// The system has refused `bytes`, or the arena's addresses have run out.
    #[cold]
    fn free_addresses(&mut self, bytes: usize, keys: &[Key<'_>], effort: &mut Effort) -> Result<bool> {
        effort.system_refusals += 1;
        if effort.system_refusals > MAX_SYSTEM_REFUSALS {
            return Err(Error::AllocationFailed("an entry"));
        }
        if effort.system_refusals > 2 {
            self.free_bytes(bytes, keys);
        }
        self.visit_lanes(&mut 0, true, |writer| writer.reclaim());
        self.engine.heap.purge();
        Ok(true)
    }

    /// Nothing could be evicted. Looks everywhere else, and then waits for other threads or gives up.
    #[cold]
    fn last_resort(&mut self, need: Need, effort: &mut Effort) -> Result<Next> {
        let (engine @ Engine { heap, budget, lanes, .. }, policy) = (self.engine, self.engine.tracker.policy());
        if self.free_dead(usize::MAX).is_some() || (matches!(need, Need::Block(_)) && self.squeeze()?.is_some()) {
            self.reclaim();
            return Ok(Next::Retry);
        }
        let has_no_victims = policy == Policy::NoEviction || (policy.is_volatile() && lanes.sum(Count::Expires) == 0);
        let mut guarded = 0;
        self.visit_lanes(&mut 0, true, |writer| {
            writer.give_up_credit();
            guarded += writer.state.guarded_bytes;
        });
        let Some(since) = effort.waiting else {
            effort.waiting = Some(Instant::now());
            // With every entry gone that could go, the holes that were too short deserve one more try.
            if !has_no_victims && !std::mem::replace(&mut effort.has_unstranded, true) {
                budget.unstrand(0);
            }
            while !has_no_victims && self.resize_index() {}
            return Ok(Next::Retry);
        };
        let (limit, bytes) = match need {
            Need::Key => ("maxkeys", 0),
            Need::Block(
                Shortage::Quota(bytes) | Shortage::Hole(bytes) | Shortage::Pages(bytes) | Shortage::System(bytes),
            ) => ("maxmemory", bytes),
        };
        let held = self.held_bytes() - self.state.guarded_bytes + guarded;
        // Memory that is neither held nor in the index is on its way in or out, in another thread.
        let in_transit = heap.allocated().saturating_sub(held.max(lanes.by_size().block_bytes()));
        // Loads under way and the log's queue are charged too, and no eviction frees them.
        let buffers = Some(heap.ledger().balance(Account::Buffers)).filter(|&buffers| buffers > budget.limit() / 4);
        let crowded_by = held + buffers.unwrap_or(0);
        let patience = if in_transit > guarded || buffers.is_some() || bytes == 0 { PATIENCE } else { PATIENCE / 100 };
        let is_the_callers = (effort.foiled >= MAX_FOILED && held > 0)
            || (crowded_by > bytes / 16 && held + bytes > budget.quota(heap) && !budget.is_descending())
            || (held > budget.limit() / 8 && in_transit < bytes / 2);
        match need {
            _ if has_no_victims => Err(Error::Full { limit, policy }),
            Need::Block(_) if is_the_callers => Err(Error::MemoryHeld { bytes: crowded_by }),
            // Other threads may yet publish a victim, or let memory go.
            _ if since.elapsed() < patience && (!policy.is_volatile() || in_transit >= bytes.max(1)) => {
                (effort.foiled, effort.fruitless) = (effort.foiled.min(MAX_FOILED - 1), 0);
                engine.wake_if_asleep();
                Ok(Next::Pause)
            }
            _ if held > bytes / 16 && !policy.is_volatile() => Err(Error::MemoryHeld { bytes: held }),
            _ => Err(Error::Full { limit, policy }),
        }
    }
}
