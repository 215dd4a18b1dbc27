//! The limits, and the figures that the [`plan`] is made from.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::plan::{self, Figures};
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, message};
use crate::base::os::cpu::Padded;
use crate::base::os::lock::Lock;
use crate::base::os::{addresses, system, thread};
use crate::engine::entry::MAX_VALUE_LEN;
use crate::engine::heap::{self, Allowance, Heap, Ledger, Quota};

/// Stands for no limit, with room to spare in the arithmetic.
const UNLIMITED: usize = 1 << 52;

/// Once all caches together have this many addresses, a sixteenth of the host's, each takes only what it needs.
const AMPLE_ADDRESSES: usize = 8 << 40;

/// The addresses that a cache needs, and those that leave room for raising its limit.
/// Blocks of many large sizes spread over up to four times their bytes.
pub(crate) fn addresses_for(maxmemory: usize) -> (usize, usize) {
    let most = if maxmemory == 0 { system::ram() } else { maxmemory.min(system::ram()) };
    let needed = 4 * most + (32 << 20);
    let are_plenty = !addresses::are_limited() && heap::reserved_addresses() < AMPLE_ADDRESSES;
    (needed, if are_plenty { (4 * system::ram()).min(256 << 30).max(needed) } else { needed })
}

/// Each table takes a page at the least, and those and a few segments have to fit beside the largest value.
pub(crate) fn check_limit(maxmemory: usize) -> Result<()> {
    let smallest = 64 * heap::page_size();
    if maxmemory == 0 || maxmemory >= smallest {
        return Ok(());
    }
    let page = heap::page_size() >> 10;
    Err(Error::InvalidSetting(message!(
        "maxmemory cannot be {maxmemory}: with pages of {page} KiB it is at least {smallest}"
    )))
}

pub(crate) fn check_addresses(maxmemory: usize, reserved: usize) -> Result<()> {
    let bytes = 2 * maxmemory.min(system::ram());
    if bytes <= reserved { Ok(()) } else { Err(Error::AddressSpace { bytes }) }
}

pub(crate) struct Budget {
    ledger: Arc<Ledger>,
    limit: AtomicUsize,
    max_keys: AtomicUsize,
    max_value: AtomicUsize,
    segment: AtomicUsize,
    /// Holes that have proved too short to use.
    stranded: AtomicUsize,
    /// Pages that writes in turn are making room for.
    pub(super) promised: AtomicUsize,
    /// The highest number of a thread that has written, and what jemalloc keeps for so many more than one.
    last_thread: AtomicUsize,
    threads_bytes: AtomicUsize,
    /// Files being loaded. See [`lend_slack`](Self::lend_slack).
    borrowers: AtomicUsize,
    /// Whether they have to do without the loan for now.
    is_holding_back: AtomicBool,
    /// Since when resident memory has been above a lowered limit, and for how long before that.
    descents: Lock<(Option<Instant>, Duration)>,
    /// Live keys, and the writers' credit for more.
    pub(in crate::engine) keys: Padded<Quota>,
    /// Bytes of entries that callers are filling in place.
    pub(in crate::engine) being_filled: Padded<AtomicUsize>,
}

impl Budget {
    pub(in crate::engine) fn new(ledger: &Arc<Ledger>) -> Self {
        let [limit, max_keys, max_value, segment, stranded, promised, last_thread, threads_bytes, borrowers] =
            Default::default();
        let (is_holding_back, descents, keys, being_filled) = Default::default();
        Self {
            ledger: ledger.clone(),
            limit,
            max_keys,
            max_value,
            segment,
            stranded,
            promised,
            last_thread,
            threads_bytes,
            borrowers,
            is_holding_back,
            descents,
            keys,
            being_filled,
        }
    }

    pub(in crate::engine) fn set_limits(&self, bytes: Option<usize>, keys: Option<usize>) {
        self.limit.store(bytes.unwrap_or(UNLIMITED), Relaxed);
        self.max_keys.store(keys.unwrap_or(UNLIMITED), Relaxed);
        self.max_value.store((self.limit() / 3).min(MAX_VALUE_LEN), Relaxed);
        self.segment.store(plan::segment_size(self.limit(), heap::page_size()), Relaxed);
        self.stranded.fetch_min(self.limit() / 4, Relaxed);
        self.settle_ledger_cap();
    }

    #[inline]
    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    #[inline]
    pub(in crate::engine) fn max_keys(&self) -> usize {
        self.max_keys.load(Relaxed)
    }

    #[inline]
    pub(crate) fn limits_keys(&self) -> bool {
        self.max_keys() != UNLIMITED
    }

    #[inline]
    pub(crate) fn max_value(&self) -> usize {
        self.max_value.load(Relaxed)
    }

