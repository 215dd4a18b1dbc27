//! Loads for event loops: begun in one call and ended in another, with nobody waiting in between.

use std::fmt;

use super::failure::{error_in, failure_of};
use super::lead::Lead;
use super::{Loaded, Sharing};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::cache::{Cache, Value, WeakCache};
use crate::engine::{Duty, Engine, Excuse, Flight, Landing, share};

/// What [`Cache::begin_load`] came to.
#[derive(Debug)]
#[must_use]
pub enum Begun {
    /// The answer: a value, or `None` for a remembered "not found".
    Ready(Option<Value>),
    /// This caller is to load the key.
    Load(PendingLoad),
    /// A stale value that may be used at once. This caller is to refresh it.
    Refresh(Value, PendingLoad),
    /// Another caller is loading the key, and the callback will hear how that ends.
    Joined,
}

/// What a caller that has joined a load hears.
#[derive(Debug)]
pub enum LoadEnd {
    /// What [`Cache::get_or_load`] would have returned.
    Answered(Result<Option<Value>>),
    /// The load was given up. Begin again: the first to do so loads next.
    Abandoned,
}

/// The duty to load a key. Dropping it abandons the load. It may move between threads, and outlive the cache.
#[must_use]
pub struct PendingLoad {
    cache: WeakCache,
    engine: Arc<Engine>,
    /// `None` once it has been ended.
    flight: Option<Arc<Flight>>,
}

impl Cache {
    /// [`get_or_load`](Self::get_or_load) for an event loop. It never waits, and shares its loads with those who do.
    ///
    /// Only after [`Begun::Joined`] is `on_end` called: once, with no lock held, by the thread that ends the load.
    ///
    /// ```
    /// use kvcache::Begun;
    ///
    /// # let cache = kvcache::Cache::open("")?;
    /// let Begun::Load(load) = cache.begin_load("page", |_| ())? else { unreachable!() };
    /// assert!(matches!(cache.begin_load("page", |end| println!("{end:?}"))?, Begun::Joined));
    /// load.complete(Some(("<h1>", std::time::Duration::from_secs(60))))?;
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn begin_load(&self, key: impl AsRef<[u8]>, on_end: impl FnOnce(LoadEnd) + Send + 'static) -> Result<Begun> {
        if let Some(value) = self.get_owned(&key)? {
            return Ok(Begun::Ready(Some(value)));
        }
        let (key, mut on_end) = (self.key(key.as_ref())?, Some(on_end));
        loop {
            let flight = match self.join_load(key)? {
                Duty::Hit(value) => return Ok(Begun::Ready(value.unless_not_found())),
                Duty::Lead(flight) => {
                    let load =
                        PendingLoad { cache: self.downgrade(), engine: self.engine.clone(), flight: Some(flight) };
                    return Ok(match self.recall(key, Excuse::Refreshing)?.and_then(Value::unless_not_found) {
                        Some(stale) => Begun::Refresh(stale, load),
                        None => Begun::Load(load),
                    });
                }
                Duty::Wait(flight) => flight,
            };
            let callback = || {
                let (cache, on_end) = (self.downgrade(), on_end.take());
                move |flight: &Flight, landing| _ = on_end.map(|on_end| on_end(end_of(&cache, flight, landing)))
            };
            let Some(landing) = flight.call_back(callback)? else { return Ok(Begun::Joined) };
            if let Some(result) = self.result_of(key, landing, &Sharing::of_cache_errors()) {
                return result.map(Begun::Ready);
            }
        }
    }
}

fn end_of(cache: &WeakCache, flight: &Flight, landing: Landing) -> LoadEnd {
    match landing {
        Landing::Loaded(value) => LoadEnd::Answered(Ok(value.map(Value::shared))),
        Landing::Failed(failure) => LoadEnd::Answered(match cache.upgrade() {
            Some(cache) => cache.key(flight.key()).and_then(|key| cache.stale_or(key, error_in(&failure))),
            None => Err(error_in(&failure)),
        }),
        Landing::Abandoned => LoadEnd::Abandoned,
    }
}

impl PendingLoad {
    /// The key to load.
    pub fn key(&self) -> &[u8] {
        self.flight.as_deref().map_or(&[], Flight::key)
    }

    /// Stores the answer as [`Cache::get_or_load`] does, gives it to those who joined, and returns it.
    ///
    /// It does not wait for the disk. If storing means waiting for more than a millisecond for other
    /// threads, or the cache has closed, the value is passed on without being stored.
    pub fn complete<V: AsRef<[u8]> + Send + Sync + 'static>(
        mut self,
        answer: impl Into<Loaded<V>>,
    ) -> Result<Option<Value>> {
        let loaded = answer.into();
        if let Some(cache) = self.cache.upgrade() {
            return self.lead(&cache, |lead| lead.finish_at_once(loaded));
        }
        let value = loaded.value.map(share).transpose()?;
        self.end(Landing::Loaded(value.clone()));
        Ok(value.map(Value::shared))
    }

    /// Gives `error` to those who joined, and returns it. If a stale value may stand in, all get that instead.
    pub fn fail(mut self, error: Error) -> Result<Option<Value>> {
        if let Some(cache) = self.cache.upgrade() {
            return self.lead(&cache, |lead| lead.fail(error, &Sharing::of_cache_errors()));
        }
        self.end(Landing::Failed(failure_of(error.clone())));
        Err(error)
    }

    fn lead(mut self, cache: &Cache, end: impl FnOnce(Lead<'_>) -> Result<Option<Value>>) -> Result<Option<Value>> {
        let flight = self.flight.take().expect("only ending a load takes its flight");
        end(Lead::new(cache, cache.key(flight.key())?, flight.clone()))
    }

    fn end(&mut self, landing: Landing) {
        if let Some(flight) = self.flight.take()
            && let Ok(key) = self.engine.key(flight.key())
        {
            self.engine.end_load(key, &flight, landing);
        }
    }
}

impl Drop for PendingLoad {
    fn drop(&mut self) {
        self.end(Landing::Abandoned);
    }
}

impl fmt::Debug for PendingLoad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PendingLoad(b\"{}\")", self.key().escape_ascii())
    }
}
