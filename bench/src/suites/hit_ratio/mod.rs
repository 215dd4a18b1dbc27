//! How often each cache misses: on recorded traces, bounded by entries or by memory, and on synthetic traffic.

pub mod entries;
pub mod memory;
mod references;
pub mod synthetic;
mod trace;

use anyhow::{Context, Result};

use crate::harness::{Table, isolate_each, lowest, mean};
use crate::options::Options;
use crate::subjects::{Setup, Subject, abandon};
use crate::workload::{Block, Shape};

/// Those that can be bounded by a number of entries.
const COUNTING_SUBJECTS: &[Subject] = &[Subject::Kvcache, Subject::QuickCache, Subject::Moka];
/// Capacities, in percent of what a trace's distinct keys would take.
const PERCENTAGES: [usize; 4] = [1, 5, 10, 25];

/// Requests, at one capacity in entries. Ids count up from 0.
struct Replay<'a> {
    requests: &'a [u32],
    capacity: usize,
    /// Misses among this many first requests are not counted.
    warm_up: usize,
}

impl Replay<'_> {
    /// For each replay, the misses of each subject and then those of S3-FIFO; and apart from them, exact LRU's.
    fn misses(options: &Options, subjects: &[Subject], replays: &[Self]) -> Result<Vec<(Vec<usize>, usize)>> {
        let jobs: Vec<_> = replays.iter().flat_map(|replay| subjects.iter().map(move |&it| (it, replay))).collect();
        let misses = isolate_each(&jobs, |&(subject, replay)| replay.on(options, subject).context(subject))?;
        let rows = replays.iter().zip(misses.chunks(subjects.len())).map(|(replay, misses)| {
            let count = |missed: Vec<bool>| missed[replay.warm_up..].iter().filter(|&&missed| missed).count();
            let s3_fifo = count(references::s3_fifo(replay.requests, replay.capacity));
            ([misses, &[s3_fifo]].concat(), count(references::lru(replay.requests, replay.capacity)))
        });
        Ok(rows.collect())
    }

    fn on(&self, options: &Options, subject: Subject) -> Result<usize> {
        // All entries are alike, since their sizes play no part.
        const SHAPE: Shape = Shape::fixed(8, 8);
        let cache = subject.open(options, Setup::Entries(self.capacity))?;
        let (mut block, mut buffer) = (Block::new(SHAPE), [0; SHAPE.max_value_len]);
        let mut misses = 0;
        let (warming, counted) = self.requests.split_at(self.warm_up);
        for requests in [warming, counted] {
            misses = 0;
            block
                .stream(requests.iter().copied(), |block| cache.look_aside(block, &mut buffer).map(|n| misses += n))?;
        }
        abandon(cache);
        Ok(misses)
    }
}

/// The percentage of `baseline`'s misses that each of `misses` avoids.
fn savings(misses: &[usize], baseline: usize) -> Vec<f64> {
    misses.iter().map(|&misses| 100.0 * (1.0 - misses as f64 / baseline as f64)).collect()
}

/// Adds the averages and the worst of `cells`, which are each a trace's name and a saving for each column.
fn summarise(options: &Options, table: &mut Table, cells: &[(&str, Vec<f64>)]) {
    let columns = cells.first().map_or(0, |(_, savings)| savings.len());
    let mut row = |label, figure: &dyn Fn(usize) -> Option<f64>| {
        if let Some(figures) = (0..columns).map(figure).collect::<Option<Vec<f64>>>() {
            table.row([label]).and(figures.iter().map(|figure| format!("{figure:.2}")));
        }
    };
    let average = |column: usize, counts: &dyn Fn(&str) -> bool| {
        let traces = cells.chunk_by(|cell, next| cell.0 == next.0).filter(|trace| counts(trace[0].0));
        mean(traces.filter_map(|trace| mean(trace.iter().map(|cell| cell.1[column]))))
    };
    row("All", &|column| average(column, &|_| true));
    row("Application", &|column| average(column, &|name| options.application.iter().any(|chosen| chosen == name)));
    row("Worst cell", &|column| lowest(cells.iter().map(|cell| cell.1[column])));
}