    /// The size of a segment in a full cache.
    pub(in crate::engine) fn segment(&self) -> usize {
        self.segment.load(Relaxed)
    }

    pub(crate) fn allowance(&self) -> Allowance {
        plan::allowance(self.limit(), self.segment())
    }

    /// The most that the ledger is to count.
    fn page_cap(&self) -> usize {
        let limit = self.limit();
        // At most an eighth, so that a small cache in a large process still holds entries.
        let threads = self.threads_bytes.load(Relaxed).min(limit / 8);
        limit - limit / 512 - (limit / 64).min(512 << 10) - threads
    }

    pub(super) fn figures(&self, heap: &Heap) -> Figures {
        Figures {
            limit: self.limit(),
            page_cap: self.page_cap(),
            ledger_cap: self.ledger.cap(),
            side: self.ledger.side_total() + heap.spare_metadata(),
            segment: self.segment(),
            heap: heap.occupancy(),
            stranded: self.stranded.load(Relaxed),
            is_loading: self.is_loading() && !self.is_holding_back(),
        }
    }

    /// The most bytes that blocks may take.
    pub(in crate::engine) fn quota(&self, heap: &Heap) -> usize {
        self.figures(heap).quota()
    }

    /// Widens the margin for a thread that is new to the cache. If the cache is full,
    /// resident memory then comes down as it does to a lowered limit. A load goes without: its file may
    /// have been written by a cache with a narrower margin.
    pub(in crate::engine) fn leave_room_for_this_thread(&self) {
        let number = thread::number().unwrap_or(0);
        if number > self.last_thread.load(Relaxed)
            && !self.is_loading()
            && self.last_thread.fetch_max(number, Relaxed) < number
        {
            self.threads_bytes.fetch_max(heap::bytes_for_threads(number), Relaxed);
            self.settle_ledger_cap();
        }
    }

    /// Whether the limit has been lowered, and resident memory has not followed yet.
    #[inline]
    pub(in crate::engine) fn is_descending(&self) -> bool {
        self.ledger.cap() > self.page_cap()
    }

    /// Puts the ledger's cap at the limit or, on the way down to a lower one, a little above what
    /// is resident: writes go on meanwhile, and entries need somewhere to move to.
    pub(super) fn settle_ledger_cap(&self) {
        let (since, earlier) = &mut *self.descents.lock();
        let (total, cap) = (self.ledger.total(), self.page_cap());
        let is_over = total > cap && self.is_descending();
        self.ledger.set_cap(if is_over { self.ledger.cap().min(total + self.limit() / 2) } else { cap });
        if is_over {
            since.get_or_insert_with(Instant::now);
        } else {
            *earlier += since.take().map_or(Duration::ZERO, |since| since.elapsed());
        }
    }

    /// How long the present descent has lasted, and all of them together.
    pub(crate) fn time_over_limit(&self) -> (Duration, Duration) {
        let (since, earlier) = *self.descents.lock();
        let current = since.map_or(Duration::ZERO, |since| since.elapsed());
        (current, earlier + current)
    }

    /// Lets entries take the reserve and half of the slack, until the result is dropped. A cache that was full to
    /// the brim then fits its limit again, beside the buffers that load it and with another hash seed.
    pub(crate) fn lend_slack(&self) -> impl Drop {
        struct Loan<'a>(&'a AtomicUsize);

        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        self.borrowers.fetch_add(1, Relaxed);
        Loan(&self.borrowers)
    }

    #[inline]
    pub(in crate::engine) fn is_loading(&self) -> bool {
        self.borrowers.load(Relaxed) > 0
    }

    /// Puts off the loan until [`stop_holding_back`](Self::stop_holding_back).
    pub(in crate::engine) fn hold_back(&self) {
        self.is_holding_back.store(true, Relaxed);
    }

    pub(in crate::engine) fn is_holding_back(&self) -> bool {
        self.is_holding_back.load(Relaxed)
    }

    /// Whether a load gains by this.
    pub(in crate::engine) fn stop_holding_back(&self) -> bool {
        self.is_loading() && self.is_holding_back.swap(false, Relaxed)
    }

    /// Lowers the quota by holes that compaction could not make use of.
    pub(super) fn strand(&self, bytes: usize) {
        self.stranded.fetch_add(bytes, Relaxed);
    }

    /// Gives some of that back, in case sizes have changed. At most `holes` can be stranded.
    pub(in crate::engine) fn unstrand(&self, holes: usize) {
        let _ = self.stranded.fetch_update(Relaxed, Relaxed, |bytes| (bytes > 0).then(|| holes.min(bytes * 31 / 32)));
    }
}
