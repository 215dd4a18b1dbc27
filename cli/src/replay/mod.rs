//! `kvcache replay`: runs a trace through real caches of several policies and
//! sizes, with exact LRU beside them, and reports the miss ratios.

mod capacity;
mod footprint;
mod passes;
mod report;
mod simulation;
mod source;
mod store;
mod trace;

use std::path::PathBuf;

use anyhow::{Context, Result};
use kvcache::Policy;

use capacity::Sizes;
use footprint::Footprint;
use report::{Outputs, Report};
use simulation::{Contender, Plan};
use source::Source;
use store::Tuning;
use trace::Snapshot;

/// Compared unless the user chooses, along with the cache's default.
const USUAL_POLICIES: [Policy; 2] = [Policy::AllKeysLru, Policy::AllKeysLfu];

#[derive(clap::Args)]
pub struct Args {
    /// A key a line, delimited text, or the output of `redis-cli MONITOR` [default: standard input]
    trace: Option<PathBuf>,

    /// Eviction policies to compare [default: the cache's default, allkeys-lru, allkeys-lfu]
    #[arg(short, long, visible_alias = "policies", value_name = "LIST", value_delimiter = ',')]
    policy: Vec<Policy>,

    #[command(flatten)]
    sizes: Sizes,

    /// Change an eviction setting in every cache, as in maxmemory-samples=10; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE")]
    tunings: Vec<Tuning>,

    /// Store only what the trace writes; by default a read that misses stores its key
    #[arg(long)]
    no_fill: bool,

    /// Take the sizes that the trace lacks from an RDB file of Redis, Valkey or kvcache, or a log of kvcache
    #[arg(long, value_name = "FILE")]
    sizes_from: Option<PathBuf>,

    #[command(flatten)]
    outputs: Outputs,

    #[command(flatten)]
    reading: trace::Options,
}

pub fn run(args: &Args) -> Result<()> {
    let path = args.trace.as_deref().filter(|path| path.as_os_str() != "-");
    args.outputs.check(path, args.sizes_from.as_deref())?;
    let snapshot = args.sizes_from.as_deref().map(Snapshot::read).transpose().context("--sizes-from")?;
    let mut source = Source::open(path, &args.reading, snapshot)?;
    let contenders = contenders(&args.policy);

    // Sizes that are given outright, and that fit in memory together, need no
    // look at the trace beforehand, so a pipe can stream straight through.
    let memory = passes::Memory::of_machine()?;
    let (capacities, footprint) = match args.sizes.absolute() {
        Some(capacities) if memory.holds_at_once(&capacities, contenders.len()) => (capacities, None),
        _ => {
            let footprint = Footprint::measure(&mut source)?;
            (args.sizes.resolve(&footprint, memory.per_pass)?, Some(footprint))
        }
    };

    let plans = capacities.iter().flat_map(|&capacity| {
        contenders.iter().map(move |&contender| Plan {
            contender,
            capacity,
            tunings: &args.tunings,
            fill: !args.no_fill,
        })
    });
    let (summary, outcomes) = passes::run(&mut source, plans.collect(), &memory, footprint.as_ref())?;
    args.outputs.write(&Report::new(source.name(), summary, footprint, contenders, outcomes))
}

/// Exact LRU, then each chosen policy once.
fn contenders(chosen: &[Policy]) -> Vec<Contender> {
    let usual = [&[Policy::default()][..], &USUAL_POLICIES].concat();
    let mut contenders = vec![Contender::ExactLru];
    for &policy in if chosen.is_empty() { &usual } else { chosen } {
        if !contenders.contains(&Contender::Cache(policy)) {
            contenders.push(Contender::Cache(policy));
        }
    }
    contenders
}
