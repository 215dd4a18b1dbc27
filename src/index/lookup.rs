//! Finding entries without a lock.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::hazard::{BATCH, BatchSlots, Guard, Hazard, Slot};
use super::line::Line;
use super::tags::tag_of;
use super::{Index, Key};
use crate::entry::Entry;
use crate::os::atomic::Ordering::SeqCst;
use crate::os::atomic::fence;
use crate::os::cpu::{self, CACHE_LINE};

/// The header says where the value is, but the wait for both can overlap.
#[inline(always)]
fn prefetch_body(start: NonNull<u8>) {
    cpu::prefetch(start.addr().get() + CACHE_LINE);
    cpu::prefetch(start.addr().get() + CACHE_LINE * 3 / 2);
}

/// A slot whose tag matches, as it was before the fence.
#[derive(Clone, Copy)]
struct Lead<'i> {
    line: &'i Line,
    slot: usize,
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
        (self.line.word(self.slot) == self.word).then(|| key.is(unsafe { Entry::from_raw(self.start) }.key()))
    }
}

impl Index {
    #[inline(always)]
    fn lead<'i>(&self, line: &'i Line, slot: usize) -> Option<Lead<'i>> {
        let word = line.word(slot);
        self.references.decode(word, slot).map(|start| Lead { line, slot, word, start })
    }

    /// The first slot of `line` that may be `key`'s.
    #[inline(always)]
    fn first_lead<'i>(&self, line: &'i Line, key: Key<'_>) -> Option<Lead<'i>> {
        self.lead(line, line.tags().matching(tag_of(key.hash)).next()?)
    }

    /// Starts loading the entry that is most likely to be `key`'s.
    pub(crate) fn prefetch_entry(&self, key: Key<'_>) {
        let lead = self.first_lead(&self.buckets[self.bucket_of(key.hash)], key);
        lead.inspect(|lead| cpu::prefetch(lead.start.addr().get()));
    }

    #[inline(always)]
    pub(crate) fn find<'r>(&self, key: Key<'_>, slot: Slot<'r>) -> Option<Guard<'r>> {
        // Nine hits in ten are the first matching tag of the head line.
        let lead = self.first_lead(&self.buckets[self.bucket_of(key.hash)], key);
        let start = match lead {
            Some(lead) if follow(lead, key, slot.hazard()) == Some(true) => lead.start,
            _ => self.search(key.bytes, key.hash, slot.hazard())?,
        };
        // SAFETY: `follow` was the last to use the slot, and confirmed the entry.
        Some(unsafe { Guard::new(start, slot) })
    }

    /// The whole lookup. What it returns is what it announced last, and is confirmed.
    /// The key comes in parts so that the caller can keep it in registers.
    #[inline(never)]
    fn search(&self, bytes: &[u8], hash: u64, hazard: Hazard<'_>) -> Option<NonNull<u8>> {
        let key = Key { bytes, hash };
        loop {
            let shape = self.shape();
            let head = &self.buckets[shape.bucket_of(key.hash)];
            // The link is read before the tags: if there is none, every entry is in the head, and stays there.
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
            if found.is_some() || self.shape() == shape {
                return found;
            }
        }
    }

    #[inline(always)]
    fn probe(&self, line: &Line, key: Key<'_>, hazard: Hazard<'_>) -> Option<NonNull<u8>> {
        for slot in line.tags().matching(tag_of(key.hash)) {
            while let Some(lead) = self.lead(line, slot) {
                match follow(lead, key, hazard) {
                    Some(true) => return Some(lead.start),
                    Some(false) => break,
                    None => {}
                }
            }
        }
        None
    }

    /// Looks up at most [`BATCH`] keys, and shows `visit` the entry of each in order.
    ///
    /// Each stage starts the loads that the next one needs, so the cache misses
    /// of all keys overlap, and one fence serves them all.
    #[inline(always)]
    pub(crate) fn find_many(
        &self,
        keys: &[Key<'_>],
        slots: &mut BatchSlots<'_>,
        mut visit: impl FnMut(usize, Option<Entry<'_>>),
    ) {
        let (shape, buckets) = (self.shape(), &*self.buckets);
        let mut leads = [None; BATCH];
        let mut overflowing = [None; BATCH];
        let mut any_overflowing = false;
        let take = |position: usize, lead: Option<Lead<'_>>| {
            if let Some(Lead { start, .. }) = lead {
                slots.hazard(position).announce(start.addr().get());
                cpu::prefetch(start.addr().get());
                prefetch_body(start);
            }
        };
        for (position, &key) in keys.iter().enumerate() {
            let head = &buckets[shape.bucket_of(key.hash)];
            leads[position] = self.first_lead(head, key);
            take(position, leads[position]);
            if leads[position].is_none() {
                overflowing[position] = self.overflow.after(head).inspect(|&line| cpu::prefetch_item(line));
                any_overflowing = true;
            }
        }
        for (position, &key) in keys.iter().enumerate().take_while(|_| any_overflowing) {
            if let Some(line) = overflowing[position] {
                leads[position] = self.first_lead(line, key);
                take(position, leads[position]);
            }
        }
        fence(SeqCst);
        for (position, &key) in keys.iter().enumerate() {
            let start = match leads[position] {
                // SAFETY: announced above, before the fence.
                Some(lead) if unsafe { lead.is_for(key) } == Some(true) => Some(lead.start),
                _ => self.search(key.bytes, key.hash, slots.hazard(position)),
            };
            // SAFETY: confirmed, and named by this position's slot until after `visit` returns.
            visit(position, start.map(|start| unsafe { Entry::from_raw(start) }));
        }
    }
}

/// Announces the lead's entry, and says whether it is `key`'s.
#[inline(always)]
fn follow(lead: Lead<'_>, key: Key<'_>, hazard: Hazard<'_>) -> Option<bool> {
    cpu::prefetch(lead.start.addr().get());
    prefetch_body(lead.start);
    hazard.announce(lead.start.addr().get());
    fence(SeqCst);
    // SAFETY: just announced.
    unsafe { lead.is_for(key) }
}
