//! Looking keys up. Nothing here takes a lock or waits for a writer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::entry::{Entry, MAX_KEY_LEN};
use super::evict::{OwnMisses, Pulse};
use super::index::{BATCH, Guard, Pin, SpareGuard};
use super::{Engine, Key};
use crate::base::error::{Error, Result};
use crate::base::os::region::zeroable;

zeroable! {
    /// What each reading thread keeps beside its hazard slots.
    pub(super) struct ReaderState {
        pub(super) hits: AtomicU64,
        pub(super) misses: AtomicU64,
        pulse: Pulse,
        missed: OwnMisses,
    }
}

/// Whether a lookup tells the eviction policy that the key is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Counts,
    Ignored,
    /// Nor does it count as a hit or a miss.
    Peek,
}

/// Whether the visitor of a batch is the caller's code, which may take any time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visitor {
    Callers,
    #[cfg(feature = "capi")]
    Quick,
}

/// What [`Engine::borrow`] has found.
pub(crate) enum Borrowed<G> {
    Value(G),
    Missing,
    /// There is no hazard slot left to keep the entry with.
    OutOfSlots,
}

/// Only the owning thread writes these, so no atomic addition is needed.
#[inline(always)]
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

#[inline(always)]
pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    if key.len() > MAX_KEY_LEN { Err(Error::KeyTooLarge { len: key.len(), max: MAX_KEY_LEN }) } else { Ok(()) }
}

