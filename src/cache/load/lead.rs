//! The caller that loads: it stores the answer, and passes it on to those who wait.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::{Loaded, Sharing};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::cache::{Cache, Value};
use crate::engine::{Delivery, Duty, EntryKind, Flight, Key, Landing, Origin, Request, Shared, Target, share};

/// For how long a task tries to store its value, while it lets other tasks run.
const TASK_PATIENCE: Duration = Duration::from_millis(10);
/// And an event loop, which does nothing else meanwhile. It outlasts an ordinary step of maintenance.
const LOOP_PATIENCE: Duration = Duration::from_millis(1);

pub(crate) enum Joined<'a> {
    /// An entry has the answer. It may be a "not found" mark.
    Hit(Value),
    Lead(Lead<'a>),
    Wait(Arc<Flight>),
}

impl Cache {
    pub(super) fn join_load(&self, key: Key<'_>) -> Result<Duty<Value>> {
        self.engine.with_room_for_copy(key.bytes, || self.engine.join_load(key, |entry| Value::new(self, entry)))
    }

    pub(crate) fn join<'a>(&'a self, key: Key<'a>) -> Result<Joined<'a>> {
        Ok(match self.join_load(key)? {
            Duty::Hit(value) => Joined::Hit(value),
            Duty::Lead(flight) => Joined::Lead(Lead::new(self, key, flight)),
            Duty::Wait(flight) => Joined::Wait(flight),
        })
    }
}

/// The duty to load a key. However it ends, dropping it wakes the waiters.
pub(crate) struct Lead<'a> {
    cache: &'a Cache,
    key: Key<'a>,
    flight: Arc<Flight>,
    landing: Landing,
}

/// A loader's answer, ready to be stored.
struct Answer {
    value: Option<Shared>,
    kind: EntryKind,
    target: Target,
}

impl<'a> Lead<'a> {
    pub(super) fn new(cache: &'a Cache, key: Key<'a>, flight: Arc<Flight>) -> Self {
        Self { cache, key, flight, landing: Landing::Abandoned }
    }

    pub(super) fn flight(&self) -> &Arc<Flight> {
        &self.flight
    }

    /// Stores the answer and shares it, waiting for room and for the disk as a write does.
    pub(super) fn finish(self, loaded: Loaded<impl AsRef<[u8]> + Send + Sync + 'static>) -> Result<Option<Value>> {
        let answer = self.announce(loaded)?;
        let stored = self.keep(&answer, true);
        Ok(self.conclude(answer, stored))
    }

    /// The same for an event loop.
    pub(super) fn finish_at_once(
        self,
        loaded: Loaded<impl AsRef<[u8]> + Send + Sync + 'static>,
    ) -> Result<Option<Value>> {
        let (answer, mut since) = (self.announce(loaded)?, None);
        loop {
            match self.try_to_keep(&answer, &mut since, LOOP_PATIENCE) {
                Poll::Ready(stored) => return Ok(self.conclude(answer, stored)),
                Poll::Pending => std::thread::yield_now(),
            }
        }
    }

    /// The same for a task.
    pub(super) async fn finish_async(
        self,
        loaded: Loaded<impl AsRef<[u8]> + Send + Sync + 'static>,
    ) -> Result<Option<Value>> {
        let (answer, mut since) = (self.announce(loaded)?, None);
        let stored = poll_fn(|context| {
            let attempt = self.try_to_keep(&answer, &mut since, TASK_PATIENCE);
            attempt.is_pending().then(|| context.waker().wake_by_ref());
            attempt
        })
        .await;
        Ok(self.conclude(answer, stored))
    }

    /// Tells the waiters of the failure, and returns it unless a stale value may stand in.
    pub(super) fn fail<E>(mut self, error: E, sharing: &Sharing<E>) -> Result<Option<Value>, E> {
        let (cache, key) = (self.cache, self.key);
        self.landing = Landing::Failed((sharing.share)(&error));
        drop(self);
        cache.stale_or(key, error)
    }

    /// Gives the waiters their answer.
    pub(crate) fn share(mut self, value: Option<Shared>) -> Option<Value> {
        self.landing = Landing::Loaded(value.clone());
        value.map(Value::shared)
    }

    fn announce(&self, loaded: Loaded<impl AsRef<[u8]> + Send + Sync + 'static>) -> Result<Answer> {
        let ((kind, target), value) = (loaded.terms(&self.cache.engine), loaded.value.map(share).transpose()?);
        // If the loader forked, the child cannot trust the lock.
        self.cache.engine.check_process().is_ok().then(|| self.flight.announce(value.clone()));
        Ok(Answer { value, kind, target })
    }

    /// Pending while storing would have to wait, until that has gone on for `patience`.
    fn try_to_keep(
        &self,
        answer: &Answer,
        since: &mut Option<Instant>,
        patience: Duration,
    ) -> Poll<Result<Option<Value>>> {
        match self.keep(answer, false) {
            Err(Error::Contended) if since.get_or_insert_with(Instant::now).elapsed() < patience => Poll::Pending,
            stored => Poll::Ready(stored),
        }
    }

    fn keep(&self, &Answer { ref value, kind, target }: &Answer, may_wait: bool) -> Result<Option<Value>> {
        // An answer that is not to be kept still does away with the stale value.
        if matches!(target, Target::Past) && !self.cache.engine.has_entry(self.key) {
            return Ok(None);
        }
        let bytes = value.as_deref().filter(|_| !matches!(target, Target::Past)).map_or(&[][..], AsRef::as_ref);
        // Making room runs the listener, whose own loads are then part of this one.
        self.flight.run(|| self.deliver(&Delivery { flight: &self.flight, kind, may_wait }, bytes, target))
    }

    /// Shares the cache's copy if there is one, so that the loader's can go.
    fn conclude(self, answer: Answer, stored: Result<Option<Value>>) -> Option<Value> {
        let engine = &self.cache.engine;
        let copy = stored.unwrap_or_else(|error| {
            match error {
                Error::Contended => {
                    engine.log("a loaded value was not stored, because that meant waiting for room or the log")
                }
                error => engine.log(format_args!("storing a loaded value failed: {error}")),
            }
            None
        });
        self.share(answer.value.map(|own| copy.and_then(|copy| share(copy).ok()).unwrap_or(own)))
    }

    /// Stores the value unless a command has overtaken it, and returns the cache's copy.
    #[cfg(feature = "near")]
    pub(crate) fn store(&self, value: &[u8], target: Target) -> Result<Option<Value>> {
        self.deliver(&Delivery { flight: &self.flight, kind: EntryKind::Plain, may_wait: true }, value, target)
    }

    fn deliver(&self, delivery: &Delivery<'_>, value: &[u8], target: Target) -> Result<Option<Value>> {
        let engine = &self.cache.engine;
        if !self.flight.is_listed() {
            return Ok(None);
        }
        engine.check_value_len(value.len())?;
        engine.apply(Request::new(Origin::Load(delivery), self.key).storing(value, target), |edit| {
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
