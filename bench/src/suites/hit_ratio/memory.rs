//! Misses on recorded traces under a limit in bytes, with every subject in the same resident memory.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::Distribution;

use super::trace::{self, Trace};
use super::{PERCENTAGES, savings, summarise};
use crate::harness::{MIB, Table, isolate_each};
use crate::options::Options;
use crate::subjects::{Budget, Cache, Goal, Subject};
use crate::workload::{BLOCK_LEN, Block, MAX_VALUE_LEN, Shape, Sizes, Step};

const SUBJECTS: &[Subject] = &[
    Subject::Kvcache,
    Subject::QuickCache,
    Subject::SegcacheMerge,
    Subject::SegcacheS3fifo,
    Subject::Foyer,
    Subject::Moka,
];
/// For the traces that give no sizes.
const DRAWN_SIZES: Sizes = Sizes { median: 1000.0, sigma: 1.0 };
const SHAPE: Shape = Shape::spread(Shape::USUAL.key_len, 1, MAX_VALUE_LEN as usize);
/// Below this, what a process pays once outweighs the policy.
const MIN_LIMIT: usize = 8 * MIB;
const BASELINE: &str = "allkeys-lru";

/// A trace in which each key has a size.
struct SizedTrace<'a> {
    name: &'a str,
    steps: Vec<Step>,
    /// The bytes of all keys and values.
    footprint: usize,
    mean_payload: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let traces = trace::read_all(options)?;
    let traces = traces.iter().map(SizedTrace::new).collect::<Result<Vec<_>>>()?;
    let subjects = options.subjects(SUBJECTS)?;
    let cells = traces.iter().flat_map(|trace| PERCENTAGES.map(|percent| (trace, trace.footprint * percent / 100)));
    let cells: Vec<_> =
        cells.map(|(trace, bytes)| (trace, bytes / MIB * MIB)).filter(|cell| cell.1 >= MIN_LIMIT).collect();
    ensure!(!cells.is_empty(), "no trace has keys enough for a cache of {} MiB", MIN_LIMIT / MIB);
    let results =
        isolate_each(&cells, |&(trace, limit)| trace.misses(options, &subjects, limit).context(trace.name.to_owned()))?;

    let caption = format!("Percent fewer misses than kvcache under {BASELINE}");
    let header = ["Trace", "MiB", "LRU's miss ratio"];
    let mut table = Table::new("Hit ratio in equal memory, by trace", &format!("{caption}."), header);
    table.and(&subjects);
    let mut rows = Vec::new();
    for (&(trace, limit), (misses, lru)) in cells.iter().zip(results) {
        let savings = savings(&misses, lru);
        table
            .row([trace.name])
            .and([(limit / MIB).to_string(), format!("{:.4}", lru as f64 / trace.steps.len() as f64)])
            .and(savings.iter().map(|saving| format!("{saving:.1}")));
        rows.push((trace.name, savings));
    }
    table.print();

    let caption = format!("{caption}, averaged within each trace and then across them.");
    let mut table = Table::new("Hit ratio in equal memory", &caption, ["Traces"]);
    summarise(options, table.and(&subjects), &rows);
    table.print();
    Ok(())
}

impl<'a> SizedTrace<'a> {
    fn new(trace: &'a Trace) -> Result<Self> {
        let drawn = DRAWN_SIZES.lengths()?.sample_iter(SmallRng::seed_from_u64(1));
        let sizes = trace.sizes.iter().zip(drawn).map(|(given, drawn)| given.unwrap_or(drawn).clamp(1, MAX_VALUE_LEN));
        let sizes: Vec<u32> = sizes.collect();
        let footprint = sizes.iter().map(|&size| SHAPE.key_len + size as usize).sum();
        let steps = trace.requests.iter().map(|&id| Step::new(id, sizes[id as usize], false)).collect();
        Ok(Self { name: &trace.name, steps, footprint, mean_payload: footprint / sizes.len().max(1) })
    }

    /// The misses of each subject, and those of the baseline.
    fn misses(&self, options: &Options, subjects: &[Subject], limit: usize) -> Result<(Vec<usize>, usize)> {
        // Made before any cache's memory is metered.
        let scratch = RefCell::new((Block::new(SHAPE), vec![1; SHAPE.max_value_len]));
        let replay = |cache: &dyn Cache| {
            let (block, buffer) = &mut *scratch.borrow_mut();
            let play = |steps: &[Step]| {
                block.load(steps.iter().map(|step| step.id));
                cache.play(block, steps, buffer)
            };
            self.steps.chunks(BLOCK_LEN).map(play).sum::<Result<usize>>()
        };
        let fit = |options: &Options, subject, bytes| {
            let budget = Budget { subject, goal: Goal::Memory, bytes, mean_payload: self.mean_payload };
            budget.fit(options, None, replay, |_, misses| Ok(misses)).context(subject)
        };

        let mut as_lru = options.clone();
        as_lru.config += &format!("\nmaxmemory-policy {BASELINE}");
        let baseline = fit(&as_lru, Subject::Kvcache, limit)?;
        let mut bytes = baseline.resident;
        let misses = subjects.iter().map(|&subject| {
            if subject != Subject::Kvcache {
                return Ok(fit(options, subject, bytes)?.result);
            }
            let own = fit(options, subject, limit)?;
            bytes = own.resident;
            Ok(own.result)
        });
        Ok((misses.collect::<Result<_>>()?, baseline.result))
    }
}
