//! A near cache: local copies of a Valkey or Redis deployment's keys, kept coherent by client tracking.
//!
//! ```text
//! callers' threads          |  the "kvcache-near" thread
//!                           |
//! hit:   trust, local cache |                     replies       -> back to the caller, who stores
//! miss:  join a load -------+-> router -> links:  invalidations -> copies: forget
//! write: -------------------+                     heartbeats    -> trust: renew
//! a sample of the hits -----+-> TOUCH
//! ```
//!
//! A server sends an invalidation on the connection that read the key, and in order with its
//! replies. So a copy is good for as long as that connection is known to be alive, and every
//! answered heartbeat proves that no older invalidation is still on its way.

mod connection;
mod copies;
mod dial;
mod driver;
mod endpoint;
mod greeting;
mod heartbeat;
mod hot;
mod link;
mod redial;
mod remote;
mod request;
mod router;
mod settings;
mod slots;
mod swaps;
mod trust;
mod wire;
mod writes;

use std::fmt;
use std::sync::Arc;

use copies::{Copies, value_of};
use driver::Driver;
use endpoint::Endpoint;
use hot::HotKeys;
pub(crate) use remote::{Batch, Lookup, PIPELINE_KEYS};
use trust::Trust;

use crate::cache::copy_out;
use crate::engine::Visitor;
use crate::engine::{Access, check_key};
use crate::{Builder, Cache, Error, Result, Stats, ValueRef};

/// A cache of the string keys of a Valkey or Redis server or cluster.
///
/// Reads are served from local copies, which the server invalidates when their keys change. A read
/// reflects every write that this cache finished before it began, and every other that is older than
/// `near-max-staleness` and `near-timeout`; when that cannot be known, it is an error.
///
/// A `NearCache` is a handle: clones share the copies and the connections, and any thread may call
/// any method. Misses and writes block for up to `near-timeout`.
///
/// ```no_run
/// use std::time::Duration;
///
/// let near = kvcache::NearCache::open("redis://127.0.0.1:6379", "maxmemory 256mb")?;
/// near.set("user:1", "Ada", Duration::from_secs(3600))?;
/// assert_eq!(near.get("user:1")?.as_deref(), Some(&b"Ada"[..]));
/// # Ok::<(), kvcache::Error>(())
/// ```
#[derive(Clone)]
pub struct NearCache {
    // First, so that the thread has stopped by the time that the local cache closes.
    driver: Arc<Driver>,
    /// These are also reachable through `driver`; kept here to spare every hit some loads.
    trust: Arc<Trust>,
    hot: Arc<HotKeys>,
    pub(crate) local: Cache,
}

impl Builder {
    /// Opens a [`NearCache`] with these settings, in front of the server or cluster at `url`.
    ///
    /// ```no_run
    /// let builder = kvcache::Cache::builder().maxmemory(1 << 30).set("near-timeout", 250);
    /// let near = builder.build_near("rediss://app:secret@cache.example.com:6380")?;
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn build_near(self, url: &str) -> Result<NearCache> {
        // The URL first: if the two arguments were swapped, a complaint about the settings would quote it.
        let endpoint = Endpoint::parse(url)?;
        let config = settings::check_builder(&self)?;
        let endpoint = endpoint.with_certificates(&config)?;
        let copies = Copies::new(self.build()?);
        let (trust, hot, local) = (copies.trust.clone(), copies.hot.clone(), copies.local.clone());
        Ok(NearCache { driver: Arc::new(Driver::start(copies, endpoint, &config)?), trust, hot, local })
    }
}

impl NearCache {
    /// Connects to `url`, such as `"redis://user:password@host:6379/0"`, or `rediss://` for TLS. For a
    /// cluster it names any node, or several, separated by spaces. `config` is as for [`Cache::open`].
    pub fn open(url: &str, config: &str) -> Result<Self> {
        Cache::builder().config(config).build_near(url)
    }

