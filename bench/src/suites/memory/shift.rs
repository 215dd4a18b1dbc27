//! Resident memory while the size of the values changes.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{LIMIT, chart, open_metered};
use crate::harness::{Table, isolate_each, lowest};
use crate::options::Options;
use crate::subjects::{Subject, abandon};
use crate::workload::shift::{PHASES, Shift};

pub const CELL: &str = "shift";

/// One subject's run. Memory is in multiples of the limit.
#[derive(Default, Serialize, Deserialize)]
pub struct Run {
    pub peak: f64,
    /// Resident memory after each step.
    pub curve: Vec<f64>,
    phases: Vec<Phase>,
}

#[derive(Serialize, Deserialize)]
struct Phase {
    resident: f64,
    payload: f64,
    /// The share left of the hot keys that their first read found.
    hot_keys_left: f64,
}

pub fn run(options: &Options, subjects: &[Subject]) -> Result<()> {
    let runs = isolate_each(subjects, |&subject| measure(options, subject).context(subject))?;
    print_memory(subjects, &runs);
    options.chart.as_ref().map_or(Ok(()), |path| chart::draw(path, subjects, &runs))
}

fn print_memory(subjects: &[Subject], runs: &[Run]) {
    let caption = "A 256 MiB limit, and five phases that each write twice the limit.";
    let mut table = Table::new("Memory as value sizes shift", caption, ["Figure"]);
    table.and(subjects);
    let mut row = |label: &str, figure: &dyn Fn(&Run) -> f64| {
        table.row([label]).and(runs.iter().map(figure).map(|figure| format!("{figure:.3}")));
    };

    row("Peak resident ÷ limit", &|run| run.peak);
    row("Resident ÷ limit, lowest at a phase's end", &|run| {
        lowest(run.phases.iter().map(|phase| phase.resident)).unwrap_or_default()
    });
    for (phase, len) in PHASES.into_iter().enumerate() {
        let label = format!("Payload ÷ limit after phase {} ({len} B)", phase + 1);
        row(&label, &|run| run.phases[phase].payload);
    }
    row("Hot keys left after phase 2", &|run| run.phases[1].hot_keys_left);
    table.print();
}

fn measure(options: &Options, subject: Subject) -> Result<Run> {
    let mut shift = Shift::new(LIMIT);
    let (cache, mut meter) = open_metered(options, subject, Shift::FIRST_SHAPE)?;
    let share = |bytes: usize| bytes as f64 / LIMIT as f64;
    let mut run = Run::default();
    for phase in 0..PHASES.len() {
        shift.run_phase(&*cache, phase, || meter.read().map(|resident| run.curve.push(share(resident.now))))?;
        let resident = meter.read()?;
        run.peak = share(resident.peak);
        let payload = share(shift.payload_held(&*cache, phase)?);
        run.phases.push(Phase { resident: share(resident.now), payload, hot_keys_left: shift.hot_keys_left() });
    }
    abandon(cache);
    Ok(run)
}
