//! Commands that give a key a whole new value, or take it away.

use super::{Cache, Value};
use crate::base::error::{Error, Result};
use crate::engine::Entry;
use crate::engine::Expiry;
use crate::engine::When;
use crate::engine::{BATCH, Key};
use crate::engine::{Edit, Origin, Request};

/// What has to be true of a key for a write to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition<'a> {
    /// Nothing.
    Always,
    /// It does not exist. Redis's NX.
    Absent,
    /// It exists. Redis's XX.
    Present,
    /// It has this value. Redis's IFEQ.
    Equals(&'a [u8]),
}

impl Condition<'_> {
    #[inline(always)]
    fn holds(self, edit: &Edit<'_, '_>) -> Result<bool> {
        Ok(match self {
            Self::Always => true,
            Self::Absent => edit.entry().is_none(),
            Self::Present => edit.entry().is_some(),
            Self::Equals(expected) => edit.value()?.as_deref() == Some(expected),
        })
    }
}

/// Passes as the `take_old` of a write that does not want the old value.
pub(crate) const IGNORE_OLD: Option<fn(Entry<'_>) -> Result<()>> = None;

impl Cache {
    /// SET. `expiry` is a `Duration`, `None`, a `SystemTime` or an [`Expiry`].
    ///
    /// Room is made first, so the limit holds throughout. A deadline in the past deletes the key.
    #[inline]
    pub fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, expiry: impl Into<Expiry>) -> Result<()> {
        self.set_plainly(key.as_ref(), value.as_ref(), When::of(expiry))
    }

    /// Never inlined: it is long, and a copy in each of the host's callers would only slow its build.
    #[inline(never)]
    pub(crate) fn set_plainly(&self, key: &[u8], value: &[u8], when: When) -> Result<()> {
        self.set_inline(key, value, when)
    }

    #[inline(always)]
    pub(crate) fn set_inline(&self, key: &[u8], value: &[u8], when: When) -> Result<()> {
        let key = self.key_to_write(key, value.len())?;
        self.engine.set_inline(Origin::Command, key, value, self.engine.target_to_store(when)?)
    }

    /// SET, as one of a batch that the caller settles.
    pub(super) fn set_in_batch(&self, key: &[u8], value: &[u8], when: When) -> Result<()> {
        let key = self.key_to_write(key, value.len())?;
        self.engine.set(Origin::Batch, key, value, self.engine.target_to_store(when)?)
    }

    /// SET with NX, XX or IFEQ. Returns whether the condition held.
    pub fn set_if(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
        condition: Condition<'_>,
    ) -> Result<bool> {
        Ok(self.set_fully(key.as_ref(), value.as_ref(), When::of(expiry), condition, IGNORE_OLD)?.0)
    }

    /// SET with GET. Returns whether the condition held, and either way the value that the key had.
    pub fn set_get(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
        condition: Condition<'_>,
    ) -> Result<(bool, Option<Value>)> {
        let hold = |entry: Entry<'_>| Value::new(self, entry);
        let when = When::of(expiry);
        self.engine.with_room_for_copy(key.as_ref(), || {
            self.set_fully(key.as_ref(), value.as_ref(), when, condition, Some(hold))
        })
    }

    /// `take_old` sees the old entry before anything changes, and may call the write off.
    #[inline(never)]
    pub(crate) fn set_fully<T>(
        &self,
        key: &[u8],
        value: &[u8],
        when: When,
        condition: Condition<'_>,
        mut take_old: Option<impl FnMut(Entry<'_>) -> Result<T>>,
    ) -> Result<(bool, Option<T>)> {
        let key = self.key_to_write(key, value.len())?;
        let target = self.engine.target_to_store(when)?;
        let request = Request::new(Origin::Command, key);
        // A write that may not happen makes no room until it has seen the key.
        let request =
            if condition == Condition::Always { request.storing(value, target) } else { request.offering(value) };
        self.engine.apply(request, |edit| {
            let old = take_old.as_mut().and_then(|take| edit.entry().map(take)).transpose()?;
            let holds = condition.holds(edit)?;
            if take_old.is_some() || !holds {
                edit.touch();
            }
            if holds {
                edit.store(target)?;
            }
            if take_old.is_some() {
                edit.count_lookup(old.is_some());
            }
            Ok((holds, old))
        })
    }

    /// SET, with a value of `len` bytes that `fill` writes where it will be stored.
    ///
    /// `fill` gets zeros, and runs with no lock held. If it fails, nothing is stored.
    ///
    /// ```
    /// # let cache = kvcache::Cache::open("")?;
    /// cache.set_in_place("answer", 8, None, |value| {
    ///     value.copy_from_slice(&42_u64.to_le_bytes());
    ///     Ok::<_, kvcache::Error>(())
    /// })?;
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn set_in_place<E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        len: usize,
        expiry: impl Into<Expiry>,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.fill_and_set(key.as_ref(), len, When::of(expiry), fill)
    }

    pub(crate) fn fill_and_set<E: From<Error>>(
        &self,
        key: &[u8],
        len: usize,
        when: When,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let key = self.key_to_write(key, len)?;
        self.engine.target_to_store(when)?;
        // A TTL counts from when the value is there.
        self.engine.fill_and_set(Origin::Command, key, len, 0, |value| {
            fill(value).and_then(|()| Ok(self.engine.target_to_store(when)?))
        })
    }

    /// SET for many keys, whose cache misses overlap. Calls `report` with the position and result
    /// of each, in order. Each write is atomic; the batch is not.
    pub fn set_many<K: AsRef<[u8]>, V: AsRef<[u8]>, X: Into<Expiry> + Copy>(
        &self,
        items: &[(K, V, X)],
        mut report: impl FnMut(usize, Result<()>),
    ) {
        let writes = items.iter().map(|(key, value, expiry)| Ok((key.as_ref(), value.as_ref(), When::of(*expiry))));
        if let Some(results) = self.set_with_one_sync(writes) {
            return results.into_iter().enumerate().for_each(|(position, result)| report(position, result));
        }
        for (chunk, first) in items.chunks(BATCH).zip((0..).step_by(BATCH)) {
            self.warm_up(chunk.iter().map(|(key, ..)| key.as_ref()));
            for (position, (key, value, expiry)) in (first..).zip(chunk) {
                report(position, self.set(key, value, *expiry));
            }
        }
    }

    /// Starts loading what writes to at most [`BATCH`] keys will touch.
    pub(crate) fn warm_up<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let mut batch = [None; BATCH];
        batch.iter_mut().zip(keys).for_each(|(key, bytes)| *key = self.key_to_write(bytes, 0).ok());
        batch.into_iter().flatten().for_each(|key| self.engine.prefetch_entry(key.hash));
    }

    /// DEL. Returns whether the key existed. It never needs room.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.engine.apply(Request::new(Origin::Command, self.key(key.as_ref())?), |edit| Ok(edit.delete()))
    }

    /// Deletes every key that starts with these bytes, and returns how many there were.
    ///
    /// It looks at every key, a few at a time, while other calls go on. No load of such a key that had begun
    /// stores its value afterwards. After an error some of the keys may remain.
    pub fn delete_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<u64> {
        self.engine.delete_prefix(self.key(prefix.as_ref())?.bytes)
    }

    /// GETDEL.
    pub fn get_del(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.engine
            .with_room_for_copy(key.as_ref(), || self.take_and_delete(key.as_ref(), |entry| Value::new(self, entry)))
    }

    pub(crate) fn take_and_delete<T>(&self, key: &[u8], take: impl FnMut(Entry<'_>) -> Result<T>) -> Result<Option<T>> {
        self.take_and(key, take, |edit| {
            edit.touch();
            edit.delete();
        })
    }

    /// Shows `take` the key's entry and then, unless that fails, applies `change` to it.
    pub(super) fn take_and<T>(
        &self,
        key: &[u8],
        mut take: impl FnMut(Entry<'_>) -> Result<T>,
        change: impl Fn(&mut Edit<'_, '_>),
    ) -> Result<Option<T>> {
        self.engine.apply(Request::new(Origin::Command, self.key(key)?), |edit| {
            let taken = edit.entry().map(&mut take).transpose()?;
            edit.count_lookup(taken.is_some());
            change(edit);
            Ok(taken)
        })
    }

    /// Checks a write's sizes, and starts loading what it will touch.
    #[inline(always)]
    pub(super) fn key_to_write<'k>(&self, bytes: &'k [u8], value_len: usize) -> Result<Key<'k>> {
        let key = self.key(bytes)?;
        self.engine.check_value_len(value_len)?;
        self.engine.prefetch_for_write(key);
        Ok(key)
    }
}
