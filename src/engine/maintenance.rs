//! Background work: the tick that does it, and the one thread that calls the tick.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use super::expiry::ExpirySettings;
use super::room::Occasion;
use super::{Count, Engine, Writer};
use crate::base::config::ActiveExpire;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::lock::Lock;
use crate::base::os::thread::{Thread, spawn};
use crate::base::os::wakeup::Wakeup;

/// The thread looks up from its work this often.
const THREAD_SLICE: Duration = Duration::from_millis(10);
/// Keys that fall due closer together than this are expired together.
const SHORTEST_NAP: Duration = Duration::from_millis(5);
/// A sleep does not count time spent suspended, and deadlines do.
const LONGEST_NAP_WITH_TTLS: Duration = Duration::from_secs(10);
/// What a flush or a new limit does before it returns. It is all that a small cache needs.
const FIRST_SLICE: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct Sleep {
    wakeup: Wakeup,
    /// Set while the thread has no tick planned, and needs waking when there is work.
    is_asleep: AtomicBool,
    /// Counts wake-ups, so that the thread can tell an idle period from one without writes.
    stirs: AtomicU64,
    /// Whether nothing was written between the last two rounds.
    is_idle: AtomicBool,
    round: Lock<Round>,
}

/// The housekeeping that is done `hz` times a second.
#[derive(Default)]
struct Round {
    /// By the host's clock and by the cache's, which a test may drive faster.
    next: Option<(Instant, u64)>,
    /// Whether the last round left work that another should follow at once.
    is_unfinished: bool,
    activity: u64,
    stirs: u64,
    /// Rounds in a row in which nothing happened.
    quiet: u32,
}

impl Engine {
    #[inline]
    pub(super) fn wake_if_asleep(&self) {
        if self.sleep.is_asleep.load(Relaxed) {
            self.wake();
        }
    }

    #[cold]
    pub(super) fn wake(&self) {
        self.sleep.stirs.fetch_add(1, Relaxed);
        self.sleep.is_asleep.store(false, SeqCst);
        self.sleep.wakeup.wake();
    }

    /// Starts on the work that a flush or a new limit has made, and leaves the rest to maintenance.
    pub(crate) fn get_started(&self) {
        let started = Instant::now();
        while started.elapsed() < FIRST_SLICE && self.tidy(Occasion::Busy) == Ok(true) {}
        self.wake();
    }

    /// Does one step as a writer of its own, so that nobody waits long and the listener keeps up.
    pub(super) fn step<'e>(&'e self, step: impl FnOnce(&mut Writer<'e>) -> bool) -> Result<bool> {
        let mut writer = self.writer()?;
        let has_more = step(&mut writer);
        writer.release();
        Ok(has_more)
    }

    /// One step of each job that has work. False if none has.
    fn tidy(&self, occasion: Occasion) -> Result<bool> {
        Ok(self.step(Writer::tidy)? | self.tend_heap(occasion, false)?)
    }

    fn tend_compression(&self) -> Result<bool> {
        Ok(self.compression.is_some() && (self.tend_dictionaries() | self.step(Writer::expand_hot_entry)?))
    }

    /// Works for about `budget`. Returns how soon to call again: zero if work is left.
    pub(crate) fn tick(&self, budget: Duration) -> Result<Duration> {
        self.check_process()?;
        let started = Instant::now();
        let expiry = ExpirySettings::of(&self.config.lock());
        let period = Duration::from_secs(1) / expiry.cycle.hz;
        let mut lag_ms = None;
        loop {
            // Expiry first, or a shrinking index would carry dead keys to where its cursor has been.
            let occasion = if self.sleep.is_idle.load(Relaxed) { Occasion::Idle } else { Occasion::Busy };
            let has_more = self.step(|writer| writer.expire_actively(expiry, &mut lag_ms))?
                || (self.tidy(occasion)? | self.tend_compression()? | self.index.gather_huge_page());
            if !self.do_round(period, has_more)? && !has_more {
                return Ok(self.until_expiry(expiry).map_or(period, |due| due.min(period)));
            }
            if started.elapsed() >= budget {
                return Ok(Duration::ZERO);
            }
        }
    }

