//! The cache itself: entries, the index, eviction, expiry, and the work that keeps the limit.
//!
//! Everything above sees only what this file exports, and the methods of [`Engine`]:
//!
//! | To | Call |
//! |---|---|
//! | Read a key | [`read`](Engine::read), [`borrow`](Engine::borrow), [`read_many`](Engine::read_many) |
//! | Get an entry's value | [`with_value`](Engine::with_value), [`original`](Engine::original), or [`pin`](Engine::pin) |
//! | Change one | [`apply`](Engine::apply), or [`set`](Engine::set); [`flush`](Engine::flush) for all |
//! | Walk the keys | [`Walk`], [`scan_bucket`](Engine::scan_bucket) |
//! | Hear of changes | [`subscribe`](Engine::subscribe) for all in order, [`listen`](Engine::listen) for removals |
//! | Charge memory to the limit | [`Buffer`] |
//! | Get figures | [`count`](Engine::count), [`activity`](Engine::activity), [`memory`](Engine::memory) |

// Storage.
mod entry;
mod heap;
mod index;
// What goes, and when.
mod compress;
mod evict;
mod expiry;
mod room;
// The calls.
mod claims;
mod loads;
mod read;
mod walk;
mod write;
// The rest.
mod figures;
mod maintenance;
mod validate;

use std::fmt::Display;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use claims::Claims;
use compress::Compression;
pub(crate) use compress::Original;
pub(crate) use entry::{Entry, EntryKind, Staleness};
pub use entry::{MAX_KEY_LEN, MAX_VALUE_LEN};
use evict::{Terrain, Tracker, Tuning};
pub use expiry::Expiry;
pub(crate) use expiry::{Excuse, Lifetime, Target, When};
use expiry::{Expirer, Idleness, Timers};
pub(crate) use figures::Memory;
pub use figures::{Breakdown, CompressionStats, JemallocStats, NearStats, SizeClass, SnapshotStats};
#[cfg(feature = "near")]
pub(crate) use figures::{NearCounters, count};
pub(crate) use heap::Freshness;
pub use heap::jemalloc_report;
use heap::{Heap, Ledger};
pub(crate) use index::{BATCH, Guard, Key, Pin, SpareGuard};
use index::{Hasher, Index, Pins, Readers};
use loads::Loads;
pub(crate) use loads::{Delivery, Duty, Failure, Flight, Landing, Shared, share};
pub(crate) use maintenance::Maintainer;
use maintenance::Sleep;
use read::ReaderState;
pub(crate) use read::{Access, Borrowed, Visitor, check_key};
use room::{Budget, Compaction, MAX_LOAD, Occasion, Sizing, UpkeepNotes};
pub(crate) use room::{Buffer, footprint_of};
pub(crate) use walk::Walk;
use write::{Ageing, Flushed, Lanes, Listener, Role, SizeTally, Writer};
pub use write::{Cause, JournalStats, Removal};
pub(crate) use write::{Change, Count, Edit, FollowerEpoch, Halt, Journal, Origin, Request};

use crate::base::clock::{Clock, Timebase};
use crate::base::config::Config;
use crate::base::error::{Error, Result};
use crate::base::fallible::StackText;
use crate::base::os::cpu::Padded;
use crate::base::os::fair_lock::FairLock;
use crate::base::os::fork::Process;
use crate::base::os::lock::Lock;
use crate::base::os::system;

pub(crate) type Log = Box<dyn Fn(&str) + Send + Sync>;

/// Lines for the log are made on the stack, because the news may be that memory is short.
pub(crate) const LOG_LINE_BYTES: usize = 4096;

pub(crate) struct Engine {
    // What a read touches.
    index: Index,
    readers: Readers<ReaderState>,
    time: Timebase,
    idleness: Idleness,
    tracker: Tracker,
    pins: Pins,
    // What a write touches too.
    heap: Heap,
    timers: Timers,
    lanes: Lanes,
    budget: Budget,
    value_alignment: usize,
    compression: Option<Box<Compression>>,
    role: Role,
    loads: Loads,
    claims: Claims,
    listener: OnceLock<Listener>,
    journal: OnceLock<Box<dyn Journal>>,
    // Work that is under way.
    /// Whoever has this has the turn.
    compaction: FairLock<Compaction>,
    upkeep: UpkeepNotes,
    /// The hand's lap at which lanes were last checked for being idle.
    lanes_checked_at: AtomicU64,
    expirer: Expirer,
    flushed: Flushed,
    sizing: Sizing,
    ageing: Ageing,
    sleep: Sleep,
    // The cache's surroundings.
    config: Padded<Lock<Config>>,
    near_counters: OnceLock<std::sync::Arc<figures::Near>>,
    log: Option<Log>,
    process: Process,
    is_closed: AtomicBool,
}

