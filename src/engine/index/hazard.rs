//! Hazard slots: how a reader keeps an entry alive without writing a shared line.
//!
//! The reader stores the entry's address in a slot of its own, fences, and
//! checks that the index still refers to the entry. A writer that wants to
//! reuse the entry unlinks it, fences, and looks through the slots. One of the
//! two must see the other. A descheduled reader holds back only the entries it
//! names; with epochs it would hold back everything, which a hard limit cannot afford.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::spare::{Loan, SpareSlots};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::atomic::AtomicUsize;
use crate::base::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::os::region::{Region, Zeroable};
use crate::base::os::thread::{self, MAX_THREADS};
use crate::engine::entry::Entry;
use crate::engine::heap::{Account, Charge, Ledger};

/// How many keys a batched read looks up at once.
pub(crate) const BATCH: usize = if cfg!(all(test, feature = "loom")) { 2 } else { 16 };
const GUARDS: usize = if cfg!(all(test, feature = "loom")) { 1 } else { 6 };

const EMPTY: usize = 0;

/// One thread's slots, beside whatever else it keeps for itself.
#[derive(Default)]
#[repr(C, align(128))]
struct ThreadSlots<T> {
    /// For a read that ends within the call.
    call: AtomicUsize,
    /// Nonzero while `batch` is in use, which spares writers reading it otherwise.
    batching: AtomicUsize,
    /// For reads whose end is the caller's to choose.
    guards: [AtomicUsize; GUARDS],
    local: T,
    batch: [AtomicUsize; BATCH],
}

// SAFETY: atomic integers, and a `T` that is made of them.
unsafe impl<T: Zeroable> Zeroable for ThreadSlots<T> {}

/// The records of all threads, by thread number.
pub(crate) struct Readers<T> {
    records: Region<ThreadSlots<T>>,
    /// Records from here on have never been used.
    used: AtomicUsize,
    spare: SpareSlots,
    charge: Charge,
}

impl<T: Zeroable> Readers<T> {
    pub(crate) fn new(ledger: &Arc<Ledger>) -> Result<Self> {
        let bytes = MAX_THREADS * size_of::<ThreadSlots<T>>();
        let records = Region::reserve(MAX_THREADS).map_err(|_| Error::AddressSpace { bytes })?;
        Ok(Self {
            records,
            used: AtomicUsize::new(0),
            spare: SpareSlots::new(ledger)?,
            charge: Charge::new(ledger, Account::Buffers),
        })
    }

    /// The calling thread's record.
    #[inline(always)]
    pub(crate) fn current(&self) -> Result<Reader<'_, T>> {
        if let Some(reader) = self.current_if_admitted() {
            return Ok(reader);
        }
        // Not `ok_or`, which would have every read call the unused error's destructor.
        match self.admit_this_thread() {
            Some(reader) => Ok(reader),
            None => Err(Error::AllocationFailed("this thread's read slots")),
        }
    }

    /// The calling thread's record, unless it would have to be made first.
    #[inline(always)]
    pub(crate) fn current_if_admitted(&self) -> Option<Reader<'_, T>> {
        let number = thread::number_so_far();
        (number < self.used.load(Acquire)).then(|| {
            // SAFETY: records are opened before `used` counts them.
            Reader { record: unsafe { self.records.item(number) }, not_send: PhantomData }
        })
    }

    #[cold]
    fn admit_this_thread(&self) -> Option<Reader<'_, T>> {
        // SAFETY: no other live thread has this number.
        unsafe { self.admit(thread::number()?) }
    }

    /// # Safety
    ///
    /// No other thread uses `number` while this one does.
    pub(super) unsafe fn admit(&self, number: usize) -> Option<Reader<'_, T>> {
        self.records.open(number + 1).then(|| {
            let before = self.used.fetch_max(number + 1, Release);
            self.charge.add((number + 1).saturating_sub(before) * size_of::<ThreadSlots<T>>());
            Reader { record: &self.records[number], not_send: PhantomData }
        })
    }

    pub(super) fn spare_slot(&self) -> Option<(HazardSlot<'_>, Loan<'_>)> {
        self.spare.take()
    }

    fn in_use(&self) -> &[ThreadSlots<T>] {
        let used = self.used.load(Acquire);
        &self.records[..used]
    }

    pub(crate) fn locals(&self) -> impl Iterator<Item = &T> {
        self.in_use().iter().map(|record| &record.local)
    }

    /// Shows each address that a slot names, and whether a caller's guard is what holds it.
    pub(super) fn for_each_hazard(&self, mut see: impl FnMut(usize, bool)) {
        let mut look = |slot: &AtomicUsize, is_guard| match slot.load(Acquire) {
            EMPTY => {}
            address => see(address, is_guard),
        };
        self.spare.in_use().for_each(|slot| look(slot, true));
        for record in self.in_use() {
            look(&record.call, false);
            record.guards.iter().for_each(|slot| look(slot, true));
            if record.batching.load(Acquire) != 0 {
                record.batch.iter().for_each(|slot| look(slot, false));
            }
        }
    }
}

