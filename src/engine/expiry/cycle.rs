//! The pacing of Redis's sampled expiry: when a pass starts, and how long it goes on.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(crate) struct CycleSettings {
    pub(crate) hz: u32,
    /// 1 to 10.
    pub(crate) effort: u32,
    pub(crate) keys: u32,
    pub(crate) threshold_percent: u32,
}

impl CycleSettings {
    fn extra_effort(self) -> u32 {
        self.effort - 1
    }

    /// Keys with a TTL to examine in a batch.
    pub(crate) fn batch(self) -> usize {
        (self.keys + self.keys * self.extra_effort() / 4) as usize
    }

    fn threshold_percent(self) -> usize {
        self.threshold_percent.saturating_sub(self.extra_effort()) as usize
    }

    fn period_ms(self) -> u64 {
        u64::from(1000 / self.hz)
    }

    fn slow_budget(self) -> Duration {
        Duration::from_millis(self.period_ms()) * (25 + 2 * self.extra_effort()) / 100
    }

    fn fast_budget(self) -> Duration {
        Duration::from_micros(u64::from(1000 + 250 * self.extra_effort()))
    }
}

#[derive(Default)]
pub(crate) struct Cycle {
    /// The bucket at which the next batch starts.
    pub(crate) cursor: usize,
    next_slow_ms: u64,
    /// Set while passes run out of time, which earns short ones in between.
    next_fast_ms: Option<u64>,
    pass: Option<Pass>,
    /// A running estimate of the share of keys with a TTL that are dead.
    pub(crate) stale_share: f64,
    pub(crate) overruns: u64,
}

struct Pass {
    budget: Duration,
    examined: usize,
    expired: usize,
}

impl Cycle {
    /// When a batch is next wanted, on the cache's clock.
    pub(crate) fn next_ms(&self) -> u64 {
        if self.pass.is_some() { 0 } else { self.next_fast_ms.unwrap_or(u64::MAX).min(self.next_slow_ms) }
    }

    /// Runs one batch if one is wanted, and says whether it did. `batch` moves
    /// the cursor, and returns the keys it examined and how many were dead.
    pub(crate) fn step(
        &mut self,
        settings: CycleSettings,
        now: u64,
        batch: impl FnOnce(&mut usize) -> (usize, usize),
    ) -> bool {
        if now < self.next_ms() {
            return false;
        }
        let mut pass = self.pass.take().unwrap_or_else(|| self.start(settings, now));
        let started = Instant::now();
        let (examined, expired) = batch(&mut self.cursor);
        pass.budget = pass.budget.saturating_sub(started.elapsed());
        pass.examined += examined;
        pass.expired += expired;

        let wants_more = expired * 100 > examined * settings.threshold_percent();
        if wants_more && !pass.budget.is_zero() {
            self.pass = Some(pass);
            return true;
        }
        self.overruns += u64::from(wants_more);
        self.next_fast_ms = wants_more.then(|| now + 2 * settings.fast_budget().as_millis() as u64);
        self.stale_share += (pass.expired as f64 / pass.examined.max(1) as f64 - self.stale_share) * 0.05;
        true
    }

    fn start(&mut self, settings: CycleSettings, now: u64) -> Pass {
        let is_slow = now >= self.next_slow_ms;
        if is_slow {
            self.next_slow_ms = now + settings.period_ms();
        }
        Pass { budget: if is_slow { settings.slow_budget() } else { settings.fast_budget() }, examined: 0, expired: 0 }
    }
}
