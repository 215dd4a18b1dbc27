//! Gathering the figures.

use std::sync::atomic::Ordering::Relaxed;

use super::{NearStats, SnapshotStats};
use crate::Policy;
use crate::engine::{Count, Engine, JournalStats};
use crate::entry::HEADER_LEN;
use crate::error::Result;
use crate::fallible::{NoMemory, try_to_string};
use crate::heap::{Account, Freshness};

/// Buckets with TTLs that the average TTL is estimated from.
const TTL_SAMPLE_BUCKETS: usize = 16;

/// A snapshot of a cache. [`FIGURES`](crate::FIGURES) says what each number means.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Stats {
    /// The `name` setting.
    pub name: String,
    pub policy: Policy,
    pub maxmemory: u64,
    pub maxkeys: u64,

    pub keys: u64,
    pub expires: u64,
    pub avg_ttl: u64,

    pub keyspace_hits: u64,
    pub keyspace_misses: u64,
    pub writes: u64,
    pub deletes: u64,
    pub rejected_writes: u64,
    pub evicted_keys: u64,
    pub expired_keys: u64,
    pub expired_keys_active: u64,
    pub expire_lag_ms: u64,
    /// The cycle's estimate of the percentage of keys with a TTL that are dead.
    pub expired_stale_perc: f64,
    pub expired_time_cap_reached_count: u64,
    pub expire_cycle_cpu_milliseconds: u64,
    pub total_eviction_exceeded_time: u64,
    pub current_eviction_exceeded_time: u64,
    pub compaction_passes: u64,
    pub compacted_keys: u64,
    pub compacted_bytes: u64,

    pub used_memory: u64,
    pub used_memory_peak: u64,
    pub used_memory_rss: u64,
    pub used_memory_rss_peak: u64,
    pub held_values: u64,
    pub is_replica: bool,
    pub journal: JournalStats,
    pub snapshots: SnapshotStats,
    pub near: NearStats,
    pub breakdown: Breakdown,
    pub jemalloc: JemallocStats,
    /// The classes that have a slab, from the smallest.
    pub size_classes: Vec<SizeClass>,
}

/// Where the resident bytes are. The parts add up to `used_memory_rss`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Breakdown {
    pub payload: u64,
    pub headers: u64,
    pub rounding: u64,
    pub held: u64,
    pub slab_slack: u64,
    pub dirty: u64,
    pub index: u64,
    pub policy: u64,
    pub metadata: u64,
    pub buffers: u64,
}

/// jemalloc's own figures for the cache's arena, in bytes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct JemallocStats {
    pub allocated: u64,
    pub active: u64,
    pub dirty: u64,
    pub resident: u64,
    pub metadata: u64,
    pub mapped: u64,
    pub retained: u64,
}

/// The use of one of jemalloc's size classes. Larger entries have whole pages of their own.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SizeClass {
    /// Bytes in a block.
    pub size: u64,
    /// Blocks in use.
    pub used: u64,
    /// Blocks that the class's slabs have room for.
    pub capacity: u64,
    /// Its slabs.
    pub slabs: u64,
}

impl SizeClass {
    /// Bytes in its blocks.
    pub fn used_bytes(&self) -> u64 {
        self.used * self.size
    }

    /// Bytes of free blocks in its slabs.
    pub fn wasted_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.used) * self.size
    }
}

impl Stats {
    pub(crate) fn of(engine: &Engine, freshness: Freshness) -> Result<Self> {
        let mut stats = Self::of_counters(engine)?;
        stats.name = try_to_string(&engine.config.lock().name)?;
        stats.add_memory(engine, freshness)?;
        stats.add_average_ttl(engine);
        Ok(stats)
    }

    /// The figures that take only a few loads.
    pub(super) fn of_counters(engine: &Engine) -> Result<Self> {
        engine.check_process()?;
        let sum = |count| engine.lanes.sum(count);
        let (policy, maxmemory, maxkeys) = {
            let config = engine.config.lock();
            (config.policy, config.maxmemory as u64, config.maxkeys as u64)
        };
        let (stale_share, overruns) = {
            let cycle = engine.expirer.cycle.lock();
            (cycle.stale_share, cycle.overruns)
        };
        let (exceeded_now, exceeded_in_all) = engine.budget.time_over_limit();
        Ok(Self {
            policy,
            maxmemory,
            maxkeys,
            keys: engine.len() as u64,
            expires: sum(Count::Expires),
            keyspace_hits: sum(Count::Hits)
                + engine.readers.locals().map(|reader| reader.hits.load(Relaxed)).sum::<u64>(),
            keyspace_misses: sum(Count::Misses)
                + engine.readers.locals().map(|reader| reader.misses.load(Relaxed)).sum::<u64>(),
            writes: sum(Count::Writes),
            deletes: sum(Count::Deletes),
            rejected_writes: sum(Count::RejectedWrites),
            evicted_keys: sum(Count::Evicted),
            expired_keys: sum(Count::Expired),
            expired_keys_active: sum(Count::ExpiredActively),
            expire_lag_ms: engine.expirer.lag_ms.load(Relaxed),
            expired_stale_perc: 100.0 * stale_share,
            expired_time_cap_reached_count: overruns,
            expire_cycle_cpu_milliseconds: engine.expirer.cpu_micros.load(Relaxed) / 1000,
            total_eviction_exceeded_time: exceeded_in_all.as_millis() as u64,
            current_eviction_exceeded_time: exceeded_now.as_millis() as u64,
            compaction_passes: engine.surveyor.passes.load(Relaxed),
            compacted_keys: sum(Count::Moved),
            compacted_bytes: sum(Count::MovedBytes),
            is_replica: engine.role.is_replica(),
            journal: engine.journal.get().map(|journal| journal.stats()).unwrap_or_default(),
            snapshots: crate::persist::snapshot_stats(engine),
            near: NearStats::of(engine),
            ..Self::default()
        })
    }