    /// Takes back what idle lanes keep, and surveys the heap, if it is time. True if that found work.
    fn do_round(&self, period: Duration, is_working: bool) -> Result<bool> {
        let Some(mut round) = self.sleep.round.try_lock() else { return Ok(false) };
        let (now, cache_now) = (Instant::now(), self.time.rough());
        let is_time = round.next.is_none_or(|(next, cache_next)| now >= next || cache_now >= cache_next);
        round.is_unfinished |= is_working && self.budget.is_descending();
        if !is_time && (is_working || !round.is_unfinished) {
            return Ok(false);
        }
        let counts = [Count::Writes, Count::Deletes, Count::Restored, Count::Expired, Count::Evicted];
        let stirs = self.sleep.stirs.load(Relaxed);
        let activity = counts.into_iter().fold(stirs, |sum, count| sum.rotate_left(9) ^ self.lanes.sum(count));
        let is_idle = std::mem::replace(&mut round.activity, activity) == activity;
        let mut is_quiet = is_idle && !is_working;
        self.sleep.is_idle.store(is_idle, Relaxed);
        round.next = Some((now + period, cache_now + period.as_millis() as u64));
        (round.is_unfinished, round.stirs) = (false, stirs);
        if is_quiet {
            self.expirer.lag_ms.store(0, Relaxed);
        }
        drop(round);

        let mut idle = 0;
        for mut writer in self.idle_writers() {
            writer.give_up_credit();
            writer.drain_if_idle();
            idle += usize::from(writer.state.retired.is_empty() && writer.state.notices.is_empty());
            writer.release();
        }
        is_quiet &= idle == self.lanes.in_use();
        let has_started = self.tend_heap(if is_idle { Occasion::Idle } else { Occasion::Busy }, true)?;
        let mut round = self.sleep.round.lock();
        round.quiet = if is_quiet && !has_started { round.quiet + 1 } else { 0 };
        Ok(has_started)
    }

    /// How long until active expiry has something to do, if it ever will.
    fn until_expiry(&self, expiry: ExpirySettings) -> Option<Duration> {
        let earliest = self.timers.earliest()? + 1;
        let at = match expiry.mode {
            ActiveExpire::Timer => earliest,
            ActiveExpire::Cycle => earliest.max(self.expirer.cycle.lock().next_ms()),
            ActiveExpire::Off => return None,
        };
        Some(Duration::from_millis(at.saturating_sub(self.time.now())).max(Duration::from_millis(1)))
    }

    fn run_maintenance(&self) {
        self.expirer.has_thread.store(true, Relaxed);
        while !self.is_closed.load(SeqCst) {
            let wait = catch_unwind(AssertUnwindSafe(|| self.tick(THREAD_SLICE))).unwrap_or_else(|_| {
                self.log("maintenance panicked");
                Ok(Duration::from_secs(1))
            });
            match wait {
                Ok(Duration::ZERO) => thread::yield_now(),
                Ok(wait) => self.nap(wait.max(SHORTEST_NAP)),
                Err(error) => {
                    self.log(format_args!("maintenance failed: {error}"));
                    self.sleep.wakeup.wait(Duration::from_secs(1));
                }
            }
        }
    }

    /// Sleeps for `wait` or, if the cache is quiet, until a write or a deadline.
    ///
    /// Writers check the flag without a fence, so one may just miss it being set.
    /// The thread therefore sleeps for long only after a further quiet round with the flag up.
    fn nap(&self, wait: Duration) {
        let quiet = {
            // Were the flag raised again before the next round, every write until then would wake the thread.
            let round = self.sleep.round.lock();
            if round.stirs == self.sleep.stirs.load(Relaxed) { round.quiet } else { 0 }
        };
        if quiet < 2 || !self.sleep.is_asleep.load(SeqCst) {
            if quiet > 0 && !self.sleep.is_asleep.swap(true, SeqCst) {
                self.sleep.round.lock().quiet = 1;
            }
            return self.sleep.wakeup.wait(wait);
        }
        let expiry = ExpirySettings::of(&self.config.lock());
        match self.until_expiry(expiry) {
            // An injected clock can jump at any moment.
            Some(_) if self.time.is_injected() => self.sleep.wakeup.wait(wait),
            Some(due) => self.sleep.wakeup.wait(due.clamp(SHORTEST_NAP, LONGEST_NAP_WITH_TTLS)),
            None => self.sleep.wakeup.wait(None),
        }
    }
}

impl Writer<'_> {
    fn tidy(&mut self) -> bool {
        self.state.key_credit.trim(&self.engine.budget.keys, 0);
        // Short of a lowered limit, evicting is left to writers: they spare the key they have just written.
        let budget = &self.engine.budget;
        let is_over = budget.is_descending() || budget.keys.taken() > budget.max_keys();
        let has_worked =
            self.resize_index() | self.sweep_flushed() | self.age_stamps() | (is_over && self.trim_to_limits(&[]));
        self.give_up_credit_beyond_allowance();
        has_worked
    }
}

/// The maintenance thread.
pub(crate) struct Maintainer(Thread);

impl Maintainer {
    pub(crate) fn start(engine: &Arc<Engine>) -> Result<Self> {
        let shared = engine.clone();
        let thread = spawn(c"kvcache-maint", move || shared.run_maintenance());
        thread.map(Self).map_err(|_| Error::AllocationFailed("the maintenance thread"))
    }

    pub(crate) fn stop(self, engine: &Engine) {
        engine.is_closed.store(true, SeqCst);
        engine.sleep.wakeup.wake();
        self.0.join();
    }
}
