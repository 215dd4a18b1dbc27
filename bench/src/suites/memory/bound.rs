//! kvcache's limit under workloads that press on it in other ways than `shift`.

use std::process;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::peak_target;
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
    phases: &[
        (100, 100),
        (400, 400),
        (1500, 1500),
        (6000, 6000),
        (100, 100),
    ],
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
    Workload {
        cell: "bound-8mib",
        about: "shifting sizes",
        limit: 8 * MIB,
        ..BASE
    },
    Workload {
        cell: "bound-sizes",
        about: "10 B to 10 MB",
        limit: 256 * MIB,
        phases: &[
            (10, 1000),
            (10, 10_000_000),
            (10, 100_000),
            (100_000, 10_000_000),
        ],
        ..BASE
    },
    Workload {
        cell: "bound-growth",
        about: "overwrites that grow",
        phases: &[
            (50, 100),
            (100, 200),
            (200, 400),
            (400, 800),
            (800, 1600),
            (1600, 3200),
        ],
        keys: 300_000,
        ..BASE
    },
    Workload {
        cell: "bound-deletes",
        about: "shifting sizes, 3 in 4 deleted",
        passes: 5.0,
        deletes: true,
        ..BASE
    },
    Workload {
        cell: "bound-threads",
        about: "shifting sizes, 16 threads",
        threads: 16,
        ..BASE
    },
    Workload {
        cell: "bound-caches",
        about: "shifting sizes, two caches",
        caches: 2,
        threads: 2,
        ..BASE
    },
];

/// How long after its write a key is read back, or deleted.
const DELAY: u32 = 50_000;

pub fn cells() -> impl Iterator<Item = String> {
    WORKLOADS.iter().map(|workload| workload.cell.into())
}

pub fn run(options: &Options) -> Result<()> {
    let chosen: Vec<_> = WORKLOADS
        .iter()
        .filter(|workload| options.wants(workload.cell))
        .collect();
    let results = isolate_each(&chosen, |workload| {
        workload.measure(options).context(workload.cell)
    })?;

    let caption =
        "kvcache alone; no write may be refused. The target allows the process 1 MiB of its own.";
    let header = [
        "Cell",
        "Workload",
        "Limit, MiB",
        "Resident at the end ÷ limit",
        "Peak ÷ limit",
        "Target",
    ];
    let mut table = Table::new("The memory bound", caption, header);
    for (workload, resident) in chosen.into_iter().zip(results) {
        let limit = workload.limit * workload.caches;
        let [end, peak] = [resident.now, resident.peak].map(|bytes| bytes as f64 / limit as f64);
        table
            .row([workload.cell, workload.about])
            .and([limit / MIB])
            .and([
                format!("{end:.3}"),
                format!("{peak:.3}"),
                peak_target(limit).judge(peak),
            ]);
    }
    table.print();
    Ok(())
}

impl Workload {
    fn measure(&self, options: &Options) -> Result<Resident> {
        let longest = self
            .phases
            .iter()
            .map(|phase| phase.1)
            .max()
            .unwrap_or_default();
        let values = Values::new(longest);
        let writers: Vec<_> = (0..self.threads)
            .map(|_| Mutex::new(Writer::new(longest)))
            .collect();
        let mut meter = ResidentMeter::start(process::id())?;
        let setup = Dataset::usual(0, self.limit).setup();
        let caches = (0..self.caches)
            .map(|_| Kvcache::open(options, setup, ""))
            .collect::<Result<Vec<_>>>()?;

        let next_id = AtomicU32::new(0);
        let quota = (self.passes * (self.limit * self.caches / self.threads) as f64) as usize;
        for &lengths in self.phases {
            on_threads(self.threads, |thread| {
                let Writer {
                    fresh,
                    earlier,
                    buffer,
                } = &mut *writers[thread]
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                let cache = &caches[thread % self.caches];
                let mut rng = SmallRng::seed_from_u64(next_id.load(Relaxed).into());
                let mut written = 0;
                while written < quota {
                    let first = next_id.fetch_add(BLOCK_LEN as u32, Relaxed);
                    fresh.load((first..).map(|id| id % self.keys));
                    earlier.load((first..).map(|id| id.saturating_sub(DELAY) % self.keys));
                    for (new, old) in fresh.requests().zip(earlier.requests()) {
                        let value = values.get(new.id, draw_length(&mut rng, lengths));
                        cache.set(new.key, value)?;
                        written += new.key.len() + value.len();
                        if self.deletes && rng.random_ratio(3, 4) {
                            cache.delete(old.key)?;
                        } else if old.id % 16 == 0
                            && let Some(read) = cache.get(old.key, buffer)?
                        {
                            ensure!(
                                read == values.get(old.id, read.len()),
                                "a read gave the wrong bytes"
                            );
                        }
                    }
                }
                Ok(())
            })?;
            meter.read()?;
        }
        meter.read()
    }
}

/// A thread's buffers, all resident before the meter starts.
struct Writer {
    fresh: Block,
    earlier: Block,
    buffer: Vec<u8>,
}

impl Writer {
    fn new(longest: usize) -> Self {
        Self {
            fresh: Block::new(Shape::USUAL),
            earlier: Block::new(Shape::USUAL),
            buffer: vec![1; longest],
        }
    }
}

fn draw_length(rng: &mut SmallRng, (shortest, longest): (usize, usize)) -> usize {
    let span = longest as f64 / shortest as f64;
    (shortest as f64 * span.powf(rng.random())) as usize
}
