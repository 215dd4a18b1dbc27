//! The loads in flight, by key.
//!
//! A loader reads its source at some unknown moment, so any command on the key
//! while it runs may have made its value stale; a DEL that finds nothing most of
//! all. Such a command takes the flight out of the table. Its value is then not
//! stored, and whoever asks next starts a load of their own.
//!
//! A flight enters the table, is superseded, and stores its value under the
//! lock of the key's bucket, which puts the three in one order.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::Duty;
use super::counters::Counters;
use super::flight::Flight;
use crate::base::clock::Timebase;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;
use crate::base::os::lock::Lock;
use crate::engine::heap::{Account, Charge, Ledger};
use crate::engine::index::{Chain, Key};

const STRIPES: usize = 16;
/// An empty set keeps this much capacity, so that loading one key after another does not reallocate it.
const IDLE_CAPACITY: usize = 7;

pub(crate) struct Loads {
    /// Lets the writers of a cache that never loads skip the stripes.
    ever_used: AtomicBool,
    stripes: [Padded<Stripe>; STRIPES],
    charge: Charge,
}

#[derive(Default)]
struct Stripe {
    flights: Lock<HashSet<ByKey>>,
    /// `flights.len()`, for looking without the lock.
    len: AtomicUsize,
    counters: Counters,
}

impl Stripe {
    fn note_removal(&self, flights: &mut HashSet<ByKey>) {
        self.len.store(flights.len(), Relaxed);
        if flights.is_empty() && flights.capacity() > IDLE_CAPACITY {
            *flights = HashSet::new();
        }
    }
}

impl Loads {
    pub(in crate::engine) fn new(ledger: &Arc<Ledger>) -> Self {
        let charge = Charge::new(ledger, Account::Buffers);
        Self { ever_used: AtomicBool::new(false), stripes: Default::default(), charge }
    }

    /// What the loads in flight are charged.
    #[cfg(feature = "near")]
    pub(crate) fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    /// Those to count the key's loads in.
    pub(super) fn counters(&self, key: Key<'_>) -> &Counters {
        &self.stripe(key).counters
    }

    pub(super) fn all_counters(&self) -> impl Iterator<Item = &Counters> + Clone {
        self.stripes.iter().map(|stripe| &stripe.counters)
    }

    fn stripe(&self, key: Key<'_>) -> &Stripe {
        &self.stripes[key.hash as usize % STRIPES]
    }

    /// Finds the key's flight, or starts one. The chain is the key's.
    pub(super) fn join<T>(&self, key: Key<'_>, time: &Timebase, _locked: &Chain<'_>) -> Result<Duty<T>> {
        if !self.ever_used.load(Relaxed) {
            self.ever_used.store(true, Relaxed);
        }
        let stripe = self.stripe(key);
        let mut flights = stripe.flights.lock();
        if let Some(ByKey(flight)) = flights.get(key.bytes) {
            return Ok(Duty::Wait(flight.clone()));
        }
        let flight = flights.try_reserve(1).ok().and_then(|()| Flight::new(key.bytes, time.now()));
        let flight = flight.ok_or(Error::AllocationFailed("the table of loads"))?;
        self.charge.add(flight.bytes());
        flights.insert(ByKey(flight.clone()));
        stripe.len.store(flights.len(), Relaxed);
        stripe.counters.loads.fetch_add(1, Relaxed);
        Ok(Duty::Lead(flight))
    }

    /// Notes a command on `key`, whose bucket is locked.
    #[inline(always)]
    pub(in crate::engine) fn supersede(&self, key: Key<'_>) {
        if self.ever_used.load(Relaxed) {
            self.remove(key, None);
        }
    }

    /// Notes a command on every key that starts with `prefix`. A load that has just passed its check may still store
    /// its value, so the caller has stopped every writer, or locks every bucket afterwards.
    pub(in crate::engine) fn supersede_prefix(&self, prefix: &[u8]) {
        for stripe in &self.stripes {
            let mut flights = stripe.flights.lock();
            let matching = flights.extract_if(|ByKey(flight)| flight.key().starts_with(prefix));
            matching.for_each(|ByKey(flight)| self.unlist(&flight));
            stripe.note_removal(&mut flights);
        }
    }

    /// Lets no more callers join `flight`.
    pub(crate) fn withdraw(&self, key: Key<'_>, flight: &Arc<Flight>) {
        if flight.is_listed() {
            self.remove(key, Some(flight));
        }
    }

    /// Removes the key's flight; with `only`, not a later one.
    #[inline(never)]
    fn remove(&self, key: Key<'_>, only: Option<&Arc<Flight>>) {
        let stripe = self.stripe(key);
        if stripe.len.load(Relaxed) == 0 {
            return;
        }
        let mut flights = stripe.flights.lock();
        if only.is_none_or(|flight| flight.is_listed())
            && let Some(ByKey(flight)) = flights.take(key.bytes)
        {
            self.unlist(&flight);
            stripe.note_removal(&mut flights);
        }
    }

    fn unlist(&self, flight: &Flight) {
        flight.unlist();
        self.charge.subtract(flight.bytes());
    }
}

struct ByKey(Arc<Flight>);

impl Borrow<[u8]> for ByKey {
    fn borrow(&self) -> &[u8] {
        self.0.key()
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key().hash(state);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key() == other.0.key()
    }
}

impl Eq for ByKey {}
