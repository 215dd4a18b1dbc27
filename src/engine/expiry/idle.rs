//! `time-to-idle`: a key expires when nobody has read or written it for so long.
//!
//! Each entry then has an idle deadline beside its TTL. A read moves it forward with one atomic
//! instruction, at most once for each step of a coarse clock, and tells nobody. The bucket's timer still has
//! the old deadline, so maintenance comes by early, finds the key alive, and sets the timer again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::clock::{Deadline, Timebase};
use crate::base::config::Config;
use crate::engine::Engine;
use crate::engine::entry::Entry;

pub(crate) struct Idleness {
    /// 0 if keys never go idle.
    limit_ms: u64,
    /// No key is idle before this. A replica does not hear of its primary's reads, so there it is "never",
    /// and a promotion counts as a use of every key.
    floor: AtomicU64,
}

impl Idleness {
    pub(in crate::engine) fn new(config: &Config) -> Self {
        Self { limit_ms: config.time_to_idle_ms, floor: AtomicU64::new(0) }
    }

    #[inline(always)]
    pub(in crate::engine) fn is_limited(&self) -> bool {
        self.limit_ms > 0
    }

    /// The idle deadline of a key that is used now.
    #[inline(always)]
    pub(in crate::engine) fn fresh_deadline(&self, time: &Timebase) -> Deadline {
        Deadline(time.late_start_of(self.limit_ms) + self.limit_ms)
    }

    /// No writer may run meanwhile.
    pub(in crate::engine) fn adopt(&self, config: &Config, time: &Timebase) {
        if config.replica.is_yes() {
            self.floor.store(Deadline::NEVER.0, Relaxed);
        } else if !self.floor().is_set() {
            self.floor.store(self.fresh_deadline(time).0, Relaxed);
        }
    }

    fn floor(&self) -> Deadline {
        Deadline(self.floor.load(Relaxed))
    }

    /// The earliest that `entry` can be idle.
    pub(super) fn deadline_of(&self, entry: Entry<'_>, now: u64) -> Deadline {
        let floor = Some(self.floor()).filter(|floor| floor.is_set()).unwrap_or(Deadline(now + self.limit_ms));
        entry.idle_deadline().max(floor)
    }
}

impl Engine {
    #[inline(always)]
    pub(in crate::engine) fn is_idle(&self, entry: Entry<'_>) -> bool {
        self.time.has_passed(entry.idle_deadline()) && self.time.has_passed(self.idleness.floor())
    }

    /// Notes a use of the entry, without a lock. False, with nothing noted, if it has gone idle.
    #[inline(always)]
    pub(in crate::engine) fn renew(&self, entry: Entry<'_>) -> bool {
        if !self.idleness.is_limited() {
            return true;
        }
        let fresh = self.idleness.fresh_deadline(&self.time);
        entry.idle_deadline() >= fresh || self.renew_to(entry, fresh)
    }

    #[inline(never)]
    pub(in crate::engine) fn renew_to(&self, entry: Entry<'_>, fresh: Deadline) -> bool {
        let is_alive = !self.is_idle(entry);
        let mut is_noted = !is_alive || entry.put_off_idle_deadline(fresh);
        // Compaction has moved the entry since the lookup.
        while !is_noted {
            let found = self.index.find_with_spare(self.index.key(entry.key()), &self.readers).flatten();
            is_noted = found.is_none_or(|copy| copy.guard().entry().put_off_idle_deadline(fresh));
        }
        is_alive
    }
}
