//! A locked bucket: its head line and the overflow lines behind it.

#![allow(unsafe_code)]

use std::iter;
use std::ptr::NonNull;

use super::hazard::{Guard, Reader};
use super::line::{Line, Reference};
use super::tags::{FILLER, SLOTS, tag_of};
use super::{Index, Key};
use crate::base::os::cpu;
use crate::engine::entry::{self, Draft, Entry, Unlinked};

/// An occupied slot.
#[derive(Clone, Copy)]
struct Place<'i> {
    line: &'i Line,
    slot: usize,
    start: NonNull<u8>,
}

/// The lines of a locked bucket. Apart from the cursor, so that the rare
/// cases can be calls that take it in registers, and leave the cursor in them too.
#[derive(Clone, Copy)]
struct Lines<'i> {
    index: &'i Index,
    head: &'i Line,
}

impl<'i> Lines<'i> {
    #[inline]
    fn iter(self) -> impl Iterator<Item = &'i Line> {
        iter::successors(Some(self.head), |line| self.index.overflow.after(line))
    }

    /// The first occupied slot that is `wanted`.
    #[inline(always)]
    fn find(self, mut wanted: impl FnMut(Place<'i>) -> bool) -> Option<Place<'i>> {
        let mut line = self.head;
        loop {
            let found = self.index.references.find_in(
                line,
                #[inline(always)]
                |slot, start| Some(Place { line, slot, start }).filter(|&place| wanted(place)),
            );
            if found.is_some() {
                return found;
            }
            line = self.index.overflow.after(line)?;
        }
    }

    #[inline(never)]
    fn find_address(self, address: usize) -> Option<Place<'i>> {
        self.find(|place| place.start.addr().get() == address)
    }

    #[inline(always)]
    fn place(self, line: &'i Line, slot: usize) -> Option<Place<'i>> {
        self.index.references.decode(line.word(slot), slot).map(|start| Place { line, slot, start })
    }

    #[inline(always)]
    fn add(self, tag: u8, start: NonNull<u8>) -> Option<Place<'i>> {
        let reference = self.index.references.encode(start);
        let (line, slot) = match self.head.room_for(reference) {
            Some(slot) => (self.head, slot),
            None => self.room_in_overflow(start)?,
        };
        line.fill(slot, tag, reference);
        Some(Place { line, slot, start })
    }

    #[inline(never)]
    fn room_in_overflow(self, start: NonNull<u8>) -> Option<(&'i Line, usize)> {
        let (reference, overflow) = (self.index.references.encode(start), &self.index.overflow);
        let mut line = self.head;
        loop {
            if line.link() == 0 {
                line.set_link(overflow.take(self.head)?);
            }
            line = overflow.after(line)?;
            if let Some(slot) = line.room_for(reference) {
                return Some((line, slot));
            }
        }
    }

    /// Moves the entry in `slot`, if any, elsewhere in the chain, to make room for a wide reference.
    #[cold]
    fn vacate(self, line: &'i Line, slot: usize) -> bool {
        let tag = line.tags().get(slot);
        let Some(place) = self.place(line, slot).filter(|_| tag > FILLER) else { return true };
        if self.add(tag, place.start).is_none() {
            return false;
        }
        self.index.announce_move();
        line.clear(slot);
        true
    }

    /// Fills the head from the end of the chain, and gives back the lines that this empties.
    #[inline(always)]
    fn tidy(self) {
        if self.head.link() != 0 {
            self.tidy_overflow();
        }
    }

    #[inline(never)]
    fn tidy_overflow(self) {
        while let Some((previous, last)) = self.iter().zip(self.iter().skip(1)).last() {
            for Place { slot, start, .. } in last.tags().occupied().filter_map(|slot| self.place(last, slot)) {
                let reference = self.index.references.encode(start);
                let Some(room) = self.head.room_for(reference) else { return };
                self.head.fill(room, last.tags().get(slot), reference);
                last.clear(slot);
            }
            let link = previous.link();
            previous.set_link(0);
            self.index.overflow.give_back(link);
        }
    }
}

