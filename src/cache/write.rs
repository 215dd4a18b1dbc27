//! Commands that give a key a whole new value, or take it away.

use std::sync::atomic::Ordering::Relaxed;

use super::expiry::{Target, When};
use super::{Cache, Expiry, Value};
use crate::engine::{Cause, Count, Halt, Lifetime, Writer};
use crate::entry::{Draft, Entry};
use crate::error::{Error, Result};
use crate::index::{BATCH, Chain, Key};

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
    fn holds(self, entry: Option<Entry<'_>>) -> bool {
        match self {
            Self::Always => true,
            Self::Absent => entry.is_none(),
            Self::Present => entry.is_some(),
            Self::Equals(expected) => entry.is_some_and(|entry| entry.value() == expected),
        }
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

    /// Most writes succeed at their first attempt, and are spared the frame of those that may not.
    #[inline(always)]
    pub(crate) fn set_inline(&self, bytes: &[u8], value: &[u8], when: When) -> Result<()> {
        let (engine, key) = (&*self.engine, self.key_to_write(bytes, value.len())?);
        // Under `maxkeys`, each new key of a full cache takes a second attempt.
        if let Target::Live(lifetime) = when.resolve_for_write(&engine.time)?
            && !engine.budget.limits_keys()
            && engine.try_command(
                key,
                bytes.len() + value.len(),
                #[inline(always)]
                |writer| try_to_set(writer, key, value, lifetime),
            )?
        {
            return Ok(());
        }
        self.set_fully(bytes, value, when, Condition::Always, IGNORE_OLD).map(drop)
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
        self.set_fully(key.as_ref(), value.as_ref(), When::of(expiry), condition, Some(hold))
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
        let target = when.resolve_for_write(&self.engine.time)?;
        let mut draft = None;
        self.engine.command(&[key], key.bytes.len() + value.len(), |writer| {
            if draft.is_none() && !matches!(target, Target::Past) {
                draft = Some(writer.draft_ahead(key, value)?);
            }
            let mut chain = writer.open(key);
            let old = take_old.as_mut().and_then(|take| chain.entry().map(take)).transpose()?;
            if take_old.is_some() {
                writer.touch(&chain);
            }
            let holds = condition.holds(chain.entry());
            if holds {
                put(writer, &mut chain, key, &mut draft, target)?;
            } else {
                writer.touch(&chain);
                if let Some(unused) = draft.take() {
                    writer.discard(unused);
                }
            }
            if take_old.is_some() {
                writer.count(if old.is_some() { Count::Hits } else { Count::Misses });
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
        let engine = &*self.engine;
        let key = self.key_to_write(key, len)?;
        when.resolve_for_write(&engine.time)?;
        let mut draft = engine.command(&[key], 0, |writer| writer.draft(key.bytes, &[], len))?;
        let filling = Filling::new(self, len);
        fill(draft.value_mut())?;
        drop(filling);
        // A TTL counts from when the value is there.
        let (target, mut draft) = (when.resolve_for_write(&engine.time)?, Some(draft));
        Ok(engine.command(&[key], key.bytes.len() + len, |writer| {
            let mut chain = writer.open(key);
            put(writer, &mut chain, key, &mut draft, target)
        })?)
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
        batch.into_iter().flatten().for_each(|key| self.engine.index.prefetch_entry(key));
    }

    /// DEL. Returns whether the key existed. It never needs room.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        let key = self.key(key.as_ref())?;
        self.engine.command(&[], key.bytes.len(), |writer| {
            let mut chain = writer.open(key);
            Ok(writer.remove(&mut chain, Cause::Deleted).is_some())
        })
    }

    /// GETDEL.
    pub fn get_del(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.take_and_delete(key.as_ref(), |entry| Value::new(self, entry))
    }

    pub(crate) fn take_and_delete<T>(&self, key: &[u8], take: impl FnMut(Entry<'_>) -> Result<T>) -> Result<Option<T>> {
        self.take_and(key, take, |writer, chain| _ = writer.remove(chain, Cause::Deleted))
    }

    /// Shows `take` the key's entry and then, unless that fails, applies `change` to it.
    pub(super) fn take_and<'e, T>(
        &'e self,
        key: &[u8],
        mut take: impl FnMut(Entry<'_>) -> Result<T>,
        change: impl Fn(&mut Writer<'e>, &mut Chain<'e>),
    ) -> Result<Option<T>> {
        let key = self.key(key)?;
        self.engine.command(&[key], key.bytes.len(), |writer| {
            let mut chain = writer.open(key);
            let taken = chain.entry().map(&mut take).transpose()?;
            writer.count(if taken.is_some() { Count::Hits } else { Count::Misses });
            change(writer, &mut chain);
            Ok(taken)
        })
    }

    /// Checks a write's sizes, and starts loading what it will touch.
    #[inline(always)]
    pub(super) fn key_to_write<'k>(&self, bytes: &'k [u8], value_len: usize) -> Result<Key<'k>> {
        let key = self.key(bytes)?;
        self.check_value_len(value_len)?;
        self.engine.prefetch_for_write(key);
        Ok(key)
    }

    #[inline(always)]
    pub(super) fn check_value_len(&self, len: usize) -> Result<()> {
        let max = self.engine.budget.max_value();
        if len > max { Err(Error::ValueTooLarge { len, max }) } else { Ok(()) }
    }
}

#[inline(always)]
fn try_to_set(writer: &mut Writer<'_>, key: Key<'_>, value: &[u8], lifetime: Lifetime) -> bool {
    let Ok(draft) = writer.draft_ahead(key, value) else { return false };
    let mut chain = writer.open_as_of(key, lifetime.deadline.is_set().then_some(lifetime.now));
    writer.store(&mut chain, key, &mut Some(draft), lifetime).is_ok()
}

/// Stores the draft under the cursor, or removes the key if its time is already over.
#[inline(always)]
pub(super) fn put<'e>(
    writer: &mut Writer<'e>,
    chain: &mut Chain<'e>,
    key: Key<'_>,
    draft: &mut Option<Draft<'e>>,
    target: Target,
) -> Result<(), Halt> {
    match target.after(chain.entry()) {
        Some(lifetime) => writer.store(chain, key, draft, lifetime),
        None => {
            writer.remove(chain, Cause::Expired);
            Ok(())
        }
    }
}

/// Counts an entry as held by the caller, so that other writes do not wait for its room.
struct Filling<'c>(&'c Cache, usize);

impl<'c> Filling<'c> {
    /// Small entries are not worth a write to a shared line.
    const SMALLEST: usize = 16 << 10;

    fn new(cache: &'c Cache, bytes: usize) -> Option<Self> {
        (bytes >= Self::SMALLEST).then(|| {
            cache.engine.budget.being_filled.fetch_add(bytes, Relaxed);
            Self(cache, bytes)
        })
    }
}

impl Drop for Filling<'_> {
    fn drop(&mut self) {
        self.0.engine.budget.being_filled.fetch_sub(self.1, Relaxed);
    }
}