/// A thread's access to its own record.
pub(crate) struct Reader<'r, T> {
    record: &'r ThreadSlots<T>,
    not_send: PhantomData<*const ()>,
}

impl<'r, T> Reader<'r, T> {
    #[inline]
    pub(crate) fn local(&self) -> &'r T {
        &self.record.local
    }

    /// The slot for a read during which no caller's code runs. Such reads do not nest.
    ///
    /// # Safety
    ///
    /// As for [`guard_slot`](Self::guard_slot).
    #[inline]
    pub(super) unsafe fn call_slot(&self) -> HazardSlot<'r> {
        assert!(self.record.call.load(Relaxed) == EMPTY);
        HazardSlot::new(&self.record.call)
    }

    /// A slot for a guard, unless this thread holds many already.
    ///
    /// # Safety
    ///
    /// The slot names an entry, or is dropped, before this thread asks for another: until then it looks free.
    #[inline]
    pub(super) unsafe fn guard_slot(&self) -> Option<HazardSlot<'r>> {
        self.record.guards.iter().find(|slot| slot.load(Acquire) == EMPTY).map(HazardSlot::new)
    }

    /// The slots for a batch, unless this thread is within one already.
    #[inline]
    pub(crate) fn batch_slots(&self) -> Option<BatchSlots<'r>> {
        let ThreadSlots { batching, batch, .. } = self.record;
        (batching.load(Relaxed) == 0).then(|| {
            batching.store(1, Relaxed);
            BatchSlots { batching, slots: batch, not_send: PhantomData }
        })
    }
}

/// Where a lookup announces the entry that it is about to read.
#[derive(Clone, Copy)]
pub(super) struct Hazard<'r>(&'r AtomicUsize);

impl Hazard<'_> {
    /// Release, because this also ends the reading of whatever the slot named before.
    #[inline]
    pub(super) fn announce(self, address: usize) {
        self.0.store(address, Release);
    }
}

/// One of this thread's hazard slots. Dropping it withdraws what it names.
pub(super) struct HazardSlot<'r> {
    address: &'r AtomicUsize,
    not_send: PhantomData<*const ()>,
}

impl<'r> HazardSlot<'r> {
    #[inline]
    pub(super) fn new(address: &'r AtomicUsize) -> Self {
        Self { address, not_send: PhantomData }
    }

    #[inline]
    pub(super) fn hazard(&self) -> Hazard<'r> {
        Hazard(self.address)
    }
}

impl Drop for HazardSlot<'_> {
    #[inline]
    fn drop(&mut self) {
        self.hazard().announce(EMPTY);
    }
}

pub(crate) struct BatchSlots<'r> {
    batching: &'r AtomicUsize,
    slots: &'r [AtomicUsize; BATCH],
    not_send: PhantomData<*const ()>,
}

impl BatchSlots<'_> {
    #[inline]
    pub(super) fn hazard(&self, slot: usize) -> Hazard<'_> {
        Hazard(&self.slots[slot])
    }
}

impl Drop for BatchSlots<'_> {
    #[inline]
    fn drop(&mut self) {
        (0..BATCH).for_each(|slot| self.hazard(slot).announce(EMPTY));
        self.batching.store(0, Release);
    }
}

/// An entry, kept alive by the slot that names it.
pub(crate) struct Guard<'r> {
    entry: Entry<'r>,
    _slot: HazardSlot<'r>,
}

impl<'r> Guard<'r> {
    /// # Safety
    ///
    /// `slot` named the entry before a fence, after which the index still referred to it; or under its bucket's lock.
    #[inline]
    pub(super) unsafe fn new(start: std::ptr::NonNull<u8>, slot: HazardSlot<'r>) -> Self {
        // SAFETY: no writer reuses the entry while the slot names it, and `entry` shortens the lifetime.
        Self { entry: unsafe { Entry::from_raw(start) }, _slot: slot }
    }

    #[inline]
    pub(crate) fn entry(&self) -> Entry<'_> {
        self.entry
    }
}
