//! Linux's own calls. `posix.rs` has a twin of each.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use crate::base::os::system::page_size;
use crate::base::os::time;

/// A clock that never steps, and goes on during a suspend.
pub(crate) const BOOT_CLOCK: libc::clockid_t = libc::CLOCK_BOOTTIME;
#[cfg(feature = "near")]
pub(crate) const COARSE_MONOTONIC_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC_COARSE;
#[cfg(feature = "near")]
pub(crate) const COARSE_WALL_CLOCK: libc::clockid_t = libc::CLOCK_REALTIME_COARSE;

/// A number that changes with every kernel tick (1 to 10 ms), and after a suspend.
#[inline]
pub(crate) fn jiffy() -> u64 {
    let time = time::read(libc::CLOCK_REALTIME_COARSE);
    (time.tv_sec as u64) << 30 | time.tv_nsec as u64
}

/// A place to sleep until a word changes. The kernel keeps all of its state.
#[derive(Default)]
pub(crate) struct Futex(());

impl Futex {
    /// Sleeps unless `word` differs from `expected`. It may return early.
    pub(crate) fn wait(&self, word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
        futex(word, libc::FUTEX_WAIT, expected, timeout);
    }

    /// Wakes the sleeper, once `word` has changed.
    pub(crate) fn wake(&self, word: &AtomicU32) {
        futex(word, libc::FUTEX_WAKE, 1, None);
    }
}

fn futex(word: &AtomicU32, operation: c_int, value: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the word is live, and so is the timeout unless it is null.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG, value, timeout) };
}

/// For private memory that is charged to the process only as it is touched.
pub(crate) const MAP_FLAGS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// Sees to it that touching a page makes only that page resident.
///
/// # Safety
///
/// The range is a whole mapping of the caller's, in which nothing lives yet.
pub(crate) unsafe fn fault_page_by_page(start: *mut c_void, len: usize) {
    // A huge page would make 2 MiB resident where the ledger counted one small page.
    // SAFETY: the advice changes no contents. Kernels without huge pages refuse it, harmlessly.
    unsafe { libc::madvise(start, len, libc::MADV_NOHUGEPAGE) };
    // After the host's `mlockall(MCL_FUTURE)`, opening a range would make all of it resident at once.
    // SAFETY: nothing lives in the mapping. The kernel refuses this advice for locked pages.
    if unsafe { libc::madvise(start, page_size(), libc::MADV_DONTNEED) } != 0 {
        // SAFETY: the range is the caller's, and locking changes no contents.
        unsafe { libc::mlock2(start, len, libc::MLOCK_ONFAULT) };
    }
}

/// Frees pages at once; they read as zeros again. Before Linux 5.18, it fails if the host has locked them.
///
/// # Safety
///
/// The range is whole pages of a mapping of the caller's, who gives up their contents.
pub(crate) unsafe fn discard(start: *mut c_void, len: usize) -> bool {
    // SAFETY: passed on to the caller.
    let advise = |advice| unsafe { libc::madvise(start, len, advice) == 0 };
    advise(libc::MADV_DONTNEED) || advise(libc::MADV_DONTNEED_LOCKED)
}

/// An address within the main program's file, as opposed to a shared library's.
pub(crate) fn address_in_program() -> Option<*const c_void> {
    // SAFETY: `getauxval` takes no pointer.
    Some(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void)
}
