//! Pin counts, for values that callers keep for long or pass between threads.
//!
//! The header has no room for a count and few entries ever need one, so counts
//! live in a table on the side. A pinned entry that leaves the index becomes
//! the table's, and its last pin frees it.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ptr::NonNull;

use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, try_box};
use crate::base::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::os::atomic::{AtomicBool, AtomicUsize};
use crate::base::os::cpu::Padded;
use crate::base::os::fork::Process;
use crate::base::os::lock::Lock;
use crate::engine::entry::{Entry, Unlinked};
use crate::engine::heap::{Account, Block, Charge, Ledger};

const STRIPES: usize = if cfg!(all(test, feature = "loom")) { 2 } else { 64 };
/// An empty map keeps this much capacity, so that taking and dropping one value allocates nothing.
const IDLE_CAPACITY: usize = 7;
/// A map shrinks when it has room for more than this many times its entries.
const SPARSEST: usize = 8;

pub(crate) struct Pins {
    /// Lets a cache whose values are never pinned skip the stripes.
    ever_used: AtomicBool,
    stripes: Box<[Padded<Stripe>; STRIPES]>,
    charge: Charge,
}

#[derive(Default)]
struct Stripe {
    counts: Lock<Counts>,
    /// `counts.map.len()`, for looking without the lock.
    entries: AtomicUsize,
    /// The same for `counts.held.bytes`.
    bytes: AtomicUsize,
}

#[derive(Default)]
struct Counts {
    map: HashMap<usize, PinCount, BuildHasherDefault<AddressHasher>>,
    charged: usize,
    releases: u64,
    held: Held,
}

impl Counts {
    /// `shrink_to_fit`, which would abort without memory.
    #[cold]
    fn shrink(&mut self) {
        let mut smaller = HashMap::default();
        if smaller.try_reserve(self.map.len()).is_ok() {
            smaller.extend(self.map.drain());
            self.map = smaller;
        }
    }
}

struct PinCount {
    pins: usize,
    orphan: Option<Unlinked>,
}

/// What callers hold, by the sizes of the blocks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Held {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
    /// The part of `bytes` that is no longer in the index.
    pub(crate) orphan_bytes: usize,
}

