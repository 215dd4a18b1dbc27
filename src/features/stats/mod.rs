//! Statistics: a snapshot, and the one table that names its figures for every output.

mod figures;
mod info;
mod snapshot;

pub use figures::{FIGURES, Figure, Kind, Section, Unit};
pub use snapshot::Stats;

use crate::Cache;
use crate::base::error::Result;
use crate::base::fallible::try_to_string;
use crate::engine::Freshness;

impl Cache {
    /// Every figure, as of now. It takes some tens of microseconds, and stops no writer.
    pub fn stats(&self) -> Result<Stats> {
        Stats::of(&self.engine, Freshness::Exact)
    }

    /// One of the [`FIGURES`] by name. Counters are much cheaper to read this way than through [`stats`](Self::stats).
    pub fn stat(&self, name: &str) -> Result<u64> {
        let figure = Figure::named(name)?;
        let mut stats = Stats::of_counters(&self.engine)?;
        match figure.section {
            Section::Stats
            | Section::Loads
            | Section::Compression
            | Section::Persistence
            | Section::Replication
            | Section::Near => {}
            Section::Keyspace if figure.unit == Unit::Count => {}
            Section::Keyspace => stats.avg_ttl = self.engine.average_ttl(),
            Section::Memory | Section::Breakdown | Section::Jemalloc => {
                stats.add_memory(&self.engine, Freshness::Exact)?
            }
        }
        Ok(figure.value(&stats))
    }

    /// INFO: the statistics as Redis's text, with its names where it has them.
    pub fn info(&self) -> Result<String> {
        try_to_string(info::Info(&self.stats()?))
    }
}
