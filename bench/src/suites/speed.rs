//! The 17 throughput cells with 64-byte values.

use anyhow::Result;

use super::comparison::{Cell, compare};
use crate::options::Options;
use crate::subjects::Subject;
use crate::workload::Dataset;
use crate::workload::Pattern::{Batch, Get, Insert, Lookaside, Mixed, Overwrite};

pub fn run(options: &Options) -> Result<()> {
    let mut cells = cells();
    options.require_any(cells.iter().map(|cell| &cell.name))?;
    cells.retain(|cell| options.wants(&cell.name));
    let board = compare(options, &options.subjects(Subject::IN_PROCESS)?, &cells)?;
    board.print_speed("Speed with 64-byte values");
    board.print_misses("Speed with 64-byte values: misses");
    Ok(())
}

fn cells() -> Vec<Cell> {
    let mut cells = Vec::new();
    for (group, dataset) in [("small", Dataset::SMALL), ("large", Dataset::LARGE)] {
        let cell = |pattern, threads| Cell::new(group, dataset, pattern, threads);
        // Reads go first, while each cache is as the fill left it.
        cells.extend([cell(Get, 1), cell(Get, 2), cell(Batch, 1)]);
        cells.extend([cell(Mixed, 1), cell(Mixed, 2), cell(Overwrite, 1), cell(Overwrite, 2)]);
    }
    let full = |pattern, threads| Cell::new("full", Dataset::FULL, pattern, threads);
    cells.extend([full(Insert, 1), full(Insert, 2), full(Lookaside, 2)]);
    cells
}
