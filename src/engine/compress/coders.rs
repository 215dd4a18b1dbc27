//! A few encoders or decoders for all threads to share. Each takes 100 KiB or more, too much for every thread to have one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::os::cpu::Padded;
use crate::base::os::lock::unpoisoned;
use crate::base::os::thread;

pub(super) const NO_CODER: Error = Error::AllocationFailed("compression's working memory");

pub(super) struct Coders<T>(Vec<Padded<Shared<T>>>);

struct Shared<T> {
    /// Made at its first use.
    coder: Mutex<Option<T>>,
    uses: AtomicU64,
    nanos: AtomicU64,
}

impl<T> Shared<T> {
    fn try_take(&self) -> Option<(&Self, MutexGuard<'_, Option<T>>)> {
        match self.coder.try_lock() {
            Ok(coder) => Some((self, coder)),
            Err(TryLockError::Poisoned(poisoned)) => Some((self, poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

impl<T> Coders<T> {
    pub(super) fn new(count: usize) -> Result<Self> {
        let mut all = Vec::new();
        all.try_reserve_exact(count).map_err(|_| NO_CODER)?;
        all.resize_with(count, || Padded(Shared { coder: Mutex::new(None), uses: 0.into(), nanos: 0.into() }));
        Ok(Self(all))
    }

    /// Lends `work` a free coder. If all are in use it waits for one, unless `may_wait` gives a reason not to.
    pub(super) fn lend<R>(
        &self,
        may_wait: impl FnOnce() -> Result<()>,
        make: impl FnOnce() -> Option<T>,
        work: impl FnOnce(&mut T) -> R,
    ) -> Result<R> {
        let (before, from_own) = self.0.split_at(thread::number().unwrap_or(0) % self.0.len());
        let (shared, mut place) = match from_own.iter().chain(before).find_map(|shared| shared.try_take()) {
            Some(taken) => taken,
            None => may_wait().map(|()| (&*from_own[0], unpoisoned(from_own[0].coder.lock())))?,
        };
        let coder = match &mut *place {
            Some(coder) => coder,
            empty => empty.insert(make().ok_or(NO_CODER)?),
        };
        let started = Instant::now();
        let result = work(coder);
        // The lock makes this thread their only writer.
        shared.uses.store(shared.uses.load(Relaxed) + 1, Relaxed);
        shared.nanos.store(shared.nanos.load(Relaxed) + started.elapsed().as_nanos() as u64, Relaxed);
        Ok(result)
    }

    /// Drops every coder, with what it has kept of the last value.
    pub(super) fn clear(&self) {
        self.0.iter().for_each(|shared| *unpoisoned(shared.coder.lock()) = None);
    }

    pub(super) fn uses(&self) -> u64 {
        self.0.iter().map(|shared| shared.uses.load(Relaxed)).sum()
    }

    pub(super) fn time(&self) -> Duration {
        Duration::from_nanos(self.0.iter().map(|shared| shared.nanos.load(Relaxed)).sum())
    }
}
