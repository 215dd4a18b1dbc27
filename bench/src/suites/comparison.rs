//! Times cells on each subject, and sets kvcache's figure against the best peer's.

use anyhow::{Context, Result, ensure};

use crate::harness::{Table, Target, highest, isolate, show_rate, show_ratio};
use crate::options::Options;
use crate::subjects::{Subject, abandon, own, peers};
use crate::workload::{Dataset, Pattern, Throughput, Traffic};

/// One pattern on one dataset, from some number of threads.
pub struct Cell {
    pub name: String,
    pub dataset: Dataset,
    pub pattern: Pattern,
    pub threads: usize,
    /// The least ratio to the best peer.
    pub target: f64,
}

impl Cell {
    pub fn new(group: &str, dataset: Dataset, pattern: Pattern, threads: usize) -> Self {
        let name = format!("{group}-{}-{threads}", pattern.name());
        Self { name, dataset, pattern, threads, target: 1.0 }
    }

    /// Whether every read should find its key.
    fn expects_hits(&self) -> bool {
        matches!(self.pattern, Pattern::Get | Pattern::Batch | Pattern::Mixed)
    }

    /// Whether `next` can run on the cache that this cell leaves, to save a fill.
    fn can_precede(&self, next: &Self) -> bool {
        let fills_itself = |cell: &Self| cell.pattern == Pattern::Lookaside;
        self.dataset == next.dataset && fills_itself(self) == fills_itself(next)
    }
}

/// Measures `cells`, and returns their table and each one's ratio to the best peer.
pub fn compare(options: &Options, title: &str, subjects: &[Subject], cells: &[Cell]) -> Result<(Table, Vec<f64>)> {
    let mut table = Table::new(title, "Millions of keys a second. A cell's name ends in its threads.", ["Cell"]);
    table.and(subjects).and(["÷ best peer", "Target"]);
    let mut ratios = Vec::new();
    for group in cells.chunk_by(Cell::can_precede) {
        let columns = measure_group(options, subjects, group)?;
        for (row, cell) in group.iter().enumerate() {
            let rates: Vec<f64> = columns.iter().map(|column| column[row].rate).collect();
            let ratio = own(subjects, &rates).zip(highest(peers(subjects, &rates)));
            let ratio = ratio.map(|(own, best)| own / best);
            table
                .row([&cell.name])
                .and(columns.iter().map(|column| show(cell, column[row])))
                .and([show_ratio(ratio), Target::AtLeast(cell.target).judge(ratio)]);
            ratios.extend(ratio);
        }
    }
    Ok((table, ratios))
}

/// Each subject's results for cells that share a cache.
fn measure_group(options: &Options, subjects: &[Subject], cells: &[Cell]) -> Result<Vec<Vec<Throughput>>> {
    let plans = cells
        .chunk_by(|cell, next| cell.pattern == next.pattern)
        .map(|cells| Ok((Traffic::new(cells[0].pattern, cells[0].dataset)?, cells)))
        .collect::<Result<Vec<_>>>()?;
    let measure = |subject: Subject| {
        let cache = subject.open(options, cells[0].dataset.setup())?;
        plans[0].0.prepare(&*cache)?;
        let mut results = Vec::new();
        for (traffic, cells) in &plans {
            for cell in *cells {
                let result = traffic.measure(options, &*cache, cell.threads).context(cell.name.clone())?;
                let lost_keys = cell.expects_hits() && result.missed > 0.0;
                ensure!(!(lost_keys && subject == Subject::Kvcache), "{}: keys that fit were lost", cell.name);
                results.push(result);
            }
        }
        abandon(cache);
        Ok(results)
    };
    subjects.iter().map(|&subject| isolate(|| measure(subject)).context(subject)).collect()
}

fn show(cell: &Cell, Throughput { rate, missed }: Throughput) -> String {
    let rate = show_rate(rate);
    // A miss is cheaper than a hit here, so a figure with many needs its note.
    if cell.pattern != Pattern::Miss && missed >= 0.005 {
        format!("({:.0}% miss) {rate}", 100.0 * missed)
    } else {
        rate
    }
}
