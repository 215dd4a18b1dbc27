//! The suites. To add one, write a file with a `run` and give it a row in [`SUITES`].

mod comparison;
mod compression;
mod dashboard;
mod expiry;
mod hit_ratio;
mod interfaces;
mod latency;
mod memory;
mod near;
mod persistence;
mod scoreboard;
mod service;
mod speed;
mod varied;
mod wide;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::options::Options;

#[rustfmt::skip]
const SUITES: &[Suite] = &[
    by_default("service", service::run, "traffic shaped like production clusters, beside peers in the same memory"),
    by_default("varied", varied::run, "throughput of a full cache whose values vary in size"),
    by_default("speed", speed::run, "throughput with 64-byte values"),
    by_default("latency", latency::run, "the slowest writes, beside the peers"),
    by_default("hit-synthetic", hit_ratio::synthetic::run, "misses under steady popularity, and as the working set moves"),
    by_default("memory", memory::run, "overhead an entry, and resident memory against the limit"),
    by_default("compression", compression::run, "what compressing cold values gains and costs, on Debian's package records"),
    by_default("expiry", expiry::run, "how soon dead keys go, and how exact LRU is"),
    by_default("persistence", persistence::run, "saving and loading beside Valkey, and what a log or a feed costs writers"),
    by_default("near", near::run, "the near cache, in front of Valkey"),
    by_default("interfaces", interfaces::run, "C and C++ against the Rust crate"),
    on_request("dashboard", dashboard::run, "what polling the dashboard costs the cache"),
    on_request("hit-ratio", hit_ratio::entries::run, "misses on the traces in --traces, under a limit in entries"),
    on_request("hit-memory", hit_ratio::memory::run, "the same with sizes, beside peers in the same memory"),
    on_request("wide", wide::run, "every call and policy, and extremes of size and threads"),
];

type Run = fn(&Options) -> Result<()>;

pub struct Suite {
    pub name: &'static str,
    pub run: Run,
    about: &'static str,
    is_default: bool,
}

const fn by_default(name: &'static str, run: Run, about: &'static str) -> Suite {
    Suite { name, run, about, is_default: true }
}

const fn on_request(name: &'static str, run: Run, about: &'static str) -> Suite {
    Suite { name, run, about, is_default: false }
}

pub fn parser() -> PossibleValuesParser {
    PossibleValuesParser::new(SUITES.iter().map(|suite| {
        let mark = if suite.is_default { " (default)" } else { "" };
        PossibleValue::new(suite.name).help(format!("{}{mark}", suite.about))
    }))
}

/// The suites that are named or, if none is, the default ones.
pub fn chosen(names: &[String]) -> impl Iterator<Item = &'static Suite> {
    SUITES.iter().filter(move |suite| match names {
        [] => suite.is_default,
        _ => names.iter().any(|name| name == suite.name),
    })
}
