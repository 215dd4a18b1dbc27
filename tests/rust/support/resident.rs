//! The kernel's figure for the process, in a process that runs one test alone.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

pub use super::alone::{in_own_process, process_status};
use super::{MIB, ms};

/// What the test harness, threads' stacks and jemalloc's start-up may add.
pub const NOISE: usize = MIB;

/// Growth of resident anonymous memory since it was made.
pub struct Meter {
    start: usize,
    peak: AtomicUsize,
}

impl Meter {
    pub fn start() -> Self {
        Self { start: process_status("RssAnon") << 10, peak: AtomicUsize::new(0) }
    }

    pub fn now(&self) -> usize {
        let growth = (process_status("RssAnon") << 10).saturating_sub(self.start);
        self.peak.fetch_max(growth, Relaxed);
        growth
    }

    /// Fails if memory is ever seen above `limit` while `work` runs.
    #[track_caller]
    pub fn assert_within<T>(&self, limit: usize, work: impl FnOnce() -> T) -> T {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        self.peak.store(0, Relaxed);
        let is_done = AtomicBool::new(false);
        let result = thread::scope(|scope| {
            let _stop = Stop(&is_done);
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    self.now();
                    thread::sleep(ms(1));
                }
            });
            work()
        });
        let peak = self.now().max(self.peak.load(Relaxed));
        assert!(peak <= limit + NOISE, "{peak} bytes were resident under a limit of {limit}");
        result
    }
}
