//! Requests with varied sizes, drawn before the timing and played in laps.
//!
//! Drawing a Zipf rank or a log-normal size takes longer than a cache takes to
//! serve the request, so a script holds a million of them ready. Played again as
//! it is, it would ask only for the few keys that it happens to name, and those
//! might all fit in the cache. So each lap swaps every key for another of the
//! same popularity.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, LogNormal, Zipf};

use super::block::scatter;
use super::traffic::{CLAIMED_IDS, Throughput};
use super::{BLOCK_LEN, Block, Shape};
use crate::harness::on_threads;
use crate::options::Options;
use crate::subjects::Cache;

const SCRIPT_LEN: usize = 1 << 20;
pub const MAX_VALUE_LEN: u32 = 60_000;
/// A warm-up stores this many times the limit, unless that takes more than [`MAX_WARMING_REQUESTS`].
const WARMING_TURNOVERS: usize = 2;
const MAX_WARMING_REQUESTS: usize = 3_000_000;
/// A lap keeps this many leading bits of a rank, so popularity changes by under 1%.
const KEPT_RANK_BITS: u32 = 8;
/// A key that keeps its size has one of `1 << KEY_SIZE_BITS`: few enough to stay in the processor's cache.
const KEY_SIZE_BITS: u32 = 12;

/// One request: a write, or a read that stores the key if it is missing.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub id: u32,
    /// The length in the upper bits, and whether it is a write in the lowest.
    len_and_kind: u32,
}

impl Step {
    #[inline]
    pub fn new(id: u32, len: u32, is_write: bool) -> Self {
        Self { id, len_and_kind: len << 1 | u32::from(is_write) }
    }

    /// The length of the value that this step stores, if it stores one.
    #[inline]
    pub fn len(self) -> usize {
        (self.len_and_kind >> 1) as usize
    }

    #[inline]
    pub fn is_write(self) -> bool {
        self.len_and_kind & 1 == 1
    }
}

/// Log-normal value lengths, from 1 byte to 60 kB.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub median: f64,
    pub sigma: f64,
}

impl Sizes {
    pub fn with_mean(mean: f64, sigma: f64) -> Self {
        Self { median: mean / (sigma * sigma / 2.0).exp(), sigma }
    }

    pub const fn fixed(len: u32) -> Self {
        Self { median: len as f64, sigma: 0.0 }
    }

    pub fn lengths(self) -> Result<impl Distribution<u32>> {
        let exact = LogNormal::new(self.median.ln(), self.sigma)?;
        Ok(exact.map(|len: f64| (len.round() as u32).clamp(1, MAX_VALUE_LEN)))
    }
}

/// Which keys are asked for.
#[derive(Clone, Copy)]
pub enum Keys {
    /// Writes of keys that were never used.
    New,
    /// Zipf over keys that would take `times_limit` times the limit. The share
    /// `writes` of the requests are writes; with none, each key keeps one size.
    Zipf { skew: f64, times_limit: usize, writes: f64 },
}

/// The traffic of one cell.
#[derive(Clone, Copy)]
pub struct Model {
    pub key_len: usize,
    pub sizes: Sizes,
    pub keys: Keys,
}

/// A model's requests, drawn once for all subjects.
pub struct Script {
    model: Model,
    steps: Vec<Step>,
    /// Each key's size, by a hash of its id. Empty if every write draws a new one.
    key_sizes: Vec<u32>,
    mean_payload: usize,
    /// The entries whose keys and values take the limit.
    fitting: usize,
    /// The number of the next request. Threads take a few blocks at a time.
    cursor: AtomicUsize,
}

