//! Looks for slow corners, away from the cells that kvcache is tuned on.

mod calls;
mod policies;

use anyhow::Result;

use super::comparison::{Cell, compare};
use crate::harness::{GIB, MIB, Table, show_ratio};
use crate::options::Options;
use crate::subjects::Subject;
use crate::workload::Pattern::{Batch, Get, Insert, Lookaside, Miss, Mixed, Overwrite};
use crate::workload::{Dataset, Shape};

/// With the two peers that lead the `speed` suite's cells.
const SUBJECTS: &[Subject] = &[Subject::Kvcache, Subject::QuickCache, Subject::Segcache];
const WORST_SHOWN: usize = 10;

pub fn run(options: &Options) -> Result<()> {
    let mut cells = cells();
    let names = cells.iter().map(|cell| cell.name.clone());
    options.require_any(names.chain(policies::cells()).chain(calls::cells()))?;
    cells.retain(|cell| options.wants(&cell.name));

    let board = compare(options, &options.subjects(SUBJECTS)?, &cells)?;
    board.print_speed("Sizes and threads");
    board.print_misses("Sizes and threads: misses");
    policies::run(options)?;
    calls::run(options)?;

    let mut ratios: Vec<_> = board.ratios().collect();
    ratios.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut table = Table::new("Worst gaps", "The cells where kvcache compares least well.", ["Cell", "÷ best peer"]);
    for (cell, ratio) in ratios.into_iter().take(WORST_SHOWN) {
        table.row([cell.into(), show_ratio(Some(ratio))]);
    }
    table.print();
    Ok(())
}

fn cells() -> Vec<Cell> {
    let mut cells = Vec::new();
    let mut add = |group: &str, dataset, patterns: &[_], threads: &[usize]| {
        for &pattern in patterns {
            cells.extend(threads.iter().map(|&threads| Cell::new(group, dataset, pattern, threads)));
        }
    };
    for len in [8, 40, 200, 1000] {
        let dataset = Dataset { shape: Shape::fixed(len, 64), ..Dataset::SMALL };
        add(&format!("key-{len}b"), dataset, &[Get, Miss, Overwrite], &[1]);
    }
    for len in [0, 512, 4096, 65_536, 1_000_000] {
        let shape = Shape::fixed(20, len);
        let limit = 128 * MIB;
        let fitting = (limit / shape.mean_payload()) as u32;
        let fits = Dataset { shape, entries: (fitting / 4).min(Dataset::SMALL.entries), limit };
        add(&format!("value-{len}b"), fits, &[Get, Batch, Overwrite], &[1]);
        if len > 0 {
            add(&format!("value-{len}b"), Dataset { entries: 2 * fitting, ..fits }, &[Insert], &[1, 2]);
        }
    }
    add("threads-onekey", Dataset { entries: 1, ..Dataset::SMALL }, &[Get, Overwrite], &[1, 2, 64]);
    add("threads-small", Dataset::SMALL, &[Get, Mixed, Overwrite], &[4, 16, 64]);
    add("threads-full", Dataset::FULL, &[Insert, Lookaside], &[4, 16, 64]);
    add("large", Dataset::LARGE, &[Miss], &[1, 2]);
    add("huge", Dataset::usual(30_000_000, 5 * GIB), &[Get, Batch, Miss, Mixed, Overwrite], &[1]);
    cells
}
