//! Traffic shaped like ten of Twitter's production clusters, with every subject in the same resident memory.
//!
//! Four numbers of each cluster are published: twitter/cache-trace, CC BY 4.0, from Yang, Yue and Rashmi, "A large
//! scale analysis of hundreds of in-memory cache clusters at Twitter", OSDI 2020. The rest is our model.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use anyhow::{Context, Result};

use super::scoreboard::{Row, Scoreboard, show_progress, unless_peer_fails};
use crate::harness::{MIB, Spread, Table};
use crate::options::Options;
use crate::subjects::{Budget, Goal, Subject};
use crate::workload::{Keys, Model, Script, Sizes};

/// segcache's fastest policy depends on the traffic.
const SUBJECTS: &[Subject] = &[
    Subject::Kvcache,
    Subject::QuickCache,
    Subject::Segcache,
    Subject::SegcacheMerge,
    Subject::SegcacheS3fifo,
    Subject::Foyer,
    Subject::Moka,
];
const LIMIT: usize = 128 * MIB;
/// All keys and values would take this many times the limit.
const TIMES_LIMIT: usize = 4;
const SIZE_SIGMA: f64 = 0.8;

/// Each cluster's number, key bytes, mean value bytes, share of writes and Zipf exponent.
const CLUSTERS: [(u32, usize, f64, f64, f64); 10] = [
    (4, 67, 2439.0, 0.07, 1.10),
    (7, 17, 1936.0, 0.18, 1.07),
    (12, 44, 1030.0, 0.80, 0.30),
    (14, 96, 414.0, 0.13, 1.30),
    (19, 42, 101.0, 0.25, 0.74),
    (27, 66, 8.0, 0.15, 1.07),
    (29, 36, 799.0, 0.13, 1.23),
    (34, 33, 322.0, 0.06, 1.14),
    (40, 44, 155.0, 0.50, 0.86),
    (52, 20, 273.0, 0.06, 1.21),
];

struct Cell {
    name: String,
    cluster: u32,
    model: Model,
    threads: usize,
}

/// The memory that the subjects were given.
#[derive(Default)]
struct Memory {
    /// By cell and subject, the last limit that fitted, as a share of the resident memory that it gave.
    shares: BTreeMap<String, f64>,
    /// Resident MiB in every cell.
    resident: HashMap<Subject, Vec<f64>>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut cells = cells();
    options.require_any(cells.iter().map(|cell| &cell.name))?;
    cells.retain(|cell| options.wants(&cell.name));
    let subjects = options.subjects(SUBJECTS)?;

    let mut memory = Memory::default();
    if let Some(path) = options.peer_limits.as_ref().filter(|path| path.exists()) {
        memory.shares = serde_json::from_slice(&fs::read(path)?).with_context(|| path.display().to_string())?;
    }
    let board = Scoreboard::measure(options, &subjects, cells.iter().map(|cell| cell.name.clone()), || {
        let mut rows = Vec::new();
        for cells in cells.chunk_by(|cell, next| cell.cluster == next.cluster) {
            let script = Script::new(cells[0].model, LIMIT)?;
            for cell in cells {
                rows.push(measure(options, &subjects, cell, &script, &mut memory)?);
            }
        }
        Ok(rows)
    })?;
    if let Some(path) = &options.peer_limits {
        fs::write(path, serde_json::to_vec(&memory.shares)?).with_context(|| path.display().to_string())?;
    }
    board.print_speed("Service");
    board.print_misses("Service: misses");

    let caption = "MiB when the timing starts: the median of the cells, and their range.";
    let mut table = Table::new("Service: resident memory", caption, ["Subject", "Resident"]);
    for subject in &subjects {
        table.row([subject]).and(Spread::of(memory.resident.remove(subject).unwrap_or_default()));
    }
    table.print();
    Ok(())
}

fn cells() -> Vec<Cell> {
    let cells = CLUSTERS.map(|(cluster, key_len, mean_value_len, writes, skew)| {
        let sizes = Sizes::with_mean(mean_value_len, SIZE_SIGMA);
        let model = Model { key_len, sizes, keys: Keys::Zipf { skew, times_limit: TIMES_LIMIT, writes } };
        [1, 2].map(|threads| Cell { name: format!("c{cluster}-{threads}"), cluster, model, threads })
    });
    cells.into_iter().flatten().collect()
}

fn measure(options: &Options, subjects: &[Subject], cell: &Cell, script: &Script, memory: &mut Memory) -> Result<Row> {
    // kvcache goes first, and what it takes is what the peers get.
    let mut bytes = LIMIT;
    let mut row = Row::new();
    for &subject in subjects {
        let name = |threads| format!("c{}-{threads} {subject}", cell.cluster);
        let share = memory.shares.get(&name(cell.threads)).or(memory.shares.get(&name(1)));
        let fitted = Budget { subject, goal: Goal::Speed, bytes, mean_payload: script.mean_payload() }.fit(
            options,
            share.map(|share| (share * Budget::aim(bytes)) as usize),
            |cache| script.prepare(cache, cell.threads),
            |cache, ()| script.measure(options, cache, cell.threads),
        );
        let fitted = unless_peer_fails(&cell.name, subject, fitted)?;
        if let Some(fitted) = &fitted {
            memory.shares.insert(name(cell.threads), fitted.limit as f64 / fitted.resident as f64);
            memory.resident.entry(subject).or_default().push(fitted.resident as f64 / MIB as f64);
            if subject == Subject::Kvcache {
                bytes = fitted.resident;
            }
        }
        row.push(fitted.map(|fitted| fitted.result));
    }
    show_progress(&cell.name, subjects, &row);
    Ok(row)
}