impl Script {
    pub fn new(model: Model, limit: usize) -> Result<Self> {
        let mut random = SmallRng::seed_from_u64(1);
        let lens: Vec<u32> = model.sizes.lengths()?.sample_iter(&mut random).take(SCRIPT_LEN).collect();
        let total: usize = lens.iter().map(|&len| len as usize).sum();
        let mean_payload = model.key_len + (total + SCRIPT_LEN / 2) / SCRIPT_LEN;
        let fitting = limit / mean_payload;
        let (steps, key_sizes) = match model.keys {
            Keys::New => (lens.iter().map(|&len| Step::new(0, len, true)).collect(), Vec::new()),
            Keys::Zipf { skew, times_limit, writes } => {
                let ranks = Zipf::new((times_limit * fitting) as f64, skew)?;
                let step = |&len| Step::new(ranks.sample(&mut random) as u32, len, random.random_bool(writes));
                let key_sizes = if writes == 0.0 { &lens[..1 << KEY_SIZE_BITS] } else { &[] };
                (lens.iter().map(step).collect(), key_sizes.to_vec())
            }
        };
        Ok(Self { model, steps, key_sizes, mean_payload, fitting, cursor: AtomicUsize::new(0) })
    }

    /// The bytes of key and value in an average entry.
    pub fn mean_payload(&self) -> usize {
        self.mean_payload
    }

    /// Fills a new cache, and warms it until its policy has chosen what it holds.
    ///
    /// The threads are as many as will be timed, so that the peers' allocator has
    /// its memory in the arenas that the timed threads will use.
    pub fn prepare(&self, cache: &dyn Cache, threads: usize) -> Result<()> {
        let filled = if matches!(self.model.keys, Keys::New) { 0 } else { self.fitting };
        on_threads(threads, |thread| {
            let mut player = Player::new(self);
            // The most popular keys, in a scattered order: a policy that began with the
            // others would still be catching up when the timing starts.
            let places = (thread..filled).step_by(threads);
            let mut writes = places.map(|place| {
                let id = 1 + (place * super::SCATTERING_PRIME % filled) as u32;
                Step::new(id, self.len_for(id, self.steps[place % SCRIPT_LEN]), true)
            });
            while player.load(writes.by_ref()) {
                player.play(cache)?;
            }
            Ok(())
        })?;
        on_threads(threads, |_| {
            let mut player = Player::new(self);
            let (mut requests, mut stored) = (0, 0);
            while stored * threads < WARMING_TURNOVERS * self.fitting && requests * threads < MAX_WARMING_REQUESTS {
                player.advance();
                stored += player.play(cache)? + player.steps.iter().filter(|step| step.is_write()).count();
                requests += BLOCK_LEN;
            }
            Ok(())
        })?;
        cache.settle();
        Ok(())
    }

    pub fn measure(&self, options: &Options, cache: &dyn Cache, threads: usize) -> Result<Throughput> {
        Throughput::measure(options, threads, || {
            let mut player = Player::new(self);
            move || {
                player.advance();
                player.play(cache)
            }
        })
    }

    #[inline]
    fn len_for(&self, id: u32, drawn: Step) -> u32 {
        let kept = self.key_sizes.get((scatter(id) >> (u32::BITS - KEY_SIZE_BITS)) as usize);
        kept.copied().unwrap_or(drawn.len() as u32)
    }

    /// Fills `steps` with the requests from number `first` on, which lie within one lap.
    #[inline]
    fn recite(&self, first: usize, steps: &mut [Step]) {
        steps.copy_from_slice(&self.steps[first % SCRIPT_LEN..][..steps.len()]);
        if matches!(self.model.keys, Keys::New) {
            (first as u32..).zip(steps).for_each(|(id, step)| step.id = id);
            return;
        }
        let swap = scatter((first / SCRIPT_LEN) as u32) >> KEPT_RANK_BITS;
        for step in steps.iter_mut() {
            step.id ^= swap & (u32::MAX >> step.id.leading_zeros() >> KEPT_RANK_BITS);
        }
        if !self.key_sizes.is_empty() {
            steps.iter_mut().for_each(|step| *step = Step::new(step.id, self.len_for(step.id, *step), false));
        }
    }
}

