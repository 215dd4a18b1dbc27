//! The engine's figures, for the statistics to name and show.

mod compression;
mod memory;
mod near;
mod saves;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use compression::CompressionStats;
pub(crate) use memory::Memory;
pub use memory::{Breakdown, JemallocStats, SizeClass};
pub(super) use near::NearCounters as Near;
pub use near::NearStats;
#[cfg(feature = "near")]
pub(crate) use near::{NearCounters, count};
pub use saves::SnapshotStats;

use super::entry::HEADER_LEN;
use super::{Count, Engine, JournalStats};

/// Buckets with TTLs that the average TTL is estimated from.
const TTL_SAMPLE_BUCKETS: usize = 16;

/// The figures that are not a [`Count`], and take only a few loads.
pub(crate) struct Activity {
    pub(crate) expire_lag_ms: u64,
    /// The cycle's estimate of the share of keys with a TTL that are dead, and how often it ran out of time.
    pub(crate) stale_share: f64,
    pub(crate) cycle_overruns: u64,
    pub(crate) expiry_time: Duration,
    /// Above a lowered limit: now, and in all.
    pub(crate) time_over_limit: (Duration, Duration),
    pub(crate) compactions: u64,
    pub(crate) journal: JournalStats,
    pub(crate) snapshots: SnapshotStats,
    pub(crate) near: NearStats,
    pub(crate) compression: CompressionStats,
}

impl Engine {
    /// The number of live keys.
    pub(crate) fn len(&self) -> usize {
        (self.lanes.sum(Count::Keys) as usize).min(self.budget.keys.taken())
    }

    pub(crate) fn count(&self, count: Count) -> u64 {
        let readers = self.readers.locals();
        self.lanes.sum(count)
            + match count {
                Count::Hits => readers.map(|reader| reader.hits.load(Relaxed)).sum(),
                Count::Misses => readers.map(|reader| reader.misses.load(Relaxed)).sum(),
                _ => 0,
            }
    }

    /// Bytes of the entries' headers, keys and values, as they were written.
    pub(crate) fn entry_bytes(&self) -> u64 {
        let total = self.lanes.by_size().total();
        total.payload + self.compression_stats().saved_bytes() + total.entries * HEADER_LEN as u64
    }

    /// What the limit bounds.
    pub(crate) fn resident_bytes(&self) -> usize {
        self.heap.ledger().total()
    }

    pub(crate) fn activity(&self) -> Activity {
        let (journal, snapshots) = self.journal.get().map(|journal| journal.stats()).unwrap_or_default();
        let cycle = self.expirer.cycle.lock();
        Activity {
            expire_lag_ms: self.expirer.lag_ms.load(Relaxed),
            stale_share: cycle.stale_share,
            cycle_overruns: cycle.overruns,
            expiry_time: Duration::from_micros(self.expirer.cpu_micros.load(Relaxed)),
            time_over_limit: self.budget.time_over_limit(),
            compactions: self.upkeep.compactions.load(Relaxed),
            journal,
            snapshots,
            compression: self.compression_stats(),
            near: self.near_counters.get().map(|counters| counters.read()).unwrap_or_default(),
        }
    }

    /// The mean milliseconds left among a sample of the keys with a TTL.
    pub(crate) fn average_ttl(&self) -> u64 {
        let (now, mut total, mut keys) = (self.time.now(), 0, 0);
        let armed = std::iter::successors(self.timers.next_armed(0, now), |&last| {
            self.timers.next_armed(last + 1, now).filter(|&next| next > last)
        });
        for chain in armed.take(TTL_SAMPLE_BUCKETS).filter_map(|bucket| self.index.lock_bucket(bucket)) {
            chain.for_each(|entry| {
                if entry.deadline().is_set() && self.fate(entry).is_none() {
                    total += u128::from(entry.deadline().0.saturating_sub(now));
                    keys += 1;
                }
            });
        }
        total.checked_div(keys).unwrap_or(0) as u64
    }
}
