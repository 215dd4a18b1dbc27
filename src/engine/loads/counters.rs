//! What loads count.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::Engine;

#[derive(Default)]
pub(super) struct Counters {
    pub(super) loads: AtomicU64,
    pub(super) failures: AtomicU64,
    pub(super) time_ms: AtomicU64,
    pub(super) stale_answers: AtomicU64,
    pub(super) not_found_answers: AtomicU64,
}

pub(crate) struct LoadFigures {
    pub(crate) loads: u64,
    pub(crate) failures: u64,
    pub(crate) time_ms: u64,
    pub(crate) stale_answers: u64,
    pub(crate) not_found_answers: u64,
}

impl Engine {
    pub(crate) fn load_figures(&self) -> LoadFigures {
        let sum = |counter: fn(&Counters) -> &AtomicU64| {
            self.loads.all_counters().map(|all| counter(all).load(Relaxed)).sum()
        };
        LoadFigures {
            loads: sum(|all| &all.loads),
            failures: sum(|all| &all.failures),
            time_ms: sum(|all| &all.time_ms),
            stale_answers: sum(|all| &all.stale_answers),
            not_found_answers: sum(|all| &all.not_found_answers),
        }
    }
}