    /// GET. A hit makes no copy; a miss asks the server, once however many threads want the key.
    /// That a key does not exist is remembered too.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<ValueRef<'_>>> {
        let key = key.as_ref();
        if self.may_serve(key)?
            && let Some(copy) = self.local.get(key)?
        {
            return Ok(self.serve(key, copy));
        }
        Ok(self.load_one(key)?.map(ValueRef::pinned))
    }

    /// GET, copied to the start of `buffer`. Returns the value's length.
    #[inline(always)]
    pub fn get_into(&self, key: impl AsRef<[u8]>, buffer: &mut [u8]) -> Result<Option<usize>> {
        self.read(key.as_ref(), |value| copy_out(value, buffer))?.transpose()
    }

    /// Shows `view` the key's value. `view` runs none of the caller's code.
    #[inline(always)]
    pub(crate) fn read<T>(&self, key: &[u8], mut view: impl FnMut(&[u8]) -> T) -> Result<Option<T>> {
        if self.may_serve(key)?
            && let Some(seen) =
                self.local.read_value(key, Access::Counts, |copy| Ok(self.serve(key, copy).map(&mut view)))?
        {
            return Ok(seen);
        }
        Ok(self.load_one(key)?.map(|value| view(&value)))
    }

    /// MGET. Calls `visit` with the position of each key, in order, and its value or its own error.
    ///
    /// The misses among each 4,096 keys go in one pipeline to each server, to all of them at once.
    /// If a key is too long, none is read.
    pub fn get_many<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        mut visit: impl FnMut(usize, Result<Option<&[u8]>>),
    ) -> Result<()> {
        keys.iter().try_for_each(|key| check_key(key.as_ref()))?;
        let mut batch = Batch::new(self);
        for (chunk, first) in keys.chunks(PIPELINE_KEYS).zip((0..).step_by(PIPELINE_KEYS)) {
            // What follows the first miss has to wait for it: the hits as copies, the misses as `None`.
            let (mut waiting, mut hits, mut is_short) = (Vec::new(), Vec::new(), false);
            let lookup = batch.lookup();
            match lookup {
                Lookup::NotMade => waiting.resize(chunk.len(), None),
                Lookup::Missed => self.read_copies(
                    chunk.len(),
                    |position| chunk[position].as_ref(),
                    #[inline(always)]
                    |position, answer| match answer {
                        Some(value) if waiting.is_empty() => visit(first + position, Ok(value)),
                        Some(Some(value)) if hits.try_reserve(value.len()).is_err() => is_short = true,
                        Some(Some(value)) => {
                            hits.extend_from_slice(value);
                            waiting.push(Some(Some(hits.len() - value.len()..hits.len())));
                        }
                        Some(None) => waiting.push(Some(None)),
                        None => waiting.push(None),
                    },
                )?,
            }
            if is_short {
                return Err(Error::AllocationFailed("the hits of a batch"));
            }
            if waiting.is_empty() {
                continue;
            }
            let visited = chunk.len() - waiting.len();
            let missed = chunk[visited..].iter().zip(&waiting).filter(|(_, hit)| hit.is_none());
            let missed: Vec<_> = missed.map(|(key, _)| key.as_ref()).collect();
            let mut loaded = batch.load(&missed, lookup)?;
            for (position, hit) in (first + visited..).zip(waiting) {
                match hit {
                    Some(range) => visit(position, Ok(range.map(|range| &hits[range]))),
                    None => match loaded.next().unwrap_or(Ok(None)) {
                        Ok(value) => visit(position, Ok(value.as_deref())),
                        Err(error) => visit(position, Err(error)),
                    },
                }
            }
        }
        Ok(())
    }

    /// Changes a live setting of the local cache, such as `maxmemory`. The server is not told.
    pub fn config_set(&self, name: &str, value: &str) -> Result<()> {
        settings::check_change(name, value)?;
        self.local.config_set(name, value)
    }

    /// As [`Cache::config_get`].
    pub fn config_get(&self, name: &str) -> Result<String> {
        self.local.config_get(name)
    }

    /// The figures of the local copies, and in [`Stats::near`] those of the traffic with the servers.
    pub fn stats(&self) -> Result<Stats> {
        self.local.stats()
    }

    /// As [`Cache::stat`].
    pub fn stat(&self, name: &str) -> Result<u64> {
        self.local.stat(name)
    }

    /// As [`Cache::info`].
    pub fn info(&self) -> Result<String> {
        self.local.info()
    }

    /// The answer that a copy gives to a read.
    #[inline(always)]
    fn serve<V: AsRef<[u8]>>(&self, key: &[u8], copy: V) -> Option<V> {
        let value = value_of(copy)?;
        self.hot.note_hit(key);
        Some(value)
    }

    /// Looks up `count` keys, whose lengths the caller has checked, after [`Batch::lookup`] has said to.
    /// `visit` gets `None` for a key without a copy, and otherwise the copy's answer.
    #[inline(always)]
    pub(crate) fn read_copies<'k>(
        &self,
        count: usize,
        key_at: impl Fn(usize) -> &'k [u8],
        mut visit: impl FnMut(usize, Option<Option<&[u8]>>),
    ) -> Result<()> {
        self.local.read_many(
            count,
            &key_at,
            Visitor::Callers,
            #[inline(always)]
            |position, copy| visit(position, copy.map(|copy| self.serve(key_at(position), copy))),
        )
    }

    /// Whether a copy of `key` may be served. Ask before looking: a copy that is found first
    /// may be one that was dropped while trust was being regained.
    #[inline(always)]
    fn may_serve(&self, key: &[u8]) -> Result<bool> {
        if self.trust.covers_all() { Ok(true) } else { self.copies().may_serve(key) }
    }

    fn copies(&self) -> &Copies {
        &self.driver.router.copies
    }
}

impl fmt::Debug for NearCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NearCache").field("keys", &self.local.len()).finish_non_exhaustive()
    }
}