#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(self.0 as usize ^ usize::from(byte)));
    }

    fn write_usize(&mut self, address: usize) {
        self.0 = mix(address).rotate_left(32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

fn mix(address: usize) -> u64 {
    (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// One count on an entry. Dropping it, instead of passing it to [`Pins::unpin`], leaks the entry.
///
/// # Invariants
///
/// The table counts this pin, so the entry is not freed.
#[must_use]
pub(crate) struct Pin(Entry<'static>, &'static [u8]);

impl Pin {
    #[inline]
    pub(crate) fn entry(&self) -> Entry<'_> {
        self.0
    }

    /// The stored value as it was when it was pinned.
    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        self.1
    }
}

impl Pins {
    /// Never inlined, and with the stripes boxed, so that opening a cache takes little stack.
    #[inline(never)]
    pub(crate) fn new(ledger: &Arc<Ledger>) -> Result<Self> {
        let (stripes, charge) =
            (try_box(std::array::from_fn(|_| Padded::default()))?, Charge::new(ledger, Account::Buffers));
        charge.add(size_of_val(&*stripes));
        Ok(Self { ever_used: AtomicBool::new(false), stripes, charge })
    }

    fn stripe(&self, address: usize) -> &Stripe {
        &self.stripes[(mix(address) >> 58) as usize % STRIPES]
    }

    /// `entry` is kept alive by its bucket's lock, a hazard slot or another pin, as it is whenever
    /// it comes from the index. So whoever unlinks and reclaims it will see this pin.
    pub(crate) fn pin(&self, entry: Entry<'_>) -> Result<Pin> {
        if !self.ever_used.load(Relaxed) {
            self.ever_used.store(true, Relaxed);
        }
        let stripe = self.stripe(entry.address());
        let mut counts = stripe.counts.lock();
        if let Some(count) = counts.map.get_mut(&entry.address()) {
            count.pins += 1;
        } else {
            counts.map.try_reserve(1).map_err(|_| Error::AllocationFailed("the table of held values"))?;
            counts.map.insert(entry.address(), PinCount { pins: 1, orphan: None });
            counts.held.bytes += entry.size();
            self.publish(stripe, &mut counts);
        }
        let start: NonNull<u8> = entry.start();
        // SAFETY: counted just now, and the pin's methods shorten the lifetime.
        let entry = unsafe { Entry::from_raw(start) };
        Ok(Pin(entry, entry.stored_value()))
    }

    /// A second count on a pinned entry, which needs no memory. `process` is the one that opened the cache.
    pub(crate) fn pin_again(&self, &Pin(entry, value): &Pin, process: &Process) -> Pin {
        // INVARIANT: a forked child cannot take the lock, but neither does it unpin or free anything.
        if !process.has_forked()
            && let Some(count) = self.stripe(entry.address()).counts.lock().map.get_mut(&entry.address())
        {
            count.pins += 1;
        }
        Pin(entry, value)
    }

    /// Returns the entry's block if this was the last thing to keep it.
    pub(crate) fn unpin(&self, Pin(entry, _): Pin) -> Option<Block> {
        let stripe = self.stripe(entry.address());
        let mut counts = stripe.counts.lock();
        let count = counts.map.get_mut(&entry.address())?;
        count.pins -= 1;
        if count.pins > 0 {
            return None;
        }
        let size = entry.size();
        let orphan = counts.map.remove(&entry.address())?.orphan;
        counts.releases += 1;
        counts.held.bytes -= size;
        counts.held.orphan_bytes -= orphan.as_ref().map_or(0, |_| size);
        if counts.map.capacity() > IDLE_CAPACITY.max(SPARSEST * counts.map.len()) {
            counts.shrink();
        }
        self.publish(stripe, &mut counts);
        // SAFETY: `adopt` was told that no hazard slot named the entry, and its last pin is gone.
        orphan.map(|orphan| unsafe { orphan.into_block() })
    }

    fn publish(&self, stripe: &Stripe, counts: &mut Counts) {
        counts.held.entries = counts.map.len();
        stripe.entries.store(counts.map.len(), Release);
        stripe.bytes.store(counts.held.bytes, Relaxed);
        let bytes = counts.map.capacity() * (size_of::<(usize, PinCount)>() + 1) * 8 / 7;
        if bytes != counts.charged {
            self.charge.add(bytes);
            self.charge.subtract(std::mem::replace(&mut counts.charged, bytes));
        }
    }

    #[inline]
    fn stripe_in_use(&self, address: usize) -> Option<&Stripe> {
        self.ever_used.load(Relaxed).then(|| self.stripe(address)).filter(|stripe| stripe.entries.load(Acquire) > 0)
    }

    #[inline]
    pub(crate) fn is_pinned(&self, address: usize) -> bool {
        self.stripe_in_use(address).is_some_and(|stripe| stripe.counts.lock().map.contains_key(&address))
    }

    /// Takes over an entry if it is pinned, and otherwise returns its block.
    ///
    /// # Safety
    ///
    /// No hazard slot names the entry, as seen after a fence that followed its unlinking.
    #[inline]
    pub(super) unsafe fn adopt(&self, unlinked: Unlinked) -> Option<Block> {
        let address = unlinked.entry().address();
        if let Some(stripe) = self.stripe_in_use(address) {
            let size = unlinked.entry().size();
            let counts = &mut *stripe.counts.lock();
            if let Some(count) = counts.map.get_mut(&address) {
                count.orphan = Some(unlinked);
                counts.held.orphan_bytes += size;
                return None;
            }
        }
        // SAFETY: neither a hazard slot nor a pin has the entry, and no new reader can find it.
        Some(unsafe { unlinked.into_block() })
    }

    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        if self.ever_used.load(Relaxed) {
            self.stripes.iter().map(|stripe| stripe.bytes.load(Relaxed)).sum()
        } else {
            0
        }
    }

    /// How often an entry has lost its last pin.
    pub(crate) fn releases(&self) -> u64 {
        self.stripes.iter().filter(|_| self.ever_used.load(Relaxed)).map(|stripe| stripe.counts.lock().releases).sum()
    }

    pub(crate) fn held(&self) -> Held {
        let in_use = self.stripes.iter().filter(|stripe| stripe.entries.load(Relaxed) > 0);
        in_use.map(|stripe| stripe.counts.lock().held).fold(Held::default(), |sum, held| Held {
            entries: sum.entries + held.entries,
            bytes: sum.bytes + held.bytes,
            orphan_bytes: sum.orphan_bytes + held.orphan_bytes,
        })
    }
}
