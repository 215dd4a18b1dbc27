//! A locked bucket: its head line and the overflow lines behind it.

#![allow(unsafe_code)]

use std::iter;
use std::ptr::NonNull;

use super::line::{Line, Reference};
use super::shape::Shape;
use super::tags::{FILLER, tag_of};
use super::{Index, Key};
use crate::entry::{self, Draft, Entry, Unlinked};
use crate::os::atomic::Ordering::AcqRel;
use crate::os::cpu;

/// An occupied slot.
#[derive(Clone, Copy)]
struct Place<'i> {
    line: &'i Line,
    slot: usize,
    start: NonNull<u8>,
}

/// Exclusive access to a bucket, with a cursor on at most one of its entries.
///
/// # Invariants
///
/// - `self` holds the lock in `head`.
/// - Every occupied slot of the chain owns a published entry. Only `&mut self`
///   methods take one out, so a borrow of the chain keeps them all alive.
/// - `cursor` is an occupied slot of this chain.
pub(crate) struct Chain<'i> {
    index: &'i Index,
    head: &'i Line,
    bucket: usize,
    cursor: Option<Place<'i>>,
}

impl<'i> Chain<'i> {
    #[inline]
    pub(super) fn try_lock(index: &'i Index, bucket: usize) -> Option<Self> {
        let head = &index.buckets[bucket];
        head.try_lock().then(|| Self { index, head, bucket, cursor: None })
    }

    #[inline]
    pub(crate) fn bucket(&self) -> usize {
        self.bucket
    }

    /// How many low bits the hashes of all its keys share.
    pub(super) fn depth(&self) -> u32 {
        self.index.shape().depth_of(self.bucket)
    }

    #[inline]
    fn lines(&self) -> impl Iterator<Item = &'i Line> + use<'i> {
        let overflow = &self.index.overflow;
        iter::successors(Some(self.head), |line| overflow.after(line))
    }

    /// The first of the slots that `slots` picks in each line whose entry is `wanted`.
    #[inline(always)]
    fn find<S: Iterator<Item = usize>>(
        &self,
        slots: impl Fn(&Line) -> S,
        mut wanted: impl FnMut(Entry<'_>) -> bool,
    ) -> Option<Place<'i>> {
        let mut line = self.head;
        loop {
            for slot in slots(line) {
                if let Some(place) = self.place(line, slot).filter(|place| wanted(self.view(place))) {
                    return Some(place);
                }
            }
            line = self.index.overflow.after(line)?;
        }
    }

