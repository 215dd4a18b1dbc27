//! Waking a thread of ours.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::kernel::Futex;

const QUIET: u32 = 0;
const RUNG: u32 = 1;
const WAITING: u32 = u32::MAX;

/// `std::thread::park` without a `Thread`, which cannot be made fallibly. One thread waits; any may wake it.
#[derive(Default)]
pub(crate) struct Wakeup {
    state: AtomicU32,
    futex: Futex,
}

impl Wakeup {
    /// Ends the present wait or, if there is none, the next.
    pub(crate) fn wake(&self) {
        if self.state.swap(RUNG, Release) == WAITING {
            self.futex.wake(&self.state);
        }
    }

    /// Waits to be woken, or for `timeout`. It may return early.
    pub(crate) fn wait(&self, timeout: impl Into<Option<Duration>>) {
        if self.state.fetch_sub(1, Acquire) == QUIET {
            self.futex.wait(&self.state, WAITING, timeout.into());
            self.state.swap(QUIET, Acquire);
        }
    }
}
