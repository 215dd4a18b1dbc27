//! The slowest writes, as a cache grows from empty and then starts to evict.

use std::time::Instant;

use anyhow::{Context, Result};

use crate::harness::{MIB, Table, Target, isolate, lowest, show_rate, show_ratio};
use crate::options::Options;
use crate::subjects::{Subject, abandon, own, peers};
use crate::workload::{Block, Dataset};

pub const CELL: &str = "latency";

const WRITES: Dataset = Dataset::usual(5_000_000, 256 * MIB);
/// Each row's name, its quantile, and the most it may be of the best peer's.
const ROWS: [(&str, f64, Option<f64>); 3] =
    [("median", 0.5, None), ("p99.99", 0.9999, Some(1.0)), ("slowest", 1.0, Some(0.1))];

pub fn run(options: &Options) -> Result<()> {
    let subjects = options.subjects(Subject::IN_PROCESS)?;
    let mut columns = Vec::new();
    for &subject in &subjects {
        let mut best = [f64::INFINITY; ROWS.len()];
        for _ in 0..options.runs.get() {
            let run = isolate(|| measure(options, subject)).context(subject)?;
            best = std::array::from_fn(|row| best[row].min(run[row]));
        }
        columns.push(best);
    }

    let caption = "Microseconds a write, over 5 million new keys from empty at a 256 MiB limit.";
    let mut table = Table::new("Write latency", caption, ["Write"]);
    table.and(&subjects).and(["÷ best peer", "Target"]);
    for (row, (name, _, target)) in ROWS.into_iter().enumerate() {
        let times: Vec<f64> = columns.iter().map(|column| column[row]).collect();
        let ratio = own(&subjects, &times).zip(lowest(peers(&subjects, &times)));
        let ratio = ratio.map(|(own, best)| own / best);
        table
            .row([name])
            .and(times.into_iter().map(show_rate))
            .and([show_ratio(ratio)])
            .and(target.map(|target| Target::AtMost(target).judge(ratio)));
    }
    table.print();
    Ok(())
}

/// Microseconds at each of [`ROWS`].
fn measure(options: &Options, subject: Subject) -> Result<[f64; ROWS.len()]> {
    // Not zeros, whose pages would be faulted in between the writes.
    let mut times = vec![f32::MAX; WRITES.entries as usize];
    let cache = subject.open(options, WRITES.setup())?;
    Block::new(WRITES.shape).stream(0..WRITES.entries, |block| {
        for request in block.requests() {
            let start = Instant::now();
            cache.set(request.key, request.value)?;
            times[request.id as usize] = start.elapsed().as_secs_f32();
        }
        Ok(())
    })?;
    abandon(cache);
    Ok(ROWS.map(|(_, quantile, _)| {
        let rank = ((times.len() - 1) as f64 * quantile) as usize;
        1e6 * f64::from(*times.select_nth_unstable_by(rank, f32::total_cmp).1)
    }))
}
