//! What jemalloc's statistics say about a cache's arena.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::Lease;
use super::ctl;
use crate::base::os::time;

/// A refresh visits every arena of the process, under a lock that purging needs too. So all caches
/// together spend at most one part in this many of the time on routine ones.
const REFRESH_SHARE: u64 = 64;
/// Keeps a thread that was descheduled during a refresh from stopping everyone's for long.
const LONGEST_PAUSE_US: u64 = 2_000_000;

/// When, in microseconds since boot, the next routine refresh may begin.
static NEXT_REFRESH_US: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// As of this call.
    Exact,
    /// A refresh that any cache has just made will do.
    #[cfg_attr(not(feature = "dashboard"), allow(dead_code))]
    Shared,
}

/// Refreshes the statistics, unless some cache has done so too lately.
pub(super) fn refresh_in_turn() -> bool {
    let started = time::boot_us();
    let claim = |next: u64| (started >= next).then_some(started + LONGEST_PAUSE_US);
    NEXT_REFRESH_US.fetch_update(Relaxed, Relaxed, claim).is_ok() && {
        ctl::refresh();
        NEXT_REFRESH_US.store(started + ((time::boot_us() - started) * REFRESH_SHARE).min(LONGEST_PAUSE_US), Relaxed);
        true
    }
}

/// In bytes.
pub(crate) struct Usage {
    pub(crate) allocated: usize,
    pub(crate) active: usize,
    pub(crate) dirty: usize,
    pub(crate) metadata: usize,
    pub(crate) resident: usize,
    pub(crate) mapped: usize,
    pub(crate) retained: usize,
}

impl Usage {
    pub(super) fn read(arena: &Lease, freshness: Freshness) -> Self {
        if freshness == Freshness::Exact || (!refresh_in_turn() && ctl::latest_refresh() < arena.first_refresh) {
            ctl::refresh();
        }
        Self::as_refreshed(arena)
    }

    pub(super) fn as_refreshed(arena: &Lease) -> Self {
        let (page, figure) = (ctl::page_size(), |name| ctl::arena_figure(arena.index(), name).unwrap_or(0));
        Self {
            allocated: figure("small.allocated") + figure("large.allocated"),
            active: figure("pactive") * page,
            dirty: figure("pdirty") * page,
            metadata: figure("base").next_multiple_of(page.max(1)),
            resident: figure("resident"),
            mapped: figure("mapped"),
            retained: figure("retained"),
        }
    }
}
