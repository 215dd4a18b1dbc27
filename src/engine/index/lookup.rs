//! Finding entries without a lock.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::hazard::{BATCH, BatchSlots, Guard, Hazard, HazardSlot, Reader, Readers};
use super::line::Line;
use super::shape::Shape;
use super::{Index, Key, SpareGuard};
use crate::base::os::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use crate::base::os::atomic::{AtomicU64, fence};
use crate::base::os::cpu::{self, CACHE_LINE};
use crate::base::os::region::Zeroable;
use crate::engine::entry::Entry;

/// The header says where the value is, but the wait for both can overlap.
#[inline(always)]
fn prefetch_entry(start: NonNull<u8>) {
    cpu::prefetch(start.addr().get());
    cpu::prefetch(start.addr().get() + CACHE_LINE);
    cpu::prefetch(start.addr().get() + CACHE_LINE * 3 / 2);
}

/// Beyond this the processor's own prefetcher catches on.
const MOST_PREFETCHED: usize = 1 << 10;

/// A slot whose tag matches, as it was before the fence.
#[derive(Clone, Copy)]
struct Lead<'i> {
    cell: &'i AtomicU64,
    word: u64,
    start: NonNull<u8>,
}

impl Lead<'_> {
    /// Whether this is `key`'s entry; `None` if the slot has changed, and it cannot be said.
    ///
    /// # Safety
    ///
    /// A hazard slot has named `start` since before a fence.
    #[inline(always)]
    unsafe fn is_for(self, key: Key<'_>) -> Option<bool> {
        // SAFETY: the index still refers to the entry, so whoever unlinks it will see the hazard.
        (self.cell.load(Acquire) == self.word).then(|| key.is(unsafe { Entry::from_raw(self.start) }.key()))
    }
}

impl Index {
    #[inline(always)]
    fn head_of(&self, shape: Shape, hash: u64) -> &Line {
        // SAFETY: the table has grown to hold a shape's buckets before the shape is published, and items stay open.
        unsafe { self.buckets.item(shape.bucket_of(hash)) }
    }

