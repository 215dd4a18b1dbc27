//! Timed request patterns against a filled cache.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Uniform, Zipf};
use serde::{Deserialize, Serialize};

use super::{BLOCK_LEN, Block, SCATTERING_PRIME, Shape};
use crate::harness::{GIB, MIB, best_rate};
use crate::options::Options;
use crate::subjects::{BATCH_LEN, Cache, Goal, Setup};

const MIXED_SKEW: f64 = 0.99;
const LOOKASIDE_SKEW: f64 = 0.9;
const LOOKASIDE_KEYS: u32 = 16_000_000;
/// Enough that a request comes round again only long after its key has left the
/// processor's caches, or a full cache.
const MAX_DRAWS: usize = 1 << 24;
/// Enough that threads seldom meet at the cursor.
pub(super) const CLAIMED_IDS: usize = 16 * BLOCK_LEN;

/// What a cache holds before the timing starts.
#[derive(Clone, Copy, PartialEq)]
pub struct Dataset {
    pub shape: Shape,
    /// Ids below this are written first.
    pub entries: u32,
    pub limit: usize,
}

impl Dataset {
    pub const SMALL: Self = Self::usual(10_000, 64 * MIB);
    pub const LARGE: Self = Self::usual(3_000_000, GIB);
    /// About twice the entries that fit, so that eviction has settled.
    pub const FULL: Self = Self::usual(3_000_000, 128 * MIB);

    pub const fn usual(entries: u32, limit: usize) -> Self {
        Self { shape: Shape::USUAL, entries, limit }
    }

    pub fn setup(self) -> Setup {
        let room = self.limit / self.shape.mean_payload();
        Setup::Bytes { limit: self.limit, entries: room.min(self.entries as usize), goal: Goal::Speed }
    }

    pub fn fill(self, cache: &dyn Cache) -> Result<()> {
        Block::new(self.shape).stream(0..self.entries, |block| cache.write(block))?;
        cache.settle();
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    /// Uniform reads.
    Get,
    /// Uniform reads, 16 keys a call.
    Batch,
    /// Reads of keys that were never written.
    Miss,
    /// Zipf 0.99, every tenth request a write.
    Mixed,
    /// Uniform writes.
    Overwrite,
    /// Writes of new keys.
    Insert,
    /// Zipf 0.9 over 16 million keys, with a write after each miss.
    Lookaside,
}

impl Pattern {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Batch => "batch",
            Self::Miss => "miss",
            Self::Mixed => "mixed",
            Self::Overwrite => "overwrite",
            Self::Insert => "insert",
            Self::Lookaside => "lookaside",
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Throughput {
    /// Millions of keys a second.
    pub rate: f64,
    /// The share of requests that were reads and found nothing.
    pub missed: f64,
}

impl Throughput {
    /// Times the steps that `prepare` makes. Each call of one sends a block, and returns its misses.
    pub(super) fn measure<S>(options: &Options, threads: usize, prepare: impl Fn() -> S + Sync) -> Result<Self>
    where
        S: FnMut() -> Result<usize>,
    {
        let (requests, misses) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let rate = best_rate(options, threads, || {
            let mut step = prepare();
            let (mut requests, mut misses) = (Tally(0, &requests), Tally(0, &misses));
            move || {
                misses.add(step()?);
                requests.add(BLOCK_LEN);
                Ok(BLOCK_LEN)
            }
        })?;
        let missed = misses.into_inner() as f64 / requests.into_inner().max(1) as f64;
        Ok(Self { rate, missed })
    }
}

/// A pattern with its ids drawn beforehand, once for all subjects.
pub struct Traffic {
    pattern: Pattern,
    dataset: Dataset,
    draws: Vec<u32>,
    /// The next id to insert, or the next of `draws`. Threads take a few blocks at
    /// a time, and a later run goes on where the last one stopped.
    cursor: AtomicUsize,
}

impl Traffic {
    pub fn new(pattern: Pattern, dataset: Dataset) -> Result<Self> {
        let uniform = Uniform::new(0, dataset.entries)?;
        let draws = match pattern {
            Pattern::Get | Pattern::Batch | Pattern::Overwrite => draw(dataset.entries, uniform),
            Pattern::Miss => draw(dataset.entries, uniform.map(|id| !id)),
            Pattern::Mixed => draw_zipf(dataset.entries, MIXED_SKEW)?,
            Pattern::Lookaside => draw_zipf(LOOKASIDE_KEYS, LOOKASIDE_SKEW)?,
            Pattern::Insert => Vec::new(),
        };
        Ok(Self { pattern, dataset, draws, cursor: AtomicUsize::new(0) })
    }

    /// Brings a new cache to the state that the pattern expects.
    pub fn prepare(&self, cache: &dyn Cache) -> Result<()> {
        if self.pattern != Pattern::Lookaside {
            return self.dataset.fill(cache);
        }
        // Until the cache is full of keys that it chose itself.
        let mut step = self.step(cache);
        let mut written = 0;
        while written < self.dataset.entries as usize {
            written += step()?;
        }
        Ok(())
    }

    pub fn measure(&self, options: &Options, cache: &dyn Cache, threads: usize) -> Result<Throughput> {
        Throughput::measure(options, threads, || self.step(cache))
    }

    /// A closure that sends one block, and returns its misses.
    fn step(&self, cache: &dyn Cache) -> impl FnMut() -> Result<usize> {
        let Dataset { shape, entries, .. } = self.dataset;
        let mut block = Block::new(shape);
        // Never empty: vector copies to a dangling address are slow, even of no bytes.
        let mut buffer = vec![0; BATCH_LEN * (shape.max_value_len + 64)];
        let mut claimed = 0..0;
        move || {
            if claimed.is_empty() {
                let first = self.cursor.fetch_add(CLAIMED_IDS, Relaxed);
                claimed = first..first + CLAIMED_IDS;
            }
            if self.pattern == Pattern::Insert {
                block.load(entries + claimed.start as u32..);
            } else {
                block.load(self.draws[claimed.start % self.draws.len()..].iter().copied());
            }
            claimed.start += BLOCK_LEN;
            match self.pattern {
                Pattern::Get | Pattern::Miss => cache.read(&block, &mut buffer),
                Pattern::Batch => cache.read_batched(&block, &mut buffer),
                Pattern::Mixed => cache.read_mostly(&block, &mut buffer),
                Pattern::Lookaside => cache.look_aside(&block, &mut buffer),
                Pattern::Overwrite | Pattern::Insert => cache.write(&block).map(|()| 0),
            }
        }
    }
}

/// A thread's own count, added to the total at the end so that no line is shared.
struct Tally<'a>(usize, &'a AtomicUsize);

impl Tally<'_> {
    fn add(&mut self, count: usize) {
        self.0 += count;
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.1.fetch_add(self.0, Relaxed);
    }
}

pub fn draw_zipf(keys: u32, skew: f64) -> Result<Vec<u32>> {
    Ok(draw(keys, zipf_ids(keys, skew)?))
}

pub fn zipf_ids(keys: u32, skew: f64) -> Result<impl Distribution<u32>> {
    // Popular keys should not have been written, and allocated, next to each other.
    let ranks = Zipf::new(f64::from(keys), skew)?;
    Ok(ranks.map(move |rank: f64| (rank as usize * SCATTERING_PRIME % keys as usize) as u32))
}

fn draw(keys: u32, ids: impl Distribution<u32>) -> Vec<u32> {
    let count = (2 * keys as usize).next_power_of_two().clamp(MAX_DRAWS / 16, MAX_DRAWS);
    ids.sample_iter(SmallRng::seed_from_u64(1)).take(count).collect()
}
