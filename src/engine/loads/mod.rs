//! Loads in flight: one caller fetches a missing key from its source while the others wait.

mod counters;
mod flight;
mod table;

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use flight::{Failure, Flight, Landing, Shared, share};
pub(super) use table::Loads;

use super::entry::Entry;
use super::{Engine, EntryKind, Excuse, Key};
use crate::base::error::Result;
use crate::base::fallible::Arc;

/// What the caller that asked for a missing key has to do.
pub(crate) enum Duty<T> {
    /// Nothing: the key has arrived since the miss, is remembered as not found, or is being refreshed and may be stale.
    Hit(T),
    Lead(Arc<Flight>),
    Wait(Arc<Flight>),
}

/// How a load's answer is to be stored.
pub(crate) struct Delivery<'a> {
    pub(crate) flight: &'a Arc<Flight>,
    pub(crate) kind: EntryKind,
    /// False on an event loop or an executor.
    pub(crate) may_wait: bool,
}

impl Engine {
    /// Finds the key's flight, or starts one. If an entry has the answer, `take` is shown that.
    pub(crate) fn join_load<T>(&self, key: Key<'_>, take: impl FnOnce(Entry<'_>) -> Result<T>) -> Result<Duty<T>> {
        self.check_process()?;
        let mut chain = self.index.lock(key.hash);
        chain.seek_key(key);
        let entry = match chain.entry().filter(|&entry| self.may_answer_from(entry, Excuse::Refreshing)) {
            Some(entry) if !self.time.has_passed(entry.deadline()) => entry,
            stale => match (self.loads.join(key, &self.time, &chain)?, stale) {
                (Duty::Wait(_), Some(entry)) => entry,
                (duty, _) => return Ok(duty),
            },
        };
        self.answer_from(key, entry, take).map(Duty::Hit)
    }

    /// Shows `take` the key's entry, if a load may answer from it for this reason.
    pub(crate) fn recall<T>(
        &self,
        key: Key<'_>,
        excuse: Excuse,
        take: impl FnOnce(Entry<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.check_process()?;
        let mut chain = self.index.lock(key.hash);
        let entry = chain.seek_key(key).filter(|&entry| self.may_answer_from(entry, excuse));
        entry.map(|entry| self.answer_from(key, entry, take)).transpose()
    }

    fn answer_from<T>(&self, key: Key<'_>, entry: Entry<'_>, take: impl FnOnce(Entry<'_>) -> Result<T>) -> Result<T> {
        let counters = self.loads.counters(key);
        if entry.is_not_found() {
            counters.not_found_answers.fetch_add(1, Relaxed);
        } else if self.time.has_passed(entry.deadline()) {
            counters.stale_answers.fetch_add(1, Relaxed);
        }
        self.note_use(entry)?;
        take(entry)
    }

    /// Whether the key has an entry, dead or alive.
    pub(crate) fn has_entry(&self, key: Key<'_>) -> bool {
        self.check_process().is_ok() && self.index.lock(key.hash).seek_key(key).is_some()
    }

    /// Lets no more callers join `flight`, and wakes those who have.
    pub(crate) fn end_load(&self, key: Key<'_>, flight: &Arc<Flight>, landing: Landing) {
        // If the loader forked, the child has no waiters, and cannot trust the locks.
        if self.check_process().is_ok() {
            self.loads.withdraw(key, flight);
            let counters = self.loads.counters(key);
            counters.time_ms.fetch_add(self.time.now().saturating_sub(flight.started_at), Relaxed);
            matches!(landing, Landing::Failed(_)).then(|| counters.failures.fetch_add(1, Relaxed));
            flight.land(landing);
        }
    }

    /// What the loads in flight are charged.
    #[cfg(feature = "near")]
    pub(crate) fn bytes_of_loads(&self) -> usize {
        self.loads.bytes()
    }
}
