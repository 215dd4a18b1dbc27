//! A [`Region`] whose pages are charged to the limit before they are used.

use std::cell::Cell;
use std::ops::{Deref, Range};

use super::{Account, Charge, Ledger, Shortage};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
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
}

impl<T: Zeroable> Table<T> {
    pub(crate) fn reserve(capacity: usize, ledger: &Arc<Ledger>, account: Account) -> Result<Self> {
        let region = Region::reserve(capacity).map_err(|_| Error::AddressSpace { bytes: capacity * size_of::<T>() })?;
        Ok(Self { region, charge: Charge::new(ledger, account), page: page_size() })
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

    /// The items that shrinking to `len` would zero.
    pub(crate) fn surplus(&self, len: usize) -> Range<usize> {
        let end = self.charged().len();
        (self.bytes_for(len) / size_of::<T>()).min(end)..end
    }

    /// Gives back the pages beyond the first `len` items. If the kernel refuses, nothing changes.
    pub(crate) fn shrink(&self, len: usize) -> bool {
        let surplus = self.surplus(len);
        let bytes = surplus.len() * size_of::<T>();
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
