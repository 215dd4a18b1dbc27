//! Twins of the calls in `linux.rs`, from POSIX alone.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::base::os::fork::Process;
use crate::base::os::lock::unpoisoned;
use crate::base::os::time;

/// A clock that never steps. On macOS it goes on during a suspend; on Linux it does not.
pub(crate) const BOOT_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
#[cfg(feature = "near")]
pub(crate) const COARSE_MONOTONIC_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
#[cfg(feature = "near")]
pub(crate) const COARSE_WALL_CLOCK: libc::clockid_t = libc::CLOCK_REALTIME;

/// A number that changes every 4 ms, as a kernel's tick would, and after a suspend.
#[inline]
pub(crate) fn jiffy() -> u64 {
    time::unix_ms() as u64 / 4
}

/// A place to sleep until a word changes.
pub(crate) struct Futex {
    /// Held from reading the word until sleeping, so that a wake-up cannot fall in between.
    about_to_sleep: Mutex<()>,
    woken: Condvar,
    process: Process,
}

impl Default for Futex {
    fn default() -> Self {
        Self { about_to_sleep: Mutex::new(()), woken: Condvar::new(), process: Process::current() }
    }
}

impl Futex {
    /// Sleeps unless `word` differs from `expected`. It may return early.
    pub(crate) fn wait(&self, word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
        let guard = unpoisoned(self.about_to_sleep.lock());
        match timeout {
            _ if word.load(Relaxed) != expected => {}
            Some(timeout) => drop(self.woken.wait_timeout(guard, timeout)),
            None => drop(self.woken.wait(guard)),
        }
    }

    /// Wakes the sleeper, once the word has changed.
    pub(crate) fn wake(&self, _: &AtomicU32) {
        // A forked child has no sleeper, and may have inherited the mutex locked.
        if !self.process.has_forked() {
            drop(self.about_to_sleep.lock());
            self.woken.notify_one();
        }
    }
}

/// For private memory that starts as zeros.
pub(crate) const MAP_FLAGS: c_int = libc::MAP_PRIVATE | libc::MAP_ANON;

/// POSIX has no way to ask for this. A system that uses huge pages unasked can exceed the limit.
///
/// # Safety
///
/// Any range will do here.
pub(crate) unsafe fn fault_page_by_page(_: *mut c_void, _: usize) {}

/// Frees pages at once; they read as zeros again. Outside Linux no `madvise` promises either, so this
/// maps new pages over the old.
///
/// # Safety
///
/// The range is whole pages of a mapping of the caller's, who gives up their contents.
pub(crate) unsafe fn discard(start: *mut c_void, len: usize) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: passed on to the caller. The pages are replaced in one step, so a reader never faults.
    len == 0 || unsafe { libc::mmap(start, len, access, MAP_FLAGS | libc::MAP_FIXED, -1, 0) } == start
}

/// POSIX names no address within the main program's file.
pub(crate) fn address_in_program() -> Option<*const c_void> {
    None
}
