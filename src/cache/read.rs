//! Commands that only look. None of them waits for a writer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::value::Borrow;
use super::{Cache, Value, ValueRef};
use crate::engine::{Engine, ReaderState};
use crate::engine::entry::Entry;
use crate::error::{Error, Result};
use crate::engine::index::{BATCH, Guard};
use crate::os::copy::copy_into;

/// Whether a lookup tells the eviction policy that the key is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Counts,
    Ignored,
}

/// Only the owning thread writes these, so no atomic addition is needed.
#[inline(always)]
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

impl Cache {
    /// GET, without a copy.
    #[inline(always)]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<ValueRef<'_>>> {
        self.borrow(key.as_ref())
    }

    #[inline(always)]
    fn borrow(&self, bytes: &[u8]) -> Result<Option<ValueRef<'_>>> {
        let engine = &*self.engine;
        super::check_key(bytes)?;
        let reader = engine.readers.current()?;
        let Some(slot) = reader.guard_slot() else {
            return Ok(self.own(bytes)?.map(|value| ValueRef(Borrow::Pinned(value))));
        };
        let found = engine.index.find(engine.index.key(bytes), slot);
        let entry = found.as_ref().map(Guard::entry);
        let is_hit = engine.if_alive(entry, reader.local(), Access::Counts, None).is_some();
        Ok(found.filter(|_| is_hit).map(|guard| ValueRef(Borrow::Guarded(guard))))
    }

    /// GET, as a value that can be kept and sent to other threads. Still without a copy.
    pub fn get_owned(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.own(key.as_ref())
    }

    #[inline(never)]
    fn own(&self, key: &[u8]) -> Result<Option<Value>> {
        self.read(key, Access::Counts, |entry| Value::new(self, entry))?.transpose()
    }

    /// GET, copied to the start of `buffer`. Returns the value's length.
    #[inline(always)]
    pub fn get_into(&self, key: impl AsRef<[u8]>, buffer: &mut [u8]) -> Result<Option<usize>> {
        self.read(key.as_ref(), Access::Counts, |entry| copy_out(entry.value(), buffer))?.transpose()
    }

    /// MGET. Calls `visit` with the position and value of each key, in order.
    ///
    /// The keys' cache misses overlap, which makes a large cache several times
    /// faster than it is for single reads. If a key is too long, none is read.
    ///
    /// ```
    /// # let cache = kvcache::Cache::open("")?;
    /// cache.set("b", "2", None)?;
    /// let mut values = Vec::new();
    /// cache.get_many(&["a", "b"], |_, value| values.push(value.map(<[u8]>::to_vec)))?;
    /// assert_eq!(values, [None, Some(b"2".to_vec())]);
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    #[inline]
    pub fn get_many<K: AsRef<[u8]>>(&self, keys: &[K], visit: impl FnMut(usize, Option<&[u8]>)) -> Result<()> {
        keys.iter().try_for_each(|key| super::check_key(key.as_ref()))?;
        self.read_many(keys.len(), |position| keys[position].as_ref(), visit)
    }

    /// Reads `count` keys, whose lengths the caller has checked.
    #[inline(always)]
    pub(crate) fn read_many<'k>(
        &self,
        count: usize,
        key_at: impl Fn(usize) -> &'k [u8],
        mut visit: impl FnMut(usize, Option<&[u8]>),
    ) -> Result<()> {
        let engine = &*self.engine;
        let reader = engine.readers.current()?;
        for first in (0..count).step_by(BATCH) {
            let Some(mut slots) = reader.batch_slots() else {
                // This is the visitor of another batch.
                std::hint::cold_path();
                return (first..count)
                    .try_for_each(|position| self.visit_one(key_at(position), &mut |value| visit(position, value)));
            };
            let now = engine.time.rough();
            engine.index.find_many(
                count - first,
                #[inline(always)]
                |position| key_at(first + position),
                &mut slots,
                #[inline(always)]
                |position, entry| {
                    let entry = engine.if_alive(entry, reader.local(), Access::Counts, Some(now));
                    visit(first + position, entry.map(Entry::value));
                },
            );
        }
        Ok(())
    }

    #[inline(never)]
    fn visit_one(&self, key: &[u8], visit: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        self.get(key).map(|value| visit(value.as_deref()))
    }

    /// EXISTS. It does not count as using the key.
    pub fn exists(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.read(key.as_ref(), Access::Ignored, |_| ())?.is_some())
    }

    /// TOUCH: counts as using the key, and says whether it exists.
    pub fn touch(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.read(key.as_ref(), Access::Counts, |_| ())?.is_some())
    }

    /// OBJECT FREQ: the logarithmic access counter. An error unless the policy is an LFU one.
    pub fn frequency(&self, key: impl AsRef<[u8]>) -> Result<Option<u8>> {
        let (tracker, time) = (&self.engine.tracker, &self.engine.time);
        self.read(key.as_ref(), Access::Ignored, |entry| tracker.frequency(entry, time.rough()))?.transpose()
    }

    /// OBJECT IDLETIME, to within two seconds or about a tenth. An error under the LFU and adaptive policies.
    pub fn idle_time(&self, key: impl AsRef<[u8]>) -> Result<Option<Duration>> {
        let (tracker, time) = (&self.engine.tracker, &self.engine.time);
        self.engine.check_process()?;
        self.read(key.as_ref(), Access::Ignored, |entry| tracker.idle_time(entry, time.rough()))?.transpose()
    }

    /// Shows `view` the key's entry, if it is alive. `view` runs none of the caller's code.
    #[inline(always)]
    pub(crate) fn read<T>(&self, key: &[u8], access: Access, view: impl FnOnce(Entry<'_>) -> T) -> Result<Option<T>> {
        let engine = &*self.engine;
        super::check_key(key)?;
        let reader = engine.readers.current()?;
        let found = engine.index.find(engine.index.key(key), reader.call_slot());
        Ok(engine.if_alive(found.as_ref().map(Guard::entry), reader.local(), access, None).map(view))
    }
}

impl Engine {
    /// What the index found, if it is alive. Counts the lookup either way.
    #[inline(always)]
    fn if_alive<'a>(
        &self,
        found: Option<Entry<'a>>,
        reader: &ReaderState,
        access: Access,
        now: Option<u64>,
    ) -> Option<Entry<'a>> {
        if let Some(entry) = found {
            let is_alive = !self.time.has_passed_as_of(entry.deadline(), now)
                && match access {
                    Access::Counts => self.tracker.note_read(*entry, &reader.pulse, &self.time),
                    Access::Ignored => !self.tracker.is_flushed(*entry),
                };
            if is_alive {
                count(&reader.hits);
                return found;
            }
            self.remove_if_idle(entry.key());
        }
        count(&reader.misses);
        None
    }
}

/// Copies `value` to the start of `buffer`, and returns its length.
#[inline(always)]
pub(crate) fn copy_out(value: &[u8], buffer: &mut [u8]) -> Result<usize> {
    match copy_into(value, buffer) {
        true => Ok(value.len()),
        false => Err(Error::BufferTooSmall { needed: value.len(), given: buffer.len() }),
    }
}
