//! Resident memory while the size of the values changes.
//!
//! Scattered hot keys pin the pages of the first size, which is what strands
//! memory in an allocator with size classes.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{LIMIT, chart, open_metered, peak_target, twice_the_limit};
use crate::harness::{Table, Target, isolate, isolate_each, lowest, show_rate, show_ratio};
use crate::options::Options;
use crate::subjects::{Cache, Subject, abandon, own};
use crate::workload::{Block, Shape};

pub const CELL: &str = "shift";
/// The value length of each phase. A phase writes twice the limit.
pub const PHASES: [usize; 5] = [100, 400, 1500, 6000, 100];
/// Steps in a phase. Each writes, reads some hot keys, and reads the meter.
pub const STEPS: u32 = 128;
/// Every hot key is read once in this many steps: a quarter of the limit.
const STEPS_A_ROUND: u32 = STEPS / 8;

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
    /// Millions of writes a second, in each half of the phase.
    rates: [f64; 2],
}

pub fn run(options: &Options, subjects: &[Subject]) -> Result<()> {
    let measure = |subject, value_lens: &[usize]| measure(options, subject, value_lens).context(subject);
    // Only kvcache's run is timed, so only it needs the machine to itself.
    let (timed, peers) = subjects.split_at(usize::from(subjects[0] == Subject::Kvcache));
    let mut runs = isolate_each(timed, |&subject| measure(subject, &PHASES))?;
    let mut steady_rates = Vec::new();
    if !timed.is_empty() {
        for len in PHASES.into_iter().skip(1) {
            // In the second half of a first phase the cache is full, of one size.
            steady_rates.push(isolate(|| measure(Subject::Kvcache, &[len]))?.phases[0].rates[1]);
        }
    }
    runs.extend(isolate_each(peers, |&subject| measure(subject, &PHASES))?);

    print_memory(subjects, &runs);
    print_speed(&runs[0], &steady_rates);
    options.chart.as_ref().map_or(Ok(()), |path| chart::draw(path, subjects, &runs))
}

fn print_memory(subjects: &[Subject], runs: &[Run]) {
    let caption = "A 256 MiB limit, and five phases that each write twice the limit.";
    let mut table = Table::new("Memory as value sizes shift", caption, ["Figure"]);
    table.and(subjects).and(["Target"]);
    let mut row = |label: &str, target: Target, figure: &dyn Fn(&Run) -> f64| {
        let figures: Vec<f64> = runs.iter().map(figure).collect();
        table
            .row([label])
            .and(figures.iter().map(|figure| format!("{figure:.3}")))
            .and([target.judge(own(subjects, &figures))]);
    };

    row("Peak resident ÷ limit", peak_target(LIMIT), &|run| run.peak);
    row("Resident ÷ limit, lowest at a phase's end", Target::AtLeast(0.95), &|run| {
        lowest(run.phases.iter().map(|phase| phase.resident)).unwrap_or_default()
    });
    for (phase, len) in PHASES.into_iter().enumerate() {
        let label = format!("Payload ÷ limit after phase {} ({len} B)", phase + 1);
        row(&label, Target::AtLeast(0.64), &|run| run.phases[phase].payload);
    }
    row("Hot keys left after phase 2", Target::AtLeast(0.9), &|run| run.phases[1].hot_keys_left);
    table.print();
}

fn print_speed(run: &Run, steady_rates: &[f64]) {
    let caption =
        "kvcache alone, in millions of writes a second. Steady is a full cache that has only ever had that size.";
    let header = ["Shift", "First half", "Second half", "Steady", "Slower half ÷ steady", "Target"];
    let mut table = Table::new("Writes as value sizes shift", caption, header);
    for ((lens, phase), &steady) in PHASES.windows(2).zip(&run.phases[1..]).zip(steady_rates) {
        let [first, second] = phase.rates;
        let ratio = first.min(second) / steady;
        table
            .row([format!("{} B to {} B", lens[0], lens[1])])
            .and([first, second, steady].map(show_rate))
            .and([show_ratio(Some(ratio)), Target::AtLeast(0.5).judge(ratio)]);
    }
    table.print();
}

