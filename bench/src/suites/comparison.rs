//! Times patterns of requests on datasets of one shape, for each subject.

use anyhow::{Context, Result, ensure};

use super::scoreboard::{Row, Scoreboard, unless_peer_fails};
use crate::harness::isolate;
use crate::options::Options;
use crate::subjects::{Subject, abandon};
use crate::workload::{Dataset, Pattern, Throughput, Traffic};

/// One pattern on one dataset, from some number of threads.
pub struct Cell {
    pub name: String,
    pub dataset: Dataset,
    pub pattern: Pattern,
    pub threads: usize,
}

impl Cell {
    pub fn new(group: &str, dataset: Dataset, pattern: Pattern, threads: usize) -> Self {
        let name = format!("{group}-{}-{threads}", pattern.name());
        Self { name, dataset, pattern, threads }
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

pub fn compare(options: &Options, subjects: &[Subject], cells: &[Cell]) -> Result<Scoreboard> {
    Scoreboard::measure(options, subjects, cells.iter().map(|cell| cell.name.clone()), || {
        let mut rows: Vec<Row> = Vec::new();
        for group in cells.chunk_by(Cell::can_precede) {
            let columns = measure_group(options, subjects, group)?;
            rows.extend((0..group.len()).map(|row| columns.iter().map(|column| column.get(row).copied()).collect()));
        }
        Ok(rows)
    })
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
    let column = |&subject| unless_peer_fails(&cells[0].name, subject, isolate(|| measure(subject)));
    subjects.iter().map(|subject| Ok(column(subject)?.unwrap_or_default())).collect()
}