/// Exclusive access to a bucket, with a cursor on at most one of its entries.
///
/// # Invariants
///
/// - `self` holds the lock in the head line.
/// - Every occupied slot of the chain owns a published entry. Only `&mut self`
///   methods take one out, so a borrow of the chain keeps them all alive.
/// - `cursor` is an occupied slot of this chain.
pub(crate) struct Chain<'i> {
    lines: Lines<'i>,
    bucket: usize,
    cursor: Option<Place<'i>>,
}

impl<'i> Chain<'i> {
    #[inline(always)]
    pub(super) fn try_lock(index: &'i Index, bucket: usize) -> Option<Self> {
        let head = &index.buckets[bucket];
        head.try_lock().then(|| Self { lines: Lines { index, head }, bucket, cursor: None })
    }

    #[inline(always)]
    pub(crate) fn bucket(&self) -> usize {
        self.bucket
    }

    /// How many low bits the hashes of all its keys share.
    pub(super) fn depth(&self) -> u32 {
        self.lines.index.shape().depth_of(self.bucket)
    }

    #[inline(always)]
    fn view(&self, place: Place<'i>) -> Entry<'_> {
        // SAFETY: the slot is this chain's, so by the invariants its entry outlives the borrow.
        unsafe { Entry::from_raw(place.start) }
    }

    #[inline(always)]
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Entry<'_>)) {
        self.for_each_by_slot(
            #[inline(always)]
            |_, entry| visit(entry),
        );
    }

