//! Telling the servers which keys are hot.
//!
//! A server never sees a local hit, so under LRU or LFU it takes the hottest keys for the coldest, and
//! evicts them first. Recording every hit would slow them all. Instead the network thread asks for a
//! sample of hits eight times a second, and sends TOUCH for the keys in it. The hotter a key is, the
//! likelier it is to be in a sample. While no sample is wanted, a hit only reads one flag.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::Value;
use tokio::time::sleep;

use super::connection::refusal;
use super::link::Link;
use super::router::Router;
use super::wire::{Allowance, Pipeline};
use crate::Result;
use crate::base::os::lock::unpoisoned;
use crate::engine::count;

/// A key is touched at most once in a cycle. A server's LRU clock counts whole seconds.
const CYCLES_PER_SECOND: u32 = 2;
/// Several short samples see more of what a program does than one long one.
const SAMPLES_PER_CYCLE: u32 = 4;
/// A sample ends after this many hits for each key that a cycle may touch, however few keys they were for.
const HITS_PER_KEY: usize = 2;
/// A sample also ends once its keys take this much memory.
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct HotKeys {
    is_sampling: AtomicBool,
    /// Boxed, so that locking it does not disturb the line that every hit reads.
    sample: Box<Mutex<Sample>>,
}

#[derive(Default)]
struct Sample {
    keys: Vec<Vec<u8>>,
    bytes: usize,
    hits_left: usize,
    /// The hashes of this cycle's keys.
    seen: HashSet<u64>,
    keys_per_cycle: usize,
}

impl Sample {
    fn wants_more(&self) -> bool {
        self.hits_left > 0 && self.seen.len() < self.keys_per_cycle && self.bytes < SAMPLE_BYTES
    }

    /// Without memory for the key, it is just left out.
    fn add(&mut self, key: &[u8]) {
        self.hits_left -= 1;
        let (hash, mut copy) = (self.seen.hasher().hash_one(key), Vec::new());
        if !self.seen.contains(&hash)
            && self.seen.try_reserve(1).and(self.keys.try_reserve(1)).and(copy.try_reserve_exact(key.len())).is_ok()
        {
            copy.extend_from_slice(key);
            self.seen.insert(hash);
            self.keys.push(copy);
            self.bytes += key.len();
        }
    }
}

impl HotKeys {
    #[inline(always)]
    pub(super) fn note_hit(&self, key: &[u8]) {
        if self.is_sampling.load(Relaxed) {
            self.record(key);
        }
    }

    #[cold]
    fn record(&self, key: &[u8]) {
        // A hit never waits for another thread.
        let Ok(mut sample) = self.sample.try_lock() else { return };
        if sample.wants_more() {
            sample.add(key);
        } else {
            self.is_sampling.store(false, Relaxed);
        }
    }

    fn start_cycle(&self, keys: usize) {
        let mut sample = unpoisoned(self.sample.lock());
        sample.seen.clear();
        sample.keys_per_cycle = keys;
    }

    fn start_sample(&self) {
        let mut sample = unpoisoned(self.sample.lock());
        (sample.hits_left, sample.bytes) = (HITS_PER_KEY * sample.keys_per_cycle, 0);
        self.is_sampling.store(true, Relaxed);
    }

    fn take_sample(&self) -> Vec<Vec<u8>> {
        mem::take(&mut unpoisoned(self.sample.lock()).keys)
    }
}

/// Touches at most `rate` keys a second, rounded up to an even number.
pub(super) async fn touch_for_ever(router: Arc<Router>, rate: u64) {
    if rate == 0 {
        return;
    }
    let hot = &router.copies.hot;
    loop {
        hot.start_cycle(rate.div_ceil(CYCLES_PER_SECOND.into()) as usize);
        for _ in 0..SAMPLES_PER_CYCLE {
            hot.start_sample();
            sleep(Duration::from_secs(1) / (CYCLES_PER_SECOND * SAMPLES_PER_CYCLE)).await;
            let mut by_link = HashMap::new();
            for key in hot.take_sample() {
                if let Some(link) = router.open_link_for(&key).filter(|link| link.takes_touches()) {
                    by_link.entry(link.id).or_insert_with(|| (link, Vec::new())).1.push(key);
                }
            }
            for (link, keys) in by_link.into_values() {
                tokio::spawn(touch(router.clone(), link, keys));
            }
        }
    }
}

/// Nothing is tried again: a key that is still hot will be in another sample.
async fn touch(router: Arc<Router>, link: Arc<Link>, keys: Vec<Vec<u8>>) -> Result<()> {
    // The keys of one command have to share a cluster's slot.
    let keys_per_command = if link.is_cluster() { 1 } else { keys.len() };
    let mut pipeline = Pipeline::default();
    for keys in keys.chunks(keys_per_command) {
        pipeline.push(&Vec::from_iter([&b"TOUCH"[..]].into_iter().chain(keys.iter().map(Vec::as_slice))))?;
    }
    for reply in link.reads.send(pipeline, Allowance::of(0), Instant::now() + router.timeout).await? {
        match reply {
            Ok(Value::Int(touched)) => count(&router.copies.counters.touches, touched.unsigned_abs()),
            // The user may not run the command, or the server does not know it.
            Ok(Value::ServerError(error))
                if matches!(error.code(), "NOPERM" | "ERR") && link.may_touch.swap(false, Relaxed) =>
            {
                let cause = refusal(link.address(), &error);
                router.copies.log(format_args!("without TOUCH, the server may evict the hottest keys first: {cause}"));
            }
            _ => {}
        }
    }
    Ok(())
}
