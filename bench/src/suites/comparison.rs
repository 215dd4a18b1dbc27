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

/// A cell's name, and kvcache's speed over the best peer's.
pub type Ratio<'a> = (&'a str, f64);

/// Measures `cells`, and returns their table and the ratios that could be taken.
pub fn compare<'a>(
    options: &Options,
    title: &str,
    subjects: &[Subject],
    cells: &'a [Cell],
) -> Result<(Table, Vec<Ratio<'a>>)> {
    let mut table = Table::new(title, "Millions of keys a second. A cell's name ends in its threads.", ["Cell"]);
    table.and(subjects).and(["÷ best peer", "Target"]);
    let mut ratios = Vec::new();
    for group in cells.chunk_by(Cell::can_precede) {
        let columns = measure_group(options, subjects, group)?;
        for (row, cell) in group.iter().enumerate() {
            let results: Vec<_> = columns.iter().map(|column| column.get(row).copied()).collect();
            let best = highest(peers(subjects, &results).flatten().map(|result| result.rate));
            let ratio = own(subjects, &results).flatten().zip(best).map(|(own, best)| own.rate / best);
            table
                .row([&cell.name])
                .and(results.iter().map(|&result| show(cell, result)))
                .and([show_ratio(ratio), Target::AtLeast(cell.target).judge(ratio)]);
            ratios.extend(ratio.map(|ratio| (&*cell.name, ratio)));
        }
    }
    Ok((table, ratios))
}

/// Each subject's results for cells that share a cache; none from a peer that fails.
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
    let column = |&subject| match isolate(|| measure(subject)).context(subject) {
        Err(error) if subject != Subject::Kvcache => {
            eprintln!("{}: {error:#}", cells[0].name);
            Ok(Vec::new())
        }
        results => results,
    };
    subjects.iter().map(column).collect()
}

fn show(cell: &Cell, result: Option<Throughput>) -> String {
    let Some(Throughput { rate, missed }) = result else { return "(failed)".into() };
    let rate = show_rate(rate);
    // A miss is cheaper than a hit here, so a figure with many needs its note.
    if cell.pattern != Pattern::Miss && missed >= 0.005 {
        format!("({:.0}% miss) {rate}", 100.0 * missed)
    } else {
        rate
    }
}
