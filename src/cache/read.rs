//! Commands that only look. None of them takes a lock or waits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::value::Borrow;
use super::{Cache, Value, ValueRef};
use crate::engine::ReaderState;
use crate::entry::{self, Entry};
use crate::error::{Error, Result};
use crate::index::{BATCH, Guard, Key};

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
        let (reader, key) = (self.engine.readers.current()?, self.key(bytes)?);
        let Some(slot) = reader.guard_slot() else {
            return Ok(self.own(bytes)?.map(|value| ValueRef(Borrow::Pinned(value))));
        };
        let found = self.engine.index.find(key, slot);
        let is_hit = self.is_hit(key, found.as_ref().map(Guard::entry), reader.local(), Access::Counts);
        Ok(found.filter(|_| is_hit).map(|guard| ValueRef(Borrow::Guarded(guard))))
    }

    /// GET, as a value that can be kept and sent to other threads. Still without a copy.
    pub fn get_owned(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.own(key.as_ref())
    }

    #[inline(never)]
    fn own(&self, key: &[u8]) -> Result<Option<Value>> {
        self.read(key, Access::Counts, |entry| Value::new(&self.engine, entry))?.transpose()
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
    pub fn get_many<K: AsRef<[u8]>>(&self, keys: &[K], mut visit: impl FnMut(usize, Option<&[u8]>)) -> Result<()> {
        keys.iter().try_for_each(|key| super::check_key(key.as_ref()))?;
        keys.chunks(BATCH).zip((0..).step_by(BATCH)).try_for_each(|(chunk, first)| {
            let mut batch = [Key::default(); BATCH];
            for (key, bytes) in batch.iter_mut().zip(chunk) {
                *key = self.key_to_look_up(bytes.as_ref());
            }
            self.read_batch(&batch[..chunk.len()], |position, value| visit(first + position, value))
        })
    }

    /// Hashes a key, and starts loading its bucket.
    #[inline(always)]
    pub(crate) fn key_to_look_up<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        let index = &self.engine.index;
        let key = index.key(bytes);
        index.prefetch_bucket(index.bucket_of(key.hash));
        key
    }

    /// Reads at most [`BATCH`] keys.
    #[inline(always)]
    pub(crate) fn read_batch(&self, keys: &[Key<'_>], mut visit: impl FnMut(usize, Option<&[u8]>)) -> Result<()> {
        let reader = self.engine.readers.current()?;
        let Some(mut slots) = reader.batch_slots() else { return self.read_singly(keys, &mut visit) };
        self.engine.index.find_many(keys, &mut slots, |position, entry| {
            let is_hit = self.is_hit(keys[position], entry, reader.local(), Access::Counts);
            visit(position, entry.filter(|_| is_hit).map(Entry::value));
        });
        Ok(())
    }

    /// For a batch that is read from within the visitor of another.
    #[cold]
    fn read_singly(&self, keys: &[Key<'_>], visit: &mut dyn FnMut(usize, Option<&[u8]>)) -> Result<()> {
        for (position, key) in keys.iter().enumerate() {
            visit(position, self.get(key.bytes)?.as_deref());
        }
        Ok(())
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
        let (reader, key) = (self.engine.readers.current()?, self.key(key)?);
        let found = self.engine.index.find(key, reader.call_slot());
        let entry = found.as_ref().map(Guard::entry);
        Ok(if self.is_hit(key, entry, reader.local(), access) { entry.map(view) } else { None })
    }

    /// Whether what the index found is alive; counts the lookup either way.
    #[inline(always)]
    fn is_hit(&self, key: Key<'_>, found: Option<Entry<'_>>, reader: &ReaderState, access: Access) -> bool {
        let engine = &*self.engine;
        if let Some(entry) = found {
            let is_alive = !engine.time.has_passed(entry.deadline())
                && match access {
                    Access::Counts => engine.tracker.note_read(entry, &reader.pulse, &engine.time),
                    Access::Ignored => !engine.tracker.is_flushed(entry),
                };
            if is_alive {
                count(&reader.hits);
                return true;
            }
            engine.remove_if_idle(key.bytes);
        }
        count(&reader.misses);
        false
    }
}

/// Copies `value` to the start of `buffer`, and returns its length.
#[inline(always)]
pub(crate) fn copy_out(value: &[u8], buffer: &mut [u8]) -> Result<usize> {
    match entry::copy_into(value, buffer) {
        true => Ok(value.len()),
        false => Err(Error::BufferTooSmall { needed: value.len(), given: buffer.len() }),
    }
}