/// One thread's place in a script, and its block of requests.
pub struct Player<'a> {
    script: &'a Script,
    claimed: std::ops::Range<usize>,
    steps: Vec<Step>,
    block: Block,
    buffer: Vec<u8>,
}

impl<'a> Player<'a> {
    pub fn new(script: &'a Script) -> Self {
        let shape = Shape::spread(script.model.key_len, 1, MAX_VALUE_LEN as usize);
        let (block, buffer) = (Block::new(shape), vec![0; shape.max_value_len]);
        Self { script, claimed: 0..0, steps: Vec::with_capacity(BLOCK_LEN), block, buffer }
    }

    /// Loads the script's next [`BLOCK_LEN`] requests.
    pub fn advance(&mut self) {
        if self.claimed.is_empty() {
            let first = self.script.cursor.fetch_add(CLAIMED_IDS, Relaxed);
            self.claimed = first..first + CLAIMED_IDS;
        }
        self.steps.resize(BLOCK_LEN, Step::default());
        self.script.recite(self.claimed.start, &mut self.steps);
        self.claimed.start += BLOCK_LEN;
        self.block.load(self.steps.iter().map(|step| step.id));
    }

    /// The key of each loaded request, and the value that it would store.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let values = self.steps.iter().map(|step| self.block.sized_value(step.id, step.len()));
        self.block.keys_in(0..self.steps.len()).zip(values)
    }

    fn load(&mut self, steps: impl Iterator<Item = Step>) -> bool {
        self.steps.clear();
        self.steps.extend(steps.take(BLOCK_LEN));
        self.block.load(self.steps.iter().map(|step| step.id))
    }

    fn play(&mut self, cache: &dyn Cache) -> Result<usize> {
        cache.play(&self.block, &self.steps, &mut self.buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::harness::MIB;

    fn laps(keys: Keys, laps: usize) -> (Script, Vec<Step>) {
        let model = Model { key_len: 20, sizes: Sizes::with_mean(273.0, 0.8), keys };
        let script = Script::new(model, 16 * MIB).unwrap();
        let mut steps = vec![Step::default(); laps * SCRIPT_LEN];
        for (lap, steps) in steps.chunks_mut(SCRIPT_LEN).enumerate() {
            script.recite(lap * SCRIPT_LEN, steps);
        }
        (script, steps)
    }

    #[test]
    fn laps_name_as_many_keys_as_fresh_draws_would() {
        let (script, steps) = laps(Keys::Zipf { skew: 1.21, times_limit: 4, writes: 0.06 }, 4);
        assert_eq!(script.mean_payload(), 293);
        let writes = steps.iter().filter(|step| step.is_write()).count() as f64 / steps.len() as f64;
        assert!((writes - 0.06).abs() < 0.001, "{writes}");

        let distinct = |mut ids: Vec<u32>| {
            ids.sort_unstable();
            ids.dedup();
            ids.len() as f64
        };
        let ranks = Zipf::new(4.0 * script.fitting as f64, 1.21).unwrap().map(|rank: f64| rank as u32);
        let fresh = distinct(ranks.sample_iter(SmallRng::seed_from_u64(2)).take(steps.len()).collect());
        let played = distinct(steps.iter().map(|step| step.id).collect());
        assert!((played / fresh - 1.0).abs() < 0.02, "{played} keys, where fresh draws name {fresh}");
    }

    #[test]
    fn without_writes_a_key_keeps_its_size() {
        let mut sizes = HashMap::new();
        for step in laps(Keys::Zipf { skew: 0.9, times_limit: 10, writes: 0.0 }, 2).1 {
            assert_eq!(*sizes.entry(step.id).or_insert(step.len()), step.len());
        }
    }

    #[test]
    fn new_keys_never_repeat() {
        let (_, steps) = laps(Keys::New, 2);
        assert!(steps.is_sorted_by(|step, next| step.id < next.id));
    }
}
