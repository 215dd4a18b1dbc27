//! A [`Region`] whose pages are charged to the limit before they are used.

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Account, Charge, Ledger, Shortage};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::huge::{self, HUGE_PAGE};
use crate::base::os::region::{Region, Zeroable};
use crate::base::os::system::page_size;

thread_local! {
    /// Whether it was the system, and not the ledger, that refused this thread's last growth of a table.
    static SYSTEM_REFUSED: Cell<bool> = const { Cell::new(false) };
}

impl Shortage {
    /// Why the table that this thread has just tried to grow did not.
    #[cold]
    pub(crate) fn of_table() -> Self {
        if SYSTEM_REFUSED.take() { Self::System(page_size()) } else { Self::Pages(page_size()) }
    }
}

/// Any thread may use the items; one at a time may resize.
pub(crate) struct Table<T> {
    region: Region<T>,
    charge: Charge,
    page: usize,
    /// The offset up to which huge pages have been asked for.
    gathered: AtomicUsize,
}

impl<T: Zeroable> Table<T> {
    pub(crate) fn reserve(capacity: usize, ledger: &Arc<Ledger>, account: Account) -> Result<Self> {
        let region = Region::reserve(capacity).map_err(|_| Error::AddressSpace { bytes: capacity * size_of::<T>() })?;
        Ok(Self { region, charge: Charge::new(ledger, account), page: page_size(), gathered: AtomicUsize::new(0) })
    }

    fn bytes_for(&self, len: usize) -> usize {
        (len * size_of::<T>()).next_multiple_of(self.page)
    }

    pub(crate) fn charged_bytes(&self) -> usize {
        self.charge.bytes()
    }

    /// The items that are paid for. Others may be read, and are zeros.
    pub(crate) fn charged(&self) -> &[T] {
        let len = self.charge.bytes() / size_of::<T>();
        self.region.get(..len).unwrap_or(&self.region)
    }

    /// Pays for the first `len` items, if the limit allows.
    #[must_use]
    pub(crate) fn grow(&self, len: usize) -> bool {
        let missing = self.bytes_for(len).saturating_sub(self.charge.bytes());
        missing == 0 || {
            let is_open = self.region.open(len);
            SYSTEM_REFUSED.set(!is_open);
            is_open && self.charge.try_add(missing)
        }
    }

    /// Puts the next range that is wholly paid for into a huge page. False if there is none.
    /// The table may not shrink meanwhile.
    pub(crate) fn gather_huge_page(&self) -> bool {
        let base = self.region.address_of(0);
        let start = (base + self.gathered.load(Relaxed)).next_multiple_of(HUGE_PAGE);
        let is_paid_for = start + HUGE_PAGE <= base + self.charge.bytes();
        if is_paid_for {
            huge::gather(start);
            self.gathered.store(start + HUGE_PAGE - base, Relaxed);
        }
        is_paid_for
    }

    /// The items that shrinking to `len` would zero.
    pub(crate) fn surplus(&self, len: usize) -> Range<usize> {
        let end = self.charged().len();
        (self.bytes_for(len) / size_of::<T>()).min(end)..end
    }

    /// Gives back the pages beyond the first `len` items. If the kernel refuses, nothing changes.
    pub(crate) fn shrink(&self, len: usize) -> bool {
        let surplus = self.surplus(len);
        let bytes = surplus.len() * size_of::<T>();
        if self.bytes_for(len) < self.gathered.load(Relaxed) {
            // The huge page that is cut will be gathered again if the table grows back.
            self.gathered.store(self.bytes_for(len).saturating_sub(HUGE_PAGE - 1), Relaxed);
        }
        bytes == 0 || self.region.discard(surplus).then(|| self.charge.subtract(bytes)).is_some()
    }
}

impl<T: Zeroable> Deref for Table<T> {
    type Target = Region<T>;

    #[inline(always)]
    fn deref(&self) -> &Region<T> {
        &self.region
    }
}
