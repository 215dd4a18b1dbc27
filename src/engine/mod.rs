//! The parts put together: who may change what, and the work that keeps the limit.

mod expiry;
mod flight;
mod loads;
mod maintenance;
mod room;
mod turns;
mod validate;
mod walk;
mod write;

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use expiry::Expirer;
pub(crate) use flight::{Flight, Landing, Shared, share};
pub(crate) use loads::Duty;
use loads::Loads;
pub(crate) use maintenance::Maintainer;
use maintenance::Sleep;
pub(crate) use room::{Budget, Buffer};
use room::{Compaction, MAX_LOAD, Occasion, Records, Sizing};
use turns::Turns;
use write::{Ageing, Flushed, Lanes, Listener, Role, Writer};
pub use write::{Cause, JournalStats, Removal};
pub(crate) use write::{Change, Count, Edit, Halt, Journal, Lifetime, Origin, Request, SizeTally, Target, Tenure};

use crate::clock::{Clock, Timebase};
use crate::config::Config;
use crate::engine::entry::Entry;
use crate::error::{Error, Result};
use crate::engine::evict::{Pulse, Terrain, Tracker, Tuning};
use crate::engine::expiry::Timers;
use crate::fallible::Line;
use crate::engine::heap::{Heap, Ledger};
use crate::engine::index::{Hasher, Index, Key, Pin, Pins, Readers};
use crate::os::cpu::Padded;
use crate::os::fork::Process;
use crate::os::lock::Lock;
use crate::os::queue::Queue;
use crate::os::region::zeroable;
use crate::os::system;

pub(crate) type Log = Box<dyn Fn(&str) + Send + Sync>;

/// Lines for the log are made on the stack, because the news may be that memory is short.
pub(crate) const LOG_LINE_BYTES: usize = 4096;

zeroable! {
    /// What each reading thread keeps beside its hazard slots.
    pub(crate) struct ReaderState {
        pub(crate) hits: AtomicU64,
        pub(crate) misses: AtomicU64,
        pub(crate) pulse: Pulse,
    }
}

pub(crate) struct Engine {
    pub(crate) index: Index,
    pub(crate) readers: Readers<ReaderState>,
    pub(crate) time: Timebase,
    pub(crate) tracker: Tracker,
    pub(crate) timers: Timers,
    pub(crate) heap: Heap,
    pub(crate) pins: Pins,
    pub(crate) loads: Loads,
    pub(crate) turns: Turns,
    pub(crate) budget: Budget,
    pub(crate) lanes: Lanes,
    pub(crate) config: Padded<Lock<Config>>,
    pub(crate) listener: OnceLock<Listener>,
    pub(crate) journal: OnceLock<Box<dyn Journal>>,
    /// Counters that a layer above keeps here, for the statistics to find.
    pub(crate) annex: OnceLock<std::sync::Arc<dyn Any + Send + Sync>>,
    pub(crate) role: Role,
    pub(crate) expirer: Expirer,
    pub(crate) records: Records,
    /// Whoever has this has the turn.
    compaction: Queue<Compaction>,
    /// The hand's lap at which lanes were last checked for being idle.
    lanes_checked_at: AtomicU64,
    value_alignment: usize,
    pub(crate) flushed: Flushed,
    sizing: Sizing,
    ageing: Ageing,
    sleep: Sleep,
    log: Option<Log>,
    process: Process,
    is_closed: AtomicBool,
}

/// Entries take 32 bytes at the least and a bucket serves nine, but blocks fill under half of the addresses.
const ADDRESSES_PER_BUCKET: usize = 512;

impl Engine {
    pub(crate) fn new(config: Config, clock: Option<Box<dyn Clock>>, log: Option<Log>) -> Result<Self> {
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
            tracker,
            timers,
            heap,
            pins: Pins::new(&ledger),
            loads: Loads::new(&ledger),
            turns: Turns::default(),
            budget: Budget::new(&ledger),
            lanes: Lanes::new(&ledger, size_of::<Self>())?,
            config: Padded(Lock::new(config.clone())),
            listener: OnceLock::new(),
            journal: OnceLock::new(),
            annex: OnceLock::new(),
            role: Role::default(),
            expirer: Expirer::default(),
            records: Records::default(),
            compaction: Queue::default(),
            lanes_checked_at: AtomicU64::new(0),
            value_alignment: config.value_alignment,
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

    /// Changes settings on the live cache. If `change` fails, nothing has changed.
    pub(crate) fn reconfigure(&self, change: impl FnOnce(&mut Config) -> Result<()>) -> Result<()> {
        self.check_process()?;
        let mut current = self.config.lock();
        let mut config = current.clone();
        change(&mut config)?;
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

    /// The number of live keys.
    pub(crate) fn len(&self) -> usize {
        (self.lanes.sum(Count::Keys) as usize).min(self.budget.keys.taken())
    }

    /// Why the entry no longer counts, if it is only waiting to be removed.
    #[inline(always)]
    pub(crate) fn fate(&self, entry: Entry<'_>) -> Option<Cause> {
        self.fate_as_of(entry, None)
    }

    #[inline(always)]
    fn fate_as_of(&self, entry: Entry<'_>, now: Option<u64>) -> Option<Cause> {
        if self.tracker.is_flushed(*entry) {
            std::hint::cold_path();
            return Some(Cause::Flushed);
        }
        self.time.has_passed_as_of(entry.deadline(), now).then_some(Cause::Expired)
    }

    /// Starts loading what a write to `key` will touch.
    #[inline(always)]
    pub(crate) fn prefetch_for_write(&self, key: Key<'_>) {
        let bucket = self.index.bucket_of(key.hash);
        self.index.prefetch_bucket_to_lock(bucket);
        self.timers.prefetch(bucket);
        self.tracker.prefetch(key.hash);
    }

    pub(crate) fn pin(&self, entry: Entry<'_>) -> Result<Pin> {
        self.check_process()?;
        self.pins.pin(entry)
    }

    pub(crate) fn unpin(&self, pin: Pin) {
        if self.check_process().is_ok()
            && let Some(block) = self.pins.unpin(pin)
        {
            self.heap.free(block);
            self.wake_if_asleep();
        }
    }

    /// Reports a failure that has no caller to return to.
    pub(crate) fn log(&self, message: impl Display) {
        // A callback that panics must not take the reporting thread with it.
        let _ =
            catch_unwind(AssertUnwindSafe(|| self.log.as_ref().map(|log| log(&Line::<LOG_LINE_BYTES>::of(message)))));
    }

    /// Frees every entry that no caller holds, and tells nobody. The rest goes with the last held value.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Relaxed);
        // If memory is short, any lane will do. Without one, nothing was ever written.
        self.writer().ok().or_else(|| self.idle_writers().next()).map(|mut writer| writer.remove_everything());
        for mut writer in self.idle_writers() {
            let notices = std::mem::take(&mut writer.state.notices);
            writer.retire_all(notices);
            writer.give_up_credit();
            writer.give_up_holes();
        }
        while self.tend_heap(Occasion::Idle, false) == Ok(true) {}
    }

    #[inline(always)]
    fn terrain(&self) -> Terrain<'_> {
        Terrain { index: &self.index, timers: &self.timers, tracker: &self.tracker, time: &self.time }
    }
}
