//! One writer's share of the hand's way round the heap: finding victims, and joining the holes.
//!
//! A block's header says where the next one is, so one cursor would wait for memory at every step.
//! A sweep therefore has up to eight, in different segments, and moves each by one block a round.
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

const TRACKS: usize = 8;
const QUEUE: usize = 128;
/// A writer's further cursors leave all but one segment in this many to other writers.
const SEGMENTS_PER_CLAIM: usize = 4;

/// An entry that is to go. It may have gone already, so the address is only ever compared.
#[derive(Clone, Copy)]
pub(crate) struct Victim {
    pub(crate) address: usize,
    pub(crate) hash: u64,
}

#[derive(Clone, Copy)]
struct Find {
    start: NonNull<u8>,
    /// Of a victim's key.
    hash: u64,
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
}

/// # Invariants
///
/// - `joined <= taken <= found <= joined + QUEUE`.
/// - Each find from `joined` on that is on a track is a block that the track's present cursor has passed.
pub(super) struct Sweep {
    joined: usize,
    taken: usize,
    found: usize,
    /// Among the finds from `taken` on.
    victims: usize,
    tracks: [Track; TRACKS],
    queue: [Find; QUEUE],
}

// SAFETY: the finds are places in segments that the cursors have claimed, and cursors are `Send`.
unsafe impl Send for Sweep {}

impl Default for Sweep {
    fn default() -> Self {
        let none = Find { start: NonNull::dangling(), hash: 0, is_victim: false, track: 0 };
        Self { joined: 0, taken: 0, found: 0, victims: 0, tracks: Default::default(), queue: [none; _] }
    }
}

impl Sweep {
    #[inline(always)]
    pub(super) fn victims(&self) -> usize {
        self.victims
    }

    /// Whether finds have to be joined before another round.
    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.found - self.joined > QUEUE - TRACKS
    }

    /// Moves each cursor by one block. `judge` gives the hash of an entry that is to go.
    /// False if none could move.
    #[inline(always)]
    pub(super) fn round(&mut self, heap: &Heap, mut judge: impl FnMut(Occupied<'_>) -> Option<u64>) -> bool {
        if self.is_full() {
            return false;
        }
        let (mut found, mut victims, mut has_moved) = (self.found, self.victims, false);
        for (number, track) in self.tracks.iter_mut().enumerate() {
            let mut find = Find { start: NonNull::dangling(), hash: 0, is_victim: false, track: number as u8 };
            let hash = match &mut track.cursor {
                Some(cursor) => {
                    find.start = cursor.position();
                    let Some(passed) = cursor.pass() else { continue };
                    has_moved = true;
                    match passed {
                        Passed::Entry(entry) => judge(entry).map(Some),
                        Passed::Loose(_) => Some(None),
                        Passed::Listed => None,
                    }
                }
                None if number > 0 && is_crowded(&heap.segments) => continue,
                None => {
                    std::hint::cold_path();
                    find.track = TRACKS as u8;
                    match heap.segments.advance(|entry| (entry.start(), judge(entry))) {
                        Stop::Segment(cursor) => (track.cursor, has_moved) = (Some(cursor), true),
                        Stop::Large((start, hash)) => {
                            (find.start, has_moved) = (start, true);
                            find.is_victim = hash.map(|hash| find.hash = hash).is_some();
                        }
                        Stop::Taken => {}
                    }
                    find.is_victim.then_some(Some(find.hash))
                }
            };
            if let Some(hash) = hash {
                self.queue[found % QUEUE] = Find { hash: hash.unwrap_or(0), is_victim: hash.is_some(), ..find };
                (found, victims) = (found + 1, victims + usize::from(hash.is_some()));
                track.last_find = found;
            }
        }
        (self.found, self.victims) = (found, victims);
        has_moved
    }

    #[inline(always)]
    pub(super) fn next_victim(&mut self) -> Option<Victim> {
        self.victims = self.victims.checked_sub(1)?;
        loop {
            let Find { start, hash, is_victim, .. } = self.queue[self.taken % QUEUE];
            self.taken += 1;
            if is_victim {
                return Some(Victim { address: start.addr().get(), hash });
            }
        }
    }

    /// Lets the victims that are waiting stay until the next lap.
    pub(super) fn spare_victims(&mut self) {
        (self.taken, self.victims) = (self.found, 0);
    }

    /// Joins the finds, up to the first victim that is waiting, and passes on each hole that is complete:
    /// one that cannot grow, or that has `enough` bytes.
    pub(super) fn join(&mut self, heap: &Heap, enough: usize, mut keep: impl FnMut(Block)) {
        while self.taken < self.found && !self.queue[self.taken % QUEUE].is_victim {
            self.taken += 1;
        }
        for Find { start, track, .. } in (self.joined..self.taken).map(|find| self.queue[find % QUEUE]) {
            if let Some(Track { joiner, .. }) = self.tracks.get_mut(usize::from(track)) {
                // SAFETY: by the invariant the track's cursor has passed it, and each find is joined once.
                // A track keeps its cursor until its joiner is finished.
                unsafe { joiner.add_if_loose(start) }.map(&mut keep);
            }
        }
        self.joined = self.taken;
        for track in &mut self.tracks {
            let is_over = track.last_find <= self.joined && track.cursor.as_ref().is_some_and(Cursor::is_at_end);
            if is_over || track.joiner.size() >= enough {
                track.joiner.finish().map(&mut keep);
            }
            track.cursor.take_if(|_| is_over).map(|cursor| heap.segments.release(cursor));
        }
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
