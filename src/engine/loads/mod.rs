//! Loads in flight: one caller fetches a missing key from its source while the others wait.

mod flight;
mod table;

pub(crate) use flight::{Flight, Landing, Shared, share};
pub(super) use table::Loads;

use super::entry::Entry;
use super::{Engine, Key};
use crate::error::Result;
use crate::fallible::Arc;

/// What the caller that asked for a missing key has to do.
pub(crate) enum Duty<T> {
    /// Nothing: the key has arrived since the miss.
    Hit(T),
    Lead(Arc<Flight>),
    Wait(Arc<Flight>),
}

impl Engine {
    /// Finds the key's flight, or starts one. If the key is there after all, `take` is shown its entry.
    pub(crate) fn join_load<T>(&self, key: Key<'_>, take: impl FnOnce(Entry<'_>) -> Result<T>) -> Result<Duty<T>> {
        self.check_process()?;
        let mut chain = self.index.lock(key.hash);
        match chain.seek_key(key).filter(|&entry| self.fate(entry).is_none()) {
            Some(entry) => take(entry).map(Duty::Hit),
            None => self.loads.join(key, &chain),
        }
    }

    /// Lets no more callers join `flight`, and wakes those who have.
    pub(crate) fn end_load(&self, key: Key<'_>, flight: &Arc<Flight>, landing: Landing) {
        // If the loader forked, the child has no waiters, and cannot trust the locks.
        if self.check_process().is_ok() {
            self.loads.withdraw(key, flight);
            flight.land(landing);
        }
    }

    /// What the loads in flight are charged.
    #[cfg(feature = "near")]
    pub(crate) fn bytes_of_loads(&self) -> usize {
        self.loads.bytes()
    }
}
