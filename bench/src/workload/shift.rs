//! Writes whose size changes from phase to phase, while some early keys stay hot.
//!
//! The scattered hot keys pin the pages of the first size, which is what strands
//! memory in an allocator with size classes.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Block, Shape};
use crate::subjects::Cache;

/// The value length of each phase. A phase writes twice the limit.
pub const PHASES: [usize; 5] = [100, 400, 1500, 6000, 100];
/// Steps in a phase. Each writes, and then reads some hot keys.
pub const STEPS: u32 = 128;
/// Every hot key is read once in this many steps: a quarter of the limit.
const STEPS_A_ROUND: u32 = STEPS / 8;

/// The keys of every phase. Making this writes to all the memory that it needs.
pub struct Shift {
    generations: Vec<Generation>,
    /// By id. A key that is gone stays gone, and is not asked for again.
    may_be_held: Vec<bool>,
    /// Every tenth key of the first phase's second half.
    hot_ids: Vec<u32>,
    buffer: Vec<u8>,
}

/// The keys that one phase writes.
struct Generation {
    block: Block,
    ids: Range<u32>,
}

impl Shift {
    pub const FIRST_SHAPE: Shape = Shape::fixed(Shape::USUAL.key_len, PHASES[0]);

    pub fn new(limit: usize) -> Self {
        let mut next_id = 0;
        let generations = Vec::from(PHASES.map(|len| {
            let shape = Shape::fixed(Shape::USUAL.key_len, len);
            let ids = next_id..next_id + (2 * limit / shape.mean_payload()) as u32;
            next_id = ids.end;
            Generation { block: Block::new(shape), ids }
        }));
        let hot_ids = part(&generations[0].ids, 1, 2).step_by(10).collect();
        Self { generations, may_be_held: vec![true; next_id as usize], hot_ids, buffer: vec![0; PHASES[0]] }
    }

    /// Runs a phase, and returns the millions of writes a second in its first half.
    pub fn run_phase(
        &mut self,
        cache: &dyn Cache,
        phase: usize,
        mut after_step: impl FnMut() -> Result<()>,
    ) -> Result<f64> {
        let mut first_half = Duration::ZERO;
        for step in 0..STEPS {
            let Generation { block, ids } = &mut self.generations[phase];
            let start = Instant::now();
            block.stream(part(ids, step, STEPS), |block| cache.write(block))?;
            if step < STEPS / 2 {
                first_half += start.elapsed();
            }
            if phase > 0 {
                self.read_hot_keys(cache, step % STEPS_A_ROUND, STEPS_A_ROUND)?;
            }
            after_step()?;
        }
        cache.settle();
        if phase == 0 {
            self.payload_held(cache, 0)?;
            self.hot_ids.retain(|&id| self.may_be_held[id as usize]);
            self.read_hot_keys(cache, 0, 1)?;
        }
        Ok(self.generations[phase].ids.len() as f64 / 2.0 / first_half.as_secs_f64() / 1e6)
    }

    /// The bytes of keys and values that the cache holds after `phase`.
    pub fn payload_held(&mut self, cache: &dyn Cache, phase: usize) -> Result<usize> {
        let marks = std::cell::Cell::from_mut(&mut self.may_be_held[..]).as_slice_of_cells();
        let mut payload = 0;
        for Generation { block, ids } in &mut self.generations[..=phase] {
            let each = block.shape().mean_payload();
            let mut note = |id, held| {
                marks[id as usize].set(held);
                payload += each * usize::from(held);
            };
            let ids = ids.clone().filter(|&id| marks[id as usize].get());
            block.stream(ids, |block| cache.probe(block, &mut note))?;
        }
        Ok(payload)
    }

    /// The share of the hot keys that the last [`Self::payload_held`] found.
    pub fn hot_keys_left(&self) -> f64 {
        let left = self.hot_ids.iter().filter(|&&id| self.may_be_held[id as usize]).count();
        left as f64 / self.hot_ids.len().max(1) as f64
    }

    fn read_hot_keys(&mut self, cache: &dyn Cache, turn: u32, turns: u32) -> Result<()> {
        let ids = part(&(0..self.hot_ids.len() as u32), turn, turns).map(|place| self.hot_ids[place as usize]);
        self.generations[0].block.stream(ids, |block| cache.read(block, &mut self.buffer).map(drop))
    }
}

/// One of `parts` equal parts of `whole`.
fn part(whole: &Range<u32>, index: u32, parts: u32) -> Range<u32> {
    let edge = |index| whole.start + (whole.len() as u64 * u64::from(index) / u64::from(parts)) as u32;
    edge(index)..edge(index + 1)
}
