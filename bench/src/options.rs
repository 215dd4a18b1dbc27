//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::subjects::Subject;
use crate::suites;

/// Measures kvcache beside other caches, and prints Markdown.
#[derive(Clone, Parser)]
pub struct Options {
    /// The suites to run; without one, those marked "default"
    #[arg(value_parser = suites::parser())]
    pub suites: Vec<String>,

    /// Only the cells whose names have all the words of one of these patterns:
    /// `small`, `get-2`, `large-batch,c52`
    #[arg(long, value_delimiter = ',')]
    cells: Vec<String>,

    /// Only these caches
    #[arg(long, value_delimiter = ',')]
    subjects: Vec<Subject>,

    /// The shared library to measure
    #[arg(long, env = "KVCACHE_LIBRARY", default_value = "target/release/libkvcache.so")]
    pub library: PathBuf,

    /// Further settings for kvcache, such as "maxmemory-policy allkeys-lru"
    #[arg(long, default_value = "", hide_default_value = true)]
    pub config: String,

    /// The length of one timed run
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "0.3", value_parser = seconds)]
    pub duration: Duration,

    /// Timed runs of each cell; the best counts
    #[arg(long, default_value = "2")]
    pub runs: NonZeroUsize,

    /// service, varied, speed, latency, wide: whole runs; tables give the median, and the range of each ratio
    #[arg(long, value_name = "N", default_value = "1")]
    pub repeat: NonZeroUsize,

    /// service: keep the limits that gave the peers equal memory in this file, so that the next run needs fewer trials
    #[arg(long, value_name = "FILE", env = "KVCACHE_PEER_LIMITS")]
    pub peer_limits: Option<PathBuf>,

    /// memory: draw resident memory over `shift` into this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,

    /// compression: a file of values, one a line, instead of what `apt-cache dumpavail` prints
    #[arg(long, value_name = "FILE")]
    pub values: Option<PathBuf>,

    /// interfaces: where its three programs are
    #[arg(long, value_name = "DIR", env = "KVCACHE_INTERFACES", default_value = "target/programs/bench/interfaces")]
    pub interfaces: PathBuf,

    /// hit-ratio, hit-memory: the directory of NAME.txt or NAME.txt.xz traces
    #[arg(long, value_name = "DIR", required_if_eq_any([("suites", "hit-ratio"), ("suites", "hit-memory")]))]
    pub traces: Option<PathBuf>,

    /// hit-ratio, hit-memory: the traces that are also averaged as application traces
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "cdn-adaptsize,corda,llm-conv,oltp,orm-busy,web07"
    )]
    pub application: Vec<String>,
}

impl Options {
    /// Whether `--cells` asks for the cell called `name`.
    pub fn wants(&self, name: &str) -> bool {
        let has = |word| name.split('-').any(|own| own == word);
        self.cells.is_empty() || self.cells.iter().any(|pattern| pattern.split('-').all(has))
    }

    /// Refuses a `--cells` that would leave a suite with nothing to do.
    pub fn require_any<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> Result<()> {
        let names: Vec<String> = names.into_iter().map(|name| name.as_ref().into()).collect();
        ensure!(names.iter().any(|name| self.wants(name)), "--cells matches none of: {}", names.join(", "));
        Ok(())
    }

    /// Those of a suite's subjects that `--subjects` asks for.
    pub fn subjects(&self, of_suite: &[Subject]) -> Result<Vec<Subject>> {
        let mut chosen = of_suite.to_vec();
        chosen.retain(|subject| self.subjects.is_empty() || self.subjects.contains(subject));
        ensure!(!chosen.is_empty(), "--subjects leaves no cache to measure");
        Ok(chosen)
    }
}

fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!duration.is_zero(), "a run needs some time");
    Ok(duration)
}
