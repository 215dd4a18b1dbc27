//! `save SECONDS CHANGES`: a thread that saves the snapshot once enough has changed for long enough.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::own_snapshot::OwnSnapshot;
use crate::base::config::SaveRules;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;
use crate::base::os::lock::unpoisoned;
use crate::base::os::thread::{self, Thread};
use crate::engine::SnapshotStats;
use crate::engine::{Change, Engine};

/// How often the rules are checked. Waking the thread from a write would cost every write more.
const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// The wait after a failed save, as in Redis.
const RETRY_MS: u64 = 5000;

pub(super) struct Schedule {
    file: Arc<OwnSnapshot>,
    rules: SaveRules,
    /// Several, so that writing threads seldom share one. Only their sum means anything.
    changes: [Padded<AtomicU64>; 8],
    flushes: AtomicU64,
    /// Held throughout a save, so that one that began earlier cannot replace one that began later.
    turn: Mutex<()>,
    state: Mutex<State>,
    is_closing: AtomicBool,
    closing: Condvar,
}

/// Times are the cache's monotonic milliseconds.
#[derive(Default)]
struct State {
    /// What the counters said when the last good save began.
    saved_changes: u64,
    saved_flushes: u64,
    saved_at: u64,
    retry_at: u64,
    stats: SnapshotStats,
}

impl Schedule {
    pub(super) fn new(engine: &Engine, file: Arc<OwnSnapshot>, rules: SaveRules) -> Self {
        let state = Mutex::new(State { saved_at: engine.time().now(), ..State::default() });
        let (changes, flushes, turn, is_closing, closing) = Default::default();
        Self { file, rules, changes, flushes, turn, state, is_closing, closing }
    }

    #[inline]
    pub(super) fn count(&self, change: &Change<'_>) {
        if matches!(change, Change::Flushed) {
            self.flushes.fetch_add(1, Relaxed);
        }
        self.count_change();
    }

    #[inline]
    pub(super) fn count_change(&self) {
        self.changes[thread::number().unwrap_or(0) % self.changes.len()].fetch_add(1, Relaxed);
    }

    fn total_changes(&self) -> u64 {
        self.changes.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub(super) fn stats(&self) -> SnapshotStats {
        let state = unpoisoned(self.state.lock());
        SnapshotStats { changes_since_last_save: self.total_changes() - state.saved_changes, ..state.stats }
    }

    pub(super) fn path(&self) -> &Path {
        &self.file.path
    }

    fn is_due(&self, now: u64) -> bool {
        let state = unpoisoned(self.state.lock());
        // A flush changes every key, which is enough for any rule.
        let was_flushed = self.flushes.load(Relaxed) > state.saved_flushes;
        let changes = if was_flushed { u64::MAX } else { self.total_changes() - state.saved_changes };
        now >= state.retry_at && self.rules.are_met(now.saturating_sub(state.saved_at) / 1000, changes)
    }

    /// Runs `save`, which writes the scheduled file, and takes note of the result.
    pub(super) fn in_turn<T>(&self, engine: &Engine, save: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = unpoisoned(self.turn.lock());
        let counts = (self.total_changes(), self.flushes.load(Relaxed));
        unpoisoned(self.state.lock()).stats.is_saving = true;
        let result = save();
        let (now, unix_offset) = (engine.time().now(), engine.time().unix_offset());
        let mut state = unpoisoned(self.state.lock());
        (state.stats.is_saving, state.stats.has_last_save_failed) = (false, result.is_err());
        if result.is_ok() {
            ((state.saved_changes, state.saved_flushes), state.saved_at) = (counts, now);
            state.stats.saves += 1;
            state.stats.last_save_time = now.saturating_add_signed(unix_offset) / 1000;
        } else {
            state.stats.failed_saves += 1;
            state.retry_at = now + RETRY_MS;
        }
        result
    }

    fn run(&self, engine: &Arc<Engine>) {
        let is_closing = || self.is_closing.load(Relaxed);
        loop {
            let state = unpoisoned(self.state.lock());
            drop(unpoisoned(self.closing.wait_timeout_while(state, CHECK_PERIOD, |_| !is_closing())));
            if is_closing() {
                return;
            }
            if self.is_due(engine.time().now()) {
                match self.in_turn(engine, || self.file.save(engine, is_closing)) {
                    Ok(news) => news.into_iter().for_each(|news| engine.log(news)),
                    Err(_) if is_closing() => {}
                    Err(error) => engine.log(format_args!("a scheduled save failed: {error}")),
                }
            }
        }
    }
}

/// The running thread.
pub(super) struct Saver {
    schedule: Arc<Schedule>,
    thread: Thread,
}

impl Saver {
    pub(super) fn start(engine: &Arc<Engine>, schedule: Arc<Schedule>) -> Result<Self> {
        let (engine, for_thread) = (engine.clone(), schedule.clone());
        let thread = thread::spawn(c"kvcache-save", move || for_thread.run(&engine));
        Ok(Self { schedule, thread: thread.map_err(|_| Error::AllocationFailed("a thread for saving"))? })
    }

    /// Abandons a save that is under way, because closing makes a newer one.
    pub(super) fn stop(self) {
        let state = unpoisoned(self.schedule.state.lock());
        self.schedule.is_closing.store(true, Relaxed);
        self.schedule.closing.notify_one();
        drop(state);
        self.thread.join();
    }
}
