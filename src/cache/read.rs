//! Commands that only look. None of them waits for a writer, unless the value is compressed.

use std::time::Duration;

use super::value::Borrow;
use super::{Cache, Value, ValueRef};
use crate::base::error::{Error, Result};
use crate::base::os::copy::copy_into;
use crate::engine::{Access, Borrowed, Entry, Visitor, check_key};

impl Cache {
    /// GET, without a copy.
    #[inline(always)]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<ValueRef<'_>>> {
        self.borrow(key.as_ref())
    }

    #[inline(always)]
    fn borrow(&self, bytes: &[u8]) -> Result<Option<ValueRef<'_>>> {
        Ok(match self.engine.borrow(bytes)? {
            Borrowed::Value(guard) => match guard.entry().plain_value() {
                Some(value) => Some(ValueRef::new(value.len(), Borrow::Guarded(guard))),
                None => self.borrow_copy(guard.entry())?,
            },
            Borrowed::Missing => None,
            Borrowed::OutOfSlots => self.borrow_another(bytes)?,
        })
    }

    #[cold]
    fn borrow_another(&self, bytes: &[u8]) -> Result<Option<ValueRef<'_>>> {
        Ok(match self.engine.borrow_spare(bytes)? {
            Borrowed::Value(spare) => match spare.guard().entry().plain_value() {
                Some(value) => Some(ValueRef::new(value.len(), Borrow::Spare(spare))),
                None => self.borrow_copy(spare.guard().entry())?,
            },
            Borrowed::Missing => None,
            Borrowed::OutOfSlots => self.own(bytes, Access::Counts)?.map(ValueRef::pinned),
        })
    }

    #[cold]
    fn borrow_copy(&self, compressed: Entry<'_>) -> Result<Option<ValueRef<'_>>> {
        self.engine.warm(compressed);
        Ok(self.original_of(compressed)?.map(ValueRef::pinned))
    }

    /// A copy of the entry's value or, if callers keep too many of those, the key's value as it is now.
    pub(super) fn original_of(&self, compressed: Entry<'_>) -> Result<Option<Value>> {
        match self.engine.copy_to_keep(compressed) {
            Err(Error::MemoryHeld { .. }) => self.peek(compressed.key()),
            copy => copy.map(|copy| Some(Value::shared(copy))),
        }
    }

    /// GET, as a value that can be kept and sent to other threads. Still without a copy.
    pub fn get_owned(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.own(key.as_ref(), Access::Counts)
    }

    #[inline(never)]
    fn own(&self, key: &[u8], access: Access) -> Result<Option<Value>> {
        self.engine.with_room_for_copy(key, || self.read(key, access, |entry| Value::new(self, entry))?.transpose())
    }

    /// [`get_owned`](Self::get_owned), but it counts no hit or miss, and does not count as using the key.
    pub fn peek(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.own(key.as_ref(), Access::Peek)
    }

    /// GET, copied to the start of `buffer`. Returns the value's length.
    #[inline(always)]
    pub fn get_into(&self, key: impl AsRef<[u8]>, buffer: &mut [u8]) -> Result<Option<usize>> {
        self.read_value(key.as_ref(), Access::Counts, |value| copy_out(value, buffer))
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
        keys.iter().try_for_each(|key| check_key(key.as_ref()))?;
        self.read_many(keys.len(), |position| keys[position].as_ref(), Visitor::Callers, visit)
    }

    /// Reads `count` keys, whose lengths the caller has checked.
    #[inline(always)]
    pub(crate) fn read_many<'k>(
        &self,
        count: usize,
        key_at: impl Fn(usize) -> &'k [u8],
        visitor: Visitor,
        mut visit: impl FnMut(usize, Option<&[u8]>),
    ) -> Result<()> {
        let done = self.engine.read_many(count, &key_at, visitor, &mut visit)?;
        (done..count).try_for_each(|position| self.visit_one(key_at(position), &mut |value| visit(position, value)))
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
        self.read(key.as_ref(), Access::Ignored, |entry| self.engine.frequency(entry))?.transpose()
    }

    /// OBJECT IDLETIME, to within two seconds or about a tenth. An error under the LFU and adaptive policies.
    pub fn idle_time(&self, key: impl AsRef<[u8]>) -> Result<Option<Duration>> {
        self.read(key.as_ref(), Access::Ignored, |entry| self.engine.idle_time(entry))?.transpose()
    }

    /// Shows `view` the key's entry, if it is alive. `view` runs none of the caller's code.
    #[inline(always)]
    pub(crate) fn read<T>(&self, key: &[u8], access: Access, view: impl FnOnce(Entry<'_>) -> T) -> Result<Option<T>> {
        self.engine.read(key, access, view)
    }

    /// The same, with the key's value.
    #[inline(always)]
    pub(crate) fn read_value<T>(
        &self,
        key: &[u8],
        access: Access,
        view: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        self.read(
            key,
            access,
            #[inline(always)]
            |entry| self.view_value(entry, view),
        )?
        .transpose()
    }

    #[inline(always)]
    pub(crate) fn view_value<T>(&self, entry: Entry<'_>, view: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        self.engine.with_value(entry, view)?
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
