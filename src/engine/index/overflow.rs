//! The pool of lines that full buckets spill into.
//!
//! Lines stay mapped and are empty when free, so a reader that follows a stale
//! link sees nothing, or live entries of another bucket: never freed memory.

use super::line::Line;
use crate::base::error::Result;
use crate::base::fallible::Arc;
use crate::base::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::os::atomic::{AtomicU64, AtomicUsize};
use crate::base::os::lock::Lock;
use crate::engine::heap::{Account, Ledger, Table};

/// Lines are handed out from groups, each with one word of bitmap.
const GROUP: usize = 64;
/// Groups to try without the lock, and then with it, before adding one.
const PROBES: usize = 8;
const LOCKED_PROBES: usize = 64;

pub(super) struct Overflow {
    lines: Table<Line>,
    /// A set bit is a line in use. Groups beyond the pool's end are all ones.
    taken: Table<AtomicU64>,
    /// Groups that new lines come from. Those above it empty, and are then given back.
    open_groups: AtomicUsize,
    extent: Lock<Extent>,
}

#[derive(Default)]
struct Extent {
    /// Groups that are paid for.
    groups: usize,
    /// Where the last search under the lock ended.
    rover: usize,
}

impl Overflow {
    pub(super) fn reserve(max_buckets: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        let max_groups = max_buckets.div_ceil(GROUP).min((1 << 31) / GROUP - 1);
        Ok(Self {
            lines: Table::reserve(max_groups * GROUP, ledger, Account::Index)?,
            taken: Table::reserve(max_groups, ledger, Account::Index)?,
            open_groups: AtomicUsize::new(0),
            extent: Lock::default(),
        })
    }

    #[inline(always)]
    pub(super) fn after(&self, line: &Line) -> Option<&Line> {
        let number = line.link().checked_sub(1)?;
        self.lines.get(number as usize)
    }

    /// The link of an empty line, unless the limit leaves no room for one.
    pub(super) fn take(&self, head: &Line) -> Option<u32> {
        let open = self.open_groups.load(Acquire);
        // Each bucket starts somewhere else, so that writers share no word.
        let start = ((std::ptr::from_ref(head).addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * open) >> 32;
        self.search(start, PROBES).or_else(|| self.take_or_grow())
    }

    fn search(&self, start: usize, probes: usize) -> Option<u32> {
        let open = self.open_groups.load(Acquire);
        (start..open).chain(0..start.min(open)).take(probes).find_map(|group| self.take_from(group))
    }

    fn take_from(&self, group: usize) -> Option<u32> {
        let before = self.taken[group].fetch_update(Acquire, Relaxed, |bits| Some(bits | bits.checked_add(1)?)).ok()?;
        Some((group * GROUP) as u32 + before.trailing_ones() + 1)
    }

    #[cold]
    fn take_or_grow(&self) -> Option<u32> {
        let Extent { groups, rover } = &mut *self.extent.lock();
        loop {
            if let Some(link) = self.search(*rover, LOCKED_PROBES) {
                *rover = (link as usize - 1) / GROUP;
                return Some(link);
            }
            let group = self.open_groups.load(Relaxed);
            if group == *groups {
                if !self.taken.grow(group + 1) || !self.lines.grow((group + 1) * GROUP) {
                    return None;
                }
                self.taken[group].store(0, Release);
                *groups += 1;
            }
            self.open_groups.store(group + 1, Release);
            *rover = group;
        }
    }

    /// The line is empty, and links to no other.
    pub(super) fn give_back(&self, link: u32) {
        let line = link as usize - 1;
        self.taken[line / GROUP].fetch_and(!(1 << (line % GROUP)), Release);
    }

    /// Shrinks towards the size that suits `buckets`.
    pub(super) fn trim(&self, buckets: usize) {
        let groups = &mut self.extent.lock().groups;
        let open = self.open_groups.load(Relaxed).min(buckets / 4 / GROUP + 1);
        self.open_groups.store(open, Release);
        while *groups > open && self.taken[*groups - 1].compare_exchange(0, u64::MAX, Acquire, Relaxed).is_ok() {
            *groups -= 1;
        }
        self.lines.shrink(*groups * GROUP);
    }
}
