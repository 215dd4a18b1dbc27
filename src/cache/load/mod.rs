//! Get-or-load: one caller loads a missing key while the others wait.

mod failure;
mod lead;
mod loaded;
mod pending;

use std::future::poll_fn;
use std::time::{Duration, Instant};

pub(crate) use failure::Sharing;
pub(super) use failure::{error_in, failure_of};
pub(crate) use lead::Joined;
#[cfg(feature = "near")]
pub(crate) use lead::Lead;
pub use loaded::Loaded;
pub use pending::{Begun, LoadEnd, PendingLoad};

use super::{Cache, Value, ValueRef};
use crate::base::error::{Error, Result};
use crate::base::fallible::try_box;
use crate::engine::{Excuse, Key, Landing};

impl Cache {
    /// GET, and on a miss `load`, which returns the value and its expiry, or `None` if there is no such thing.
    /// It can also return a [`Loaded`], to allow stale answers or to have "not found" remembered.
    ///
    /// Only one caller loads a key at a time. The others wait for its answer, for at most `timeout`,
    /// and then fail with [`Error::LoadTimedOut`]. The caller's own `load` is never interrupted.
    ///
    /// - `load` runs on this thread with no lock held, and may call the cache. Asking for its own key,
    ///   directly or through other loaders, is [`Error::Reentrant`].
    /// - If it fails, so do those who waited: with the same error if that is an [`Error`], and otherwise with
    ///   [`Error::LoadFailed`]. If it panics, one of them loads next.
    /// - A value with a TTL of zero is returned and not stored. One with `Duration::MAX` never expires.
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
    pub fn get_or_load<V: AsRef<[u8]> + Send + Sync + 'static, R: Into<Loaded<V>>, E: From<Error> + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        timeout: impl Into<Option<Duration>>,
        load: impl FnOnce() -> Result<R, E>,
    ) -> Result<Option<ValueRef<'_>>, E> {
        if let Some(value) = self.get(&key)? {
            return Ok(Some(value));
        }
        let loaded =
            self.load_missing(key.as_ref(), timeout.into(), Sharing::of_cache_errors(), || load().map(R::into))?;
        Ok(loaded.map(ValueRef::pinned))
    }

    /// [`get_or_load`](Self::get_or_load), as a value that can be kept and sent to other threads.
    pub fn get_or_load_owned<V: AsRef<[u8]> + Send + Sync + 'static, R: Into<Loaded<V>>, E: From<Error> + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        timeout: impl Into<Option<Duration>>,
        load: impl FnOnce() -> Result<R, E>,
    ) -> Result<Option<Value>, E> {
        match self.get_owned(&key)? {
            None => self.load_missing(key.as_ref(), timeout.into(), Sharing::of_cache_errors(), || load().map(R::into)),
            hit => Ok(hit),
        }
    }

    /// [`get_or_load`](Self::get_or_load) for any async runtime. Tasks and threads share their loads.
    ///
    /// `load` is polled only if this caller is the one to load. Dropping the future is safe at any point: a
    /// waiter takes over. That is also how to time it out, with the runtime's own timer.
    ///
    /// It never makes its thread wait for the disk, or for other threads to make room. If the value cannot be
    /// stored without that for 10 ms, it is returned without being stored.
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
    pub fn get_or_load_async<V: AsRef<[u8]> + Send + Sync + 'static, R: Into<Loaded<V>>, E: From<Error> + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl Future<Output = Result<R, E>>,
    ) -> impl Future<Output = Result<Option<Value>, E>> {
        // An `async fn` would hold a copy of `load` for each place that it is moved to.
        let mut load = Some(load);
        async move {
            if let Some(value) = self.get_owned(&key)? {
                return Ok(Some(value));
            }
            let sharing = Sharing::of_cache_errors();
            self.load_missing_async(key.as_ref(), sharing, &mut load, |answer| answer.map(R::into)).await
        }
    }

    /// What follows a miss.
    #[inline(never)]
    pub(crate) fn load_missing<V: AsRef<[u8]> + Send + Sync + 'static, E: From<Error>>(
        &self,
        key: &[u8],
        timeout: Option<Duration>,
        sharing: Sharing<E>,
        load: impl FnOnce() -> Result<Loaded<V>, E>,
    ) -> Result<Option<Value>, E> {
        let (key, mut first_wait) = (self.key(key)?, None);
        loop {
            let landing = match self.join(key)? {
                Joined::Hit(value) => return Ok(value.unless_not_found()),
                Joined::Lead(lead) => {
                    let _dependency = lead.flight().depend()?;
                    return match lead.flight().run(load) {
                        Ok(loaded) => Ok(lead.finish(loaded)?),
                        Err(error) => lead.fail(error, &sharing),
                    };
                }
                Joined::Wait(flight) if let Some(landing) = flight.landing() => landing,
                Joined::Wait(flight) => {
                    let (_dependency, since) = (flight.depend()?, first_wait.get_or_insert_with(Instant::now));
                    match flight.wait(timeout.and_then(|time| since.checked_add(time))) {
                        Ok(landing) => landing,
                        Err(timed_out) => return self.stale_or(key, timed_out.into()),
                    }
                }
            };
            if let Some(result) = self.result_of(key, landing, &sharing) {
                return result;
            }
        }
    }

    /// The same for a task. It takes `load` if it is the one to load, and has `convert` read what that gives.
    pub(crate) async fn load_missing_async<F: Future, V: AsRef<[u8]> + Send + Sync + 'static, E: From<Error>>(
        &self,
        key: &[u8],
        sharing: Sharing<E>,
        load: &mut Option<F>,
        convert: impl FnOnce(F::Output) -> Result<Loaded<V>, E>,
    ) -> Result<Option<Value>, E> {
        let key = self.key(key)?;
        let lead = loop {
            let landing = match self.join(key)? {
                Joined::Hit(value) => return Ok(value.unless_not_found()),
                Joined::Lead(lead) => break lead,
                Joined::Wait(flight) if let Some(landing) = flight.landing() => landing,
                Joined::Wait(flight) => {
                    let _dependency = flight.depend()?;
                    flight.arrival().await?
                }
            };
            if let Some(result) = self.result_of(key, landing, &sharing) {
                return result;
            }
        };
        let _dependency = lead.flight().depend()?;
        // Boxed, so that only a caller that loads pays for a place to pin it.
        let mut load = Box::into_pin(try_box(load.take().expect("a caller leads only once"))?);
        let output = poll_fn(|context| lead.flight().run(|| load.as_mut().poll(context))).await;
        let loaded = match convert(output) {
            Ok(loaded) => loaded,
            Err(error) => return lead.fail(error, &sharing),
        };
        Ok(lead.finish_async(loaded).await?)
    }

    /// What a caller that waited gets. `None` if it has to ask again.
    fn result_of<E>(&self, key: Key<'_>, landing: Landing, sharing: &Sharing<E>) -> Option<Result<Option<Value>, E>> {
        match landing {
            Landing::Loaded(value) => Some(Ok(value.map(Value::shared))),
            Landing::Failed(failure) => Some(self.stale_or(key, (sharing.receive)(&failure))),
            Landing::Abandoned => None,
        }
    }

    fn recall(&self, key: Key<'_>, excuse: Excuse) -> Result<Option<Value>> {
        self.engine.with_room_for_copy(key.bytes, || self.engine.recall(key, excuse, |entry| Value::new(self, entry)))
    }

    /// The key's stale value, if it may stand in for a failed load. It is looked up only now, so that a value
    /// that was deleted during the load is not served.
    fn stale_or<E>(&self, key: Key<'_>, error: E) -> Result<Option<Value>, E> {
        let recalled = self.recall(key, Excuse::Failure);
        recalled.ok().flatten().map(Value::unless_not_found).ok_or(error)
    }
}
