//! Removing dead keys that nobody reads: by the timers, or by Redis's cycle.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use super::{Cycle, CycleSettings};
use crate::base::clock::Deadline;
use crate::base::config::{ActiveExpire, Config};
use crate::base::error::Result;
use crate::base::os::cpu::Padded;
use crate::base::os::lock::Lock;
use crate::engine::{Cause, Count, Engine, Writer};

/// Groups of buckets in one step of timed expiry.
const GROUPS_PER_STEP: usize = 4;
/// And in one look at the housekeeping, by a writer.
const GROUPS_PER_CHORE: usize = 8;
/// While writers expire keys, maintenance leaves them those that have been due for less than this.
const WRITERS_FIRST_MS: u64 = 10;

#[derive(Default)]
pub(crate) struct Expirer {
    pub(crate) cycle: Lock<Cycle>,
    /// How long after its deadline the latest key was that maintenance removed in its last round.
    pub(crate) lag_ms: AtomicU64,
    pub(crate) cpu_micros: AtomicU64,
    /// Whether keys are to go when they are due.
    is_timed: AtomicBool,
    /// `default-ttl`, or 0.
    pub(super) default_ttl_ms: AtomicU64,
    /// Whether a thread sees to that. It starts after the log's replay, in which nothing may expire.
    pub(in crate::engine) has_thread: AtomicBool,
    /// When a writer last expired keys for their blocks.
    helped_at: Padded<AtomicU64>,
}

impl Expirer {
    /// No writer may run meanwhile.
    pub(in crate::engine) fn adopt(&self, config: &Config) {
        self.is_timed.store(ExpirySettings::of(config).mode == ActiveExpire::Timer, Relaxed);
        self.default_ttl_ms.store(config.default_ttl_ms, Relaxed);
    }
}

/// How maintenance is to expire keys.
#[derive(Clone, Copy)]
pub(in crate::engine) struct ExpirySettings {
    pub(in crate::engine) mode: ActiveExpire,
    pub(in crate::engine) cycle: CycleSettings,
}

impl ExpirySettings {
    pub(in crate::engine) fn of(config: &Config) -> Self {
        let cycle = CycleSettings {
            hz: config.hz,
            effort: config.active_expire_effort,
            keys: config.active_expire_keys,
            threshold_percent: config.active_expire_threshold,
        };
        // A replica's keys expire when its primary says so.
        Self { mode: if config.replica.is_yes() { ActiveExpire::Off } else { config.active_expire }, cycle }
    }
}

/// What visits to buckets have found.
#[derive(Default)]
struct Harvest {
    /// Keys with a TTL.
    examined: usize,
    expired: usize,
    bytes: usize,
    lag_ms: u64,
}

impl Engine {
    #[inline(always)]
    fn may_have_expired_keys(&self) -> bool {
        self.timers.earliest().is_some_and(|earliest| self.time.has_passed(Deadline(earliest)))
    }

    /// Removes every key that is past its deadline.
    pub(crate) fn expire_all(&self) -> Result<()> {
        while self.step(|writer| writer.free_expired(usize::MAX).is_some())? {}
        Ok(())
    }
}

