//! What a cache costs in resident memory, by the kernel's count.

mod bound;
mod chart;
mod overhead;
mod shift;

use std::process;

use anyhow::{Result, ensure};

use crate::harness::{MIB, ResidentMeter};
use crate::options::Options;
use crate::subjects::{Cache, Goal, Setup, Subject};
use crate::workload::Shape;

const LIMIT: usize = 256 * MIB;

pub fn run(options: &Options) -> Result<()> {
    options.require_any(overhead::cells().chain([shift::CELL.into()]).chain(bound::cells()))?;
    ensure!(options.chart.is_none() || options.wants(shift::CELL), "--chart draws `shift`, which --cells leaves out");
    let subjects = options.subjects(&Subject::installed())?;
    overhead::run(options, &subjects)?;
    if options.wants(shift::CELL) {
        shift::run(options, &subjects)?;
    }
    if subjects.contains(&Subject::Kvcache) {
        bound::run(options)?;
    }
    Ok(())
}

/// Opens a cache of [`LIMIT`] bytes, with a meter on the process that holds its entries.
fn open_metered(options: &Options, subject: Subject, smallest: Shape) -> Result<(Box<dyn Cache>, ResidentMeter)> {
    let meter = ResidentMeter::start(process::id())?;
    let entries = LIMIT / smallest.mean_payload();
    let cache = subject.open(options, Setup::Bytes { limit: LIMIT, entries, goal: Goal::Memory })?;
    let meter = cache.server().map_or(Ok(meter), ResidentMeter::start)?;
    Ok((cache, meter))
}

/// How many entries make twice [`LIMIT`].
fn twice_the_limit(shape: Shape) -> u32 {
    (2 * LIMIT / shape.mean_payload()) as u32
}
