//! The caches that one dashboard shows, each with its history.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{iter, mem};

use super::columns::Columns;
use super::history::History;
use crate::base::fallible::{Arc, Weak};
use crate::base::os::lock::unpoisoned;
use crate::base::os::time;
use crate::engine::Engine;
use crate::engine::Freshness;
use crate::features::metrics::process::Process;
use crate::features::metrics::{self, Past, json};
use crate::{Result, Stats, jemalloc_report};

/// The diagnosis looks back between one and two of these.
const DIAGNOSIS_WINDOW_MS: u64 = 30_000;

/// A failure is taken to be going on for between one and two of these.
const RECENT_WINDOW_MS: u64 = 1500;

/// jemalloc's report takes milliseconds, and the allocator's locks. It is made at most this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Whose memory a cache's history is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Payer {
    Cache,
    Host,
}

pub(super) struct Board {
    caches: Mutex<Vec<Shown>>,
    report: Mutex<Option<(Instant, String)>>,
    /// The Unix time of boot. Samples are dated from it, so a step of the wall clock bends no rate.
    boot_ms: u64,
}

struct Shown {
    /// Not a `WeakCache`: upgrading one could make the dashboard the last owner, and the host's close
    /// would return before the cache had closed.
    engine: Weak<Engine>,
    name: String,
    /// When it was added. The page tells by this that a name now belongs to another cache.
    started_ms: u64,
    history: History,
    columns: Columns,
    earlier: Lookback<DIAGNOSIS_WINDOW_MS>,
    recent: Lookback<RECENT_WINDOW_MS>,
}

/// A snapshot that is between one and two windows old, once there has been time for that.
struct Lookback<const WINDOW_MS: u64> {
    snapshot: Option<Stats>,
    /// The one that will take its place, with its time.
    next: (u64, Stats),
}

impl<const WINDOW_MS: u64> Lookback<WINDOW_MS> {
    fn new(now_ms: u64, stats: &Stats) -> Self {
        Self { snapshot: None, next: (now_ms, stats.clone()) }
    }

    fn offer(&mut self, now_ms: u64, stats: &Stats) {
        if now_ms >= self.next.0 + WINDOW_MS {
            self.snapshot = Some(mem::replace(&mut self.next, (now_ms, stats.clone())).1);
        }
    }

    /// The snapshot, or until there is one the first that was seen.
    fn oldest(&self) -> &Stats {
        self.snapshot.as_ref().unwrap_or(&self.next.1)
    }
}

impl Shown {
    fn open_engine(&self) -> Option<Arc<Engine>> {
        self.engine.upgrade().filter(|engine| engine.is_open())
    }

    fn record(&mut self, now_ms: u64, stats: &Stats, process: &Process) {
        if self.history.is_due(now_ms) {
            self.history.push(now_ms, &self.columns.sample(now_ms, stats, process));
        }
        self.earlier.offer(now_ms, stats);
        self.recent.offer(now_ms, stats);
    }

    fn past(&self) -> Past<'_> {
        Past { earlier: self.earlier.snapshot.as_ref(), recent: Some(self.recent.oldest()) }
    }
}

/// Each open cache with its figures as of now. One refresh of jemalloc's statistics serves them all.
fn snapshots(caches: &mut [Shown]) -> impl Iterator<Item = (&mut Shown, Stats)> {
    let freshness = iter::once(Freshness::Exact).chain(iter::repeat(Freshness::Shared));
    caches.iter_mut().zip(freshness).filter_map(|(shown, freshness)| {
        let stats = Stats::of(&*shown.open_engine()?, freshness).ok()?;
        Some((shown, stats))
    })
}

impl Board {
    pub(super) fn new() -> Self {
        let boot_ms = (time::unix_ms().max(0) as u64).saturating_sub(time::boot_ms());
        Self { caches: Mutex::default(), report: Mutex::default(), boot_ms }
    }

    fn now_ms(&self) -> u64 {
        self.boot_ms + time::boot_ms()
    }

    /// Samples fall in the middle of a second, so that an early or late one keeps its step in the history.
    pub(super) fn until_next_sample(&self) -> Duration {
        Duration::from_millis(1000 - (self.now_ms() + 500) % 1000)
    }

    /// The caches, less those that have closed.
    fn caches(&self) -> MutexGuard<'_, Vec<Shown>> {
        let mut caches = unpoisoned(self.caches.lock());
        caches.retain(|shown| shown.open_engine().is_some());
        caches
    }

    pub(super) fn add(&self, engine: &Arc<Engine>, payer: Payer) -> Result<()> {
        let history = History::new(Columns::thinning(), Some(engine).filter(|_| payer == Payer::Cache))?;
        let (stats, process) = (Stats::of(engine, Freshness::Exact)?, Process::read());
        let mut caches = self.caches();
        metrics::check_names(caches.iter().map(|shown| &*shown.name).chain([&*stats.name]))?;
        let now_ms = self.now_ms();
        let mut shown = Shown {
            engine: Arc::downgrade(engine),
            name: stats.name.clone(),
            started_ms: now_ms,
            history,
            columns: Columns::default(),
            earlier: Lookback::new(now_ms, &stats),
            recent: Lookback::new(now_ms, &stats),
        };
        shown.record(now_ms, &stats, &process);
        caches.push(shown);
        Ok(())
    }

    /// Once this returns, the board is not reading the engine and never will. Returns how many caches are left.
    pub(super) fn remove(&self, engine: &Weak<Engine>) -> usize {
        let mut caches = self.caches();
        caches.retain(|shown| !shown.engine.ptr_eq(engine));
        caches.len()
    }

    pub(super) fn sample(&self) {
        let process = Process::read();
        snapshots(&mut self.caches()).for_each(|(shown, stats)| shown.record(self.now_ms(), &stats, &process));
    }

    pub(super) fn stats_json(&self) -> String {
        let mut caches = self.caches();
        let snapshots: Vec<_> = snapshots(&mut caches).collect();
        json::report(snapshots.iter().map(|(shown, stats)| (stats, shown.past())))
    }

    pub(super) fn prometheus(&self) -> Result<String> {
        let caches: Vec<_> = snapshots(&mut self.caches()).map(|(_, stats)| stats).collect();
        metrics::prometheus(&caches)
    }

    /// The samples later than `after_ms` of the cache called `name`, or of the first.
    pub(super) fn history_json(&self, name: Option<&str>, after_ms: u64) -> Option<String> {
        let caches = self.caches();
        let shown = caches.iter().find(|shown| name.is_none_or(|name| name == shown.name))?;
        // The rows go straight to text: as a tree of JSON values they would take four times their room.
        let rows = serde_json::to_string(&shown.history.after(after_ms)).ok()?;
        Some(format!(r#"{{"started":{},"figures":{},"rows":{rows}}}"#, shown.started_ms, Columns::descriptions()))
    }

    pub(super) fn jemalloc_report(&self) -> String {
        let mut report = unpoisoned(self.report.lock());
        report.take_if(|(made, _)| made.elapsed() >= REPORT_INTERVAL);
        report.get_or_insert_with(|| (Instant::now(), jemalloc_report())).1.clone()
    }
}
