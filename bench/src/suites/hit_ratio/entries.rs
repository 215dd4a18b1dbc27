//! Misses on recorded traces, against exact LRU at the same number of entries.

use anyhow::{Result, ensure};

use super::{COUNTING_SUBJECTS, PERCENTAGES, Replay, savings, summarise, trace};
use crate::harness::Table;
use crate::options::Options;

/// Below this, chance outweighs the policy.
const MIN_CAPACITY: usize = 200;

pub fn run(options: &Options) -> Result<()> {
    let traces = trace::read_all(options)?;
    let subjects = options.subjects(COUNTING_SUBJECTS)?;
    let (names, replays): (Vec<&str>, Vec<Replay>) = traces
        .iter()
        .flat_map(|trace| PERCENTAGES.map(|percent| (trace, trace.sizes.len() * percent / 100)))
        .filter(|&(_, capacity)| capacity >= MIN_CAPACITY)
        .map(|(trace, capacity)| (&*trace.name, Replay { requests: &trace.requests, capacity, warm_up: 0 }))
        .unzip();
    ensure!(!replays.is_empty(), "no trace has keys enough for a cache of {MIN_CAPACITY} entries");
    let results = Replay::misses(options, &subjects, &replays)?;

    let caption = "Percent fewer misses than exact LRU.";
    let mut table = Table::new("Hit ratio by trace", caption, ["Trace", "Entries", "LRU's miss ratio"]);
    table.and(&subjects).and(["S3-FIFO"]);
    let mut rows = Vec::new();
    for ((name, replay), (misses, lru)) in names.into_iter().zip(&replays).zip(results) {
        let savings = savings(&misses, lru);
        table
            .row([name])
            .and([replay.capacity.to_string(), format!("{:.4}", lru as f64 / replay.requests.len() as f64)])
            .and(savings.iter().map(|saving| format!("{saving:.1}")));
        rows.push((name, savings));
    }
    table.print();

    let caption = "Percent fewer misses than exact LRU, averaged within each trace and then across them.";
    let mut table = Table::new("Hit ratio", caption, ["Traces"]);
    summarise(options, table.and(&subjects).and(["S3-FIFO"]), &rows);
    table.print();
    Ok(())
}
