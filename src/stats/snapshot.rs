//! Gathering the figures.

use std::sync::atomic::Ordering::Relaxed;

use super::{NearStats, SnapshotStats};
use crate::Policy;
use crate::engine::{Count, Engine, JournalStats, SizeTally};
use crate::engine::entry::HEADER_LEN;
use crate::error::Result;
use crate::fallible::{NoMemory, try_to_string};
use crate::engine::heap::{Account, Freshness};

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
    /// The classes that have an entry, from the smallest.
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

/// The entries of about one size. There are two classes to each doubling.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SizeClass {
    /// The mean of the bytes that an entry takes, with its header and rounding.
    pub size: u64,
    /// Entries.
    pub used: u64,
    /// Entries of that size that would fit in the class's share of the heap, which has its share of the holes.
    pub capacity: u64,
    /// The allocations from jemalloc that this share amounts to: segments, or one for each large entry.
    pub slabs: u64,
    /// The class has the entries whose header, key and value take up to this many bytes.
    pub up_to: u64,
    /// Bytes of their keys and values.
    pub payload: u64,
    /// Bytes by which they are rounded up: to 8, to the `value-alignment`, or for large entries to whole pages.
    pub rounding: u64,
    /// Its share of the holes, in bytes.
    pub holes: u64,
}

impl SizeClass {
    /// Bytes of its entries' headers, keys and values, and their rounding.
    pub fn used_bytes(&self) -> u64 {
        self.used * HEADER_LEN as u64 + self.payload + self.rounding
    }

    /// Bytes of its share of the holes.
    pub fn wasted_bytes(&self) -> u64 {
        self.holes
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
            compaction_passes: engine.records.compactions.load(Relaxed),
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
        let (by_size, allocated) = (engine.lanes.by_size(), engine.heap.allocated() as u64);
        let SizeTally { entries, payload, bytes: block_bytes } = by_size.total();
        let (headers, outside_index) = (entries * HEADER_LEN as u64, allocated.saturating_sub(block_bytes));
        let held_bytes = outside_index.min((held.orphan_bytes + engine.lanes.guarded_bytes()) as u64);

        // Writers go on while the figures are read, so each part is cut from what the others leave.
        let mut pages = balance(Account::Pages);
        let mut cut = |bytes: u64| {
            let part = bytes.min(pages);
            pages -= part;
            part
        };
        let parts = Breakdown {
            payload: cut(payload),
            headers: cut(headers),
            rounding: cut(block_bytes.saturating_sub(payload + headers)),
            held: cut(held_bytes),
            buffers: balance(Account::Buffers),
            slab_slack: cut((engine.heap.active() as u64).saturating_sub(block_bytes + held_bytes)),
            dirty: cut(u64::MAX),
            index: balance(Account::Index),
            policy: balance(Account::Policy).saturating_sub(engine.tracker.untouched_bytes() as u64),
            metadata: balance(Account::Metadata),
        };
        self.breakdown = parts;
        self.used_memory_rss =
            [parts.payload, parts.headers, parts.rounding, parts.held, parts.buffers].iter().sum::<u64>()
                + [parts.slab_slack, parts.dirty, parts.index, parts.policy, parts.metadata].iter().sum::<u64>();
        self.used_memory_rss_peak = self.used_memory_rss.max(engine.records.peak_resident.load(Relaxed) as u64);
        self.used_memory = engine.used_memory() as u64;
        self.used_memory_peak = self.used_memory.max(engine.records.peak_used.load(Relaxed) as u64);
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
        let (longest_packed, segments) = (engine.budget.allowance().longest_packed as u64, engine.heap.allocations().0);
        let classes = by_size.classes().filter(|(_, tally)| tally.entries > 0);
        let packed: u64 =
            classes.clone().filter(|&(up_to, _)| up_to <= longest_packed).map(|(_, tally)| tally.bytes).sum();
        let classes = classes.map(|(up_to, SizeTally { entries, payload, bytes })| {
            let share = if up_to <= longest_packed { bytes as f64 / packed.max(1) as f64 } else { 0.0 };
            let (size, holes) = ((bytes + entries / 2) / entries, (share * parts.slab_slack as f64) as u64);
            SizeClass {
                size,
                used: entries,
                capacity: entries + holes / size.max(1),
                slabs: if up_to <= longest_packed { (share * segments as f64).ceil() as u64 } else { entries },
                up_to,
                payload,
                rounding: bytes.saturating_sub(payload + entries * HEADER_LEN as u64),
                holes,
            }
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