impl Writer<'_> {
    /// Removes some expired keys, if the timers lead to any within so many groups of buckets.
    /// Returns the bytes that they had.
    #[inline(always)]
    pub(in crate::engine) fn free_expired(&mut self, groups: usize) -> Option<usize> {
        self.engine.may_have_expired_keys().then(|| self.search_for_expired(groups)).flatten()
    }

    #[inline(never)]
    fn search_for_expired(&mut self, groups: usize) -> Option<usize> {
        let (now, mut harvest) = (self.engine.time.now(), Harvest::default());
        for _ in 0..groups {
            if !self.expire_group(now, &mut harvest) || harvest.bytes > 0 {
                break;
            }
        }
        Some(harvest.bytes).filter(|&bytes| bytes > 0)
    }

    /// Stocks the lane with the blocks of keys that are due. Left to the maintenance thread, those would
    /// lie loose until a sweep found them.
    pub(in crate::engine) fn expire_for_blocks(&mut self) {
        let engine @ Engine { expirer, time, .. } = self.engine;
        if !(expirer.is_timed.load(Relaxed) && expirer.has_thread.load(Relaxed) && engine.may_have_expired_keys()) {
            return;
        }
        let (now, mut harvest) = (time.now(), Harvest::default());
        for _ in 0..GROUPS_PER_CHORE {
            if harvest.bytes >= self.state.allocator.allowance.credit / 2 || !self.expire_group(now, &mut harvest) {
                break;
            }
        }
        self.lane.add(Count::ExpiredActively, harvest.expired as isize);
        if harvest.expired > 0 && expirer.helped_at.load(Relaxed) < now {
            expirer.helped_at.store(now, Relaxed);
        }
    }

    /// One step of maintenance. True if there may be more to do.
    pub(in crate::engine) fn expire_actively(&mut self, settings: ExpirySettings, lag_ms: &mut Option<u64>) -> bool {
        let (engine, started) = (self.engine, Instant::now());
        let (now, mut harvest) = (engine.time.now(), Harvest::default());
        let has_more = match settings.mode {
            ActiveExpire::Timer => {
                let helped_at = engine.expirer.helped_at.load(Relaxed);
                let is_helped = helped_at > 0 && now < helped_at + WRITERS_FIRST_MS;
                let cutoff = if is_helped { now.saturating_sub(WRITERS_FIRST_MS) } else { now };
                (0..GROUPS_PER_STEP).all(|_| self.expire_group(cutoff, &mut harvest))
            }
            ActiveExpire::Cycle => engine.expirer.cycle.try_lock().is_some_and(|mut cycle| {
                cycle.step(settings.cycle, now, |cursor| {
                    self.expire_batch(cursor, settings.cycle.batch(), now, &mut harvest);
                    (harvest.examined, harvest.expired)
                })
            }),
            ActiveExpire::Off => false,
        };
        if harvest.examined > 0 {
            engine.expirer.cpu_micros.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
        }
        if harvest.expired > 0 {
            self.lane.add(Count::ExpiredActively, harvest.expired as isize);
            engine.expirer.lag_ms.store(*lag_ms.insert(harvest.lag_ms.max(lag_ms.unwrap_or(0))), Relaxed);
        }
        has_more
    }

    /// Visits the next group that is due. False if none is.
    fn expire_group(&mut self, now: u64, harvest: &mut Harvest) -> bool {
        let (index, timers) = (&self.engine.index, &self.engine.timers);
        let Some(due) = timers.next_due(self.state.timer_cursor, now) else { return false };
        self.state.timer_cursor = due.span().end;
        due.buckets().for_each(|bucket| index.prefetch_bucket(bucket));
        due.buckets().for_each(|bucket| index.prefetch_entries(bucket));
        due.buckets().for_each(|bucket| self.expire_bucket(bucket, now, harvest));
        timers.finish(&due, now);
        true
    }

    /// Examines about `keys` keys with a TTL from `cursor` on, and none twice.
    fn expire_batch(&mut self, cursor: &mut usize, keys: usize, now: u64, harvest: &mut Harvest) {
        // Buckets whose keys have lost their TTLs count too, so that a batch stays short.
        for _ in 0..keys * 20 {
            let next = self.engine.timers.next_armed(*cursor, now);
            let Some(bucket) = next.filter(|&bucket| bucket >= *cursor || harvest.examined == 0) else { break };
            *cursor = bucket + 1;
            self.expire_bucket(bucket, now, harvest);
            if harvest.examined >= keys {
                break;
            }
        }
    }

    fn expire_bucket(&mut self, bucket: usize, now: u64, harvest: &mut Harvest) {
        let engine = self.engine;
        let Some(mut chain) = engine.index.lock_bucket(bucket) else { return };
        let (mut earliest, mut dead) = (Deadline::NEVER, 0);
        chain.for_each(|entry| {
            let deadline = engine.removal_time(entry, now);
            harvest.examined += usize::from(deadline.is_set());
            dead += usize::from(deadline.0 < now);
            earliest = earliest.min(if deadline.0 < now { Deadline::NEVER } else { deadline });
        });
        for _ in 0..dead {
            let Some(entry) = chain.seek(|entry| engine.removal_time(entry, now).0 < now) else {
                // A read has renewed an idle key since it was counted, so the bucket needs another look.
                earliest = Deadline(now);
                break;
            };
            let cause = if engine.tracker.is_flushed(*entry) { Cause::Flushed } else { Cause::Expired };
            harvest.lag_ms = harvest.lag_ms.max(now.saturating_sub(engine.removal_time(entry, now).0));
            harvest.expired += usize::from(cause == Cause::Expired);
            harvest.bytes += self.remove(&mut chain, cause).unwrap_or(0);
        }
        engine.timers.reset(bucket, earliest, now);
        drop(chain);
        self.reclaim_if_due();
    }
}