    #[inline]
    fn place(&self, line: &'i Line, slot: usize) -> Option<Place<'i>> {
        self.index.references.decode(line.word(slot), slot).map(|start| Place { line, slot, start })
    }

    #[inline]
    fn view(&self, place: &Place<'i>) -> Entry<'_> {
        // SAFETY: the slot is this chain's, so by the invariants its entry outlives the borrow.
        unsafe { Entry::from_raw(place.start) }
    }

    #[inline]
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Entry<'_>)) {
        self.find(Line::occupied, |entry| {
            visit(entry);
            false
        });
    }

    /// Puts the cursor on the entry for `key`, or on none.
    #[inline(always)]
    pub(crate) fn seek_key(&mut self, key: Key<'_>) -> Option<Entry<'_>> {
        // A key that is absent, or is not in the head, needs this line next.
        self.index.overflow.after(self.head).map(cpu::prefetch_item);
        self.cursor = self.find(
            |line| line.tags().matching(tag_of(key.hash)),
            |entry| {
                entry::prefetch_key(entry.address());
                key.is(entry.key())
            },
        );
        self.entry()
    }

    /// Puts the cursor on the first entry that is `wanted`, or on none.
    #[inline]
    pub(crate) fn seek(&mut self, wanted: impl FnMut(Entry<'_>) -> bool) -> Option<Entry<'_>> {
        self.cursor = self.find(Line::occupied, wanted);
        self.entry()
    }

    /// The entry under the cursor.
    #[inline]
    pub(crate) fn entry(&self) -> Option<Entry<'_>> {
        self.cursor.as_ref().map(|place| self.view(place))
    }

    /// Publishes the draft in place of the entry under the cursor, which it returns, or else as a
    /// new one with `hash`. The cursor is then on it. If an overflow line cannot be had, the draft stays.
    #[inline(always)]
    pub(crate) fn put(&mut self, hash: u64, draft: &mut Option<Draft<'_>>) -> Option<Unlinked> {
        let start = draft.as_ref()?.start();
        let reference = self.index.references.encode(start);
        let old = if let Some(Place { line, slot, start: old }) = self.cursor {
            if matches!(reference, Reference::Wide(_)) && !self.vacate(line, slot ^ 1) {
                return None;
            }
            line.point(slot, reference);
            self.cursor = Some(Place { line, slot, start });
            Some(old)
        } else {
            let Place { line, slot, .. } = self.add(tag_of(hash), start)?;
            self.cursor = Some(Place { line, slot, start });
            None
        };
        // INVARIANT: the slot owns the entry now.
        std::mem::forget(draft.take());
        // SAFETY: the only reference to the old entry has just been overwritten.
        old.map(|old| unsafe { Unlinked::from_raw(old) })
    }

    /// Takes out the entry under the cursor.
    #[inline]
    pub(crate) fn remove(&mut self) -> Option<Unlinked> {
        let Place { line, slot, start } = self.cursor?;
        self.cursor = None;
        line.clear(slot);
        self.tidy();
        // SAFETY: the only reference to the entry has just been cleared.
        Some(unsafe { Unlinked::from_raw(start) })
    }

    #[inline(always)]
    fn add(&self, tag: u8, start: NonNull<u8>) -> Option<Place<'i>> {
        let reference = self.index.references.encode(start);
        let mut line = self.head;
        loop {
            if let Some(slot) = line.room_for(reference) {
                line.fill(slot, tag, reference);
                return Some(Place { line, slot, start });
            }
            if line.link() == 0 {
                line.set_link(self.index.overflow.take(self.bucket)?);
            }
            line = self.index.overflow.after(line)?;
        }
    }

    /// Moves the entry in `slot`, if any, elsewhere in the chain, to make room for a wide reference.
    #[cold]
    fn vacate(&self, line: &'i Line, slot: usize) -> bool {
        let tag = line.tags().get(slot);
        let Some(place) = self.place(line, slot).filter(|_| tag > FILLER) else { return true };
        if self.add(tag, place.start).is_none() {
            return false;
        }
        self.index.shape.fetch_add(Shape::NEXT_VERSION, AcqRel);
        line.clear(slot);
        true
    }

    /// Fills the head from the end of the chain, and gives back the lines that this empties.
    #[inline]
    fn tidy(&mut self) {
        if self.head.link() != 0 {
            self.tidy_overflow();
        }
    }

    fn tidy_overflow(&mut self) {
        while let Some((previous, last)) = self.lines().zip(self.lines().skip(1)).last() {
            for Place { slot, start, .. } in last.occupied().filter_map(|slot| self.place(last, slot)) {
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

    /// Moves the entries whose hash `moves` to `other`, calling `announce` while they are in both.
    /// If overflow lines cannot be had, it moves none.
    pub(super) fn transfer(&mut self, other: &mut Self, moves: impl Fn(u64) -> bool, announce: impl FnOnce()) -> bool {
        let index = self.index;
        let hash_of = |entry: Entry<'_>| index.key(entry.key()).hash;
        let stuck = self.find(Line::occupied, |entry| {
            let hash = hash_of(entry);
            moves(hash) && other.add(tag_of(hash), entry.start()).is_none()
        });
        // INVARIANT: for now two slots own each copied entry; either way one of them lets go below.
        if stuck.is_some() {
            other.forget(|entry| self.find(Line::occupied, |ours| ours.address() == entry.address()).is_some());
            return false;
        }
        announce();
        self.forget(|entry| moves(hash_of(entry)));
        true
    }

    /// Clears the slots of entries that another chain owns too.
    fn forget(&mut self, mut is_shared: impl FnMut(Entry<'_>) -> bool) {
        for line in self.lines() {
            for place in line.occupied().filter_map(|slot| self.place(line, slot)) {
                if is_shared(self.view(&place)) {
                    line.clear(place.slot);
                }
            }
        }
        self.cursor = None;
        self.tidy();
    }
}

impl Drop for Chain<'_> {
    #[inline]
    fn drop(&mut self) {
        self.head.unlock();
    }
}
