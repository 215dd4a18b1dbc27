//! The two things that a trace is replayed on: the real cache, and exact LRU.

mod exact_lru;
mod real_cache;

use std::time::Duration;

use anyhow::Result;
use kvcache::{MAX_VALUE_LEN, Ttl};

pub use exact_lru::ExactLru;
pub use real_cache::{RealCache, Tuning};

/// A cache of keys and sizes. TTLs are in milliseconds, above zero.
pub trait Store {
    /// Whether the key is there. Counts as an access.
    fn get(&mut self, key: &[u8]) -> Result<bool>;
    /// Not an access.
    fn ttl(&mut self, key: &[u8]) -> Result<Ttl<Duration>>;
    /// False if there is no room, which leaves the key as it was.
    fn set(&mut self, key: &[u8], size: u64, ttl_ms: Option<u64>) -> Result<bool>;
    fn expire(&mut self, key: &[u8], ttl_ms: Option<u64>) -> Result<()>;
    fn delete(&mut self, key: &[u8]) -> Result<()>;
    fn flush(&mut self) -> Result<()>;
    fn advance(&mut self, millis: u64);
    /// Does the work of a background thread.
    fn maintain(&mut self) -> Result<()>;
    fn keys_and_evictions(&self) -> Result<(u64, u64)>;
}

/// What an entry costs a cache that is full. `None` if the value is larger than any cache takes.
pub fn entry_bytes(key_len: usize, value_len: u64) -> Option<u64> {
    (value_len <= MAX_VALUE_LEN as u64).then(|| kvcache::estimated_footprint(key_len, value_len as usize))
}
