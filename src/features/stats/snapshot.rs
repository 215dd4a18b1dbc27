//! Gathering the figures.

use crate::base::error::{Error, Result};
use crate::base::fallible::try_to_string;
use crate::base::policy::Policy;
use crate::engine::{
    Breakdown, CompressionStats, Count, Engine, Freshness, JemallocStats, JournalStats, Memory, NearStats, SizeClass,
    SnapshotStats,
};

/// A snapshot of a cache. [`FIGURES`](crate::FIGURES) says what each number means.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Stats {
    /// The `name` setting.
    pub name: String,
    pub policy: Policy,
    pub maxmemory: u64,
    pub maxmemory_room: u64,
    pub maxkeys: u64,

    pub keys: u64,
    pub expires: u64,
    pub avg_ttl: u64,

    pub keyspace_hits: u64,
    pub keyspace_misses: u64,
    pub writes: u64,
    pub deletes: u64,
    pub restored_changes: u64,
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
    pub loads: u64,
    pub load_failures: u64,
    pub load_time_ms: u64,
    pub stale_answers: u64,
    pub not_found_answers: u64,

    pub used_memory: u64,
    pub used_memory_peak: u64,
    pub used_memory_rss: u64,
    pub used_memory_rss_peak: u64,
    pub held_values: u64,
    pub is_replica: bool,
    pub journal: JournalStats,
    pub snapshots: SnapshotStats,
    pub near: NearStats,
    pub compression: CompressionStats,
    pub breakdown: Breakdown,
    pub jemalloc: JemallocStats,
    /// The classes that have an entry, from the smallest.
    pub size_classes: Vec<SizeClass>,
}

impl Stats {
    pub(crate) fn of(engine: &Engine, freshness: Freshness) -> Result<Self> {
        let mut stats = Self::of_counters(engine)?;
        stats.name = try_to_string(&engine.config().name)?;
        stats.add_memory(engine, freshness)?;
        stats.avg_ttl = engine.average_ttl();
        Ok(stats)
    }

    /// The figures that take only a few loads.
    pub(super) fn of_counters(engine: &Engine) -> Result<Self> {
        engine.check_process()?;
        let (sum, activity) = (|count| engine.count(count), engine.activity());
        let (policy, maxmemory, maxkeys) = {
            let config = engine.config();
            (config.policy, config.maxmemory as u64, config.maxkeys as u64)
        };
        let loads = engine.load_figures();
        let (exceeded_now, exceeded_in_all) = activity.time_over_limit;
        Ok(Self {
            policy,
            maxmemory,
            maxkeys,
            keys: engine.len() as u64,
            expires: sum(Count::Expires),
            keyspace_hits: sum(Count::Hits),
            keyspace_misses: sum(Count::Misses),
            writes: sum(Count::Writes),
            deletes: sum(Count::Deletes),
            restored_changes: sum(Count::Restored),
            rejected_writes: sum(Count::RejectedWrites),
            evicted_keys: sum(Count::Evicted),
            expired_keys: sum(Count::Expired),
            expired_keys_active: sum(Count::ExpiredActively),
            expire_lag_ms: activity.expire_lag_ms,
            expired_stale_perc: 100.0 * activity.stale_share,
            expired_time_cap_reached_count: activity.cycle_overruns,
            expire_cycle_cpu_milliseconds: activity.expiry_time.as_millis() as u64,
            total_eviction_exceeded_time: exceeded_in_all.as_millis() as u64,
            current_eviction_exceeded_time: exceeded_now.as_millis() as u64,
            compaction_passes: activity.compactions,
            compacted_keys: sum(Count::Moved),
            compacted_bytes: sum(Count::MovedBytes),
            loads: loads.loads,
            load_failures: loads.failures,
            load_time_ms: loads.time_ms,
            stale_answers: loads.stale_answers,
            not_found_answers: loads.not_found_answers,
            is_replica: engine.is_replica(),
            journal: activity.journal,
            snapshots: activity.snapshots,
            near: activity.near,
            compression: activity.compression,
            ..Self::default()
        })
    }

    pub(super) fn add_memory(&mut self, engine: &Engine, freshness: Freshness) -> Result<(), Error> {
        Memory {
            breakdown: self.breakdown,
            resident: self.used_memory_rss,
            resident_peak: self.used_memory_rss_peak,
            used: self.used_memory,
            used_peak: self.used_memory_peak,
            held_values: self.held_values,
            room: self.maxmemory_room,
            jemalloc: self.jemalloc,
            size_classes: self.size_classes,
        } = engine.memory(freshness)?;
        if self.maxmemory == 0 {
            self.maxmemory_room = 0;
        }
        Ok(())
    }
}
