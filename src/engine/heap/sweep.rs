//! One writer's share of the hand's way round the heap: finding victims, and joining the holes.
//!
//! A block's header says where the next one is, so one cursor would wait for memory at every step.
//! A sweep therefore has up to sixteen, in different segments, and moves each by one block a round.
//! What they find goes through a queue, so that each stage has loaded what the next one needs:
//!
//! ```text
//!            joined                    taken                    found
//! ... listed   |  removed, waiting for   |  victims, whose        |
//!              |  readers to let go      |  buckets are loading   |
//! ```

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::cursor::{Cursor, Joiner, Occupied, Passed};
use super::segments::{Segments, Stop};
use super::{Block, Heap};

const TRACKS: usize = 16;
const QUEUE: usize = 256;
/// A writer's further cursors leave all but one segment in this many to other writers.
const SEGMENTS_PER_CLAIM: usize = 4;

/// An entry that is to go or to move. It may have gone already, so the address is only ever compared.
#[derive(Clone, Copy, Default)]
pub(crate) struct Occupant {
    pub(crate) address: usize,
    pub(crate) hash: u64,
    /// If not, it is only in the way.
    pub(crate) is_victim: bool,
}

#[derive(Clone, Copy)]
struct Find {
    start: NonNull<u8>,
    /// Of an occupant's key.
    hash: u64,
    is_hole: bool,
    is_victim: bool,
    /// [`TRACKS`] for a large entry, which is on none.
    track: u8,
}

#[derive(Default)]
struct Track {
    cursor: Option<Cursor>,
    joiner: Joiner,
    /// The queue's end after this track's last find.
    last_find: usize,
    /// Bytes just behind the cursor that are on their way to being one hole.
    stretch: usize,
    /// The address of the last find that has been joined.
    joined_to: usize,
}

impl Track {
    /// Goes to the hand's next stop. Returns a large entry that is to go, and whether there was anything to stop at.
    #[inline(never)]
    fn advance(
        &mut self,
        heap: &Heap,
        judge: &mut impl FnMut(Occupied<'_>, usize) -> Option<Occupant>,
    ) -> (Option<(NonNull<u8>, Occupant)>, bool) {
        match heap.segments.advance(|entry| judge(entry, 0).map(|occupant| (entry.start(), occupant))) {
            Stop::Segment(cursor) => {
                (self.cursor, self.joined_to) = (Some(cursor), 0);
                (None, true)
            }
            Stop::Large(occupant) => (occupant, true),
            Stop::Taken => (None, false),
        }
    }
}

/// # Invariants
///
/// - `joined <= taken <= found <= joined + QUEUE`.
/// - Each find from `joined` on that is on a track is a block that the track's present cursor has passed.
pub(super) struct Sweep {
    joined: usize,
    taken: usize,
    found: usize,
    /// Occupants among the finds from `taken` on.
    waiting: usize,
    tracks: [Track; TRACKS],
    queue: [Find; QUEUE],
}

// SAFETY: the finds are places in segments that the cursors have claimed, and cursors are `Send`.
unsafe impl Send for Sweep {}

impl Default for Sweep {
    fn default() -> Self {
        let none = Find { start: NonNull::dangling(), hash: 0, is_hole: true, is_victim: false, track: 0 };
        Self { joined: 0, taken: 0, found: 0, waiting: 0, tracks: Default::default(), queue: [none; _] }
    }
}

impl Sweep {
    #[inline(always)]
    pub(super) fn waiting(&self) -> usize {
        self.waiting
    }

    /// Whether finds have to be joined before another round.
    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.found - self.joined > QUEUE - TRACKS
    }