/// The keys that one phase writes.
struct Generation {
    block: Block,
    ids: Range<u32>,
}

fn measure(options: &Options, subject: Subject, value_lens: &[usize]) -> Result<Run> {
    // Everything of any size is made, and written to, before the meter starts.
    let mut generations = Vec::new();
    let mut next_id = 0;
    for &len in value_lens {
        let shape = Shape::fixed(Shape::USUAL.key_len, len);
        let ids = next_id..next_id + twice_the_limit(shape);
        next_id = ids.end;
        generations.push(Generation { block: Block::new(shape), ids });
    }
    let mut may_be_held = vec![true; next_id as usize];
    let first = &generations[0];
    let mut hot = HotKeys::new(first);
    let (cache, mut meter) = open_metered(options, subject, first.block.shape())?;

    let share = |bytes: usize| bytes as f64 / LIMIT as f64;
    let mut run = Run::default();
    for phase in 0..generations.len() {
        let Generation { block, ids } = &mut generations[phase];
        let mut writing = [Duration::ZERO; 2];
        for step in 0..STEPS {
            let start = Instant::now();
            block.stream(part(ids, step, STEPS), |block| cache.write(block))?;
            writing[usize::from(step >= STEPS / 2)] += start.elapsed();
            if phase > 0 {
                hot.read(&*cache, step % STEPS_A_ROUND, STEPS_A_ROUND)?;
            }
            run.curve.push(share(meter.read()?.now));
        }
        let rates = writing.map(|time| ids.len() as f64 / 2.0 / time.as_secs_f64() / 1e6);
        cache.settle();
        let resident = meter.read()?;
        run.peak = share(resident.peak);

        let mut payload = 0;
        for generation in &mut generations[..=phase] {
            payload += generation.count_held(&*cache, &mut may_be_held)? * generation.block.shape().mean_payload();
        }
        if phase == 0 {
            hot.ids.retain(|&id| may_be_held[id as usize]);
            hot.read(&*cache, 0, 1)?;
        }
        let left = hot.ids.iter().filter(|&&id| may_be_held[id as usize]).count();
        run.phases.push(Phase {
            resident: share(resident.now),
            payload: share(payload),
            hot_keys_left: left as f64 / hot.ids.len().max(1) as f64,
            rates,
        });
    }
    abandon(cache);
    Ok(run)
}

impl Generation {
    /// Counts the entries held. A key that is gone stays gone, and is not asked for again.
    fn count_held(&mut self, cache: &dyn Cache, may_be_held: &mut [bool]) -> Result<usize> {
        let marks = std::cell::Cell::from_mut(may_be_held).as_slice_of_cells();
        let ids = self.ids.clone().filter(|&id| marks[id as usize].get());
        let mut count = 0;
        let mut note = |id, held| {
            marks[id as usize].set(held);
            count += usize::from(held);
        };
        self.block.stream(ids, |block| cache.probe(block, &mut note))?;
        Ok(count)
    }
}

/// Every tenth key of the first phase's second half.
struct HotKeys {
    ids: Vec<u32>,
    block: Block,
    buffer: Vec<u8>,
}

impl HotKeys {
    fn new(first: &Generation) -> Self {
        let shape = first.block.shape();
        Self {
            ids: part(&first.ids, 1, 2).step_by(10).collect(),
            block: Block::new(shape),
            buffer: vec![0; shape.max_value_len],
        }
    }

    fn read(&mut self, cache: &dyn Cache, turn: u32, turns: u32) -> Result<()> {
        let ids = part(&(0..self.ids.len() as u32), turn, turns).map(|place| self.ids[place as usize]);
        self.block.stream(ids, |block| cache.read(block, &mut self.buffer).map(drop))
    }
}

/// One of `parts` equal parts of `whole`.
fn part(whole: &Range<u32>, index: u32, parts: u32) -> Range<u32> {
    let edge = |index| whole.start + (whole.len() as u64 * u64::from(index) / u64::from(parts)) as u32;
    edge(index)..edge(index + 1)
}
