//! Throughput of a step that threads repeat for a fixed time.

use std::panic;
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::Instant;

use anyhow::Result;

use crate::options::Options;

/// Millions of operations a second, in the best of the runs that `options` ask for.
///
/// `prepare` makes a step for each thread of each run. A step returns how many
/// operations it did: make it a few hundred, since the clock is read after each.
pub fn best_rate<S>(options: &Options, threads: usize, prepare: impl Fn() -> S + Sync) -> Result<f64>
where
    S: FnMut() -> Result<usize>,
{
    let mut best = 0.0_f64;
    for _ in 0..options.runs.get() {
        let ready = Barrier::new(threads);
        let start = OnceLock::new();
        let finishes = on_threads(threads, |_| {
            let mut step = prepare();
            ready.wait();
            // One start for all: with more threads than cores, some begin late.
            let start = *start.get_or_init(Instant::now);
            let mut operations = 0;
            while start.elapsed() < options.duration {
                operations += step()?;
            }
            Ok((operations, start.elapsed().as_secs_f64()))
        })?;
        let operations: usize = finishes.iter().map(|finish| finish.0).sum();
        let seconds = finishes.iter().map(|finish| finish.1).fold(0.0, f64::max);
        best = best.max(operations as f64 / seconds / 1e6);
    }
    Ok(best)
}

/// Runs `work` on that many threads at once, giving each its number.
pub fn on_threads<T: Send>(threads: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let handles: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    })
}