    /// Moves each cursor by one block. False if none could move.
    ///
    /// `judge` picks out the entries that are to go or to move. It is told how many bytes of holes and victims
    /// lie just before each, less four times what has to move among them.
    #[inline(always)]
    pub(super) fn round(
        &mut self,
        heap: &Heap,
        mut judge: impl FnMut(Occupied<'_>, usize) -> Option<Occupant>,
    ) -> bool {
        if self.is_full() {
            return false;
        }
        let (mut found, mut waiting, mut has_moved) = (self.found, self.waiting, false);
        for (number, track) in self.tracks.iter_mut().enumerate() {
            let mut push = |start, track: usize, occupant: Option<Occupant>| {
                let Occupant { hash, is_victim, .. } = occupant.unwrap_or_default();
                self.queue[found % QUEUE] =
                    Find { start, hash, is_hole: occupant.is_none(), is_victim, track: track as u8 };
                (found, waiting) = (found + 1, waiting + usize::from(occupant.is_some()));
                found
            };
            let Some(cursor) = &mut track.cursor else {
                if number == 0 || !is_crowded(&heap.segments) {
                    std::hint::cold_path();
                    let (look, has_stopped) = track.advance(heap, &mut judge);
                    look.map(|(start, occupant)| push(start, TRACKS, Some(occupant)));
                    has_moved |= has_stopped;
                }
                continue;
            };
            let (start, stretch) = (cursor.position(), std::mem::take(&mut track.stretch));
            let Some(passed) = cursor.pass(heap) else { continue };
            has_moved = true;
            match passed {
                Passed::Entry(entry) => {
                    if let Some(occupant) = judge(entry, stretch) {
                        track.last_find = push(start, number, Some(occupant));
                        track.stretch = match occupant.is_victim {
                            true => stretch + entry.size(),
                            false => stretch.saturating_sub(4 * entry.size()),
                        };
                    }
                }
                Passed::Loose(size) => (track.last_find, track.stretch) = (push(start, number, None), stretch + size),
                Passed::Listed => {}
            }
        }
        (self.found, self.waiting) = (found, waiting);
        has_moved
    }

    #[inline(always)]
    pub(super) fn next_occupant(&mut self) -> Option<Occupant> {
        self.waiting = self.waiting.checked_sub(1)?;
        loop {
            let Find { start, hash, is_hole, is_victim, .. } = self.queue[self.taken % QUEUE];
            self.taken += 1;
            if !is_hole {
                return Some(Occupant { address: start.addr().get(), hash, is_victim });
            }
        }
    }

    /// Lets the victims that are waiting stay until the next lap.
    pub(super) fn spare_victims(&mut self) {
        (self.taken, self.waiting) = (self.found, 0);
    }

    /// Joins the finds, up to the first victim that is waiting, and passes on each hole that is complete:
    /// one that cannot grow, or that has `enough` bytes.
    pub(super) fn join(&mut self, heap: &Heap, enough: usize, mut keep: impl FnMut(Block)) {
        while self.taken < self.found && self.queue[self.taken % QUEUE].is_hole {
            self.taken += 1;
        }
        for Find { start, track, .. } in (self.joined..self.taken).map(|find| self.queue[find % QUEUE]) {
            if let Some(Track { joiner, joined_to, .. }) = self.tracks.get_mut(usize::from(track)) {
                *joined_to = start.addr().get();
                // SAFETY: by the invariant the track's cursor has passed it, and each find is joined once.
                // A track keeps its cursor until its joiner is finished.
                unsafe { joiner.add_if_loose(start) }.map(&mut keep);
            }
        }
        self.joined = self.taken;
        for track in &mut self.tracks {
            let Some(cursor) = &mut track.cursor else { continue };
            // Victims have to end up loose, or they would be listed one by one.
            let has_caught_up = track.last_find <= self.joined;
            cursor.unfence_before(heap, if has_caught_up { usize::MAX } else { track.joined_to });
            let is_over = has_caught_up && cursor.is_at_end();
            if is_over || track.joiner.size() >= enough {
                track.joiner.finish().map(&mut keep);
            }
            if let Some(cursor) = track.cursor.take_if(|_| is_over) {
                heap.segments.release(cursor)
            }
        }
    }

    /// The longest stretch that is still being joined, as a hole, if it has `size` bytes.
    pub(super) fn cut_short(&mut self, size: usize) -> Option<Block> {
        let longest = self.tracks.iter_mut().map(|track| &mut track.joiner).max_by_key(|joiner| joiner.size());
        longest.filter(|joiner| joiner.size() >= size)?.finish()
    }

    /// Leaves the cursors to other writers.
    pub(super) fn stop(&mut self, heap: &Heap, keep: impl FnMut(Block)) {
        self.spare_victims();
        self.join(heap, 1, keep);
        self.tracks.iter_mut().filter_map(|track| track.cursor.take()).for_each(|cursor| heap.segments.park(cursor));
    }
}

#[inline(always)]
fn is_crowded(segments: &Segments) -> bool {
    let allocations = segments.totals.segments.load(Relaxed) + segments.totals.large_blocks.load(Relaxed);
    segments.claims.load(Relaxed) * SEGMENTS_PER_CLAIM >= allocations
}
