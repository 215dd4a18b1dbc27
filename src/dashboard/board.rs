//! The caches that one dashboard shows, each with its history.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{iter, mem};

use super::history::History;
use crate::engine::Engine;
use crate::engine::Freshness;
use crate::fallible::{Arc, Weak};
use crate::metrics::process::Process;
use crate::metrics::{self, json};
use crate::os::lock::unpoisoned;
use crate::os::time;
use crate::{Result, Stats, jemalloc_report};

/// The diagnosis looks back between one and two of these.
const DIAGNOSIS_WINDOW_MS: u64 = 30_000;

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
    /// What the diagnosis compares with, and the snapshot that will be next, with its time.
    earlier: Option<Stats>,
    next_earlier: (u64, Stats),
}

impl Shown {
    fn open_engine(&self) -> Option<Arc<Engine>> {
        self.engine.upgrade().filter(|engine| engine.is_open())
    }

    fn record(&mut self, now_ms: u64, stats: Stats, process: &Process) {
        self.history.push(now_ms, json::values(&stats, process).map(|(_, value)| value));
        if now_ms >= self.next_earlier.0 + DIAGNOSIS_WINDOW_MS {
            self.earlier = Some(mem::replace(&mut self.next_earlier, (now_ms, stats)).1);
        }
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
        let history = History::new(json::FIGURE_COUNT, Some(engine).filter(|_| payer == Payer::Cache))?;
        let (stats, process) = (Stats::of(engine, Freshness::Exact)?, Process::read());
        let mut caches = self.caches();
        metrics::check_names(caches.iter().map(|shown| &*shown.name).chain([&*stats.name]))?;
        let now_ms = self.now_ms();
        let mut shown = Shown {
            engine: Arc::downgrade(engine),
            name: stats.name.clone(),
            started_ms: now_ms,
            history,
            earlier: None,
            next_earlier: (now_ms, stats.clone()),
        };
        shown.record(now_ms, stats, &process);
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
        snapshots(&mut self.caches()).for_each(|(shown, stats)| shown.record(self.now_ms(), stats, &process));
    }

    pub(super) fn stats_json(&self) -> String {
        let mut caches = self.caches();
        let snapshots: Vec<_> = snapshots(&mut caches).collect();
        json::report(snapshots.iter().map(|(shown, stats)| (stats, shown.earlier.as_ref())))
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
        Some(format!(r#"{{"started":{},"figures":{},"rows":{rows}}}"#, shown.started_ms, json::descriptions()))
    }

    pub(super) fn jemalloc_report(&self) -> String {
        let mut report = unpoisoned(self.report.lock());
        report.take_if(|(made, _)| made.elapsed() >= REPORT_INTERVAL);
        report.get_or_insert_with(|| (Instant::now(), jemalloc_report())).1.clone()
    }
}
