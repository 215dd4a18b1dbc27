//! The 17 throughput cells, and write latency.

use anyhow::Result;

use super::comparison::{Cell, compare};
use super::latency;
use crate::harness::{Target, geometric_mean, show_ratio};
use crate::options::Options;
use crate::subjects::Subject;
use crate::workload::Dataset;
use crate::workload::Pattern::{Batch, Get, Insert, Lookaside, Mixed, Overwrite};

pub fn run(options: &Options) -> Result<()> {
    let mut cells = cells();
    let all = cells.len();
    options.require_any(cells.iter().map(|cell| &*cell.name).chain([latency::CELL]))?;
    cells.retain(|cell| options.wants(&cell.name));

    let subjects = options.subjects(Subject::IN_PROCESS)?;
    let (mut table, ratios) = compare(options, "Speed", &subjects, &cells)?;
    if let Some(mean) = geometric_mean(ratios.iter().map(|&(_, ratio)| ratio)) {
        table
            .row([format!("Geometric mean of {}", ratios.len())])
            .and(subjects.iter().map(|_| ""))
            .and([show_ratio(Some(mean))])
            .and((ratios.len() == all).then(|| Target::AtLeast(2.0).judge(mean)));
    }
    table.print();

    if options.wants(latency::CELL) {
        latency::run(options)?;
    }
    Ok(())
}

fn cells() -> Vec<Cell> {
    let mut cells = Vec::new();
    for (group, dataset, batch_target) in [("small", Dataset::SMALL, 1.0), ("large", Dataset::LARGE, 4.0)] {
        let cell = |pattern, threads| Cell::new(group, dataset, pattern, threads);
        // Reads go first, while each cache is as the fill left it.
        cells.extend([cell(Get, 1), cell(Get, 2), Cell { target: batch_target, ..cell(Batch, 1) }]);
        cells.extend([cell(Mixed, 1), cell(Mixed, 2), cell(Overwrite, 1), cell(Overwrite, 2)]);
    }
    let full = |pattern, threads| Cell::new("full", Dataset::FULL, pattern, threads);
    cells.extend([full(Insert, 1), full(Insert, 2), full(Lookaside, 2)]);
    cells
}