impl Engine {
    /// The key with its hash, unless it is too long.
    #[inline(always)]
    pub(crate) fn key<'k>(&self, bytes: &'k [u8]) -> Result<Key<'k>> {
        check_key(bytes).map(|()| self.index.key(bytes))
    }

    /// Shows `view` the key's entry, if it is alive. `view` runs none of the caller's code.
    #[inline(always)]
    pub(crate) fn read<T>(&self, key: &[u8], access: Access, view: impl FnOnce(Entry<'_>) -> T) -> Result<Option<T>> {
        check_key(key)?;
        let reader = self.readers.current()?;
        let key = self.index.key(key);
        let found = self.index.find(key, &reader);
        Ok(self.if_alive(found.as_ref().map(Guard::entry), reader.local(), access, None, || key.hash).map(view))
    }

    /// The key's entry, kept by one of this thread's own hazard slots.
    #[inline(always)]
    pub(crate) fn borrow(&self, key: &[u8]) -> Result<Borrowed<Guard<'_>>> {
        check_key(key)?;
        let reader = self.readers.current()?;
        let key = self.index.key(key);
        let Some(found) = self.index.find_to_keep(key, &reader) else {
            return Ok(Borrowed::OutOfSlots);
        };
        let is_hit = self
            .if_alive(found.as_ref().map(Guard::entry), reader.local(), Access::Counts, None, || key.hash)
            .is_some();
        Ok(found.filter(|_| is_hit).map_or(Borrowed::Missing, Borrowed::Value))
    }

    /// The key's entry, kept by one of the hazard slots that all threads share.
    pub(crate) fn borrow_spare(&self, key: &[u8]) -> Result<Borrowed<SpareGuard<'_>>> {
        let (key, reader) = (self.key(key)?, self.readers.current()?);
        let Some(found) = self.index.find_with_spare(key, &self.readers) else { return Ok(Borrowed::OutOfSlots) };
        let entry = found.as_ref().map(|spare| spare.guard().entry());
        let is_hit = self.if_alive(entry, reader.local(), Access::Counts, None, || key.hash).is_some();
        Ok(found.filter(|_| is_hit).map_or(Borrowed::Missing, Borrowed::Value))
    }

    /// Reads `count` keys, whose lengths the caller has checked, and returns how many it has shown `visit`.
    /// That is all of them, unless this is called from the visitor of another batch.
    #[inline(always)]
    pub(crate) fn read_many<'k>(
        &self,
        count: usize,
        key_at: impl Fn(usize) -> &'k [u8],
        visitor: Visitor,
        visit: &mut impl FnMut(usize, Option<&[u8]>),
    ) -> Result<usize> {
        let reader = self.readers.current()?;
        for first in (0..count).step_by(BATCH) {
            let Some(mut slots) = reader.batch_slots() else { return Ok(first) };
            let mut failure = None;
            let now = (visitor != Visitor::Callers).then(|| self.time.rough());
            self.index.find_many(
                count - first,
                #[inline(always)]
                |position| key_at(first + position),
                &mut slots,
                #[inline(always)]
                |position, entry| {
                    let hash = || self.index.key(key_at(first + position)).hash;
                    let entry = self.if_alive(entry, reader.local(), Access::Counts, now, hash);
                    match entry {
                        _ if failure.is_some() => {}
                        Some(entry) => {
                            failure = self.with_value(entry, |value| visit(first + position, Some(value))).err()
                        }
                        None => visit(first + position, None),
                    }
                },
            );
            failure.map_or(Ok(()), Err)?;
        }
        Ok(count)
    }

    /// What the index found, if it is alive. Counts the lookup either way.
    #[inline(always)]
    fn if_alive<'a>(
        &self,
        found: Option<Entry<'a>>,
        reader: &ReaderState,
        access: Access,
        now: Option<u64>,
        hash: impl FnOnce() -> u64,
    ) -> Option<Entry<'a>> {
        if let Some(entry) = found {
            let is_alive = !self.time.has_passed_as_of(entry.deadline(), now)
                && self.marks_allow(entry, access)
                && match access {
                    Access::Counts => self.tracker.note_read(*entry, &reader.pulse, &self.time),
                    Access::Ignored | Access::Peek => !self.tracker.is_flushed(*entry),
                };
            if is_alive {
                (access != Access::Peek).then(|| count(&reader.hits));
                return found;
            }
            self.remove_if_idle(entry);
        }
        (access == Access::Counts).then(|| self.tracker.note_miss(hash, &reader.missed));
        (access != Access::Peek).then(|| count(&reader.misses));
        None
    }

    /// Whether the entry's marks, if any, let it be read. A read that counts keeps it from going idle.
    #[inline(always)]
    fn marks_allow(&self, entry: Entry<'_>, access: Access) -> bool {
        let until = entry.readable_until();
        !until.is_set()
            || if access == Access::Counts {
                let fresh = self.idleness.fresh_deadline(&self.time);
                until >= fresh || (!entry.is_not_found() && self.renew_to(entry, fresh))
            } else {
                !self.is_hidden_by_marks(entry)
            }
    }

    /// Notes a use of an entry that a load has answered from.
    pub(super) fn note_use(&self, entry: Entry<'_>) -> Result<()> {
        self.tracker.note_read(*entry, &self.readers.current()?.local().pulse, &self.time);
        self.renew(entry);
        Ok(())
    }

    /// The keys that this thread has lately missed.
    #[inline(always)]
    pub(super) fn own_misses(&self) -> Option<&OwnMisses> {
        self.readers.current_if_admitted().map(|reader| &reader.local().missed)
    }

    /// OBJECT FREQ.
    pub(crate) fn frequency(&self, entry: Entry<'_>) -> Result<u8> {
        self.tracker.frequency(entry, self.time.rough())
    }

    /// OBJECT IDLETIME.
    pub(crate) fn idle_time(&self, entry: Entry<'_>) -> Result<Duration> {
        self.check_process()?;
        self.tracker.idle_time(entry, self.time.rough())
    }

    /// Keeps an entry's value as it is now, until [`unpin`](Self::unpin).
    pub(crate) fn pin(&self, entry: Entry<'_>) -> Result<Pin> {
        self.check_process()?;
        self.pins.pin(entry)
    }

    pub(crate) fn pin_again(&self, pin: &Pin) -> Pin {
        self.pins.pin_again(pin, &self.process)
    }

    /// Whether a read that found this entry now would return it.
    pub(crate) fn is_alive(&self, entry: Entry<'_>) -> bool {
        self.fate(entry).is_none()
    }

    pub(crate) fn unpin(&self, pin: Pin) {
        if self.check_process().is_ok()
            && let Some(block) = self.pins.unpin(pin)
        {
            self.note_freed(&block);
            self.heap.free(block);
            self.wake_if_asleep();
        }
    }
}
