//! Statistics for other programs and for people: Prometheus text, JSON, and a diagnosis.
//!
//! None of these holds a key, a value, or any setting but the name, limits and policy.
//!
//! ```
//! let cache = kvcache::Cache::open("name sessions")?;
//! let text = kvcache::metrics::prometheus(&[cache.stats()?])?;
//! assert!(text.contains("kvcache_keys{cache=\"sessions\"} 0\n"));
//! # Ok::<(), kvcache::Error>(())
//! ```

mod diagnosis;
#[cfg(feature = "dashboard")]
pub(crate) mod json;
pub(crate) mod process;
mod prometheus;
#[cfg(all(test, not(feature = "loom")))]
mod tests;

pub(crate) use diagnosis::Past;
pub use diagnosis::{Finding, Severity};

use std::collections::HashSet;

use crate::base::fallible::{message, no_memory, try_to_string};
use crate::{Error, Result, Stats};
use process::Process;

/// The Prometheus text for some caches. Two such texts cannot be joined, so pass every cache at once.
/// Their names must differ.
pub fn prometheus(caches: &[Stats]) -> Result<String> {
    check_names(caches.iter().map(|stats| &*stats.name))?;
    try_to_string(prometheus::Exposition { caches, process: Process::read() })
}

/// The dashboard's `stats.json` for some caches, whose names must differ. Each diagnosis covers the
/// time since its cache opened.
#[cfg(feature = "dashboard")]
pub fn json(caches: &[Stats]) -> Result<String> {
    check_names(caches.iter().map(|stats| &*stats.name))?;
    Ok(json::report(caches.iter().map(|stats| (stats, Past::default()))))
}

/// What an operator should know about a cache, the most urgent first. There is always one finding.
///
/// Counters are judged by their growth since `earlier`, or without it since the cache opened.
pub fn diagnose(now: &Stats, earlier: Option<&Stats>) -> Vec<Finding> {
    diagnosis::diagnose(now, Past { earlier, recent: earlier }, Process::read())
}

/// The name is all that tells caches apart in an output.
pub(crate) fn check_names<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    seen.try_reserve(names.size_hint().0).map_err(no_memory)?;
    names.find(|&name| !seen.insert(name)).map_or(Ok(()), |name| {
        let cause = message!("two caches that are shown together have the name {name:?}; give each its own `name`");
        Err(Error::InvalidSetting(cause))
    })
}
