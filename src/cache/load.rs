//! Get-or-load: one caller loads a missing key while the others wait.

use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, Instant};

use super::{Cache, Value, ValueRef};
use crate::engine::Expiry;
use crate::engine::Key;
use crate::engine::When;
use crate::engine::{Duty, Flight, Landing, Origin, Request, Shared, Target, share};
use crate::error::{Error, Result};
use crate::fallible::Arc;

impl Cache {
    /// GET, and on a miss `load`, which returns the value and its expiry, or `None` if there is no such thing.
    ///
    /// Only one caller loads a key at a time. The others wait for its answer, for at most `timeout`,
    /// and then fail with [`Error::LoadTimedOut`]. The caller's own `load` is never interrupted.
    ///
    /// - `load` runs on this thread with no lock held, and may call the cache. Asking for its own key,
    ///   directly or through other loaders, is [`Error::Reentrant`].
    /// - If it fails or panics, only its own caller hears of that. One of the waiters loads next.
    /// - If the key is written, deleted, expired or flushed meanwhile, the value may be stale. Those who had
    ///   already asked receive it, but it is not stored, and later callers load afresh.
    /// - A value that the cache cannot take, being too large for example, is returned all the same,
    ///   and the reason goes to the [log](crate::Builder::log).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let cache = kvcache::Cache::open("")?;
    /// # let query = |_| Ok::<_, kvcache::Error>(Some("Ada".to_owned()));
    /// let name = cache.get_or_load("user:1", Duration::from_secs(2), || {
    ///     query(1).map(|row| row.map(|name| (name, Duration::from_secs(300))))
    /// })?;
    /// assert_eq!(name.as_deref(), Some(&b"Ada"[..]));
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    #[inline]
    pub fn get_or_load<V: AsRef<[u8]> + Send + Sync + 'static, X: Into<Expiry>, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        timeout: impl Into<Option<Duration>>,
        load: impl FnOnce() -> Result<Option<(V, X)>, E>,
    ) -> Result<Option<ValueRef<'_>>, E> {
        if let Some(value) = self.get(&key)? {
            return Ok(Some(value));
        }
        let loaded = self.load_missing(key.as_ref(), timeout.into(), || load().map(timed))?;
        Ok(loaded.map(ValueRef::pinned))
    }

    /// [`get_or_load`](Self::get_or_load), as a value that can be kept and sent to other threads.
    pub fn get_or_load_owned<V: AsRef<[u8]> + Send + Sync + 'static, X: Into<Expiry>, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        timeout: impl Into<Option<Duration>>,
        load: impl FnOnce() -> Result<Option<(V, X)>, E>,
    ) -> Result<Option<Value>, E> {
        match self.get_owned(&key)? {
            None => self.load_missing(key.as_ref(), timeout.into(), || load().map(timed)),
            hit => Ok(hit),
        }
    }

    /// [`get_or_load`](Self::get_or_load) for any async runtime. Tasks and threads share their loads.
    ///
    /// `load` is polled only if this caller is the one to load. Dropping the future is safe at any point: a
    /// waiter takes over. That is also how to time it out, with the runtime's own timer.
    ///
    /// ```
    /// # use std::time::Duration;
    /// async fn page(cache: &kvcache::Cache, path: &str) -> kvcache::Result<Option<kvcache::Value>> {
    ///     cache.get_or_load_async(path, async { Ok(Some((render(path).await, Duration::from_secs(60)))) }).await
    /// }
    /// # async fn render(path: &str) -> String { path.to_uppercase() }
    /// # let cache = kvcache::Cache::open("")?;
    /// # let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    /// # assert!(std::pin::pin!(page(&cache, "/a")).poll(&mut context).is_ready());
    /// # assert_eq!(cache.get("/a")?.as_deref(), Some(&b"/A"[..]));
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub async fn get_or_load_async<V: AsRef<[u8]> + Send + Sync + 'static, X: Into<Expiry>, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl Future<Output = Result<Option<(V, X)>, E>>,
    ) -> Result<Option<Value>, E> {
        if let Some(value) = self.get_owned(&key)? {
            return Ok(Some(value));
        }
        let key = self.key(key.as_ref())?;
        loop {
            match self.join(key)? {
                Joined::Hit(value) => return Ok(Some(value)),
                Joined::Lead(lead) => {
                    let (_dependency, mut load) = (lead.flight.depend()?, pin!(load));
                    let loaded = poll_fn(|context| lead.flight.run(|| load.as_mut().poll(context))).await?;
                    return Ok(lead.finish(timed(loaded))?);
                }
                Joined::Wait(flight) => {
                    let _dependency = flight.depend()?;
                    if let Landing::Loaded(value) = flight.arrival().await? {
                        return Ok(value.map(Value::shared));
                    }
                }
            }
        }
    }

    /// What follows a miss.
    #[inline(never)]
    pub(crate) fn load_missing<V: AsRef<[u8]> + Send + Sync + 'static, E: From<Error>>(
        &self,
        key: &[u8],
        timeout: Option<Duration>,
        load: impl FnOnce() -> Result<Option<(V, When)>, E>,
    ) -> Result<Option<Value>, E> {
        let (key, mut first_wait) = (self.key(key)?, None);
        loop {
            match self.join(key)? {
                Joined::Hit(value) => return Ok(Some(value)),
                Joined::Lead(lead) => {
                    let _dependency = lead.flight.depend()?;
                    let loaded = lead.flight.run(load)?;
                    return Ok(lead.finish(loaded)?);
                }
                Joined::Wait(flight) => {
                    let (_dependency, since) = (flight.depend()?, first_wait.get_or_insert_with(Instant::now));
                    if let Landing::Loaded(value) = flight.wait(timeout.and_then(|time| since.checked_add(time)))? {
                        return Ok(value.map(Value::shared));
                    }
                }
            }
        }
    }

    pub(crate) fn join<'a>(&'a self, key: Key<'a>) -> Result<Joined<'a>> {
        Ok(match self.engine.join_load(key, |entry| Value::new(self, entry))? {
            Duty::Hit(value) => Joined::Hit(value),
            Duty::Lead(flight) => Joined::Lead(Lead { cache: self, key, flight, landing: Landing::Abandoned }),
            Duty::Wait(flight) => Joined::Wait(flight),
        })
    }
}

