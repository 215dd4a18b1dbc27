//! Commands that make a new value from the old one, under the key's lock.

use super::Cache;
use crate::base::error::{Error, Result};
use crate::engine::Expiry;
use crate::engine::When;
use crate::engine::{Origin, Request, Target};

/// Digits and a sign.
const MAX_INTEGER_LEN: usize = 20;

/// Redis takes only the form that it would write itself: no `+`, no leading zero, no `-0`.
fn parse_integer(text: &[u8]) -> Option<i64> {
    let is_canonical =
        matches!(text, b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]) && text.len() <= MAX_INTEGER_LEN;
    is_canonical.then(|| str::from_utf8(text).ok()?.parse().ok()).flatten()
}

impl Cache {
    /// APPEND. Creates the key if need be, keeps its TTL, and returns the new length.
    pub fn append(&self, key: impl AsRef<[u8]>, tail: impl AsRef<[u8]>) -> Result<usize> {
        let tail = tail.as_ref();
        let key = self.key_to_write(key.as_ref(), tail.len())?;
        self.engine.apply(Request::new(Origin::Command, key).offering(tail), |edit| edit.append())
    }

    /// INCRBY. A missing key counts as 0; an existing one keeps its TTL. Returns the new value.
    pub fn incr_by(&self, key: impl AsRef<[u8]>, delta: i64) -> Result<i64> {
        self.increment(key.as_ref(), delta, When::Never)
    }

    /// INCRBY, where a key that this creates gets `expiry`: a fixed-window rate limiter in one call.
    ///
    /// ```
    /// # let cache = kvcache::Cache::open("")?;
    /// let requests = cache.incr_by_expiring("client:7", 1, std::time::Duration::from_secs(60))?;
    /// assert!(requests <= 100, "too many requests this minute");
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn incr_by_expiring(&self, key: impl AsRef<[u8]>, delta: i64, expiry: impl Into<Expiry>) -> Result<i64> {
        self.increment(key.as_ref(), delta, When::of(expiry))
    }

    pub(crate) fn increment(&self, key: &[u8], delta: i64, when_new: When) -> Result<i64> {
        let key = self.key_to_write(key, MAX_INTEGER_LEN)?;
        let if_new = self.engine.target_to_store(when_new)?;
        self.engine.apply(Request::new(Origin::Command, key), |edit| {
            let (old, target) = match edit.entry() {
                // An integer is too short to be compressed.
                Some(entry) => (entry.plain_value().and_then(parse_integer), Target::Keep),
                None => (Some(0), if_new),
            };
            let Some(old) = old else { return Err(Error::NotAnInteger.into()) };
            let Some(sum) = old.checked_add(delta) else { return Err(Error::IntegerOverflow.into()) };
            edit.store_other(itoa::Buffer::new().format(sum).as_bytes(), target).map(|()| sum)
        })
    }

    /// RENAME. The value and TTL replace whatever `to` had. Returns whether `from` existed.
    ///
    /// The key is part of the entry, so this copies the value, and may need room as a write does.
    pub fn rename(&self, from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) -> Result<bool> {
        let (from, to) = (self.key(from.as_ref())?, self.key(to.as_ref())?);
        // The target may be evicted: three copies of a large value would not fit.
        self.engine.apply(Request::new(Origin::Command, from), |edit| edit.rename(to, None))
    }
}