    #[inline(always)]
    fn lead<'i>(&self, line: &'i Line, slot: usize) -> Option<Lead<'i>> {
        let (cell, word) = (line.cell(slot), line.word(slot));
        self.references.decode(word, slot).map(|start| Lead { cell, word, start })
    }

    /// The first slot of `line` that may be for `hash`.
    #[inline(always)]
    fn first_lead<'i>(&self, line: &'i Line, hash: u64) -> Option<Lead<'i>> {
        self.lead(line, line.matching_unlocked(hash).next()?)
    }

    /// Starts loading the entry that is most likely to be `key`'s.
    pub(crate) fn prefetch_entry(&self, key: Key<'_>) {
        let lead = self.first_lead(self.head_of(self.shape(), key.hash), key.hash);
        lead.inspect(|lead| prefetch_entry(lead.start));
    }

    /// For a read during which no caller's code runs.
    #[inline(always)]
    pub(crate) fn find<'r, T>(&self, key: Key<'_>, reader: &Reader<'r, T>) -> Option<Guard<'r>> {
        // SAFETY: the lookup uses the slot or drops it.
        self.find_with(key, unsafe { reader.call_slot() })
    }

    /// For a read whose end is the caller's to choose. `None` if this thread has no slot left.
    #[inline(always)]
    pub(crate) fn find_to_keep<'r, T>(&self, key: Key<'_>, reader: &Reader<'r, T>) -> Option<Option<Guard<'r>>> {
        // SAFETY: the lookup uses the slot or drops it.
        Some(self.find_with(key, unsafe { reader.guard_slot() }?))
    }

    /// The same with a spare slot. `None` if there is none.
    pub(crate) fn find_with_spare<'r, T: Zeroable>(
        &self,
        key: Key<'_>,
        readers: &'r Readers<T>,
    ) -> Option<Option<SpareGuard<'r>>> {
        let (slot, _loan) = readers.spare_slot()?;
        Some(self.find_with(key, slot).map(|guard| SpareGuard { guard, _loan }))
    }

    #[inline(always)]
    fn find_with<'r>(&self, key: Key<'_>, slot: HazardSlot<'r>) -> Option<Guard<'r>> {
        // Most hits are the first matching tag of the head line.
        let start = match self.first_lead(self.head_of(self.shape(), key.hash), key.hash) {
            Some(lead) if self.follow(lead, key, slot.hazard()) == Some(true) => lead.start,
            None if self.is_plainly_absent(key.hash) => return None,
            _ => self.search(key.bytes, key.hash, slot.hazard())?,
        };
        // SAFETY: `follow` was the last to use the slot, and confirmed the entry.
        Some(unsafe { Guard::new(start, slot) })
    }

    /// Whether the hash's bucket is a single line, with no tag like its own.
    #[inline(always)]
    fn is_plainly_absent(&self, hash: u64) -> bool {
        let moves = self.moves.load(Acquire);
        let head = self.head_of(self.shape(), hash);
        // The link is read before the tags: if there is none, every entry is in the head, and stays there.
        head.link() == 0 && head.matching_unlocked(hash).is_empty() && self.moves.load(Acquire) == moves
    }

    /// The whole lookup. What it returns is what it announced last, and is confirmed.
    /// The key comes in parts so that the caller can keep it in registers.
    #[inline(never)]
    fn search(&self, bytes: &[u8], hash: u64, hazard: Hazard<'_>) -> Option<NonNull<u8>> {
        let key = Key { bytes, hash };
        loop {
            let moves = self.moves.load(Acquire);
            let head = self.head_of(self.shape(), hash);
            let mut next = self.overflow.after(head);
            let has_overflow = next.map(cpu::prefetch_item).is_some();
            let mut found = self.probe(head, key, hazard);
            while found.is_none()
                && let Some(line) = next
            {
                found = self.probe(line, key, hazard);
                next = self.overflow.after(line);
            }
            if found.is_none() && has_overflow {
                found = self.probe(head, key, hazard);
            }
            if found.is_some() || self.moves.load(Acquire) == moves {
                return found;
            }
        }
    }

    #[inline(always)]
    fn probe(&self, line: &Line, key: Key<'_>, hazard: Hazard<'_>) -> Option<NonNull<u8>> {
        for slot in line.matching_unlocked(key.hash) {
            while let Some(lead) = self.lead(line, slot) {
                match self.follow(lead, key, hazard) {
                    Some(true) => return Some(lead.start),
                    Some(false) => break,
                    None => {}
                }
            }
        }
        None
    }

    /// Looks up `count` keys, at most [`BATCH`], and shows `visit` the entry of each in order.
    ///
    /// Each stage starts the loads that the next one needs, so the cache misses
    /// of all keys overlap, and one fence serves them all.
    #[inline(always)]
    pub(crate) fn find_many<'k>(
        &self,
        count: usize,
        key_at: impl Fn(usize) -> &'k [u8],
        slots: &mut BatchSlots<'_>,
        mut visit: impl FnMut(usize, Option<Entry<'_>>),
    ) {
        let (shape, positions) = (self.shape(), 0..count.min(BATCH));
        let (mut hashes, mut lines, mut leads) = ([0; BATCH], [None; BATCH], [None; BATCH]);
        for position in positions.clone() {
            hashes[position] = self.key(key_at(position)).hash;
            lines[position] = Some(self.head_of(shape, hashes[position])).inspect(|&head| cpu::prefetch_item(head));
        }
        // The heads, and then the first overflow line of each key that has no lead yet.
        for _ in 0..2 {
            let mut has_overflow = false;
            for position in positions.clone() {
                let Some(line) = lines[position].take() else { continue };
                leads[position] = self.first_lead(line, hashes[position]);
                if let Some(Lead { start, .. }) = leads[position] {
                    slots.hazard(position).announce(start.addr().get());
                    prefetch_entry(start);
                } else {
                    lines[position] = self.overflow.after(line).inspect(|&next| cpu::prefetch_item(next));
                    has_overflow |= lines[position].is_some();
                }
            }
            if !has_overflow {
                break;
            }
        }
        fence(SeqCst);
        for position in positions {
            let key = Key { bytes: key_at(position), hash: hashes[position] };
            let start = match leads[position] {
                // SAFETY: announced above, before the fence.
                Some(lead) if unsafe { lead.is_for(key) } == Some(true) => Some(lead.start),
                None if self.is_plainly_absent(key.hash) => None,
                _ => self.search(key.bytes, key.hash, slots.hazard(position)),
            };
            // SAFETY: confirmed, and named by this position's slot until after `visit` returns.
            visit(position, start.map(|start| unsafe { Entry::from_raw(start) }));
        }
    }

    /// Has lookups start loading so many bytes of an entry, before its header has said how long it is.
    pub(crate) fn expect_entries_of(&self, size: usize) {
        let size = size.min(MOST_PREFETCHED).next_multiple_of(CACHE_LINE);
        // Every read loads this line.
        if self.usual_size.load(Relaxed) != size {
            self.usual_size.store(size, Relaxed);
        }
    }

    /// Announces the lead's entry, and says whether it is `key`'s.
    #[inline(always)]
    fn follow(&self, lead: Lead<'_>, key: Key<'_>, hazard: Hazard<'_>) -> Option<bool> {
        prefetch_entry(lead.start);
        let (usual_size, mut offset) = (self.usual_size.load(Relaxed), CACHE_LINE * 5 / 2);
        while offset < usual_size {
            cpu::prefetch(lead.start.addr().get() + offset);
            offset += CACHE_LINE;
        }
        hazard.announce(lead.start.addr().get());
        fence(SeqCst);
        // SAFETY: just announced.
        unsafe { lead.is_for(key) }
    }
}
