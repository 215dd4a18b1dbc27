//! Runs many simulations from one reading of the trace, each on its own thread.
//!
//! The caches are real and take real memory, so those that do not fit together
//! wait for a further pass.

use std::sync::{Arc, mpsc};
use std::{panic, thread};

use anyhow::{Context, Result, ensure};

use super::capacity::Capacity;
use super::footprint::Footprint;
use super::simulation::{Outcome, Plan};
use super::source::Source;
use super::trace::Summary;
use crate::units;

/// How far the reader may run ahead of the slowest simulation.
const QUEUED_BATCHES: usize = 4;
const MAX_PLANS_PER_PASS: usize = 64;
/// A generous estimate for an entry without its key, in either kind of cache.
const BYTES_PER_ENTRY: u64 = 128;
/// Assumed when the trace has not been measured.
const USUAL_KEY_BYTES: u64 = 64;

pub struct Memory {
    /// What the caches of one pass may take together.
    pub per_pass: u64,
    /// What a cache that runs alone may take.
    most: u64,
}

impl Memory {
    pub fn of_machine() -> Result<Self> {
        Ok(Self { per_pass: units::parse_size("40%")?, most: units::parse_size("80%")? })
    }

    pub fn holds_at_once(&self, capacities: &[Capacity], copies: usize) -> bool {
        let demands = capacities.iter().map(|&capacity| demand(capacity, None));
        demands.fold(0, u64::saturating_add) <= self.per_pass / copies as u64
    }

    /// Divides `plans`, in order, into passes.
    fn divide<'a>(&self, plans: Vec<Plan<'a>>, footprint: Option<&Footprint>) -> Result<Vec<Vec<Plan<'a>>>> {
        let mut passes: Vec<Vec<Plan>> = Vec::new();
        let mut used = 0;
        for plan in plans {
            let demand = demand(plan.capacity, footprint);
            ensure!(
                demand <= self.most,
                "a cache of {} needs about {} of real memory, and this machine can spare {}; use smaller sizes{}",
                plan.capacity,
                units::bytes(demand),
                units::bytes(self.most),
                if matches!(plan.capacity, Capacity::Bytes(_)) { ", or --entries, which stores no values" } else { "" }
            );
            match passes.last_mut() {
                Some(pass) if used + demand <= self.per_pass && pass.len() < MAX_PLANS_PER_PASS => {
                    pass.push(plan);
                    used += demand;
                }
                _ => {
                    passes.push(vec![plan]);
                    used = demand;
                }
            }
        }
        Ok(passes)
    }
}

/// About how much memory a cache will take: its capacity, or less if the trace cannot fill it.
fn demand(capacity: Capacity, footprint: Option<&Footprint>) -> u64 {
    match (capacity, footprint) {
        (Capacity::Bytes(bytes), None) => bytes,
        (Capacity::Bytes(bytes), Some(footprint)) => bytes.min(footprint.bytes.saturating_mul(2)),
        (Capacity::Entries(entries), None) => entries.saturating_mul(BYTES_PER_ENTRY + USUAL_KEY_BYTES),
        (Capacity::Entries(entries), Some(footprint)) => {
            entries.min(footprint.keys) * (BYTES_PER_ENTRY + footprint.key_bytes / footprint.keys.max(1))
        }
    }
}

/// The outcome of each plan, in order.
pub fn run(
    source: &mut Source,
    plans: Vec<Plan>,
    memory: &Memory,
    footprint: Option<&Footprint>,
) -> Result<(Summary, Vec<Outcome>)> {
    let passes = memory.divide(plans, footprint)?;
    let mut summary = Summary::default();
    let mut outcomes = Vec::new();
    for (number, plans) in (1..).zip(&passes) {
        let task = match passes.len() {
            1 => "Replaying".to_owned(),
            total => format!("Replaying, pass {number} of {total}"),
        };
        summary = run_pass(source, task, number < passes.len(), plans, &mut outcomes)?;
    }
    Ok((summary, outcomes))
}

fn run_pass(
    source: &mut Source,
    task: String,
    again: bool,
    plans: &[Plan],
    outcomes: &mut Vec<Outcome>,
) -> Result<Summary> {
    thread::scope(|scope| {
        let mut queues = Vec::new();
        let mut workers = Vec::new();
        for plan in plans {
            let (queue, batches) = mpsc::sync_channel(QUEUED_BATCHES);
            queues.push(queue);
            workers.push(thread::Builder::new().spawn_scoped(scope, move || plan.run(batches))?);
        }
        let summary = source.read(task, again, &mut |batch| {
            let batch = Arc::new(batch);
            Ok(queues.iter().try_for_each(|queue| queue.send(Arc::clone(&batch)))?)
        });
        drop(queues);
        // A worker that fails also makes the reader fail, so its error is the one to show.
        for (worker, plan) in workers.into_iter().zip(plans) {
            let outcome = worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            outcomes.push(outcome.with_context(|| format!("{} at {}", plan.contender, plan.capacity))?);
        }
        summary
    })
}

#[cfg(test)]
mod tests {
    use super::super::simulation::Contender;
    use super::*;

    fn pass_lengths(sizes: &[u64], trace_bytes: u64) -> Result<Vec<usize>> {
        let plan = |&bytes| Plan {
            contender: Contender::ExactLru,
            capacity: Capacity::Bytes(bytes),
            tunings: &[],
            fill: true,
        };
        let footprint =
            Footprint { keys: 1, bytes: trace_bytes, exact: true, guessed_share: 0.0, has_sizes: true, key_bytes: 1 };
        let passes = Memory { per_pass: 100, most: 200 }.divide(sizes.iter().map(plan).collect(), Some(&footprint))?;
        Ok(passes.iter().map(Vec::len).collect())
    }

    #[test]
    fn caches_that_do_not_fit_together_take_turns() {
        assert_eq!(pass_lengths(&[10, 40, 50, 60, 150], 1000).unwrap(), [3, 1, 1]);
    }

    #[test]
    fn a_cache_larger_than_memory_is_refused_only_if_the_trace_would_fill_it() {
        assert!(pass_lengths(&[500], 1000).unwrap_err().to_string().contains("real memory"));
        assert_eq!(pass_lengths(&[500, 900], 20).unwrap(), [2]);
    }
}
