//! Segments that held values keep from being freed, with their vacant pages given back all the same.
//!
//! Without this, one held value in each segment would leave no pages for a large one. A hollow
//! segment stays claimed and fenced, so nothing is written to it, until it is filled in again.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use super::{Cursor, Heap, Passed};

/// # Invariants
///
/// `returned` bytes of the segment's loose holes are neither resident nor charged.
pub(super) struct Hollow {
    cursor: Cursor,
    returned: usize,
    /// Resident bytes that hold no entry.
    wasted: usize,
}

impl Heap {
    /// Gives the kernel the pages of the segment's loose holes, if they are at least half of it.
    pub(crate) fn hollow_out(&self, mut cursor: Cursor) -> Result<(), Cursor> {
        let (page, arena, mut hollows) = (super::page_size(), &self.segments.arena, self.hollows.lock());
        let (mut vacant, mut loose, mut returned) = (0, 0, 0);
        cursor.for_each_vacant_range(page, |pages| vacant += pages.len());
        if vacant < cursor.capacity() / 2 || hollows.try_reserve(1).is_err() {
            return Err(cursor);
        }
        cursor.for_each_vacant_range(page, |pages| {
            // SAFETY: whole pages within a loose hole, which the claim keeps from being used.
            returned += if unsafe { arena.space().discard(pages.start, pages.len()) } { pages.len() } else { 0 };
        });
        cursor.join_all(|hole| {
            loose += hole.size();
            hole.loosen();
        });
        arena.with_charge(|pages| pages.subtract(returned));
        self.segments.totals.segment_bytes.fetch_sub(returned, Relaxed);
        self.hollow_waste.fetch_add(loose - returned, Relaxed);
        hollows.push_back(Hollow { cursor, returned, wasted: loose - returned });
        Ok(())
    }

    pub(crate) fn hollow_segments(&self) -> usize {
        self.hollows.lock().len()
    }

    /// Looks at the hollow segment that has waited longest. If none of its entries `is_held`, and the
    /// limit allows, charges for it again and returns its cursor.
    pub(crate) fn fill_in(&self, is_held: impl Fn(usize) -> bool) -> Option<Cursor> {
        let (mut hollows, arena) = (self.hollows.lock(), &self.segments.arena);
        let Hollow { cursor, returned, wasted } = hollows.pop_front()?;
        let (mut cursor, mut is_free) = (cursor.rewound(), true);
        while is_free && let Some(passed) = cursor.pass(self) {
            is_free = !matches!(passed, Passed::Entry(entry) if is_held(entry.start().addr().get()));
        }
        let charge = || arena.with_charge(|pages| pages.try_add(returned)) == Some(true);
        let is_charged = is_free
            && (charge() || {
                self.purge();
                charge()
            });
        if !is_charged {
            hollows.push_back(Hollow { cursor, returned, wasted });
            return None;
        }
        self.segments.totals.segment_bytes.fetch_add(returned, Relaxed);
        self.hollow_waste.fetch_sub(wasted, Relaxed);
        Some(cursor.rewound())
    }
}

impl Drop for Heap {
    /// jemalloc will report all of each segment as given back.
    fn drop(&mut self) {
        let returned = self.hollows.lock().iter().map(|hollow| hollow.returned).sum();
        self.segments.arena.with_charge(|pages| pages.add(returned));
    }
}
