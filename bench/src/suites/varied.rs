//! A full cache of values whose sizes vary, with every subject at the same nominal limit.

use anyhow::Result;

use super::scoreboard::{Row, Scoreboard, show_progress, unless_peer_fails};
use crate::harness::{MIB, isolate};
use crate::options::Options;
use crate::subjects::{Setup, Subject, abandon};
use crate::workload::shift::{PHASES, Shift};
use crate::workload::{Dataset, Keys, Model, Pattern, Script, Shape, Sizes, Throughput, Traffic};

const LIMIT: usize = 128 * MIB;
pub const SIZES: [(&str, Sizes); 3] = [
    ("small", Sizes { median: 40.0, sigma: 0.8 }),
    ("medium", Sizes { median: 200.0, sigma: 1.2 }),
    ("large", Sizes { median: 6000.0, sigma: 1.0 }),
];
const PATTERNS: [(&str, Keys); 3] = [
    ("insert", Keys::New),
    ("lookaside", Keys::Zipf { skew: 0.9, times_limit: 10, writes: 0.0 }),
    ("rewrite", Keys::Zipf { skew: 0.9, times_limit: 10, writes: 0.25 }),
];

/// Cells that share what is prepared for them. Each has a name, and a number that the workload explains.
struct Group {
    workload: Workload,
    cells: Vec<(String, usize)>,
}

#[derive(Clone, Copy)]
enum Workload {
    /// A cell's number is its threads.
    Scripted(Model),
    /// A cell's number is its phase.
    Shift,
    AbsentKeys,
}

pub fn run(options: &Options) -> Result<()> {
    let mut groups = groups();
    let names = |groups: &[Group]| -> Vec<String> {
        groups.iter().flat_map(|group| &group.cells).map(|(name, _)| name.clone()).collect()
    };
    options.require_any(names(&groups))?;
    groups.iter_mut().for_each(|group| group.cells.retain(|(name, _)| options.wants(name)));
    groups.retain(|group| !group.cells.is_empty());
    let subjects = options.subjects(Subject::IN_PROCESS)?;

    let board = Scoreboard::measure(options, &subjects, names(&groups), || {
        let mut rows = Vec::new();
        for Group { workload, cells } in &groups {
            rows.extend(match *workload {
                Workload::Scripted(model) => scripted(options, &subjects, model, cells)?,
                Workload::Shift => shift(options, &subjects, cells)?,
                Workload::AbsentKeys => vec![absent_keys(options, &subjects, &cells[0].0)?],
            });
        }
        Ok(rows)
    })?;
    board.print_speed("Varied sizes");
    board.print_misses("Varied sizes: misses");
    Ok(())
}

fn groups() -> Vec<Group> {
    let scripted = |name: String, sizes, keys, threads: &[usize]| Group {
        workload: Workload::Scripted(Model { key_len: Shape::USUAL.key_len, sizes, keys }),
        cells: threads.iter().map(|&threads| (format!("{name}-{threads}"), threads)).collect(),
    };
    let mut groups = Vec::new();
    for (size_name, sizes) in SIZES {
        groups.extend(PATTERNS.map(|(pattern, keys)| scripted(format!("{size_name}-{pattern}"), sizes, keys, &[1, 2])));
    }
    groups.extend([512, 4096, 60_000].map(|len| scripted(format!("fixed-{len}b"), Sizes::fixed(len), Keys::New, &[1])));
    let growing = (1..PHASES.len()).filter(|&phase| PHASES[phase] > PHASES[phase - 1]);
    let cells = growing.map(|phase| (format!("shift-{}b-1", PHASES[phase]), phase)).collect();
    groups.push(Group { workload: Workload::Shift, cells });
    groups.push(Group { workload: Workload::AbsentKeys, cells: vec![("absent-1".into(), 1)] });
    groups
}

/// Runs `measure` for each subject in a process of its own.
fn row(subjects: &[Subject], cell: &str, measure: impl Fn(Subject) -> Result<Throughput>) -> Result<Row> {
    let results = subjects.iter().map(|&subject| unless_peer_fails(cell, subject, isolate(|| measure(subject))));
    results.collect::<Result<_>>().inspect(|row| show_progress(cell, subjects, row))
}

fn scripted(options: &Options, subjects: &[Subject], model: Model, cells: &[(String, usize)]) -> Result<Vec<Row>> {
    let script = Script::new(model, LIMIT)?;
    let measure = |subject: Subject, threads| {
        let cache = subject.open(options, Setup::for_speed(LIMIT, script.mean_payload()))?;
        script.prepare(&*cache, threads)?;
        let result = script.measure(options, &*cache, threads);
        abandon(cache);
        result
    };
    cells.iter().map(|(name, threads)| row(subjects, name, |subject| measure(subject, *threads))).collect()
}

fn shift(options: &Options, subjects: &[Subject], cells: &[(String, usize)]) -> Result<Vec<Row>> {
    let phases = 1 + cells.iter().map(|&(_, phase)| phase).max().unwrap_or_default();
    let one_run = |subject: Subject| -> Result<Vec<f64>> {
        let mut shift = Shift::new(LIMIT);
        let cache = subject.open(options, Setup::for_speed(LIMIT, Shift::FIRST_SHAPE.mean_payload()))?;
        let rates = (0..phases).map(|phase| shift.run_phase(&*cache, phase, || Ok(()))).collect();
        abandon(cache);
        rates
    };
    let mut rows = vec![Row::new(); cells.len()];
    for &subject in subjects {
        let runs = (0..options.runs.get()).map(|_| isolate(|| one_run(subject))).collect::<Result<Vec<_>>>();
        let runs = unless_peer_fails("shift", subject, runs)?;
        for (row, &(_, phase)) in rows.iter_mut().zip(cells) {
            let best = runs.iter().flatten().map(|rates| rates[phase]).reduce(f64::max);
            row.push(best.map(|rate| Throughput { rate, missed: 0.0 }));
        }
    }
    Ok(rows)
}

fn absent_keys(options: &Options, subjects: &[Subject], cell: &str) -> Result<Row> {
    let traffic = Traffic::new(Pattern::Miss, Dataset::LARGE)?;
    row(subjects, cell, |subject| {
        let cache = subject.open(options, Dataset::LARGE.setup())?;
        traffic.prepare(&*cache)?;
        let result = traffic.measure(options, &*cache, 1);
        abandon(cache);
        result
    })
}
