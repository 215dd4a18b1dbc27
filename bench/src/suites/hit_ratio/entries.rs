//! Misses on recorded traces, against exact LRU at the same number of entries.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashMapExt};

use crate::harness::{Table, Target, isolate_each, lowest, mean};
use crate::options::Options;
use crate::subjects::{Setup, Subject, own};
use crate::workload::{Block, Shape};

const SUBJECTS: &[Subject] = &[Subject::Kvcache, Subject::QuickCache, Subject::Moka];
/// Capacities, in percent of a trace's distinct keys.
const PERCENTAGES: [usize; 4] = [1, 5, 10, 25];
/// Below this, chance outweighs the policy.
const MIN_CAPACITY: usize = 200;
/// All entries are alike: capacity is counted in entries, and sizes are ignored.
const SHAPE: Shape = Shape::fixed(8, 8);

struct Trace {
    name: String,
    /// Ids count up from 0, in order of first use.
    requests: Vec<u32>,
    keys: usize,
}

/// One trace at one capacity.
struct Cell<'a> {
    trace: &'a Trace,
    capacity: usize,
    /// Percent fewer misses than exact LRU, for each subject.
    savings: Vec<f64>,
}

pub fn run(options: &Options) -> Result<()> {
    let directory = options.traces.as_ref().context("give --traces DIR")?;
    let traces = read_traces(options, directory).with_context(|| directory.display().to_string())?;
    let subjects = options.subjects(SUBJECTS)?;
    let mut cells: Vec<Cell> = traces
        .iter()
        .flat_map(|trace| {
            PERCENTAGES.map(|percent| Cell { trace, capacity: trace.keys * percent / 100, savings: Vec::new() })
        })
        .filter(|cell| cell.capacity >= MIN_CAPACITY)
        .collect();
    ensure!(!cells.is_empty(), "no trace has keys enough for a cache of {MIN_CAPACITY} entries");

    let jobs: Vec<_> = cells.iter().flat_map(|cell| subjects.iter().map(move |&subject| (subject, cell))).collect();
    let misses = isolate_each(&jobs, |&(subject, cell)| replay(options, subject, cell).context(subject))?;

    let caption = "Percent fewer misses than exact LRU.";
    let mut table = Table::new("Hit ratio by trace", caption, ["Trace", "Entries", "LRU's miss ratio"]);
    table.and(&subjects);
    for (cell, misses) in cells.iter_mut().zip(misses.chunks(subjects.len())) {
        let lru = lru_misses(cell.trace, cell.capacity) as f64;
        cell.savings = misses.iter().map(|&misses| 100.0 * (1.0 - misses as f64 / lru)).collect();
        table
            .row([&cell.trace.name])
            .and([cell.capacity.to_string(), format!("{:.4}", lru / cell.trace.requests.len() as f64)])
            .and(cell.savings.iter().map(|saving| format!("{saving:.1}")));
    }
    table.print();
    print_summary(options, &subjects, &cells);
    Ok(())
}

fn print_summary(options: &Options, subjects: &[Subject], cells: &[Cell]) {
    let caption = "Percent fewer misses than exact LRU, averaged within each trace and then across them.";
    let mut table = Table::new("Hit ratio", caption, ["Traces"]);
    table.and(subjects).and(["Target"]);
    let mut row = |label, target: f64, figure: &dyn Fn(usize) -> Option<f64>| {
        if let Some(figures) = (0..subjects.len()).map(figure).collect::<Option<Vec<f64>>>() {
            table
                .row([label])
                .and(figures.iter().map(|figure| format!("{figure:.2}")))
                .and([Target::AtLeast(target).judge(own(subjects, &figures))]);
        }
    };
    let traces = || cells.chunk_by(|cell, next| cell.trace.name == next.trace.name);
    let within = |trace: &[Cell], subject: usize| mean(trace.iter().map(|cell| cell.savings[subject]));
    row("All", 11.0, &|subject| mean(traces().filter_map(|trace| within(trace, subject))));
    row("Application", 5.0, &|subject| {
        let chosen = traces().filter(|trace| options.application.contains(&trace[0].trace.name));
        mean(chosen.filter_map(|trace| within(trace, subject)))
    });
    row("Worst cell", -6.0, &|subject| lowest(cells.iter().map(|cell| cell.savings[subject])));
    table.print();
}

fn replay(options: &Options, subject: Subject, cell: &Cell) -> Result<usize> {
    let cache = subject.open(options, Setup::Entries(cell.capacity))?;
    let mut buffer = [0; SHAPE.max_value_len];
    let mut misses = 0;
    Block::new(SHAPE).stream(cell.trace.requests.iter().copied(), |block| {
        misses += cache.look_aside(block, &mut buffer)?;
        Ok(())
    })?;
    Ok(misses)
}

/// The trace itself is the recency list: the least recently used key is that of
/// the earliest request which is still its key's latest.
fn lru_misses(trace: &Trace, capacity: usize) -> usize {
    let mut latest = vec![None; trace.keys];
    let (mut misses, mut oldest) = (0, 0);
    for (now, &id) in trace.requests.iter().enumerate() {
        if latest[id as usize].replace(now).is_some() {
            continue;
        }
        misses += 1;
        if misses > capacity {
            while latest[trace.requests[oldest] as usize] != Some(oldest) {
                oldest += 1;
            }
            latest[trace.requests[oldest] as usize] = None;
        }
    }
    misses
}

/// The traces that `--cells` asks for, by name.
fn read_traces(options: &Options, directory: &Path) -> Result<Vec<Trace>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let file_name = entry.file_name().to_string_lossy().into_owned();
        let name = file_name.strip_suffix(".txt").or(file_name.strip_suffix(".txt.xz"));
        files.extend(name.map(|name| (name.to_owned(), entry.path())));
    }
    ensure!(!files.is_empty(), "no NAME.txt or NAME.txt.xz here");
    files.sort();
    options.require_any(files.iter().map(|(name, _)| name))?;
    files.retain(|(name, _)| options.wants(name));
    let read = |(name, path): (String, PathBuf)| read_text(&path).and_then(|text| parse(&name, &text)).context(name);
    files.into_iter().map(read).collect()
}

fn read_text(path: &Path) -> Result<String> {
    if path.extension().is_some_and(|extension| extension == "txt") {
        return Ok(fs::read_to_string(path)?);
    }
    let output = Command::new("xz").args(["-dc", "--"]).arg(path).output().context("running xz")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// One request a line: a number, and perhaps a comma and a size.
fn parse(name: &str, text: &str) -> Result<Trace> {
    let mut ids = HashMap::new();
    let mut requests = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let field = line.split(',').next().unwrap_or(line).trim_ascii();
        let key: u64 = field.parse().with_context(|| format!("line {number}: {field:?} is not an id"))?;
        let next_id = ids.len() as u32;
        requests.push(*ids.entry(key).or_insert(next_id));
    }
    Ok(Trace { name: name.into(), requests, keys: ids.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lru_evicts_the_least_recently_used() {
        let trace = parse("", "7\n8\n7\n9\n7\n8\n9\n").unwrap();
        assert_eq!([1, 2, 3].map(|capacity| lru_misses(&trace, capacity)), [7, 5, 3]);
    }

    #[test]
    fn a_trace_saved_on_windows_reads_like_a_clean_one() {
        assert_eq!(parse("", "\u{feff}5,100\r\n\r\n9,7\r\n5,100\r\n").unwrap().requests, [0, 1, 0]);
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = parse("", "1\nkey\n").err().unwrap();
        assert_eq!(error.to_string(), "line 2: \"key\" is not an id");
    }
}
