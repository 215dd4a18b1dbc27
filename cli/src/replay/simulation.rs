//! One policy at one size. What each request means is written here once, for
//! the real cache and for exact LRU alike.

use std::fmt;
use std::sync::{Arc, mpsc::Receiver};
use std::time::Duration;

use anyhow::Result;
use kvcache::{Policy, Ttl};

use super::capacity::Capacity;
use super::store::{ExactLru, RealCache, Store, Tuning};
use super::trace::{Batch, ExpireIf, Op, Request, WriteIf};

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    ExactLru,
    Cache(Policy),
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ExactLru => f.write_str("exact-lru"),
            Self::Cache(policy) => policy.fmt(f),
        }
    }
}

pub struct Plan<'a> {
    pub contender: Contender,
    pub capacity: Capacity,
    pub tunings: &'a [Tuning],
    /// Whether a read that misses stores its key.
    pub fill: bool,
}

pub struct Outcome {
    pub contender: Contender,
    pub capacity: Capacity,
    pub misses: u64,
    pub missed_bytes: u64,
    /// Writes that were too large, or for which the policy would evict nothing.
    pub refused: u64,
    pub evicted: u64,
    /// Entries held when the trace ended.
    pub keys: u64,
}

impl Plan<'_> {
    pub fn run(&self, batches: Receiver<Arc<Batch>>) -> Result<Outcome> {
        match self.contender {
            Contender::ExactLru => self.drive(ExactLru::new(self.capacity), batches),
            Contender::Cache(policy) => self.drive(RealCache::open(policy, self.capacity, self.tunings)?, batches),
        }
    }

    fn drive(&self, mut store: impl Store, batches: Receiver<Arc<Batch>>) -> Result<Outcome> {
        let Self { contender, capacity, .. } = *self;
        let mut outcome = Outcome { contender, capacity, misses: 0, missed_bytes: 0, refused: 0, evicted: 0, keys: 0 };
        let mut now_ms = 0;
        for batch in batches {
            for (key, request) in batch.iter() {
                if request.time_ms > now_ms {
                    store.advance(request.time_ms - now_ms);
                    now_ms = request.time_ms;
                }
                self.apply(&mut store, key, request, &mut outcome)?;
            }
            store.maintain()?;
        }
        (outcome.keys, outcome.evicted) = store.keys_and_evictions()?;
        Ok(outcome)
    }

    #[inline]
    fn apply(&self, store: &mut impl Store, key: &[u8], request: &Request, outcome: &mut Outcome) -> Result<()> {
        let Request { size, mut ttl_ms, .. } = *request;
        match request.op {
            Op::Read => {
                if store.get(key)? {
                    return Ok(());
                }
                outcome.misses += 1;
                outcome.missed_bytes = outcome.missed_bytes.saturating_add(size);
                if !self.fill {
                    return Ok(());
                }
            }
            Op::Write { when: WriteIf::Always, keep_ttl: false } => {}
            Op::Write { when, keep_ttl } => match (when, store.ttl(key)?) {
                // As in Redis, a write that finds the key counts as an access even if it changes nothing.
                (WriteIf::Absent, Ttl::Never | Ttl::Expires(_)) => return store.get(key).map(drop),
                (WriteIf::Present, Ttl::Missing) => return Ok(()),
                (_, Ttl::Never) if keep_ttl => ttl_ms = None,
                (_, Ttl::Expires(left)) if keep_ttl => ttl_ms = Some(left.as_millis() as u64),
                _ => {}
            },
            Op::Expire(when) => {
                return match (allows(when, store.ttl(key)?, ttl_ms), ttl_ms) {
                    (false, _) => Ok(()),
                    (true, Some(0)) => store.delete(key),
                    (true, _) => store.expire(key, ttl_ms),
                };
            }
            Op::Delete => return store.delete(key),
            Op::Flush => return store.flush(),
        }
        if ttl_ms == Some(0) {
            return store.delete(key);
        }
        let stored_size = if matches!(self.capacity, Capacity::Bytes(_)) { size } else { 0 };
        outcome.refused += u64::from(!store.set(key, stored_size, ttl_ms)?);
        Ok(())
    }
}

/// Whether a key's `current` TTL may be replaced. No TTL counts as an endless one.
fn allows(when: ExpireIf, current: Ttl<Duration>, new_ms: Option<u64>) -> bool {
    let current_ms = match current {
        Ttl::Missing => return false,
        Ttl::Never => u64::MAX,
        Ttl::Expires(left) => left.as_millis() as u64,
    };
    match when {
        ExpireIf::Always => true,
        ExpireIf::NoTtl => current == Ttl::Never,
        ExpireIf::HasTtl => current != Ttl::Never,
        ExpireIf::Later => new_ms.unwrap_or(u64::MAX) > current_ms,
        ExpireIf::Sooner => new_ms.unwrap_or(u64::MAX) < current_ms,
    }
}