    /// Also gives each entry's slot in its line, which [`seek_again`](Self::seek_again) takes as a hint.
    #[inline(always)]
    pub(crate) fn for_each_by_slot(&self, mut visit: impl FnMut(usize, Entry<'_>)) {
        self.lines.find(
            #[inline(always)]
            |place| {
                visit(place.slot, self.view(place));
                false
            },
        );
    }

    /// Puts the cursor on the entry for `key`, or on none.
    #[inline(always)]
    pub(crate) fn seek_key(&mut self, key: Key<'_>) -> Option<Entry<'_>> {
        let mut line = self.lines.head;
        self.cursor = None;
        loop {
            // A key that is absent, or is not in this line, needs that one next.
            let next = self.lines.index.overflow.after(line).inspect(|&next| cpu::prefetch_item(next));
            for slot in line.tags().matching_hash(key.hash) {
                let Some(place) = self.lines.place(line, slot) else { continue };
                entry::prefetch_key(place.start.addr().get());
                if key.is(self.view(place).key()) {
                    self.cursor = Some(place);
                    return self.entry();
                }
            }
            line = next?;
        }
    }

    /// Puts the cursor on the first entry that is `wanted`, or on none.
    #[inline]
    pub(crate) fn seek(&mut self, mut wanted: impl FnMut(Entry<'_>) -> bool) -> Option<Entry<'_>> {
        self.cursor = self.lines.find(|place| wanted(self.view(place)));
        self.entry()
    }

    /// Puts the cursor on the entry at `address`, which was once seen in `slot` of some line, or on none.
    #[inline(always)]
    pub(crate) fn seek_again(&mut self, address: usize, slot: usize) -> Option<Entry<'_>> {
        let (lines, is_it) = (self.lines, |place: &Place<'_>| place.start.addr().get() == address);
        // A filler shares its partner's reference, and owns nothing.
        let slot = slot.min(SLOTS - 1);
        let guess = lines.place(lines.head, slot).filter(|place| is_it(place) && lines.head.is_narrow(slot));
        self.cursor = guess.or_else(|| lines.find_address(address));
        self.entry()
    }

    /// Puts the cursor on the entry at `address`, whose key had `hash`, or on none.
    #[inline(always)]
    pub(crate) fn seek_address(&mut self, hash: u64, address: usize) -> Option<Entry<'_>> {
        let (lines, is_it) = (self.lines, |place: &Place<'_>| place.start.addr().get() == address);
        let mut slots = lines.head.tags().matching_hash(hash);
        let guess = slots.find_map(|slot| lines.place(lines.head, slot).filter(is_it));
        // A cursor's fence keeps other keys from a packed block. Nothing keeps them from a large one, which starts a page.
        let has_hash = |place: &Place<'i>| lines.index.key(self.view(*place).key()).hash == hash;
        let found = guess.or_else(|| lines.find_address(address));
        self.cursor = found.filter(|place| !address.is_multiple_of(4096) || has_hash(place));
        self.entry()
    }

    /// The entry under the cursor.
    #[inline(always)]
    pub(crate) fn entry(&self) -> Option<Entry<'_>> {
        self.cursor.map(|place| self.view(place))
    }

    /// Publishes the draft in place of the entry under the cursor, which it returns, or else as a new
    /// one with `hash`. The cursor is then on it. If an overflow line cannot be had, the draft comes back.
    #[inline(always)]
    pub(crate) fn put<'h>(&mut self, hash: u64, draft: Draft<'h>) -> Result<Option<Unlinked>, Draft<'h>> {
        if self.cursor.is_some() {
            return self.replace(draft).map(Some);
        }
        self.cursor = self.lines.add(tag_of(hash), draft.start());
        if self.cursor.is_none() {
            return Err(draft);
        }
        // INVARIANT: the slot owns the entry now.
        std::mem::forget(draft);
        Ok(None)
    }

    /// [`put`](Self::put), for a cursor that is on an entry.
    #[inline(always)]
    pub(crate) fn replace<'h>(&mut self, draft: Draft<'h>) -> Result<Unlinked, Draft<'h>> {
        let Some(Place { line, slot, start: old }) = self.cursor else { return Err(draft) };
        let reference = self.lines.index.references.encode(draft.start());
        if matches!(reference, Reference::Wide(_)) && !self.lines.vacate(line, slot ^ 1) {
            return Err(draft);
        }
        line.point(slot, reference);
        self.cursor = Some(Place { line, slot, start: draft.start() });
        // INVARIANT: the slot owns the entry now.
        std::mem::forget(draft);
        // SAFETY: the only reference to the old entry has just been overwritten.
        Ok(unsafe { Unlinked::from_raw(old) })
    }

    /// Adds `tail` to the value of the entry under the cursor, if its block has the room.
    pub(crate) fn extend_value(&mut self, tail: &[u8]) -> bool {
        // SAFETY: an entry is extended or moved only under its bucket's lock.
        self.entry().is_some_and(|entry| unsafe { entry.extend_value(tail) })
    }

    /// Keeps the entry under the cursor beyond the lock, for work during which no caller's code runs.
    pub(crate) fn keep<'r, T>(&self, reader: &Reader<'r, T>) -> Option<Guard<'r>> {
        let start = self.cursor?.start;
        // SAFETY: the slot names the entry at once. Whoever unlinks it takes this lock first, and so sees the slot.
        unsafe {
            let slot = reader.call_slot();
            slot.hazard().announce(start.addr().get());
            Some(Guard::new(start, slot))
        }
    }

    /// Takes out the entry under the cursor.
    #[inline(always)]
    pub(crate) fn remove(&mut self) -> Option<Unlinked> {
        let Place { line, slot, start } = self.cursor.take()?;
        line.clear(slot);
        self.lines.tidy();
        // SAFETY: the only reference to the entry has just been cleared.
        Some(unsafe { Unlinked::from_raw(start) })
    }

    /// Moves the entries whose hash `moves` to `other`, calling `announce` while they are in both.
    /// If overflow lines cannot be had, it moves none.
    pub(super) fn transfer(&mut self, other: &mut Self, moves: impl Fn(u64) -> bool, announce: impl FnOnce()) -> bool {
        let (ours, theirs) = (self.lines, other.lines);
        let hash_of = |entry: Entry<'_>| ours.index.key(entry.key()).hash;
        let stuck = ours.find(|place| {
            let hash = hash_of(self.view(place));
            moves(hash) && theirs.add(tag_of(hash), place.start).is_none()
        });
        // INVARIANT: for now two slots own each copied entry; either way one of them lets go below.
        if stuck.is_some() {
            other.forget(|entry| ours.find(|place| place.start == entry.start()).is_some());
            return false;
        }
        announce();
        self.forget(|entry| moves(hash_of(entry)));
        true
    }

    /// Clears the slots of entries that another chain owns too.
    fn forget(&mut self, mut is_shared: impl FnMut(Entry<'_>) -> bool) {
        self.lines.find(|place| {
            if is_shared(self.view(place)) {
                place.line.clear(place.slot);
            }
            false
        });
        self.cursor = None;
        self.lines.tidy();
    }
}

impl Drop for Chain<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lines.head.unlock();
    }
}