    pub(super) fn add_memory(&mut self, engine: &Engine, freshness: Freshness) -> Result<(), NoMemory> {
        let (usage, ledger, held) = (engine.usage(freshness), engine.heap.ledger(), engine.pins.held());
        let balance = |account| ledger.balance(account) as u64;
        let (entry_bytes, block_bytes) = (engine.lanes.sum(Count::EntryBytes), engine.lanes.sum(Count::BlockBytes));
        let headers = (self.keys + engine.flushed.entries() as u64) * HEADER_LEN as u64;
        let outside_index = (usage.allocated as u64).saturating_sub(block_bytes);
        let held_bytes = outside_index.min((held.orphan_bytes + engine.lanes.guarded_bytes()) as u64);

        // Writers go on while the figures are read, so each part is cut from what the others leave.
        let mut pages = balance(Account::Pages);
        let mut cut = |bytes: u64| {
            let part = bytes.min(pages);
            pages -= part;
            part
        };
        let parts = Breakdown {
            payload: cut(entry_bytes.saturating_sub(headers)),
            headers: cut(headers),
            rounding: cut(block_bytes.saturating_sub(entry_bytes)),
            held: cut(held_bytes),
            buffers: cut(outside_index - held_bytes) + balance(Account::Buffers),
            slab_slack: cut(usage.active.saturating_sub(usage.allocated) as u64),
            dirty: cut(u64::MAX),
            index: balance(Account::Index),
            policy: balance(Account::Policy).saturating_sub(engine.tracker.untouched_bytes() as u64),
            metadata: balance(Account::Metadata),
        };
        self.breakdown = parts;
        self.used_memory_rss =
            [parts.payload, parts.headers, parts.rounding, parts.held, parts.buffers].iter().sum::<u64>()
                + [parts.slab_slack, parts.dirty, parts.index, parts.policy, parts.metadata].iter().sum::<u64>();
        self.used_memory_rss_peak = self.used_memory_rss.max(engine.surveyor.peak_resident.load(Relaxed) as u64);
        self.used_memory = engine.used_memory(&usage) as u64;
        self.used_memory_peak = self.used_memory.max(engine.surveyor.peak_used.load(Relaxed) as u64);
        self.held_values = held.entries as u64;
        self.jemalloc = JemallocStats {
            allocated: usage.allocated as u64,
            active: usage.active as u64,
            dirty: usage.dirty as u64,
            resident: usage.resident as u64,
            metadata: usage.metadata as u64,
            mapped: usage.mapped as u64,
            retained: usage.retained as u64,
        };
        let classes = usage.classes.iter().filter(|class| class.slabs > 0).map(|class| SizeClass {
            size: class.size as u64,
            used: class.blocks as u64,
            capacity: (class.blocks + class.holes()) as u64,
            slabs: class.slabs as u64,
        });
        self.size_classes.try_reserve_exact(classes.clone().count())?;
        self.size_classes.extend(classes);
        Ok(())
    }

    pub(super) fn add_average_ttl(&mut self, engine: &Engine) {
        let (now, mut total, mut keys) = (engine.time.now(), 0, 0);
        let armed = std::iter::successors(engine.timers.next_armed(0, now), |&last| {
            engine.timers.next_armed(last + 1, now).filter(|&next| next > last)
        });
        for chain in armed.take(TTL_SAMPLE_BUCKETS).filter_map(|bucket| engine.index.lock_bucket(bucket)) {
            chain.for_each(|entry| {
                if entry.deadline().is_set() && engine.fate(entry).is_none() {
                    total += u128::from(entry.deadline().0.saturating_sub(now));
                    keys += 1;
                }
            });
        }
        self.avg_ttl = total.checked_div(keys).unwrap_or(0) as u64;
    }
}
