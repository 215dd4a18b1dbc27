//! The slowest writes, as a cache grows from empty and then starts to evict.

use std::time::Instant;

use anyhow::{Context, Result};

use super::varied;
use crate::harness::{MIB, Spread, Table, isolate, lowest, show_rate};
use crate::options::Options;
use crate::subjects::{Setup, Subject, abandon, own, peers};
use crate::workload::{Keys, Model, Player, Script, Shape, Sizes};

const LIMIT: usize = 256 * MIB;
const MAX_WRITES: usize = 5_000_000;
/// Large values are written until they have taken this many times the limit: enough writes for a p99.99.
const MAX_TURNOVERS: usize = 16;
const QUANTILES: [(&str, f64); 3] = [("median", 0.5), ("p99.99", 0.9999), ("slowest", 1.0)];

/// Microseconds at each of [`QUANTILES`].
type Times = [f64; QUANTILES.len()];

pub fn run(options: &Options) -> Result<()> {
    let mut cells = vec![("64b", Sizes::fixed(64))];
    cells.extend(varied::SIZES);
    options.require_any(cells.iter().map(|cell| cell.0))?;
    cells.retain(|cell| options.wants(cell.0));
    let subjects = options.subjects(Subject::IN_PROCESS)?;

    let caption = "Microseconds a write of a new key, from empty at a 256 MiB limit.";
    let mut table = Table::new("Write latency", caption, ["Cell", "Write"]);
    table.and(&subjects).and(["÷ best peer"]);
    for (name, sizes) in cells {
        let script = Script::new(Model { key_len: Shape::USUAL.key_len, sizes, keys: Keys::New }, LIMIT)?;
        let run = |_| subjects.iter().map(|&subject| best_times(options, subject, &script)).collect();
        let runs: Vec<Vec<Times>> = (0..options.repeat.get()).map(run).collect::<Result<_>>().context(name)?;
        for (row, (quantile, _)) in QUANTILES.into_iter().enumerate() {
            let runs: Vec<Vec<f64>> = runs.iter().map(|run| run.iter().map(|times| times[row]).collect()).collect();
            let medians = (0..subjects.len()).filter_map(|subject| Spread::of(runs.iter().map(|run| run[subject])));
            let ratios = runs.iter().filter_map(|run| Some(own(&subjects, run)? / lowest(peers(&subjects, run))?));
            table.row([name, quantile]).and(medians.map(|times| show_rate(times.median))).and(Spread::of(ratios));
        }
    }
    table.print();
    Ok(())
}

fn best_times(options: &Options, subject: Subject, script: &Script) -> Result<Times> {
    let mut best = [f64::INFINITY; QUANTILES.len()];
    for _ in 0..options.runs.get() {
        let run = isolate(|| measure(options, subject, script)).context(subject)?;
        best = std::array::from_fn(|row| best[row].min(run[row]));
    }
    Ok(best)
}

fn measure(options: &Options, subject: Subject, script: &Script) -> Result<Times> {
    // Not zeros, whose pages would be faulted in between the writes.
    let mut times = vec![f32::MAX; MAX_WRITES.min(MAX_TURNOVERS * LIMIT / script.mean_payload())];
    let cache = subject.open(options, Setup::for_speed(LIMIT, script.mean_payload()))?;
    let mut player = Player::new(script);
    for times in times.chunks_mut(crate::workload::BLOCK_LEN) {
        player.advance();
        for (time, (key, value)) in times.iter_mut().zip(player.entries()) {
            let start = Instant::now();
            cache.set(key, value)?;
            *time = start.elapsed().as_secs_f32();
        }
    }
    abandon(cache);
    Ok(QUANTILES.map(|(_, quantile)| {
        let rank = ((times.len() - 1) as f64 * quantile) as usize;
        1e6 * f64::from(*times.select_nth_unstable_by(rank, f32::total_cmp).1)
    }))
}
