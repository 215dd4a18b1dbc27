//! What a sample in the history holds: every figure, and then what thinning would otherwise hide.
//!
//! A burst of six seconds vanishes in the mean of ten minutes. So a sample also has the rates of the second before
//! it, and merged samples keep the highest. It has the time since the sample before it too, which tells a host that
//! was stopped from samples that were merged.

use serde_json::Value;

use super::history::Keep;
use crate::features::metrics::json;
use crate::features::metrics::process::{PROCESS_FIGURES, Process};
use crate::{FIGURES, Kind, Section, Stats, Unit};

/// The name of a rate, its unit, and the total that it is the rate of.
type Rate = (&'static str, Unit, fn(&Stats) -> u64);

const RATES: [Rate; 7] = [
    ("peak_reads", Unit::Count, |s| s.keyspace_hits + s.keyspace_misses),
    ("peak_writes", Unit::Count, |s| s.writes),
    ("peak_deletes", Unit::Count, |s| s.deletes),
    ("peak_rejected_writes", Unit::Count, |s| s.rejected_writes),
    ("peak_evicted_keys", Unit::Count, |s| s.evicted_keys),
    ("peak_expired_keys", Unit::Count, |s| s.expired_keys),
    ("peak_compacted_bytes", Unit::Bytes, |s| s.compacted_bytes),
];

/// The gauges that are charted on their own, and matter at their highest.
const PEAKING_GAUGES: [&str; 4] = ["keys", "expires", "expire_lag_ms", "process_rss"];

#[derive(Default)]
pub(super) struct Columns {
    /// The time of the last sample, and the totals of the [`RATES`] then.
    last: Option<(u64, [u64; RATES.len()])>,
}

impl Columns {
    pub(super) fn sample(&mut self, now_ms: u64, stats: &Stats, process: &Process) -> Vec<u64> {
        let totals = RATES.map(|(_, _, total)| total(stats));
        let (then_ms, before) = self.last.replace((now_ms, totals)).unwrap_or((now_ms, totals));
        let pause_ms = now_ms.saturating_sub(then_ms);
        let per_second = |growth: u64| (growth as f64 * 1000.0 / pause_ms.max(1) as f64).round() as u64;
        let rates = totals.into_iter().zip(before).map(|(total, before)| per_second(total.saturating_sub(before)));
        json::values(stats, process).map(|(_, value)| value).chain(rates).chain([pause_ms]).collect()
    }

    /// What each column means.
    pub(super) fn descriptions() -> Value {
        let describe = |name, unit, help| json::describe(name, "peak", Kind::Gauge, unit, help);
        let rates = RATES.map(|(name, unit, _)| describe(name, unit, "In the busiest second since the row before."));
        let help = "The longest time without a sample since the row before.";
        json::descriptions().chain(rates).chain([describe("peak_pause_ms", Unit::Milliseconds, help)]).collect()
    }

    /// What thinning keeps of each column. Memory is shown as it was when the most was resident.
    pub(super) fn thinning() -> Vec<Keep> {
        let resident = FIGURES.iter().position(|figure| figure.name == "used_memory_rss").unwrap_or_default();
        let by_name = |name| if PEAKING_GAUGES.contains(&name) { Keep::Higher } else { Keep::Later };
        let of_cache = FIGURES.iter().map(|figure| match (figure.section, figure.kind) {
            (Section::Memory | Section::Breakdown | Section::Jemalloc, Kind::Gauge) => Keep::WithHigher(resident),
            _ => by_name(figure.name),
        });
        let of_process = PROCESS_FIGURES.iter().map(|figure| by_name(figure.name));
        of_cache.chain(of_process).chain([Keep::Higher; RATES.len() + 1]).collect()
    }
}
