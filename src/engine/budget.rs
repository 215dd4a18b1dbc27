//! How the limit is divided.
//!
//! ```text
//! |<------------------------------ maxmemory ----------------------------->|
//! | blocks | index, policy, metadata | unavoidable slack | headroom | margin |
//! |<-cap-->|                                                        ^ the ledger's cap
//! ```
//!
//! Writes evict to keep the blocks under their cap. The headroom is where
//! holes and dirty pages collect until compaction and purging remove them. The
//! margin covers what is charged after the fact, such as new metadata, and
//! what jemalloc keeps outside the arena for each thread that calls it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::entry::MAX_VALUE_LEN;
use crate::error::{Error, Result};
use crate::fallible::Arc;
use crate::heap::{self, Account, Ledger, Quota, Space};
use crate::os::cpu::Padded;
use crate::os::lock::Lock;
use crate::os::{system, thread};

/// Stands for no limit, with room to spare in the arithmetic.
const UNLIMITED: usize = 1 << 52;

/// Once all caches together have this many addresses, a sixteenth of the host's, each takes only what it needs.
const AMPLE_ADDRESSES: usize = 8 << 40;

/// The addresses that a cache needs, and those that leave room for raising its limit.
/// Blocks of many large sizes spread over up to four times their bytes.
pub(super) fn addresses_for(maxmemory: usize) -> (usize, usize) {
    let most = if maxmemory == 0 { system::ram() } else { maxmemory.min(system::ram()) };
    let needed = 4 * most + (32 << 20);
    let ample = if Space::reserved_by_all() < AMPLE_ADDRESSES { (4 * system::ram()).min(256 << 30) } else { 0 };
    (needed, needed.max(ample))
}

pub(super) fn check_addresses(maxmemory: usize, reserved: usize) -> Result<()> {
    let bytes = 2 * maxmemory.min(system::ram());
    if bytes <= reserved { Ok(()) } else { Err(Error::AddressSpace { bytes }) }
}

pub(crate) struct Budget {
    ledger: Arc<Ledger>,
    page: usize,
    limit: AtomicUsize,
    max_keys: AtomicUsize,
    max_value: AtomicUsize,
    unavoidable_slack: AtomicUsize,
    /// The highest number of a thread that has written, and what jemalloc keeps for so many more than one.
    last_thread: AtomicUsize,
    threads_bytes: AtomicUsize,
    /// Loads under way. See [`lend_headroom`](Self::lend_headroom).
    borrowers: AtomicUsize,
    /// Since when resident memory has been above a lowered limit, and for how long before that.
    descents: Lock<(Option<Instant>, Duration)>,
    /// Live keys, and the writers' credit for more.
    pub(super) keys: Padded<Quota>,
    /// Bytes of entries that callers are filling in place.
    pub(crate) being_filled: Padded<AtomicUsize>,
}

impl Budget {
    pub(super) fn new(ledger: &Arc<Ledger>) -> Self {
        let [limit, max_keys, max_value, unavoidable_slack, last_thread, threads_bytes, borrowers] = Default::default();
        let (descents, keys, being_filled) = Default::default();
        Self {
            ledger: ledger.clone(),
            page: heap::page_size(),
            limit,
            max_keys,
            max_value,
            unavoidable_slack,
            last_thread,
            threads_bytes,
            borrowers,
            descents,
            keys,
            being_filled,
        }
    }

    pub(super) fn set_limits(&self, bytes: Option<usize>, keys: Option<usize>) {
        self.limit.store(bytes.unwrap_or(UNLIMITED), Relaxed);
        self.max_keys.store(keys.unwrap_or(UNLIMITED), Relaxed);
        self.max_value.store((self.limit() / 3).min(MAX_VALUE_LEN), Relaxed);
        self.unavoidable_slack.fetch_min(self.limit() / 4, Relaxed);
        self.settle_ledger_cap();
    }

    #[inline]
    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    #[inline]
    pub(super) fn max_keys(&self) -> usize {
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

    pub(super) fn headroom(&self) -> usize {
        (self.limit() / 30).max(16 * self.page)
    }

    /// The most that one small block can need, or keep from being freed.
    pub(super) fn largest_slab(&self) -> usize {
        7 * self.page
    }

    /// The most that the ledger is to count.
    fn page_cap(&self) -> usize {
        let limit = self.limit();
        // At most an eighth, so that a small cache in a large process still holds entries.
        let threads = self.threads_bytes.load(Relaxed).min(limit / 8);
        limit - limit / 512 - (limit / 64).min(512 << 10) - threads
    }

    /// Widens the margin for a thread that is new to the cache. If the cache is full,
    /// resident memory then comes down as it does to a lowered limit.
    pub(super) fn leave_room_for_this_thread(&self) {
        let number = thread::number().unwrap_or(0);
        if number > self.last_thread.load(Relaxed) && self.last_thread.fetch_max(number, Relaxed) < number {
            self.threads_bytes.fetch_max(heap::bytes_for_threads(number), Relaxed);
            self.settle_ledger_cap();
        }
    }

    /// Whether the limit has been lowered, and resident memory has not followed yet.
    #[inline]
    pub(super) fn is_descending(&self) -> bool {
        self.ledger.cap() > self.page_cap()
    }

    /// Puts the ledger's cap at the limit or, on the way down to a lower one, a little above what
    /// is resident: writes go on meanwhile, and moving to a fresh arena takes two copies.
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

    /// Metadata beyond what a cache of this limit could have built up. A fresh arena will shed it.
    pub(super) fn surplus_metadata(&self) -> usize {
        self.ledger.balance(Account::Metadata).saturating_sub(self.limit() / 25 + 48 * self.page)
    }

    /// The most bytes that blocks may take.
    pub(super) fn block_cap(&self) -> usize {
        let leaving = if self.is_descending() { self.surplus_metadata() } else { 0 };
        let others = self.ledger.side_total() + self.unavoidable_slack.load(Relaxed) + self.headroom();
        let others = others - if self.borrowers.load(Relaxed) > 0 { self.headroom() / 2 } else { 0 };
        (self.page_cap() + leaving).saturating_sub(others)
    }

    /// Lets blocks take half of the headroom, until the result is dropped. A cache that was full to
    /// the brim then fits its limit again, beside the buffers that load it and with another hash seed.
    pub(crate) fn lend_headroom(&self) -> impl Drop {
        struct Loan<'a>(&'a AtomicUsize);

        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        self.borrowers.fetch_add(1, Relaxed);
        Loan(&self.borrowers)
    }

    /// What can still be made resident, once dirty pages are purged.
    pub(super) fn room(&self, active: usize) -> usize {
        self.ledger.cap().saturating_sub(self.ledger.side_total() + active)
    }

    pub(super) fn set_unavoidable_slack(&self, bytes: usize) {
        self.unavoidable_slack.store(bytes.min(self.limit() / 4), Relaxed);
    }
}
