//! Going through the keys and values without counting as a use of them.

use std::fmt;

use super::{Cache, Value};
use crate::base::error::{Error, Result};
use crate::engine::Walk;

/// A key and its value. Only a compressed value is copied.
#[derive(Clone)]
pub struct Item {
    pinned: Value,
    copy: Option<Value>,
}

impl Item {
    /// The key.
    pub fn key(&self) -> &[u8] {
        self.pinned.entry().map_or(&[], |entry| entry.key())
    }

    /// The value.
    pub fn value(&self) -> &Value {
        self.copy.as_ref().unwrap_or(&self.pinned)
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\": {:?}", self.key().escape_ascii(), self.value())
    }
}

/// What [`Cache::iter`] returns. It ends after its first error.
#[must_use]
pub struct Iter<'c> {
    cache: &'c Cache,
    /// `None` after an error.
    walk: Option<Walk<'c>>,
    /// What is left of one bucket.
    held: Vec<Value>,
}

impl Cache {
    /// Every key and value, in no order. It counts no hit, and does not count as using the keys.
    ///
    /// No lock is held between items, so the cache may change meanwhile. A key that is there throughout is met
    /// exactly once, and any other at most once.
    ///
    /// ```
    /// # let cache = kvcache::Cache::open("")?;
    /// cache.set("a", "1", None)?;
    /// for item in cache.iter() {
    ///     let item = item?;
    ///     assert_eq!((item.key(), &item.value()[..]), (&b"a"[..], &b"1"[..]));
    /// }
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn iter(&self) -> Iter<'_> {
        Iter { cache: self, walk: Some(Walk::new(&self.engine)), held: Vec::new() }
    }
}

impl Iter<'_> {
    fn advance(&mut self) -> Result<Option<Item>> {
        let Self { cache, walk: Some(walk), held } = self else { return Ok(None) };
        cache.engine.check_process()?;
        loop {
            match held.pop() {
                // Checked only now, because the caller may have taken long over the last item.
                Some(pinned) if pinned.entry().is_some_and(|entry| cache.engine.is_alive(entry)) => {
                    match pinned.entry().filter(|entry| entry.frame().is_some()).map(|entry| cache.original_of(entry)) {
                        Some(Ok(None)) => {}
                        copy => return Ok(Some(Item { copy: copy.transpose()?.flatten(), pinned })),
                    }
                }
                Some(_) => {}
                None if walk.is_done() => return Ok(None),
                None => walk.visit_next_bucket(|entry| {
                    held.try_reserve(1).map_err(|_| Error::AllocationFailed("an iterator's list of values"))?;
                    Value::pinning(cache, entry).map(|value| held.push(value))
                })?,
            }
        }
    }
}

impl Iterator for Iter<'_> {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        self.advance().inspect_err(|_| self.walk = None).transpose()
    }
}
