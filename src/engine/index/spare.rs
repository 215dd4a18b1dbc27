//! Hazard slots that any thread may borrow, for those that hold more values than they have slots of their own.

use super::hazard::{Guard, HazardSlot};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::os::atomic::{AtomicU64, AtomicUsize};
use crate::base::os::region::Region;
use crate::engine::heap::{Account, Charge, Ledger};

/// Writers look at each one that is in use before they reuse an entry, so there are not very many.
const SLOTS: usize = if cfg!(all(test, feature = "loom")) { 64 } else { 4096 };

/// # Invariants
///
/// A slot is used only by the thread that has set its bit in `taken`.
pub(super) struct SpareSlots {
    /// Opened at the first use.
    slots: Region<AtomicUsize>,
    taken: [AtomicU64; SLOTS / 64],
    charge: Charge,
}

impl SpareSlots {
    const BYTES: usize = SLOTS * size_of::<usize>();

    pub(super) fn new(ledger: &Arc<Ledger>) -> Result<Self> {
        let slots = Region::reserve(SLOTS).map_err(|_| Error::AddressSpace { bytes: Self::BYTES })?;
        let taken = std::array::from_fn(|_| AtomicU64::new(0));
        Ok(Self { slots, taken, charge: Charge::new(ledger, Account::Buffers) })
    }

    pub(super) fn take(&self) -> Option<(HazardSlot<'_>, Loan<'_>)> {
        if self.slots.is_empty() {
            // Set and not added to, because several threads may be the first.
            self.slots.open(SLOTS).then(|| self.charge.set(Self::BYTES))?;
        }
        self.taken.iter().enumerate().find_map(|(number, word)| {
            let before = word.fetch_update(Acquire, Relaxed, |bits| Some(bits | bits.checked_add(1)?)).ok()?;
            let bit = before.trailing_ones() as usize;
            Some((HazardSlot::new(&self.slots[number * 64 + bit]), Loan { word, bit: 1 << bit }))
        })
    }

    pub(super) fn in_use(&self) -> impl Iterator<Item = &AtomicUsize> {
        let words = self.slots.chunks(64).zip(&self.taken);
        words.filter(|(_, word)| word.load(Acquire) != 0).flat_map(|(slots, _)| slots)
    }
}

/// Gives a spare slot back when it is dropped.
pub(super) struct Loan<'r> {
    word: &'r AtomicU64,
    bit: u64,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.word.fetch_and(!self.bit, Release);
    }
}

/// A [`Guard`] in a spare slot. The fields drop in order, so the slot is empty before another thread can have it.
pub(crate) struct SpareGuard<'r> {
    pub(super) guard: Guard<'r>,
    pub(super) _loan: Loan<'r>,
}

impl<'r> SpareGuard<'r> {
    pub(crate) fn guard(&self) -> &Guard<'r> {
        &self.guard
    }
}