/// Entries take 32 bytes at the least and a bucket serves nine, but blocks fill under half of the addresses.
const ADDRESSES_PER_BUCKET: usize = 512;

impl Engine {
    pub(crate) fn new(config: Config, clock: Option<Box<dyn Clock>>, log: Option<Log>) -> Result<Self> {
        room::check_limit(config.maxmemory)?;
        let seed = if config.hash_seed == 0 { system::random_seed() } else { config.hash_seed };
        let ledger = Ledger::with_cap(usize::MAX)?;
        let reserve = |addresses: usize| {
            let heap = Heap::new(addresses, &ledger)?;
            let buckets = (addresses / ADDRESSES_PER_BUCKET).min(Index::MAX_BUCKETS);
            let index = Index::new(&heap, buckets, Hasher::new(seed))?;
            Ok::<_, Error>((index, Timers::new(buckets, &ledger)?, Tracker::new(buckets * MAX_LOAD, &ledger)?, heap))
        };
        let (needed, ample) = room::addresses_for(config.maxmemory);
        let (index, timers, tracker, heap) = reserve(ample).or_else(|_| reserve(needed))?;
        let engine = Self {
            index,
            readers: Readers::new(&ledger)?,
            time: Timebase::new(clock),
            idleness: Idleness::new(&config),
            tracker,
            timers,
            heap,
            pins: Pins::new(&ledger)?,
            loads: Loads::new(&ledger),
            claims: Claims::default(),
            budget: Budget::new(&ledger),
            lanes: Lanes::new(&ledger, size_of::<Self>())?,
            config: Padded(Lock::new(config.clone())),
            listener: OnceLock::new(),
            journal: OnceLock::new(),
            near_counters: OnceLock::new(),
            role: Role::default(),
            expirer: Expirer::default(),
            upkeep: UpkeepNotes::default(),
            compaction: FairLock::default(),
            lanes_checked_at: AtomicU64::new(0),
            value_alignment: config.value_alignment,
            compression: Compression::new(&config, &ledger)?,
            flushed: Flushed::default(),
            sizing: Sizing::default(),
            ageing: Ageing::default(),
            sleep: Sleep::default(),
            log,
            process: Process::current(),
            is_closed: AtomicBool::new(false),
        };
        engine.adopt(&config);
        Ok(engine)
    }

    #[cfg(feature = "dashboard")]
    pub(crate) fn is_open(&self) -> bool {
        !self.is_closed.load(Relaxed)
    }

    /// The settings. Whoever changes them waits while this is held.
    pub(crate) fn config(&self) -> impl Deref<Target = Config> {
        self.config.lock()
    }

