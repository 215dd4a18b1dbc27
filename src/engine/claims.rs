//! Keeps an optimistic update from losing for ever.
//!
//! An update that has lost a race claims its key, and other updates of that key
//! hold back until it is done. A claim is a courtesy and not a lock: correctness
//! never rests on it, and nobody honours one for long.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Key;
use crate::base::os::cpu::Padded;
use crate::base::os::lock::Backoff;
use crate::base::os::thread::{self, MAX_THREADS};

const SLOTS: usize = 16;
const FREE: u64 = 0;
/// A claim is the key's hash, with the claimant's thread number in these bits.
const THREAD_BITS: u64 = MAX_THREADS as u64 - 1;
/// The claimant's callback may be waiting for the very thread that holds back.
const LONGEST_COURTESY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Claims(Padded<[AtomicU64; SLOTS]>);

pub(crate) struct Claim<'t>(&'t AtomicU64);

impl Claims {
    fn slot(&self, key: Key<'_>) -> (&AtomicU64, u64) {
        (&self.0[key.hash as usize % SLOTS], key.hash & !THREAD_BITS | thread::number().unwrap_or(0) as u64)
    }

    /// Waits while another thread has a claim on `key`.
    pub(crate) fn hold_back(&self, key: Key<'_>) {
        let (slot, own) = self.slot(key);
        let (mut since, mut backoff) = (None, Backoff::default());
        while matches!(slot.load(Relaxed) ^ own, 1..=THREAD_BITS)
            && since.get_or_insert_with(Instant::now).elapsed() < LONGEST_COURTESY
        {
            backoff.wait();
        }
    }

    pub(crate) fn claim(&self, key: Key<'_>) -> Option<Claim<'_>> {
        let (slot, own) = self.slot(key);
        slot.compare_exchange(FREE, own, Relaxed, Relaxed).ok().map(|_| Claim(slot))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.store(FREE, Relaxed);
    }
}
