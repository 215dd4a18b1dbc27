//! The count of resident bytes: what `maxmemory` bounds.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::error::Error;
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;

/// What resident bytes are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Account {
    /// The arenas' pages, active or dirty.
    Pages,
    /// Buckets and their deadlines.
    Index,
    /// The eviction policy's side state.
    Policy,
    /// jemalloc's metadata and address map.
    Metadata,
    /// Per-thread state, the table of held values, and log buffers.
    Buffers,
}

#[derive(Default)]
pub(crate) struct Ledger {
    cap: AtomicUsize,
    total: Padded<AtomicUsize>,
    pages: Padded<AtomicUsize>,
    /// The other accounts change seldom, and are read on every write to a full cache.
    side: Padded<[AtomicUsize; 4]>,
}

impl Ledger {
    pub(crate) fn with_cap(cap: usize) -> Result<Arc<Self>, Error> {
        Arc::try_new(Self { cap: AtomicUsize::new(cap), ..Self::default() })
    }

    pub(crate) fn cap(&self) -> usize {
        self.cap.load(Relaxed)
    }

    pub(crate) fn set_cap(&self, cap: usize) {
        self.cap.store(cap, Relaxed);
    }

    pub(crate) fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub(crate) fn balance(&self, account: Account) -> usize {
        self.account(account).load(Relaxed)
    }

    /// Everything but the arenas' pages.
    pub(crate) fn side_total(&self) -> usize {
        self.side.iter().map(|account| account.load(Relaxed)).sum()
    }

    fn account(&self, account: Account) -> &AtomicUsize {
        match account {
            Account::Pages => &self.pages,
            side => &self.side[side as usize - 1],
        }
    }
}

/// One owner's share of a [`Ledger`], released on drop.
pub(crate) struct Charge {
    ledger: Arc<Ledger>,
    account: Account,
    bytes: AtomicUsize,
}

impl Charge {
    pub(crate) fn new(ledger: &Arc<Ledger>, account: Account) -> Self {
        Self { ledger: ledger.clone(), account, bytes: AtomicUsize::new(0) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Charges for memory that is about to be touched, unless that would pass the cap.
    #[must_use]
    pub(crate) fn try_add(&self, bytes: usize) -> bool {
        let within_cap = |total: usize| Some(total + bytes).filter(|&total| total <= self.ledger.cap());
        let granted = self.ledger.total.fetch_update(Relaxed, Relaxed, within_cap).is_ok();
        if granted {
            self.ledger.account(self.account).fetch_add(bytes, Relaxed);
            self.bytes.fetch_add(bytes, Relaxed);
        }
        granted
    }

    /// Charges for memory that cannot be refused. The headroom under the limit absorbs it.
    pub(crate) fn add(&self, bytes: usize) {
        self.post(bytes);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn subtract(&self, bytes: usize) {
        self.add(bytes.wrapping_neg());
    }

    /// Adds or subtracts whatever makes this charge `bytes`.
    pub(crate) fn set(&self, bytes: usize) {
        let before = self.bytes.swap(bytes, Relaxed);
        if before != bytes {
            self.post(bytes.wrapping_sub(before));
        }
    }

    fn post(&self, wrapping_change: usize) {
        self.ledger.total.fetch_add(wrapping_change, Relaxed);
        self.ledger.account(self.account).fetch_add(wrapping_change, Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
