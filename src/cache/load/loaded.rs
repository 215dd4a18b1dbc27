//! A loader's answer, and the terms on which it is kept.

use std::time::Duration;

use crate::base::clock::{Deadline, whole_ms};
use crate::engine::{Engine, EntryKind, Expiry, Lifetime, Staleness, Target, When};

/// A loader's answer. `Some((value, expiry))` and `None` convert to it, and are enough for most loaders.
///
/// ```
/// use std::time::Duration;
/// use kvcache::Loaded;
///
/// # let cache = kvcache::Cache::open("")?;
/// # let query = || Ok::<_, kvcache::Error>(Some("Ada"));
/// let name = cache.get_or_load("user:1", None, || {
///     query().map(|row| match row {
///         Some(name) => Loaded::found(name, Duration::from_secs(60))
///             .stale_while_revalidate(Duration::from_secs(30))
///             .stale_if_error(Duration::from_secs(3600)),
///         None => Loaded::not_found(Duration::from_secs(5)),
///     })
/// })?;
/// # Ok::<(), kvcache::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Loaded<V> {
    pub(crate) value: Option<V>,
    pub(crate) when: When,
    pub(crate) staleness: Staleness,
}

fn span_ms(span: Duration) -> u32 {
    whole_ms(span).try_into().unwrap_or(u32::MAX)
}

impl<V> Loaded<V> {
    /// The source has this value.
    pub fn found(value: V, expiry: impl Into<Expiry>) -> Self {
        Self { value: Some(value), when: When::of(expiry), staleness: Staleness::default() }
    }

    /// The source has no such key. Loads answer so until `expiry`, or until the key is written or deleted.
    pub fn not_found(expiry: impl Into<Expiry>) -> Self {
        Self { value: None, when: When::of(expiry), staleness: Staleness::default() }
    }

    /// For this long after the value expires, at most 49 days, callers get it at once while one of them refreshes it.
    pub fn stale_while_revalidate(mut self, span: Duration) -> Self {
        self.staleness.revalidate_ms = span_ms(span);
        self
    }

    /// For this long after the value expires, at most 49 days, callers get it if the refresh fails or their wait
    /// for it times out.
    pub fn stale_if_error(mut self, span: Duration) -> Self {
        self.staleness.on_error_ms = span_ms(span);
        self
    }

    /// What to store, and until when. A time that a write would refuse is no reason to lose the value.
    pub(super) fn terms(&self, engine: &Engine) -> (EntryKind, Target) {
        let kind = match self.value {
            None => EntryKind::NotFound,
            Some(_) if self.staleness.longest_ms() > 0 => EntryKind::MayGoStale(self.staleness),
            Some(_) => EntryKind::Plain,
        };
        let target = engine.or_default_ttl(self.when).resolve(engine.time());
        match (kind, target.unwrap_or(Target::Live(Lifetime::FOREVER))) {
            // As HTTP's `max-age=0, stale-if-error=60`: it is stale from the start.
            (EntryKind::MayGoStale(_), Target::Past) if matches!(self.when, When::In(0)) => {
                let now = engine.time().now();
                (kind, Target::Live(Lifetime { deadline: Deadline(now - 1), now }))
            }
            terms => terms,
        }
    }
}

impl<V, X: Into<Expiry>> From<Option<(V, X)>> for Loaded<V> {
    fn from(answer: Option<(V, X)>) -> Self {
        answer.map_or(Self::not_found(Duration::ZERO), |(value, expiry)| Self::found(value, expiry))
    }
}
