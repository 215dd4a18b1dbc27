//! Measures kvcache beside other caches, and prints Markdown.
//!
//! `suites` decide what to measure, `workload` makes the requests, `subjects`
//! serve them, and `harness` times, isolates and reports. The method is in
//! `docs/benchmarks.md`.

mod harness;
mod options;
mod subjects;
mod suites;
mod workload;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::harness::isolate;
use crate::options::Options;

/// The peers' allocator. kvcache's library brings its own.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    let options = Options::parse();
    for suite in suites::chosen(&options.suites) {
        let start = Instant::now();
        // Pages that one suite leaves behind would blur the next one's figures.
        if let Err(error) = isolate(|| (suite.run)(&options)) {
            eprintln!("{}: {error:#}", suite.name);
            return ExitCode::FAILURE;
        }
        eprintln!("{} took {:.0?}", suite.name, start.elapsed());
    }
    ExitCode::SUCCESS
}