    #[inline(always)]
    pub(crate) fn time(&self) -> &Timebase {
        &self.time
    }

    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }

    /// `maxmemory`, or a very large number if there is none.
    pub(crate) fn limit(&self) -> usize {
        self.budget.limit()
    }

    pub(crate) fn max_value(&self) -> usize {
        self.budget.max_value()
    }

    /// See [`Budget::lend_slack`].
    pub(crate) fn lend_slack(&self) -> impl Drop {
        self.restart_squeeze();
        self.budget.lend_slack()
    }

    /// Has every change from now on recorded in the journal that `make` gives, unless there is one already.
    pub(crate) fn subscribe(&self, make: impl FnOnce() -> Result<Box<dyn Journal>>) -> Result<()> {
        if self.journal.get().is_none() {
            // If another thread's comes first, that will do.
            let _ = self.journal.set(make()?);
        }
        Ok(())
    }

    /// Changes settings on the live cache. If `change` fails, nothing has changed.
    pub(crate) fn reconfigure(&self, change: impl FnOnce(&mut Config) -> Result<()>) -> Result<()> {
        self.check_process()?;
        let mut current = self.config.lock();
        let mut config = current.clone();
        change(&mut config)?;
        room::check_limit(config.maxmemory)?;
        self.compression.as_ref().map_or(Ok(()), |compression| compression.check_limit(config.maxmemory))?;
        room::check_addresses(config.maxmemory, self.heap.space().bytes())?;
        self.adopt(&config);
        *current = config;
        drop(current);
        self.get_started();
        Ok(())
    }

    fn adopt(&self, config: &Config) {
        let limit = |setting: usize| Some(setting).filter(|&limit| limit > 0);
        let tuning = Tuning {
            policy: config.policy,
            samples: config.samples,
            pool: config.eviction_pool,
            lfu_log_factor: config.lfu_log_factor,
            lfu_decay_minutes: config.lfu_decay_minutes,
            max_bytes: limit(config.maxmemory),
            max_keys: limit(config.maxkeys),
        };
        self.with_writers_stopped(|| {
            self.budget.set_limits(tuning.max_bytes, tuning.max_keys);
            self.lanes.fit(&self.budget);
            self.tracker.tune(&tuning, &self.time);
            self.expirer.adopt(config);
            self.idleness.adopt(config, &self.time);
            self.role.set(config.replica.is_yes());
            self.journal.get().inspect(|journal| journal.adopt(config));
        });
        self.charge_metadata();
        self.sizing.ask_for_refit();
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.process.has_forked() { Err(Error::Forked) } else { Ok(()) }
    }

    #[inline(always)]
    pub(crate) fn check_value_len(&self, len: usize) -> Result<()> {
        let max = self.budget.max_value();
        if len > max { Err(Error::ValueTooLarge { len, max }) } else { Ok(()) }
    }

    /// Why the entry no longer counts, as far as commands are concerned. Loads may [still want it](Self::cause_to_remove).
    #[inline(always)]
    fn fate(&self, entry: Entry<'_>) -> Option<Cause> {
        self.fate_as_of(entry, None)
    }

    #[inline(always)]
    fn fate_as_of(&self, entry: Entry<'_>, now: Option<u64>) -> Option<Cause> {
        if self.tracker.is_flushed(*entry) {
            std::hint::cold_path();
            return Some(Cause::Flushed);
        }
        (self.time.has_passed_as_of(entry.deadline(), now) || self.is_hidden_by_marks(entry)).then_some(Cause::Expired)
    }

    /// Whether the entry is dead for a reason that its TTL does not show.
    #[inline(always)]
    fn is_hidden_by_marks(&self, entry: Entry<'_>) -> bool {
        entry.has_marks() && (entry.is_not_found() || self.is_idle(entry))
    }

    /// Starts loading what a write to `key` will touch.
    #[inline(always)]
    pub(crate) fn prefetch_for_write(&self, key: Key<'_>) {
        let bucket = self.index.bucket_of(key.hash);
        self.index.prefetch_bucket_to_lock(bucket);
        self.timers.prefetch(bucket);
        self.tracker.prefetch(key.hash);
    }

    /// Starts loading the entry that is most likely to have a key with `hash`. Its bucket should be loaded already.
    #[inline]
    pub(crate) fn prefetch_entry(&self, hash: u64) {
        self.index.prefetch_overflow(self.index.bucket_of(hash));
        self.index.prefetch_entry(Key { bytes: &[], hash });
    }

    /// Reports a failure that has no caller to return to.
    pub(crate) fn log(&self, message: impl Display) {
        // A callback that panics must not take the reporting thread with it.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            self.log.as_ref().map(|log| log(&StackText::<LOG_LINE_BYTES>::of(message)))
        }));
    }

    /// Frees every entry that no caller holds, and tells nobody. The rest goes with the last held value.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Relaxed);
        // If memory is short, any lane will do. Without one, nothing was ever written.
        if let Some(mut writer) = self.writer().ok().or_else(|| self.idle_writers().next()) {
            writer.remove_everything()
        }
        for mut writer in self.idle_writers() {
            let notices = std::mem::take(&mut writer.state.notices);
            writer.retire_all(notices);
            writer.give_up_credit();
            writer.give_up_holes();
        }
        self.compression.as_ref().inspect(|compression| compression.forget());
        while self.tend_heap(Occasion::Idle, false) == Ok(true) {}
    }

    #[inline(always)]
    fn terrain(&self) -> Terrain<'_> {
        Terrain { index: &self.index, timers: &self.timers, tracker: &self.tracker, time: &self.time }
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests;
