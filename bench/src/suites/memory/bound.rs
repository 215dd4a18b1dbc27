//! kvcache's limit under workloads that press on it in other ways than `shift`.

use std::process;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{GIB, MIB, Resident, ResidentMeter, Table, isolate_each, on_threads};
use crate::options::Options;
use crate::subjects::Cache;
use crate::subjects::kvcache::Kvcache;
use crate::workload::{BLOCK_LEN, Block, Dataset, Shape, Values};

struct Workload {
    cell: &'static str,
    about: &'static str,
    /// Of each cache.
    limit: usize,
    caches: usize,
    /// In all; they are dealt out among the caches.
    threads: usize,
    /// Each phase's shortest and longest value. Lengths are even in their logarithm.
    phases: &'static [(usize, usize)],
    /// How many times a phase writes the limit.
    passes: f64,
    /// Ids wrap round at this, which turns inserts into overwrites.
    keys: u32,
    /// Whether a scattered three quarters of the keys are deleted soon after their write.
    deletes: bool,
}

const BASE: Workload = Workload {
    cell: "",
    about: "",
    limit: 64 * MIB,
    caches: 1,
    threads: 1,
    phases: &[(100, 100), (400, 400), (1500, 1500), (6000, 6000), (100, 100)],
    passes: 2.0,
    keys: u32::MAX,
    deletes: false,
};

const WORKLOADS: [Workload; 7] = [
    Workload {
        cell: "bound-4gib",
        about: "1000 B, then 6000 B",
        limit: 4 * GIB,
        phases: &[(1000, 1000), (6000, 6000)],
        passes: 1.25,
        ..BASE
    },
    Workload { cell: "bound-8mib", about: "shifting sizes", limit: 8 * MIB, ..BASE },
    Workload {
        cell: "bound-sizes",
        about: "10 B to 10 MB",
        limit: 256 * MIB,
        phases: &[(10, 1000), (10, 10_000_000), (10, 100_000), (100_000, 10_000_000), (10, 1000)],
        ..BASE
    },
    Workload {
        cell: "bound-growth",
        about: "overwrites that grow",
        phases: &[(50, 100), (100, 200), (200, 400), (400, 800), (800, 1600), (1600, 3200)],
        keys: 300_000,
        ..BASE
    },
    Workload { cell: "bound-deletes", about: "shifting sizes, 3 in 4 deleted", passes: 5.0, deletes: true, ..BASE },
    Workload { cell: "bound-threads", about: "shifting sizes, 16 threads", threads: 16, ..BASE },
    Workload { cell: "bound-caches", about: "shifting sizes, two caches", caches: 2, threads: 2, ..BASE },
];

/// How long after its write a key is read back, or deleted.
const DELAY: u32 = 2000;

pub fn cells() -> impl Iterator<Item = String> {
    WORKLOADS.iter().map(|workload| workload.cell.into())
}

pub fn run(options: &Options) -> Result<()> {
    let chosen: Vec<_> = WORKLOADS.iter().filter(|workload| options.wants(workload.cell)).collect();
    let results = isolate_each(&chosen, |workload| workload.measure(options).context(workload.cell))?;

    let caption = "kvcache alone; no write may be refused.";
    let header = ["Cell", "Workload", "Limit, MiB", "Resident at the end ÷ limit", "Peak ÷ limit"];
    let mut table = Table::new("The memory bound", caption, header);
    for (workload, resident) in chosen.into_iter().zip(results) {
        let limit = workload.limit * workload.caches;
        let [end, peak] = [resident.now, resident.peak].map(|bytes| bytes as f64 / limit as f64);
        table.row([workload.cell, workload.about]).and([limit / MIB]).and([format!("{end:.3}"), format!("{peak:.3}")]);
    }
    table.print();
    Ok(())
}

/// What a workload's threads share.
struct Run<'a> {
    workload: &'a Workload,
    caches: Vec<Kvcache>,
    next_id: AtomicU32,
    written: AtomicUsize,
}

impl Workload {
    fn measure(&self, options: &Options) -> Result<Resident> {
        let longest = self.phases.iter().map(|phase| phase.1).max().unwrap_or_default();
        let values = Values::new(longest);
        let (ready, opened) = (Barrier::new(self.threads), OnceLock::new());
        let _buffers = on_threads(self.threads, |thread| {
            // The meter starts once each thread has its stack and its buffers.
            let mut blocks = [Block::new(Shape::USUAL), Block::new(Shape::USUAL)];
            let mut buffer = vec![1; longest];
            ready.wait();
            let (run, _) = opened.get_or_init(|| self.open(options)).as_ref().map_err(|error| anyhow!("{error:#}"))?;
            while run.write_block(thread, &values, &mut blocks, &mut buffer)? {}
            // Kept until the meter has been read.
            Ok((blocks, buffer))
        })?;
        let (_run, mut meter) = opened.into_inner().context("no thread ran")??;
        meter.read()
    }

    fn open(&self, options: &Options) -> Result<(Run<'_>, ResidentMeter)> {
        let meter = ResidentMeter::start(process::id())?;
        let setup = Dataset::usual(0, self.limit).setup();
        let caches = (0..self.caches).map(|_| Kvcache::open(options, setup, "")).collect::<Result<_>>()?;
        Ok((Run { workload: self, caches, next_id: AtomicU32::new(0), written: AtomicUsize::new(0) }, meter))
    }
}

impl Run<'_> {
    /// Writes a block of keys, and reads or deletes earlier ones. Returns false after the last phase.
    fn write_block(&self, thread: usize, values: &Values, blocks: &mut [Block; 2], buffer: &mut [u8]) -> Result<bool> {
        let &Workload { limit, caches, phases, passes, keys, deletes, .. } = self.workload;
        let phase = self.written.load(Relaxed) as f64 / (passes * (limit * caches) as f64);
        let Some(&lengths) = phases.get(phase as usize) else { return Ok(false) };
        let cache = &self.caches[thread % caches];

        let first = self.next_id.fetch_add(BLOCK_LEN as u32, Relaxed);
        let [fresh, earlier] = blocks;
        fresh.load((first..).map(|id| id % keys));
        earlier.load((first..).map(|id| id.saturating_sub(DELAY) % keys));
        let mut rng = SmallRng::seed_from_u64(first.into());
        let mut written = 0;
        for (new, old) in fresh.requests().zip(earlier.requests()) {
            let value = values.get(new.id, draw_length(&mut rng, lengths));
            cache.set(new.key, value)?;
            written += new.key.len() + value.len();
            if deletes && rng.random_ratio(3, 4) {
                cache.delete(old.key)?;
            } else if old.id % 16 == 0
                && let Some(read) = cache.get(old.key, buffer)?
            {
                ensure!(read == values.get(old.id, read.len()), "a read gave the wrong bytes");
            }
        }
        self.written.fetch_add(written, Relaxed);
        Ok(true)
    }
}

fn draw_length(rng: &mut SmallRng, (shortest, longest): (usize, usize)) -> usize {
    let span = longest as f64 / shortest as f64;
    (shortest as f64 * span.powf(rng.random())) as usize
}