fn timed<V>(loaded: Option<(V, impl Into<Expiry>)>) -> Option<(V, When)> {
    loaded.map(|(value, expiry)| (value, When::of(expiry)))
}

pub(crate) enum Joined<'a> {
    /// The key has arrived since the miss.
    Hit(Value),
    Lead(Lead<'a>),
    Wait(Arc<Flight>),
}

/// The duty to load a key. However it ends, dropping it wakes the waiters.
pub(crate) struct Lead<'a> {
    cache: &'a Cache,
    key: Key<'a>,
    flight: Arc<Flight>,
    landing: Landing,
}

impl Lead<'_> {
    fn finish(self, loaded: Option<(impl AsRef<[u8]> + Send + Sync + 'static, When)>) -> Result<Option<Value>> {
        let engine = &self.cache.engine;
        let mut shared: Option<Shared> = None;
        if let Some((value, when)) = loaded {
            let target = when.resolve_for_write(engine.time())?;
            // Making room runs the listener, which must not wait for this flight either.
            let stored = self.flight.run(|| self.store(value.as_ref(), target)).unwrap_or_else(|error| {
                engine.log(format_args!("storing a loaded value failed: {error}"));
                None
            });
            shared = Some(stored.map_or_else(|| share(value), share)?);
        }
        Ok(self.share(shared))
    }

    /// Gives the waiters their answer.
    pub(crate) fn share(mut self, value: Option<Shared>) -> Option<Value> {
        self.landing = Landing::Loaded(value.clone());
        value.map(Value::shared)
    }

    /// Stores the value unless it is stale, and returns the cache's copy.
    pub(crate) fn store(&self, value: &[u8], target: Target) -> Result<Option<Value>> {
        let (engine, request) = (&self.cache.engine, Request::new(Origin::Load(&self.flight), self.key));
        engine.check_value_len(value.len())?;
        engine.apply(if self.flight.is_listed() { request.storing(value, target) } else { request }, |edit| {
            if !self.flight.is_listed() {
                return Ok(None);
            }
            edit.store(target)?;
            Ok(edit.entry().and_then(|entry| Value::new(self.cache, entry).ok()))
        })
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        self.cache.engine.end_load(self.key, &self.flight, std::mem::replace(&mut self.landing, Landing::Abandoned));
    }
}
